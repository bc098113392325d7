//! What a card computes from a frame's bytes: its headers, checksums, hash and segments.

mod checksum;
mod flex;
mod headers;
mod parser;
mod segmentation;
#[cfg(test)]
mod tests;
mod toeplitz;

pub(crate) use checksum::{Fill, fcs, raw_sum};
pub(crate) use flex::{FlexParser, parse_to_send};
pub(crate) use headers::{Headers, L3, L4, Parsed, Tunnel};
pub(crate) use parser::{VXLAN_PORT, parse};
pub(crate) use segmentation::{encapsulate, segment};
pub(crate) use toeplitz::Toeplitz;

pub(crate) const CUSTOMER_TAG: u16 = 0x8100;
pub(crate) const MACS_LEN: usize = 12;
pub(crate) const ETHERNET_LEN: usize = 14;
pub(crate) const VLAN_LEN: usize = 4;
pub(crate) const FCS_LEN: usize = 4;
/// The least that Ethernet sends, FCS aside.
pub(crate) const SHORTEST: usize = 60;
/// The MTUs that a port can have.
pub(crate) const MTU_RANGE: std::ops::RangeInclusive<u16> = 68..=9978;
const IPV4_LEN: usize = 20;
const IPV6_LEN: usize = 40;
const TCP_LEN: usize = 20;
const UDP_LEN: usize = 8;

/// The longest frame, FCS aside, that a port with this MTU takes. It allows for one VLAN tag.
pub(crate) fn longest_frame(mtu: u16) -> usize {
    usize::from(mtu) + ETHERNET_LEN + VLAN_LEN
}

#[inline(always)]
fn array<const N: usize>(frame: &[u8], at: usize) -> Option<&[u8; N]> {
    frame.get(at..)?.first_chunk()
}

#[inline(always)]
pub(crate) fn be16(frame: &[u8], at: usize) -> Option<u16> {
    array(frame, at).map(|bytes| u16::from_be_bytes(*bytes))
}

#[inline(always)]
pub(crate) fn be32(frame: &[u8], at: usize) -> Option<u32> {
    array(frame, at).map(|bytes| u32::from_be_bytes(*bytes))
}

#[inline(always)]
pub(crate) fn be64(frame: &[u8], at: usize) -> Option<u64> {
    array(frame, at).map(|bytes| u64::from_be_bytes(*bytes))
}

#[inline(always)]
fn put<const N: usize>(frame: &mut [u8], at: usize, bytes: [u8; N]) {
    if let Some(field) = frame.get_mut(at..at + N) {
        field.copy_from_slice(&bytes);
    }
}
