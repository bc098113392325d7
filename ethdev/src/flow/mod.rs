//! Flow rules: match frames by their headers, then steer, drop, mark, count or edit them.
//!
//! [`ingress`] and [`egress`] build a rule step by step, and offer at each step only what can follow:
//!
//! ```
//! use std::net::Ipv4Addr;
//! use pollux_ethdev::flow::{self, Ipv4, Masked, Udp};
//!
//! let dns = flow::ingress()
//!     .ipv4(Ipv4::new().destination(Masked::prefix(Ipv4Addr::new(10, 0, 0, 0), 8)))
//!     .udp(Udp::new().destination(53))
//!     .then()
//!     .set_destination_port(5353)
//!     .queue(1)
//!     .counted();
//! assert_eq!((dns.pattern.len(), dns.edits.len()), (2, 1));
//! ```
//!
//! The result is a [`Rule`], which is plain data. A program that learns its rules as it runs fills
//! one in itself, and the port checks it.

mod book;
mod edit;
mod headers;
mod layers;
mod masked;
#[doc(hidden)]
pub mod rte;
pub mod typed;

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

pub(crate) use book::RuleBook;
pub use edit::{Bits, Edit, HeaderField};
pub use headers::{
    Esp, Ethernet, Geneve, Gre, Gtpu, Header, Icmp, Icmpv6, Ipv4, Ipv6, Mark, Metadata, Mpls,
    Nvgre, Sctp, Tag, Tcp, Udp, Vlan, Vxlan, VxlanGpe,
};
pub use layers::{Layers, Network, Stack, Transport, Tunnel};
pub use masked::{Field, Masked};
pub use typed::{egress, ingress};

use crate::Rss;

/// Where the frames that match a rule go.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Action {
    /// To this receive queue.
    Queue(u16),
    /// To the queues of this table, by their hash.
    Rss(Rss),
    /// As `Rss`, by [settings](crate::Port::add_shared_rss) that can change while rules use them.
    SharedRss(RssId),
    /// Nowhere, not even to the kernel.
    Drop,
    /// To the rules of this group. If none matches, a received frame is dropped and a sent one leaves.
    Jump(u32),
    /// Out of the port, for an egress rule.
    Send,
}

/// A pattern of headers, and what to do with the frames that match it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use]
pub struct Rule {
    /// The headers, outermost first. Those after a tunnel's are inner headers.
    pub pattern: Vec<Header>,
    /// Where the frames go.
    pub action: Action,
    /// Of the rules that match, one with the lowest number wins. All come before the filters.
    pub priority: u8,
    /// The value that [`RxInfo::mark`](crate::RxInfo::mark) reports.
    pub mark: Option<u32>,
    /// Whether the card counts the frames.
    pub counted: bool,
    /// A [counter](crate::Port::add_counter) that other rules may count in too, in place of its own.
    pub counter: Option<CounterId>,
    /// Frames start in group 0, and reach another only by a jump.
    pub group: u32,
    /// Whether it is for the frames that are sent. Those are all of the function's, the kernel's too.
    pub egress: bool,
    /// What is changed in the frames.
    pub edits: Vec<Edit>,
    /// After so long with no frame, it is among the [aged](crate::Port::aged_flows) rules.
    pub timeout: Option<Duration>,
}

impl Rule {
    /// A rule that matches every received frame, in group 0 at priority 0.
    pub fn new(action: Action) -> Self {
        Self {
            pattern: Vec::new(),
            action,
            priority: 0,
            mark: None,
            counted: false,
            counter: None,
            group: 0,
            egress: false,
            edits: Vec::new(),
            timeout: None,
        }
    }

    /// Adds the next header to the pattern.
    pub fn matching(mut self, header: impl Into<Header>) -> Self {
        self.pattern.push(header.into());
        self
    }

    /// Sets the priority.
    pub fn priority(self, priority: u8) -> Self {
        Self { priority, ..self }
    }

    /// Marks the packets. The port needs [`RxOffloads::FLOW_MARK`](crate::RxOffloads::FLOW_MARK).
    pub fn mark(self, mark: u32) -> Self {
        Self {
            mark: Some(mark),
            ..self
        }
    }

    /// Counts the frames, for [`Port::flow_count`](crate::Port::flow_count).
    pub fn counted(self) -> Self {
        Self {
            counted: true,
            ..self
        }
    }

    /// Counts the frames in a shared counter.
    pub fn counted_in(self, counter: CounterId) -> Self {
        let counter = Some(counter);
        Self { counter, ..self }
    }

    /// Puts it in a group.
    pub fn group(self, group: u32) -> Self {
        Self { group, ..self }
    }

    /// Adds the next edit.
    pub fn editing(mut self, edit: Edit) -> Self {
        self.edits.push(edit);
        self
    }

    /// Has it age once no frame has matched it for so long.
    pub fn timeout(self, timeout: Duration) -> Self {
        let timeout = Some(timeout);
        Self { timeout, ..self }
    }
}

/// A number that is greater than all before it.
fn next_serial() -> NonZeroU64 {
    static ISSUED: AtomicU64 = AtomicU64::new(0);
    NonZeroU64::MIN.saturating_add(ISSUED.fetch_add(1, Relaxed))
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        /// It is never used twice, not even by another port.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(NonZeroU64);

        /// For adapters, whose callers keep a name as a number.
        #[doc(hidden)]
        impl $name {
            pub fn to_bits(self) -> u64 {
                self.0.get()
            }

            pub fn from_bits(bits: u64) -> Option<Self> {
                NonZeroU64::new(bits).map(Self)
            }
        }
    )*};
}

ids! {
    /// The name of a rule. A later one's is greater.
    RuleId
    /// The name of a shared counter.
    CounterId
    /// The name of shared RSS settings.
    RssId
}

impl CounterId {
    pub(crate) fn next() -> Self {
        Self(next_serial())
    }
}

impl RssId {
    pub(crate) fn next() -> Self {
        Self(next_serial())
    }
}

/// What a rule that has a timeout has come to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Age {
    /// For how long the driver has seen no frame match it.
    pub idle: Duration,
    /// Whether that has reached the timeout. A rule stays aged, and in force, until it is removed.
    pub aged: bool,
}

/// What a counted rule has matched since it was added, or what a shared counter has counted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Count {
    /// The frames.
    pub packets: u64,
    /// Their bytes.
    pub bytes: u64,
}
