//! A line for each frame, under `set verbose`.

use std::fmt::Write;

use etherparse::Ethernet2Header;
use pollux_ethdev::{Burst, Checksum, L3, L4, MacAddress, Packet, RxInfo};

use super::streams::Route;
use super::test_port::upper;
use crate::output::say;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Received,
    Sent,
}

#[cold]
pub fn print(route: Route, direction: Direction, burst: &mut Burst) {
    let (queue, count) = (route.queue, burst.len());
    let (port, verb, kind) = match direction {
        Direction::Received => (route.from, "received", "Receive"),
        Direction::Sent => (route.to, "sent", "Send"),
    };
    let mut text = format!("port {port}/queue {queue}: {verb} {count} packets");
    for index in 0..count {
        let (frame, info) = burst.edit(index, |packet| (describe(packet), packet.rx_info()));
        _ = match direction {
            Direction::Sent => write!(text, "\n  {frame} - {kind} queue={queue:#x}"),
            Direction::Received => write!(
                text,
                "\n  {frame}{} - {kind} queue={queue:#x}\n  ol_flags: {}",
                findings(info, queue),
                flags(info)
            ),
        };
    }
    say!("{text}");
}

fn describe(packet: &Packet) -> String {
    let mut bytes = packet.segments().flatten().copied();
    let header = Ethernet2Header::from_bytes(std::array::from_fn(|_| bytes.next().unwrap_or(0)));
    format!(
        "src={} - dst={} - type={:#06x} - length={} - nb_segs={}",
        upper(MacAddress(header.source)),
        upper(MacAddress(header.destination)),
        header.ether_type.0,
        packet.len(),
        packet.segments().count()
    )
}

fn findings(info: RxInfo, queue: u16) -> String {
    let network = |l3, prefix| match l3 {
        L3::Ipv4 => format!(" {prefix}L3_IPV4_EXT_UNKNOWN"),
        _ => format!(" {prefix}L3_IPV6_EXT_UNKNOWN"),
    };
    let inner = info.tunnel_l3().map_or("", |_| "INNER_");
    let transport = info.l3().map(|_| match info.l4() {
        Some(L4::Tcp) => "TCP",
        Some(L4::Udp) => "UDP",
        Some(L4::Fragment) => "FRAG",
        _ => "NONFRAG",
    });
    let parts = [
        (info.rss_hash()).map(|hash| format!(" - RSS hash={hash:#x} - RSS queue={queue:#x}")),
        (info.mark()).map(|mark| format!(" - FDIR matched ID={mark:#x}")),
        (info.timestamp()).map(|ticks| format!(" - timestamp {ticks} ")),
        (info.metadata()).map(|word| format!(" - Rx metadata: {word:#x}")),
        (info.stripped_vlan()).map(|tci| format!(" - VLAN tci={tci:#x}")),
        Some(" - hw ptype: L2_ETHER".into()),
        info.tunnel_l3().map(|l3| network(l3, "")),
        info.l3().map(|l3| network(l3, inner)),
        transport.map(|name| format!(" {inner}L4_{name}")),
    ];
    parts.into_iter().flatten().collect()
}

fn flags(info: RxInfo) -> String {
    let verdict = |checksum| match checksum {
        Checksum::Good => "GOOD",
        Checksum::Bad => "BAD",
        Checksum::Unknown => "UNKNOWN",
    };
    let names = [
        info.stripped_vlan().map(|_| "VLAN".into()),
        info.rss_hash().map(|_| "RSS_HASH".into()),
        info.mark().map(|_| "FDIR".into()),
        Some(format!("L4_CKSUM_{}", verdict(info.l4_checksum()))),
        Some(format!("IP_CKSUM_{}", verdict(info.l3_checksum()))),
        info.stripped_vlan().map(|_| "VLAN_STRIPPED".into()),
        info.mark().map(|_| "FDIR_ID".into()),
    ];
    let names = names.into_iter().flatten();
    names
        .map(|name: String| format!("RTE_MBUF_F_RX_{name} "))
        .collect()
}
