//! A header field, with the bits of it that count.

use std::net::{Ipv4Addr, Ipv6Addr};

use crate::MacAddress;

mod sealed {
    pub trait Bits: Copy {
        const WIDTH: u32;
        fn widen(self) -> u128;
        fn narrow(bits: u128) -> Self;
    }
}

/// A type that header fields have.
pub trait Field: sealed::Bits {}

macro_rules! fields {
    ($($type:ty: $width:literal, $widen:expr, $narrow:expr;)*) => {$(
        impl Field for $type {}

        impl sealed::Bits for $type {
            const WIDTH: u32 = $width;

            fn widen(self) -> u128 {
                $widen(self)
            }

            fn narrow(bits: u128) -> Self {
                $narrow(bits)
            }
        }

        impl From<$type> for Masked<$type> {
            fn from(value: $type) -> Self {
                Self::prefix(value, $width)
            }
        }
    )*};
}

fields! {
    bool: 1, u128::from, |bits| bits & 1 == 1;
    u8: 8, u128::from, |bits| bits as u8;
    u16: 16, u128::from, |bits| bits as u16;
    u32: 32, u128::from, |bits| bits as u32;
    Ipv4Addr: 32, |address| u32::from(address).into(), |bits| Ipv4Addr::from(bits as u32);
    Ipv6Addr: 128, u128::from, Ipv6Addr::from;
    MacAddress: 48,
        |address: MacAddress| address.0.iter().fold(0, |bits, &byte| bits << 8 | u128::from(byte)),
        |bits: u128| MacAddress(std::array::from_fn(|index| (bits >> (40 - 8 * index)) as u8));
}

/// A value, and the bits of it that must match. A plain value converts to an exact match.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Masked<T> {
    value: T,
    mask: T,
}

impl<T: Field> Masked<T> {
    /// Matches the bits of `value` that are set in `mask`.
    pub fn new(value: T, mask: T) -> Self {
        Self {
            value: T::narrow(value.widen() & mask.widen()),
            mask,
        }
    }

    /// Matches the first `bits` bits of `value`, or all of them if it has fewer.
    pub fn prefix(value: T, bits: u32) -> Self {
        let ignored = T::WIDTH.saturating_sub(bits);
        Self::new(
            value,
            T::narrow(u128::MAX.checked_shl(ignored).unwrap_or(0)),
        )
    }

    /// Matches anything.
    pub fn any() -> Self {
        Self::prefix(T::narrow(0), 0)
    }

    /// The value, with the bits that do not count cleared.
    pub fn value(self) -> T {
        self.value
    }

    /// The bits that count.
    pub fn mask(self) -> T {
        self.mask
    }

    /// Whether no bit counts.
    pub fn is_any(self) -> bool {
        self.mask.widen() == 0
    }

    /// Whether `value` matches.
    pub fn matches(self, value: T) -> bool {
        value.widen() & self.mask.widen() == self.value.widen()
    }
}

/// A field of any type.
pub(super) trait AnyField {
    /// The value and the mask.
    fn bits(&self) -> [u128; 2];
    fn set_value(&mut self, value: u128);
}

impl<T: Field> AnyField for Masked<T> {
    fn bits(&self) -> [u128; 2] {
        [self.value.widen(), self.mask.widen()]
    }

    fn set_value(&mut self, value: u128) {
        *self = Self::new(T::narrow(value), self.mask);
    }
}

#[doc(hidden)]
impl<T: Field> Masked<T> {
    /// From the low bits of a value and of a mask.
    pub fn from_bits([value, mask]: [u128; 2]) -> Self {
        Self::new(T::narrow(value), T::narrow(mask))
    }

    /// The value and the mask.
    pub fn to_bits(self) -> [u128; 2] {
        self.bits()
    }
}

impl<T: Field> Masked<T> {
    /// The same, with the bits of `mask` matching those of `value`.
    pub(super) fn with(self, value: T, mask: T) -> Self {
        let ([old, counted], mask) = (self.bits(), mask.widen());
        Self::from_bits([old & !mask | value.widen() & mask, counted | mask])
    }
}

impl<T: Field> Default for Masked<T> {
    fn default() -> Self {
        Self::any()
    }
}
