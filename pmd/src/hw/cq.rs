//! Completion queues, and their interrupts.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pollux_ethdev::Result;
use rdma_core_sys::ibv_comp_channel;

use super::backend::Backend;
use super::object::Object;
use super::options::CqOptions;
use super::{devx, verbs};
use crate::memory::RingLayout;

/// A descriptor that an armed CQ makes readable. It can serve one CQ after another.
#[derive(Debug)]
pub struct CompChannel(Channel);

#[derive(Debug)]
enum Channel {
    Devx(Arc<devx::EventChannel>),
    Verbs(Arc<Object<ibv_comp_channel>>),
}

impl CompChannel {
    pub(crate) fn new(backend: &Backend) -> Result<Self> {
        Ok(Self(match backend.devx {
            Some(_) => Channel::Devx(devx::EventChannel::new(&backend.context)?),
            None => Channel::Verbs(Object::comp_channel(&backend.context)?),
        }))
    }

    /// Consumes the interrupts that wait, and counts them. Each advances the arming sequence number.
    pub(crate) fn take_events(&self) -> u32 {
        let take = |_: &u32| match &self.0 {
            Channel::Devx(channel) => channel.take_event().is_some(),
            Channel::Verbs(channel) => channel.take_event(),
        };
        (0..).take_while(take).count() as u32
    }
}

impl AsFd for CompChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match &self.0 {
            Channel::Devx(channel) => channel.descriptor(),
            Channel::Verbs(channel) => channel.descriptor(),
        }
    }
}

/// A CQ, which only the data path reads. Its RQ or its SQs are made in the same way as it.
#[derive(Debug)]
pub struct Cq {
    pub(super) object: CqObject,
    pub(super) broken: Arc<AtomicBool>,
}

#[derive(Debug)]
pub(super) enum CqObject {
    Devx(devx::Cq),
    Verbs(verbs::Cq),
}

impl Cq {
    /// A CQ for an RQ, whose interrupts go to `channel`.
    pub(crate) fn for_rq(
        backend: &Backend,
        options: &CqOptions,
        channel: Option<&CompChannel>,
    ) -> Result<Arc<Self>> {
        Self::new(backend, backend.devx.as_ref(), options, channel)
    }

    /// A CQ for one SQ or more.
    pub(crate) fn for_sqs(backend: &Backend, options: &CqOptions) -> Result<Arc<Self>> {
        let devx = backend.devx.as_ref().filter(|_| !backend.sends_by_verbs);
        Self::new(backend, devx, options, None)
    }

    fn new(
        backend: &Backend,
        devx: Option<&Arc<devx::Devx>>,
        options: &CqOptions,
        channel: Option<&CompChannel>,
    ) -> Result<Arc<Self>> {
        let (context, broken) = (&backend.context, Arc::default());
        let (of_devx, of_verbs) = match channel {
            Some(CompChannel(Channel::Devx(channel))) => (Some(channel), None),
            Some(CompChannel(Channel::Verbs(channel))) => (None, Some(channel)),
            None => (None, None),
        };
        let object = match devx {
            Some(devx) => CqObject::Devx(devx::Cq::new(devx, options, of_devx, &broken)?),
            None => CqObject::Verbs(verbs::Cq::new(context, options, of_verbs, &broken)?),
        };
        Ok(Arc::new(Self { object, broken }))
    }

    pub(super) fn layout(&self) -> RingLayout {
        match &self.object {
            CqObject::Devx(cq) => cq.layout,
            CqObject::Verbs(cq) => cq.layout,
        }
    }

    /// Whether the queue has overrun. It then stays unusable, and must be replaced.
    pub(crate) fn is_broken(&self) -> bool {
        self.broken.load(Relaxed)
    }
}
