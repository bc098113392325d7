//! icmpecho mode: answers ARP and ping for every IPv4 address.

use std::net::Ipv4Addr;

use etherparse::{ArpEthIpv4Packet, ArpOperation, ArpPacket, EtherType, IpNumber};

use super::checksum::{fill_ipv4, updated};
use super::headers::{Ip, past_ethernet, set_word, swap_halves, word};

/// ICMP's type and code.
const ECHO_REQUEST: u16 = 0x0800;
const ECHO_REPLY: u16 = 0;

/// Turns a request into its reply, and says whether the frame was one.
pub fn answer(frame: &mut [u8], own_address: [u8; 6]) -> bool {
    match past_ethernet(frame, 0) {
        Some((EtherType::ARP, start)) => answer_arp(frame, start, own_address).is_some(),
        Some((EtherType::IPV4, _)) => answer_ping(frame).is_some(),
        _ => false,
    }
}

fn answer_arp(frame: &mut [u8], start: usize, own_address: [u8; 6]) -> Option<()> {
    let request = ArpPacket::from_slice(&frame[start..]).ok()?.try_eth_ipv4();
    let request = request
        .ok()
        .filter(|it| it.operation == ArpOperation::REQUEST)?;
    let reply = ArpEthIpv4Packet {
        operation: ArpOperation::REPLY,
        sender_mac: own_address,
        sender_ipv4: request.target_ipv4,
        target_mac: request.sender_mac,
        target_ipv4: request.sender_ipv4,
    };
    frame[start..][..ArpEthIpv4Packet::LEN].copy_from_slice(&reply.to_bytes());
    frame.copy_within(6..12, 0);
    frame[6..12].copy_from_slice(&own_address);
    Some(())
}

fn answer_ping(frame: &mut [u8]) -> Option<()> {
    // A later fragment has no ICMP header to go by, so a fragmented ping cannot be answered.
    let ip = Ip::of(frame).filter(|ip| ip.protocol == IpNumber::ICMP && !ip.is_fragment)?;
    word(frame, ip.payload).filter(|&kind| kind == ECHO_REQUEST)?;
    let checksum = updated(word(frame, ip.payload + 2)?, ECHO_REQUEST, ECHO_REPLY);
    set_word(frame, ip.payload, ECHO_REPLY);
    set_word(frame, ip.payload + 2, checksum);
    swap_halves(&mut frame[..12]);
    let addresses = &mut frame[ip.addresses()];
    swap_halves(addresses);
    if Ipv4Addr::from(*addresses.first_chunk::<4>()?).is_multicast() {
        // A group cannot be a source, so answer as the other host of the asker's /30.
        addresses.copy_within(4..8, 0);
        let host = if addresses[3] & 3 == 1 { 2 } else { 1 };
        addresses[3] = addresses[3] & !3 | host;
        fill_ipv4(&mut frame[ip.start..ip.payload]);
    }
    Some(())
}
