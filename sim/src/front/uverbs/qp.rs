//! Creating queue pairs: raw ones, with rings of their own, and those that hash over a table.

use libc::{EINVAL, EOPNOTSUPP, EPERM};
use zerocopy::FromZeros;

use super::abi::{CreateQp, CreateRssQp, CreateWq, DRIVER_IN, DRIVER_OUT, RAW_PACKET};
use super::call::Call;
use super::kernel::{Object, Qp};
use super::pinned::Pinned;
use super::wq;
use crate::card::caps::MAX_QUEUE_DEPTH;
use crate::card::rq::QueueState;
use crate::card::sq::{Sq, SqContext};
use crate::card::tir::{Rqt, Tir, hash_fields};
use crate::frame::Toeplitz;
use crate::front::host::{Outcome, require};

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
const TIR_FLAGS: u32 = TUNNELS | LOOPBACK[0] | LOOPBACK[1];

fn check_hash(wish: &CreateRssQp, rqt: &Rqt) -> Outcome {
    use hash_fields::{ALL, INNER, IPV4, IPV6, SPI, TCP, UDP};
    let (fields, flags) = (wish.fields, wish.flags);
    let count = |kinds: &[u64]| kinds.iter().filter(|&kind| fields & kind != 0).count();
    require(flags & !TIR_FLAGS == 0, EINVAL)?;
    require(wish.mask == 0 && wish.function == 1, EOPNOTSUPP)?;
    require(fields & !ALL == 0, EOPNOTSUPP)?;
    require(fields & INNER == 0 || flags & TUNNELS != 0, EOPNOTSUPP)?;
    require(wish.key_length == 40, EINVAL)?;
    require(fields != 0 || rqt.size == 1, EINVAL)?;
    require(count(&[IPV4, IPV6]) <= 1, EINVAL)?;
    require(count(&[TCP, UDP, SPI]) <= 1, EINVAL)
}

impl Call<'_> {
    pub fn create_qp(&mut self) -> Outcome {
        // Reliable and datagram transports are not simulated.
        let kind: u64 = self.request.input(KIND)?;
        require(kind == RAW_PACKET.into(), EOPNOTSUPP)?;
        require(self.device().spec.net_raw, EPERM)?;
        require(self.is_ethernet(), EINVAL)?;
        let sizes = self.request.input(SIZES)?;
        self.pd(self.request.handle(DOMAIN)?)?;
        let qp = match self.request.optional_handle(TABLE) {
            Some(rqt) => self.create_rss_qp(rqt)?,
            None => self.create_raw_qp()?,
        };
        let number = match (qp.sq, qp.rq) {
            (Some(sq), _) => self.card.sqs[sq].context.number,
            (_, Some(rq)) => self.card.rqs[rq].context.number,
            _ => self.card.next_number(),
        };
        self.request.reply(SIZES_OUT, &sizes);
        self.request.reply(NUMBER_OUT, &number);
        self.request.reply(DRIVER_OUT, &0u32);
        self.add_by_method(Object::Qp(Qp { sizes, ..qp }))
    }

    fn create_tir(&mut self, rqt: Rqt, hash: Option<(Toeplitz, u64)>, flags: u32) -> usize {
        self.card.create_tir(Tir {
            rqt,
            hash,
            tunnels: flags & TUNNELS != 0,
            loopback: LOOPBACK.map(|flag| flags & flag != 0),
            function: self.function,
        })
    }

    fn create_rss_qp(&mut self, rqt: u32) -> Outcome<Qp> {
        let wish: CreateRssQp = self.request.input(DRIVER_IN)?;
        let cqs = [SEND_CQ, RECEIVE_CQ].map(|id| self.request.optional_handle(id));
        require(cqs == [None; 2], EINVAL)?;
        require(self.request.flags(FLAGS)? & !SIGNAL_ALL == 0, EINVAL)?;
        let rqt = self.rqt(rqt)?.clone();
        check_hash(&wish, &rqt)?;
        let CreateRssQp { fields, flags, .. } = wish;
        let key = wish.key.first_chunk().filter(|_| fields != 0);
        let hash = key.map(|key| (Toeplitz::new(key), fields));
        self.note(format!("hash fields={fields:#x} driver_flags={flags:#x}"));
        Ok(Qp {
            tir: Some(self.create_tir(rqt, hash, flags)),
            ..Qp::default()
        })
    }

    fn create_raw_qp(&mut self) -> Outcome<Qp> {
        let wish: CreateQp = self.request.input(DRIVER_IN)?;
        let flags = self.request.flags(FLAGS)?;
        let (sends, receives) = (wish.send_blocks > 0, wish.depth > 0);
        let of_rq: u64 = RECEIVE_FLAGS.iter().map(|it| it.0).sum();
        let known = of_rq | SIGNAL_ALL | BLOCK_MULTICAST_LOOPBACK;
        require(flags & !known == 0 && (sends || receives), EINVAL)?;
        let tir_flags = wish.flags & TIR_FLAGS;
        require(
            wish.flags & !SCATTER_TO_CQE == tir_flags | NAMES_UAR,
            EINVAL,
        )?;
        let pd = self.request.handle(DOMAIN)?;
        let [send_cq, receive_cq] = [SEND_CQ, RECEIVE_CQ].map(|id| self.request.handle(id));
        let (send_cq, receive_cq) = (send_cq?, receive_cq?);
        self.cq(send_cq)?;
        self.cq(receive_cq)?;

        let as_wq = CreateWq {
            ring: wish.ring,
            record: wish.record,
            depth: wish.depth,
            log_wqe_bytes: wish.log_wqe_bytes,
            user_index: wish.user_index,
            ..CreateWq::new_zeroed()
        };
        let asked = RECEIVE_FLAGS.iter().filter(|it| flags & it.0 != 0);
        let wq_flags = asked.map(|it| it.1).sum();
        let rq = receives.then(|| self.plan_rq(&as_wq, pd, receive_cq, wq_flags));
        let sq = sends.then(|| self.plan_sq(&wish, pd, send_cq));
        let (rq, sq) = (rq.transpose()?, sq.transpose()?);

        self.note(format!("raw sends={sends} receives={receives}"));
        self.note(format!("flags={flags:#x} driver_flags={tir_flags:#x}"));
        let rq = rq.map(|rq| self.card.rqs.insert(rq));
        Ok(Qp {
            sq: sq.map(|sq| self.card.sqs.insert(sq)),
            remembered_sq_state: Some(QueueState::Reset),
            rq,
            tir: rq.map(|rq| self.create_tir(Rqt::new(vec![rq]), None, wish.flags)),
            ..Qp::default()
        })
    }

    fn plan_sq(&mut self, wish: &CreateQp, pd: u32, cq: u32) -> Outcome<Sq<Pinned>> {
        let wqebbs = wish.send_blocks;
        require(wqebbs.is_power_of_two(), EINVAL)?;
        require(wqebbs <= MAX_QUEUE_DEPTH, EINVAL)?;
        let context = SqContext {
            pd: *self.pd(pd)?,
            cq: *self.cq(cq)?,
            uar: self.uar(wish.uar)?,
            ring: self.pin_ring(wish.send_ring, u64::from(wqebbs) * 64)?,
            record: self.record(wish.record)?,
            number: self.card.next_number(),
            user_index: wish.user_index,
            wqebbs,
        };
        Ok(Sq::new(context, self.port(1)?))
    }
}
