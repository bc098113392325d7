//! An IPv4 router with equal-cost paths and one-to-one NAT. It runs until it is killed.
//!
//! Usage: `router [--software] DEVICE...`
//!
//! It spreads the flows for 198.19.0.0/16 over all its ports. Port N hands them to the next hop
//! 02:00:00:00:00:0N, with their sources moved into 100.(64 + N).0.0/16. The card fills in the
//! checksums; with `--software` the router patches them itself.

#![forbid(unsafe_code)]

use std::{env, error::Error};

use pollux_pmd::{
    Burst, Checksum, Packet, Pool, PortConfig, RxConfig, TxConfig, TxFlags, TxOffload, TxOffloads,
};

// Where the fields are, in a frame with no VLAN tag and no IP options.
const ETHERTYPE: usize = 12;
const VERSION: usize = 14;
const FRAGMENT: usize = 20;
const TTL: usize = 22;
const PROTOCOL: usize = 23;
const IP_CHECKSUM: usize = 24;
const SOURCE: usize = 26;
const DESTINATION: usize = 30;
const UDP_CHECKSUM: usize = 40;
const TCP_CHECKSUM: usize = 50;

const TCP: u8 = 6;
const UDP: u8 = 17;

/// The headers, up to the last field that may change. No frame on a cable is shorter.
type Headers = [u8; TCP_CHECKSUM + 2];

/// The ports that lead to one /16 network. Most networks have none.
#[derive(Clone, Copy, Default)]
struct Route {
    first_port: u8,
    ports: u8,
}

/// What a port's packets get.
struct Hop {
    addresses: [u8; 12],
    source_prefix: u16,
}

/// The routes, and what each port does to its packets.
pub struct Router {
    routes: Box<[Route; 1 << 16]>,
    hops: Vec<Hop>,
    software: bool,
}

impl Router {
    /// A router with ports of these addresses.
    pub fn new(ports: &[[u8; 6]], software: bool) -> Self {
        let hop = |(number, own): (u8, &[u8; 6])| {
            let mut addresses = [2, 0, 0, 0, 0, number, 0, 0, 0, 0, 0, 0];
            addresses[6..].copy_from_slice(own);
            Hop {
                addresses,
                source_prefix: u16::from_be_bytes([100, 64 + number]),
            }
        };
        let hops: Vec<_> = (0..64).zip(ports).map(hop).collect();
        let mut routes = Box::new([Route::default(); 1 << 16]);
        routes[usize::from(u16::from_be_bytes([198, 19]))] = Route {
            first_port: 0,
            ports: hops.len() as u8,
        };
        Self {
            routes,
            hops,
            software,
        }
    }

    /// Rewrites a packet and names its port, or `None` to drop it.
    ///
    /// Inlined into the loop, the packet stays in registers.
    #[inline(always)]
    pub fn route(&self, packet: &mut Packet) -> Option<usize> {
        // The card would put a good checksum in place of a bad one.
        let info = packet.rx_info();
        if info.l3_checksum() != Checksum::Good || info.l4_checksum() == Checksum::Bad {
            return None;
        }
        let frame: &mut Headers = packet.data_mut().first_chunk_mut()?;
        let is_ipv4 = word(frame, ETHERTYPE) == 0x0800 && frame[VERSION] == 0x45;
        if !is_ipv4 || word(frame, FRAGMENT) & 0x3fff != 0 || frame[TTL] <= 1 {
            return None;
        }

        let route = self.routes[usize::from(word(frame, DESTINATION))];
        if route.ports == 0 {
            return None;
        }
        let source = u32::from_be_bytes(*frame[SOURCE..].first_chunk()?);
        let path = ((source.wrapping_mul(0x9e37_79b1) >> 16) * u32::from(route.ports)) >> 16;
        let port = usize::from(route.first_port) + path as usize;
        let hop = self.hops.get(port)?;

        let protocol = frame[PROTOCOL];
        frame[..12].copy_from_slice(&hop.addresses);
        frame[TTL] -= 1;
        set_word(frame, SOURCE, hop.source_prefix);
        if self.software {
            let moved = u32::from(!(source >> 16) as u16) + u32::from(hop.source_prefix);
            patch_checksums(frame, protocol, moved);
        } else {
            let transport = match protocol {
                TCP => TxFlags::TCP_CHECKSUM,
                UDP => TxFlags::UDP_CHECKSUM,
                _ => TxFlags::empty(),
            };
            packet.set_tx_offload(TxOffload::new().with(TxFlags::IP_CHECKSUM | transport));
        }
        Some(port)
    }
}

/// Follows the TTL's step, and the source's move by `moved` in ones' complement (RFC 1624).
#[inline(always)]
fn patch_checksums(frame: &mut Headers, protocol: u8, moved: u32) {
    let patched = |checksum: u16, change: u32| {
        let sum = u32::from(!checksum) + change;
        let sum = (sum & 0xffff) + (sum >> 16);
        !((sum + (sum >> 16)) as u16)
    };
    let ip = patched(word(frame, IP_CHECKSUM), moved + u32::from(!0x0100_u16));
    set_word(frame, IP_CHECKSUM, ip);
    let (tcp, udp) = (word(frame, TCP_CHECKSUM), word(frame, UDP_CHECKSUM));
    match protocol {
        TCP => set_word(frame, TCP_CHECKSUM, patched(tcp, moved)),
        // To UDP, zero means that there is no checksum.
        UDP if udp != 0 => match patched(udp, moved) {
            0 => set_word(frame, UDP_CHECKSUM, 0xffff),
            checksum => set_word(frame, UDP_CHECKSUM, checksum),
        },
        _ => {}
    }
}

#[inline(always)]
fn word(frame: &Headers, at: usize) -> u16 {
    u16::from_be_bytes([frame[at], frame[at + 1]])
}

#[inline(always)]
fn set_word(frame: &mut Headers, at: usize, value: u16) {
    frame[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut devices: Vec<_> = env::args().skip(1).collect();
    let software = devices.extract_if(.., |it| it == "--software").count() > 0;
    if !(1..=64).contains(&devices.len()) {
        return Err("usage: router [--software] DEVICE... (up to 64)".into());
    }
    let pool = Pool::builder().buffers(8192 * devices.len()).build()?;
    let (mut ports, mut inputs, mut outputs) = (Vec::new(), Vec::new(), Vec::new());
    for device in &devices {
        let mut port = pollux_pmd::open(device)?;
        port.configure(&PortConfig::new().tx_offloads(TxOffloads::CHECKSUM))?;
        inputs.push(port.rx_queue(0, &pool, &RxConfig::new())?);
        outputs.push(port.tx_queue(0, &TxConfig::new())?);
        port.start()?;
        ports.push(port);
    }
    let addresses: Vec<_> = ports.iter().map(|port| port.mac_address().0).collect();
    let router = Router::new(&addresses, software);
    eprintln!("routing");

    let mut received = Burst::new(32);
    // What does not fit in a ring waits here. Once this is full too, that port's packets are dropped.
    let mut sorted: Vec<_> = ports.iter().map(|_| Burst::new(512)).collect();
    loop {
        for rx in &mut inputs {
            rx.receive(&mut received);
            received.sort_into(&mut sorted, |packet| router.route(packet));
            for (tx, burst) in outputs.iter_mut().zip(&mut sorted) {
                if tx.send(burst) == 0 {
                    tx.reclaim();
                }
            }
        }
    }
}
