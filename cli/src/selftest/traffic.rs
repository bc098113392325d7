//! What each check sends, and what must then arrive.

use pollux_ethdev::{Checksum, TxFlags, TxOffload};

use super::frames::{self, ETHERNET, Ends, FrameKind, IPV4, UDP, VXLAN, VXLAN_PORT, payload};

/// Several laps of each ring.
const MANY: usize = 1600;
const SOME: usize = 256;
const SHORTEST: usize = 60;
const MOST_SEGMENTS: usize = 40;
/// A port by which no card knows a tunnel.
const UNKNOWN_TUNNEL_PORT: u16 = 40_000;

/// One packet to send.
pub struct Probe {
    pub frame: Vec<u8>,
    pub buffers: usize,
    pub offload: TxOffload,
    pub arrivals: Vec<Arrival>,
}

#[derive(Clone)]
pub struct Arrival {
    pub frame: Vec<u8>,
    pub kind: FrameKind,
    pub stripped_tag: Option<u16>,
    /// The verdicts on the IP header and on the transport.
    pub checksums: [Checksum; 2],
}

impl Probe {
    /// A frame that arrives as it was sent.
    fn plain(ends: Ends, kind: FrameKind, number: usize, length: usize) -> Self {
        let length = length.min(ends.longest).max(kind.headers_len() + 8);
        let frame = kind.frame(ends, &payload(number, length - kind.headers_len()));
        let arrival = Arrival {
            frame: frame.clone(),
            kind,
            stripped_tag: None,
            checksums: [Checksum::Good; 2],
        };
        Self {
            frame,
            buffers: 1,
            offload: TxOffload::new(),
            arrivals: vec![arrival],
        }
    }

    /// Takes the checksums out, and asks the card for them.
    fn leave_checksums(&mut self) {
        let kind = self.arrivals[0].kind;
        for field in kind.checksums().into_iter().flatten() {
            self.frame[field..field + 2].fill(0);
        }
        let asked = [
            (kind.tcp, TxFlags::TCP_CHECKSUM),
            (!kind.tcp, TxFlags::UDP_CHECKSUM),
            (!kind.v6, TxFlags::IP_CHECKSUM),
            (kind.v6, TxFlags::IPV6),
            (kind.tunnel.is_some(), TxFlags::OUTER_IP_CHECKSUM),
            (kind.tunnel == Some(VXLAN_PORT), TxFlags::TUNNEL),
            (
                kind.tunnel == Some(UNKNOWN_TUNNEL_PORT),
                TxFlags::UDP_TUNNEL,
            ),
        ];
        let flags = asked.into_iter().filter(|it| it.0).map(|it| it.1).collect();
        let link = ETHERNET + kind.tunnel.map_or(0, |_| UDP + VXLAN);
        let [link, ip, transport] = [link, kind.ip_len(), kind.transport_len()].map(|it| it as u16);
        self.offload = TxOffload::new().with(flags).headers(link, ip, transport);
        if kind.tunnel.is_some() {
            self.offload = self.offload.outer_headers(ETHERNET as u16, IPV4 as u16);
        }
    }
}

pub fn one_frame(ends: Ends) -> Vec<Probe> {
    vec![Probe::plain(ends, FrameKind::UDP4, 0, SHORTEST)]
}

/// Each length of an ordinary frame, then steps up to a larger MTU.
pub fn every_length(ends: Ends) -> Vec<Probe> {
    let lengths = (SHORTEST..ends.longest.min(1514)).chain((1514..ends.longest).step_by(61));
    let probe = |(number, length)| Probe::plain(ends, FrameKind::UDP4, number, length);
    lengths
        .chain([ends.longest])
        .enumerate()
        .map(probe)
        .collect()
}

