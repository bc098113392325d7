//! What the libraries report of a device.

use std::sync::LazyLock;

use pollux_ethdev::Result;
use rdma_core_sys::*;

use super::region::RELAXED_ORDERING_IS_SLOW;
use crate::caps::{Caps, StridingLimits};
use crate::hw::context::{Context, text};
use crate::prm::{MiniFormat, MultiPacket};

/// The card's ring indices have 16 bits.
const MAX_RING: u32 = 1 << 15;
/// A macro in verbs.h, too wide for its enum.
const DEVICE_END_PADDING: u64 = 1 << 36;

/// Asks the device. What verbs cannot read has the value that DPDK assumes without DevX.
pub(in crate::hw) fn query_caps(context: &Context) -> Result<Caps> {
    // A burst may be the first to register memory, and must not wait for a file.
    LazyLock::force(&RELAXED_ORDERING_IS_SLOW);
    let (device, own) = context.attributes()?;
    let basic = &device.orig_attr;
    let for_raw = |types: u32| types & (1 << IBV_QPT_RAW_PACKET) != 0;
    let raw = |capability| device.raw_packet_caps & capability != 0;
    let flag = |flag: u32| own.flags & u64::from(flag) != 0;
    let parser = |ability| {
        let needed = MLX5DV_SW_PARSING | ability;
        own.sw_parsing_caps.sw_parsing_offloads & needed == needed
    };
    let tunnels =
        MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_VXLAN | MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_GRE;
    let (strides, pacing) = (own.striding_rq_caps, device.packet_pacing_caps);
    let formats = [
        MiniFormat::Hash,
        MiniFormat::Checksum,
        MiniFormat::StrideIndex,
    ];
    let compression = own.cqe_comp_caps;
    let compresses = |format: &_| {
        compression.max_num > 0 && compression.supported_format & format_bit(*format) != 0
    };
    Ok(Caps {
        firmware: text(&basic.fw_ver),
        ports: device.phys_port_cnt_ex.max(basic.phys_port_cnt.into()),
        max_queues: basic.max_cq.min(basic.max_qp) as u32,
        max_ring: 1 << (basic.max_qp_wr as u32).clamp(1, MAX_RING).ilog2(),
        max_cq_entries: basic.max_cqe as u32 + 1,
        max_segments: basic.max_sge as u32,
        checksum: device.device_cap_flags_ex & u64::from(IBV_DEVICE_RAW_IP_CSUM) != 0,
        vlan_strip: raw(IBV_RAW_PACKET_CAP_CVLAN_STRIPPING),
        keep_fcs: raw(IBV_RAW_PACKET_CAP_SCATTER_FCS),
        end_padding: device.device_cap_flags_ex & DEVICE_END_PADDING != 0,
        max_tso: device.tso_caps.max_tso * u32::from(for_raw(device.tso_caps.supported_qpts)),
        tunnels: own.tunnel_offloads_caps & tunnels == tunnels,
        software_parser: parser(0),
        software_parser_checksum: parser(MLX5DV_SW_PARSING_CSUM),
        software_parser_tso: parser(MLX5DV_SW_PARSING_LSO),
        delay_drop: raw(IBV_RAW_PACKET_CAP_DELAY_DROP),
        lro: false,
        log_max_hairpin_bytes: 0,
        schedules: false,
        real_time: false,
        shared_rx: false,
        min_inline: 0,
        vlan_insert: false,
        multi_packet: match (
            flag(MLX5DV_CONTEXT_FLAGS_MPW_ALLOWED),
            flag(MLX5DV_CONTEXT_FLAGS_ENHANCED_MPW),
        ) {
            (false, _) => MultiPacket::None,
            (true, false) => MultiPacket::Legacy,
            (true, true) => MultiPacket::Enhanced,
        },
        mini_formats: formats.into_iter().filter(compresses).collect(),
        enhanced_compression: false,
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
        inner_hash: device.rss_caps.rx_hash_fields_mask & u64::from(IBV_RX_HASH_INNER) != 0,
        engines: Default::default(),
        flows: Default::default(),
        rate_limit_kbps: for_raw(pacing.supported_qpts)
            .then_some((pacing.qp_rate_limit_min.max(1), pacing.qp_rate_limit_max)),
        clock_khz: Some(device.hca_core_clock).filter(|&khz| khz > 0),
    })
}

/// The library's bit for a format.
pub(super) fn format_bit(format: MiniFormat) -> u32 {
    match format {
        MiniFormat::Hash => MLX5DV_CQE_RES_FORMAT_HASH,
        MiniFormat::Checksum => MLX5DV_CQE_RES_FORMAT_CSUM,
        MiniFormat::StrideIndex => MLX5DV_CQE_RES_FORMAT_CSUM_STRIDX,
        MiniFormat::FlowTag | MiniFormat::Headers => 0,
    }
}
