//! The fields of a command. Bits count from the top of the first byte, as in `mlx5_ifc.h`.

/// What lies beyond the end of the bytes reads as zero, and is not written.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub offset: usize,
    pub width: usize,
}

/// Declares fields by bit offset and width. `at` gives the offset of the structure that has them.
///
/// ```text
/// fields! { at 0x100; pub STATE = 0x8:4, CQN = 0x48:24 }
/// ```
macro_rules! fields {
    (at $base:expr; $($vis:vis $name:ident = $offset:literal : $width:literal),* $(,)?) => {$(
        $vis const $name: $crate::firmware::field::Field =
            $crate::firmware::field::Field::new($base + $offset, $width);
    )*};
    ($($all:tt)*) => { $crate::firmware::field::fields! { at 0; $($all)* } };
}
pub(crate) use fields;

/// Writes a page of capabilities: each line has a name, a bit offset, a width and a value.
macro_rules! page {
    ($page:expr; $($name:ident $offset:literal : $width:literal = $value:expr,)*) => {$(
        $crate::firmware::field::Field::new($offset, $width).set($page, u32::from($value));
    )*};
}
pub(super) use page;

impl Field {
    pub const fn new(offset: usize, width: usize) -> Self {
        Self { offset, width }
    }

    /// The same field of a structure that lies `bits` further on.
    pub const fn plus(self, bits: usize) -> Self {
        Self::new(self.offset + bits, self.width)
    }

    /// The bytes that hold the field, and how many bits of the last come after it.
    fn span(self) -> (std::ops::Range<usize>, usize) {
        let end = self.offset + self.width;
        (self.offset / 8..end.div_ceil(8), end.wrapping_neg() % 8)
    }

    fn word(self, bytes: &[u8]) -> u128 {
        let byte = |at| u128::from(bytes.get(at).copied().unwrap_or(0));
        self.span().0.fold(0, |word, at| word << 8 | byte(at))
    }

    pub fn get64(self, bytes: &[u8]) -> u64 {
        (self.word(bytes) >> self.span().1 & ((1 << self.width) - 1)) as u64
    }

    pub fn get(self, bytes: &[u8]) -> u32 {
        debug_assert!(self.width <= 32);
        self.get64(bytes) as u32
    }

    pub fn is_set(self, bytes: &[u8]) -> bool {
        self.get64(bytes) != 0
    }

    /// Keeps as many of the value's low bits as fit.
    pub fn set(self, bytes: &mut [u8], value: impl Into<u64>) {
        let (span, after) = self.span();
        let mask = ((1u128 << self.width) - 1) << after;
        let word = self.word(bytes) & !mask | u128::from(value.into()) << after & mask;
        for (at, byte) in span.rev().zip(word.to_le_bytes()) {
            if let Some(place) = bytes.get_mut(at) {
                *place = byte;
            }
        }
    }

    pub fn copy(self, source: &[u8], target: &mut [u8]) {
        match self.width {
            ..=64 => self.set(target, self.get64(source)),
            _ => self.set_bytes(target, self.bytes(source)),
        }
    }

    /// A field of whole bytes, of any width.
    pub fn bytes(self, bytes: &[u8]) -> &[u8] {
        let span = self.span().0;
        &bytes[span.start.min(bytes.len())..span.end.min(bytes.len())]
    }

    pub fn set_bytes(self, bytes: &mut [u8], value: &[u8]) {
        let span = self.span().0;
        let places = bytes.iter_mut().skip(span.start).take(span.len());
        places.zip(value).for_each(|(place, byte)| *place = *byte);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_changes_only_its_own_bits() {
        let (field, mut bytes) = (Field::new(6, 12), [0xff; 4]);
        field.set(&mut bytes, 0xf4a5u32);
        assert_eq!(bytes, [0xfd, 0x29, 0x7f, 0xff]);
        assert_eq!(field.get(&bytes), 0x4a5);
    }

    #[test]
    fn bits_beyond_the_end_are_zero() {
        let (field, mut bytes) = (Field::new(8, 64), [0; 2]);
        field.set(&mut bytes, u64::MAX);
        assert_eq!((bytes, field.get64(&bytes)), ([0, 0xff], 0xff << 56));
    }
}
