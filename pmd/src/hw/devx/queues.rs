//! CQs, RQs and SQs, each with its ring and its doorbell record in one umem.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use pollux_ethdev::Result;

use super::calls::{self, DevxObject, EventChannel, Uar, Umem};
use super::device::Devx;
use super::request::Request;
use crate::hw::options::{CqOptions, RqOptions, SqOptions, SqRole, flag};
use crate::lock;
use crate::memory::{KeepAlive, RING_SLACK, RingLayout, page_size};
use crate::prm::cmd::*;
use crate::prm::{CQ_ARM_REGISTER, MiniFormat, WQEBB_SIZE, cqe_opcode};

/// A doorbell record has two cache lines to itself, which processors fetch together.
const RECORD_ROOM: usize = 128;

/// A ring, its slack, and then the record.
pub(super) struct Ring {
    pub umem: Arc<Umem>,
    entries: u32,
    entry_size: u32,
    /// From the start of the umem.
    pub record: usize,
}

impl Ring {
    /// Each entry ends in `tail`, and is otherwise zero.
    pub fn new(
        devx: &Devx,
        (entries, entry_size): (u32, u32),
        node: Option<u32>,
        tail: &[u8],
    ) -> Result<Self> {
        // At the same place in their pages, the records of many queues would evict each other.
        static RINGS: AtomicUsize = AtomicUsize::new(0);
        let stagger = RINGS.fetch_add(RECORD_ROOM, Relaxed) % ADAPTER_PAGE;
        let size = entries as usize * entry_size as usize;
        let record = (size + RING_SLACK).next_multiple_of(ADAPTER_PAGE) + stagger;
        let fill = |bytes: &mut [u8]| {
            for entry in bytes[..size].chunks_mut(entry_size as usize) {
                entry[entry_size as usize - tail.len()..].copy_from_slice(tail);
            }
        };
        Ok(Self {
            umem: Umem::new(&devx.context, record + RECORD_ROOM, node, fill)?,
            entries,
            entry_size,
            record,
        })
    }

    pub fn log_page_size() -> u32 {
        (page_size() / ADAPTER_PAGE).ilog2()
    }

    /// What the contexts of RQs and SQs alike say of it.
    fn wq_fields(&self, devx: &Devx) -> [(Field, u32); 9] {
        [
            (wq::PD, devx.pdn),
            (wq::LOG_WQ_SZ, self.entries.ilog2()),
            (wq::LOG_WQ_STRIDE, self.entry_size.ilog2()),
            (wq::LOG_WQ_PG_SZ, Self::log_page_size()),
            (wq::WQ_UMEM_VALID, 1),
            (wq::WQ_UMEM_ID, self.umem.id),
            (wq::DBR_UMEM_VALID, 1),
            (wq::DBR_UMEM_ID, self.umem.id),
            (wq::DBR_ADDR, self.record as u32),
        ]
    }

    pub fn send_layout(&self, uar: &Uar, number: u32) -> RingLayout {
        let layout = self.layout(uar.register, uar.write_combining, number);
        RingLayout {
            // The first word of a record is for an RQ.
            record: layout.record + size_of::<u32>(),
            uar_offset: uar.offset,
            ..layout
        }
    }

    fn layout(&self, register: usize, write_combining: bool, number: u32) -> RingLayout {
        RingLayout {
            start: self.umem.start,
            entries: self.entries,
            entry_size: self.entry_size,
            record: self.umem.start + self.record,
            register,
            uar_offset: 0,
            write_combining,
            blue_flame: 0,
            number,
        }
    }
}

#[derive(Debug)]
pub(in crate::hw) struct Cq {
    object: Arc<DevxObject>,
    pub layout: RingLayout,
    devx: Arc<Devx>,
}

