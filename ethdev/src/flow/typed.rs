//! Rules that are checked as they are compiled.
//!
//! A [`Matching`] takes headers, outermost first, and [`then`](Matching::then) an [`Acting`] takes
//! edits and a fate. Their type parameters say what the frame is known to have, so these do not compile:
//!
//! ```compile_fail,E0599
//! # use pollux_ethdev::flow::{self, Udp};
//! flow::ingress().udp(Udp::new()); // There is no IP header.
//! ```
//! ```compile_fail,E0599
//! # use pollux_ethdev::flow::{self, Ipv6};
//! flow::ingress().ipv6(Ipv6::new()).then().set_source_port(1); // Nor a transport header.
//! ```
//! ```compile_fail,E0599
//! # use pollux_ethdev::flow::{self, Ipv4};
//! flow::ingress().ipv4(Ipv4::new()).decap(); // Nor a tunnel.
//! ```
//! ```compile_fail,E0599
//! # use pollux_ethdev::flow;
//! flow::egress().then().queue(0); // A sent frame has no receive queue.
//! ```
//! ```compile_fail,E0599
//! # use pollux_ethdev::flow::{self, Ipv4};
//! // The card rewrites first.
//! flow::egress().ipv4(Ipv4::new()).then().push_vlan(7).decrement_ttl();
//! ```
//!
//! What depends on a value or on the card, such as a queue's number, is checked by the port.

use std::marker::PhantomData;
use std::net::{Ipv4Addr, Ipv6Addr};

use super::headers::*;
use super::{Action, Bits, Edit, Field, HeaderField, Masked, RssId, Rule};
use crate::{MacAddress, Rss};

macro_rules! states {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy)]
        pub enum $name {}
    )*};
}

states! {
    /// The rule is for received frames.
    Ingress
    /// The rule is for sent frames.
    Egress
    /// No header has been matched.
    Start
    /// Nothing has been matched above Ethernet and its tags.
    Link
    /// Nothing has been matched above IP.
    Open
    /// Something other than TCP and UDP has been matched above IP.
    Other
    /// No field has been rewritten, so a tag can still come off.
    Untouched
    /// A field has been rewritten.
    Rewritten
    /// A tag has been put on.
    Pushed
    /// A tunnel has been put on.
    Wrapped
}

/// A state in which an IP header may come next.
pub trait BeforeIp {}
impl BeforeIp for Start {}
impl BeforeIp for Link {}

/// A version of IP.
pub trait Ip {
    /// Its addresses.
    type Address: Field + Into<Masked<Self::Address>>;
    /// Its source address, its destination address, and its count of hops.
    const FIELDS: [HeaderField; 3];
}

impl Ip for Ipv4 {
    type Address = Ipv4Addr;
    const FIELDS: [HeaderField; 3] = [
        HeaderField::Ipv4Source,
        HeaderField::Ipv4Destination,
        HeaderField::Ttl,
    ];
}

impl Ip for Ipv6 {
    type Address = Ipv6Addr;
    const FIELDS: [HeaderField; 3] = [
        HeaderField::Ipv6Source,
        HeaderField::Ipv6Destination,
        HeaderField::HopLimit,
    ];
}

/// A transport with ports.
pub trait Ports {
    /// Its source port and its destination port.
    const FIELDS: [HeaderField; 2];
}

impl Ports for Tcp {
    const FIELDS: [HeaderField; 2] = [HeaderField::TcpSource, HeaderField::TcpDestination];
}

impl Ports for Udp {
    const FIELDS: [HeaderField; 2] = [HeaderField::UdpSource, HeaderField::UdpDestination];
}

/// A stage at which fields can be rewritten.
pub trait Rewritable: Unwrapped {}
impl Rewritable for Untouched {}
impl Rewritable for Rewritten {}

/// A stage at which a tag or a tunnel can be put on.
pub trait Unwrapped {}
impl Unwrapped for Untouched {}
impl Unwrapped for Rewritten {}
impl Unwrapped for Pushed {}

/// A rule's pattern so far, for the direction `D`. It ends in the network header `N` and the
/// transport header `T`. Inside a tunnel, `O` is that pair for the outer headers.
#[derive(Debug, Clone)]
#[must_use]
pub struct Matching<D, N = Start, T = Open, O = ()>(Rule, PhantomData<(D, N, T, O)>);

/// A rule's edits so far, which have reached the stage `S`, of a frame whose outermost headers are
/// `N` and `T`.
#[derive(Debug, Clone)]
#[must_use]
pub struct Acting<D, N, T, S = Untouched>(Rule, PhantomData<(D, N, T, S)>);

/// Begins a rule for received frames.
pub fn ingress() -> Matching<Ingress> {
    Matching(Rule::new(Action::Drop), PhantomData)
}

