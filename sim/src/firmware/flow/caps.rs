//! What the capabilities say of steering.

use super::{LOG_MAX_TABLE_SIZE, MAX_LEVEL, counter, edit};
use crate::card::caps::{Caps, Model};
use crate::card::steering::fields::{Field as Matched, *};
use crate::card::steering::{Direction, LOG_MAX_LIST};
use crate::firmware::field::{Field, page};
use crate::firmware::{Kind, crypto};
use crate::frame::FlexParser;

/// Bits of `flow_table_fields_supported`, each with a field that it stands for. Those of the inner
/// headers lie 32 further on.
const HEADER_BITS: &[(&[usize], Matched)] = &[
    (&[0x00], DMAC),
    (&[0x01], SMAC),
    (&[0x02], ETHERTYPE),
    (&[0x03], IP_VERSION),
    (&[0x04, 0x05, 0x06], FIRST_TCI),
    (&[0x07], TTL),
    (&[0x0c], SOURCE_LOW),
    (&[0x0d], DESTINATION_LOW),
    (&[0x0e], FRAG),
    (&[0x0f], IP_PROTOCOL),
    (&[0x10, 0x11], TRAFFIC_CLASS),
    (&[0x12], UDP_SPORT),
    (&[0x13], UDP_DPORT),
    (&[0x14], TCP_SPORT),
    (&[0x15], TCP_DPORT),
    (&[0x16], TCP_FLAGS),
];
const OTHER_BITS: &[(&[usize], Matched)] = &[
    (&[0x08, 0x09, 0x0a], OUTER_SECOND_TCI),
    (&[0x0b], OUTER_FLOW_LABEL),
    (&[0x17], GRE_PROTOCOL),
    (&[0x18], GRE_KEY),
    (&[0x19], VXLAN_VNI),
    (&[0x1a], GENEVE_VNI),
    (&[0x1b], GENEVE_OAM),
    (&[0x1c], GENEVE_PROTOCOL),
    (&[0x1d], GENEVE_OPTION_WORDS),
    (&[0x1f], SOURCE_PORT),
    (&[0x28, 0x29, 0x2a], INNER_SECOND_TCI),
    (&[0x2b], INNER_FLOW_LABEL),
    (&[0x3f], METADATA_A),
    (&[0x45, 0x46, 0x47, 0x48], MPLS_OVER_UDP),
    (&[0x49, 0x4a, 0x4b, 0x4c], MPLS_OVER_GRE),
    (&[0x57], ESP_SPI),
    (&[0x58], TTL.inner()),
    (&[0x59], TTL),
    (&[0x5b], SVLAN_TAG.inner()),
    (&[0x5c], INNER_SECOND_SVLAN_TAG),
    (&[0x5d], SVLAN_TAG),
    (&[0x5e], OUTER_SECOND_SVLAN_TAG),
    (&[0x5f], SOURCE_SQN),
    (
        &[0x78, 0x79, 0x7a, 0x7b, 0x7c, 0x7d, 0x7e, 0x7f],
        register_c(0),
    ),
];

/// The part of the general page.
pub(in crate::firmware) fn general(page: &mut [u8], caps: Caps) {
    let most = counter::MOST - 1;
    page! { page;
        max_flow_counter_31_16 0x2c0:16 = most >> 16,
        flow_counter_bulk_alloc 0x310:8 = if caps.counter_bulks { u8::MAX } else { 0 },
        log_max_flow_counter_bulk 0x348:8 = counter::LOG_MOST_QUERIED,
        max_flow_counter_15_0 0x350:16 = most,
        flow_counters_dump 0x361:1 = caps.counter_bulks,
        flex_parser_protocols 0x540:32 = caps.flex_parser.0,
    }
}

/// The part of the Ethernet page.
pub(in crate::firmware) fn tunnels(page: &mut [u8], caps: Caps) {
    let has = |protocol| caps.flex_parser.has(protocol);
    page! { page;
        tunnel_stateless_mpls_over_gre 0x26:1 = has(FlexParser::MPLS),
        tunnel_stateless_mpls_over_udp 0x25:1 = has(FlexParser::MPLS),
        tunnel_stateless_gtp 0x2b:1 = has(FlexParser::GTPU),
        tunnel_stateless_geneve_rx 0x3f:1 = has(FlexParser::GENEVE),
    }
}

