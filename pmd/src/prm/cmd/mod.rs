//! The firmware's commands, which DevX passes on. Offsets and widths are in bits, counted from the
//! top of the first byte, and the names are those of Linux's `mlx5_ifc.h`.

use std::ops::Range;

/// Declares the fields of a structure of so many bytes, and a test that they are apart and fit it.
macro_rules! layout {
    ($(#[$doc:meta])* $name:ident, $size:literal { $($field:ident = $offset:literal: $width:literal,)* }) => {
        $(#[$doc])*
        pub(crate) mod $name {
            use crate::prm::cmd::Field;

            $(pub(crate) const $field: Field = Field { offset: $offset, width: $width };)*

            #[test]
            fn fields_are_in_order_and_aligned() {
                crate::prm::cmd::check_layout($size, &[$($field),*]);
            }
        }
    };
}

mod caps;
mod crypto;
mod matching;
mod queues;
mod steering;
mod tables;

pub(crate) use caps::*;
pub(crate) use crypto::*;
pub(crate) use matching::*;
pub(crate) use queues::*;
pub(crate) use steering::*;
pub(crate) use tables::*;

/// What a command is, and the bytes of its input and of its output.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Command {
    pub name: &'static str,
    pub opcode: u32,
    pub input: usize,
    pub output: usize,
}

macro_rules! commands {
    ($($name:ident = $opcode:literal, $input:literal -> $output:literal;)*) => {
        impl Command {
            $(pub const $name: Self = Self {
                name: stringify!($name),
                opcode: $opcode,
                input: $input,
                output: $output,
            };)*
        }
    };
}

commands! {
    QUERY_HCA_CAP = 0x100, 16 -> 4112;
    CREATE_MKEY = 0x200, 272 -> 16;
    CREATE_CQ = 0x400, 272 -> 16;
    CREATE_QP = 0x500, 272 -> 16;
    RST2INIT_QP = 0x502, 272 -> 16;
    INIT2RTR_QP = 0x503, 272 -> 16;
    RTR2RTS_QP = 0x504, 272 -> 16;
    TO_RST_QP = 0x50a, 16 -> 16;
    QUERY_NIC_VPORT_CONTEXT = 0x754, 16 -> 272;
    ALLOC_Q_COUNTER = 0x771, 16 -> 16;
    QUERY_Q_COUNTER = 0x773, 32 -> 256;
    CREATE_TIR = 0x900, 272 -> 16;
    MODIFY_TIR = 0x901, 272 -> 16;
    CREATE_SQ = 0x904, 272 -> 16;
    MODIFY_SQ = 0x905, 272 -> 16;
    QUERY_SQ = 0x907, 16 -> 272;
    CREATE_RQ = 0x908, 272 -> 16;
    MODIFY_RQ = 0x909, 272 -> 16;
    QUERY_RQ = 0x90b, 16 -> 272;
    CREATE_RMP = 0x90c, 272 -> 16;
    CREATE_TIS = 0x912, 192 -> 16;
    QUERY_TIS = 0x915, 16 -> 176;
    CREATE_RQT = 0x916, 272 -> 16;
    MODIFY_RQT = 0x917, 272 -> 16;
    CREATE_FLOW_TABLE = 0x930, 64 -> 16;
    CREATE_FLOW_GROUP = 0x933, 1024 -> 16;
    SET_FLOW_TABLE_ENTRY = 0x936, 832 -> 16;
    ALLOC_FLOW_COUNTER = 0x939, 16 -> 16;
    QUERY_FLOW_COUNTER = 0x93b, 32 -> 32;
    MODIFY_FLOW_TABLE = 0x93c, 64 -> 16;
    ALLOC_PACKET_REFORMAT_CONTEXT = 0x93d, 34 -> 16;
    ALLOC_MODIFY_HEADER_CONTEXT = 0x940, 16 -> 16;
    CREATE_DEK = 0xa00, 272 -> 16;
    CREATE_IPSEC_OBJECT = 0xa00, 80 -> 16;
    CREATE_MACSEC_OBJECT = 0xa00, 144 -> 16;
    MODIFY_IPSEC_OBJECT = 0xa01, 80 -> 16;
}

layout! {
    /// The input of the commands that make, change or query an RQ, SQ, TIS, RQT or TIR. Every
    /// other command starts with the same opcode and modifier.
    input, 272 {
        OPCODE = 0x0: 16,
        OP_MOD = 0x30: 16,
        CURRENT_STATE = 0x40: 4,
        NUMBER = 0x48: 24,
        MODIFY_BITMASK = 0x80: 64,
        CONTEXT = 0x100: 1920,
    }
}

layout! {
    /// Their output. Every other starts with the same status and syndrome.
    output, 272 {
        STATUS = 0x0: 8,
        SYNDROME = 0x20: 32,
        NUMBER = 0x48: 24,
        CONTEXT = 0x100: 1920,
    }
}

/// The status of a command that the firmware refuses, with the errno that Linux gives for it.
pub(crate) const STATUSES: &[(u8, &str, i32)] = &[
    (0x01, "an internal error", libc::EIO),
    (0x02, "a bad operation", libc::EINVAL),
    (0x03, "a bad parameter", libc::EINVAL),
    (0x04, "a bad system state", libc::EIO),
    (0x05, "a bad resource", libc::EINVAL),
    (0x06, "a busy resource", libc::EBUSY),
    (0x08, "an exceeded limit", libc::ENOMEM),
    (0x09, "a bad resource state", libc::EINVAL),
    (0x0a, "a bad index", libc::EINVAL),
    (0x0f, "a lack of resources", libc::EAGAIN),
    (0x10, "a bad queue state", libc::EINVAL),
];

/// Some bits of a structure, most significant first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Field {
    offset: usize,
    width: usize,
}

