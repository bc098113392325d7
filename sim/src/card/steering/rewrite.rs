//! Modify-header actions: setting, adding to and copying a frame's outer fields and its registers.

use super::Direction;
use crate::frame::{Headers, L3, L4, be16};

/// What travels with a frame from table to table: A, B, then C0 to C7. A comes from the send WQE,
/// and B goes to the receive CQE. The syndromes of the crypto engines come last.
pub(crate) type Registers = [u32; 12];
pub(crate) const REGISTER_A: usize = 0;
pub(crate) const REGISTER_B: usize = 1;
pub(crate) const REGISTER_C0: usize = 2;
pub(super) const IPSEC_SYNDROME: usize = 10;
pub(super) const MACSEC_SYNDROME: usize = 11;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Layer {
    Macs,
    Tag,
    Ethertype,
    Ipv4,
    Ipv6,
    Tcp,
    Udp,
    Register,
}

/// Where a field lies in the 32 bits at an even offset of its layer.
#[derive(Clone, Copy)]
struct Place {
    layer: Layer,
    at: usize,
    shift: u32,
    width: u32,
}

/// The numbers are Linux's `MLX5_ACTION_IN_FIELD_*`.
fn place(field: u16, is_ipv6: bool) -> Option<Place> {
    let ip = if is_ipv6 { Layer::Ipv6 } else { Layer::Ipv4 };
    let (class, field) = (if is_ipv6 { 20 } else { 16 }, usize::from(field));
    let (layer, at, shift, width) = match field {
        0x01 => (Layer::Macs, 6, 0, 32),
        0x02 => (Layer::Macs, 8, 0, 16),
        0x03 => (Layer::Ethertype, 0, 0, 16),
        0x04 => (Layer::Macs, 0, 0, 32),
        0x05 => (Layer::Macs, 2, 0, 16),
        0x06 => (ip, 0, class + 2, 6),
        0x07 => (Layer::Tcp, 12, 16, 9),
        0x08 => (Layer::Tcp, 0, 16, 16),
        0x09 => (Layer::Tcp, 0, 0, 16),
        0x0a => (Layer::Ipv4, 6, 8, 8),
        0x0b => (Layer::Udp, 0, 16, 16),
        0x0c => (Layer::Udp, 0, 0, 16),
        0x0d..=0x14 => (Layer::Ipv6, 8 + (field - 0x0d) * 4, 0, 32),
        0x15 | 0x16 => (Layer::Ipv4, 12 + (field - 0x15) * 4, 0, 32),
        0x17 => (Layer::Tag, 0, 0, 12),
        0x47 => (Layer::Ipv6, 4, 0, 8),
        0x49 => (Layer::Register, REGISTER_A, 0, 32),
        0x50..=0x58 => (Layer::Register, REGISTER_B + field - 0x50, 0, 32),
        0x59 => (Layer::Tcp, 4, 0, 32),
        0x5b => (Layer::Tcp, 8, 0, 32),
        0x5d => (Layer::Register, IPSEC_SYNDROME, 0, 8),
        0x73 => (ip, 0, class, 2),
        _ => return None,
    };
    Some(Place {
        layer,
        at,
        shift,
        width,
    })
}

/// A run of a field's bits, counted from its lowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bits {
    pub field: u16,
    pub offset: u32,
    pub length: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rewrite {
    Set(Bits, u32),
    /// To the whole of a field, with no carry out of it.
    Add(u16, u32),
    Copy {
        from: Bits,
        to: Bits,
    },
}

impl Bits {
    fn whole(field: u16) -> Self {
        let length = place(field, false).map_or(0, |it| it.width);
        Self {
            field,
            offset: 0,
            length,
        }
    }

    fn exist(self, direction: Direction) -> bool {
        place(self.field, false).is_some_and(|place| {
            let is_there = match (place.layer, place.at) {
                (Layer::Register, REGISTER_A) => direction == Direction::Tx,
                (Layer::Register, REGISTER_B | IPSEC_SYNDROME) => direction == Direction::Rx,
                _ => true,
            };
            is_there && self.offset + self.length <= place.width
        })
    }
}

impl Rewrite {
    /// Whether a table of this type can do it.
    pub fn is_possible(self, direction: Direction) -> bool {
        match self {
            // The syndrome of IPsec can only be read.
            Self::Set(to, _) | Self::Copy { to, .. } if to.field == 0x5d => false,
            Self::Set(bits, _) => bits.exist(direction),
            // TTLs, registers, and TCP's sequence numbers.
            Self::Add(field, _) => {
                matches!(field, 0x0a | 0x47..=0x5b) && Bits::whole(field).exist(direction)
            }
            Self::Copy { from, to } => from.exist(direction) && to.exist(direction),
        }
    }

