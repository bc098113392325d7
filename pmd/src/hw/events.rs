//! What the kernel reports of a device unasked.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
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
    /// The receive queue with this index has reached its threshold.
    RqLimit(u16),
    /// A queue failed, as the library words it. A completion queue is now marked broken.
    QueueFailed(String),
}

/// One port's copy of its device's events.
#[derive(Debug)]
pub(super) struct Mailbox {
    events: Mutex<VecDeque<AsyncEvent>>,
    unread: EventFd,
}

impl Mailbox {
    /// Readable while events wait.
    pub fn flag(&self) -> BorrowedFd<'_> {
        self.unread.as_fd()
    }

    pub fn take(&self) -> VecDeque<AsyncEvent> {
        let mut events = lock(&self.events);
        _ = self.unread.read();
        mem::take(&mut events)
    }

    fn put(&self, event: AsyncEvent) {
        let mut events = lock(&self.events);
        events.push_back(event);
        _ = self.unread.write(1);
    }
}

/// A device's events, which `next` reads from the kernel. Any thread may read, and no port loses one.
#[derive(Debug, Default)]
pub(super) struct AsyncEvents {
    fatal: AtomicBool,
    mailboxes: Mutex<Vec<Weak<Mailbox>>>,
}

impl AsyncEvents {
    pub fn mailbox(&self) -> nix::Result<Arc<Mailbox>> {
        let unread = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let (mailbox, mut all) = (
            Arc::new(Mailbox {
                events: Mutex::default(),
                unread,
            }),
            lock(&self.mailboxes),
        );
        all.retain(|it| it.strong_count() > 0);
        all.push(Arc::downgrade(&mailbox));
        Ok(mailbox)
    }

    pub fn is_fatal(&self) -> bool {
        self.fatal.load(Ordering::Acquire)
    }

    /// As `is_fatal`, with the events that wait.
    pub fn read_fatal(&self, next: impl Fn() -> Option<AsyncEvent>) -> bool {
        let mailboxes = lock(&self.mailboxes);
        while !self.is_fatal()
            && let Some(event) = next()
        {
            self.fatal
                .store(event == AsyncEvent::Removed, Ordering::Release);
            mailboxes
                .iter()
                .filter_map(Weak::upgrade)
                .for_each(|it| it.put(event.clone()));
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
}
