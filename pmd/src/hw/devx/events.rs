//! The failures and thresholds of DevX queues, which the kernel reports only to those who subscribe.

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use pollux_ethdev::Result;

use super::calls::{DevxObject, EventChannel};
use crate::hw::context::Context;
use crate::hw::events::AsyncEvent;
use crate::lock;
use crate::prm::cmd::event;

/// The cookie of every RQ and SQ.
const A_WQ: u64 = 0;
/// With a receive queue's index, the cookie of its threshold.
const LIMIT: u64 = 1 << 63;

#[derive(Debug)]
pub(in crate::hw) struct Failures {
    channel: Arc<EventChannel>,
    /// The `broken` flag of each CQ, by a cookie that is never used again, as its number may be.
    cqs: Mutex<HashMap<u64, Weak<AtomicBool>>>,
    next_cookie: AtomicU64,
}

impl Failures {
    pub(super) fn new(context: &Arc<Context>) -> Result<Self> {
        Ok(Self {
            channel: EventChannel::new(context)?,
            cqs: Mutex::default(),
            next_cookie: AtomicU64::new(A_WQ + 1),
        })
    }

    /// Has `take` set `broken` when the CQ overruns.
    pub(super) fn watch_cq(&self, cq: &DevxObject, broken: &Arc<AtomicBool>) -> Result<()> {
        let (cookie, mut cqs) = (self.next_cookie.fetch_add(1, Relaxed), lock(&self.cqs));
        cqs.retain(|_, flag| flag.strong_count() > 0);
        cqs.insert(cookie, Arc::downgrade(broken));
        drop(cqs);
        self.watch(cq, event::CQ_ERROR, cookie)
    }

    pub(super) fn watch_wq(&self, wq: &DevxObject) -> Result<()> {
        self.watch(wq, event::WQ_CATASTROPHIC_ERROR, A_WQ)
    }

    pub(super) fn watch_limit(&self, rq: &DevxObject, index: u16) -> Result<()> {
        self.channel
            .subscribe(rq, event::RQ_LIMIT, LIMIT | u64::from(index))
    }

    fn watch(&self, queue: &DevxObject, event: u16, cookie: u64) -> Result<()> {
        match self.channel.subscribe(queue, event, cookie) {
            // Firmware lists the events that a program may have. DPDK does without these.
            Err(error) if error.errno() == libc::EINVAL => {
                log::info!("a queue's event {event} will not be reported: {error}");
                Ok(())
            }
            outcome => outcome,
        }
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.channel.descriptor()
    }

    /// The next failure, in the words that libibverbs has for it.
    pub fn take(&self) -> Option<AsyncEvent> {
        let cookie = self.channel.take_event()?;
        if cookie & LIMIT != 0 {
            return Some(AsyncEvent::RqLimit(cookie as u16));
        }
        if let Some(broken) = lock(&self.cqs).get(&cookie).and_then(Weak::upgrade) {
            broken.store(true, Relaxed);
        }
        let words = if cookie == A_WQ {
            "WQ fatal"
        } else {
            "CQ error"
        };
        Some(AsyncEvent::QueueFailed(words.into()))
    }
}
