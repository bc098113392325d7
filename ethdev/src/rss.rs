//! Receive-side scaling: spreading flows over queues by a Toeplitz hash.

use std::net::{IpAddr, SocketAddr};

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
    pub fn addresses(self) -> [bool; 2] {
        self.sides(Self::SOURCE_ADDRESS_ONLY, Self::DESTINATION_ADDRESS_ONLY)
    }

    /// Whether the source port and the destination port are hashed.
    pub fn ports(self) -> [bool; 2] {
        self.sides(Self::SOURCE_PORT_ONLY, Self::DESTINATION_PORT_ONLY)
    }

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
}

impl Rss {
    /// Spreads IP, TCP and UDP evenly over all queues.
    pub fn new() -> Self {
        Self {
            types: RssTypes::IP | RssTypes::TCP | RssTypes::UDP,
            key: Vec::new(),
            table: Vec::new(),
            inner: false,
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

    /// The hash that the card gives this flow, if it hashes it.
    ///
    /// Call it on the settings in force, from [`Port::rss`](crate::Port::rss).
    pub fn hash(&self, flow: &FlowTuple) -> Option<u32> {
        let family = match flow.source.ip() {
            IpAddr::V4(_) => RssTypes::IPV4 | RssTypes::IPV4_TCP | RssTypes::IPV4_UDP,
            IpAddr::V6(_) => RssTypes::IPV6 | RssTypes::IPV6_TCP | RssTypes::IPV6_UDP,
        };
        let enabled = self.types & family;
        let with_ports = enabled.intersects(flow.transport);
        if self.key.is_empty() || !(with_ports || enabled.intersects(RssTypes::IP)) {
            return None;
        }
        let ends = |chosen: [bool; 2]| {
            let both = [flow.source, flow.destination].into_iter();
            both.zip(chosen)
                .filter_map(|(end, chosen)| chosen.then_some(end))
        };
        let mut input = Vec::with_capacity(36);
        for end in ends(self.types.addresses()) {
            match end.ip() {
                IpAddr::V4(address) => input.extend(address.octets()),
                IpAddr::V6(address) => input.extend(address.octets()),
            }
        }
        if with_ports {
            input.extend(ends(self.types.ports()).flat_map(|end| end.port().to_be_bytes()));
        }
        Some(toeplitz(&self.key, &input))
    }

    /// The queue that receives this flow, or `None` if the table is empty.
    ///
    /// Call it on the settings in force, from [`Port::rss`](crate::Port::rss).
    pub fn queue(&self, flow: &FlowTuple) -> Option<u16> {
        let hash = self.hash(flow).unwrap_or(0) as usize;
        hash.checked_rem(self.table.len())
            .map(|entry| self.table[entry])
    }
}

impl Default for Rss {
    fn default() -> Self {
        Self::new()
    }
}

/// The fields of a packet that RSS hashes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FlowTuple {
    source: SocketAddr,
    destination: SocketAddr,
    transport: RssTypes,
}

impl FlowTuple {
    /// A TCP flow.
    pub fn tcp(source: SocketAddr, destination: SocketAddr) -> Self {
        Self {
            source,
            destination,
            transport: RssTypes::TCP,
        }
    }

    /// A UDP flow.
    pub fn udp(source: SocketAddr, destination: SocketAddr) -> Self {
        Self {
            source,
            destination,
            transport: RssTypes::UDP,
        }
    }

    /// Any other IP flow, or a fragment.
    pub fn ip(source: IpAddr, destination: IpAddr) -> Self {
        Self {
            source: (source, 0).into(),
            destination: (destination, 0).into(),
            transport: RssTypes::empty(),
        }
    }
}

fn toeplitz(key: &[u8], input: &[u8]) -> u32 {
    let key_byte = |index: usize| u64::from(key.get(index).copied().unwrap_or(0));
    let mut hash = 0;
    for (index, byte) in input.iter().enumerate() {
        let window = (index..index + 5).fold(0, |window, at| window << 8 | key_byte(at));
        for bit in (0..8).filter(|bit| byte & (0x80 >> bit) != 0) {
            hash ^= (window >> (8 - bit)) as u32;
        }
    }
    hash
}
