//! CQs, RQs and SQs, each with its ring and its doorbell record in one umem.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use pollux_ethdev::Result;

use super::calls::{self, DevxObject, EventChannel, Umem};
use super::device::Devx;
use super::request::Request;
use crate::hw::options::{CqOptions, RqOptions, SqOptions, flag};
use crate::memory::{KeepAlive, RING_SLACK, RingLayout, page_size};
use crate::prm::cmd::*;
use crate::prm::{CQ_ARM_REGISTER, MiniFormat, WQEBB_SIZE, cqe_opcode};

/// A doorbell record has two cache lines to itself, which processors fetch together.
const RECORD_ROOM: usize = 128;

/// A ring, its slack, and then the record.
struct Ring {
    umem: Arc<Umem>,
    entries: u32,
    entry_size: u32,
    /// From the start of the umem.
    record: usize,
}

impl Ring {
    /// Each entry ends in `tail`, and is otherwise zero.
    fn new(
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

    fn log_page_size() -> u32 {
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
    /// An SQ's entry in the card's table of rates.
    rate: Option<u16>,
}

impl Wq {
    pub fn rq(cq: &Cq, options: &RqOptions) -> Result<Self> {
        let devx = &cq.devx;
        let ring = Ring::new(devx, options.ring(), options.numa_node, &[])?;
        let context = [
            (rqc::CQN, cq.layout.number),
            (rqc::VSD, (!options.vlan_strip).into()),
            (rqc::SCATTER_FCS, options.keep_fcs.into()),
            (rqc::FLUSH_IN_ERROR_EN, 1),
            (rqc::TS_FORMAT, devx.caps.rq_ts_format),
            (rqc::COUNTER_SET_ID, devx.counter.id),
        ];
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
        let request = Request::new(Command::CREATE_RQ)
            .within(input::CONTEXT, &context)
            .within(in_wq, &ring.wq_fields(devx))
            .within(in_wq, &kind)
            .with(wq::END_PADDING_MODE.of(in_wq), options.end_padding.into());
        let used = (
            ring.umem.clone(),
            cq.object.clone(),
            devx.counter.own.clone(),
        );
        let (object, number) = devx.create(&request, used)?;
        devx.failures.watch_wq(&object)?;
        Ok(Self {
            object,
            layout: ring.layout(
                cq.layout.register,
                cq.layout.write_combining,
                cq.layout.number,
            ),
            number,
            query: Command::QUERY_RQ,
            modify: Command::MODIFY_RQ,
            rate: None,
        })
    }

    pub fn sq(cq: &Cq, options: &SqOptions) -> Result<Self> {
        let (devx, caps) = (&cq.devx, &cq.devx.caps);
        let domain = [(tisc::TRANSPORT_DOMAIN, devx.transport_domain()?)];
        let request = Request::new(Command::CREATE_TIS).within(input::CONTEXT, &domain);
        let (tis, tis_number) = devx.create(&request, ())?;
        let rate = options
            .rate_limit_kbps
            .map(|kbps| allocate_rate(devx, kbps));
        let (rate_entry, rate) = rate.transpose()?.unzip();
        let shape = (options.entries.next_power_of_two(), WQEBB_SIZE as u32);
        let ring = Ring::new(devx, shape, options.numa_node, &[])?;
        let uar = devx.sq_uar(options.blue_flame)?;
        let context = [
            (sqc::CQN, cq.layout.number),
            (sqc::TIS_LST_SZ, 1),
            (sqc::TIS_NUM_0, tis_number),
            (sqc::FLUSH_IN_ERROR_EN, 1),
            (sqc::ALLOW_MULTI_PKT_SEND_WQE, caps.multi_packet.into()),
            (sqc::ALLOW_SWP, caps.software_parser.into()),
            (sqc::MIN_WQE_INLINE_MODE, caps.sq_inline_mode),
            (sqc::TS_FORMAT, caps.sq_ts_format),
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
        let mut layout = ring.layout(uar.register, uar.write_combining, number);
        // The first word of a record is for an RQ.
        layout.record += size_of::<u32>();
        layout.uar_offset = uar.offset;
        if options.blue_flame && uar.write_combining {
            layout.blue_flame = caps.blue_flame;
        }
        Ok(Self {
            object,
            layout,
            number,
            query: Command::QUERY_SQ,
            modify: Command::MODIFY_SQ,
            rate,
        })
    }

    pub fn rst_to_rdy(&self) -> Result<()> {
        let mut request = self.change(state::RST, state::RDY);
        if let Some(index) = self.rate {
            let field = sqc::PACKET_PACING_RATE_LIMIT_INDEX.of(input::CONTEXT);
            request =
                (request.with(input::MODIFY_BITMASK, MODIFY_RATE_LIMIT)).with(field, index.into());
        }
        self.object.modify(&request).map(drop)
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

    fn state(&self) -> Result<u32> {
        let answer = self
            .object
            .query(&Request::about(self.query, self.number))?;
        Ok(WQ_STATE.of(output::CONTEXT).get(&answer) as u32)
    }

    fn change(&self, from: u32, to: u32) -> Request {
        Request::about(self.modify, self.number)
            .with(input::CURRENT_STATE, from)
            .with(WQ_STATE.of(input::CONTEXT), to)
    }
}

fn allocate_rate(devx: &Devx, kbps: u32) -> Result<(KeepAlive, u16)> {
    let mut rate = [0; RATE_LIMIT_CONTEXT_SIZE];
    rate_limit_context::RATE_LIMIT.set(&mut rate, kbps.into());
    calls::allocate_rate(&devx.context, &rate)
}
