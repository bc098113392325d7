//! Receive-side scaling: spreading flows over queues by a Toeplitz hash.

mod toeplitz;

use std::net::{IpAddr, SocketAddr};

use toeplitz::{Key, LazyTable};

bitflags::bitflags! {
    /// The kinds of packet that are hashed. Others go to the queue in the table's first entry.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
    pub struct RssTypes: u32 {
        /// IPv4, by its addresses.
        const IPV4 = 1 << 0;
        /// TCP over IPv4, by addresses and ports.
        const IPV4_TCP = 1 << 1;
        /// UDP over IPv4, by addresses and ports.
        const IPV4_UDP = 1 << 2;
        /// IPv6, by its addresses.
        const IPV6 = 1 << 3;
        /// TCP over IPv6, by addresses and ports.
        const IPV6_TCP = 1 << 4;
        /// UDP over IPv6, by addresses and ports.
        const IPV6_UDP = 1 << 5;
        /// ESP, by its SPI, and by its addresses if any type of that version of IP is hashed.
        const ESP = 1 << 6;
        /// Of the addresses, hash only the source.
        const SOURCE_ADDRESS_ONLY = 1 << 16;
        /// Of the addresses, hash only the destination.
        const DESTINATION_ADDRESS_ONLY = 1 << 17;
        /// Of the ports, hash only the source.
        const SOURCE_PORT_ONLY = 1 << 18;
        /// Of the ports, hash only the destination.
        const DESTINATION_PORT_ONLY = 1 << 19;
        /// Both versions of IP.
        const IP = Self::IPV4.bits() | Self::IPV6.bits();
        /// TCP over both.
        const TCP = Self::IPV4_TCP.bits() | Self::IPV6_TCP.bits();
        /// UDP over both.
        const UDP = Self::IPV4_UDP.bits() | Self::IPV6_UDP.bits();
    }
}

#[doc(hidden)]
impl RssTypes {
    /// Whether the source address and the destination address are hashed.
    #[inline]
    pub fn addresses(self) -> [bool; 2] {
        self.sides(Self::SOURCE_ADDRESS_ONLY, Self::DESTINATION_ADDRESS_ONLY)
    }

    /// Whether the source port and the destination port are hashed.
    #[inline]
    pub fn ports(self) -> [bool; 2] {
        self.sides(Self::SOURCE_PORT_ONLY, Self::DESTINATION_PORT_ONLY)
    }

    #[inline]
    fn sides(self, source_only: Self, destination_only: Self) -> [bool; 2] {
        match [self.contains(source_only), self.contains(destination_only)] {
            [false, false] => [true, true],
            chosen => chosen,
        }
    }
}

/// How frames are spread over receive queues.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use]
pub struct Rss {
    /// The kinds of packet that are hashed.
    pub types: RssTypes,
    /// The Toeplitz key. If it is empty, the port keeps the one in force.
    pub key: Vec<u8>,
    /// The queue for each value of the hash's low bits. If it is empty, all queues take turns.
    /// A port repeats the entries until their number is a power of two.
    pub table: Vec<u16>,
    /// Whether tunnelled frames are hashed by their inner headers.
    pub inner: bool,
    /// Whether both directions of a flow get the same hash, whatever the key.
    pub symmetric: bool,
    terms: LazyTable,
}

impl Rss {
    /// Spreads IP, TCP and UDP evenly over all queues.
    pub fn new() -> Self {
        Self {
            types: RssTypes::IP | RssTypes::TCP | RssTypes::UDP,
            key: Vec::new(),
            table: Vec::new(),
            inner: false,
            symmetric: false,
            terms: LazyTable::default(),
        }
    }

    /// Hashes nothing, so that every frame goes to the first queue.
    pub fn off() -> Self {
        Self::new().types(RssTypes::empty())
    }

    /// Sets the kinds of packet that are hashed.
    pub fn types(self, types: RssTypes) -> Self {
        Self { types, ..self }
    }

    /// Sets the Toeplitz key.
    pub fn key(self, key: impl Into<Vec<u8>>) -> Self {
        Self {
            key: key.into(),
            terms: LazyTable::default(),
            ..self
        }
    }

    /// Sets the queues that hashes map to.
    pub fn table(self, queues: impl IntoIterator<Item = u16>) -> Self {
        Self {
            table: queues.into_iter().collect(),
            ..self
        }
    }

    /// Hashes tunnelled frames by their inner headers.
    pub fn inner(self, inner: bool) -> Self {
        Self { inner, ..self }
    }

    /// Gives both directions of a flow the same hash. Frames that a filter takes by their multicast or
    /// broadcast address have the ordinary one.
    pub fn symmetric(self, symmetric: bool) -> Self {
        Self { symmetric, ..self }
    }

    /// The hash that the card gives this flow, if it hashes it.
    ///
    /// Call it on the settings in force, from [`Port::rss`](crate::Port::rss).
    #[inline]
    pub fn hash(&self, flow: &FlowTuple) -> Option<u32> {
        let family = match flow.source.ip() {
            IpAddr::V4(_) => RssTypes::IPV4 | RssTypes::IPV4_TCP | RssTypes::IPV4_UDP,
            IpAddr::V6(_) => RssTypes::IPV6 | RssTypes::IPV6_TCP | RssTypes::IPV6_UDP,
        };
        let enabled = self.types & family;
        if self.symmetric || self.types.contains(RssTypes::ESP) {
            return self.hash_unusual(flow, enabled);
        }
        self.hash_usual(flow, enabled)
    }

