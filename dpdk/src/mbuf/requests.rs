//! Reads what an mbuf asks of the card.

use std::ptr::null_mut;

use dpdk_sys::*;
use pollux_ethdev::TxOffloads;
use pollux_mempool::{TxFlags, TxOffload};

/// The flags that a port heeds. As with other drivers, one for an offload that is off is ignored,
/// except segmentation: such a packet is dropped and counted, as it could not be sent whole.
#[derive(Clone, Copy)]
pub struct Requests {
    pub(super) heeded: u64,
    describes_tunnels: bool,
    no_inline: u64,
    /// The dynamic field's offset, and its flag.
    metadata: (usize, u64),
}

impl Requests {
    /// Whether the application has made room for metadata in its mbufs.
    pub fn has_metadata() -> bool {
        // SAFETY: DPDK writes it once, when the application registers the field.
        unsafe { rte_flow_dynf_metadata_mask != 0 }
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
        let metadata = only_with(TxOffloads::METADATA, metadata);
        Self {
            heeded: only_with(tunnels | TxOffloads::CHECKSUM | TxOffloads::TSO, checksums)
                | only_with(tunnels, RTE_MBUF_F_TX_OUTER_IP_CKSUM)
                | only_with(TxOffloads::VLAN_INSERT, RTE_MBUF_F_TX_VLAN)
                | RTE_MBUF_F_TX_TCP_SEG
                | no_inline
                | metadata,
            describes_tunnels: offloads.contains(TxOffloads::DESCRIBED_TUNNELS),
            no_inline,
            metadata: (offset as usize, metadata),
        }
    }

    /// The mbuf's second cache line is read only if its flags need it.
    ///
    /// # Safety
    ///
    /// `mbuf` is the head of a packet.
    #[inline(always)]
    pub(super) unsafe fn read(&self, mbuf: *const rte_mbuf) -> TxOffload {
        // SAFETY: the caller's promise.
        let all = unsafe { (*mbuf).ol_flags };
        let (asked, mut offload) = (all & self.heeded, TxOffload::new());
        if asked == 0 {
            return offload;
        }
        let (flags, transport) = (&mut offload.flags, asked & RTE_MBUF_F_TX_L4_MASK);
        flags.set(TxFlags::IP_CHECKSUM, asked & RTE_MBUF_F_TX_IP_CKSUM != 0);
        flags.set(TxFlags::TCP_CHECKSUM, transport == RTE_MBUF_F_TX_TCP_CKSUM);
        flags.set(TxFlags::UDP_CHECKSUM, transport == RTE_MBUF_F_TX_UDP_CKSUM);
        flags.set(
            TxFlags::OUTER_IP_CHECKSUM,
            asked & RTE_MBUF_F_TX_OUTER_IP_CKSUM != 0,
        );
        flags.set(TxFlags::SEGMENT, asked & RTE_MBUF_F_TX_TCP_SEG != 0);
        flags.set(TxFlags::VLAN, asked & RTE_MBUF_F_TX_VLAN != 0);
        flags.set(TxFlags::NO_INLINE, asked & self.no_inline != 0);
        *flags |= match asked & RTE_MBUF_F_TX_TUNNEL_MASK {
            0 => TxFlags::empty(),
            RTE_MBUF_F_TX_TUNNEL_UDP if self.describes_tunnels => TxFlags::UDP_TUNNEL,
            RTE_MBUF_F_TX_TUNNEL_IP if self.describes_tunnels => TxFlags::IP_TUNNEL,
            _ => TxFlags::TUNNEL,
        };
        // SAFETY: the caller's promise; the metadata flag is heeded only once its field exists.
        unsafe {
            if flags.intersects(TxFlags::SEGMENT | TxFlags::UDP_TUNNEL | TxFlags::IP_TUNNEL) {
                flags.set(TxFlags::IPV6, all & RTE_MBUF_F_TX_IPV6 != 0);
                flags.set(TxFlags::OUTER_IPV6, all & RTE_MBUF_F_TX_OUTER_IPV6 != 0);
                let field =
                    |from: u32, bits: u32| ((*mbuf).tx_offload >> from & ((1 << bits) - 1)) as u16;
                offload = offload.headers(field(0, 7), field(7, 9), field(16, 8));
                offload = offload.outer_headers(field(49, 7), field(40, 9));
                offload.segment_size = field(24, 16);
            }
            offload.vlan_tci = (*mbuf).vlan_tci;
            if asked & self.metadata.1 != 0 {
                offload.metadata = mbuf.byte_add(self.metadata.0).cast::<u32>().read();
            }
        }
        offload
    }
}
