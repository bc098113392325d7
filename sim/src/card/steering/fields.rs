//! `fte_match_param`, the layout of a group's mask and of an entry's value, and its fields.

use std::array;

use super::Direction;
use crate::card::caps::Caps;
use crate::frame::FlexParser;

/// Outer headers, misc, inner headers, then misc 2 to 5. Each has a bit in a group's criteria.
const SECTIONS: usize = 7;
const SECTION_WORDS: usize = 8;
const WORDS: usize = SECTIONS * SECTION_WORDS;

/// A run of bits within one big-endian 64-bit word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Field {
    bit: usize,
    width: usize,
}

const fn field(section: usize, bit: usize, width: usize) -> Field {
    assert!(bit % 64 + width <= 64);
    Field {
        bit: section * SECTION_WORDS * 64 + bit,
        width,
    }
}

macro_rules! fields {
    ($list:ident in $section:literal {
        $($(#[$doc:meta])* $name:ident = $bit:literal: $width:literal,)*
    }) => {
        $($(#[$doc])* pub const $name: Field = field($section, $bit, $width);)*
        const $list: &[Field] = &[$($name),*];
    };
}

fields! {
    HEADERS in 0 {
        SMAC = 0x00: 48,
        /// The type that follows any tags.
        ETHERTYPE = 0x30: 16,
        DMAC = 0x40: 48,
        /// The first tag's priority, CFI and VLAN number.
        FIRST_TCI = 0x70: 16,
        IP_PROTOCOL = 0x80: 8,
        /// DSCP and ECN.
        TRAFFIC_CLASS = 0x88: 8,
        /// Whether the first tag is an 802.1Q one.
        CVLAN_TAG = 0x90: 1,
        /// Whether the first tag is an 802.1ad one.
        SVLAN_TAG = 0x91: 1,
        FRAG = 0x92: 1,
        IP_VERSION = 0x93: 4,
        TCP_FLAGS = 0x97: 9,
        TCP_SPORT = 0xa0: 16,
        TCP_DPORT = 0xb0: 16,
        TTL = 0xd8: 8,
        UDP_SPORT = 0xe0: 16,
        UDP_DPORT = 0xf0: 16,
        SOURCE_HIGH = 0x100: 64,
        SOURCE_LOW = 0x140: 64,
        DESTINATION_HIGH = 0x180: 64,
        DESTINATION_LOW = 0x1c0: 64,
    }
}
/// An IPv4 address lies where an IPv6 one ends.
pub const SOURCE_IPV4: Field = field(0, 0x160, 32);
pub const DESTINATION_IPV4: Field = field(0, 0x1e0, 32);

fields! {
    MISC in 1 {
        GRE_C_PRESENT = 0x00: 1,
        GRE_K_PRESENT = 0x02: 1,
        GRE_S_PRESENT = 0x03: 1,
        SOURCE_SQN = 0x08: 24,
        SOURCE_PORT = 0x30: 16,
        OUTER_SECOND_TCI = 0x40: 16,
        INNER_SECOND_TCI = 0x50: 16,
        OUTER_SECOND_CVLAN_TAG = 0x60: 1,
        INNER_SECOND_CVLAN_TAG = 0x61: 1,
        OUTER_SECOND_SVLAN_TAG = 0x62: 1,
        INNER_SECOND_SVLAN_TAG = 0x63: 1,
        GRE_PROTOCOL = 0x70: 16,
        GRE_KEY = 0x80: 32,
        VXLAN_VNI = 0xa0: 24,
        OUTER_FLOW_LABEL = 0xec: 20,
        INNER_FLOW_LABEL = 0x10c: 20,
        ESP_SPI = 0x180: 32,
    }
}

fields! {
    GENEVE in 1 {
        GENEVE_VNI = 0xc0: 24,
        GENEVE_OAM = 0xdf: 1,
        GENEVE_OPTION_WORDS = 0x12a: 6,
        GENEVE_PROTOCOL = 0x130: 16,
    }
}

fields! {
    MPLS in 3 {
        MPLS_OVER_GRE = 0x40: 32,
        MPLS_OVER_UDP = 0x60: 32,
    }
}

/// They lie from C7 down to C0, two to a word.
pub const fn register_c(number: usize) -> Field {
    field(3, 0x160 - number * 32, 32)
}
pub const METADATA_A: Field = field(3, 0x180, 32);

pub const MACSEC_SYNDROME: Field = field(3, 0x1a8, 8);

fields! {
    SECTAG in 6 {
        /// From the Ethertype to the packet number.
        SECTAG_START = 0x00: 64,
        SECTAG_SCI = 0x40: 64,
    }
}

fields! {
    TCP_NUMBERS in 4 {
        INNER_TCP_SEQUENCE = 0x00: 32,
        OUTER_TCP_SEQUENCE = 0x20: 32,
        INNER_TCP_ACK = 0x40: 32,
        OUTER_TCP_ACK = 0x60: 32,
    }
}

fields! {
    VXLAN_GPE in 4 {
        GPE_VNI = 0x88: 24,
        GPE_PROTOCOL = 0xa0: 8,
        GPE_FLAGS = 0xa8: 8,
    }
}

fields! {
    ICMP in 4 {
        /// The four bytes after the checksum.
        ICMP_DATA = 0xc0: 32,
        ICMPV6_DATA = 0xe0: 32,
        ICMP_TYPE_AND_CODE = 0x100: 16,
        ICMPV6_TYPE_AND_CODE = 0x110: 16,
    }
}

fields! {
    GTPU in 4 {
        GTPU_TEID = 0x140: 32,
        GTPU_TYPE = 0x160: 8,
        GTPU_FLAGS = 0x168: 8,
    }
}

impl Field {
    /// The same field of the headers inside a tunnel.
    pub const fn inner(self) -> Self {
        field(2, self.bit, self.width)
    }

    pub(super) const fn word(self) -> usize {
        self.bit / 64
    }

    const fn shift(self) -> usize {
        64 - self.bit % 64 - self.width
    }

    /// The field's word, with as much of `value` as fits in the field's place.
    #[inline(always)]
    pub(super) const fn place(self, value: u64) -> u64 {
        (value & u64::MAX >> (64 - self.width)) << self.shift()
    }
}

/// A mask or a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MatchParam(pub(super) [u64; WORDS]);

impl Default for MatchParam {
    fn default() -> Self {
        Self([0; WORDS])
    }
}

impl MatchParam {
    /// Missing bytes count as zeros. The reserved ones at the end are left out.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let byte = |at| bytes.get(at).copied().unwrap_or(0);
        let word = |word: usize| u64::from_be_bytes(array::from_fn(|at| byte(word * 8 + at)));
        Self(array::from_fn(word))
    }

    pub fn to_bytes(self) -> Vec<u8> {
        self.0.into_iter().flat_map(u64::to_be_bytes).collect()
    }

    /// Every bit of these fields.
    pub fn covering(fields: impl IntoIterator<Item = Field>) -> Self {
        let mut mask = Self::default();
        for field in fields {
            mask.set(field, u64::MAX);
        }
        mask
    }

    /// The bits that a type of table can match.
    pub fn implemented(caps: &Caps, direction: Direction) -> Self {
        let has = |protocol| caps.flex_parser.has(protocol);
        let lists: [(bool, &[Field]); _] = [
            (true, HEADERS),
            (true, MISC),
            (has(FlexParser::GENEVE), GENEVE),
            (has(FlexParser::MPLS), MPLS),
            (has(FlexParser::VXLAN_GPE), VXLAN_GPE),
            (has(FlexParser::ICMP), ICMP),
            (has(FlexParser::GTPU), GTPU),
            (caps.edits_frames, TCP_NUMBERS),
            (caps.macsec, SECTAG),
            (caps.macsec, &[MACSEC_SYNDROME]),
            (caps.edits_frames, &array::from_fn::<_, 8, _>(register_c)),
            (
                caps.edits_frames && direction == Direction::Tx,
                &[METADATA_A],
            ),
        ];
        let listed = lists.iter().filter(|it| it.0).flat_map(|it| it.1).copied();
        Self::covering(listed.chain(HEADERS.iter().map(|field| field.inner())))
    }

    pub fn get(&self, field: Field) -> u64 {
        (self.0[field.word()] & field.place(u64::MAX)) >> field.shift()
    }

    pub fn set(&mut self, field: Field, value: u64) {
        let word = &mut self.0[field.word()];
        *word = *word & !field.place(u64::MAX) | field.place(value);
    }

    pub fn is_within(&self, mask: &Self) -> bool {
        self.0.iter().zip(mask.0).all(|(it, mask)| it & !mask == 0)
    }

    /// A bit for each section that is not all zeros.
    pub fn criteria(&self) -> u8 {
        let sections = self.0.chunks(SECTION_WORDS);
        sections.rfold(0, |bits, words| {
            bits << 1 | u8::from(words.iter().any(|&word| word != 0))
        })
    }
}
