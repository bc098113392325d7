//! One stream at work.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use pollux_ethdev::driver::Counter;
use pollux_ethdev::{Burst, Checksum, RxQueue, TxQueue};

use super::modes::{Change, Generator, Work};
use super::streams::Route;
use super::timetable::Timetable;
use super::verbose::{self, Direction};
use crate::workers::Lane;

#[derive(Default)]
#[repr(align(128))]
pub struct Counters {
    pub received: Counter,
    pub sent: Counter,
    /// Found the transmit ring full.
    pub dropped: Counter,
    pub bad_ip: Counter,
    pub bad_l4: Counter,
}

pub struct Stream {
    pub route: Route,
    pub rx: Option<RxQueue>,
    pub tx: Option<TxQueue>,
    pub work: Work,
    /// The VLAN tag to insert.
    pub tag: Option<u16>,
    /// What egress rules are to see, or zero.
    pub metadata: u32,
    /// Whether frames wait for room in the transmit ring. Generated ones always do.
    pub retry: bool,
    pub timetable: Option<Timetable>,
    pub outgoing: Burst,
    /// What a generating stream receives.
    pub incoming: Burst,
    pub counters: Arc<Counters>,
    pub verbosity: Arc<AtomicU8>,
}

impl Stream {
    #[inline]
    fn receive(&mut self, to_forward: bool) -> usize {
        let burst = if to_forward {
            &mut self.outgoing
        } else {
            &mut self.incoming
        };
        let received = self.rx.as_mut().map_or(0, |rx| rx.receive(burst));
        if received > 0 {
            self.counters.received.add(received as u64);
            if self.verbosity.load(Relaxed) & 1 != 0 {
                verbose::print(self.route, Direction::Received, burst);
            }
        }
        received
    }

    /// Makes the next burst, and returns the packets received for it.
    #[inline]
    fn produce(&mut self) -> usize {
        let received = match self.work {
            Work::Forward(_) => self.receive(true),
            Work::Generate(_) => 0,
        };
        match &mut self.work {
            Work::Forward(_) if received == 0 => return 0,
            Work::Forward(change) => {
                if let Change::Csum(..) = change {
                    count_bad_checksums(&self.outgoing, &self.counters);
                }
                change.apply(&mut self.outgoing);
            }
            Work::Generate(generator) => generator.fill(&mut self.outgoing),
        }
        self.finish_burst(self.tag);
        received
    }

    #[inline]
    fn finish_burst(&mut self, tag: Option<u16>) {
        if tag.is_some() || self.metadata != 0 {
            for index in 0..self.outgoing.len() {
                self.outgoing.edit(index, |packet| {
                    let offload = packet.tx_offload().metadata(self.metadata);
                    packet.set_tx_offload(tag.map_or(offload, |tag| offload.vlan(tag)));
                });
            }
        }
        if self.verbosity.load(Relaxed) & 2 != 0 && !self.outgoing.is_empty() {
            verbose::print(self.route, Direction::Sent, &mut self.outgoing);
        }
    }

    #[inline]
    fn send(&mut self) -> usize {
        if self.outgoing.is_empty() {
            return 0;
        }
        let sent = self.tx.as_mut().map_or(0, |tx| match &mut self.timetable {
            Some(timetable) => timetable.send(tx, &mut self.outgoing),
            None => tx.send(&mut self.outgoing),
        });
        self.counters.sent.add(sent as u64);
        sent
    }

    /// Gives up on the frames that wait. Those that were only generated are no loss.
    pub fn drop_unsent(&mut self) {
        if let Work::Forward(_) = self.work {
            self.counters.dropped.add(self.outgoing.len() as u64);
        }
        self.outgoing.clear();
    }

    /// Sends the bursts of `start tx_first`, as far as the ring takes them.
    pub fn send_opening(&mut self, generator: &mut Generator, tag: Option<u16>, bursts: u16) {
        for _ in 0..bursts {
            generator.fill(&mut self.outgoing);
            self.finish_burst(tag);
            self.send();
            self.counters.dropped.add(self.outgoing.len() as u64);
            self.outgoing.clear();
        }
    }
}

fn count_bad_checksums(burst: &Burst, counters: &Counters) {
    for info in burst.rx_infos() {
        let bad = |verdict| u64::from(verdict == Checksum::Bad);
        counters.bad_ip.add(bad(info.l3_checksum()));
        counters.bad_l4.add(bad(info.l4_checksum()));
    }
}

impl Lane for Stream {
    #[inline]
    fn turn(&mut self) -> usize {
        let generates = matches!(self.work, Work::Generate(_));
        let mut moved = 0;
        if generates {
            moved += self.receive(false);
            self.incoming.clear();
        }
        if self.outgoing.is_empty() {
            moved += self.produce();
        }
        moved += self.send();
        if !(self.outgoing.is_empty() || generates || self.retry) {
            self.drop_unsent();
        }
        moved
    }

    fn flush(&mut self) -> bool {
        self.send();
        let sending = self.tx.as_mut().is_some_and(|tx| {
            tx.reclaim();
            tx.in_flight() > 0
        });
        sending || !self.outgoing.is_empty()
    }
}
