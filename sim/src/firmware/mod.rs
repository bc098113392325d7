//! The card's firmware: it decodes commands, judges them, and fills the card's tables.
//!
//! A front gives [`execute`] the bytes of a command, whether Linux wrote them, a DevX program, or
//! the front itself. `dispatch` finds the handler, a method of [`Command`]. Handlers name their
//! bits with `field`, keep what they make in `objects`, and reach the host through `memory`.

mod caps;
mod command;
mod commands;
pub(crate) mod cq;
pub(crate) mod crypto;
mod dispatch;
pub(crate) mod field;
pub(crate) mod flow;
mod hairpin;
mod kernel;
pub(crate) mod keys;
pub(crate) mod memory;
mod message;
pub(crate) mod objects;
pub(crate) mod pacing;
pub(crate) mod qp;
pub(crate) mod rmp;
pub(crate) mod rq;
pub(crate) mod sq;
mod status;
#[cfg(test)]
mod tests;
pub(crate) mod tir;
pub(crate) mod users;
mod vport;
pub(crate) mod wq;

use std::collections::BTreeMap;
use std::ops::Range;

use slab::Slab;

pub(crate) use command::{Command, header};
pub(crate) use dispatch::execute;
pub(crate) use kernel::ring_qp;
pub(crate) use message::Message;
pub(crate) use objects::{Id, Kind};
pub(crate) use status::{Refusal, Status, Verdict};

use crate::card::bus::{Interrupts, Memory};
use crate::card::tir::Rqt;

/// What firmware needs of the front, which takes the card's interrupts too.
pub(crate) trait Host: Interrupts {
    type Memory: Memory;

    /// The front keeps one for each function, so that it can look up what an interrupt is about.
    fn firmware(&mut self, function: usize) -> &mut Firmware;

    /// These ranges of bus addresses, joined in order; or nothing if one of them is not memory.
    fn memory(&mut self, ranges: &[Range<u64>]) -> Option<Self::Memory>;

    /// The whole bus, from address 0, for a key that takes physical addresses.
    fn all_memory(&mut self) -> Option<Self::Memory>;

    /// The page in which the card will find what is written to this UAR.
    fn uar_page(&mut self, function: usize, number: u32) -> Option<Self::Memory>;
}

pub(crate) type Card<H> = crate::card::Card<<H as Host>::Memory, H>;

/// What firmware remembers of one function.
#[derive(Default)]
pub(crate) struct Firmware {
    pub objects: objects::Objects,
    pub flows: flow::Flows,
    umems: BTreeMap<u32, memory::Pages>,
    /// What each memory key covers, for an indirect one to list.
    key_pages: BTreeMap<u32, memory::Pages>,
    rqts: Slab<Rqt>,
    hca: kernel::Hca,
    port: kernel::PortSettings,
}
