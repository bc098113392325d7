//! The state of one physical port.

use std::path::PathBuf;

use super::cable::{Cable, Start};
use super::faults::Faults;
use super::frames::Kept;
use crate::frame::{FCS_LEN, longest_frame};
use crate::{Counters, Loss};

/// What the kernel has set: the NIC vport context, and the port's MTU and administrative state.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Vport {
    pub enabled: bool,
    pub mtu: u16,
    pub mac: [u8; 6],
    pub extra_macs: Vec<[u8; 6]>,
    pub group_macs: Vec<[u8; 6]>,
    pub promiscuous: bool,
    pub all_multicast: bool,
}

impl Vport {
    /// Whether the address filter lets the frame in.
    pub fn accepts(&self, frame: &[u8]) -> bool {
        frame.first_chunk().is_some_and(|to| {
            *to == self.mac
                || *to == [0xff; 6]
                || self.promiscuous
                || (to[0] & 1 == 1 && self.all_multicast)
                || self.extra_macs.contains(to)
                || self.group_macs.contains(to)
        })
    }
}

/// The counters that a real card has. Bytes include the FCS.
#[derive(Default)]
pub(crate) struct PortCounters {
    pub rx_packets: u64,
    pub rx_bytes: u64,
    pub tx_packets: u64,
    pub tx_bytes: u64,
    pub out_of_buffer: u32,
    pub rx_discards: u64,
    pub rx_oversize: u64,
}

#[derive(Default)]
pub(crate) struct PortState {
    pub function: usize,
    pub vport: Vport,
    /// Whether the cable is in.
    pub carrier: bool,
    pub link_up: bool,
    pub cable: Cable,
    pub start: Start,
    pub batch: usize,
    /// The last generation of steering rules that was seen, and since when, in the card's nanoseconds.
    pub rules_seen: (u64, u64),
    pub faults: Faults,
    pub counters: Counters,
    pub rx_bytes: u64,
    pub tx_bytes: u64,
    /// Where the kernel's queue counter starts, to bring on its wrap.
    pub earlier_out_of_buffer: u32,
    pub kernel: Kept,
    pub report: Option<PathBuf>,
    lost: Kept,
    causes: Vec<Loss>,
}

impl PortState {
    /// A port whose cable is in, and that is still switched off.
    pub fn new(function: usize, mac: [u8; 6]) -> Self {
        let mut port = Self::default();
        (port.function, port.vport.mac, port.carrier, port.batch) = (function, mac, true, 64);
        port
    }

    /// Makes faults strike at random from now on.
    pub fn draw_faults(&mut self, seed: u64) {
        self.faults = Faults::at_random(seed);
        // A jump in mid-run would look like four billion drops, so it starts near its wrap.
        self.earlier_out_of_buffer = u32::MAX - (seed % 8) as u32;
    }

    #[inline]
    pub fn longest_frame(&self) -> usize {
        longest_frame(self.vport.mtu)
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

    /// `out_of_buffer` is that of some queue counter.
    pub fn hardware_counters(&self, out_of_buffer: u32) -> PortCounters {
        let counters = &self.counters;
        let rx_packets = counters.arrived - counters.lost(Loss::RxLinkDown);
        PortCounters {
            rx_packets,
            rx_bytes: self.rx_bytes + rx_packets * FCS_LEN as u64,
            tx_packets: counters.sent,
            tx_bytes: self.tx_bytes + counters.sent * FCS_LEN as u64,
            out_of_buffer,
            rx_discards: counters.lost(Loss::RxCongestion),
            rx_oversize: counters.lost(Loss::RxOverMtu),
        }
    }
}
