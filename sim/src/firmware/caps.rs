//! QUERY_HCA_CAP: what a model can do, in the pages that firmware gives.

use super::Status::BadParameter;
use super::commands::commands;
use super::field::{fields, page};
use super::{Command, Host, Kind, Verdict, crypto, flow, hairpin, header, pacing, users};
use crate::Model;
use crate::card::caps::{self, Caps, MultiPacket};

commands! {
    pub(super) fn find;
    QUERY_HCA_CAP = 0x100, query_hca_cap, 16;
    ACCESS_REGISTER_USER = 0xb0c, access_register_user, 16;
}

fields! { OTHER_FUNCTION = 0x40:1, REGISTER = 0x50:16, TIME_STAMP_MODE = 0x80:2 }

pub(super) const LOG_MAX_EQ_ENTRIES: u32 = 22;
pub(super) const LOG_MAX_SRQ_DEPTH: u32 = 15;
/// How many unicast addresses, multicast addresses and VLANs a vport can list.
pub(super) const LOG_VPORT_LISTS: [u32; 3] = [7, 11, 12];

const GENERAL: u32 = 0;
const CURRENT: u32 = 1;
const ETHERNET: u32 = 1;
const FLOW_TABLES: u32 = 7;
const QOS: u32 = 0xc;
const IPSEC: u32 = 0x15;
const CRYPTO: u32 = 0x1a;
const MACSEC: u32 = 0x1f;
const GENERAL_2: u32 = 0x20;

