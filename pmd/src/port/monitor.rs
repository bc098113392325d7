//! A sleeping thread for each port, which hears the card's and the kernel's news.
//!
//! Queues must learn of an overrun or a removal even if the application never asks for events.
//! The thread also keeps the wall clock and scheduled sends right, and ages flow rules.

mod link_history;

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{sched_getaffinity, sched_setaffinity};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::{Pid, getpid, gettid};
use pollux_ethdev::driver::ClockServo;
use pollux_ethdev::{Error, Event, Link, Result, WallClock};

use self::link_history::LinkHistory;
use super::counters::CardCounters;
use crate::device::{Device, Signal};
use crate::hw::AsyncEvent;
use crate::lock;
use crate::netdev::{LinkFlags, LinkNews, Netdev};

/// The events kept for an application that takes none. The oldest make way.
const BACKLOG: usize = 64;
const COUNTER_PERIOD: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Monitor {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    thread_id: Pid,
}

#[derive(Debug)]
struct Shared {
    device: Arc<Device>,
    netdev: Netdev,
    counters: Arc<Mutex<CardCounters>>,
    news: LinkNews,
    /// Readable while the inbox has events.
    waiting: EventFd,
    /// Has the thread look at `closing`, `servo`, the pacer and the rules' ages again.
    nudge: EventFd,
    closing: AtomicBool,
    servo: Mutex<Option<ClockServo>>,
    inbox: Mutex<Inbox>,
}

#[derive(Debug, Default)]
struct Inbox {
    events: VecDeque<Event>,
    link: LinkHistory,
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
        let (news, waiting, nudge) = (LinkNews::subscribe()?, flag()?, flag()?);
        let state = netdev.state().unwrap_or_default();
        let link = LinkHistory::new(
            netdev.link(&state).unwrap_or_default(),
            state.carrier_changes,
        );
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
            nudge,
            closing: AtomicBool::new(false),
            servo: Mutex::default(),
            inbox,
        });
        // The thread inherits the mask, and so takes none of the application's signals.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let (own, (tell_id, id)) = (Arc::clone(&shared), mpsc::channel());
        let thread = thread::Builder::new()
            .name("pollux-events".into())
            .spawn(move || {
                _ = tell_id.send(gettid());
                own.run();
            });
        _ = mask.thread_set_mask();
        let monitor = Self {
            shared,
            thread: Some(thread?),
            thread_id: id.recv().map_err(io::Error::other)?,
        };
        // The caller may be a poller that is pinned to one core.
        monitor.run_beside(getpid());
        Ok(monitor)
    }

    pub fn run_beside(&self, other: Pid) {
        let moved = sched_getaffinity(other).and_then(|it| sched_setaffinity(self.thread_id, &it));
        if let Err(cause) = moved {
            log::info!("cannot choose the event thread's cores: {cause}");
        }
    }

    pub fn nudge(&self) {
        _ = self.shared.nudge.write(1);
    }

    pub fn wall_clock(&self) -> Result<WallClock> {
        let device = &self.shared.device;
        let mut servo = lock(&self.shared.servo);
        if let Some(servo) = &*servo {
            return Ok(servo.clock());
        }
        let unknown = || {
            Error::unsupported("the card tells no frequency of its clock").about(&device.info.name)
        };
        let khz = device.caps.clock_khz.ok_or_else(unknown)?;
        let servo = servo.insert(ClockServo::new(khz, || device.backend.clock())?);
        self.nudge();
        Ok(servo.clock())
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
        self.shared.closing.store(true, SeqCst);
        self.nudge();
        _ = thread.map(JoinHandle::join);
    }
}

