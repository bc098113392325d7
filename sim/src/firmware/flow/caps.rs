//! What the capabilities say of steering.

use super::{LOG_MAX_TABLE_SIZE, MAX_LEVEL, counter};
use crate::card::caps::{Caps, Model};
use crate::card::steering::fields::{self as matched, Field as Matched, *};
use crate::card::steering::{Direction, LOG_MAX_LIST};
use crate::firmware::Kind;
use crate::firmware::caps::page;
use crate::firmware::field::Field;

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
    (&[0x1f], SOURCE_PORT),
    (&[0x28, 0x29, 0x2a], INNER_SECOND_TCI),
    (&[0x2b], INNER_FLOW_LABEL),
    (&[0x57], ESP_SPI),
    (&[0x58], TTL.inner()),
    (&[0x59], TTL),
    (&[0x5b], SVLAN_TAG.inner()),
    (&[0x5c], INNER_SECOND_SVLAN_TAG),
    (&[0x5d], SVLAN_TAG),
    (&[0x5e], OUTER_SECOND_SVLAN_TAG),
    (&[0x5f], SOURCE_SQN),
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
    }
}

pub(in crate::firmware) fn flow_tables(page: &mut [u8], caps: Caps) {
    page! { page; nic_rx_multi_path_tirs 0x0:1 = true, }
    for (direction, start) in [(Direction::Rx, 0x200), (Direction::Tx, 0x800)] {
        let properties = page.get_mut(start / 8..).unwrap_or_default();
        table_type(properties, caps, direction);
    }
}

/// Whether an entry may lead to a table on any level. Linux warns of a card that says no.
pub(super) fn ignores_levels(caps: Caps) -> bool {
    !matches!(caps.model, Model::Cx4 | Model::Cx4Lx)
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
    let implemented = matched::MatchParam::implemented();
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