impl Cq {
    /// The device's failures set `broken` when the CQ overruns.
    pub fn new(
        devx: &Arc<Devx>,
        options: &CqOptions,
        channel: Option<&Arc<EventChannel>>,
        broken: &Arc<AtomicBool>,
    ) -> Result<Self> {
        // No lap has this number yet, and no CQE this opcode.
        let unwritten = [0xff, cqe_opcode::INVALID << 4 | 1];
        let ring = Ring::new(devx, options.ring(), options.numa_node, &unwritten)?;
        let uar = devx.cq_uar()?;
        let size = match (options.wide_entries, options.pad_entries) {
            (false, _) => cqe_sz::NARROW,
            (true, false) => cqe_sz::WIDE,
            (true, true) => cqe_sz::WIDE_AND_PADDED,
        };
        let format = match options.compression {
            None | Some(MiniFormat::Hash) => 0,
            Some(MiniFormat::Checksum) => 1,
            Some(MiniFormat::FlowTag) => 2,
            Some(MiniFormat::StrideIndex) => 3,
            Some(MiniFormat::Headers) => 4,
        };
        let context = [
            (cqc::LOG_CQ_SIZE, ring.entries.ilog2()),
            (cqc::CQE_SZ, size),
            (cqc::CC, options.collapsed.into()),
            (cqc::OI, options.collapsed.into()),
            (cqc::CQE_COMP_EN, options.compression.is_some().into()),
            (cqc::MINI_CQE_RES_FORMAT, format & 3),
            (cqc::MINI_CQE_RES_FORMAT_EXT, format >> 2),
            (cqc::CQE_COMP_LAYOUT, options.layout as u32),
            (cqc::UAR_PAGE, uar.page_id),
            (cqc::C_EQN, devx.eqn),
            (cqc::LOG_PAGE_SIZE, Ring::log_page_size()),
            (cqc::DBR_UMEM_VALID, 1),
            (cqc::DBR_UMEM_ID, ring.umem.id),
            (cqc::DBR_ADDR, ring.record as u32),
        ];
        let request = Request::new(Command::CREATE_CQ)
            .within(create_cq_in::CONTEXT, &context)
            .with(create_cq_in::CQ_UMEM_VALID, 1)
            .with(create_cq_in::CQ_UMEM_ID, ring.umem.id);
        let (object, number) = devx.create(&request, (ring.umem.clone(), uar.clone()))?;
        devx.failures.watch_cq(&object, broken)?;
        if let Some(channel) = channel {
            channel.subscribe(&object, event::COMPLETION, number.into())?;
        }
        // One of the system's pages may hold several UARs, so the start of the mapping may not do.
        let register = uar.register - uar.register % ADAPTER_PAGE + CQ_ARM_REGISTER;
        Ok(Self {
            object,
            layout: ring.layout(register, uar.write_combining, number),
            devx: devx.clone(),
        })
    }
}

/// An RQ or an SQ.
#[derive(Debug)]
pub(in crate::hw) struct Wq {
    pub object: Arc<DevxObject>,
    pub layout: RingLayout,
    pub(super) number: u32,
    query: Command,
    modify: Command,
    /// The entry in the card's table of rates that an SQ was last given. The object holds it too.
    rate: Arc<Mutex<Option<KeepAlive>>>,
    pub(super) devx: Arc<Devx>,
}

impl Wq {
    pub(super) fn of_rq(
        devx: &Arc<Devx>,
        (object, number): (Arc<DevxObject>, u32),
        layout: RingLayout,
    ) -> Self {
        let (query, modify, devx) = (Command::QUERY_RQ, Command::MODIFY_RQ, devx.clone());
        Self {
            object,
            layout,
            number,
            query,
            modify,
            rate: Arc::default(),
            devx,
        }
    }

    pub(super) fn of_sq(
        devx: &Arc<Devx>,
        made: (Arc<DevxObject>, u32),
        layout: RingLayout,
    ) -> Self {
        let (query, modify) = (Command::QUERY_SQ, Command::MODIFY_SQ);
        let sq = Self {
            query,
            modify,
            ..Self::of_rq(devx, made, layout)
        };
        sq.object.keep(sq.rate.clone());
        sq
    }

    /// The command that makes an RQ, but for its ring.
    fn rq_request(devx: &Devx, cq: &Cq, options: &RqOptions) -> Request {
        let context = [
            (rqc::CQN, cq.layout.number),
            (rqc::VSD, (!options.vlan_strip).into()),
            (rqc::SCATTER_FCS, options.keep_fcs.into()),
            (rqc::DELAY_DROP_EN, options.delay_drop.into()),
            (rqc::TS_FORMAT, devx.caps.ts_format()),
            (rqc::COUNTER_SET_ID, devx.counter.id),
        ];
        Request::new(Command::CREATE_RQ).within(input::CONTEXT, &context)
    }