/// Mostly short frames of each kind, changed one by one.
fn series(
    ends: Ends,
    count: usize,
    tunnel: Option<u16>,
    change: impl Fn(usize, &mut Probe),
) -> Vec<Probe> {
    let probe = |number| {
        let kind = FrameKind {
            tunnel,
            ..FrameKind::varied(number)
        };
        let spread = if number % 7 == 0 { 1455 } else { 240 };
        // Runs of one length let the older kind of multi-packet descriptor fill.
        let step = if number & 64 == 0 { number } else { number / 8 };
        let mut probe = Probe::plain(ends, kind, number, SHORTEST + step * 37 % spread);
        change(number, &mut probe);
        probe
    };
    (0..count).map(probe).collect()
}

pub fn mixed(ends: Ends) -> Vec<Probe> {
    series(ends, MANY, None, |_, _| {})
}

pub fn chained(ends: Ends) -> Vec<Probe> {
    series(ends, SOME, None, |number, probe| {
        probe.buffers = 1 + number % MOST_SEGMENTS
    })
}

pub fn some_damaged(ends: Ends) -> Vec<Probe> {
    series(ends, SOME, None, |number, probe| {
        let (arrival, layer) = (&mut probe.arrivals[0], number % 2);
        let field = arrival.kind.checksums()[1 + layer];
        if let Some(field) = field.filter(|_| number % 3 == 0) {
            // Never to zero, which for UDP would mean no checksum.
            probe.frame[field] = if probe.frame[field] == 1 { 2 } else { 1 };
            arrival.frame.clone_from(&probe.frame);
            arrival.checksums[layer] = Checksum::Bad;
        }
    })
}

fn tag(number: usize) -> u16 {
    (number << 13 | (1 + number / 8)) as u16
}

pub fn tagged(ends: Ends) -> Vec<Probe> {
    series(ends, SOME, None, |number, probe| {
        probe.frame = frames::tagged(&probe.frame, tag(number));
        probe.arrivals[0].stripped_tag = Some(tag(number));
    })
}

pub fn to_be_tagged(ends: Ends) -> Vec<Probe> {
    series(ends, SOME, None, |number, probe| {
        probe.offload = TxOffload::new().vlan(tag(number));
        probe.arrivals[0].frame = frames::tagged(&probe.frame, tag(number));
    })
}

pub fn with_fcs(ends: Ends) -> Vec<Probe> {
    series(ends, SOME, None, |_, probe| {
        let fcs = crc32fast::hash(&probe.frame);
        probe.arrivals[0].frame.extend(fcs.to_le_bytes());
    })
}

pub fn with_metadata(ends: Ends) -> Vec<Probe> {
    series(ends, SOME, None, |number, probe| {
        probe.offload.metadata = number as u32
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wrapping {
    None,
    Vxlan,
    /// In a tunnel that only the descriptor's offsets explain.
    Described,
}

impl Wrapping {
    fn port(self) -> Option<u16> {
        match self {
            Self::None => None,
            Self::Vxlan => Some(VXLAN_PORT),
            Self::Described => Some(UNKNOWN_TUNNEL_PORT),
        }
    }
}

pub fn without_checksums(ends: Ends, wrapping: Wrapping) -> Vec<Probe> {
    series(ends, SOME, wrapping.port(), |_, probe| {
        probe.leave_checksums()
    })
}

pub fn to_be_segmented(ends: Ends, wrapping: Wrapping) -> Vec<Probe> {
    let probe = |number: usize| {
        let kind = FrameKind {
            v6: number % 2 == 1,
            tcp: true,
            flow: number as u16,
            tunnel: wrapping.port(),
        };
        let size = (400 + number * 43).min(ends.longest.saturating_sub(kind.headers_len()).max(64));
        // The last segment is short, and yet long enough to need no padding.
        let data = payload(number, size * (1 + number) + 16 + number);
        let mut probe = Probe::plain(ends, kind, number, 0);
        let first = probe.arrivals.remove(0);
        let arrival = |(index, part)| Arrival {
            frame: kind.segment(ends, part, index as u16, (index * size) as u32),
            ..first.clone()
        };
        probe.arrivals = data.chunks(size).enumerate().map(arrival).collect();
        probe.frame = kind.frame(ends, &data);
        probe.leave_checksums();
        probe.offload = probe.offload.segment(size as u16);
        probe
    };
    (0..24).map(probe).collect()
}