pub(in crate::firmware) fn flow_tables(page: &mut [u8], caps: Caps) {
    page! { page; nic_rx_multi_path_tirs 0x0:1 = true, }
    if caps.edits_frames {
        page! { page;
            encap_general_header 0x20:1 = true,
            log_max_packet_reformat_context 0x2b:5 = Kind::LOG_MOST,
            max_encap_header_size 0x36:10 = edit::LONGEST_ENCAP as u32,
        }
    }
    for (direction, start) in [(Direction::Rx, 0x200), (Direction::Tx, 0x800)] {
        let properties = page.get_mut(start / 8..).unwrap_or_default();
        table_type(properties, caps, direction);
    }
}

/// Whether an entry may lead to a table on any level. Linux warns of a card that says no.
pub(super) fn ignores_levels(caps: Caps) -> bool {
    !matches!(caps.model, Model::Cx4 | Model::Cx4Lx)
}

fn edits(page: &mut [u8], direction: Direction) {
    let (rx, tx) = (direction == Direction::Rx, direction == Direction::Tx);
    page! { page;
        reformat 0x7:1 = true,
        decap 0x8:1 = rx,
        pop_vlan 0xa:1 = rx,
        push_vlan 0xb:1 = tx,
        pop_vlan_2 0xd:1 = rx,
        push_vlan_2 0xe:1 = tx,
        reformat_and_vlan_action 0xf:1 = true,
        modify_and_vlan_action 0x10:1 = true,
        reformat_l3_tunnel_to_l2 0x12:1 = rx,
        reformat_l2_to_l3_tunnel 0x13:1 = tx,
        reformat_and_modify_action 0x14:1 = true,
        reformat_and_fwd_to_table 0x19:1 = true,
        log_max_modify_header_context 0x28:8 = Kind::LOG_MOST,
        max_modify_header_actions 0x30:8 = edit::MOST_REWRITES as u32,
        metadata_reg_b_width 0x50:8 = u32::from(rx) * 32,
        metadata_reg_a_width 0x58:8 = u32::from(tx) * 32,
    }
}

fn table_type(page: &mut [u8], caps: Caps, direction: Direction) {
    page! { page;
        ft_support 0x0:1 = true,
        flow_tag 0x1:1 = direction == Direction::Rx,
        flow_counter 0x2:1 = true,
        flow_modify_en 0x3:1 = true,
        modify_root 0x4:1 = true,
        identified_miss_table_mode 0x5:1 = true,
        flow_table_modify 0x6:1 = true,
        ignore_flow_level 0x15:1 = ignores_levels(caps),
        log_max_ft_size 0x22:6 = LOG_MAX_TABLE_SIZE,
        max_ft_level 0x38:8 = MAX_LEVEL,
        log_max_ft_num 0x78:8 = Kind::LOG_MOST,
        log_max_flow_counter 0x90:8 = LOG_MAX_LIST,
        log_max_destination 0x98:8 = LOG_MAX_LIST,
        log_max_flow 0xb8:8 = LOG_MAX_TABLE_SIZE,
    }
    if caps.edits_frames {
        edits(page, direction);
    }
    crypto::table_type(page, caps, direction);
    let implemented = MatchParam::implemented(&caps, direction);
    let mut advertise = |bits: &[usize], offset: usize, field| {
        // What the card matches at all, it matches under any mask.
        for (bit, support) in bits.iter().flat_map(|bit| [(bit, 0x100), (bit, 0x180)]) {
            Field::new(support + offset + bit, 1).set(page, implemented.get(field) != 0);
        }
    };
    for &(bits, field) in HEADER_BITS {
        advertise(bits, 0, field);
        advertise(bits, 0x20, field.inner());
    }
    for &(bits, field) in OTHER_BITS {
        advertise(bits, 0, field);
    }
}
