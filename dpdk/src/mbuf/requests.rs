//! Reads what an mbuf asks of the card.

use std::ptr::null_mut;

use dpdk_sys::*;
use pollux_ethdev::TxOffloads;
use pollux_ethdev::crypto::AssociationId;
use pollux_mempool::{TxFlags, TxOffload};

/// What no card does for us. A frame that asks for it would leave incomplete.
const IMPOSSIBLE: u64 = RTE_MBUF_F_TX_OUTER_UDP_CKSUM | RTE_MBUF_F_TX_QINQ;
/// Heeded on every port, as a frame that has one must never leave in the clear.
const PROTECTION: u64 = RTE_MBUF_F_TX_SEC_OFFLOAD | RTE_MBUF_F_TX_MACSEC;
/// The flags that come with header lengths.
const NEED_LENGTHS: u64 = RTE_MBUF_F_TX_TCP_SEG | RTE_MBUF_F_TX_TUNNEL_MASK;
/// A flag that no port allows.
const REFUSED: TxFlags = TxFlags::from_bits_retain(1 << 15);

/// The flags that ask only for checksums.
pub(super) const CHECKSUMS: u64 =
    RTE_MBUF_F_TX_L4_MASK | RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_OUTER_IP_CKSUM;

/// What the `CHECKSUMS` among an mbuf's flags ask for.
#[inline(always)]
pub(super) fn checksums(asked: u64) -> TxFlags {
    // By the value of DPDK's field: none, TCP, SCTP and UDP.
    const TRANSPORTS: u64 = (TxFlags::TCP_CHECKSUM.bits() as u64) << 16
        | (REFUSED.bits() as u64) << 32
        | (TxFlags::UDP_CHECKSUM.bits() as u64) << 48;
    let transport = (asked & RTE_MBUF_F_TX_L4_MASK) / RTE_MBUF_F_TX_TCP_CKSUM;
    let flag = |bit: u64, flag: TxFlags| u16::from(asked & bit != 0) * flag.bits();
    TxFlags::from_bits_retain(
        (TRANSPORTS >> (16 * transport)) as u16
            | flag(RTE_MBUF_F_TX_IP_CKSUM, TxFlags::IP_CHECKSUM)
            | flag(RTE_MBUF_F_TX_OUTER_IP_CKSUM, TxFlags::OUTER_IP_CHECKSUM),
    )
}

/// The flags that a port heeds. As with other drivers, one for an offload that is off is ignored,
/// except segmentation: such a packet is dropped and counted, as it could not be sent whole. So is
/// one that asks for what the card cannot do.
#[derive(Clone, Copy)]
pub struct Requests {
    pub(super) heeded: u64,
    describes_tunnels: bool,
    no_inline: u64,
    /// The dynamic field's offset, and its flag.
    metadata: (usize, u64),
    /// The same for the time to send at.
    time: (usize, u64),
}

/// The heeded flags of one mbuf, with the fields that they name.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Request {
    flags: u64,
    lengths: u64,
    metadata: u32,
}

impl Requests {
    /// Whether the application has made room for metadata in its mbufs.
    pub fn has_metadata() -> bool {
        // SAFETY: DPDK writes it once, when the application registers the field.
        unsafe { rte_flow_dynf_metadata_mask != 0 }
    }

    /// Finds or makes DPDK's field for an mbuf's security session.
    pub fn session_field() -> Option<usize> {
        // SAFETY: the call takes no pointer.
        #[cfg(dpdk_has_crypto)]
        return usize::try_from(unsafe { rte_security_dynfield_register() }).ok();
        #[cfg(not(dpdk_has_crypto))]
        None
    }

    /// Finds or makes DPDK's field and flag for the time to send at.
    pub fn time_field() -> Option<(usize, u64)> {
        let (mut offset, mut flag) = (0, 0);
        // SAFETY: it writes only through its two arguments.
        let code = unsafe { rte_mbuf_dyn_tx_timestamp_register(&mut offset, &mut flag) };
        (code == 0).then_some((offset as usize, flag))
    }

    /// # Safety
    ///
    /// The request was read from this mbuf.
    #[inline(always)]
    pub(super) unsafe fn send_time(&self, request: &Request, mbuf: *const rte_mbuf) -> Option<u64> {
        // SAFETY: the flag is heeded only once its field exists.
        (request.flags & self.time.1 != 0)
            .then(|| unsafe { mbuf.byte_add(self.time.0).cast::<u64>().read() })
    }

