//! A sleeping thread for each port, which hears the card's and the kernel's news.
//!
//! Queues must learn of an overrun or a removal even if the application never asks for events.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::{SigSet, SigmaskHow};
use pollux_ethdev::{Event, Link};

use super::counters::CardCounters;
use crate::device::{Device, Signal};
use crate::lock;
use crate::netdev::{LinkNews, Netdev};
use crate::verbs::AsyncEvent;

/// The events kept for an application that takes none. The oldest make way.
const BACKLOG: usize = 64;
const COUNTER_PERIOD: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Monitor {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Debug)]
struct Shared {
    device: Arc<Device>,
    netdev: Netdev,
    counters: Arc<Mutex<CardCounters>>,
    news: LinkNews,
    /// Readable while the inbox has events.
    waiting: EventFd,
    closing: EventFd,
    inbox: Mutex<Inbox>,
}

#[derive(Debug, Default)]
struct Inbox {
    events: VecDeque<Event>,
    link: Link,
    removed: bool,
}

impl Monitor {
    /// Reports every change of the link from now on.
    pub fn start(
        device: Arc<Device>,
        netdev: Netdev,
        counters: Arc<Mutex<CardCounters>>,
    ) -> io::Result<Self> {
        let flag = || EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        let (news, waiting, closing) = (LinkNews::subscribe()?, flag()?, flag()?);
        let link = netdev.link().unwrap_or_default();
        let inbox = Mutex::new(Inbox {
            link,
            ..Inbox::default()
        });
        let shared = Arc::new(Shared {
            device,
            netdev,
            counters,
            news,
            waiting,
            closing,
            inbox,
        });
        // The thread inherits the mask, and so takes none of the application's signals.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let own = Arc::clone(&shared);
        let thread = thread::Builder::new()
            .name("pollux-events".into())
            .spawn(move || own.run());
        _ = mask.thread_set_mask();
        Ok(Self {
            shared,
            thread: Some(thread?),
        })
    }

    pub fn next_event(&self) -> Option<Event> {
        let mut inbox = lock(&self.shared.inbox);
        self.shared.gather(&mut inbox);
        let event = inbox.events.pop_front();
        if inbox.events.is_empty() {
            _ = self.shared.waiting.read();
        }
        event
    }

    pub fn event_fd(&self) -> BorrowedFd<'_> {
        self.shared.waiting.as_fd()
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if self.shared.device.context.is_inherited() {
            // A forked child has no such thread, and its descriptors are the parent's.
            return std::mem::forget(thread);
        }
        _ = self.shared.closing.write(1);
        _ = thread.map(JoinHandle::join);
    }
}

impl Shared {
    fn run(&self) {
        let timeout = PollTimeout::try_from(COUNTER_PERIOD).unwrap_or(PollTimeout::MAX);
        let mut counted = Instant::now();
        // After a removal there is no more news, and the card's descriptor is readable for ever.
        while !lock(&self.inbox).removed {
            let sources = [
                self.closing.as_fd(),
                self.news.as_fd(),
                self.device.context.event_fd(),
            ];
            let mut sources = sources.map(|source| PollFd::new(source, PollFlags::POLLIN));
            _ = poll(&mut sources, timeout);
            if sources[0].any() == Some(true) {
                return;
            }
            if sources[2]
                .revents()
                .is_some_and(|got| !(got - PollFlags::POLLIN).is_empty())
            {
                self.device.context.check_removed();
            }
            self.gather(&mut lock(&self.inbox));
            if counted.elapsed() >= COUNTER_PERIOD {
                lock(&self.counters).refresh_narrow();
                counted = Instant::now();
            }
        }
    }

    fn gather(&self, inbox: &mut Inbox) {
        let (context, name) = (&self.device.context, &self.device.info.name);
        if inbox.removed || context.is_inherited() {
            return;
        }
        let mut link_may_differ = self.news.take();
        while let Some(event) = context.next_event() {
            match event {
                AsyncEvent::Port => link_may_differ = true,
                AsyncEvent::QueueFailed(cause) => {
                    log::warn!("{name}: the card reports: {cause}");
                    self.device.signal(Signal::CHECK, true);
                }
                AsyncEvent::Removed | AsyncEvent::Other => {}
            }
        }
        if context.is_removed() {
            log::warn!("{name} has been removed");
            self.device.signal(Signal::REMOVED, true);
            inbox.removed = true;
            self.post(inbox, Event::Removed);
        } else if link_may_differ
            && let Ok(link) = self.netdev.link()
            && link != inbox.link
        {
            log::info!("{name}: the link is {link}");
            inbox.link = link;
            self.post(inbox, Event::Link(link));
        }
    }

    fn post(&self, inbox: &mut Inbox, event: Event) {
        if inbox.events.len() == BACKLOG {
            inbox.events.pop_front();
        }
        inbox.events.push_back(event);
        _ = self.waiting.write(1);
    }
}
