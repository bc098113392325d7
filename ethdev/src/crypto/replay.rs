//! Which of ESP's sequence numbers have been seen.

use super::association::Epoch;

const WIDTH: u64 = u128::BITS as u64;
/// How far an extended number may be ahead. The card authenticates those of a span of 2^32 that ends
/// at least 2^31 ahead, so no old one can look as near as this.
const FURTHEST: u32 = 1 << 30;

#[derive(Debug)]
pub(super) struct Window {
    highest: u64,
    /// The lowest bit is that of `highest`.
    seen: u128,
    is_extended: bool,
}

impl Window {
    pub fn new(first: u64, is_extended: bool) -> Self {
        Self {
            highest: first - 1,
            seen: u128::MAX,
            is_extended,
        }
    }

    /// Notes the low half of an authentic packet's number, and says whether it is new.
    #[inline(always)]
    pub fn admit(&mut self, low: u32) -> bool {
        let ahead = low.wrapping_sub(self.highest as u32);
        if ahead == 1 && low != 0 {
            (self.highest, self.seen) = (self.highest + 1, self.seen << 1 | 1);
            return true;
        }
        let is_ahead = match self.is_extended {
            true => (1..=FURTHEST).contains(&ahead),
            false => u64::from(low) > self.highest,
        };
        if is_ahead && let Some(highest) = self.highest.checked_add(ahead.into()) {
            (self.highest, self.seen) = (highest, self.seen.unbounded_shl(ahead) | 1);
            return true;
        }
        let (before, bit) = (self.seen, 1u128.unbounded_shl(ahead.wrapping_neg()));
        self.seen |= bit;
        self.seen != before
    }

    /// Which 2^31 numbers its oldest is among.
    #[inline(always)]
    pub fn half(&self) -> u64 {
        self.highest.saturating_sub(WIDTH - 1) >> 31
    }

    pub fn epoch(&self) -> Option<Epoch> {
        self.is_extended.then_some(Epoch {
            high: (self.half() >> 1) as u32,
            overlaps: self.half() & 1 == 1,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admitted<const N: usize>(window: &mut Window, numbers: [u32; N]) -> Vec<u32> {
        numbers.into_iter().filter(|&it| window.admit(it)).collect()
    }

    #[test]
    fn each_number_passes_once_and_only_within_the_window() {
        let numbers = [0, 1, 1, 200, 73, 72, 73, 199, u32::MAX, 0, 201];
        let expected = [1, 200, 73, 199, u32::MAX];
        assert_eq!(admitted(&mut Window::new(1, false), numbers), expected);
    }

    #[test]
    fn extended_numbers_wrap_and_an_old_one_never_looks_new() {
        let mut window = Window::new(0x1_ffff_fff0, true);
        let numbers = [0xffff_ffef, 3, 0xffff_fff1, 0x8000_0000, 3];
        assert_eq!(admitted(&mut window, numbers), [3, 0xffff_fff1]);
        let epoch = |high, overlaps| Some(Epoch { high, overlaps });
        assert_eq!(window.epoch(), epoch(1, true));
        assert!(window.admit(127));
        assert_eq!(window.epoch(), epoch(2, false));
        assert!(!Window::new(0x8000_0011, true).admit(5));
    }
}
