//! Making a card from its ports' descriptions.

use std::sync::Arc;

use super::cable::{Cable, Start};
use super::caps::Caps;
use super::clock::Clock;
use super::cq::Habits;
use super::faults::Faults;
use super::random::Random;
use super::{Card, Function, PortState};
use crate::host::{Device, Netdev, Privilege, Slot};
use crate::wire::Run;
use crate::{Error, Problem, Spec};

/// Locally administered, and different for every port in the process.
fn mac(slot: &Slot, port: usize) -> [u8; 6] {
    let [high, low] = (slot.number() as u16).to_be_bytes();
    [0x02, 0, 0x7f, port as u8, high, low]
}

fn device(spec: &Spec, slot: Slot) -> Device {
    let caps = Caps::of(spec);
    let netdev = |port| {
        Netdev::new(
            slot.interface_name(port),
            mac(&slot, port),
            spec.mtu.into(),
            caps.megabits,
        )
    };
    let [a, b, c, d, e, f] = mac(&slot, 0);
    let [major, minor, patch] = caps.firmware;
    Device {
        pci_id: caps.pci_id,
        firmware: format!("{major}.{minor}.{patch:04}"),
        node_guid: u64::from_be_bytes([a, b, c, 0x03, 0x00, d, e, f]),
        ports: (0..spec.ports.into()).map(netdev).map(Arc::new).collect(),
        switchdev: spec.switchdev,
        privilege: Privilege {
            net_raw: spec.net_raw,
            memlock: spec.memlock,
            ..Privilege::default()
        },
        problems: spec.problems.clone(),
        slot,
    }
}

fn function(spec: &Spec, device: &Device) -> Function {
    let faulty = spec.faults.is_some();
    Function {
        caps: Caps::of(spec),
        privilege: device.privilege,
        node_guid: device.node_guid,
        infiniband: device.has(Problem::Infiniband),
        habits: Habits {
            cross_ring_end: faulty,
            garbage: faulty,
            pause_before_title: faulty,
            ..Habits::default()
        },
        random: Random::new(spec.seed ^ spec.faults.unwrap_or(0).rotate_left(32)),
        pinned_pages: 0,
        loopback_users: 0,
        removed: false,
    }
}

impl Card {
    /// Returns the card, and what the host is to show of each function.
    pub fn new(
        specs: &[Spec],
        slots: Vec<Slot>,
        start: Start,
        run: Run,
    ) -> Result<(Self, Vec<Device>), Error> {
        let devices: Vec<_> = specs
            .iter()
            .zip(slots)
            .map(|(spec, slot)| device(spec, slot))
            .collect();
        let mut ports = Vec::new();
        for (index, (spec, device)) in specs.iter().zip(&devices).enumerate() {
            let number = device.port_number(0);
            let mut port = PortState::new(index, number, Arc::clone(&device.ports[0]));
            port.cable = Cable::open(spec, port.netdev.mac(), &run)?;
            port.cable.peer = spec
                .peer
                .or_else(|| specs.iter().position(|other| other.peer == Some(index)));
            port.start = spec.delay.map_or(start, Start::After);
            if let Some(seed) = spec.faults {
                port.faults = Faults::at_random(seed);
                // A jump in mid-run would look like four billion drops, so it starts near its wrap.
                port.out_of_buffer_bias = u64::from(u32::MAX) - seed % 8;
            }
            port.faults.removal = spec.removal.or(port.faults.removal);
            port.report.clone_from(&spec.report);
            ports.push(port);
        }
        for (index, device) in devices.iter().enumerate() {
            let numbers = (1..).map(|port| device.port_number(port));
            let further = numbers.zip(&device.ports[1..]);
            ports.extend(
                further.map(|(number, netdev)| PortState::new(index, number, Arc::clone(netdev))),
            );
        }
        let functions: Vec<_> = specs
            .iter()
            .zip(&devices)
            .map(|(spec, device)| function(spec, device))
            .collect();
        let clock = Clock::new(functions.iter().map(|function| function.caps.clock_khz));
        let mut card = Self {
            functions,
            ports,
            clock,
            run,
            ..Self::default()
        };
        card.journal.recording = specs.iter().any(|spec| spec.report.is_some());
        Ok((card, devices))
    }
}
