//! How a driver reaches the card: through a stand-in for the kernel inside the program's own
//! process, or through a real kernel in QEMU.
//!
//! | Module | Job |
//! |---|---|
//! | `pci` | the cards as PCI devices of a guest; of the rest it uses only the last two rows |
//! | `hooks` | takes the program's calls of the C library |
//! | `preload` | starts cards for a foreign program, when it first looks for one |
//! | `engine` | joins a card to the kernel below, and steps it |
//! | `uverbs` | the verbs commands, and the card's memory and interrupts |
//! | `host` | sysfs, the device file, network interfaces and netlink |
//! | `spec`, `build` | the description of a card, its cable and its machine; and the card made from it |
//! | `pinned` | memory of this process, as the card reaches it |
//!
//! Each uses only those below it.

mod build;
mod engine;
mod hooks;
mod host;
mod pci;
mod pinned;
mod preload;
mod spec;
#[cfg(test)]
mod tests;
mod uverbs;

pub(crate) use engine::Engine;
pub use pci::{PciCards, Qemu};
pub use preload::preload;
pub use spec::{Problem, Spec, SpecError};
pub(crate) use spec::{check_files, expand_dashes};