impl Shared {
    fn run(&self) {
        let mut counted = Instant::now();
        loop {
            let sources = [self.nudge.as_fd(), self.news.as_fd()].into_iter();
            let sources = sources.chain(self.device.backend.event_sources());
            let mut sources: Vec<_> = sources
                .map(|it| PollFd::new(it, PollFlags::POLLIN))
                .collect();
            // After a removal there is no more news, and the card's descriptor may stay readable.
            let heeded = if lock(&self.inbox).removed {
                1
            } else {
                sources.len()
            };
            let waits = [
                self.tend_clock(),
                self.tend_ages(),
                self.device.tend_pacer(),
            ]
            .into_iter()
            .flatten();
            let wait = waits.fold(COUNTER_PERIOD, Duration::min).as_micros();
            let wait = PollTimeout::try_from(wait.div_ceil(1000)).unwrap_or(PollTimeout::MAX);
            _ = poll(&mut sources[..heeded], wait);
            _ = self.nudge.read();
            if self.closing.load(SeqCst) {
                return;
            }
            self.gather(&mut lock(&self.inbox));
            if counted.elapsed() >= COUNTER_PERIOD {
                lock(&self.counters).refresh_narrow();
                counted = Instant::now();
            }
        }
    }

    /// Updates the wall clock if that is due, and says when it next is.
    fn tend_clock(&self) -> Option<Duration> {
        let (context, mut servo) = (&self.device.context, lock(&self.servo));
        servo.take_if(|it| !it.has_readers() || context.is_removed());
        let servo = servo.as_mut()?;
        if servo.due_in().is_zero() {
            servo.update(|| self.device.backend.clock());
        }
        Some(servo.due_in())
    }

    /// Reads the counters of rules that may have aged, and says when that is next due.
    fn tend_ages(&self) -> Option<Duration> {
        if self.device.context.is_removed() {
            return None;
        }
        let mut steering = self.device.steering();
        let (has_news, due) = (steering.tend_ages(), steering.next_reading());
        drop(steering);
        if has_news {
            self.post(&mut lock(&self.inbox), Event::FlowsAged);
        }
        // Even with more to read, the application gets its turn at the lock.
        Some(
            due?.saturating_duration_since(Instant::now())
                .max(Duration::from_millis(1)),
        )
    }

    fn gather(&self, inbox: &mut Inbox) {
        let (context, name) = (&self.device.context, &self.device.info.name);
        if inbox.removed || context.is_inherited() {
            return;
        }
        let mut link_may_differ = self.news.take();
        for event in self.device.backend.take_events() {
            match event {
                AsyncEvent::Port => link_may_differ = true,
                AsyncEvent::QueueFailed(cause) => {
                    log::warn!("{name}: the card reports: {cause}");
                    self.device.signal(Signal::CHECK, true);
                }
                AsyncEvent::RqLimit(index) => {
                    self.device.rq(index).inspect(|it| it.forget_threshold());
                    self.post(inbox, Event::RxThreshold(index));
                }
                AsyncEvent::Removed => {}
            }
        }
        if context.is_removed() {
            log::warn!("{name} has been removed");
            self.device.signal(Signal::REMOVED, true);
            inbox.removed = true;
            self.post(inbox, Event::Removed);
        } else if link_may_differ && let Some((now, carrier_changes)) = self.steady_link() {
            for link in inbox.link.advance(now, carrier_changes, BACKLOG) {
                log::info!("{name}: the link is {link}");
                self.post(inbox, Event::Link(link));
            }
        }
    }

    /// The link and its count of carrier changes, unless it is changing, which brings more news.
    fn steady_link(&self) -> Option<(Link, u32)> {
        let state = self.device.read_mtu(|| self.netdev.state()).ok()?;
        let link = self.netdev.link(&state).ok()?;
        let falling = link.up && !state.flags.contains(LinkFlags::LowerUp);
        // A link with no speed has fallen since the state was read, or else never has one.
        let fallen = link.up && link.speed_mbps.is_none() && {
            let after = self.netdev.state().ok()?;
            (after.flags, after.carrier_changes) != (state.flags, state.carrier_changes)
        };
        (!falling && !fallen).then_some((link, state.carrier_changes))
    }

    fn post(&self, inbox: &mut Inbox, event: Event) {
        if inbox.events.len() == BACKLOG {
            inbox.events.pop_front();
        }
        inbox.events.push_back(event);
        _ = self.waiting.write(1);
    }
}
