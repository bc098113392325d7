//! What a port is, and how it is set.

use anyhow::Result;
use pollux_ethdev::{Link, RssTypes};

use super::{either, on_off};
use crate::output::say;
use crate::testpmd::offloads::{RSS_TYPES, Rx, Tx};
use crate::testpmd::test_port::{ETHERNET_OVERHEAD, TestPort, upper};

pub const STARS: &str = "*********************";

fn speed(link: Link) -> String {
    match link.speed_mbps.filter(|_| link.up) {
        Some(mbps @ 1000..) => format!("{} Gbps", f64::from(mbps) / 1000.0),
        Some(mbps) => format!("{mbps} Mbps"),
        None => "None".into(),
    }
}

fn rss_types(types: RssTypes) -> String {
    let named = RSS_TYPES.iter().filter(|it| types.contains(it.1));
    named.map(|it| format!("  {}", it.0)).collect()
}

pub fn info(number: usize, test_port: &TestPort) -> Result<()> {
    let port = &test_port.port;
    let (info, card, config) = (port.info(), port.capabilities(), port.config());
    let (link, mtu, filters) = (port.link()?, port.mtu()?, port.filters());
    let enabled = |on| either(on, "enabled", "disabled");
    let has = |offload| on_off(test_port.rx_offloads.contains(offload));
    say!("\n{STARS} Infos for port {number:<2} {STARS}");
    say!("MAC address: {}", upper(port.mac_address()));
    say!("Device name: {}\nDriver name: {}", info.name, info.driver);
    say!("Firmware-version: {}", info.firmware);
    say!(
        "Model: {}\nKernel interface: {}",
        info.model,
        info.interface
    );
    say!("Back end: {}", info.backend);
    say!("Connect to socket: {}", test_port.socket());
    say!("Link status: {}", either(link.up, "up", "down"));
    say!("Link speed: {}", speed(link));
    say!(
        "Link duplex: {}-duplex",
        either(link.full_duplex, "full", "half")
    );
    say!(
        "Autoneg status: {}",
        either(link.autonegotiated, "On", "Off")
    );
    say!(
        "MTU: {mtu}\nPromiscuous mode: {}",
        enabled(filters.promiscuous)
    );
    say!("Allmulticast mode: {}", enabled(filters.all_multicast));
    say!("Maximum number of MAC addresses: {}", card.max_addresses);
    let (strip, filter) = (has(Rx::VLAN_STRIP), has(Rx::VLAN_FILTER));
    say!("VLAN offload: \n  strip {strip}, filter {filter}, extend off, qinq strip off");
    say!("Hash key size in bytes: {}", card.default_rss_key.len());
    say!("Redirection table size: {}", port.rss().table.len());
    say!(
        "Supported RSS offload flow types:\n{}",
        rss_types(card.rss_types)
    );
    let longest = u32::from(card.max_mtu) + u32::from(ETHERNET_OVERHEAD);
    say!("Maximum configurable length of RX packet: {longest}");
    for (way, queues, most, descriptors) in [
        (
            "RX",
            config.rx_queues,
            card.max_rx_queues,
            card.max_rx_descriptors,
        ),
        (
            "TX",
            config.tx_queues,
            card.max_tx_queues,
            card.max_tx_descriptors,
        ),
    ] {
        say!("Current number of {way} queues: {queues}\nMax possible {way} queues: {most}");
        say!("Max possible number of {way}Ds per queue: {descriptors}");
    }
    Ok(())
}

pub fn summary_heading(ports: usize) {
    say!("Number of available ports: {ports}");
    say!("Port MAC Address       Name         Driver         Status   Link");
}

pub fn summary(number: usize, test_port: &TestPort) -> Result<()> {
    let (info, link) = (test_port.port.info(), test_port.port.link()?);
    let (address, status) = (
        upper(test_port.port.mac_address()),
        either(link.up, "up", "down"),
    );
    let (name, driver) = (&info.name, info.driver);
    say!(
        "{number:<4} {address} {name:<12} {driver:<14} {status:<8} {}",
        speed(link)
    );
    Ok(())
}

pub fn rss_hash(test_port: &TestPort, with_key: bool) {
    let rss = test_port.port.rss();
    if rss.types.is_empty() {
        return say!("RSS disabled");
    }
    say!("RSS functions:\n{}", rss_types(rss.types));
    if with_key {
        let key = hex::encode_upper(&rss.key);
        say!("RSS key:\n{key}");
    }
}

pub fn checksums(test_port: &TestPort) {
    say!("Parse tunnel is {}", on_off(test_port.sending.parse_tunnel));
    for (name, offload) in [
        ("IP", Tx::IPV4_CKSUM),
        ("UDP", Tx::UDP_CKSUM),
        ("TCP", Tx::TCP_CKSUM),
        ("Outer-Ip", Tx::OUTER_IPV4_CKSUM),
    ] {
        let by = either(test_port.sending.offloads.contains(offload), "hw", "sw");
        say!("{name} checksum offload is {by}");
    }
}
