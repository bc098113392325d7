//! TCP and UDP frames in any tunnel, with the offloads that describe them.

use etherparse::{IpNumber, PacketBuilder, PacketBuilderStep, TcpOptionElement};
use pollux_pmd::{Packet, Pool, TxFlags, TxOffload};

use crate::frames::{SOURCE_MAC, STRANGER_MAC};

/// What is around the innermost IP packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tunnel {
    /// Nothing.
    None,
    /// VXLAN, which the card parses.
    Vxlan,
    /// GRE, which the card parses.
    Gre,
    /// GTP-U, which only the software parser can reach into.
    Gtp,
    /// IP in IP, likewise.
    Ip,
}

/// The headers of a frame.
#[derive(Debug, Clone, Copy)]
pub struct Layers {
    /// The tunnel.
    pub tunnel: Tunnel,
    /// The version of the tunnel's own IP header.
    pub outer_v6: bool,
    /// The version of the innermost one.
    pub v6: bool,
    /// TCP, or else UDP.
    pub tcp: bool,
}

impl Layers {
    /// Every combination in these tunnels.
    pub fn all(tunnels: &[Tunnel]) -> Vec<Self> {
        let of = |&tunnel| {
            (0..if tunnel == Tunnel::None { 4 } else { 8 }).map(move |bits| Self {
                tunnel,
                outer_v6: bits & 4 != 0,
                v6: bits & 2 != 0,
                tcp: bits & 1 != 0,
            })
        };
        tunnels.iter().flat_map(of).collect()
    }

    /// The frame, with good checksums. A tunnel's own UDP header has none.
    pub fn frame(self, sequence: u32, payload: &[u8]) -> Vec<u8> {
        let (mut inner, mut outer) = (Vec::new(), Vec::new());
        match self.tcp {
            true => network(self.v6)
                .tcp(4000, 5000, sequence, 1000)
                .options(&[TcpOptionElement::Timestamp(1, 2)])
                .unwrap()
                .write(&mut inner, payload),
            false => network(self.v6).udp(4000, 9).write(&mut inner, payload),
        }
        .unwrap();
        let (ip, wrapper) = (&inner[14..], network(self.outer_v6));
        match self.tunnel {
            Tunnel::None => return inner,
            Tunnel::Vxlan => {
                let vxlan = [&[8, 0, 0, 0, 0, 0, 7, 0], &inner[..]].concat();
                wrapper.udp(4789, 4789).write(&mut outer, &vxlan)
            }
            Tunnel::Gtp => {
                let len = (ip.len() as u16).to_be_bytes();
                let gtp = [&[0x30, 0xff], &len[..], &[0, 0, 0, 7], ip].concat();
                wrapper.udp(2152, 2152).write(&mut outer, &gtp)
            }
            Tunnel::Gre => {
                wrapper.write(&mut outer, IpNumber::GRE, &[&[0, 0], &inner[12..]].concat())
            }
            Tunnel::Ip => wrapper.write(&mut outer, [4, 41][usize::from(self.v6)].into(), ip),
        }
        .unwrap();
        if matches!(self.tunnel, Tunnel::Vxlan | Tunnel::Gtp) {
            outer[14 + ip_len(self.outer_v6) + 6..][..2].fill(0);
        }
        outer
    }

    /// Asks for every checksum, and gives every header's length.
    pub fn offload(self) -> TxOffload {
        let (mut flags, l2) = match self.tunnel {
            Tunnel::None => (TxFlags::empty(), 14),
            Tunnel::Vxlan => (TxFlags::TUNNEL, 8 + 8 + 14),
            Tunnel::Gre => (TxFlags::TUNNEL, 4),
            Tunnel::Gtp => (TxFlags::UDP_TUNNEL, 8 + 8),
            Tunnel::Ip => (TxFlags::IP_TUNNEL, 0),
        };
        let pick = |first, a, b| if first { a } else { b };
        flags |= pick(self.v6, TxFlags::IPV6, TxFlags::IP_CHECKSUM)
            | pick(self.tcp, TxFlags::TCP_CHECKSUM, TxFlags::UDP_CHECKSUM);
        let l4 = if self.tcp { 32 } else { 8 };
        let inner = TxOffload::new().headers(l2, ip_len(self.v6) as u16, l4);
        if self.tunnel == Tunnel::None {
            return inner.with(flags);
        }
        flags |= pick(
            self.outer_v6,
            TxFlags::OUTER_IPV6,
            TxFlags::OUTER_IP_CHECKSUM,
        );
        let outer_l3 = ip_len(self.outer_v6) as u16;
        inner.with(flags).outer_headers(14, outer_l3)
    }

    /// Where the innermost IP header starts, and the header after it.
    pub fn offsets(self) -> (usize, usize) {
        let it = self.offload();
        let l3 = usize::from(it.outer_l2_len + it.outer_l3_len + it.l2_len);
        (l3, l3 + usize::from(it.l3_len))
    }

    /// The frame with every checksum wrong.
    pub fn spoiled(self, sequence: u32, payload: &[u8]) -> Vec<u8> {
        let (mut frame, (l3, l4)) = (self.frame(sequence, payload), self.offsets());
        frame[l4 + if self.tcp { 16 } else { 6 }] ^= 0x55;
        frame[l3 + 10] ^= 0x55 * u8::from(!self.v6);
        frame[14 + 10] ^= 0x55 * u8::from(self.tunnel != Tunnel::None && !self.outer_v6);
        frame
    }

    /// A spoiled frame that asks the card to mend it.
    pub fn packet(self, pool: &Pool, payload: &[u8]) -> Packet {
        let mut packet = pool.packet(&self.spoiled(0, payload)).unwrap();
        packet.set_tx_offload(self.offload());
        packet
    }
}

fn ip_len(v6: bool) -> usize {
    if v6 { 40 } else { 20 }
}

fn network(v6: bool) -> PacketBuilderStep<etherparse::IpHeaders> {
    let link = PacketBuilder::ethernet2(SOURCE_MAC, STRANGER_MAC);
    match v6 {
        true => link.ipv6([0x20; 16], [0x21; 16], 64),
        false => link.ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64),
    }
}
