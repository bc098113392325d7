//! What the kernel reports of a device unasked.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{mem, thread};

use nix::sys::eventfd::{EfdFlags, EventFd};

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

/// A device's events, which `next` reads from the kernel. Any thread may read ahead to learn of a
/// removal, and loses no other event.
#[derive(Debug)]
pub(super) struct AsyncEvents {
    fatal: AtomicBool,
    read_ahead: Mutex<VecDeque<AsyncEvent>>,
    unread: EventFd,
}

impl AsyncEvents {
    pub fn new() -> nix::Result<Self> {
        Ok(Self {
            fatal: AtomicBool::new(false),
            read_ahead: Mutex::default(),
            unread: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
        })
    }

    /// Readable while events that were read ahead wait.
    pub fn read_ahead_flag(&self) -> BorrowedFd<'_> {
        self.unread.as_fd()
    }

    pub fn take(&self, next: impl Fn() -> Option<AsyncEvent>) -> VecDeque<AsyncEvent> {
        let mut events = lock(&self.read_ahead);
        _ = self.unread.read();
        self.read_into(&mut events, next);
        mem::take(&mut events)
    }

    pub fn is_fatal(&self) -> bool {
        self.fatal.load(Ordering::Acquire)
    }

    /// As `is_fatal`, with the events that wait.
    pub fn read_fatal(&self, next: impl Fn() -> Option<AsyncEvent>) -> bool {
        let mut events = lock(&self.read_ahead);
        self.read_into(&mut events, next);
        if !events.is_empty() {
            _ = self.unread.write(1);
        }
        self.is_fatal()
    }

    /// As `read_fatal`, for a removal that may be under way.
    pub fn await_fatal(&self, next: impl Fn() -> Option<AsyncEvent>) -> bool {
        // Another thread may take the event, so the descriptor is nothing to sleep on.
        let start = Instant::now();
        while !self.read_fatal(&next) && start.elapsed() < FATAL_LAG {
            thread::sleep(Duration::from_millis(1));
        }
        self.is_fatal()
    }

    fn read_into(&self, events: &mut VecDeque<AsyncEvent>, next: impl Fn() -> Option<AsyncEvent>) {
        while !self.is_fatal()
            && let Some(event) = next()
        {
            if event == AsyncEvent::Removed {
                self.fatal.store(true, Ordering::Release);
            }
            events.push_back(event);
        }
    }
}
