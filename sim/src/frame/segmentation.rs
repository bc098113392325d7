//! Frames whose lengths the card fills in: TCP segments, and what it puts into a tunnel.

use super::{Fill, Headers, IPV6_LEN, L3, L4, Parsed, be16, be32, put};

const FIN: u8 = 0x01;
const PSH: u8 = 0x08;
const CWR: u8 = 0x80;

/// Cuts what follows the first `header_len` bytes into pieces of `mss`, and emits each behind a
/// corrected copy of those bytes. As on a card, a wrong `header_len` gives wrong frames.
pub(crate) fn segment(
    frame: &[u8],
    parsed: &Parsed,
    header_len: usize,
    mss: usize,
    fill: Fill,
    scratch: &mut Vec<u8>,
    mut emit: impl FnMut(&[u8]),
) {
    let (headers, payload) = frame.split_at(header_len.min(frame.len()));
    let mss = mss.max(1);
    let count = payload.len().div_ceil(mss).max(1);
    for index in 0..count {
        let sent = index * mss;
        scratch.clear();
        scratch.extend_from_slice(headers);
        scratch.extend_from_slice(&payload[sent..payload.len().min(sent + mss)]);
        for layer in parsed.inner.iter().chain([&parsed.outer]) {
            correct_lengths(layer, scratch, index as u16);
        }
        let layer = parsed.innermost();
        if layer.l4 == L4::Tcp {
            let first_only = if index == 0 { 0 } else { CWR };
            let last_only = if index + 1 == count { 0 } else { FIN | PSH };
            let cleared = first_only | last_only;
            correct_tcp(scratch, layer.l4_at.into(), sent as u32, cleared);
        }
        parsed.fill_checksums(scratch, fill);
        emit(scratch);
    }
}

/// Joins a tunnel's headers and their payload. The outer UDP checksum stays as it was given.
pub(crate) fn encapsulate(headers: &[u8], payload: &[u8]) -> Vec<u8> {
    let mut frame = [headers, payload].concat();
    let outer = super::parse(&frame).outer;
    correct_lengths(&outer, &mut frame, 0);
    outer.fill_l3(&mut frame);
    frame
}

fn correct_lengths(layer: &Headers, segment: &mut [u8], index: u16) {
    let (l3_at, l4_at) = (usize::from(layer.l3_at), usize::from(layer.l4_at));
    let end = segment.len();
    let length_from = |at: usize| (end.saturating_sub(at) as u16).to_be_bytes();
    match layer.l3 {
        L3::Ipv4 => {
            let id = be16(segment, l3_at + 4).unwrap_or(0).wrapping_add(index);
            put(segment, l3_at + 2, length_from(l3_at));
            put(segment, l3_at + 4, id.to_be_bytes());
        }
        L3::Ipv6 => put(segment, l3_at + 4, length_from(l3_at + IPV6_LEN)),
        L3::None => {}
    }
    if layer.l4 == L4::Udp {
        put(segment, l4_at + 4, length_from(l4_at));
    }
}

fn correct_tcp(segment: &mut [u8], at: usize, sent: u32, cleared_flags: u8) {
    let sequence = be32(segment, at + 4).unwrap_or(0).wrapping_add(sent);
    put(segment, at + 4, sequence.to_be_bytes());
    if let Some(flags) = segment.get_mut(at + 13) {
        *flags &= !cleared_flags;
    }
}
