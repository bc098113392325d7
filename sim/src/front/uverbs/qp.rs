//! Creating queue pairs: raw ones, with rings of their own, those that hash over a table, and reliable
//! ones for the crypto engine.

use libc::{EINVAL, EOPNOTSUPP, EPERM};
use zerocopy::FromZeros;

use super::abi::{CreateQp, CreateRssQp, CreateWq, DRIVER_IN, DRIVER_OUT, RAW_PACKET, RELIABLE};
use super::call::Call;
use super::device::settle_loopback;
use super::kernel::{Object, Qp, Ring};
use super::objects::take_apart;
use super::wq::{KEEP_FCS, PAD_END, STRIP_VLAN};
use crate::card::caps::{MAX_QUEUE_DEPTH, MultiPacket};
use crate::firmware::memory::PAGE_LIST;
use crate::firmware::{Message, qp, sq, tir, wq};
use crate::front::host::{Outcome, require};

/// `enum mlx5_rx_hash_fields`. Each pair is the source's bit, then the destination's.
pub(super) mod hash_fields {
    pub const IPV4: u64 = 0b11;
    pub const IPV6: u64 = 0b11 << 2;
    pub const TCP: u64 = 0b11 << 4;
    pub const UDP: u64 = 0b11 << 6;
    pub const SPI: u64 = 1 << 8;
    pub const INNER: u64 = 1 << 31;
    pub const ALL: u64 = IPV4 | IPV6 | TCP | UDP | SPI | INNER;
}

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
const RECEIVE_FLAGS: [(u64, u64); 3] =
    [(1 << 8, KEEP_FCS), (1 << 9, STRIP_VLAN), (1 << 11, PAD_END)];
const BLOCK_MULTICAST_LOOPBACK: u64 = 1 << 1;
const SIGNAL_ALL: u64 = 1 << 12;

/// The driver's flags.
const SCATTER_TO_CQE: u32 = 1 << 1 | 1 << 8;
const TUNNELS: u32 = 1 << 2;
const LOOPBACK: [u32; 2] = [1 << 6, 1 << 7];
const NAMES_UAR: u32 = 1 << 10;
const TIR_FLAGS: u32 = TUNNELS | LOOPBACK[0] | LOOPBACK[1];

fn check_hash(wish: &CreateRssQp, table_size: usize) -> Outcome {
    use hash_fields::{ALL, INNER, IPV4, IPV6, SPI, TCP, UDP};
    let (fields, flags) = (wish.fields, wish.flags);
    let count = |kinds: &[u64]| kinds.iter().filter(|&kind| fields & kind != 0).count();
    require(flags & !TIR_FLAGS == 0, EINVAL)?;
    require(wish.mask == 0 && wish.function == 1, EOPNOTSUPP)?;
    require(fields & !ALL == 0, EOPNOTSUPP)?;
    require(fields & INNER == 0 || flags & TUNNELS != 0, EOPNOTSUPP)?;
    require(wish.key_length == 40, EINVAL)?;
    require(fields != 0 || table_size == 1, EINVAL)?;
    require(count(&[IPV4, IPV6]) <= 1, EINVAL)?;
    require(count(&[TCP, UDP, SPI]) <= 1, EINVAL)
}

/// Firmware's form of the fields to hash, of which [`check_hash`] allows one protocol of each layer.
fn selector(fields: u64) -> u32 {
    use hash_fields::{IPV6, SPI, UDP};
    let flag = |of: u64, bit: u32| if fields & of == 0 { 0 } else { bit };
    let (addresses, ports) = (fields | fields >> 2, fields >> 2 | fields >> 4);
    addresses as u32 & tir::select::ADDRESSES
        | ports as u32 & tir::select::PORTS
        | flag(SPI, tir::select::SPI)
        | flag(IPV6, tir::select::IPV6)
        | flag(UDP, tir::select::UDP)
}

