//! The timed loops.

use std::hint::black_box;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use pollux_ethdev::{Burst, RxQueue, TxQueue};
use pollux_sim::Simulator;

use super::stopwatch::{Stopwatch, stamp};

const POLLS_PER_SPAN: u64 = 256;
/// A driver that moves nothing in this many turns never will.
const PATIENCE: u64 = 100_000_000;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Work {
    /// Receiving, reading each length, and sending
    Io,
    /// Only the receiving and reading
    Rx,
    /// Only the sending
    Tx,
    /// As io, and swapping the MAC addresses
    Macswap,
    /// Polling a queue that has nothing
    Empty,
}

#[derive(Default)]
pub struct Tally {
    pub watch: Stopwatch,
    /// Packets, or empty polls.
    pub units: u64,
    pub frames: u64,
    pub bursts: u64,
}

pub struct Forwarder {
    queues: Vec<(RxQueue, TxQueue)>,
    burst: Burst,
    free_running: bool,
}

impl Forwarder {
    pub fn new(queues: Vec<(RxQueue, TxQueue)>, burst: usize, free_running: bool) -> Self {
        let burst = Burst::new(burst);
        Self {
            queues,
            burst,
            free_running,
        }
    }

    /// The name of the receive routine.
    pub fn path(&self) -> String {
        self.queues[0].0.info().path
    }

    pub fn run(&mut self, card: &Simulator, work: Work, units: u64) -> Result<Tally> {
        let (mut tally, mut turns) = (Tally::default(), 0);
        while tally.units < units {
            turns += 1;
            ensure!(tally.units > 0 || turns < PATIENCE, "no packet arrives");
            if !self.free_running {
                card.step();
            }
            match work {
                Work::Io => self.forward(card, Work::Io, &mut tally),
                Work::Rx => self.forward(card, Work::Rx, &mut tally),
                Work::Tx => self.forward(card, Work::Tx, &mut tally),
                Work::Macswap => self.forward(card, Work::Macswap, &mut tally),
                Work::Empty => self.poll_empty(&mut tally),
            }
        }
        Ok(tally)
    }

    /// Forwards what is left in the rings, and returns how many frames that was.
    pub fn drain(&mut self, card: &Simulator) -> u64 {
        let mut tally = Tally::default();
        loop {
            let before = tally.frames;
            card.settle();
            self.forward(card, Work::Io, &mut tally);
            if tally.frames == before {
                return before;
            }
        }
    }

    #[inline(always)]
    fn forward(&mut self, card: &Simulator, work: Work, tally: &mut Tally) {
        let (burst, mut start) = (&mut self.burst, stamp());
        let (mut received, mut bursts, mut bytes, mut end) = (0, 0, 0, 0);
        for (rx, tx) in &mut self.queues {
            let count = rx.receive(burst) as u64;
            bytes += burst.lengths().iter().sum::<u32>();
            match work {
                Work::Rx => {
                    black_box(bytes);
                    end = stamp();
                }
                Work::Tx => start = stamp(),
                Work::Macswap => burst.frames_mut().for_each(swap_addresses),
                _ => {}
            }
            while !burst.is_empty() {
                if tx.send(burst) == 0 && !self.free_running {
                    card.step();
                }
            }
            (received, bursts) = (received + count, bursts + u64::from(count > 0));
        }
        black_box(bytes);
        if work != Work::Rx {
            end = stamp();
        }
        if received > 0 || !self.free_running {
            tally.watch.add(start, end);
        }
        tally.units += received;
        tally.frames += received;
        tally.bursts += bursts;
    }

    fn poll_empty(&mut self, tally: &mut Tally) {
        let (rx, start) = (&mut self.queues[0].0, stamp());
        let received: usize = (0..POLLS_PER_SPAN)
            .map(|_| rx.receive(&mut self.burst))
            .sum();
        tally.watch.add(start, stamp());
        tally.units += POLLS_PER_SPAN;
        tally.frames += received as u64;
    }
}

#[inline(always)]
fn swap_addresses(frame: &mut [u8]) {
    if let Some((addresses, _)) = frame.split_first_chunk_mut::<12>() {
        let (destination, source) = addresses.split_at_mut(6);
        destination.swap_with_slice(source);
    }
}
