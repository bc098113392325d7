//! Parsing send WQEs, and gathering the packets that they describe.

use super::bus::Memory;
use super::caps::{Caps, MAX_TSO_BYTES, MultiPacket};
use super::cqe::Syndrome;
use super::crypto::esp;
use super::frames::Frames;
use super::mkey::{DataSeg, Mkeys, Violation};
use crate::frame::{FlexParser, be32};

const INLINE: u32 = 1 << 31;
const INSERT_VLAN: u16 = 1 << 15;
/// Above the length of the inline header: add a trailer to each frame, for ESP behind the outer IP header.
const INSERT_TRAILER: u16 = 1 << 14 | 1 << 10;
const INLINE_HEADER_LEN: u16 = (1 << 10) - 1;
/// The inline header begins in the last two bytes of the Ethernet segment.
const INLINE_HEADER_AT: usize = 30;
/// For one packet. DPDK and Linux put jumbo frames in one eMPW with no bound on their sum.
const MOST_GATHERED: usize = MAX_TSO_BYTES as usize + 1024;

/// The first segment of every WQE.
#[derive(Clone, Copy)]
pub(crate) struct CtrlSeg {
    pub modifier: u8,
    pub index: u16,
    pub opcode: u8,
    pub queue: u32,
    /// The WQE's size, in units of 16 bytes.
    pub ds: u8,
    /// 0: report every error; 1: only the first; 2 and 3: always complete.
    pub completion: u8,
}

impl CtrlSeg {
    pub fn parse(segment: [u8; 16]) -> Self {
        Self {
            modifier: segment[0],
            index: u16::from_be_bytes([segment[1], segment[2]]),
            opcode: segment[3],
            queue: u32::from_be_bytes([0, segment[4], segment[5], segment[6]]),
            ds: segment[7],
            completion: segment[11] >> 2 & 3,
        }
    }

