//! Whether a port's objects are made through DevX or through verbs.

use std::collections::{HashMap, VecDeque};
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, Weak};

use pollux_ethdev::{Error, Result};

use super::context::Context;
use super::devx::{Devx, HcaCaps};
use super::events::AsyncEvent;
use super::{inline, verbs};
use crate::caps::Caps;
use crate::devargs::{BackendChoice, Devargs};
use crate::lock;
use crate::shared::find_or_make;

const SEVERAL_PORTS: (&str, &str) = (
    "the device has several ports, as in switchdev mode",
    "use a virtual function",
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
    idle_rq: Mutex<HashMap<(), Weak<verbs::Rq>>>,
}

impl Backend {
    /// Asks the device what it can do, and takes DevX unless the user or the device rules it out.
    pub(crate) fn choose(
        context: &Arc<Context>,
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
        // The kernel ties only the SQs and the flows of verbs to one port of a switch.
        let obstacle = match caps.ports > 1 {
            true => Some(SEVERAL_PORTS),
            false => (!context.has_devx()).then_some(NOT_OFFERED),
        };
        if let (Some(BackendChoice::Devx), Some((cause, remedy))) = (devargs.backend, obstacle) {
            let error = Error::unsupported(format!("cannot use DevX, as {cause}"));
            let remedy = format_args!("leave out backend=devx, or {remedy}");
            return Err(error.with_remedy(remedy).about(context.name()));
        }
        let wanted = obstacle.is_none() && devargs.backend != Some(BackendChoice::Verbs);
        let firmware = firmware.filter(|_| wanted);
        if let Some(firmware) = &firmware {
            caps.mini_formats.extend(&firmware.mini_formats);
            caps.enhanced_compression = firmware.enhanced_compression;
            caps.flows = firmware.flows;
        }
        let paces = firmware.as_ref().is_some_and(|it| it.paces_devx_sqs);
        let devx = firmware.map(|it| Devx::new(context, it).map(Arc::new));
        let backend = Self {
            context: context.clone(),
            obstacle,
            devx: devx.transpose()?,
            sends_by_verbs: caps.rate_limit_kbps.is_some() && !paces,
            idle_rq: Mutex::default(),
        };
        Ok((Arc::new(backend), caps))
    }

    /// As the device argument has it.
    pub(crate) fn name(&self) -> &'static str {
        if self.devx.is_some() { "devx" } else { "verbs" }
    }

    /// One of these is readable while an event waits.
    pub(crate) fn event_sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let failures = self.devx.as_ref().map(|it| it.failures.descriptor());
        self.context.event_sources().into_iter().chain(failures)
    }

    /// Takes the events so far.
    pub(crate) fn take_events(&self) -> VecDeque<AsyncEvent> {
        let mut events = self.context.take_events();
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

    /// An RQ of verbs that is never ready.
    pub(super) fn idle_rq(&self) -> Result<Arc<verbs::Rq>> {
        let make = || verbs::Rq::smallest(&self.context).map(Arc::new);
        find_or_make(&mut lock(&self.idle_rq), (), make)
    }
}
