//! Creating queue pairs: raw ones, with rings of their own, and those that hash over a table.

use libc::{EINVAL, EOPNOTSUPP, EPERM};
use zerocopy::FromZeros;

use super::abi::{CreateQp, CreateRssQp, CreateWq, DRIVER_IN, DRIVER_OUT, RAW_PACKET};
use super::objects::Object;
use super::qp_state::State;
use super::{Call, Outcome, require, wq};
use crate::card::Card;
use crate::card::caps::MAX_QUEUE_DEPTH;
use crate::card::receiver::{Receiver, hash_fields};
use crate::card::rq::QueueState;
use crate::card::sq::{Sq, SqShape};
use crate::frame::Toeplitz;

const HANDLE: u16 = 0;
const DOMAIN: u16 = 2;
const SEND_CQ: u16 = 4;
const RECEIVE_CQ: u16 = 5;
const TABLE: u16 = 6;
const SIZES: u16 = 8;
const KIND: u16 = 9;
const FLAGS: u16 = 10;
const SIZES_OUT: u16 = 13;
const NUMBER_OUT: u16 = 14;

/// Each flag of a QP beside the same flag of a WQ.
const RECEIVE_FLAGS: [(u64, u64); 3] = [
    (1 << 8, wq::KEEP_FCS),
    (1 << 9, wq::STRIP_VLAN),
    (1 << 11, wq::PAD_END),
];
const BLOCK_MULTICAST_LOOPBACK: u64 = 1 << 1;
const SIGNAL_ALL: u64 = 1 << 12;

/// The driver's flags.
const SCATTER_TO_CQE: u32 = 1 << 1 | 1 << 8;
const TUNNELS: u32 = 1 << 2;
const LOOPBACK: [u32; 2] = [1 << 6, 1 << 7];
const NAMES_UAR: u32 = 1 << 10;
const RECEIVER_FLAGS: u32 = TUNNELS | LOOPBACK[0] | LOOPBACK[1];

#[derive(Clone, Copy, Default)]
pub(super) struct Qp {
    pub sq: Option<usize>,
    pub rq: Option<usize>,
    pub receiver: Option<usize>,
    pub state: State,
    /// The state that the kernel names to the card as the SQ's. The card does not tell it of an error.
    pub remembered_sq_state: Option<QueueState>,
    pub port: u8,
    pub sizes: [u32; 5],
}

impl Qp {
    pub fn destroy(self, card: &mut Card) {
        if let Some(sq) = self.sq {
            card.abandon_sends(sq);
            card.sqs.remove(sq);
        }
        self.rq.map(|rq| card.rqs.remove(rq));
        if let Some(receiver) = self.receiver.and_then(|index| card.receivers.remove(index)) {
            let looped = receiver.loopback.contains(&true);
            card.functions[receiver.function].loopback_users -= usize::from(looped);
        }
    }
}

fn check_hash(wish: &CreateRssQp, table_size: usize) -> Outcome {
    use hash_fields::{ALL, INNER, IPV4, IPV6, SPI, TCP, UDP};
    let count = |kinds: &[u64]| kinds.iter().filter(|&kind| wish.fields & kind != 0).count();
    require(wish.flags & !RECEIVER_FLAGS == 0, EINVAL)?;
    require(
        wish.mask == 0 && wish.function == 1 && wish.fields & !ALL == 0,
        EOPNOTSUPP,
    )?;
    require(
        wish.fields & INNER == 0 || wish.flags & TUNNELS != 0,
        EOPNOTSUPP,
    )?;
    require(
        wish.key_length == 40 && (wish.fields != 0 || table_size == 1),
        EINVAL,
    )?;
    require(
        count(&[IPV4, IPV6]) <= 1 && count(&[TCP, UDP, SPI]) <= 1,
        EINVAL,
    )
}

