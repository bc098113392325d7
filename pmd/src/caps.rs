//! What the device reports, in the terms that the driver decides by.

use std::ops::RangeInclusive;

use pollux_ethdev::Result;
use rdma_core_sys::*;

use crate::devargs::Devargs;
use crate::hw::Context;
use crate::models::{Generation, Model};
use crate::prm::{MiniFormat, MultiPacket};

/// An Ethernet header with one VLAN tag.
const L2_HEADER: u32 = 18;
/// The card's ring indices have 16 bits.
const MAX_RING: u32 = 1 << 15;
/// A macro in verbs.h, too wide for its enum.
const DEVICE_END_PADDING: u64 = 1 << 36;

/// The shapes that a striding queue may have.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StridingLimits {
    /// Log2 of the bytes in a stride.
    pub log_stride_size: RangeInclusive<u32>,
    /// Log2 of the strides in a buffer.
    pub log_strides: RangeInclusive<u32>,
    /// Log2 of the smallest buffer. Verbs cannot read it, so this is what DPDK assumes.
    pub log_min_buffer: u32,
}

/// The abilities and limits of a device.
#[derive(Debug, Clone)]
pub struct Caps {
    /// The firmware version.
    pub firmware: String,
    /// The verbs ports, representors included.
    pub ports: u32,
    /// The most queues of each direction.
    pub max_queues: u32,
    /// The most descriptors in a receive queue, and blocks in a send queue: a power of two.
    pub max_ring: u32,
    /// The largest completion queue.
    pub max_cq_entries: u32,
    /// The most buffers in a receive descriptor.
    pub max_segments: u32,
    /// Checksums, both ways.
    pub checksum: bool,
    /// VLAN stripping.
    pub vlan_strip: bool,
    /// Leaving the FCS in the frame.
    pub keep_fcs: bool,
    /// Padding received frames to the end of a cache line.
    pub end_padding: bool,
    /// The largest TSO payload, or zero.
    pub max_tso: u32,
    /// Parsing both VXLAN and GRE, which one flag offers to applications.
    pub tunnels: bool,
    /// Taking header offsets from the descriptor.
    pub software_parser: bool,
    /// Checksums by those offsets.
    pub software_parser_checksum: bool,
    /// TSO by those offsets.
    pub software_parser_tso: bool,
    /// The bytes that each send descriptor must hold inline, `txq_inline_min` considered.
    pub min_inline: u32,
    /// What the card offers, whatever `txq_mpw_en` says.
    pub multi_packet: MultiPacket,
    /// The longest compressed run, or zero.
    pub max_compressed_run: u32,
    /// Compression with 128-byte entries.
    pub compress_wide_entries: bool,
    /// Padding of 128-byte entries.
    pub pad_wide_entries: bool,
    /// Striding receive queues.
    pub striding: Option<StridingLimits>,
    /// The largest indirection table.
    pub max_rss_table: u32,
    /// The fields that RSS can hash, as `IBV_RX_HASH_*`.
    pub hash_fields: u64,
    /// The lowest and highest rate limit, in kilobits a second.
    pub rate_limit_kbps: Option<(u32, u32)>,
    /// The frequency of the clock that stamps completions.
    pub clock_khz: Option<u64>,
    mini_formats: u32,
}