    /// Does nothing if the frame lacks a header that it names.
    pub(super) fn apply(self, frame: &mut [u8], headers: &Headers, registers: &mut Registers) {
        let mut packet = Packet {
            frame,
            headers,
            registers,
        };
        let (bits, value) = match self {
            Self::Set(bits, value) => (bits, Some(value)),
            Self::Add(field, amount) => {
                let bits = Bits::whole(field);
                (bits, packet.read(bits).map(|it| it.wrapping_add(amount)))
            }
            Self::Copy { from, to } => (to, packet.read(from)),
        };
        value.and_then(|value| packet.write(bits, value));
    }
}

struct Packet<'a> {
    frame: &'a mut [u8],
    headers: &'a Headers,
    registers: &'a mut Registers,
}

impl Packet<'_> {
    fn place(&self, bits: Bits) -> Option<Place> {
        place(bits.field, self.headers.l3 == L3::Ipv6)
    }

    /// The bytes of the frame that hold a field.
    fn window(&mut self, place: Place) -> Option<&mut [u8; 4]> {
        let headers = self.headers;
        let start = match (place.layer, headers.l3, headers.l4) {
            (Layer::Macs, ..) => 0,
            (Layer::Tag, ..) if headers.vlans > 0 => 12,
            (Layer::Ethertype, ..) => headers.l3_at - 4,
            (Layer::Ipv4, L3::Ipv4, _) | (Layer::Ipv6, L3::Ipv6, _) => headers.l3_at,
            (Layer::Tcp, _, L4::Tcp) | (Layer::Udp, _, L4::Udp) => headers.l4_at,
            _ => return None,
        };
        let rest = self.frame.get_mut(usize::from(start) + place.at..)?;
        rest.first_chunk_mut()
    }

    fn word(&mut self, place: Place) -> Option<u32> {
        match place.layer {
            Layer::Register => Some(self.registers[place.at]),
            _ => self.window(place).map(|bytes| u32::from_be_bytes(*bytes)),
        }
    }

    /// The bits above the run are left for [`write`](Self::write) to cut off.
    fn read(&mut self, bits: Bits) -> Option<u32> {
        let place = self.place(bits)?;
        Some(self.word(place)? >> (place.shift + bits.offset))
    }

    fn write(&mut self, bits: Bits, value: u32) -> Option<()> {
        let place = self.place(bits)?;
        let (old, shift) = (self.word(place)?, place.shift + bits.offset);
        let mask = u32::MAX >> (32 - bits.length) << shift;
        let new = old & !mask | value << shift & mask;
        if place.layer == Layer::Register {
            self.registers[place.at] = new;
            return Some(());
        }
        *self.window(place)? = new.to_be_bytes();
        if place.layer == Layer::Ipv4 {
            self.adjust_checksum(usize::from(self.headers.l3_at) + 10, old, new, 0);
        }
        let l4_at = usize::from(self.headers.l4_at);
        match ((place.layer, place.at), self.headers.l4) {
            ((Layer::Ipv4, 12..) | (Layer::Ipv6, 8..) | (Layer::Tcp, _), L4::Tcp) => {
                self.adjust_checksum(l4_at + 16, old, new, 0)
            }
            // UDP's zero means that there is no checksum.
            ((Layer::Ipv4, 12..) | (Layer::Ipv6, 8..) | (Layer::Udp, _), L4::Udp)
                if be16(self.frame, l4_at + 6)? != 0 =>
            {
                self.adjust_checksum(l4_at + 6, old, new, 0xffff)
            }
            _ => None,
        }
    }

    /// As in RFC 1624, so a checksum that was wrong stays wrong.
    fn adjust_checksum(&mut self, at: usize, old: u32, new: u32, for_zero: u16) -> Option<()> {
        let field = self.frame.get_mut(at..)?.first_chunk_mut()?;
        let terms = [u32::from(!u16::from_be_bytes(*field)), !old, new];
        let sum = crate::frame::raw_sum(terms.map(u32::to_be_bytes).as_flattened());
        *field = if sum == 0xffff { for_zero } else { !sum }.to_be_bytes();
        Some(())
    }
}