impl Call<'_> {
    pub fn create_qp(&mut self) -> Outcome {
        let kind: u64 = self.request.input(KIND)?;
        let is_reliable = kind == RELIABLE.into() && self.caps().crypto;
        require(is_reliable || kind == RAW_PACKET.into(), EOPNOTSUPP)?;
        require(is_reliable || self.device().spec.net_raw, EPERM)?;
        require(self.is_ethernet(), EINVAL)?;
        let sizes = self.request.input(SIZES)?;
        self.pd(self.request.handle(DOMAIN)?)?;
        let mut qp = Qp {
            sizes,
            ..Qp::default()
        };
        let outcome = match self.request.optional_handle(TABLE) {
            Some(_) if is_reliable => Err(EINVAL),
            Some(rqt) => self.create_rss_qp(&mut qp, rqt),
            None if is_reliable => self.create_reliable_qp(&mut qp),
            None => self.create_raw_qp(&mut qp),
        };
        outcome.inspect_err(|_| _ = take_apart(self.card, self.function, &mut qp))?;
        let ring = qp.sq.or(qp.rq).map(|it| it.number);
        let number = ring.or(qp.reliable).unwrap_or(0);
        self.request.reply(SIZES_OUT, &sizes);
        self.request.reply(NUMBER_OUT, &number);
        self.describe_qp(qp);
        self.add_by_method(Object::Qp(qp))?;
        settle_loopback(self.card, self.function);
        Ok(())
    }

    /// A DevX context learns the numbers of what the QP is made of.
    fn describe_qp(&mut self, qp: Qp) {
        let [rq, sq] = [qp.rq, qp.sq].map(|ring| ring.map(|it| it.number));
        let is_told = self.devx_uid().is_ok();
        let parts = [qp.tir, qp.tis, rq, sq].map(|part| part.filter(|_| is_told));
        let mask = (0..)
            .zip(parts)
            .map(|(bit, it)| u32::from(it.is_some()) << bit);
        let [tir, tis, rq, sq] = parts.map(Option::unwrap_or_default);
        self.request
            .reply(DRIVER_OUT, &[0, 0, mask.sum(), tir, tis, rq, sq]);
    }

    /// Finishes the command that makes a QP's TIR, and gives it.
    fn create_tir(&mut self, qp: &mut Qp, command: Message, flags: u32) -> Outcome {
        let [unicast, multicast] = LOOPBACK.map(|flag| flags & flag != 0);
        let command = command
            .with(
                tir::DOMAIN,
                self.context().transport_domain.unwrap_or_default(),
            )
            .with(tir::TUNNELS, flags & TUNNELS != 0)
            .with(tir::LOOPBACK_UNICAST, unicast)
            .with(tir::LOOPBACK_MULTICAST, multicast);
        (qp.tir, qp.loops_back) = (Some(self.create(command)?), unicast || multicast);
        Ok(())
    }

    fn create_rss_qp(&mut self, qp: &mut Qp, rqt: u32) -> Outcome {
        let wish: CreateRssQp = self.request.input(DRIVER_IN)?;
        let cqs = [SEND_CQ, RECEIVE_CQ].map(|id| self.request.optional_handle(id));
        require(cqs == [None; 2], EINVAL)?;
        require(self.request.flags(FLAGS)? & !SIGNAL_ALL == 0, EINVAL)?;
        let (rqt, size) = *self.rqt(rqt)?;
        check_hash(&wish, size)?;
        let CreateRssQp { fields, flags, .. } = wish;
        let place = [tir::OUTER, tir::INNER][usize::from(fields & hash_fields::INNER != 0)];
        let command = Message::new(tir::CREATE_TIR, tir::BYTES)
            .with(tir::INDIRECT, true)
            .with(tir::RQTN, rqt)
            .with(tir::FUNCTION, tir::TOEPLITZ)
            .with_bytes(tir::KEY, &wish.key)
            .with(place, selector(fields));
        self.note(format!("hash fields={fields:#x} driver_flags={flags:#x}"));
        self.create_tir(qp, command, flags)
    }

    fn create_raw_qp(&mut self, qp: &mut Qp) -> Outcome {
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
        self.note(format!("raw sends={sends} receives={receives}"));
        self.note(format!("flags={flags:#x} driver_flags={tir_flags:#x}"));
        if sends {
            self.create_sq(qp, &wish, pd, send_cq)?;
        }
        if receives {
            let rq = *qp
                .rq
                .insert(self.create_rq(&as_wq, pd, receive_cq, wq_flags)?);
            let command = Message::new(tir::CREATE_TIR, tir::BYTES).with(tir::RQN, rq.number);
            self.create_tir(qp, command, wish.flags)?;
        }
        Ok(())
    }

    /// It only sends. With no RoCE there is no address to connect it by, so DevX must change its state.
    fn create_reliable_qp(&mut self, qp: &mut Qp) -> Outcome {
        let wish: CreateQp = self.request.input(DRIVER_IN)?;
        let wqebbs = wish.send_blocks;
        require(self.request.flags(FLAGS)? & !SIGNAL_ALL == 0, EINVAL)?;
        require(wish.flags & !SCATTER_TO_CQE == NAMES_UAR, EINVAL)?;
        require(
            wqebbs.is_power_of_two() && wqebbs <= MAX_QUEUE_DEPTH,
            EINVAL,
        )?;
        require(wish.depth == 0, EOPNOTSUPP)?;
        let [pd, send_cq, receive_cq] =
            [DOMAIN, SEND_CQ, RECEIVE_CQ].map(|id| self.request.handle(id));
        self.cq(receive_cq?)?;
        let command = Message::new(qp::CREATE_QP, PAGE_LIST)
            .with(qp::PD, *self.pd(pd?)?)
            .with(qp::SEND_CQN, *self.cq(send_cq?)?)
            .with(qp::UAR, self.uar(wish.uar)?)
            .with(qp::USER_INDEX, wish.user_index)
            .with(qp::LOG_SQ_SIZE, wqebbs.ilog2())
            .with(qp::RQ_TYPE, qp::NO_RQ);
        let command = self.with_ring(command, &qp::RING, wish.ring, u64::from(wqebbs) * 64)?;
        let command = command.with(qp::RECORD, self.record(wish.record)?);
        qp.reliable = Some(self.create(command)?);
        Ok(())
    }

    fn create_sq(&mut self, qp: &mut Qp, wish: &CreateQp, pd: u32, cq: u32) -> Outcome {
        let (wqebbs, caps) = (wish.send_blocks, self.caps());
        require(wqebbs.is_power_of_two(), EINVAL)?;
        require(wqebbs <= MAX_QUEUE_DEPTH, EINVAL)?;
        let domain = self.context().transport_domain.unwrap_or_default();
        let tis = Message::new(sq::CREATE_TIS, sq::tis::BYTES).with(sq::tis::DOMAIN, domain);
        let tis = *qp.tis.insert(self.create(tis)?);
        let command = Message::new(sq::CREATE_SQ, PAGE_LIST)
            .with(wq::TYPE, wq::CYCLIC)
            .with(wq::PD, *self.pd(pd)?)
            .with(wq::CQN, *self.cq(cq)?)
            .with(wq::UAR, self.uar(wish.uar)?)
            .with(wq::USER_INDEX, wish.user_index)
            .with(wq::LOG_DEPTH, wqebbs.ilog2())
            .with(wq::LOG_WQE_BYTES, sq::LOG_WQEBB_BYTES)
            .with(sq::FLUSH, true)
            .with(sq::ALLOW_MPW, caps.multi_packet != MultiPacket::None)
            .with(sq::ALLOW_SWP, caps.software_parser)
            .with(sq::TIS_COUNT, 1u32)
            .with(sq::TIS, tis);
        let length = u64::from(wqebbs) * 64;
        let command = self.with_ring(command, &wq::RING, wish.send_ring, length)?;
        let command = command.with(wq::RECORD, self.record(wish.record)?);
        qp.sq = Some(Ring::new(self.create(command)?));
        self.send_on_port(*qp, 1)
    }
}
