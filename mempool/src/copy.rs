//! Copying, for lengths at which the call of `memcpy` costs more than the copy.

/// Copies a frame.
///
/// # Safety
/// As for `ptr::copy_nonoverlapping`.
#[inline(always)]
pub unsafe fn copy_frame(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: both ranges are valid for `len`, and each pair of overlapping copies stays inside the length.
    unsafe {
        match len {
            32..=64 => both_ends::<32>(from, to, len),
            65..=128 => both_ends::<64>(from, to, len),
            _ => to.copy_from_nonoverlapping(from, len),
        }
    }
}

#[inline(always)]
unsafe fn both_ends<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the length is from N to twice that.
    unsafe {
        to.copy_from_nonoverlapping(from, N);
        to.add(len - N)
            .copy_from_nonoverlapping(from.add(len - N), N);
    }
}

/// Copies an array of buffer addresses.
///
/// # Safety
/// As for `ptr::copy_nonoverlapping`.
#[inline(always)]
pub unsafe fn copy_handles<T>(from: *const *mut T, to: *mut *mut T, count: usize) {
    const SIZE: usize = size_of::<*mut u8>();
    let (from, to, len) = (from.cast::<u8>(), to.cast::<u8>(), count * SIZE);
    // SAFETY: both arrays have `count` entries, and each pair of copies stays inside them.
    unsafe {
        match count {
            0 => {}
            1..=2 => both_ends::<SIZE>(from, to, len),
            3..=4 => both_ends::<{ 2 * SIZE }>(from, to, len),
            5..=8 => both_ends::<{ 4 * SIZE }>(from, to, len),
            9..=16 => both_ends::<{ 8 * SIZE }>(from, to, len),
            17..=32 => both_ends::<{ 16 * SIZE }>(from, to, len),
            _ => to.copy_from_nonoverlapping(from, len),
        }
    }
}
