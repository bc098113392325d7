//! The full truth about a port's frames, which no real card would tell.

use crate::named::{Named, named_enum};

named_enum! {
    /// Why a frame went no further. Causes that a real card counts name their counter.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
    Loss {
        /// It arrived while the link was down or the card was gone.
        RxLinkDown = "rx_link_down",
        /// It was longer than the MTU allows (`rx_oversize_pkts_phy`).
        RxOverMtu = "rx_over_mtu",
        /// It was shorter than an Ethernet header.
        RxRunt = "rx_runt",
        /// It arrived while the card was stalled (`rx_discards_phy`).
        RxCongestion = "rx_congestion",
        /// Neither a steering rule nor the kernel's interface wanted it.
        NoRule = "no_rule",
        /// A steering rule dropped it.
        DropRule = "drop_rule",
        /// Its queue had no buffer (`out_of_buffer`).
        OutOfBuffer = "out_of_buffer",
        /// Its queue was in reset or in error.
        RxQueueNotReady = "rx_queue_not_ready",
        /// It did not fit its buffers. The driver got an error completion.
        LongerThanBuffer = "longer_than_buffer",
        /// It put its queue in error. The driver got an error completion.
        RxFatalError = "rx_fatal_error",
        /// Its completion queue had overrun.
        RxCqOverrun = "rx_cq_overrun",
        /// Its descriptor put the send queue in error. The driver got an error completion.
        TxFatalError = "tx_fatal_error",
        /// Its send queue was in error, or was reset or destroyed first.
        TxFlushed = "tx_flushed",
        /// It was sent while the link was down.
        TxLinkDown = "tx_link_down",
        /// It was longer than the MTU allows, or shorter than an Ethernet header.
        TxBadLength = "tx_bad_length",
        /// Its descriptor held less of its headers than the card needs.
        TxTooLittleInline = "tx_too_little_inline",
        /// A steering rule dropped it on its way out.
        TxDropRule = "tx_drop_rule",
    }
}

impl Loss {
    /// A name for reports, such as `out_of_buffer`.
    pub fn name(self) -> &'static str {
        self.key()
    }
}

/// What has happened on a port since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Frames that came in, from the cable or the card's loopback.
    pub arrived: u64,
    /// Frames written to a receive queue. One that two rules take counts twice.
    pub delivered: u64,
    /// Delivered frames whose completion joined the one before it in a compressed run.
    pub compressed: u64,
    /// Frames that went to the kernel's interface.
    pub to_kernel: u64,
    /// Frames that went out on the cable.
    pub sent: u64,
    /// Descriptors that came whole through a BlueFlame buffer. One that is overwritten or unfinished
    /// when the card looks is missed, so for a true count, step after each send.
    pub blue_flame: u64,
    /// Sent frames that passed the check of [`Port::verify`](crate::Port::verify).
    pub verified: u64,
    /// Sent frames that failed it.
    pub mismatched: u64,
    /// Faults that have struck.
    pub faults: u64,
    lost: [u64; Loss::VARIANTS.len()],
}

impl Counters {
    /// The frames lost for one cause.
    pub fn lost(&self, cause: Loss) -> u64 {
        self.lost[cause as usize]
    }

    /// Every cause with its count, zeros included.
    pub fn losses(&self) -> impl Iterator<Item = (Loss, u64)> + use<> {
        Loss::VARIANTS.iter().copied().zip(self.lost)
    }

    /// The frames lost for any cause.
    pub fn total_lost(&self) -> u64 {
        self.lost.iter().sum()
    }

    /// Every counter and cause of loss, by name.
    pub fn named(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let counts = [
            ("arrived", self.arrived),
            ("delivered", self.delivered),
            ("compressed", self.compressed),
            ("to_kernel", self.to_kernel),
            ("sent", self.sent),
            ("blue_flame", self.blue_flame),
            ("verified", self.verified),
            ("mismatched", self.mismatched),
            ("faults", self.faults),
            ("lost", self.total_lost()),
        ];
        let losses = self.losses().map(|(cause, count)| (cause.name(), count));
        counts.into_iter().chain(losses)
    }

    pub(crate) fn count_loss(&mut self, cause: Loss) {
        self.lost[cause as usize] += 1;
    }
}