/// Begins a rule for sent frames.
pub fn egress() -> Matching<Egress> {
    let mut rule = Rule::new(Action::Send);
    rule.egress = true;
    Matching(rule, PhantomData)
}

/// Methods that each match a header, and lead to a state.
macro_rules! steps {
    ($($name:ident($header:ident) -> $next:ty;)*) => {$(
        #[doc = concat!("Matches this [`", stringify!($header), "`].")]
        pub fn $name(self, header: $header) -> $next {
            Matching(self.0.matching(header), PhantomData)
        }
    )*};
}

impl<D, N, T, O> Matching<D, N, T, O> {
    steps! {
        metadata(Metadata) -> Self;
        tag(Tag) -> Self;
        marked(Mark) -> Self;
    }
}

impl<D, O> Matching<D, Start, Open, O> {
    steps! { ethernet(Ethernet) -> Matching<D, Link, Open, O>; }
}

impl<D, N: BeforeIp, O> Matching<D, N, Open, O> {
    steps! {
        vlan(Vlan) -> Matching<D, Link, Open, O>;
        ipv4(Ipv4) -> Matching<D, Ipv4, Open, O>;
        ipv6(Ipv6) -> Matching<D, Ipv6, Open, O>;
    }
}

impl<D, N: Ip, O> Matching<D, N, Open, O> {
    steps! {
        tcp(Tcp) -> Matching<D, N, Tcp, O>;
        udp(Udp) -> Matching<D, N, Udp, O>;
        sctp(Sctp) -> Matching<D, N, Other, O>;
    }
}

impl<D, O> Matching<D, Ipv4, Open, O> {
    steps! { icmp(Icmp) -> Matching<D, Ipv4, Other, O>; }
}

impl<D, O> Matching<D, Ipv6, Open, O> {
    steps! { icmpv6(Icmpv6) -> Matching<D, Ipv6, Other, O>; }
}

impl<D, N: Ip> Matching<D, N, Open> {
    steps! {
        esp(Esp) -> Matching<D, N, Other>;
        gre(Gre) -> Matching<D, Start, Open, (N, Gre)>;
        nvgre(Nvgre) -> Matching<D, Start, Open, (N, Other)>;
    }
}

impl<D, N: Ip> Matching<D, N, Udp> {
    steps! {
        vxlan(Vxlan) -> Matching<D, Start, Open, (N, Udp)>;
        vxlan_gpe(VxlanGpe) -> Matching<D, Start, Open, (N, Udp)>;
        geneve(Geneve) -> Matching<D, Start, Open, (N, Udp)>;
        gtpu(Gtpu) -> Matching<D, Link, Open, (N, Udp)>;
        mpls(Mpls) -> Matching<D, Link, Open, (N, Udp)>;
    }
}

impl<D, N> Matching<D, Start, Open, (N, Gre)> {
    steps! { mpls(Mpls) -> Matching<D, Link, Open, (N, Other)>; }
}

impl<D, N, T> Matching<D, N, T> {
    /// Ends the pattern.
    pub fn then(self) -> Acting<D, N, T> {
        Acting(self.0, PhantomData)
    }
}

impl<D, N, T, OuterN, OuterT> Matching<D, N, T, (OuterN, OuterT)> {
    /// Ends the pattern. Edits are to the outer headers.
    pub fn then(self) -> Acting<D, OuterN, OuterT> {
        Acting(self.0, PhantomData)
    }
}

impl<N, T, OuterN, OuterT> Matching<Ingress, N, T, (OuterN, OuterT)> {
    /// Ends the pattern, and leaves the Ethernet frame inside the tunnel.
    pub fn decap(self) -> Acting<Ingress, N, T> {
        Acting(self.0.editing(Edit::Decap), PhantomData)
    }

    /// Ends the pattern, and leaves the IP packet inside the tunnel behind this Ethernet header.
    pub fn decap_ip(self, ethernet: impl Into<Vec<u8>>) -> Acting<Ingress, N, T> {
        Acting(self.0.editing(Edit::DecapIp(ethernet.into())), PhantomData)
    }
}

impl<D, N, T, S> Acting<D, N, T, S> {
    fn with<Next>(self, edit: Edit) -> Acting<D, N, T, Next> {
        Acting(self.0.editing(edit), PhantomData)
    }

    fn end(self, action: Action) -> Rule {
        Rule { action, ..self.0 }
    }

    /// Goes on to the rules of another group.
    pub fn jump(self, group: u32) -> Rule {
        self.end(Action::Jump(group))
    }
}

impl<D, N, T> Acting<D, N, T> {
    /// Drops the frames.
    pub fn drop(self) -> Rule {
        self.end(Action::Drop)
    }
}

impl<N, T> Acting<Ingress, N, T> {
    /// Takes the first VLAN tag off.
    pub fn pop_vlan(self) -> Self {
        self.with(Edit::PopVlan)
    }
}

