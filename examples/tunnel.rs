//! One end of a VXLAN tunnel, between a LAN port and an underlay port. It runs until it is killed.
//!
//! Usage: `tunnel LAN UNDERLAY`
//!
//! **What the card parses.** GRE, and VXLAN on UDP port 4789. On receiving it looks inside only for
//! a flow rule that matches the tunnel, or for inner RSS, and only if the outer checksums are right.
//! `RxInfo::tunnel_l3` then says so, and the protocols and the verdicts are the inner frame's.
//!
//! **Which checksums it fills.**
//!
//! | Checksum | The packet's flags | The port's offloads |
//! |---|---|---|
//! | outer IPv4 alone, which is as fast as a plain packet | `IP_CHECKSUM` | `CHECKSUM` |
//! | outer IPv4, and inner IPv4, TCP or UDP | `TUNNEL`, `OUTER_IP_CHECKSUM` and those | `TUNNEL_CHECKSUM` |
//! | the same in another tunnel, such as Geneve; not on ConnectX-4 | `UDP_TUNNEL` or `IP_TUNNEL` in place of `TUNNEL`, with every header length | `DESCRIBED_TUNNELS` |
//! | outer UDP together with inner ones, or GRE's own | none: leave it out, as VXLAN allows | |

#![forbid(unsafe_code)]

use std::net::Ipv4Addr;
use std::{env, error::Error, thread};

use pollux_pmd::flow::{Action, Ipv4, Rule, Udp, Vxlan};
use pollux_pmd::{
    Burst, Checksum, Packet, Pool, Port, PortConfig, RxConfig, RxQueue, TxConfig, TxFlags,
    TxOffload, TxOffloads, TxQueue,
};

const LOCAL: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const REMOTE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
const NEXT_HOP: [u8; 6] = [2, 0, 0, 0, 0, 2];
/// Flags, and network 7.
const VXLAN: [u8; 8] = [8, 0, 0, 0, 0, 0, 7, 0];
/// The outer Ethernet, IPv4, UDP and VXLAN headers.
const OUTER: usize = 14 + 20 + 8 + 8;
/// TCP is held to segments that fit an underlay with an MTU of 1500. Other frames that do not fit
/// are rejected.
const MSS: u16 = 1500 - OUTER as u16 - 40;

fn outer_headers(source: [u8; 6]) -> Vec<u8> {
    let ip = [0x08, 0, 0x45, 0, 0, 0, 0, 0, 0x40, 0, 64, 17, 0, 0];
    let (local, remote, udp) = (
        LOCAL.octets(),
        REMOTE.octets(),
        [0, 0, 0x12, 0xb5, 0, 0, 0, 0],
    );
    [&NEXT_HOP[..], &source, &ip, &local, &remote, &udp, &VXLAN].concat()
}

/// Lowers the MSS that an IPv4 SYN offers as its first option. Returns its TCP header's length.
fn clamp_mss(frame: &mut [u8]) -> Option<u16> {
    let frame: &mut [u8; 58] = frame.first_chunk_mut()?;
    let is_tcp = frame[12..15] == [0x08, 0, 0x45] && frame[23] == 6;
    let is_whole = frame[20] & 0x3f == 0 && frame[21] == 0;
    let (tcp_len, is_syn) = (u16::from(frame[46] >> 4) * 4, frame[47] & 2 != 0);
    let offers = tcp_len >= 24 && frame[54..56] == [2, 4];
    let too_much = u16::from_be_bytes([frame[56], frame[57]]) > MSS;
    (is_tcp && is_whole && is_syn && offers && too_much).then(|| {
        frame[56..].copy_from_slice(&MSS.to_be_bytes());
        tcp_len
    })
}

fn wrap(packet: &mut Packet, outer: &[u8]) -> bool {
    let (info, len) = (packet.rx_info(), (OUTER + packet.len()) as u16);
    if is_damaged(packet) {
        return false;
    }
    let request = match clamp_mss(packet.data_mut()) {
        // An untouched frame has its checksums already.
        None => TxOffload::new().with(TxFlags::IP_CHECKSUM),
        Some(tcp_len) => TxOffload::new()
            .with(TxFlags::TUNNEL | TxFlags::OUTER_IP_CHECKSUM | TxFlags::TCP_CHECKSUM)
            .outer_headers(14, 20)
            .headers(8 + 8 + 14, 20, tcp_len),
    };
    packet.set_tx_offload(request);
    let Ok(headers) = packet.push_header(outer) else {
        return false;
    };
    // The source port spreads the inner flows over the underlay's paths.
    let source_port = 0xc000 | info.rss_hash().unwrap_or(0) as u16;
    headers[16..18].copy_from_slice(&(len - 14).to_be_bytes());
    headers[34..36].copy_from_slice(&source_port.to_be_bytes());
    headers[38..40].copy_from_slice(&(len - 34).to_be_bytes());
    true
}

fn unwrap(packet: &mut Packet) -> bool {
    // The rule has matched the addresses, but not ruled out a VLAN tag or IP options.
    let is_ours = |outer: &[u8; OUTER]| outer[12..15] == [0x08, 0, 0x45] && outer[42..] == VXLAN;
    !is_damaged(packet) && packet.pull_header().is_ok_and(is_ours)
}

/// In the tunnel, this is the card's verdict on the inner frame.
fn is_damaged(packet: &Packet) -> bool {
    let info = packet.rx_info();
    info.l3_checksum() == Checksum::Bad || info.l4_checksum() == Checksum::Bad
}

fn forward(mut rx: RxQueue, mut tx: TxQueue, change: impl Fn(&mut Packet) -> bool) {
    let mut burst = Burst::new(32);
    loop {
        // What is left from the last turn has been changed already.
        if burst.is_empty() {
            rx.receive(&mut burst);
            burst.retain_packets(&change);
        }
        if tx.send(&mut burst) == 0 {
            tx.reclaim();
        }
    }
}

fn open(
    device: &str,
    offloads: TxOffloads,
    pool: &Pool,
) -> pollux_pmd::Result<(Port, RxQueue, TxQueue)> {
    let mut port = pollux_pmd::open(device)?;
    port.configure(&PortConfig::new().tx_offloads(offloads))?;
    let rx = port.rx_queue(0, pool, &RxConfig::new())?;
    let tx = port.tx_queue(0, &TxConfig::new())?;
    Ok((port, rx, tx))
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, lan, underlay] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: tunnel LAN UNDERLAY".into());
    };
    let pool = Pool::builder().build()?;
    let (mut lan, lan_rx, lan_tx) = open(lan, TxOffloads::empty(), &pool)?;
    lan.set_promiscuous(true)?;
    let offloads = TxOffloads::CHECKSUM | TxOffloads::TUNNEL_CHECKSUM;
    let (mut underlay, underlay_rx, underlay_tx) = open(underlay, offloads, &pool)?;
    // The kernel keeps all else on the underlay, and so answers ARP.
    underlay.set_isolated(true)?;
    let tunnel = Rule::new(Action::Queue(0))
        .matching(Ipv4::new().source(REMOTE).destination(LOCAL))
        .matching(Udp::new())
        .matching(Vxlan::new());
    underlay.add_flow(&tunnel)?;
    lan.start()?;
    underlay.start()?;

    let outer = outer_headers(underlay.mac_address().0);
    eprintln!("tunnelling");
    thread::scope(|threads| {
        threads.spawn(|| forward(lan_rx, underlay_tx, |packet| wrap(packet, &outer)));
        threads.spawn(|| forward(underlay_rx, lan_tx, unwrap));
    });
    Ok(())
}
