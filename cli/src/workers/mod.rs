//! The forwarding threads: starting, draining and stopping them.

mod worker;

use std::io::{self, PipeWriter};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use crate::cores;
use worker::Orders;
pub use worker::{Lane, Progress};

const DRAIN_LIMIT: Duration = Duration::from_secs(5);
const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(1);

/// What a thread does while no packet moves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Idle {
    Spin,
    /// Leaves the core to other threads, such as the simulator's.
    GiveWay,
    /// Waits for the card's interrupts.
    Sleep,
}

/// One thread's work, and its core if it is pinned.
pub struct Assignment<L> {
    pub core: Option<usize>,
    pub lanes: Vec<L>,
}

/// Dropping it stops the threads.
pub struct Workers<L> {
    orders: Arc<Orders>,
    alarm: Option<PipeWriter>,
    progress: Vec<Arc<Progress>>,
    threads: Vec<JoinHandle<Result<Vec<L>>>>,
}

impl<L> Workers<L> {
    pub fn start(assignments: Vec<Assignment<L>>, idle: Idle) -> Result<Self>
    where
        L: Lane,
    {
        let (sleep, give_way) = (idle == Idle::Sleep, idle != Idle::Spin);
        let (alarm, alarm_writer) = io::pipe()?;
        let orders = Arc::new(Orders {
            may_sleep: sleep.into(),
            stop: false.into(),
            alarm,
            give_way,
        });
        let mut workers = Self {
            orders,
            alarm: Some(alarm_writer),
            progress: Vec::new(),
            threads: Vec::new(),
        };
        for (index, Assignment { core, mut lanes }) in assignments.into_iter().enumerate() {
            let (orders, progress) = (workers.orders.clone(), Arc::new(Progress::default()));
            workers.progress.push(progress.clone());
            let thread = thread::Builder::new().name(format!("forward-{index}"));
            workers.threads.push(thread.spawn(move || {
                core.map(cores::pin).transpose()?;
                worker::forward(&mut lanes, &orders, &progress)?;
                Ok(lanes)
            })?);
        }
        Ok(workers)
    }

    /// One counter, summed over the threads.
    pub fn total(&self, counter: fn(&Progress) -> &AtomicU64) -> u64 {
        self.each(counter).sum()
    }

    fn each(&self, counter: fn(&Progress) -> &AtomicU64) -> impl Iterator<Item = u64> {
        self.progress
            .iter()
            .map(move |progress| counter(progress).load(Ordering::Acquire))
    }

    /// A thread ends unasked only if it fails.
    pub fn has_failed(&self) -> bool {
        self.threads.iter().any(JoinHandle::is_finished)
    }

    fn wake(&mut self) {
        self.orders.may_sleep.store(false, Ordering::Relaxed);
        self.alarm = None;
    }

    /// Waits until the rings are empty, and says whether they emptied in time. That is so once,
    /// with the card settled, every thread has had a whole quiet spell while none moved a packet.
    pub fn drain(&mut self, card_is_settled: impl Fn() -> bool) -> bool {
        self.wake();
        let began = Instant::now();
        let mut since: Option<(u64, Vec<u64>)> = None;
        while began.elapsed() < DRAIN_LIMIT && !self.has_failed() {
            let settled = card_is_settled();
            let quiet: Vec<_> = self.each(|progress| &progress.quiet_spells).collect();
            let busy = self.total(|progress| &progress.busy_turns);
            match &since {
                Some((busy_then, quiet_then)) if settled && busy == *busy_then => {
                    if quiet
                        .iter()
                        .zip(quiet_then)
                        .all(|(now, then)| now - then >= 2)
                    {
                        return true;
                    }
                }
                _ => since = settled.then_some((busy, quiet)),
            }
            thread::sleep(DRAIN_CHECK_INTERVAL);
        }
        false
    }

    /// Stops the threads once their sends are finished, and takes back the lanes.
    pub fn stop(&mut self) -> Result<Vec<L>> {
        self.orders.stop.store(true, Ordering::Relaxed);
        self.wake();
        let ends: Vec<_> = self.threads.drain(..).map(JoinHandle::join).collect();
        let mut lanes = Vec::new();
        for end in ends {
            lanes.extend(end.map_err(|_| anyhow!("a forwarding thread panicked"))??);
        }
        Ok(lanes)
    }
}

impl<L> Drop for Workers<L> {
    fn drop(&mut self) {
        _ = self.stop();
    }
}