impl<N, T, S> Acting<Ingress, N, T, S> {
    /// Gives the frames to a queue.
    pub fn queue(self, queue: u16) -> Rule {
        self.end(Action::Queue(queue))
    }

    /// Spreads them over queues.
    pub fn rss(self, rss: Rss) -> Rule {
        self.end(Action::Rss(rss))
    }

    /// Spreads them by shared settings.
    pub fn shared_rss(self, id: RssId) -> Rule {
        self.end(Action::SharedRss(id))
    }
}

impl<N, T, S> Acting<Egress, N, T, S> {
    /// Lets the frames leave.
    pub fn send(self) -> Rule {
        self.end(Action::Send)
    }
}

impl<N, T, S: Unwrapped> Acting<Egress, N, T, S> {
    /// Puts an 802.1Q tag on.
    pub fn push_vlan(self, tci: u16) -> Acting<Egress, N, T, Pushed> {
        self.with(Edit::PushVlan {
            ethertype: 0x8100,
            tci,
        })
    }

    /// Puts a tunnel's headers before the frame.
    pub fn encap(self, headers: impl Into<Vec<u8>>) -> Acting<Egress, N, T, Wrapped> {
        self.with(Edit::Encap(headers.into()))
    }

    /// Puts a tunnel's headers in the place of the frame's Ethernet header.
    pub fn encap_ip(self, headers: impl Into<Vec<u8>>) -> Acting<Egress, N, T, Wrapped> {
        self.with(Edit::EncapIp(headers.into()))
    }
}

/// Methods that each set a field.
macro_rules! setters {
    ($network:ty, $transport:ty; $($(#[$doc:meta])* $name:ident($type:ty) = $field:expr;)*) => {$(
        $(#[$doc])*
        pub fn $name(self, value: $type) -> Acting<D, $network, $transport, Rewritten> {
            self.with(Edit::set($field, value))
        }
    )*};
}

impl<D, N, T, S: Rewritable> Acting<D, N, T, S> {
    setters! { N, T;
        /// Sets the Ethernet source address.
        set_source_mac(MacAddress) = HeaderField::MacSource;
        /// Sets the Ethernet destination address.
        set_destination_mac(MacAddress) = HeaderField::MacDestination;
        /// Sets the id in the first VLAN tag, if there is one.
        set_vlan_id(u16) = HeaderField::VlanId;
        /// Sets the metadata.
        set_metadata(u32) = HeaderField::Metadata;
    }

    /// Sets a tag, for later groups to match.
    pub fn set_tag(self, index: u8, value: u32) -> Acting<D, N, T, Rewritten> {
        self.with(Edit::set(HeaderField::Tag(index), value))
    }

    /// Sets any bits of any field. The port checks that the frames can have it.
    pub fn set(self, bits: impl Into<Bits>, value: u128) -> Acting<D, N, T, Rewritten> {
        self.with(Edit::Set(bits.into(), value))
    }

    /// Copies bits to as many others. The port checks that the frames can have both.
    pub fn copy(self, from: impl Into<Bits>, to: impl Into<Bits>) -> Acting<D, N, T, Rewritten> {
        let (from, to) = (from.into(), to.into());
        self.with(Edit::Copy { from, to })
    }
}

impl<D, N: Ip, T, S: Rewritable> Acting<D, N, T, S> {
    setters! { N, T;
        /// Sets the source address.
        set_source(N::Address) = N::FIELDS[0];
        /// Sets the destination address.
        set_destination(N::Address) = N::FIELDS[1];
        /// Sets the TTL, or the hop limit.
        set_ttl(u8) = N::FIELDS[2];
        /// Sets the six bits of differentiated services.
        set_dscp(u8) = HeaderField::Dscp;
    }

    /// Takes one from the TTL, or the hop limit. Zero becomes 255.
    pub fn decrement_ttl(self) -> Acting<D, N, T, Rewritten> {
        self.with(Edit::Add(N::FIELDS[2], -1))
    }
}

impl<D, N, T: Ports, S: Rewritable> Acting<D, N, T, S> {
    setters! { N, T;
        /// Sets the source port.
        set_source_port(u16) = T::FIELDS[0];
        /// Sets the destination port.
        set_destination_port(u16) = T::FIELDS[1];
    }
}

impl<D, N, S: Rewritable> Acting<D, N, Tcp, S> {
    /// Adds to the sequence number.
    pub fn add_to_sequence(self, amount: i32) -> Acting<D, N, Tcp, Rewritten> {
        self.with(Edit::Add(HeaderField::TcpSequence, amount.into()))
    }

    /// Adds to the acknowledgement number.
    pub fn add_to_acknowledgement(self, amount: i32) -> Acting<D, N, Tcp, Rewritten> {
        self.with(Edit::Add(HeaderField::TcpAcknowledgement, amount.into()))
    }
}
