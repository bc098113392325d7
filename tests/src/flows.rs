//! Frames of chosen flows, for tests of steering.

use std::net::SocketAddr;

use etherparse::PacketBuilder;
use pollux_pmd::FlowTuple;

use crate::frames::SOURCE_MAC;

/// What an IP packet carries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Carried {
    /// TCP.
    Tcp,
    /// UDP.
    Udp,
    /// A protocol with no ports.
    Other,
}

/// The addresses and ports of a packet.
#[derive(Debug, Clone, Copy)]
pub struct Flow {
    carried: Carried,
    source: SocketAddr,
    destination: SocketAddr,
}

impl Flow {
    /// From addresses such as `10.0.0.1:80` and `[::1]:80`.
    pub fn new(carried: Carried, source: &str, destination: &str) -> Self {
        Self {
            carried,
            source: source.parse().unwrap(),
            destination: destination.parse().unwrap(),
        }
    }

    /// UDP over IPv4, to this port.
    pub fn udp_to(port: u16) -> Self {
        Self::new(Carried::Udp, "10.0.0.1:1000", &format!("10.0.0.2:{port}"))
    }

    /// Different flows, of each protocol over each version of IP in turn.
    pub fn assorted(count: u16) -> impl Iterator<Item = Self> {
        (0..count).map(|n| {
            let carried = [Carried::Tcp, Carried::Udp, Carried::Other][usize::from(n % 3)];
            let (high, low, port) = (n >> 8, n & 0xff, 1000 + n * 7);
            match n % 2 {
                0 => Self::new(carried, &format!("10.1.{high}.{low}:{port}"), "10.2.0.1:80"),
                _ => Self::new(carried, &format!("[fd00::{n:x}]:{port}"), "[fd01::1]:80"),
            }
        })
    }

    /// The flow as RSS sees it.
    pub fn tuple(&self) -> FlowTuple {
        match self.carried {
            Carried::Tcp => FlowTuple::tcp(self.source, self.destination),
            Carried::Udp => FlowTuple::udp(self.source, self.destination),
            Carried::Other => FlowTuple::ip(self.source.ip(), self.destination.ip()),
        }
    }

    /// A frame for this Ethernet address.
    pub fn frame(&self, to: [u8; 6]) -> Vec<u8> {
        self.carrying(to, 253, &[0x5a; 32])
    }

    fn carrying(&self, to: [u8; 6], other_protocol: u8, payload: &[u8]) -> Vec<u8> {
        let link = PacketBuilder::ethernet2(SOURCE_MAC, to);
        let network = match (self.source, self.destination) {
            (SocketAddr::V4(a), SocketAddr::V4(b)) => {
                link.ipv4(a.ip().octets(), b.ip().octets(), 64)
            }
            (SocketAddr::V6(a), SocketAddr::V6(b)) => {
                link.ipv6(a.ip().octets(), b.ip().octets(), 64)
            }
            _ => panic!("the addresses are of different versions"),
        };
        let (mut frame, from, to) = (Vec::new(), self.source.port(), self.destination.port());
        match self.carried {
            Carried::Tcp => network.tcp(from, to, 1, 1000).write(&mut frame, payload),
            Carried::Udp => network.udp(from, to).write(&mut frame, payload),
            Carried::Other => network.write(&mut frame, other_protocol.into(), payload),
        }
        .unwrap();
        frame
    }
}

/// The frame with an 802.1Q tag.
pub fn tagged(frame: &[u8], tci: u16) -> Vec<u8> {
    [&frame[..12], &[0x81, 0], &tci.to_be_bytes(), &frame[12..]].concat()
}

/// A frame that is not IP.
pub fn not_ip(to: [u8; 6]) -> Vec<u8> {
    [&to[..], &SOURCE_MAC, &[0x88, 0xb5], &[0x5a; 46]].concat()
}

/// The frame inside VXLAN, for the same Ethernet address.
pub fn in_vxlan(frame: &[u8], vni: u32) -> Vec<u8> {
    let payload = [&[8, 0, 0, 0], &(vni << 8).to_be_bytes(), frame].concat();
    Flow::udp_to(4789).carrying(*frame.first_chunk().unwrap(), 0, &payload)
}

/// The frame's IP packet inside GRE, for the same Ethernet address.
pub fn in_gre(frame: &[u8], key: u32) -> Vec<u8> {
    let payload = [&[0x20, 0], &frame[12..14], &key.to_be_bytes(), &frame[14..]].concat();
    let outer = Flow::new(Carried::Other, "10.0.0.1:0", "10.0.0.2:0");
    outer.carrying(*frame.first_chunk().unwrap(), 47, &payload)
}