    pub fn wqebbs(&self) -> u16 {
        u16::from(self.ds).div_ceil(4).max(1)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Opcode {
    #[default]
    Nop,
    Send,
    Tso,
    Mpw,
    Empw,
    Wait,
    WaitForTime,
    Enable,
}

/// What a WQE that sends nothing tells the card.
#[derive(Clone, Copy)]
pub(crate) enum Order {
    WaitForTime {
        time: u64,
        mask: u64,
    },
    WaitForCqe {
        cq: u32,
        index: u32,
    },
    /// Lets an SQ go on up to an index.
    Enable {
        sq: u32,
        index: u32,
    },
}

impl Order {
    /// The order of a WQE that `gather` has passed, if it has one.
    #[inline]
    pub fn of(opcode: Opcode, wqe: &[u8]) -> Option<Self> {
        let word = |at| u32::from_be_bytes(array(wqe, at));
        let long = |at| u64::from_be_bytes(array(wqe, at));
        match opcode {
            Opcode::WaitForTime => Some(Self::WaitForTime {
                time: long(32),
                mask: long(40),
            }),
            Opcode::Wait => Some(Self::WaitForCqe {
                cq: word(28),
                index: word(24),
            }),
            Opcode::Enable => Some(Self::Enable {
                sq: word(28),
                index: word(24),
            }),
            _ => None,
        }
    }
}

/// What a WQE asks for, besides its data.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wqe {
    pub opcode: Opcode,
    /// In units of two bytes: outer L4, outer L3, inner L4, inner L3.
    pub parser_offsets: [u8; 4],
    pub parser_flags: u8,
    /// The card's own.
    pub flex_parser: FlexParser,
    pub checksums: u8,
    pub mss: u16,
    pub metadata: u32,
    pub vlan: Option<u16>,
    /// The next header in the ESP trailer that each frame gets.
    pub trailer: Option<u8>,
    pub inline_header: usize,
    pub pointers: usize,
    pub inline_segments: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum WqeError {
    #[error("it calls itself descriptor {0}")]
    WrongIndex(u16),
    #[error("it names queue {0:#x}")]
    WrongQueue(u32),
    #[error("its size is {0} units of 16 bytes, and must be from {1} to 63")]
    Size(u8, u8),
    #[error("it takes {0} blocks, but the doorbell record announces only {1}")]
    Unannounced(u16, u16),
    #[error("this card has no opcode {0:#04x} with modifier {1}")]
    Opcode(u8, u8),
    #[error("{0} inline bytes run past its end")]
    InlineOverrun(usize),
    #[error("a data segment has length 0, which means 2 GiB")]
    EmptySegment,
    #[error("it gathers more than {MOST_GATHERED} bytes for one packet")]
    TooLong,
    #[error("{0}")]
    Rule(&'static str),
    #[error("{0}")]
    Violation(Violation),
}

impl WqeError {
    pub fn syndrome(&self) -> Syndrome {
        match self {
            Self::Violation(_) => Syndrome::Protection,
            Self::EmptySegment | Self::TooLong => Syndrome::Length,
            _ => Syndrome::Operation,
        }
    }
}

fn opcode(control: CtrlSeg, caps: &Caps) -> Result<Opcode, WqeError> {
    match (control.opcode, control.modifier, caps.multi_packet) {
        (0x00, 0, _) => Ok(Opcode::Nop),
        (0x0a, 0, _) => Ok(Opcode::Send),
        (0x0e, 0, _) => Ok(Opcode::Tso),
        (0x0e, 1, MultiPacket::Legacy) => Ok(Opcode::Mpw),
        (0x29, 0, MultiPacket::Enhanced) => Ok(Opcode::Empw),
        (0x0f, 0, _) if caps.clock_queue => Ok(Opcode::Wait),
        (0x0f, 2, _) if caps.wait_on_time => Ok(Opcode::WaitForTime),
        (0x17, 0, _) if caps.clock_queue => Ok(Opcode::Enable),
        (opcode, modifier, _) => Err(WqeError::Opcode(opcode, modifier)),
    }
}

fn array<const N: usize>(wqe: &[u8], offset: usize) -> [u8; N] {
    *wqe[offset..].first_chunk().expect("the WQE has this field")
}

fn check_order(wqe: &[u8], opcode: Opcode) -> Result<(), WqeError> {
    const CYCLIC_SMALLER: [u8; 16] = (5u128 << 96).to_be_bytes();
    let (length, start) = match opcode {
        Opcode::WaitForTime => (48, &CYCLIC_SMALLER[..]),
        _ => (32, &[0; 8][..]),
    };
    let is_known = wqe.len() == length && wqe[16..].starts_with(start);
    is_known.then_some(()).ok_or(WqeError::Rule(
        "it has the wrong size, or an unknown condition",
    ))
}

fn parse_ethernet(wqe: &[u8], opcode: Opcode, caps: &Caps) -> Result<Wqe, WqeError> {
    let header = u16::from_be_bytes(array(wqe, 28));
    let inserts = header & INSERT_VLAN != 0;
    let request = Wqe {
        opcode,
        parser_offsets: array(wqe, 16),
        checksums: wqe[20],
        parser_flags: wqe[21],
        flex_parser: caps.flex_parser,
        mss: u16::from_be_bytes(array(wqe, 22)),
        metadata: u32::from_be_bytes(array(wqe, 24)),
        vlan: inserts.then(|| u16::from_be_bytes(array(wqe, 30))),
        inline_header: if inserts {
            0
        } else {
            usize::from(header & INLINE_HEADER_LEN)
        },
        trailer: (header & !INLINE_HEADER_LEN == INSERT_TRAILER).then_some(0),
        ..Wqe::default()
    };
    let multi = matches!(opcode, Opcode::Mpw | Opcode::Empw);
    let needs_mss = matches!(opcode, Opcode::Tso | Opcode::Mpw);
    let broken_rule = if multi && header != 0 {
        "a multi-packet send can have neither an inline header nor a VLAN tag to insert"
    } else if !inserts && header > INLINE_HEADER_LEN && !(caps.crypto && request.trailer.is_some())
    {
        "this card cannot insert such a trailer"
    } else if inserts && !caps.inserts_vlan {
        "this card cannot insert VLAN tags"
    } else if request.parser_offsets != [0; 4] && !caps.software_parser {
        "this card has no software parser"
    } else if needs_mss && request.mss == 0 {
        "its MSS is 0"
    } else if opcode == Opcode::Tso && request.inline_header == 0 {
        "TSO needs the packet's headers inline"
    } else {
        return Ok(request);
    };
    Err(WqeError::Rule(broken_rule))
}

/// Gathers the packets of `wqe`, a whole number of 16-byte units, into the empty `packets`. After
/// a bad key it goes on, so that even a failed WQE's packets can be counted.
pub(crate) fn gather(
    wqe: &[u8],
    caps: &Caps,
    mkeys: &Mkeys<impl Memory>,
    pd: u32,
    packets: &mut Frames,
) -> Result<Wqe, WqeError> {
    let control = CtrlSeg::parse(array(wqe, 0));
    let opcode = opcode(control, caps)?;
    if opcode == Opcode::Nop {
        return Ok(Wqe::default());
    }
    if opcode >= Opcode::Wait {
        return check_order(wqe, opcode).map(|()| Wqe {
            opcode,
            ..Wqe::default()
        });
    }
    if wqe.len() < 48 {
        return Err(WqeError::Size(control.ds, 3));
    }
    let mut request = parse_ethernet(wqe, opcode, caps)?;
    let inline = |at: usize, length: usize| {
        let bytes = wqe.get(at..at + length);
        let bytes = bytes.ok_or(WqeError::InlineOverrun(length))?;
        Ok((bytes, (at + length).next_multiple_of(16)))
    };
    let (header, mut at) = inline(INLINE_HEADER_AT, request.inline_header)?;
    packets.bytes.extend_from_slice(header);
    if request.trailer.is_some() {
        let length = be32(wqe, at).filter(|it| it & INLINE != 0).unwrap_or(0) & !INLINE;
        let (trailer, next) = inline(at + 4, length as usize)?;
        let rule = WqeError::Rule("its first data segment is not an inline ESP trailer");
        (request.trailer, at) = (Some(esp::next_header(trailer).ok_or(rule)?), next);
    }

    let (mut failure, mut start) = (None, 0);
    while at < wqe.len() {
        let pointer = DataSeg::parse(array(wqe, at));
        if pointer.length & INLINE != 0 {
            let (bytes, next) = inline(at + 4, (pointer.length & !INLINE) as usize)?;
            packets.bytes.extend_from_slice(bytes);
            request.inline_segments += 1;
            at = next;
        } else {
            if let Err(error) = follow(pointer, mkeys, pd, &mut packets.bytes, start) {
                failure = failure.or(Some(error));
            }
            request.pointers += 1;
            at += 16;
        }
        if opcode == Opcode::Empw {
            packets.end_frame();
            start = packets.bytes.len();
        }
    }
    match opcode {
        Opcode::Empw => {}
        Opcode::Mpw => {
            packets.cut_every(request.mss.into());
            if !packets.bytes.len().is_multiple_of(request.mss.into()) {
                let rule = "its packets differ from the length in its MSS";
                failure.get_or_insert(WqeError::Rule(rule));
            }
        }
        _ => packets.end_frame(),
    }
    failure.map_or(Ok(request), Err)
}

#[inline(always)]
fn follow(
    pointer: DataSeg,
    mkeys: &Mkeys<impl Memory>,
    pd: u32,
    bytes: &mut Vec<u8>,
    packet_start: usize,
) -> Result<(), WqeError> {
    if pointer.length == 0 {
        return Err(WqeError::EmptySegment);
    }
    let found = mkeys.resolve(pd, pointer, false);
    let (memory, offset) = found.map_err(WqeError::Violation)?;
    if bytes.len() - packet_start + pointer.length as usize > MOST_GATHERED {
        return Err(WqeError::TooLong);
    }
    memory.append(offset, pointer.length as usize, bytes);
    Ok(())
}
