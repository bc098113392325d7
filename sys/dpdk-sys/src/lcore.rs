//! The calling thread's lcore id, which picks its mempool cache.

/// `rte_lcore_id()`: at least `RTE_MAX_LCORE` on a thread that DPDK does not know.
///
/// Stable Rust cannot name a C thread-local variable, so this is the two loads of the ELF
/// initial-exec model.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn lcore_id() -> u32 {
    let id: u32;
    // SAFETY: the linker fills the table entry with the offset of DPDK's `unsigned` variable from
    // the thread pointer, and both loads only read.
    unsafe {
        core::arch::asm!(
            "mov {id:r}, qword ptr [rip + per_lcore__lcore_id@GOTTPOFF]",
            "mov {id:e}, dword ptr fs:[{id:r}]",
            id = out(reg) id,
            options(pure, readonly, nostack, preserves_flags),
        );
    }
    id
}

/// `rte_lcore_id()`: at least `RTE_MAX_LCORE` on a thread that DPDK does not know.
#[cfg(target_arch = "aarch64")]
#[inline(always)]
pub fn lcore_id() -> u32 {
    let id: u32;
    // SAFETY: the linker fills the table entry with the offset of DPDK's `unsigned` variable from
    // the thread pointer, and both loads only read.
    unsafe {
        core::arch::asm!(
            "adrp {offset}, :gottprel:per_lcore__lcore_id",
            "ldr {offset}, [{offset}, :gottprel_lo12:per_lcore__lcore_id]",
            "mrs {id:x}, tpidr_el0",
            "ldr {id:w}, [{id:x}, {offset}]",
            id = out(reg) id,
            offset = out(reg) _,
            options(pure, readonly, nostack, preserves_flags),
        );
    }
    id
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_thread_unknown_to_dpdk_has_no_lcore() {
        assert_eq!(super::lcore_id(), u32::MAX);
    }
}
