//! Whether a port's objects are made through DevX or through verbs.

use std::collections::{HashMap, VecDeque};
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, Weak};

use pollux_ethdev::crypto::{AssociationId, Key};
use pollux_ethdev::driver::Association;
use pollux_ethdev::{Error, Result};

use super::context::Context;
use super::devx::{Devx, HcaCaps};
use super::events::AsyncEvent;
use super::events::Mailbox;
use super::pattern::Pattern;
use super::{devx, inline, verbs};
use crate::caps::Caps;
use crate::devargs::{BackendChoice, Devargs};
use crate::lock;
use crate::prm::cmd::KeyPurpose;
use crate::shared::find_or_make;

const SEVERAL_PORTS: (&str, &str) = (
    "the device has several ports, and the kernel does not tell their frames apart",
    "use Linux 5.14 or later in switchdev mode, or a virtual function",
);
const NOT_OFFERED: (&str, &str) = (
    "the device offers no DevX",
    "set UCTX_EN=1 with mlxconfig, under Linux 5.3 or later",
);

/// The way to make one port's objects.
#[derive(Debug)]
pub struct Backend {
    pub(crate) context: Arc<Context>,
    /// Why DevX cannot be had, and what would change that.
    pub(crate) obstacle: Option<(&'static str, &'static str)>,
    pub(super) devx: Option<Arc<Devx>>,
    /// Some firmware limits the rate only of SQs that the kernel has made.
    pub(super) sends_by_verbs: bool,
    real_time: bool,
    mailbox: Arc<Mailbox>,
    /// In a switch, what tells this port's frames from those of the others.
    pub(super) source: Option<Pattern>,
    idle_rq: Mutex<HashMap<(), Weak<verbs::Rq>>>,
    /// Only the kernel can set how long a frame waits for a buffer, and does so for an RQ of its own.
    _delaying_rq: Option<verbs::Rq>,
}

impl Backend {
    /// Asks the device what it can do, and takes DevX unless the user or the device rules it out.
    pub(crate) fn choose(
        context: &Arc<Context>,
        port: u8,
        devargs: &Devargs,
        virtual_function: bool,
    ) -> Result<(Arc<Self>, Caps)> {
        let (mut caps, firmware) = (verbs::query_caps(context)?, HcaCaps::query(context)?);
        let (needed, asked) = (
            firmware.as_ref().and_then(|it| it.min_inline),
            devargs.txq_inline_min,
        );
        caps.min_inline = inline::min_inline(context, needed, virtual_function, asked)?;
        if let Some(firmware) = &firmware {
            caps.vlan_insert = firmware.vlan_insert && asked.is_none();
            if let (Some(limits), Some(log)) = (&mut caps.striding, firmware.log_min_stride_wqe) {
                limits.log_min_buffer = log;
            }
        }
        let source = (caps.ports > 1).then(|| devx::source_of(context, port));
        let obstacle = match source {
            _ if !context.has_devx() => Some(NOT_OFFERED),
            Some(None) => Some(SEVERAL_PORTS),
            _ => None,
        };
        let source = source.flatten();
        if let (Some(BackendChoice::Devx), Some((cause, remedy))) = (devargs.backend, obstacle) {
            let error = Error::unsupported(format!("cannot use DevX, as {cause}"));
            let remedy = format_args!("leave out backend=devx, or {remedy}");
            return Err(error.with_remedy(remedy).about(context.name()));
        }
        let wanted = obstacle.is_none() && devargs.backend != Some(BackendChoice::Verbs);
        let mut firmware = firmware.filter(|_| wanted);
        let paces = firmware.as_ref().is_some_and(|it| it.paces_devx_sqs);
        // The kernel ties only the SQs of verbs to one port of a switch.
        let sends_by_verbs = source.is_some() || caps.rate_limit_kbps.is_some() && !paces;
        if let Some(firmware) = &mut firmware {
            let in_nanoseconds = caps.clock_khz == Some(1_000_000) && !sends_by_verbs;
            firmware.real_time &= in_nanoseconds;
            caps.real_time = firmware.real_time;
            caps.schedules = in_nanoseconds
                && devargs
                    .tx_pp
                    .map_or(firmware.wait_on_time, |_| firmware.clock_queue);
            // The shortest that is long enough, or else the longest.
            let longest = firmware.lro_timeouts.iter().copied().max().unwrap_or(0);
            firmware
                .lro_timeouts
                .retain(|&it| it >= devargs.lro_timeout_usec.min(longest));
            caps.max_segments = firmware.max_segments;
            caps.lro = !firmware.lro_timeouts.is_empty();
            caps.log_max_hairpin_bytes = firmware.log_max_hairpin_bytes;
            caps.mini_formats.extend(&firmware.mini_formats);
            caps.enhanced_compression = firmware.enhanced_compression;
            caps.flows = firmware.flows;
            caps.engines = firmware.engines;
            // The inline engines take several groups of each direction, and the software parser.
            let has_groups =
                |it| devx::group_limits(it).0 == u32::MAX && devx::group_limits(it).1 >= 6;
            let can_steer = source.is_none() && caps.flows.tables.iter().all(has_groups);
            caps.engines.ipsec &=
                can_steer && caps.software_parser_tso && caps.flows.of(false).matches_spi;
            caps.engines.macsec &= can_steer;
            caps.engines.xts &= source.is_none();
            caps.shared_rx = firmware.shared_rings;
            if source.is_some() {
                (caps.log_max_hairpin_bytes, caps.flows.in_switch) = (0, true);
                // The kernel has the registers C0 and C1 there.
                caps.flows.tables[0].registers &= !0b11;
            }
        }
        let delays = devargs.delay_drop || devargs.delay_hairpin_drop;
        if delays && !caps.delay_drop {
            log::warn!(
                "{}: delay_drop is ignored, as this function cannot delay",
                context.name()
            );
        }
        let delaying_rq =
            (delays && caps.delay_drop && firmware.is_some()).then(|| verbs::Rq::delaying(context));
        let devx = firmware.map(|it| Devx::new(context, it).map(Arc::new));
        let backend = Self {
            context: context.clone(),
            obstacle,
            devx: devx.transpose()?,
            sends_by_verbs,
            real_time: caps.real_time,
            mailbox: context.mailbox()?,
            source,
            _delaying_rq: delaying_rq.transpose()?,
            idle_rq: Mutex::default(),
        };
        Ok((Arc::new(backend), caps))
    }

