//! Frames of any length that carry a number, and packets cut up in any way.

use std::ops::Range;

use pollux_pmd::{Packet, Pool};

use crate::frames::STRANGER_MAC;

/// A frame that is not IP, of 14 bytes or more. Every byte depends on its number and place.
pub fn frame(number: u32, len: usize) -> Vec<u8> {
    let header = [
        &STRANGER_MAC[..],
        &[2, 0],
        &number.to_be_bytes(),
        &[0x88, 0xb5],
    ]
    .concat();
    let payload = (header.len()..len).map(|at| (at % 251) as u8 ^ number as u8);
    header.iter().copied().chain(payload).collect()
}

/// Frames of one length.
pub fn frames(numbers: Range<u32>, len: usize) -> Vec<Vec<u8>> {
    numbers.map(|number| frame(number, len)).collect()
}

/// The number of a frame.
pub fn number(frame: &[u8]) -> u32 {
    u32::from_be_bytes(frame[8..12].try_into().unwrap())
}

/// A chain whose first segments have these lengths, and whose last has the rest.
pub fn chain(pool: &Pool, mut frame: &[u8], lengths: &[usize]) -> Packet {
    let mut cut = |len: usize| pool.packet(frame.split_off(..len.min(frame.len())).unwrap());
    let segments = lengths.iter().chain([&usize::MAX]);
    let segments = segments.map(|&len| cut(len).unwrap());
    let join = |mut packet: Packet, tail| {
        packet.chain(tail);
        packet
    };
    segments.reduce(join).unwrap()
}
