//! Internet checksums in software.

use etherparse::checksum::Sum16BitWords;
use etherparse::ip_number::UDP;

use super::headers::{Ip, set_word, word};

fn of(sum: Sum16BitWords) -> u16 {
    u16::from_be(sum.ones_complement())
}

/// Fills in the checksum of an IPv4 header.
#[inline]
pub fn fill_ipv4(header: &mut [u8]) {
    set_word(header, 10, 0);
    set_word(header, 10, of(Sum16BitWords::new().add_slice(header)));
}

/// Where the TCP or UDP checksum is, if the packet is whole and has one.
pub fn transport_field(frame: &[u8], ip: &Ip) -> Option<usize> {
    let whole = !ip.is_fragment && (ip.payload + ip.transport?..=frame.len()).contains(&ip.end);
    let field = ip.payload + if ip.protocol == UDP { 6 } else { 16 };
    let left_out = ip.protocol == UDP && word(frame, field) == Some(0);
    (whole && !left_out).then_some(field)
}

/// Fills in the checksum that [`transport_field`] found.
pub fn fill_transport(frame: &mut [u8], ip: &Ip, field: usize) {
    set_word(frame, field, 0);
    let segment = &frame[ip.payload..ip.end];
    let sum = Sum16BitWords::new()
        .add_slice(&frame[ip.addresses()])
        .add_2bytes([0, ip.protocol.0])
        .add_2bytes((segment.len() as u16).to_be_bytes())
        .add_slice(segment);
    let checksum = match of(sum) {
        0 if ip.protocol == UDP => 0xffff,
        checksum => checksum,
    };
    set_word(frame, field, checksum);
}

/// What `checksum` becomes when a word that it covers changes (RFC 1624).
pub fn updated(checksum: u16, old: u16, new: u16) -> u16 {
    let words = [!checksum, !old, new].map(u16::to_be_bytes);
    of(Sum16BitWords::new().add_slice(words.as_flattened()))
}
