//! What stands in for the kernel, inside the program's own process.
//!
//! | Module | Job |
//! |---|---|
//! | `hooks` | takes the program's calls of the C library |
//! | `preload` | starts cards for a foreign program, when it first looks for one |
//! | `engine` | joins a card to the kernel below, and steps it |
//! | `uverbs` | the verbs commands, and the card's memory and interrupts |
//! | `host` | sysfs, the device file, network interfaces and netlink |
//! | `spec`, `build` | the description of a card, its cable and its machine; and the card made from it |
//!
//! Each uses only those below it.

mod build;
mod engine;
mod hooks;
mod host;
mod preload;
mod spec;
#[cfg(test)]
mod tests;
mod uverbs;

pub(crate) use engine::Engine;
pub use preload::preload;
pub use spec::{Problem, Spec, SpecError};
pub(crate) use spec::{check_files, expand_dashes};
