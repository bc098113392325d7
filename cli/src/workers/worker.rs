//! The forwarding loop of one core.

use std::io::PipeReader;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use pollux_ethdev::RxQueue;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::cores;

/// A core counts as idle after this many turns that moved nothing.
const IDLE_TURNS: u32 = 256;
/// Even a silent port is polled now and then, as a broken queue raises no interrupt.
const LONG_SLEEP: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};
/// Finished sends raise no interrupt.
const SLEEP_WHILE_SENDING: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000,
};
/// A port whose link is down may never finish its sends.
const FLUSH_LIMIT: Duration = Duration::from_secs(2);

/// Some queues, and the work done between them.
pub trait Lane: Send + 'static {
    /// Moves one burst, and returns the packets moved.
    fn turn(&mut self) -> usize;

    /// Goes on with the sends that were begun, and says whether any is unfinished.
    fn flush(&mut self) -> bool;

    /// The queue whose next packet would give the lane work.
    fn awaited(&mut self) -> Option<&mut RxQueue> {
        None
    }
}

/// What the main thread tells every worker.
pub struct Orders {
    pub may_sleep: AtomicBool,
    pub stop: AtomicBool,
    /// Becomes readable to wake sleepers, once they may sleep no more.
    pub alarm: PipeReader,
    /// An idle worker gives way to other threads, such as the simulator's.
    pub give_way: bool,
}

/// What a worker tells the main thread.
#[derive(Default)]
#[repr(align(128))]
pub struct Progress {
    /// Turns that moved packets.
    pub busy_turns: AtomicU64,
    pub busy_cycles: AtomicU64,
    /// Times that the worker found nothing to receive, hold or wait for.
    pub quiet_spells: AtomicU64,
    /// Sleeps that an interrupt ended.
    pub wakeups: AtomicU64,
}

/// Only one thread writes a counter, so no locked instruction is needed.
#[inline]
fn raise(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Ordering::Relaxed) + amount, Ordering::Release);
}

pub fn forward(lanes: &mut [impl Lane], orders: &Orders, progress: &Progress) -> Result<()> {
    let (mut idle_turns, mut turn_began) = (0, cores::cycles());
    while !orders.stop.load(Ordering::Relaxed) {
        let moved: usize = lanes.iter_mut().map(Lane::turn).sum();
        let now = cores::cycles();
        if moved > 0 {
            raise(&progress.busy_turns, 1);
            raise(&progress.busy_cycles, now.saturating_sub(turn_began));
            (idle_turns, turn_began) = (0, now);
        } else if idle_turns < IDLE_TURNS {
            (idle_turns, turn_began) = (idle_turns + 1, now);
        } else {
            rest(lanes, orders, progress)?;
            (idle_turns, turn_began) = (0, cores::cycles());
        }
    }
    let stopped = Instant::now();
    while flush(lanes) && stopped.elapsed() < FLUSH_LIMIT {
        thread::yield_now();
    }
    Ok(())
}

fn flush(lanes: &mut [impl Lane]) -> bool {
    lanes
        .iter_mut()
        .fold(false, |sending, lane| sending | lane.flush())
}

#[cold]
fn rest(lanes: &mut [impl Lane], orders: &Orders, progress: &Progress) -> Result<()> {
    let sending = flush(lanes);
    raise(&progress.quiet_spells, u64::from(!sending));
    if orders.may_sleep.load(Ordering::Relaxed) {
        let limit = if sending {
            SLEEP_WHILE_SENDING
        } else {
            LONG_SLEEP
        };
        raise(
            &progress.wakeups,
            u64::from(sleep(lanes, &orders.alarm, limit)?),
        );
    } else if orders.give_way {
        thread::yield_now();
    }
    Ok(())
}

/// Says whether an interrupt ended the sleep.
fn sleep(lanes: &mut [impl Lane], alarm: &PipeReader, limit: Timespec) -> Result<bool> {
    let mut queues: Vec<_> = lanes.iter_mut().filter_map(Lane::awaited).collect();
    // Arming fails if a packet came after the last turn, so none can be slept through.
    for queue in &mut queues {
        if !queue.arm()? {
            return Ok(false);
        }
    }
    let interrupts = queues.iter().filter_map(|queue| queue.interrupt_fd());
    let mut descriptors: Vec<_> = interrupts
        .map(|interrupt| PollFd::from_borrowed_fd(interrupt, PollFlags::IN))
        .collect();
    descriptors.push(PollFd::new(alarm, PollFlags::IN));
    rustix::io::retry_on_intr(|| poll(&mut descriptors, Some(&limit)))?;

    let raised: Vec<_> = descriptors
        .iter()
        .map(|polled| !polled.revents().is_empty())
        .collect();
    let woken = queues.into_iter().zip(raised).filter(|(_, raised)| *raised);
    Ok(woken.map(|(queue, _)| queue.acknowledge()).count() > 0)
}