    pub fn new(offloads: TxOffloads) -> Self {
        let tunnels =
            TxOffloads::TUNNEL_CHECKSUM | TxOffloads::TUNNEL_TSO | TxOffloads::DESCRIBED_TUNNELS;
        let only_with = |any, flags| if offloads.intersects(any) { flags } else { 0 };
        let checksums = RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_L4_MASK | RTE_MBUF_F_TX_TUNNEL_MASK;
        // SAFETY: the name is a C string, and DPDK has finished writing the two variables.
        let (no_inline, offset, metadata) = unsafe {
            let bit = rte_mbuf_dynflag_lookup(c"mlx5_fine_granularity_inline".as_ptr(), null_mut());
            let flag = if bit < 0 { 0 } else { 1 << bit };
            (
                flag,
                rte_flow_dynf_metadata_offs,
                rte_flow_dynf_metadata_mask,
            )
        };
        // The low half of a session's word is its association's id.
        let (offset, metadata) = match offloads
            .contains(TxOffloads::IPSEC)
            .then(Self::session_field)
        {
            Some(Some(offset)) => (offset, RTE_MBUF_F_TX_SEC_OFFLOAD),
            _ => (offset as usize, only_with(TxOffloads::METADATA, metadata)),
        };
        let time = offloads
            .contains(TxOffloads::SCHEDULE)
            .then(Self::time_field)
            .flatten()
            .unwrap_or_default();
        Self {
            time,
            heeded: only_with(tunnels | TxOffloads::CHECKSUM | TxOffloads::TSO, checksums)
                | only_with(tunnels, RTE_MBUF_F_TX_OUTER_IP_CKSUM)
                | only_with(TxOffloads::VLAN_INSERT, RTE_MBUF_F_TX_VLAN)
                | RTE_MBUF_F_TX_TCP_SEG
                | IMPOSSIBLE
                | PROTECTION
                | no_inline
                | time.1
                | metadata,
            describes_tunnels: offloads.contains(TxOffloads::DESCRIBED_TUNNELS),
            no_inline,
            metadata: (offset, metadata),
        }
    }

    /// The mbuf's second cache line is read only if its flags need it.
    ///
    /// # Safety
    ///
    /// `mbuf` is the head of a packet.
    #[inline(always)]
    pub(super) unsafe fn read(&self, mbuf: *const rte_mbuf) -> Request {
        let mut request = Request::default();
        // SAFETY: the mbuf is live, and the metadata flag is heeded only once its field exists.
        unsafe {
            request.flags = (*mbuf).ol_flags & self.heeded;
            if request.flags & NEED_LENGTHS != 0 {
                request.lengths = (*mbuf).tx_offload;
            }
            if request.flags & self.metadata.1 != 0 {
                request.metadata = mbuf.byte_add(self.metadata.0).cast::<u32>().read();
            }
        }
        request
    }

    /// Whether an mbuf with the flags of this request has its fields too.
    ///
    /// # Safety
    ///
    /// The mbuf is live.
    #[inline(always)]
    pub(super) unsafe fn has_fields_of(&self, like: &Request, mbuf: *const rte_mbuf) -> bool {
        // SAFETY: the mbuf is live.
        unsafe {
            (like.flags & NEED_LENGTHS == 0 || (*mbuf).tx_offload == like.lengths)
                && (like.flags & self.metadata.1 == 0
                    || self.metadata_of(like, mbuf) == like.metadata)
        }
    }

    /// What `spell_out` would give as an mbuf's metadata, if it had the flags of this request.
    ///
    /// # Safety
    ///
    /// The mbuf is live.
    #[inline(always)]
    pub(super) unsafe fn metadata_of(&self, like: &Request, mbuf: *const rte_mbuf) -> u32 {
        match like.flags & self.metadata.1 {
            0 => self.spell_out(like).metadata,
            // SAFETY: the flag is heeded only once its field exists.
            _ => unsafe { mbuf.byte_add(self.metadata.0).cast::<u32>().read() },
        }
    }

    /// Whether it is more than its flags.
    #[inline(always)]
    pub(super) fn has_fields(&self, request: &Request) -> bool {
        request.flags & (NEED_LENGTHS | self.metadata.1) != 0
    }

    #[inline(always)]
    pub(super) fn spell_out(&self, request: &Request) -> TxOffload {
        let (asked, mut offload) = (request.flags, TxOffload::new());
        if asked == 0 {
            return offload;
        }
        let flags = &mut offload.flags;
        *flags = checksums(asked);
        flags.set(TxFlags::SEGMENT, asked & RTE_MBUF_F_TX_TCP_SEG != 0);
        flags.set(TxFlags::VLAN, asked & RTE_MBUF_F_TX_VLAN != 0);
        flags.set(TxFlags::NO_INLINE, asked & self.no_inline != 0);
        flags.set(TxFlags::PROTECT, asked & PROTECTION != 0);
        let metadata = match asked & PROTECTION {
            RTE_MBUF_F_TX_MACSEC => AssociationId::BY_PATTERN.to_bits(),
            _ => request.metadata,
        };
        *flags |= if asked & IMPOSSIBLE == 0 && asked & PROTECTION != PROTECTION {
            TxFlags::empty()
        } else {
            REFUSED
        };
        *flags |= match asked & RTE_MBUF_F_TX_TUNNEL_MASK {
            0 => TxFlags::empty(),
            RTE_MBUF_F_TX_TUNNEL_UDP if self.describes_tunnels => TxFlags::UDP_TUNNEL,
            RTE_MBUF_F_TX_TUNNEL_IP if self.describes_tunnels => TxFlags::IP_TUNNEL,
            _ => TxFlags::TUNNEL,
        };
        let field = |from: u32, bits: u32| (request.lengths >> from & ((1 << bits) - 1)) as u16;
        offload.segment_size = field(24, 16);
        offload
            .headers(field(0, 7), field(7, 9), field(16, 8))
            .outer_headers(field(49, 7), field(40, 9))
            .metadata(metadata)
    }
}
