//! The ordering that the card needs. No simulator can miss a barrier, so each is named for what it
//! guards, and they live nowhere else.

#[cfg(test)]
mod model;

use std::arch::asm;

/// Defines a barrier from its instruction on each architecture. An empty one stops the compiler.
macro_rules! barrier {
    ($(#[$doc:meta])* $name:ident, x86_64: $x86_64:literal, aarch64: $aarch64:literal) => {
        $(#[$doc])*
        #[inline(always)]
        pub(crate) fn $name() {
            // SAFETY: a barrier changes no state.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                asm!($x86_64, options(nostack, preserves_flags));
                #[cfg(target_arch = "aarch64")]
                asm!($aarch64, options(nostack, preserves_flags));
            }
        }

        #[cfg(test)]
        mod $name {
            pub(super) const ON_ARM: &str = $aarch64;
        }
    };
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("Pollux has memory barriers for x86-64 and aarch64 only");

barrier! {
    /// Between a completion's owner byte and everything that the completion vouches for.
    after_owner, x86_64: "", aarch64: "dmb oshld"
}
barrier! {
    /// Between our reads and writes of a ring, and the doorbell record that hands it to the card.
    before_record, x86_64: "", aarch64: "dmb osh"
}
barrier! {
    /// Between a doorbell record and the write to the card's register.
    before_register, x86_64: "sfence", aarch64: "dsb st"
}
barrier! {
    /// After a write to a write-combining register, which would otherwise linger in the CPU.
    flush_register, x86_64: "sfence", aarch64: "dsb st"
}
barrier! {
    /// Between arming an interrupt and the last look at the ring before sleeping.
    after_arming, x86_64: "mfence", aarch64: "dsb sy"
}

/// Starts to fetch a cache line that will be written. The address may be anything.
#[inline(always)]
pub fn prefetch_to_write(address: *const u8) {
    // SAFETY: a prefetch never faults, and CPUs without `prefetchw` ignore it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}
