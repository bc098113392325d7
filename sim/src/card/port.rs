//! The state of one physical port.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::cable::{Cable, Start};
use super::faults::Faults;
use super::frames::Kept;
use super::steering::{Groups, Level, Rule};
use crate::frame::{FCS_LEN, longest_frame};
use crate::host::{Counter, Netdev};
use crate::{Counters, Loss};

pub(crate) struct PortState {
    pub function: usize,
    /// The port's number within its verbs device, from 1.
    pub number: u8,
    pub netdev: Arc<Netdev>,
    /// The link's state when it was last reported.
    pub link_up: bool,
    pub cable: Cable,
    pub start: Start,
    pub batch: usize,
    /// In the order in which they are tried.
    pub rules: Vec<Rule>,
    /// A function's ports share their tables, so only its first port has any.
    pub tables: BTreeMap<Level, Groups>,
    /// In the card's nanoseconds.
    pub rules_changed: u64,
    pub faults: Faults,
    pub counters: Counters,
    pub rx_bytes: u64,
    pub tx_bytes: u64,
    /// Added to the card's `out_of_buffer`, to bring on its wrap.
    pub out_of_buffer_bias: u64,
    pub kernel: Kept,
    pub report: Option<PathBuf>,
    lost: Kept,
    causes: Vec<Loss>,
}

impl PortState {
    pub fn new(function: usize, number: u8, netdev: Arc<Netdev>) -> Self {
        Self {
            function,
            number,
            link_up: netdev.link_up(),
            netdev,
            cable: Cable::default(),
            start: Start::Held,
            batch: 64,
            rules: Vec::new(),
            tables: BTreeMap::new(),
            rules_changed: 0,
            faults: Faults::default(),
            counters: Counters::default(),
            rx_bytes: 0,
            tx_bytes: 0,
            out_of_buffer_bias: 0,
            kernel: Kept::default(),
            report: None,
            lost: Kept::default(),
            causes: Vec::new(),
        }
    }

    #[inline]
    pub fn longest_frame(&self) -> usize {
        longest_frame(self.netdev.mtu() as u16)
    }

    /// Whether the interface's address filter lets the frame in.
    pub fn is_addressed_by(&self, frame: &[u8]) -> bool {
        let netdev = &self.netdev;
        frame.first_chunk().is_some_and(|to| {
            *to == netdev.mac()
                || *to == [0xff; 6]
                || netdev.promiscuous()
                || (to[0] & 1 == 1 && netdev.all_multicast())
                || netdev.extra_macs().contains(to)
        })
    }

    #[cold]
    pub fn lose(&mut self, cause: Loss, frame: &[u8]) {
        self.counters.count_loss(cause);
        if self.lost.push(frame) {
            self.causes.push(cause);
        }
    }

    pub fn take_lost(&mut self) -> Vec<(Loss, Vec<u8>)> {
        self.causes.drain(..).zip(self.lost.take()).collect()
    }

    pub fn keep(&mut self, bytes: usize) {
        for list in [&mut self.cable.sent, &mut self.kernel, &mut self.lost] {
            list.limit = bytes;
        }
    }

    /// One of the counters that a real card has.
    pub fn counter(&self, counter: Counter) -> u64 {
        let counters = &self.counters;
        let received = counters.arrived - counters.lost(Loss::RxLinkDown);
        match counter {
            Counter::RxPackets => received,
            Counter::RxBytes => self.rx_bytes + received * FCS_LEN as u64,
            Counter::TxPackets => counters.sent,
            Counter::TxBytes => self.tx_bytes + counters.sent * FCS_LEN as u64,
            Counter::OutOfBuffer => counters.lost(Loss::OutOfBuffer) + self.out_of_buffer_bias,
            Counter::RxDiscards => counters.lost(Loss::RxCongestion),
            Counter::RxOversize => counters.lost(Loss::RxOverMtu),
            // The simulated cable damages nothing and carries no pause frames.
            Counter::RxCrcErrors | Counter::RxPause | Counter::TxPause => 0,
        }
    }
}
