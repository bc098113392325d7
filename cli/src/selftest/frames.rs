//! Test frames, built in software to be what the card should make or pass.

use etherparse::{
    EtherType, Ethernet2Header, IpHeaders, IpNumber, Ipv4Header, Ipv6Header, PacketBuilder,
    TcpHeader, UdpHeader,
};

/// Recurs all through each payload, so that even a part of one can be told from other traffic.
const SIGNATURE: [u8; 4] = *b"PlLx";
pub const ETHERNET: usize = Ethernet2Header::LEN;
pub const IPV4: usize = Ipv4Header::MIN_LEN;
pub const UDP: usize = UdpHeader::LEN;
const TCP: usize = TcpHeader::MIN_LEN;
pub const VXLAN: usize = 8;
pub const VXLAN_PORT: u16 = 4789;

/// The two ends of the path.
#[derive(Clone, Copy)]
pub struct Ends {
    pub source: [u8; 6],
    pub destination: [u8; 6],
    /// The longest untagged frame that both take.
    pub longest: usize,
}

#[derive(Clone, Copy)]
pub struct FrameKind {
    pub v6: bool,
    pub tcp: bool,
    /// Picks the addresses and ports.
    pub flow: u16,
    /// The UDP port of a VXLAN header around it all.
    pub tunnel: Option<u16>,
}

/// No other number gives these bytes.
pub fn payload(number: usize, length: usize) -> Vec<u8> {
    let cell = |at: usize| [SIGNATURE, ((number << 16 | at) as u32).to_be_bytes()];
    (0..).flat_map(cell).flatten().take(length).collect()
}

pub fn is_ours(frame: &[u8]) -> bool {
    frame
        .windows(SIGNATURE.len())
        .any(|bytes| bytes == SIGNATURE)
}

impl FrameKind {
    pub const UDP4: Self = Self {
        v6: false,
        tcp: false,
        flow: 0,
        tunnel: None,
    };

    /// Each version of IP with each transport, in runs, since only alike frames are compressed.
    pub fn varied(number: usize) -> Self {
        Self {
            v6: number & 16 != 0,
            tcp: number & 32 != 0,
            flow: number as u16,
            tunnel: None,
        }
    }

    /// Where the innermost frame starts.
    pub fn outer_len(self) -> usize {
        self.tunnel.map_or(0, |_| ETHERNET + IPV4 + UDP + VXLAN)
    }

    pub fn ip_len(self) -> usize {
        if self.v6 { Ipv6Header::LEN } else { IPV4 }
    }

    pub fn transport_len(self) -> usize {
        if self.tcp { TCP } else { UDP }
    }

    pub fn headers_len(self) -> usize {
        self.outer_len() + ETHERNET + self.ip_len() + self.transport_len()
    }

    /// Where the checksums are: the outer IP header's, the IP header's and the transport's.
    pub fn checksums(self) -> [Option<usize>; 3] {
        let ip = self.outer_len() + ETHERNET;
        [
            self.tunnel.map(|_| ETHERNET + 10),
            (!self.v6).then_some(ip + 10),
            Some(ip + self.ip_len() + if self.tcp { 16 } else { 6 }),
        ]
    }

    pub fn frame(self, ends: Ends, payload: &[u8]) -> Vec<u8> {
        self.segment(ends, payload, 0, 0)
    }

    /// The frame as segment `index` of a longer one, `offset` bytes into its payload.
    pub fn segment(self, ends: Ends, payload: &[u8], index: u16, offset: u32) -> Vec<u8> {
        let link = || PacketBuilder::ethernet2(ends.source, ends.destination);
        let [high, low] = self.flow.to_be_bytes();
        // Both ranges are set aside for tests of equipment.
        let ipv4 = || {
            let header = Ipv4Header {
                source: [198, 18, high, low],
                destination: [198, 19, 0, 1],
                identification: index,
                time_to_live: 64,
                protocol: IpNumber::UDP,
                ..Ipv4Header::default()
            };
            link().ip(IpHeaders::Ipv4(header, Default::default()))
        };
        let ipv6 = |host| std::net::Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 1, host).octets();
        let network = match self.v6 {
            true => link().ipv6(ipv6(self.flow), ipv6(1), 64),
            false => ipv4(),
        };
        let (mut frame, port) = (Vec::new(), 0xc000 | self.flow);
        match self.tcp {
            true => network
                .tcp(port, 9, offset, 1024)
                .ack(1)
                .write(&mut frame, payload),
            false => network.udp(port, 9).write(&mut frame, payload),
        }
        .expect("test frames are under 64 KiB");
        let Some(tunnel_port) = self.tunnel else {
            return frame;
        };
        let (inside, mut outer) = (
            [&[8, 0, 0, 0, 0, 0, 42, 0], &frame[..]].concat(),
            Vec::new(),
        );
        let written = ipv4().udp(port, tunnel_port).write(&mut outer, &inside);
        written.expect("test frames are under 64 KiB");
        // No card fills in an outer UDP checksum.
        outer[ETHERNET + 26..ETHERNET + 28].fill(0);
        outer
    }
}

pub fn tagged(frame: &[u8], tci: u16) -> Vec<u8> {
    let tag = [EtherType::VLAN_TAGGED_FRAME.0, tci].map(u16::to_be_bytes);
    [&frame[..12], tag.as_flattened(), &frame[12..]].concat()
}
