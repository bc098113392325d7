//! A port's network interface as a program finds and changes it.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use super::device::Device;
use super::netdev::{FIRST_INDEX, NAME_PREFIX, Netdev, State};
use super::registry::{self, Entry};
use super::{Outcome, process, require};
use crate::Problem;
use crate::card::PortCounters;
use crate::frame::MTU_RANGE;

pub(super) const TX_QUEUE_LENGTH: u32 = 1000;

pub(crate) struct Interface {
    entry: Arc<Entry>,
    /// Its place among its device's, from 0.
    pub port: usize,
}

/// A change that needs CAP_NET_ADMIN.
pub(super) enum Change {
    /// The flags, and which of them count.
    Flags(u32, u32),
    Mtu(u32),
    Mac([u8; 6]),
    /// An address joins the filter, or leaves it.
    ExtraMac([u8; 6], bool),
}

/// `Some` if the name is the simulator's to answer for, even if no such interface exists now.
pub(crate) fn named(name: &[u8]) -> Option<Outcome<Interface>> {
    let is_ours = name.starts_with(NAME_PREFIX.as_bytes()) && process::ensure_started();
    let find = || Interface::all().find(|it| it.netdev().name.as_bytes() == name);
    is_ours.then(|| find().ok_or(libc::ENODEV))
}

/// As [`named`], for an index.
pub(crate) fn indexed(index: u32) -> Option<Outcome<Interface>> {
    let is_ours = (FIRST_INDEX..=i32::MAX as u32).contains(&index) && process::ensure_started();
    is_ours.then(|| Interface::by_index(index).ok_or(libc::ENODEV))
}

impl Interface {
    /// A device's ports, whether or not the program can see their interfaces.
    pub(super) fn ports(entry: &Arc<Entry>) -> impl Iterator<Item = Self> + use<> {
        let entries = vec![Arc::clone(entry); entry.device.ports.len()].into_iter();
        entries.zip(0..).map(|(entry, port)| Self { entry, port })
    }

    pub(super) fn of(entry: &Arc<Entry>) -> impl Iterator<Item = Self> + use<> {
        Self::ports(entry).filter(|it| it.device().has_interfaces())
    }

    pub(super) fn all() -> impl Iterator<Item = Self> {
        registry::present().into_iter().flat_map(|it| Self::of(&it))
    }

    pub(super) fn by_index(index: u32) -> Option<Self> {
        Self::all().find(|interface| interface.netdev().index == index)
    }

    pub fn device(&self) -> &Device {
        &self.entry.device
    }

    pub fn netdev(&self) -> &Netdev {
        &self.device().ports[self.port]
    }

    pub fn state(&self) -> State {
        self.netdev().state().clone()
    }

    pub fn counters(&self) -> PortCounters {
        self.entry.hardware.counters(self.netdev().port)
    }

    pub fn is_uplink(&self) -> bool {
        self.device().spec.switchdev && self.port == 0
    }

    pub fn is_representor(&self) -> bool {
        self.device().spec.switchdev && self.port > 0
    }

    pub fn hardware_type(&self) -> u16 {
        let (infiniband, ethernet) = (libc::ARPHRD_INFINIBAND, libc::ARPHRD_ETHER);
        self.device()
            .if_has(Problem::Infiniband, infiniband, ethernet)
    }

    /// The port's name on its embedded switch, and that switch's id, in switchdev mode.
    pub fn switch_port(&self) -> Option<(String, u64)> {
        let name = match self.port {
            _ if !self.device().spec.switchdev => return None,
            0 => "p0".to_owned(),
            port => format!("pf0vf{}", port - 1),
        };
        Some((name, self.device().node_guid()))
    }

    pub fn address(&self) -> Option<Ipv4Addr> {
        let device = self.device();
        let staged = device.has(Problem::Address) || device.has(Problem::DefaultRoute);
        staged.then(|| Ipv4Addr::new(192, 0, 2, 2 + (device.slot.number % 250) as u8))
    }

    pub fn require_admin(&self) -> Outcome {
        require(!self.device().has(Problem::NoNetAdmin), libc::EPERM)
    }

    /// A socket has joined a multicast group, or left it.
    pub(super) fn count_member(&self, group: IpAddr, joins: bool) {
        self.netdev().state().count_member(group, joins);
        self.entry.hardware.configure(self.netdev());
    }

    /// Makes a change and tells the card. Says whether it is one that netlink's listeners hear of.
    pub(super) fn change(&self, change: Change) -> Outcome<bool> {
        self.require_admin()?;
        match change {
            Change::Mtu(mtu) if !u16::try_from(mtu).is_ok_and(|it| MTU_RANGE.contains(&it)) => {
                return Err(libc::EINVAL);
            }
            Change::Mac(mac) if mac[0] & 1 == 1 || mac == [0; 6] => {
                return Err(libc::EADDRNOTAVAIL);
            }
            _ => {}
        }
        let states = self.netdev().change(|state| match change {
            Change::Flags(flags, mask) => state.set_flags(flags, mask),
            Change::Mtu(mtu) => state.vport.mtu = mtu as u16,
            Change::Mac(mac) => state.vport.mac = mac,
            Change::ExtraMac(mac, true) => state.vport.extra_macs.push(mac),
            Change::ExtraMac(mac, false) => state.vport.extra_macs.retain(|it| *it != mac),
        });
        self.entry.hardware.configure(self.netdev());
        let [before, after] = states.map(|it| (it.flags(), it.vport.mtu, it.vport.mac));
        Ok(before != after)
    }
}