impl Call<'_> {
    pub fn create_qp(&mut self) -> Outcome {
        // Reliable and datagram transports are not simulated.
        require(
            self.request.input::<u64>(KIND)? == RAW_PACKET.into(),
            EOPNOTSUPP,
        )?;
        require(self.device().privilege.net_raw, EPERM)?;
        require(!self.device().infiniband, EINVAL)?;
        let sizes = self.request.input(SIZES)?;
        let ids = [DOMAIN, SEND_CQ, RECEIVE_CQ, TABLE];
        let needs: Vec<_> = ids
            .iter()
            .filter_map(|&id| self.request.optional_handle(id))
            .collect();
        self.domain(self.request.handle(DOMAIN)?)?;
        let mut pages = 0;
        let qp = match self.request.optional_handle(TABLE) {
            Some(table) => self.create_hash_qp(table)?,
            None => self.create_raw_qp(&mut pages)?,
        };
        let number = match (qp.sq, qp.rq) {
            (Some(sq), _) => self.card.sqs[sq].shape.number,
            (_, Some(rq)) => self.card.rqs[rq].shape.number,
            _ => self.card.next_number(),
        };
        let handle = self.add(Object::Qp(Qp { sizes, ..qp }), &needs, pages);
        self.request.set_handle(HANDLE, handle);
        self.request.reply(SIZES_OUT, &sizes);
        self.request.reply(NUMBER_OUT, &number);
        self.request.reply(DRIVER_OUT, &0u32);
        Ok(())
    }

    fn add_receiver(
        &mut self,
        queues: Vec<usize>,
        hash: Option<(Toeplitz, u64)>,
        flags: u32,
    ) -> usize {
        let loopback = LOOPBACK.map(|flag| flags & flag != 0);
        self.device().loopback_users += usize::from(loopback.contains(&true));
        let (tunnels, function) = (flags & TUNNELS != 0, self.function);
        self.card.receivers.insert(Receiver {
            queues,
            hash,
            tunnels,
            loopback,
            function,
        })
    }

    fn create_hash_qp(&mut self, table: u32) -> Outcome<Qp> {
        let wish: CreateRssQp = self.request.input(DRIVER_IN)?;
        let has_cq = [SEND_CQ, RECEIVE_CQ]
            .iter()
            .any(|&id| self.request.handle(id).is_ok());
        require(
            !has_cq && self.request.flags(FLAGS)? & !SIGNAL_ALL == 0,
            EINVAL,
        )?;
        let mut queues = self.table(table)?.clone();
        check_hash(&wish, queues.len())?;
        if queues.iter().all(|&queue| queue == queues[0]) {
            queues.truncate(1);
        }
        let key = wish.key.first_chunk().filter(|_| wish.fields != 0);
        let hash = key.map(|key| (Toeplitz::new(key), wish.fields));
        self.note(format_args!(
            "hash fields={:#x} driver_flags={:#x}",
            wish.fields, wish.flags
        ));
        Ok(Qp {
            receiver: Some(self.add_receiver(queues, hash, wish.flags)),
            ..Qp::default()
        })
    }

    fn create_raw_qp(&mut self, pages: &mut usize) -> Outcome<Qp> {
        let wish: CreateQp = self.request.input(DRIVER_IN)?;
        let flags = self.request.flags(FLAGS)?;
        let known = RECEIVE_FLAGS
            .iter()
            .fold(SIGNAL_ALL | BLOCK_MULTICAST_LOOPBACK, |all, it| all | it.0);
        require(
            flags & !known == 0 && (wish.send_blocks, wish.depth) != (0, 0),
            EINVAL,
        )?;
        require(
            wish.flags & !(RECEIVER_FLAGS | SCATTER_TO_CQE) == NAMES_UAR,
            EINVAL,
        )?;
        let [domain, send_cq, receive_cq] =
            [DOMAIN, SEND_CQ, RECEIVE_CQ].map(|id| self.request.handle(id));
        let (domain, send_cq, receive_cq) = (domain?, send_cq?, receive_cq?);
        self.cq(send_cq)?;
        self.cq(receive_cq)?;

        let CreateQp {
            ring,
            record,
            depth,
            log_wqe_bytes,
            user_index,
            ..
        } = wish;
        let as_wq = CreateWq {
            ring,
            record,
            depth,
            log_wqe_bytes,
            user_index,
            ..CreateWq::new_zeroed()
        };
        let wq_flags = RECEIVE_FLAGS
            .iter()
            .filter(|it| flags & it.0 != 0)
            .map(|it| it.1)
            .sum();
        let rq = (depth > 0).then(|| self.plan_rq(&as_wq, [domain, receive_cq], wq_flags, pages));
        let sq = (wish.send_blocks > 0).then(|| self.plan_sq(&wish, [domain, send_cq], pages));
        let (rq, sq) = (rq.transpose()?, sq.transpose()?);

        self.note(format_args!(
            "raw sends={} receives={}",
            sq.is_some(),
            rq.is_some()
        ));
        self.note(format_args!(
            "flags={flags:#x} driver_flags={:#x}",
            wish.flags & RECEIVER_FLAGS
        ));
        let rq = rq.map(|rq| self.card.rqs.insert(rq));
        let receiver = rq.map(|rq| self.add_receiver(vec![rq], None, wish.flags));
        Ok(Qp {
            sq: sq.map(|sq| self.card.sqs.insert(sq)),
            remembered_sq_state: Some(QueueState::Reset),
            rq,
            receiver,
            ..Qp::default()
        })
    }

    fn plan_sq(&mut self, wish: &CreateQp, owners: [u32; 2], pages: &mut usize) -> Outcome<Sq> {
        let blocks = wish.send_blocks;
        require(
            blocks.is_power_of_two() && blocks <= MAX_QUEUE_DEPTH,
            EINVAL,
        )?;
        let shape = SqShape {
            domain: *self.domain(owners[0])?,
            cq: *self.cq(owners[1])?,
            uar: self.uar(wish.uar)?,
            ring: self.pin_ring(wish.send_ring, u64::from(blocks) * 64, pages)?,
            record: self.record(wish.record)?,
            number: self.card.next_number(),
            device: self.function,
            context: self.context,
            user_index: wish.user_index,
            blocks,
        };
        Ok(Sq::new(shape, self.port(1)?))
    }
}
