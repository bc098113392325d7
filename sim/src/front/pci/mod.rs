//! The cards as PCI devices of a QEMU guest, beneath a real kernel.
//!
//! | Module | Job |
//! |---|---|
//! | `qemu` | starts QEMU and the cards' thread, and ends them |
//! | `proxy` | QEMU's messages; no other module knows the transport |
//! | `device` | takes reads and writes of a function's configuration space and BAR, and steps the card |
//! | `command_queue` | fetches commands for the firmware, and writes back its replies |
//! | `events` | what the card raises, as EQEs |
//! | `config`, `msix` | a function's configuration space and its interrupts |
//! | `memory` | the guest's memory |
//!
//! Each uses only those below it.

mod command_queue;
mod config;
mod device;
mod events;
mod memory;
mod msix;
mod proxy;
mod qemu;

pub use qemu::{PciCards, Qemu};