    #[cold]
    fn hash_unusual(&self, flow: &FlowTuple, enabled: RssTypes) -> Option<u32> {
        let sides = [self.types.addresses(), self.types.ports()];
        let [addresses, ports] = sides.map(|it| self.symmetric && it == [true; 2]);
        if flow.transport != RssTypes::ESP || !self.types.contains(RssTypes::ESP) {
            return self.hash_usual(&flow.folded(addresses, ports), enabled);
        }
        let hashed = sides[0].map(|chosen| chosen && !enabled.is_empty());
        let hash = flow
            .folded(addresses, false)
            .toeplitz(hashed, [true; 2], &self.key[..]);
        (!self.key.is_empty()).then_some(hash)
    }

    #[inline(always)]
    fn hash_usual(&self, flow: &FlowTuple, enabled: RssTypes) -> Option<u32> {
        let with_ports = enabled.intersects(flow.transport);
        if self.key.is_empty() || !(with_ports || enabled.intersects(RssTypes::IP)) {
            return None;
        }
        let ports = self.types.ports().map(|chosen| chosen && with_ports);
        Some(match self.terms.of(&self.key) {
            Some(table) => flow.toeplitz(self.types.addresses(), ports, table),
            None => self.hash_bitwise(flow, ports),
        })
    }

    #[cold]
    fn hash_bitwise(&self, flow: &FlowTuple, ports: [bool; 2]) -> u32 {
        flow.toeplitz(self.types.addresses(), ports, &self.key[..])
    }

    /// The queue that receives this flow, or `None` if the table is empty.
    ///
    /// Call it on the settings in force, from [`Port::rss`](crate::Port::rss).
    #[inline]
    pub fn queue(&self, flow: &FlowTuple) -> Option<u16> {
        let hash = self.hash(flow).unwrap_or(0) as usize;
        let entry = match self.table.len() {
            // As a port's is. A division would cost as much as the hash.
            entries if entries.is_power_of_two() => hash & (entries - 1),
            entries => hash.checked_rem(entries)?,
        };
        self.table.get(entry).copied()
    }
}

impl Default for Rss {
    fn default() -> Self {
        Self::new()
    }
}

/// The fields of a packet that RSS hashes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FlowTuple {
    source: SocketAddr,
    destination: SocketAddr,
    transport: RssTypes,
}

impl FlowTuple {
    /// A TCP flow.
    #[inline]
    pub fn tcp(source: SocketAddr, destination: SocketAddr) -> Self {
        Self {
            source,
            destination,
            transport: RssTypes::TCP,
        }
    }

    /// A UDP flow.
    #[inline]
    pub fn udp(source: SocketAddr, destination: SocketAddr) -> Self {
        Self {
            source,
            destination,
            transport: RssTypes::UDP,
        }
    }

    /// An ESP flow.
    #[inline]
    pub fn esp(source: IpAddr, destination: IpAddr, spi: u32) -> Self {
        Self {
            source: (source, (spi >> 16) as u16).into(),
            destination: (destination, spi as u16).into(),
            transport: RssTypes::ESP,
        }
    }

    /// Any other IP flow, or a fragment.
    #[inline]
    pub fn ip(source: IpAddr, destination: IpAddr) -> Self {
        Self {
            source: (source, 0).into(),
            destination: (destination, 0).into(),
            transport: RssTypes::empty(),
        }
    }

    /// For a symmetric hash, the card takes the OR of a pair and then its XOR.
    fn folded(mut self, addresses: bool, ports: bool) -> Self {
        let (source, destination) = (&mut self.source, &mut self.destination);
        if ports {
            let (a, b) = (source.port(), destination.port());
            source.set_port(a | b);
            destination.set_port(a ^ b);
        }
        let [or, xor]: [IpAddr; 2] = match (source.ip(), destination.ip()) {
            (IpAddr::V4(a), IpAddr::V4(b)) if addresses => {
                [a | b, (a | b) & !(a & b)].map(Into::into)
            }
            (IpAddr::V6(a), IpAddr::V6(b)) if addresses => {
                [a | b, (a | b) & !(a & b)].map(Into::into)
            }
            (a, b) => [a, b],
        };
        source.set_ip(or);
        destination.set_ip(xor);
        self
    }

    /// Hashes the chosen addresses and then the chosen ports, each source first.
    #[inline(always)]
    fn toeplitz(&self, addresses: [bool; 2], ports: [bool; 2], key: &(impl Key + ?Sized)) -> u32 {
        let at = &mut 0;
        let (source, destination) = (&self.source, &self.destination);
        // The usual case, apart, so that its offsets are constants.
        if let (SocketAddr::V4(source), SocketAddr::V4(destination)) = (source, destination)
            && addresses == [true; 2]
            && ports == [true; 2]
        {
            return key.hash(at, source.ip().octets())
                ^ key.hash(at, destination.ip().octets())
                ^ key.hash(at, source.port().to_be_bytes())
                ^ key.hash(at, destination.port().to_be_bytes());
        }
        let mut hash = 0;
        for (end, chosen) in [(source, addresses[0]), (destination, addresses[1])] {
            hash ^= match end {
                SocketAddr::V4(end) if chosen => key.hash(at, end.ip().octets()),
                SocketAddr::V6(end) if chosen => key.hash(at, end.ip().octets()),
                _ => 0,
            };
        }
        for (end, chosen) in [(source, ports[0]), (destination, ports[1])] {
            if chosen {
                hash ^= key.hash(at, end.port().to_be_bytes());
            }
        }
        hash
    }
}
