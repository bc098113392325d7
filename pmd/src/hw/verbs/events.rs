//! What the kernel reports of a device unasked.

use std::collections::VecDeque;
use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{mem, thread};

use nix::sys::eventfd::{EfdFlags, EventFd};
use rdma_core_sys::*;

use crate::lock;

/// How long the kernel may take from refusing a removed device's commands to reporting it fatal.
const FATAL_LAG: Duration = Duration::from_millis(250);

/// An asynchronous event.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum AsyncEvent {
    /// The card has gone.
    Removed,
    /// A port went up or down.
    Port,
    /// A queue failed, as the library words it. A completion queue is now marked broken.
    QueueFailed(String),
}

/// A device's events. Any thread may read ahead to learn of a removal, and loses no other event.
#[derive(Debug)]
pub(crate) struct AsyncEvents {
    context: NonNull<ibv_context>,
    fatal: AtomicBool,
    read_ahead: Mutex<VecDeque<AsyncEvent>>,
    /// Readable while `read_ahead` has events.
    unread: EventFd,
}

impl AsyncEvents {
    pub(super) fn flag() -> nix::Result<EventFd> {
        EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
    }

    /// # Safety
    /// The context is open whenever a method is called.
    pub(super) unsafe fn new(context: NonNull<ibv_context>, unread: EventFd) -> Self {
        Self {
            context,
            fatal: AtomicBool::new(false),
            read_ahead: Mutex::default(),
            unread,
        }
    }

    /// One of these is readable while an event waits. The first is the kernel's.
    pub fn sources(&self) -> [BorrowedFd<'_>; 2] {
        // SAFETY: the descriptor is open for as long as the context.
        let kernel = unsafe { BorrowedFd::borrow_raw(self.context.as_ref().async_fd) };
        [kernel, self.unread.as_fd()]
    }

    /// Takes the events so far, oldest first.
    pub fn take(&self) -> VecDeque<AsyncEvent> {
        let mut events = lock(&self.read_ahead);
        _ = self.unread.read();
        self.read_into(&mut events);
        mem::take(&mut events)
    }

    pub(super) fn is_fatal(&self) -> bool {
        self.fatal.load(Ordering::Acquire)
    }

    /// As `is_fatal`, with the events that wait.
    pub(super) fn read_fatal(&self) -> bool {
        let mut events = lock(&self.read_ahead);
        self.read_into(&mut events);
        if !events.is_empty() {
            _ = self.unread.write(1);
        }
        self.is_fatal()
    }

    /// As `read_fatal`, for a removal that may be under way.
    pub(super) fn await_fatal(&self) -> bool {
        // Another thread may take the event, so the descriptor is nothing to sleep on.
        let start = Instant::now();
        while !self.read_fatal() && start.elapsed() < FATAL_LAG {
            thread::sleep(Duration::from_millis(1));
        }
        self.is_fatal()
    }

    fn read_into(&self, events: &mut VecDeque<AsyncEvent>) {
        let mut event = ibv_async_event::default();
        // SAFETY: the context is open. A CQ is not destroyed until its event is acknowledged, and
        // its context pointer is its `broken` flag, which outlives it.
        unsafe {
            while !self.is_fatal() && ibv_get_async_event(self.context.as_ptr(), &mut event) == 0 {
                let kind = event.event_type;
                if kind == IBV_EVENT_CQ_ERR {
                    let broken = &*(*event.element.cq).cq_context.cast::<AtomicBool>();
                    broken.store(true, Ordering::Relaxed);
                }
                ibv_ack_async_event(&mut event);
                events.push_back(match kind {
                    IBV_EVENT_DEVICE_FATAL => {
                        self.fatal.store(true, Ordering::Release);
                        AsyncEvent::Removed
                    }
                    IBV_EVENT_PORT_ACTIVE | IBV_EVENT_PORT_ERR => AsyncEvent::Port,
                    IBV_EVENT_CQ_ERR | IBV_EVENT_WQ_FATAL | IBV_EVENT_QP_FATAL => {
                        let words = CStr::from_ptr(ibv_event_type_str(kind));
                        AsyncEvent::QueueFailed(words.to_string_lossy().into_owned())
                    }
                    // The rest concern only RDMA.
                    _ => continue,
                });
            }
        }
    }
}
