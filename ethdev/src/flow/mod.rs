//! Flow rules: match frames by their headers, then steer, drop, mark or count them.
//!
//! ```
//! use std::net::Ipv4Addr;
//! use pollux_ethdev::flow::{Action, Ipv4, Masked, Rule, Udp};
//!
//! let dns = Rule::new(Action::Queue(1))
//!     .matching(Ipv4::new().destination(Masked::prefix(Ipv4Addr::new(10, 0, 0, 0), 8)))
//!     .matching(Udp::new().destination(53))
//!     .counted();
//! assert_eq!(dns.pattern.len(), 2);
//! ```

mod headers;
mod layers;
mod masked;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use headers::{Ethernet, Gre, Header, Ipv4, Ipv6, Tcp, Udp, Vlan, Vxlan};
pub use layers::{Layers, Network, Stack, Transport, Tunnel};
pub use masked::{Field, Masked};

use crate::Rss;

/// Where the frames that match a rule go.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Action {
    /// To this receive queue.
    Queue(u16),
    /// To the queues of this table, by their hash.
    Rss(Rss),
    /// Nowhere, not even to the kernel.
    Drop,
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
}

impl Rule {
    /// A rule that matches every frame, at priority 0.
    pub fn new(action: Action) -> Self {
        Self {
            pattern: Vec::new(),
            action,
            priority: 0,
            mark: None,
            counted: false,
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
}

/// The name of a rule. It is never used twice, not even by another port.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RuleId(u64);

impl RuleId {
    /// One that sorts after all before it.
    pub(crate) fn next() -> Self {
        static ISSUED: AtomicU64 = AtomicU64::new(0);
        Self(ISSUED.fetch_add(1, Relaxed))
    }
}

/// What a counted rule has matched since it was added.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Count {
    /// The frames.
    pub packets: u64,
    /// Their bytes.
    pub bytes: u64,
}
