//! Counters, and the statistics read from them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A count that one thread raises and any thread reads or resets.
#[derive(Debug, Default)]
pub struct Counter {
    total: AtomicU64,
    at_reset: AtomicU64,
}

impl Counter {
    /// Adds to the count. This is a plain load and store, so only one thread may call it at a time.
    #[inline(always)]
    pub fn add(&self, amount: u64) {
        self.total
            .store(self.total.load(Relaxed).wrapping_add(amount), Relaxed);
    }

    /// The count since the last reset.
    pub fn get(&self) -> u64 {
        let at_reset = self.at_reset.load(Relaxed);
        self.total.load(Relaxed).saturating_sub(at_reset)
    }

    fn reset(&self) {
        self.at_reset.store(self.total.load(Relaxed), Relaxed);
    }
}

/// Defines a queue's live counters and their snapshot from one list of fields.
macro_rules! counters {
    ($(#[$live_doc:meta])* $live:ident, $(#[$doc:meta])* $stats:ident { $($(#[$field_doc:meta])* $field:ident,)* }) => {
        $(#[$live_doc])*
        #[derive(Debug, Default)]
        #[repr(C, align(128))]
        pub struct $live {
            /// Where the queue stands, in its driver's own terms. It is here because each burst
            /// writes this cache line anyway.
            pub position: AtomicU64,
            $($(#[$field_doc])* pub $field: Counter,)*
        }

        impl $live {
            /// The counts since the last reset.
            pub fn read(&self) -> $stats {
                $stats { $($field: self.$field.get(),)* }
            }

            pub(crate) fn reset(&self) {
                $(self.$field.reset();)*
            }
        }

        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub struct $stats {
            $($(#[$field_doc])* pub $field: u64,)*
        }

        impl $stats {
            /// Each count, with the name of its field.
            pub fn named(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($field), self.$field),)*].into_iter()
            }
        }

        impl std::iter::Sum for $stats {
            fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
                all.fold(Self::default(), |sum, one| Self { $($field: sum.$field + one.$field,)* })
            }
        }
    };
}

counters! {
    /// The counters that a receive queue writes and its port reads.
    RxCounters,
    /// What receive queues have done.
    RxStats {
        /// Packets delivered.
        packets,
        /// Their bytes.
        bytes,
        /// Frames lost to error completions.
        errors,
        /// Frames dropped because they did not fit the queue's buffers.
        oversize,
        /// Frames that had arrived, and were dropped when the queue was stopped or reset.
        discarded,
        /// Refills that failed because the pool was empty. This counts attempts, not packets.
        no_buffer,
        /// Times that the queue was reset after an error.
        recoveries,
    }
}

counters! {
    /// The counters that a transmit queue writes and its port reads.
    TxCounters,
    /// What transmit queues have done.
    TxStats {
        /// Packets accepted. One that the card segments counts as its segments.
        packets,
        /// Their bytes.
        bytes,
        /// Packets that can never be sent, and so were taken and freed.
        rejected,
        /// Packets accepted, then lost to an error completion.
        failed,
        /// Packets that the card had not reported when the queue was stopped or replaced. Most
        /// will have been sent.
        unconfirmed,
        /// Times that the queue was reset after an error.
        recoveries,
        /// Scheduled packets whose time had passed. They were sent at once.
        late,
        /// Those whose time was further ahead than the card can wait. They were sent at once too.
        too_far,
        /// Those whose time was before the last one's, behind which they waited.
        out_of_order,
    }
}

/// Frames that the card dropped before any queue saw them.
///
/// The card counts these for the whole port, so they include other users' traffic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct CardDrops {
    /// The receive ring had no buffer: polling was too slow, or the pool was empty.
    pub ring_empty: u64,
    /// The card or its PCIe link was congested.
    pub port_discards: u64,
    /// The frame was longer than the MTU.
    pub over_mtu: u64,
    /// The frame was damaged on the cable.
    pub bad_fcs: u64,
}

/// What a port has done since it was opened, or since its statistics were reset.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PortStats {
    /// The sum over the receive queues.
    pub rx: RxStats,
    /// The sum over the transmit queues.
    pub tx: TxStats,
    /// What the card dropped.
    pub dropped: CardDrops,
    /// Each receive queue, by index.
    pub rx_queues: Vec<RxStats>,
    /// Each transmit queue, by index.
    pub tx_queues: Vec<TxStats>,
}
