//! What a test may choose about a card: its freedoms and its faults.

use crate::named::named_enum;

/// How many completions the card compresses into one run, on queues that allow it. A run also
/// ends with its step, at the ring's end, and where frames differ in kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Runs {
    /// From 1 to 64 by the port's seed, with garbage in some runs' holes.
    #[default]
    Random,
    /// No compression.
    None,
    /// From 2 to 8.
    Short,
    /// 64, the most.
    Long,
    /// This many, up to 64.
    Of(u8),
}

named_enum! {
    /// Something that a card might do, and that a driver should survive. All are off at first.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    Quirk {
        /// Compressed runs cross the end of the ring. DPDK's vector Rx crashes on this.
        RunsCrossRingEnd = "runs_cross_ring_end",
        /// Every run has garbage in its holes and unused mini entries, and every filler in its length.
        Garbage = "garbage",
        /// A step's last run gets its title only in the next step.
        PauseBeforeTitle = "pause_before_title",
        /// The RQs of a shared ring complete its WQEs out of order. DPDK survives this from 25.07.
        OutOfOrder = "out_of_order",
    }
}

/// Something that goes wrong once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// A verbs command that creates, changes or queries something fails.
    Command {
        /// How many such commands succeed first.
        skip: u32,
        /// The error number.
        errno: i32,
    },
    /// A verbs command that destroys something fails, and the object stays.
    Teardown {
        /// How many such commands succeed first.
        skip: u32,
        /// The error number.
        errno: i32,
    },
    /// The next frame for a queue gets a length error, and the queue stays ready. Several in a
    /// row can be compressed.
    RxLength,
    /// The next frame for a queue gets a protection error, and the queue flushes until reset.
    RxFatal,
    /// The next send descriptor gets a protection error, and its queue flushes until reset.
    TxFatal,
    /// The completion queue of the next received frame overruns, and is unusable afterwards.
    CqOverrun,
    /// The port neither sends nor receives.
    Stall {
        /// For how many steps.
        steps: u32,
    },
    /// The port takes one frame, and one descriptor of each queue, in a step.
    Slow {
        /// For how many steps.
        steps: u32,
    },
    /// The link goes down and comes back.
    LinkFlap {
        /// After how many steps.
        steps: u32,
    },
    /// The device is hot-removed: its objects are gone, and every command gives `EIO`.
    Removal,
    /// The same, just as a verbs command of any kind is given.
    RemovalInCommand {
        /// How many commands succeed first.
        skip: u32,
    },
    /// The card's 32-bit `out_of_buffer` counter jumps to its highest value.
    CounterWrap,
}