    /// As the device argument has it.
    pub(crate) fn name(&self) -> &'static str {
        if self.devx.is_some() { "devx" } else { "verbs" }
    }

    /// The clock that stamps this port's completions.
    pub(crate) fn clock(&self) -> Result<u64> {
        if self.real_time {
            self.context.real_time()
        } else {
            self.context.clock()
        }
    }

    /// One of these is readable while an event waits.
    pub(crate) fn event_sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let failures = self.devx.as_ref().map(|it| it.failures.descriptor());
        [self.context.event_source(), self.mailbox.flag()]
            .into_iter()
            .chain(failures)
    }

    /// Takes the events so far.
    pub(crate) fn take_events(&self) -> VecDeque<AsyncEvent> {
        let mut events = self.context.take_events(&self.mailbox);
        events.extend(std::iter::from_fn(|| self.devx.as_ref()?.failures.take()));
        events
    }

    /// Whether the port has its own count of the frames that found no buffer.
    pub(crate) fn counts_missed_frames(&self) -> bool {
        self.devx.as_ref().is_some_and(|it| it.counter.is_own())
    }

    /// The low 32 bits of that count, if they can be read.
    pub(crate) fn out_of_buffer(&self) -> Option<u64> {
        self.devx.as_ref()?.counter.read()
    }

    /// For what only a port on DevX offers.
    pub(super) fn of_devx(&self) -> &Arc<Devx> {
        self.devx.as_ref().expect("the port has offered it")
    }

    /// The high bits of a sent frame's metadata that ask for protection. No other user of the function
    /// has the same protection domain, and Linux's own frames have none of these bits.
    pub(crate) fn protection_tag(&self) -> u32 {
        let lowest = AssociationId::MASK + 1;
        self.devx
            .as_ref()
            .map_or(0, |it| (it.pdn % (u32::MAX / lowest) + 1) * lowest)
    }

    pub(crate) fn association(&self, asked: &Association) -> Result<devx::Association> {
        devx::Association::new(self.of_devx(), asked.egress, asked.transform, asked.key)
    }

    pub(crate) fn xts_dek(&self, key: &Key) -> Result<devx::Dek> {
        devx::Dek::new(self.of_devx(), KeyPurpose::Xts, key)
    }

    /// A QP in reset, with so many memory keys, each of which can list so many buffers.
    pub(crate) fn xts_qp(
        &self,
        keys: u32,
        buffers: u32,
        wqebbs: u32,
        node: Option<u32>,
    ) -> Result<devx::XtsQp> {
        devx::XtsQp::new(self.of_devx(), keys, buffers, wqebbs, node)
    }

    /// An RQ of verbs that is never ready.
    pub(super) fn idle_rq(&self) -> Result<Arc<verbs::Rq>> {
        let make = || verbs::Rq::smallest(&self.context).map(Arc::new);
        find_or_make(&mut lock(&self.idle_rq), (), make)
    }
}
