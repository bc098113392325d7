//! The packet buffer's header. DPDK's releases wrap the same fields in different anonymous unions,
//! so it is written out flat here, and checked against the installed header.

use core::ffi::c_void;
use core::mem::offset_of;

use super::*;

/// DPDK's `struct rte_mbuf`, whose documentation applies to every field.
#[repr(C, align(64))]
#[derive(Clone, Copy)]
pub struct rte_mbuf {
    pub buf_addr: *mut c_void,
    pub buf_iova: u64,
    pub data_off: u16,
    pub refcnt: u16,
    pub nb_segs: u16,
    pub port: u16,
    pub ol_flags: u64,
    pub packet_type: u32,
    pub pkt_len: u32,
    pub data_len: u16,
    pub vlan_tci: u16,
    /// The RSS hash (`hash.rss`), then the flow mark (`hash.fdir.hi`).
    pub hash: [u32; 2],
    pub vlan_tci_outer: u16,
    pub buf_len: u16,
    pub pool: *mut rte_mempool,
    pub next: *mut rte_mbuf,
    /// From bit 0: `l2_len` 7 bits, `l3_len` 9, `l4_len` 8, `tso_segsz` 16, `outer_l3_len` 9,
    /// `outer_l2_len` 7.
    pub tx_offload: u64,
    pub shinfo: *mut rte_mbuf_ext_shared_info,
    pub priv_size: u16,
    pub timesync: u16,
    pub dynfield1: [u32; 9],
}

macro_rules! assert_offsets {
    ($($field:ident $offset:ident,)*) => {
        $(const _: () = assert!(
            offset_of!(rte_mbuf, $field) == $offset,
            concat!("this DPDK keeps rte_mbuf's ", stringify!($field), " elsewhere"),
        );)*
    };
}

const _: () = assert!(size_of::<rte_mbuf>() == mbuf_size);
assert_offsets! {
    buf_addr mbuf_buf_addr,
    buf_iova mbuf_buf_iova,
    data_off mbuf_data_off,
    refcnt mbuf_refcnt,
    nb_segs mbuf_nb_segs,
    port mbuf_port,
    ol_flags mbuf_ol_flags,
    packet_type mbuf_packet_type,
    pkt_len mbuf_pkt_len,
    data_len mbuf_data_len,
    vlan_tci mbuf_vlan_tci,
    hash mbuf_hash,
    vlan_tci_outer mbuf_vlan_tci_outer,
    buf_len mbuf_buf_len,
    pool mbuf_pool,
    next mbuf_next,
    tx_offload mbuf_tx_offload,
    shinfo mbuf_shinfo,
    priv_size mbuf_priv_size,
    timesync mbuf_timesync,
    dynfield1 mbuf_dynfield1,
}
