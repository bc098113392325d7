//! Which frames a port takes: promiscuous modes, addresses and VLANs.

use anyhow::{Result, ensure};
use pollux_ethdev::MacAddress;

use super::{Command, Words, command, port, ports, test_port, words};
use crate::output::say;
use crate::testpmd::display::either;
use crate::testpmd::offloads::Rx;
use crate::testpmd::session::Session;
use crate::testpmd::test_port::upper;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    command("set promisc|allmulti <port>|all on|off", "Take every frame, or every multicast frame", take_all),
    command("mac_addr add|remove|set <port> <mac>", "Take frames for an address too, or make it the port's own", address),
    command("mcast_addr add|remove <port> <mac>", "Take frames for a multicast address", address),
    command("show port <port> macs|mcast_macs", "List the addresses", show_addresses),
    command("vlan set strip|filter on|off <port>", "Strip VLAN tags; let rx_vlan filter by them", vlan_offload),
    command("vlan set stripq on|off <port,queue>", "Strip VLAN tags in one receive queue", strip_in_queue),
    command("rx_vlan add|rm <n> <port>", "Take frames of a VLAN; once there is one, of no others", vlan),
];

fn take_all(session: &mut Session, words: &mut Words) -> Result<()> {
    let (promiscuous, numbers) = (words.is("promisc")?, ports(session, words)?);
    let on = words.is("on")?;
    for number in numbers {
        let port = &mut session.test_port(number)?.port;
        if promiscuous {
            port.set_promiscuous(on)?;
        } else {
            port.set_all_multicast(on)?;
        }
    }
    Ok(())
}

fn address(session: &mut Session, words: &mut Words) -> Result<()> {
    let verb = words.word()?.to_lowercase();
    let (port, address) = (
        &mut test_port(session, words)?.port,
        words.parse::<MacAddress>()?,
    );
    match verb.as_str() {
        "add" => port.add_address(address)?,
        "set" => port.set_mac_address(address)?,
        _ => {
            let was_added = port.filters().addresses.contains(&address);
            ensure!(was_added, "{address} was not added to this port");
            port.remove_address(address)?;
        }
    }
    Ok(())
}

fn show_addresses(session: &mut Session, words: &mut Words) -> Result<()> {
    let (filters, multicast) = (
        test_port(session, words)?.port.filters(),
        words.is("mcast_macs")?,
    );
    let all = [&filters.address].into_iter().chain(&filters.addresses);
    let listed: Vec<_> = all.filter(|it| it.is_multicast() == multicast).collect();
    let kind = either(multicast, "Multicast MAC", "MAC");
    say!("Number of {kind} address added: {}", listed.len());
    listed.into_iter().for_each(|&it| say!("  {}", upper(it)));
    Ok(())
}

fn vlan_offload(session: &mut Session, words: &mut Words) -> Result<()> {
    let offload = words.choose([("strip", Rx::VLAN_STRIP), ("filter", Rx::VLAN_FILTER)])?;
    let (on, test_port) = (words.is("on")?, test_port(session, words)?);
    if offload == Rx::VLAN_STRIP {
        test_port.port.set_vlan_strip(on)?;
        test_port.queue_strips.clear();
    } else if !on {
        test_port
            .port
            .change_filters(|filters| filters.vlans.clear())?;
    }
    test_port.rx_offloads.set(offload, on);
    Ok(())
}

fn strip_in_queue(session: &mut Session, words: &mut Words) -> Result<()> {
    let pair = |word: &str| {
        let (port, queue) = word.split_once(',')?;
        words::number::<u16>(port).zip(words::number::<u16>(queue))
    };
    let (on, (number, queue)) = (words.is("on")?, words.read("<port>,<queue>", pair)?);
    let queues = session.settings.rxq;
    ensure!(
        queue < queues,
        "there is no receive queue {queue}: rxq is {queues}"
    );
    let test_port = session.test_port(number.into())?;
    if test_port.port.is_started() {
        test_port.port.set_queue_vlan_strip(queue, on)?;
    }
    test_port.queue_strips.insert(queue, on);
    Ok(())
}

pub fn vlan_id(words: &mut Words) -> Result<u16> {
    let id = |word| words::number(word).filter(|&id| id < 4096);
    words.read("<VLAN id up to 4095>", id)
}

fn vlan(session: &mut Session, words: &mut Words) -> Result<()> {
    let (adds, id, number) = (words.is("add")?, vlan_id(words)?, port(words)?);
    let test_port = session.test_port(number)?;
    ensure!(
        test_port.rx_offloads.contains(Rx::VLAN_FILTER),
        "VLAN filtering is off: vlan set filter on {number}"
    );
    if adds {
        Ok(test_port.port.add_vlan(id)?)
    } else {
        Ok(test_port.port.remove_vlan(id)?)
    }
}
