//! Processor cores: lists of them, pinning, and their clock.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// A list such as `2,4-7`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CoreList(pub Vec<usize>);

impl FromStr for CoreList {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = |text: &str| {
            let core = text
                .trim()
                .parse()
                .ok()
                .filter(|&core| core < CpuSet::MAX_CPU);
            core.with_context(|| format!("`{text}` is not a core's number; write a list as 2,4-7"))
        };
        let mut cores = Vec::new();
        for item in text.split(',') {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let range = number(first)?..=number(last)?;
            ensure!(!range.is_empty(), "`{item}` runs backwards");
            for core in range {
                ensure!(!cores.contains(&core), "core {core} is listed twice");
                cores.push(core);
            }
        }
        Ok(Self(cores))
    }
}

/// The cores that this thread may run on.
pub fn allowed() -> Result<Vec<usize>> {
    let set = sched_getaffinity(None).context("cannot read the allowed cores")?;
    Ok((0..CpuSet::MAX_CPU)
        .filter(|&core| set.is_set(core))
        .collect())
}

/// The cores to forward on: those listed, or else all that are allowed, starting with the highest
/// of the card's NUMA node.
pub fn choose(listed: Option<&CoreList>, node: Option<u32>) -> Result<Vec<usize>> {
    let mut usable = allowed()?;
    if let Some(CoreList(listed)) = listed {
        for core in listed {
            ensure!(
                usable.contains(core),
                "core {core} is not one of those allowed: {usable:?}"
            );
        }
        return Ok(listed.clone());
    }
    let local = node.map(of_node).unwrap_or_default();
    usable.sort_by_key(|core| (!local.contains(core), usize::MAX - core));
    Ok(usable)
}

fn of_node(node: u32) -> Vec<usize> {
    let path = format!("/sys/devices/system/node/node{node}/cpulist");
    let list = std::fs::read_to_string(path).unwrap_or_default();
    list.parse().map_or(Vec::new(), |CoreList(cores)| cores)
}

/// The NUMA node of a core, or 0 if the machine does not tell.
pub fn node_of(core: usize) -> u32 {
    let entries = std::fs::read_dir(format!("/sys/devices/system/cpu/cpu{core}"));
    let mut names = entries
        .into_iter()
        .flatten()
        .flatten()
        .map(|it| it.file_name());
    let node = names.find_map(|name| name.to_str()?.strip_prefix("node")?.parse().ok());
    node.unwrap_or(0)
}

/// Keeps the calling thread on one core.
pub fn pin(core: usize) -> Result<()> {
    let mut set = CpuSet::new();
    set.set(core);
    sched_setaffinity(None, &set).with_context(|| format!("cannot run on core {core}"))
}

/// The time-stamp counter, which ticks at the processor's nominal frequency, or Arm's generic timer.
#[inline]
pub fn cycles() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    let now = unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(target_arch = "aarch64")]
    // SAFETY: Linux lets every program read the register, and that touches no memory.
    let now = unsafe {
        let now;
        std::arch::asm!("mrs {}, cntvct_el0", out(reg) now, options(nomem, nostack, preserves_flags));
        now
    };
    now
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_keep_their_order_and_refuse_nonsense() {
        assert_eq!("6, 2-4".parse::<CoreList>().unwrap().0, [6, 2, 3, 4]);
        for text in ["", "a", "3-1", "1,0-2", "0-99999999"] {
            assert!(text.parse::<CoreList>().is_err(), "{text}");
        }
    }
}