pub(super) fn general(page: &mut [u8], caps: Caps, function: usize) {
    let (most, depth) = (Kind::LOG_MOST, caps::MAX_QUEUE_DEPTH.ilog2());
    let strides = caps.min_log_strides.is_some();
    let with_devx = |value: u32| if caps.devx { value } else { 0 };
    let hairpin = |value: u32| if caps.hairpin { value } else { 0 };
    let log_hairpin_bytes = *caps::LOG_HAIRPIN_BYTES.end();
    // 2 is for both the free-running timer and real time.
    let stamps = 2 * u32::from(caps.real_time);
    flow::caps::general(page, caps);
    crypto::general(page, caps);
    page! { page;
        hca_cap_2 0x20:1 = true,
        vhca_id 0x30:16 = function as u32,
        log_max_srq_sz 0x80:8 = LOG_MAX_SRQ_DEPTH,
        log_max_qp_sz 0x88:8 = depth,
        log_max_qp 0x9b:5 = 18u32,
        wqe_index_ignore_cap 0x99:1 = caps.clock_queue,
        access_register_user 0xd2:1 = has_mtutc(caps),
        non_wire_sq 0x120:1 = caps.clock_queue,
        log_max_static_sq_wq 0x133:5 = caps.clock_queue,
        rq_delay_drop 0x185:1 = caps.delay_drop,
        cd 0x22c:1 = caps.clock_queue,
        mem_rq_rmp 0x382:1 = caps.shared_rings,
        hairpin 0x3c0:1 = caps.hairpin,
        log_max_hairpin_queues 0x3c3:5 = hairpin(most),
        log_max_hairpin_wq_data_sz 0x3cb:5 = hairpin(log_hairpin_bytes),
        log_max_hairpin_num_packets 0x3d3:5 = hairpin(log_hairpin_bytes - hairpin::LOG_STRIDE),
        log_min_hairpin_wq_data_sz 0x3e3:5 = hairpin(*caps::LOG_HAIRPIN_BYTES.start()),
        sq_ts_format 0x440:2 = stamps,
        rq_ts_format 0x442:2 = stamps,
        wait_on_time 0x68c:1 = caps.wait_on_time,
        log_max_cq_sz 0xc8:8 = caps::MAX_CQ_ENTRIES.ilog2(),
        log_max_cq 0xdb:5 = most,
        log_max_eq_sz 0xe0:8 = LOG_MAX_EQ_ENTRIES,
        log_max_mkey 0xea:6 = most,
        log_max_eq 0xfc:4 = 7u32,
        log_max_mrw_sz 0x109:7 = 64u32,
        umr_extended_translation_offset 0x118:1 = true,
        end_pad 0x160:1 = true,
        cache_line_128byte 0x164:1 = caps.wide_completions,
        vport_counters 0x181:1 = true,
        modify_rq_counter_set_id 0x184:1 = true,
        max_qp_cnt 0x186:10 = 255u32,
        vport_group_manager 0x1a0:1 = !caps.virtual_function,
        eth_virt 0x1a3:1 = true,
        nic_flow_table 0x1a6:1 = true,
        mcam_reg 0x1a9:1 = true,
        pcam_reg 0x1aa:1 = true,
        port_type 0x1b6:2 = 1u32,
        num_ports 0x1b8:8 = 1u32,
        log_max_msg 0x1c3:5 = 30u32,
        general_notification_event 0x1d2:1 = caps.delay_drop,
        cqe_version 0x1fc:4 = 1u32,
        striding_rq 0x201:1 = strides,
        qos 0x21b:1 = caps.rate_limit,
        eth_net_offloads 0x21c:1 = true,
        cq_oi 0x220:1 = true,
        cq_moderation 0x222:1 = true,
        block_lb_mc 0x228:1 = true,
        // Linux 6.1 insists on it.
        xrc 0x23c:1 = true,
        uar_sz 0x24a:6 = 5u32,
        log_pg_sz 0x258:8 = super::memory::LOG_PAGE,
        bf 0x260:1 = true,
        log_bf_reg_size 0x26b:5 = crate::card::uar::SEND_REGISTER_BYTES.ilog2(),
        max_wqe_sz_sq 0x290:16 = caps::MAX_SEND_WQE_BYTES,
        max_wqe_sz_rq 0x2b0:16 = caps::MAX_RECEIVE_WQE_BYTES,
        log_max_transport_domain 0x323:5 = most,
        log_max_pd 0x32b:5 = most,
        log_max_rq 0x363:5 = most,
        log_max_sq 0x36b:5 = most,
        log_max_tir 0x373:5 = most,
        log_max_tis 0x37b:5 = most,
        log_max_rqt 0x38b:5 = most,
        log_max_rqt_size 0x393:5 = caps::MAX_TABLE_SIZE.ilog2(),
        ext_stride_num_range 0x3a0:1 = caps.min_log_strides.is_some_and(|it| it < 9),
        log_max_stride_sz_rq 0x3a3:5 = caps::MAX_RECEIVE_WQE_BYTES.ilog2(),
        log_min_stride_sz_rq 0x3ab:5 = 4u32,
        log_max_wq_sz 0x3db:5 = depth,
        disable_local_lb_uc 0x3e1:1 = true,
        disable_local_lb_mc 0x3e2:1 = true,
        log_max_vlan_list 0x3eb:5 = LOG_VPORT_LISTS[2],
        log_max_current_mc_list 0x3f3:5 = LOG_VPORT_LISTS[1],
        log_max_current_uc_list 0x3fb:5 = LOG_VPORT_LISTS[0],
        log_max_uctx 0x463:5 = with_devx(15),
        log_max_umem 0x46b:5 = with_devx(most),
        device_frequency_mhz 0x4c0:32 = (caps.clock_khz / 1000) as u32,
        device_frequency_khz 0x4e0:32 = caps.clock_khz as u32,
        enhanced_cqe_compression 0x5b0:1 = caps.newer_compression,
        mini_cqe_resp_l3_l4_tag 0x5b9:1 = caps.newer_compression,
        mini_cqe_resp_flow_tag 0x5ba:1 = caps.newer_compression,
        mini_cqe_resp_stride_index 0x5bc:1 = strides,
        cqe_128_always 0x5bd:1 = caps.wide_completions,
        cqe_compression_128 0x5be:1 = caps.wide_completions,
        cqe_compression 0x5bf:1 = true,
        cqe_compression_max_num 0x5d0:16 = caps::LONGEST_RUN,
        uctx_cap 0x6a0:32 = with_devx(users::RAW_TX),
    }
}

fn has_mtutc(caps: Caps) -> bool {
    matches!(caps.model, Model::Cx6Dx | Model::Cx7)
}

fn general_2(page: &mut [u8], caps: Caps) {
    let least = caps.min_log_strides.map(|_| caps::LOG_LEAST_STRIDING_BYTES);
    page! { page; log_min_stride_wqe_sz 0xc3:5 = least.unwrap_or(0), }
}

/// Always L2, as the vport's context says, or never.
fn inline_mode(caps: Caps) -> u32 {
    match (caps.model, caps.inline_l2) {
        (Model::Cx4, true) => 0,
        (Model::Cx4Lx, _) | (_, true) => 1,
        (_, false) => 2,
    }
}

