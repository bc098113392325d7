//! The segments by which a QP writes through a crypto key. They are big-endian words.

use zerocopy::{Immutable, IntoBytes};

/// Before a UMR's list of buffers: its control segment, its own, and the key's context.
pub(crate) const UMR_DS: usize = 8;
pub(crate) const BSF_DS: usize = 4;

/// So many buffers and a BSF follow inline, and of the key's context only the length counts.
#[inline(always)]
pub(crate) fn umr_ctrl(buffers: u16) -> [u64; 6] {
    const INLINE: u64 = 1 << 63;
    const CHANGES_LENGTH: u64 = 1;
    let first = INLINE | u64::from(buffers) << 16 | BSF_DS as u64;
    [first.to_be(), CHANGES_LENGTH.to_be(), 0, 0, 0, 0]
}

#[inline(always)]
pub(crate) fn mkey_context(len: u32) -> [u64; 8] {
    [0, 0, 0, u64::from(len).to_be(), 0, 0, 0, 0]
}

/// The start of a key, as the destination of an RDMA write.
#[inline(always)]
pub(crate) fn remote_seg(mkey: u32) -> [u32; 4] {
    [0, 0, mkey.to_be(), 0]
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct CryptoBsf {
    /// Its own size and type, which side has the ciphertext, and the cipher.
    kind: u32,
    len: u32,
    data_unit: u64,
    tweak: [u8; 16],
    dek: u32,
    _rest: [u32; 7],
}

impl CryptoBsf {
    /// The code for a data unit of this length, if the card has one.
    #[inline(always)]
    pub(crate) fn data_unit(len: u32) -> Option<u8> {
        Some(match len {
            512 => 1,
            520 => 2,
            4096 => 3,
            4160 => 4,
            0x10_0000 => 5,
            4048 => 6,
            _ => return None,
        })
    }

    #[inline(always)]
    pub(crate) fn new(encrypts: bool, len: u32, data_unit: u8, tweak: [u8; 16], dek: u32) -> Self {
        const XTS_IN_64_BYTES: u32 = 0x81 << 24;
        const CIPHERTEXT_ON_WIRE: u32 = 2 << 16;
        const CIPHERTEXT_IN_MEMORY: u32 = 3 << 16;
        let side = if encrypts {
            CIPHERTEXT_IN_MEMORY
        } else {
            CIPHERTEXT_ON_WIRE
        };
        Self {
            kind: (XTS_IN_64_BYTES | side).to_be(),
            len: len.to_be(),
            data_unit: (u64::from(data_unit) << 56).to_be(),
            tweak,
            dek: dek.to_be(),
            _rest: [0; 7],
        }
    }
}

const _: () = {
    use std::mem::offset_of;
    assert!(size_of::<CryptoBsf>() == BSF_DS * super::DS_SIZE);
    assert!(offset_of!(CryptoBsf, tweak) == 16 && offset_of!(CryptoBsf, dek) == 32);
};
