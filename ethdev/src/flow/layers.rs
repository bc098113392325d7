//! A pattern sorted into layers, which is the form that drivers take.

use super::{Ethernet, Gre, Header, Ipv4, Ipv6, Tcp, Udp, Vlan, Vxlan};
use crate::{Error, Result};

/// The network header of a stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[doc(hidden)]
pub enum Network {
    /// IPv4.
    V4(Ipv4),
    /// IPv6.
    V6(Ipv6),
}

impl Network {
    /// Whether a packet that matches can carry this protocol.
    pub fn admits(&self, protocol: u8) -> bool {
        match self {
            Self::V4(header) => header.protocol.matches(protocol),
            Self::V6(header) => header.protocol.matches(protocol),
        }
    }

    /// The ethertype that announces this header.
    pub fn ethertype(&self) -> u16 {
        match self {
            Self::V4(_) => 0x0800,
            Self::V6(_) => 0x86dd,
        }
    }
}

/// The transport header of a stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[doc(hidden)]
pub enum Transport {
    /// TCP.
    Tcp(Tcp),
    /// UDP.
    Udp(Udp),
}

impl Transport {
    /// The IP protocol that announces this header.
    pub fn protocol(&self) -> u8 {
        match self {
            Self::Tcp(_) => 6,
            Self::Udp(_) => 17,
        }
    }
}

/// The header between two stacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[doc(hidden)]
pub enum Tunnel {
    /// VXLAN.
    Vxlan(Vxlan),
    /// GRE.
    Gre(Gre),
}

/// The headers on one side of a tunnel.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[doc(hidden)]
pub struct Stack {
    /// The Ethernet header.
    pub ethernet: Option<Ethernet>,
    /// Its tag.
    pub vlan: Option<Vlan>,
    /// The IP header.
    pub network: Option<Network>,
    /// The TCP or UDP header.
    pub transport: Option<Transport>,
}

impl Stack {
    /// Whether each header can carry the next.
    pub fn is_possible(&self) -> bool {
        let Some(network) = self.network else {
            return true;
        };
        self.ethernet
            .is_none_or(|ethernet| ethernet.ethertype.matches(network.ethertype()))
            && self
                .transport
                .is_none_or(|transport| network.admits(transport.protocol()))
    }
}

/// A pattern whose headers are in a possible order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[doc(hidden)]
pub struct Layers {
    /// The headers before any tunnel.
    pub outer: Stack,
    /// The tunnel.
    pub tunnel: Option<Tunnel>,
    /// The headers inside it.
    pub inner: Stack,
}

impl Layers {
    pub(crate) fn sort(pattern: &[Header]) -> Result<Self> {
        let mut layers = Self::default();
        for header in pattern {
            layers.push(*header).map_err(|rule| {
                Error::invalid(format!(
                    "the pattern's {} header is out of place: {rule}",
                    header.name()
                ))
            })?;
        }
        if !(layers.outer.is_possible() && layers.tunnel_fits() && layers.inner.is_possible()) {
            return Err(Error::invalid(
                "the pattern can match nothing: an ethertype or a protocol contradicts the header after it",
            ));
        }
        Ok(layers)
    }

    /// Whether the tunnel can carry what is matched inside it.
    fn tunnel_fits(&self) -> bool {
        const BRIDGED_ETHERNET: u16 = 0x6558;
        let Some(Tunnel::Gre(gre)) = self.tunnel else {
            return true;
        };
        let ethernet = self.inner.ethernet.unwrap_or_default();
        let needs_ethernet = self.inner.vlan.is_some()
            || !(ethernet.source.is_any() && ethernet.destination.is_any());
        let announced = |network: Network| gre.protocol.matches(network.ethertype());
        gre.protocol.matches(BRIDGED_ETHERNET)
            || (!needs_ethernet && self.inner.network.is_none_or(announced))
    }

    fn push(&mut self, header: Header) -> Result<(), &'static str> {
        const GRE: u8 = 47;
        let tunnelled = self.tunnel.is_some();
        let stack = if tunnelled {
            &mut self.inner
        } else {
            &mut self.outer
        };
        let before_ip = stack.network.is_none();
        let after_ip = !before_ip && stack.transport.is_none();
        let after_udp = matches!(stack.transport, Some(Transport::Udp(_)));
        let carries_gre = after_ip && stack.network.is_some_and(|network| network.admits(GRE));
        match header {
            Header::Ethernet(it) if *stack == Stack::default() => stack.ethernet = Some(it),
            Header::Ethernet(_) => return Err("it comes first, or straight after a tunnel's"),
            Header::Vlan(it) if before_ip && stack.vlan.is_none() => stack.vlan = Some(it),
            Header::Vlan(_) => return Err("one tag can be matched, before the IP header"),
            Header::Ipv4(it) if before_ip => stack.network = Some(Network::V4(it)),
            Header::Ipv6(it) if before_ip => stack.network = Some(Network::V6(it)),
            Header::Ipv4(_) | Header::Ipv6(_) => {
                return Err("a second IP header needs a tunnel's before it");
            }
            Header::Tcp(it) if after_ip => stack.transport = Some(Transport::Tcp(it)),
            Header::Udp(it) if after_ip => stack.transport = Some(Transport::Udp(it)),
            Header::Tcp(_) | Header::Udp(_) => {
                return Err("put it straight after an Ipv4 or Ipv6 header");
            }
            Header::Vxlan(_) | Header::Gre(_) if tunnelled => {
                return Err("only one tunnel can be matched");
            }
            Header::Vxlan(it) if after_udp => self.tunnel = Some(Tunnel::Vxlan(it)),
            Header::Vxlan(_) => return Err("put it straight after a Udp header"),
            Header::Gre(it) if carries_gre => self.tunnel = Some(Tunnel::Gre(it)),
            Header::Gre(_) => {
                return Err("put it straight after an IP header that admits protocol 47");
            }
        }
        Ok(())
    }
}