fn ethernet(page: &mut [u8], caps: Caps) {
    flow::caps::tunnels(page, caps);
    page! { page;
        csum_cap 0x0:1 = true,
        vlan_cap 0x1:1 = true,
        lro_cap 0x2:1 = caps.lro,
        lro_psh_flag 0x3:1 = caps.lro,
        lro_min_mss_size 0x50:16 = caps::LRO_MIN_MSS as u32,
        lro_timer_supported_period_0 0x180:32 = caps::LRO_TIMEOUTS[0],
        lro_timer_supported_period_1 0x1a0:32 = caps::LRO_TIMEOUTS[1],
        lro_timer_supported_period_2 0x1c0:32 = caps::LRO_TIMEOUTS[2],
        lro_timer_supported_period_3 0x1e0:32 = caps::LRO_TIMEOUTS[3],
        wqe_vlan_insert 0x7:1 = caps.inserts_vlan,
        self_lb_en_modifiable 0x8:1 = true,
        max_lso_cap 0xb:5 = caps::MAX_TSO_BYTES.ilog2(),
        multi_pkt_send_wqe 0x10:2 = caps.multi_packet != MultiPacket::None,
        wqe_inline_mode 0x12:2 = inline_mode(caps),
        rss_ind_tbl_cap 0x14:4 = caps::MAX_TABLE_SIZE.ilog2(),
        scatter_fcs 0x19:1 = true,
        enhanced_multi_pkt_send_wqe 0x1a:1 = caps.multi_packet == MultiPacket::Enhanced,
        tunnel_stateless_gre 0x1e:1 = true,
        tunnel_stateless_vxlan 0x1f:1 = true,
        swp 0x20:1 = caps.software_parser,
        swp_csum 0x21:1 = caps.software_parser,
        swp_lso 0x22:1 = caps.software_parser,
        insert_trailer 0x2a:1 = caps.crypto,
    }
}

fn qos(page: &mut [u8], caps: Caps) {
    page! { page;
        packet_pacing 0x0:1 = true,
        packet_pacing_uid 0xb:1 = true,
        wqe_rate_pp 0x20:1 = caps.clock_queue,
        packet_pacing_max_rate 0x40:32 = *caps::RATE_LIMITS.end(),
        packet_pacing_min_rate 0x60:32 = *caps::RATE_LIMITS.start(),
        packet_pacing_rate_table_size 0x90:16 = pacing::INDICES.end,
    }
}

impl<H: Host> Command<'_, H> {
    /// A user may read MTUTC, which says whether the real-time clock is on.
    fn access_register_user(&mut self) -> Verdict {
        const READ_MTUTC: (u32, u32) = (1, 0x9055);
        let is_known = (self.get(header::OP_MOD), self.get(REGISTER)) == READ_MTUTC;
        BadParameter.unless(
            is_known && has_mtutc(self.caps()),
            "a user has no such access to that register",
        )?;
        self.reply(TIME_STAMP_MODE, self.caps().real_time);
        Ok(())
    }

    /// The lowest bit of `op_mod` asks for the current values or the greatest. Few can differ.
    fn query_hca_cap(&mut self) -> Verdict {
        self.forbid(&[OTHER_FUNCTION], "it asks about another function")?;
        let (caps, kind) = (self.caps(), self.get(header::OP_MOD) >> 1);
        self.note(format!("page={kind:#x}"));
        let page = self.output.get_mut(header::BYTES..).unwrap_or_default();
        match kind {
            GENERAL => general(page, caps, self.function),
            GENERAL_2 => general_2(page, caps),
            ETHERNET => ethernet(page, caps),
            FLOW_TABLES => flow::caps::flow_tables(page, caps),
            QOS if caps.rate_limit => qos(page, caps),
            IPSEC if caps.crypto => crypto::gcm_page(page, true),
            MACSEC if caps.macsec => crypto::gcm_page(page, false),
            CRYPTO if caps.crypto => crypto::crypto_page(page),
            // The page of a feature that the card lacks is empty.
            _ if kind < GENERAL_2 => {}
            _ => return Err(BadParameter.because("there is no such page of capabilities")),
        }
        if header::OP_MOD.get(self.input) == GENERAL << 1 | CURRENT {
            self.card
                .interrupts
                .firmware(self.function)
                .hca
                .apply_settings(page);
        }
        Ok(())
    }
}
