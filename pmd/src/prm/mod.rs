//! The card's formats, under the names of its programmer's reference manual.

/// What a mini CQE holds beside the byte count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum MiniFormat {
    /// The RSS hash.
    Hash,
    /// The checksum.
    Checksum,
    /// The checksum and the stride index.
    StrideIndex,
}

/// How the buffer of each WQE of a multi-packet RQ is cut into strides.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Striding {
    /// Log2 of the bytes in a stride.
    pub log_stride_size: u32,
    /// Log2 of the strides in a buffer.
    pub log_strides: u32,
}

impl Striding {
    /// The bytes in a buffer.
    pub fn buffer_size(self) -> u32 {
        1 << (self.log_stride_size + self.log_strides)
    }
}
