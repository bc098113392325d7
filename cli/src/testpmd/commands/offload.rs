//! `csum`, `tso`, `tx_vlan` and the offloads by name. Most change only on a stopped port.

use anyhow::{Result, ensure};
use pollux_ethdev::Capabilities;

use super::{Command, Words, command, port, set, test_port};
use crate::output::say;
use crate::testpmd::display::{self, either};
use crate::testpmd::offloads::{Offloads, Rx, Tx};
use crate::testpmd::session::Session;
use crate::testpmd::test_port::TestPort;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    command("csum set ip|udp|tcp|outer-ip hw|sw <port>", "Choose what fills in a checksum in csum mode", checksum),
    command("csum parse-tunnel|mac-swap on|off <port>", "Look inside VXLAN, Geneve and GRE; rewrite MAC addresses", checksum_switch),
    command("csum show <port>", "Show the checksum settings", show_checksums),
    command("tso|tunnel_tso set <n> <port>", "Have csum mode cut TCP into segments of n bytes; 0 for none", set_segment_size),
    command("tso|tunnel_tso show <port>", "Show the segment size", show_segment_size),
    command("tx_vlan set <port> <n>", "Have the card insert this VLAN tag", insert_tag),
    command("tx_vlan reset <port>", "Insert no tag", insert_tag),
    command("port config <port> tx_metadata <n>", "Give sent frames this word for egress rules to match, and show what rules set in received ones", set_metadata),
    command("port config <port> rx_offload|tx_offload <name> on|off", "Switch an offload by DPDK's name", by_name),
    command("show port <port> rx_offload|tx_offload capabilities|configuration", "List the offloads on offer, or in use", show),
];

fn switch<O: Offloads>(set: &mut O, offload: O, on: bool, card: &Capabilities) -> Result<()> {
    if on {
        offload.check(card)?;
    }
    set.set(offload, on);
    Ok(())
}

fn switch_tx(test_port: &mut TestPort, offload: Tx, on: bool) -> Result<()> {
    let card = test_port.port.capabilities();
    switch(&mut test_port.sending.offloads, offload, on, card)
}

fn checksum(session: &mut Session, words: &mut Words) -> Result<()> {
    let offload = words.choose([
        ("ip", Tx::IPV4_CKSUM),
        ("udp", Tx::UDP_CKSUM),
        ("tcp", Tx::TCP_CKSUM),
        ("outer-ip", Tx::OUTER_IPV4_CKSUM),
    ])?;
    let (by_card, test_port) = (words.is("hw")?, session.stopped_port(port(words)?)?);
    switch_tx(test_port, offload, by_card)?;
    display::port::checksums(test_port);
    Ok(())
}

fn checksum_switch(session: &mut Session, words: &mut Words) -> Result<()> {
    let (tunnels, on) = (words.is("parse-tunnel")?, words.is("on")?);
    let test_port = test_port(session, words)?;
    if tunnels {
        test_port.sending.parse_tunnel = on;
        display::port::checksums(test_port);
    } else {
        test_port.sending.csum_rewrites_macs = on;
    }
    set::note_if_deferred(session);
    Ok(())
}

fn show_checksums(session: &mut Session, words: &mut Words) -> Result<()> {
    test_port(session, words).map(|test_port| display::port::checksums(test_port))
}

fn set_segment_size(session: &mut Session, words: &mut Words) -> Result<()> {
    let (plain, size) = (words.is("tso")?, words.number()?);
    let test_port = session.stopped_port(port(words)?)?;
    if plain {
        switch_tx(test_port, Tx::TCP_TSO, size > 0)?;
        test_port.sending.tso = size;
    } else {
        ensure!(
            size == 0 || test_port.sending.parse_tunnel,
            "tunnels are not recognised yet: csum parse-tunnel on PORT"
        );
        switch_tx(test_port, Tx::tunnel_tso(), size > 0)?;
        test_port.sending.tunnel_tso = size;
    }
    print_segment_size(test_port, plain);
    Ok(())
}

fn show_segment_size(session: &mut Session, words: &mut Words) -> Result<()> {
    let plain = words.is("tso")?;
    test_port(session, words).map(|test_port| print_segment_size(test_port, plain))
}

fn print_segment_size(test_port: &TestPort, plain: bool) {
    let kind = either(plain, "non-tunneled", "tunneled");
    match test_port.sending.segment_size(!plain) {
        0 => say!("TSO for {kind} packets is disabled"),
        size => say!("TSO segment size for {kind} packets is {size}"),
    }
}

fn insert_tag(session: &mut Session, words: &mut Words) -> Result<()> {
    let test_port = session.stopped_port(port(words)?)?;
    let tag = (!words.is_empty())
        .then(|| super::filters::vlan_id(words))
        .transpose()?;
    switch_tx(test_port, Tx::VLAN_INSERT, tag.is_some())?;
    test_port.sending.vlan = tag.unwrap_or(0);
    Ok(())
}

fn set_metadata(session: &mut Session, words: &mut Words) -> Result<()> {
    let (number, metadata) = (port(words)?, words.number()?);
    if session.test_port(number)?.sending.metadata.is_none() {
        session.stopped_port(number)?;
    }
    session.test_port(number)?.sending.metadata = Some(metadata);
    set::note_if_deferred(session);
    Ok(())
}

fn by_name(session: &mut Session, words: &mut Words) -> Result<()> {
    fn named<O: Offloads>(set: &mut O, words: &mut Words, card: &Capabilities) -> Result<()> {
        let names: Vec<_> = O::FLAGS
            .iter()
            .map(|flag| flag.name().to_lowercase())
            .collect();
        let values = O::FLAGS.iter().map(|flag| *flag.value());
        let offload = words.choose(names.iter().map(String::as_str).zip(values))?;
        switch(set, offload, words.is("on")?, card)
    }
    let test_port = session.stopped_port(port(words)?)?;
    let card = test_port.port.capabilities();
    if words.is("rx_offload")? {
        named(&mut test_port.rx_offloads, words, card)
    } else {
        named(&mut test_port.sending.offloads, words, card)
    }
}

fn show(session: &mut Session, words: &mut Words) -> Result<()> {
    let (number, receives) = (port(words)?, words.is("rx_offload")?);
    let (offered, test_port) = (words.is("capabilities")?, session.test_port(number)?);
    let card = test_port.port.capabilities();
    let names = match (receives, offered) {
        (true, true) => Rx::offered(card).names(),
        (false, true) => Tx::offered(card).names(),
        (true, false) => test_port.rx_offloads.names(),
        (false, false) => test_port.sending.offloads.names(),
    };
    let (way, what) = (
        either(receives, "Rx", "Tx"),
        either(offered, "Capabilities", "Configuration"),
    );
    let scope = either(offered, "Per Port  :", "Port :");
    say!("{way} Offloading {what} of port {number} :\n  {scope}{names}\n");
    Ok(())
}
