//! A pattern sorted into layers, which is the form that drivers take.

use super::Masked;
use super::headers::*;
use crate::{Error, Result};

/// The most tags that any card has.
pub const TAGS: usize = 8;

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
    /// SCTP.
    Sctp,
    /// ICMP.
    Icmp(Icmp),
    /// ICMPv6.
    Icmpv6(Icmpv6),
    /// ESP.
    Esp(Esp),
}

impl Transport {
    /// The IP protocol that announces this header.
    pub fn protocol(&self) -> u8 {
        match self {
            Self::Tcp(_) => 6,
            Self::Udp(_) => 17,
            Self::Sctp => 132,
            Self::Icmp(_) => 1,
            Self::Icmpv6(_) => 58,
            Self::Esp(_) => 50,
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
    /// NVGRE.
    Nvgre(Nvgre),
    /// VXLAN-GPE.
    VxlanGpe(VxlanGpe),
    /// Geneve.
    Geneve(Geneve),
    /// GTP-U.
    Gtpu(Gtpu),
    /// MPLS after UDP.
    MplsOverUdp(Mpls),
    /// MPLS after GRE.
    MplsOverGre(Gre, Mpls),
}

/// The headers on one side of a tunnel.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[doc(hidden)]
pub struct Stack {
    /// The Ethernet header.
    pub ethernet: Option<Ethernet>,
    /// Its tag.
    pub vlan: Option<Vlan>,
    /// The tag after that.
    pub second_vlan: Option<Vlan>,
    /// The IP header.
    pub network: Option<Network>,
    /// The header after that.
    pub transport: Option<Transport>,
}

impl Stack {
    /// Whether each header can carry the next.
    pub fn is_possible(&self) -> bool {
        let ethernet = self.ethernet.unwrap_or_default();
        let tags_fit = self.vlan.is_none_or(|first| {
            ethernet.tagged.matches(true)
                && (self.second_vlan.is_none() || first.followed.matches(true))
        });
        let carries = |network: Network| {
            ethernet.ethertype.matches(network.ethertype())
                && self
                    .transport
                    .is_none_or(|it| network.admits(it.protocol()))
        };
        tags_fit && self.network.is_none_or(carries)
    }

    fn needs_ethernet(&self) -> bool {
        let ethernet = self.ethernet.unwrap_or_default();
        self.vlan.is_some()
            || ethernet.tagged.value()
            || !(ethernet.source.is_any() && ethernet.destination.is_any())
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
    /// The frame's metadata.
    pub metadata: Option<Masked<u32>>,
    /// Its mark.
    pub mark: Option<Masked<u32>>,
    /// Its tags.
    pub tags: [Option<Masked<u32>>; TAGS],
}

impl Layers {
    /// # Errors
    /// `InvalidInput` if no frame can have these headers in this order.
    pub fn sort(pattern: &[Header]) -> Result<Self> {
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
                "the pattern can match nothing: a tag, an ethertype or a protocol contradicts the header after it",
            ));
        }
        Ok(layers)
    }

    /// Whether the tunnel can carry what is matched inside it.
    fn tunnel_fits(&self) -> bool {
        const BRIDGED_ETHERNET: u16 = 0x6558;
        const MPLS: u16 = 0x8847;
        let bare = !self.inner.needs_ethernet();
        let announces = |protocol: Masked<u16>| {
            let is_announced = |network: Network| protocol.matches(network.ethertype());
            protocol.matches(BRIDGED_ETHERNET)
                || (bare && self.inner.network.is_none_or(is_announced))
        };
        match self.tunnel {
            Some(Tunnel::Gre(gre)) => announces(gre.protocol),
            Some(Tunnel::Geneve(geneve)) => announces(geneve.protocol),
            Some(Tunnel::MplsOverGre(gre, _)) => bare && gre.protocol.matches(MPLS),
            Some(Tunnel::Gtpu(_) | Tunnel::MplsOverUdp(_)) => bare,
            _ => true,
        }
    }

