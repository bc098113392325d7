//! Sums the time of short spans, less what reading the clock costs.

use std::sync::LazyLock;

/// The fences keep the driver's loads and stores inside its span.
#[inline(always)]
pub fn stamp() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has these instructions, and they change nothing.
    return unsafe {
        use std::arch::x86_64::{_mm_lfence, _mm_mfence, _rdtsc};
        _mm_mfence();
        _mm_lfence();
        let now = _rdtsc();
        _mm_lfence();
        now
    };
    #[cfg(target_arch = "aarch64")]
    // SAFETY: Linux lets every program read the register, and barriers change nothing.
    return unsafe {
        let now;
        std::arch::asm!("dsb ish", "isb", "mrs {}, cntvct_el0", "isb", out(reg) now, options(nostack));
        now
    };
}

static OVERHEAD: LazyLock<f64> = LazyLock::new(|| {
    let empty_span = |_| stamp().wrapping_neg().wrapping_add(stamp());
    let trials = (0..20).map(|_| (0..1000).map(empty_span).sum::<u64>());
    trials.min().unwrap_or(0) as f64 / 1000.0
});

#[derive(Default)]
pub struct Stopwatch {
    cycles: u64,
    spans: u64,
}

impl Stopwatch {
    #[inline(always)]
    pub fn add(&mut self, start: u64, end: u64) {
        self.cycles += end.wrapping_sub(start);
        self.spans += 1;
    }

    pub fn cycles(&self) -> f64 {
        self.cycles as f64 - *OVERHEAD * self.spans as f64
    }
}
