//! The state of a port's kernel interface.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use libc::{IFF_ALLMULTI, IFF_MULTICAST, IFF_NOARP, IFF_PROMISC, IFF_UP};

use super::lock;
use crate::card::{PortState, Vport};
use crate::{Problem, Spec};

/// Far above any index that the real kernel hands out, so the two never meet.
pub(crate) const FIRST_INDEX: u32 = 0x7f00_0001;
pub(crate) const NAME_PREFIX: &str = "simeth";

static NEXT_INDEX: AtomicU32 = AtomicU32::new(FIRST_INDEX);

pub(crate) struct Netdev {
    pub name: String,
    pub index: u32,
    /// The port's number in verbs, from 1.
    pub number: u8,
    /// The card's indices for the function and the port.
    pub function: usize,
    pub port: usize,
    pub permanent_mac: [u8; 6],
    state: Mutex<State>,
}

/// All that changes.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct State {
    pub vport: Vport,
    pub carrier: bool,
    /// How often the link has come or gone.
    pub carrier_changes: u32,
    /// Whether pause frames are honoured, and whether they are sent.
    pub pause: [bool; 2],
    /// Each multicast group, once for every socket that has joined it.
    pub groups: Vec<IpAddr>,
    flags: i32,
}

impl Netdev {
    pub(super) fn new(
        name: String,
        number: u8,
        spec: &Spec,
        port: usize,
        card: &PortState,
    ) -> Self {
        let mut state = State {
            vport: card.vport.clone(),
            carrier: card.carrier,
            pause: [spec.has(Problem::Pause); 2],
            flags: libc::IFF_BROADCAST | IFF_MULTICAST,
            ..State::default()
        };
        if !spec.has(Problem::InterfaceDown) {
            state.set_flags(u32::MAX, IFF_UP as u32);
        }
        Self {
            name,
            index: NEXT_INDEX.fetch_add(1, Relaxed),
            number,
            function: card.function,
            port,
            permanent_mac: card.vport.mac,
            state: Mutex::new(state),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Returns the state before and after.
    pub(super) fn change(&self, apply: impl FnOnce(&mut State)) -> [State; 2] {
        let mut state = self.state();
        let before = state.clone();
        apply(&mut state);
        state.carrier_changes += u32::from(state.link_up() != before.link_up());
        [before, state.clone()]
    }
}

impl State {
    /// Whether frames can pass: the interface is up and the cable is in.
    pub fn link_up(&self) -> bool {
        self.vport.enabled && self.carrier
    }

    /// The flags as the kernel reports them, with those that follow from the carrier.
    pub fn flags(&self) -> u32 {
        let running = libc::IFF_RUNNING | libc::IFF_LOWER_UP;
        (self.flags | if self.link_up() { running } else { 0 }) as u32
    }

    pub(super) fn count_member(&mut self, group: IpAddr, joins: bool) {
        match self.groups.iter().position(|it| *it == group) {
            Some(position) if !joins => _ = self.groups.remove(position),
            _ => self.groups.push(group),
        }
        let mac = |group: &IpAddr| {
            let address = match *group {
                IpAddr::V4(ip) => 0x0100_5e00_0000 | u64::from(ip.to_bits() & 0x7f_ffff),
                IpAddr::V6(ip) => 0x3333_0000_0000 | u64::from(ip.to_bits() as u32),
            };
            let [_, _, mac @ ..] = address.to_be_bytes();
            mac
        };
        self.vport.group_macs = self.groups.iter().map(mac).collect();
    }

    /// Sets those flags in `mask` that a program may change.
    pub fn set_flags(&mut self, flags: u32, mask: u32) {
        let mask = mask as i32 & (IFF_UP | IFF_PROMISC | IFF_ALLMULTI | IFF_NOARP | IFF_MULTICAST);
        self.flags = self.flags & !mask | flags as i32 & mask;
        self.vport.enabled = self.flags & IFF_UP != 0;
        self.vport.promiscuous = self.flags & IFF_PROMISC != 0;
        self.vport.all_multicast = self.flags & IFF_ALLMULTI != 0;
    }
}