    fn push(&mut self, header: Header) -> Result<(), &'static str> {
        let (register, value) = match header {
            Header::Metadata(it) => (&mut self.metadata, it.value),
            Header::Mark(it) => (&mut self.mark, it.id),
            Header::Tag(it) => {
                let tag = self.tags.get_mut(usize::from(it.index.value()));
                (tag.ok_or("no card has so many tags")?, it.value)
            }
            Header::Vxlan(it) => return self.open_after_udp(Tunnel::Vxlan(it)),
            Header::VxlanGpe(it) => return self.open_after_udp(Tunnel::VxlanGpe(it)),
            Header::Geneve(it) => return self.open_after_udp(Tunnel::Geneve(it)),
            Header::Gtpu(it) => return self.open_after_udp(Tunnel::Gtpu(it)),
            Header::Gre(it) => return self.open_after_ip(Tunnel::Gre(it)),
            Header::Nvgre(it) => return self.open_after_ip(Tunnel::Nvgre(it)),
            Header::Mpls(it) => return self.push_label(it),
            _ if self.tunnel.is_some() => return self.inner.push(header),
            _ => return self.outer.push(header),
        };
        match register.replace(value) {
            None => Ok(()),
            Some(_) => Err("it can be matched only once"),
        }
    }

    fn push_label(&mut self, label: Mpls) -> Result<(), &'static str> {
        match self.tunnel {
            Some(Tunnel::Gre(gre)) if self.inner == Stack::default() => {
                self.tunnel = Some(Tunnel::MplsOverGre(gre, label));
                Ok(())
            }
            _ => (self.open_after_udp(Tunnel::MplsOverUdp(label))).or(Err(
                "one label can be matched, straight after a Udp or Gre header",
            )),
        }
    }

    fn open_after_udp(&mut self, tunnel: Tunnel) -> Result<(), &'static str> {
        let fits = matches!(self.outer.transport, Some(Transport::Udp(_)));
        self.open(tunnel, fits, "put it straight after a Udp header")
    }

    fn open_after_ip(&mut self, tunnel: Tunnel) -> Result<(), &'static str> {
        const GRE: u8 = 47;
        let Stack {
            network, transport, ..
        } = self.outer;
        let fits = transport.is_none() && network.is_some_and(|it| it.admits(GRE));
        self.open(
            tunnel,
            fits,
            "put it straight after an IP header that admits protocol 47",
        )
    }

    fn open(&mut self, tunnel: Tunnel, fits: bool, rule: &'static str) -> Result<(), &'static str> {
        match self.tunnel.replace(tunnel) {
            Some(_) => Err("only one tunnel can be matched"),
            None => fits.then_some(()).ok_or(rule),
        }
    }
}

impl Stack {
    fn push(&mut self, header: Header) -> Result<(), &'static str> {
        const AFTER_IP: &str = "put it straight after an Ipv4 or Ipv6 header";
        let before_ip = self.network.is_none();
        let after = self.network.filter(|_| self.transport.is_none());
        match (header, after) {
            (Header::Ethernet(it), _) if *self == Self::default() => self.ethernet = Some(it),
            (Header::Ethernet(_), _) => return Err("it comes first, or straight after a tunnel's"),
            (Header::Vlan(it), _) if before_ip && self.vlan.is_none() => self.vlan = Some(it),
            (Header::Vlan(it), _) if before_ip && self.second_vlan.is_none() => {
                self.second_vlan = Some(it);
            }
            (Header::Vlan(_), _) => return Err("two tags can be matched, before the IP header"),
            (Header::Ipv4(it), _) if before_ip => self.network = Some(Network::V4(it)),
            (Header::Ipv6(it), _) if before_ip => self.network = Some(Network::V6(it)),
            (Header::Ipv4(_) | Header::Ipv6(_), _) => {
                return Err("a second IP header needs a tunnel's before it");
            }
            (Header::Tcp(it), Some(_)) => self.transport = Some(Transport::Tcp(it)),
            (Header::Udp(it), Some(_)) => self.transport = Some(Transport::Udp(it)),
            (Header::Sctp(_), Some(_)) => self.transport = Some(Transport::Sctp),
            (Header::Esp(it), Some(_)) => self.transport = Some(Transport::Esp(it)),
            (Header::Icmp(it), Some(Network::V4(_))) => self.transport = Some(Transport::Icmp(it)),
            (Header::Icmp(_), _) => return Err("put it straight after an Ipv4 header"),
            (Header::Icmpv6(it), Some(Network::V6(_))) => {
                self.transport = Some(Transport::Icmpv6(it));
            }
            (Header::Icmpv6(_), _) => return Err("put it straight after an Ipv6 header"),
            _ => return Err(AFTER_IP),
        }
        Ok(())
    }
}