    /// An RQ of any port of the RMP's context. That port hears of the CQ's failure too.
    pub fn on_rmp(
        devx: &Arc<Devx>,
        (rmp, cq, broken): (&Self, &Cq, &Arc<AtomicBool>),
        options: &RqOptions,
        user_index: u32,
    ) -> Result<Self> {
        let context = [
            (rqc::MEM_RQ_TYPE, 1),
            (rqc::RMPN, rmp.number),
            (rqc::USER_INDEX, user_index),
        ];
        let request = Self::rq_request(devx, cq, options).within(input::CONTEXT, &context);
        let made = devx.create(&request, (rmp.object.clone(), devx.counter.own.clone()))?;
        devx.failures.watch_wq(&made.0)?;
        if !Arc::ptr_eq(devx, &cq.devx) {
            devx.failures.watch_cq(&cq.object, broken)?;
        }
        Ok(Self::of_rq(devx, made, RingLayout::default()))
    }

    /// With `shared` it is an RMP, which is ready from the start and has no other state.
    pub fn rq(cq: &Cq, options: &RqOptions) -> Result<Self> {
        let devx = &cq.devx;
        let ring = Ring::new(devx, options.ring(), options.numa_node, &[])?;
        let request = match options.shared {
            true => Request::new(Command::CREATE_RMP).within(
                input::CONTEXT,
                &[(WQ_STATE, state::RDY), (rmpc::BASIC_CYCLIC_RCV_WQE, 1)],
            ),
            false => Self::rq_request(devx, cq, options)
                .with(rqc::FLUSH_IN_ERROR_EN.of(input::CONTEXT), 1),
        };
        let kind = match options.striding {
            None => vec![(wq::WQ_TYPE, wq_type::CYCLIC)],
            Some(it) => vec![
                (wq::WQ_TYPE, wq_type::CYCLIC_STRIDING),
                (
                    wq::LOG_WQE_NUM_OF_STRIDES,
                    it.log_strides.wrapping_sub(BASE_LOG_STRIDES),
                ),
                (
                    wq::LOG_WQE_STRIDE_SIZE,
                    it.log_stride_size - BASE_LOG_STRIDE_SIZE,
                ),
            ],
        };
        let in_wq = rqc::WQ.of(input::CONTEXT);
        let request = request
            .within(in_wq, &ring.wq_fields(devx))
            .within(in_wq, &kind)
            .with(wq::END_PADDING_MODE.of(in_wq), options.end_padding.into());
        let used = (
            ring.umem.clone(),
            cq.object.clone(),
            devx.counter.own.clone(),
        );
        let (object, number) = devx.create(&request, used)?;
        if !options.shared {
            devx.failures.watch_wq(&object)?;
        }
        let layout = ring.layout(
            cq.layout.register,
            cq.layout.write_combining,
            cq.layout.number,
        );
        Ok(Self::of_rq(devx, (object, number), layout))
    }

    pub fn sq(cq: &Cq, options: &SqOptions) -> Result<Self> {
        let (devx, caps) = (&cq.devx, &cq.devx.caps);
        let (tis, rate) = match options.role {
            SqRole::Clock { rate } => (None, Some(allocate_rate(devx, rate, true)?)),
            _ => (Some(devx.new_tis()?), None),
        };
        let ((tis, tis_number), (rate_entry, rate)) = (tis.unzip(), rate.unzip());
        let (sends, is_clock) = (options.role == SqRole::Send, u32::from(rate.is_some()));
        let shape = (options.entries.next_power_of_two(), WQEBB_SIZE as u32);
        let ring = Ring::new(devx, shape, options.numa_node, &[])?;
        let uar = devx.sq_uar(options.blue_flame)?;
        let context = [
            (sqc::CQN, cq.layout.number),
            (sqc::TIS_LST_SZ, tis.is_some().into()),
            (sqc::TIS_NUM_0, tis_number.unwrap_or(0)),
            (sqc::FLUSH_IN_ERROR_EN, sends.into()),
            (
                sqc::ALLOW_MULTI_PKT_SEND_WQE,
                flag(sends && caps.multi_packet, 1),
            ),
            (sqc::ALLOW_SWP, flag(sends && caps.software_parser, 1)),
            (sqc::MIN_WQE_INLINE_MODE, flag(sends, caps.sq_inline_mode)),
            (sqc::CD_MASTER, (options.role == SqRole::Rearm).into()),
            (sqc::NON_WIRE, is_clock),
            (sqc::STATIC_SQ_WQ, is_clock),
            (
                sqc::PACKET_PACING_RATE_LIMIT_INDEX,
                rate.unwrap_or(0).into(),
            ),
            (wq::CD_SLAVE.of(sqc::WQ), is_clock),
            (sqc::TS_FORMAT, caps.ts_format()),
        ];
        let in_wq = sqc::WQ.of(input::CONTEXT);
        let request = Request::new(Command::CREATE_SQ)
            .within(input::CONTEXT, &context)
            .within(in_wq, &ring.wq_fields(devx))
            .within(
                in_wq,
                &[(wq::WQ_TYPE, wq_type::CYCLIC), (wq::UAR_PAGE, uar.page_id)],
            );
        let used = (
            ring.umem.clone(),
            cq.object.clone(),
            uar.clone(),
            tis,
            rate_entry,
        );
        let (object, number) = devx.create(&request, used)?;
        devx.failures.watch_wq(&object)?;
        let mut layout = ring.send_layout(&uar, number);
        if options.blue_flame && uar.write_combining {
            layout.blue_flame = caps.blue_flame;
        }
        Ok(Self::of_sq(devx, (object, number), layout))
    }

