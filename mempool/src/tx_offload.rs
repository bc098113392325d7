//! What a packet asks of the card that sends it.

bitflags::bitflags! {
    /// The work asked for, and what the card needs to know of the headers to do it.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
    pub struct TxFlags: u16 {
        /// Fill in the IPv4 header checksum; in a tunnel, the inner one.
        const IP_CHECKSUM = 1 << 0;
        /// Fill in the TCP checksum.
        const TCP_CHECKSUM = 1 << 1;
        /// Fill in the UDP checksum; in a tunnel, the inner one.
        const UDP_CHECKSUM = 1 << 2;
        /// Fill in a tunnel's outer IPv4 header checksum.
        const OUTER_IP_CHECKSUM = 1 << 3;
        /// Cut the TCP payload into segments. See [`TxOffload::segment`].
        const SEGMENT = 1 << 4;
        /// Insert a VLAN tag. See [`TxOffload::vlan`].
        const VLAN = 1 << 5;
        /// The frame is in a tunnel. GRE, and VXLAN on port 4789, the card parses. For any other
        /// the header lengths must lead to the inner IP header, and ConnectX-4 cannot do it.
        const TUNNEL = 1 << 6;
        /// The frame is in another tunnel over UDP, such as Geneve, which the header lengths describe.
        const UDP_TUNNEL = 1 << 7;
        /// The frame is in some other tunnel over IP, which the header lengths describe.
        const IP_TUNNEL = 1 << 8;
        /// The inner header is IPv6. It may be left out: the driver goes by the frame.
        const IPV6 = 1 << 9;
        /// The outer header is IPv6. It may be left out too.
        const OUTER_IPV6 = 1 << 10;
        /// Do not copy this frame into its descriptor, beyond what the card demands.
        const NO_INLINE = 1 << 11;
        /// Leave only encrypted, by the association that the metadata names. An association's
        /// `protect` sets this.
        const PROTECT = 1 << 12;
        /// Add ESP's trailer to each frame, after the work on what ESP carries. `protect` sets this too.
        const ESP_TRAILER = 1 << 13;
    }
}

/// A packet's requests to the card.
///
/// Checksums need only their flags. Segmentation and described tunnels need the header lengths.
/// The port must have been configured to allow each request, or the packet is rejected. So is one
/// whose lengths, where they are needed, are not those of its frame.
///
/// ```
/// use pollux_mempool::{TxFlags, TxOffload};
///
/// let checksums = TxOffload::new().with(TxFlags::IP_CHECKSUM | TxFlags::TCP_CHECKSUM);
/// let segmented = checksums.headers(14, 20, 20).segment(1460);
/// assert!(segmented.flags.contains(TxFlags::SEGMENT));
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use]
pub struct TxOffload {
    /// The work asked for.
    pub flags: TxFlags,
    /// The bytes before the IP header. In a tunnel, from the end of the outer IP header.
    pub l2_len: u16,
    /// The bytes of the IP header.
    pub l3_len: u16,
    /// The bytes of the TCP header.
    pub l4_len: u16,
    /// In a tunnel, the bytes before the outer IP header.
    pub outer_l2_len: u16,
    /// In a tunnel, the bytes of the outer IP header.
    pub outer_l3_len: u16,
    /// The payload bytes of each segment.
    pub segment_size: u16,
    /// The tag control field to insert.
    pub vlan_tci: u16,
    /// A value for the card's steering to match. It does not go on the wire.
    pub metadata: u32,
}

impl TxOffload {
    /// Asks for nothing.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds flags.
    #[inline]
    pub fn with(self, flags: TxFlags) -> Self {
        Self {
            flags: self.flags | flags,
            ..self
        }
    }

    /// Gives the header lengths; in a tunnel, the inner ones.
    #[inline]
    pub fn headers(self, l2_len: u16, l3_len: u16, l4_len: u16) -> Self {
        Self {
            l2_len,
            l3_len,
            l4_len,
            ..self
        }
    }

    /// Gives a tunnel's outer header lengths.
    #[inline]
    pub fn outer_headers(self, outer_l2_len: u16, outer_l3_len: u16) -> Self {
        Self {
            outer_l2_len,
            outer_l3_len,
            ..self
        }
    }

    /// Asks for TCP segments of `segment_size` payload bytes, each with its TCP and IPv4 checksums.
    /// A tunnel's own UDP checksum must be zero, and GRE may have no checksum or sequence number.
    #[inline]
    pub fn segment(self, segment_size: u16) -> Self {
        Self {
            segment_size,
            ..self.with(TxFlags::SEGMENT)
        }
    }

    /// Asks for an 802.1Q tag after the MAC addresses.
    #[inline]
    pub fn vlan(self, vlan_tci: u16) -> Self {
        Self {
            vlan_tci,
            ..self.with(TxFlags::VLAN)
        }
    }

    /// Sets the metadata field.
    #[inline]
    pub fn metadata(self, metadata: u32) -> Self {
        Self { metadata, ..self }
    }
}