impl Field {
    /// Where this field is when its structure is the field `outer` of another.
    pub const fn of(self, outer: Self) -> Self {
        Self {
            offset: outer.offset + self.offset,
            ..self
        }
    }

    /// The field that is so many places on, in a row of its kind.
    pub const fn later(self, places: usize) -> Self {
        Self {
            offset: self.offset + places * self.width,
            ..self
        }
    }

    /// The bytes that it touches.
    pub const fn bytes(self) -> Range<usize> {
        self.offset / 8..(self.offset + self.width).div_ceil(8)
    }

    /// Its mask within those, taken as one number.
    fn mask(self) -> u64 {
        u64::MAX >> (64 - self.width) << (self.bytes().end * 8 - self.offset - self.width)
    }

    fn load(self, structure: &[u8]) -> u64 {
        let bytes = structure[self.bytes()].iter();
        bytes.fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    pub fn get(self, structure: &[u8]) -> u64 {
        (self.load(structure) & self.mask()) >> self.mask().trailing_zeros()
    }

    /// Stores as many of the low bits of `value` as fit.
    pub fn set(self, structure: &mut [u8], value: u64) {
        let (mask, bytes) = (self.mask(), self.bytes());
        let number = self.load(structure) & !mask | value << mask.trailing_zeros() & mask;
        structure[bytes.clone()].copy_from_slice(&number.to_be_bytes()[8 - bytes.len()..]);
    }
}

/// The firmware reads words of 32 bits: a field lies within one, or is whole bytes.
#[cfg(test)]
fn check_layout(size: usize, fields: &[Field]) {
    let mut end = 0;
    for field @ &Field { offset, width } in fields {
        let in_a_word = offset % 32 + width <= 32;
        assert!(
            in_a_word || (offset % 32, width % 16) == (0, 0),
            "{field:x?}"
        );
        assert!(offset >= end, "{field:x?}");
        end = offset + width;
    }
    assert!(end <= size * 8);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_big_endian_and_leave_their_neighbours() {
        let mut command = [0xff; 272];
        input::OPCODE.set(&mut command, 0x909);
        input::MODIFY_BITMASK.set(&mut command, 2);
        rqc::VSD.of(input::CONTEXT).set(&mut command, 0);
        rqc::CQN.of(input::CONTEXT).set(&mut command, 0x7712_3456);
        assert_eq!(command[..3], [0x09, 0x09, 0xff]);
        assert_eq!(command[0x10..0x18], [0, 0, 0, 0, 0, 0, 0, 2]);
        assert_eq!(command[0x20], 0xef);
        assert_eq!(command[0x28..0x2d], [0xff, 0x12, 0x34, 0x56, 0xff]);
        assert_eq!(rqc::CQN.of(input::CONTEXT).get(&command), 0x12_3456);
    }

    #[test]
    fn nested_fields_are_at_the_bytes_that_the_manual_gives() {
        let in_rq = |field: Field| field.of(rqc::WQ).of(input::CONTEXT);
        for (field, bytes) in [
            (in_rq(wq::DBR_ADDR), 0x60..0x68),
            (in_rq(wq::WQ_UMEM_ID), 0x7c..0x80),
            (sqc::TIS_NUM_0.of(input::CONTEXT), 0x4d..0x50),
            (cqc::DBR_ADDR.of(create_cq_in::CONTEXT), 0x48..0x50),
            (tirc::RX_HASH_TOEPLITZ_KEY.of(input::CONTEXT), 0x48..0x70),
            (headers::DST_IP.of(match_param::INNER), 0xb0..0xc0),
        ] {
            assert_eq!(field.bytes(), bytes);
        }
    }
}