    pub fn rst_to_rdy(&self) -> Result<()> {
        self.object
            .modify(&self.change(state::RST, state::RDY))
            .map(drop)
    }

    /// The command must name the true state, and the card may choose ERR until the last moment.
    pub fn to_rst(&self) -> Result<()> {
        let leave = |from| match from {
            state::RST => Ok(()),
            _ => self.object.modify(&self.change(from, state::RST)).map(drop),
        };
        let before = self.state()?;
        leave(before).or_else(|error| match self.state() {
            Ok(now) if now != before => leave(now),
            _ => Err(error),
        })
    }

    pub fn set_vlan_strip(&self, strip: bool) -> Result<()> {
        let request = (self.change(state::RDY, state::RDY))
            .with(input::MODIFY_BITMASK, MODIFY_VSD)
            .with(rqc::VSD.of(input::CONTEXT), flag(!strip, 1));
        self.object.modify(&request).map(drop)
    }

    /// Has the events of an RQ's limit name this receive queue.
    pub fn watch_limit(&self, index: u16) -> Result<()> {
        self.devx.failures.watch_limit(&self.object, index)
    }

    /// Asks for one event when the RQ, which is ready, has fewer WQEs than this.
    pub fn set_limit(&self, wqes: u32) -> Result<()> {
        let request = self
            .change(state::RDY, state::RDY)
            .with(input::MODIFY_BITMASK, MODIFY_LWM);
        self.object
            .modify(&request.with(wq::LWM.of(rqc::WQ.of(input::CONTEXT)), wqes))
            .map(drop)
    }

    /// In kilobits a second, or 0 for none. The SQ is ready.
    pub fn limit_rate(&self, kbps: u32) -> Result<()> {
        let rate = (kbps > 0).then(|| allocate_rate(&self.devx, kbps, false));
        let (entry, index) = rate.transpose()?.unzip();
        let field = sqc::PACKET_PACING_RATE_LIMIT_INDEX.of(input::CONTEXT);
        let request = self
            .change(state::RDY, state::RDY)
            .with(input::MODIFY_BITMASK, MODIFY_RATE_LIMIT);
        self.object
            .modify(&request.with(field, index.unwrap_or(0).into()))?;
        *lock(&self.rate) = entry;
        Ok(())
    }

    fn state(&self) -> Result<u32> {
        let answer = self
            .object
            .query(&Request::about(self.query, self.number))?;
        Ok(WQ_STATE.of(output::CONTEXT).get(&answer) as u32)
    }

    pub(super) fn change(&self, from: u32, to: u32) -> Request {
        Request::about(self.modify, self.number)
            .with(input::CURRENT_STATE, from)
            .with(WQ_STATE.of(input::CONTEXT), to)
    }
}

/// In kilobits a second, or for a clock queue in WQEs.
fn allocate_rate(devx: &Devx, limit: u32, for_clock: bool) -> Result<(KeepAlive, u16)> {
    let mut rate = [0; RATE_LIMIT_CONTEXT_SIZE];
    rate_limit_context::RATE_LIMIT.set(&mut rate, limit.into());
    rate_limit_context::RATE_MODE.set(&mut rate, for_clock.into());
    calls::allocate_rate(&devx.context, &rate, for_clock)
}