impl Caps {
    /// Asks the device.
    pub fn query(context: &Context, model: &Model, devargs: &Devargs) -> Result<Self> {
        let (device, own) = context.attributes()?;
        let basic = &device.orig_attr;
        let for_raw = |types: u32| types & (1 << IBV_QPT_RAW_PACKET) != 0;
        let raw = |capability| device.raw_packet_caps & capability != 0;
        let flag = |flag: u32| own.flags & u64::from(flag) != 0;
        let parser = |ability| {
            let needed = MLX5DV_SW_PARSING | ability;
            own.sw_parsing_caps.sw_parsing_offloads & needed == needed
        };
        let tunnels = MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_VXLAN
            | MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_GRE;
        let (strides, pacing) = (own.striding_rq_caps, device.packet_pacing_caps);
        let firmware = basic.fw_ver.iter().take_while(|&&byte| byte != 0);
        Ok(Self {
            firmware: firmware
                .map(|byte| char::from(byte.to_ne_bytes()[0]))
                .collect(),
            ports: device.phys_port_cnt_ex.max(basic.phys_port_cnt.into()),
            max_queues: basic.max_cq.min(basic.max_qp) as u32,
            max_ring: 1 << (basic.max_qp_wr as u32).clamp(1, MAX_RING).ilog2(),
            max_cq_entries: basic.max_cqe as u32 + 1,
            max_segments: basic.max_sge as u32,
            checksum: device.device_cap_flags_ex & u64::from(IBV_DEVICE_RAW_IP_CSUM) != 0,
            vlan_strip: raw(IBV_RAW_PACKET_CAP_CVLAN_STRIPPING),
            keep_fcs: raw(IBV_RAW_PACKET_CAP_SCATTER_FCS),
            end_padding: device.device_cap_flags_ex & DEVICE_END_PADDING != 0,
            max_tso: if for_raw(device.tso_caps.supported_qpts) {
                device.tso_caps.max_tso
            } else {
                0
            },
            tunnels: own.tunnel_offloads_caps & tunnels == tunnels,
            software_parser: parser(0),
            software_parser_checksum: parser(MLX5DV_SW_PARSING_CSUM),
            software_parser_tso: parser(MLX5DV_SW_PARSING_LSO),
            min_inline: min_inline(model.generation, devargs.txq_inline_min),
            multi_packet: match (
                flag(MLX5DV_CONTEXT_FLAGS_MPW_ALLOWED),
                flag(MLX5DV_CONTEXT_FLAGS_ENHANCED_MPW),
            ) {
                (false, _) => MultiPacket::None,
                (true, false) => MultiPacket::Legacy,
                (true, true) => MultiPacket::Enhanced,
            },
            max_compressed_run: own.cqe_comp_caps.max_num,
            compress_wide_entries: flag(MLX5DV_CONTEXT_FLAGS_CQE_128B_COMP),
            pad_wide_entries: flag(MLX5DV_CONTEXT_FLAGS_CQE_128B_PAD),
            striding: for_raw(strides.supported_qpts).then_some(StridingLimits {
                log_stride_size: strides.min_single_stride_log_num_of_bytes
                    ..=strides.max_single_stride_log_num_of_bytes,
                log_strides: strides.min_single_wqe_log_num_of_strides
                    ..=strides.max_single_wqe_log_num_of_strides,
                log_min_buffer: 14,
            }),
            max_rss_table: device.rss_caps.max_rwq_indirection_table_size,
            hash_fields: device.rss_caps.rx_hash_fields_mask,
            rate_limit_kbps: for_raw(pacing.supported_qpts)
                .then_some((pacing.qp_rate_limit_min.max(1), pacing.qp_rate_limit_max)),
            clock_khz: Some(device.hca_core_clock).filter(|&khz| khz > 0),
            mini_formats: own.cqe_comp_caps.supported_format,
        })
    }

    /// Whether the card compresses completions in this format.
    pub fn compresses(&self, format: MiniFormat) -> bool {
        self.max_compressed_run > 0 && self.mini_formats & crate::hw::format_bit(format) != 0
    }
}

/// Verbs cannot read the card's inline mode, so the generation decides.
fn min_inline(generation: Generation, asked: Option<u32>) -> u32 {
    match (generation, asked) {
        (Generation::ConnectX4, _) => asked.unwrap_or(0).max(L2_HEADER),
        (Generation::ConnectX4Lx, None) => L2_HEADER,
        (_, None | Some(0)) => 0,
        (_, Some(bytes)) => bytes.max(L2_HEADER),
    }
}
