//! What stops a burst, and what a queue's life cycle needs of its burst to get over that.

use std::fmt;

use pollux_ethdev::driver::Counter;

use super::buffers::{Quiet, Rows};
use super::local::Reporter;
use crate::memory::Rings;
use crate::prm::CqError;

/// Why a queue cannot go on as it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C, u8)]
pub enum Fault {
    /// The card stopped the queue, and the CQ is sound.
    Stopped(CqError),
    /// The rings must be replaced.
    Corrupt(CorruptCq),
    /// Only the last attempt to make it ready failed.
    NotReady,
}

/// Why a CQ cannot be believed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum CorruptCq {
    Overrun,
    RunLength,
    Opcode,
    NoWqe,
    Strides,
    Endless,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stopped(error) => return error.fmt(f),
            Self::Corrupt(CorruptCq::Overrun) => "the completion queue overran",
            Self::Corrupt(CorruptCq::RunLength) => "a compressed run has an impossible length",
            Self::Corrupt(CorruptCq::Opcode) => "a completion is not for this kind of queue",
            Self::Corrupt(CorruptCq::NoWqe) => "a completion is for no descriptor in flight",
            Self::Corrupt(CorruptCq::Strides) => "a completion's strides are outside its buffer",
            Self::Corrupt(CorruptCq::Endless) => "completions keep coming after a reset",
            Self::NotReady => "the queue is not ready",
        })
    }
}

/// Counts the entries of a queue that are in use. It only reads, so any thread may call it during a
/// burst, and the count is then approximate.
pub type Watcher = Box<dyn Fn() -> usize + Send>;

/// A burst routine with its state, as the life cycle drives it.
pub trait Datapath: Send + 'static {
    /// The rows of a burst.
    type Burst: Copy;

    /// Deals with rows from the first. Returns false if it has found a fault and done nothing.
    fn burst(&mut self, rows: &mut Rows<Self::Burst>) -> bool;
    /// Set by a burst, which then ends. No burst may run until it is cleared.
    fn fault(&mut self) -> &mut Option<Fault>;
    /// The fault in words. Ask before the queue is reset.
    fn explain(&self, fault: Fault) -> String {
        fault.to_string()
    }
    /// Where recoveries are counted and logged.
    fn voice(&mut self) -> (&Counter, &mut Reporter);
    /// The port's MTU has changed.
    fn set_mtu(&mut self, _mtu: u16) {}
    /// Watches the present rings.
    fn watcher(&self) -> Watcher;

    /// Takes the buffers that an empty ring needs, and tells the card nothing. False if the pool
    /// has too few.
    fn acquire(&mut self) -> bool {
        true
    }
    /// Posts the buffers at hand to a queue that has just been made ready.
    fn restart(&mut self, _: Quiet) {}
    /// Accounts for what a queue that has just been reset left in its CQ, and rewinds its WQ.
    fn drain(&mut self, quiet: Quiet);
    /// Turns from drained rings to new ones of the same shape.
    fn replace_rings(&mut self, rings: Rings);
    /// Gives every buffer back to its pool. It touches no ring.
    fn release(&mut self, quiet: Quiet);
    /// The card has gone. Sent buffers go back now, as no CQE will come. Posted ones can wait.
    fn forsake(&mut self, _: Quiet) {}
}
