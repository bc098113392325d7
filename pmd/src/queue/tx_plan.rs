//! Chooses the shape of a send queue, and what its WQEs may hold.

use pollux_ethdev::driver::TxCounters;
use pollux_ethdev::{Completions, TxConfig, TxOffloads};
use pollux_mempool::TxFlags;

use crate::caps::Caps;
use crate::datapath::tx::{
    BLUE_FLAME_FRAME, INSIDE, MAX_TSO_HEADER, REQUESTS_PER_LAP, Rules, TAGGED_HEADER, TxSettings,
};
use crate::datapath::{Isa, MAX_SEGMENTS};
use crate::devargs::Devargs;
use crate::device::QueueSetup;
use crate::hw::{CqOptions, SqOptions, SqRole};
use crate::memory::RingLayout;
use crate::prm::{self, DS_SIZE, HEADER_DS, MAX_DS, MultiPacket};

// These trade the card's time against the CPU's, which no simulator can judge. All are DPDK's.
const BUFFERS_PER_COMPLETION: u32 = 32;
const QUEUES_TO_INLINE: u32 = 8;
const INLINE_WHOLE: u32 = 290;
const INLINE_MULTI: u32 = 268;

/// 16 KiB of WQEs.
const CACHED_WQEBBS: u32 = 256;

/// Room for the longest chain, beside the buffers that have asked for no completion yet.
const MIN_DESCRIPTORS: u32 = 64;
const _: () = assert!(MAX_SEGMENTS as u32 + MIN_DESCRIPTORS / 4 <= MIN_DESCRIPTORS);
const MOST_WHOLE: usize = prm::inline_header_room(0);
const MOST_MULTI: usize = (MAX_DS - HEADER_DS) * DS_SIZE - 4;

/// The older form, which must be asked for, has no room for segmentation or for metadata. A packet asks
/// for protection by that.
fn multi_packet(card: MultiPacket, asked: Option<bool>, offloads: TxOffloads) -> MultiPacket {
    let segments = TxOffloads::TSO | TxOffloads::TUNNEL_TSO | TxOffloads::DESCRIBED_TUNNELS;
    let suits_legacy =
        !offloads.intersects(segments | TxOffloads::METADATA) && !offloads.encrypts();
    match (card, asked) {
        (MultiPacket::Enhanced, None | Some(true)) => MultiPacket::Enhanced,
        (MultiPacket::Legacy, Some(true)) if suits_legacy => MultiPacket::Legacy,
        _ => MultiPacket::None,
    }
}

fn rules(caps: &Caps, devargs: &Devargs, offloads: TxOffloads, queues: u16, mtu: u16) -> Rules {
    let inlining = u32::from(queues) >= devargs.txqs_min_inline.unwrap_or(QUEUES_TO_INLINE);
    let limit = |asked: Option<u32>, usual, most: usize| {
        usize::from(inlining) * (asked.unwrap_or(usual) as usize).min(most)
    };
    let multi = match caps.min_inline {
        0 => multi_packet(caps.multi_packet, devargs.txq_mpw_en, offloads),
        // A packet that shares a WQE is wholly inline or not at all.
        _ => MultiPacket::None,
    };
    let flags = |pairs: &[(TxOffloads, TxFlags)]| {
        pairs
            .iter()
            .filter(|it| offloads.intersects(it.0))
            .map(|it| it.1)
            .collect::<TxFlags>()
    };
    let checksums = TxFlags::IP_CHECKSUM | TxFlags::TCP_CHECKSUM | TxFlags::UDP_CHECKSUM;
    let described = TxFlags::UDP_TUNNEL | TxFlags::IP_TUNNEL;
    let in_tunnel = checksums | TxFlags::OUTER_IP_CHECKSUM;
    let allowed = flags(&[
        (TxOffloads::CHECKSUM, checksums),
        (TxOffloads::TUNNEL_CHECKSUM, in_tunnel),
        (TxOffloads::TSO, checksums | TxFlags::SEGMENT),
        (TxOffloads::TUNNEL_TSO, in_tunnel | TxFlags::SEGMENT),
        (
            TxOffloads::DESCRIBED_TUNNELS,
            in_tunnel | TxFlags::SEGMENT | described,
        ),
        (TxOffloads::VLAN_INSERT, TxFlags::VLAN),
        (TxOffloads::IPSEC | TxOffloads::MACSEC, TxFlags::PROTECT),
        (
            TxOffloads::IPSEC,
            TxFlags::ESP_TRAILER | TxFlags::IP_TUNNEL | TxFlags::OUTER_IP_CHECKSUM,
        ),
    ]);
    let inline_multi = limit(devargs.txq_inline_mpw, INLINE_MULTI, MOST_MULTI) as u32;
    let software_parser = match (caps.software_parser_checksum, caps.software_parser_tso) {
        (true, true) => INSIDE,
        (true, false) => INSIDE - TxFlags::SEGMENT,
        (false, _) => TxFlags::empty(),
    };
    Rules {
        multi,
        longest: Rules::longest_for(mtu),
        parses_tunnels: caps.tunnels,
        software_parser,
        looks_ahead: false,
        inserts_tags: caps.vlan_insert,
        inline_multi: if multi == MultiPacket::Enhanced {
            inline_multi
        } else {
            0
        },
        inline_whole: limit(devargs.txq_inline_max, INLINE_WHOLE, MOST_WHOLE),
        inline_least: (caps.min_inline as usize).min(MOST_WHOLE),
        max_tso: caps.max_tso,
        allowed: allowed
            | TxFlags::TUNNEL
            | TxFlags::IPV6
            | TxFlags::OUTER_IPV6
            | TxFlags::NO_INLINE,
        segmented_tunnels: flags(&[
            (TxOffloads::TUNNEL_TSO, TxFlags::TUNNEL),
            (TxOffloads::DESCRIBED_TUNNELS, described),
            (TxOffloads::IPSEC, TxFlags::IP_TUNNEL),
        ]),
        metadata: offloads.contains(TxOffloads::METADATA),
        protection_tag: 0,
    }
}

/// What a queue will be.
pub(super) struct TxPlan {
    pub(super) sq: SqOptions,
    pub(super) cq: CqOptions,
    /// The most CQEs that can wait at once.
    pub(super) completions: u32,
    pub(super) group: Option<u16>,
    pub(super) settings: TxSettings,
}

impl TxPlan {
    pub(super) fn new(setup: &QueueSetup<TxCounters>, config: &TxConfig) -> Self {
        let (caps, port) = (&setup.device.caps, &setup.config);
        let mut rules = rules(
            caps,
            &setup.device.devargs,
            port.tx_offloads,
            port.tx_queues,
            setup.device.mtu(),
        );
        rules.protection_tag = setup.device.backend.protection_tag();
        let mut policy = config.completions;
        if config.low_latency {
            (rules.multi, rules.inline_multi) = (MultiPacket::None, 0);
            (rules.inline_whole, policy) = (BLUE_FLAME_FRAME, Completions::EveryDescriptor);
        }
        let descriptors = config.descriptors.next_power_of_two().max(MIN_DESCRIPTORS);
        let header = if rules.allowed.contains(TxFlags::SEGMENT) {
            MAX_TSO_HEADER
        } else {
            TAGGED_HEADER
        };
        let inline = header
            .max(rules.inline_whole)
            .max(rules.inline_least)
            .max(rules.inline_multi as usize);
        // A ring that cannot be this large only fills sooner: room is checked for each WQE.
        let wait = u32::from(port.tx_offloads.contains(TxOffloads::SCHEDULE));
        let wqebbs = (descriptors * (wait + prm::wqebbs(prm::inline_header_ds(inline) + 1)))
            .min(caps.max_ring);

        rules.looks_ahead = wqebbs * u32::from(port.tx_queues) > CACHED_WQEBBS;

        let batch = BUFFERS_PER_COMPLETION.min(descriptors / 4);
        let requests = match policy {
            Completions::Batched => descriptors / batch + REQUESTS_PER_LAP,
            _ => descriptors,
        };
        // One more for a request at each end of the window, a request by `reclaim`, and an error.
        let completions = requests + 4;
        let sharers = config.completion_group.map_or(1, |_| port.tx_queues.into());
        Self {
            sq: SqOptions {
                port: setup.device.info.port_number,
                entries: wqebbs,
                blue_flame: config.low_latency,
                role: SqRole::Send,
                rate_limit_kbps: config.rate_limit_kbps,
                numa_node: setup.numa_node,
            },
            cq: CqOptions {
                entries: completions.saturating_mul(sharers).min(caps.max_cq_entries),
                numa_node: setup.numa_node,
                ..CqOptions::default()
            },
            completions,
            group: config.completion_group,
            settings: TxSettings {
                rules,
                descriptors,
                policy,
                low_latency: config.low_latency,
                batch,
                schedule: None,
                real_time: caps.real_time,
                isa: match rules.multi {
                    MultiPacket::Enhanced => Isa::widest(setup.simd),
                    _ => Isa::SCALAR,
                },
            },
        }
    }

    /// The name of the burst routine, such as "avx2, enhanced multi-packet".
    pub(super) fn path(&self, sq: RingLayout) -> String {
        let TxSettings { rules, isa, .. } = self.settings;
        let multi = match rules.multi {
            MultiPacket::None => "",
            MultiPacket::Legacy => ", multi-packet",
            MultiPacket::Enhanced => ", enhanced multi-packet",
        };
        let inline = rules.inline_whole + rules.inline_least + rules.inline_multi as usize > 0;
        let doorbell = match sq.write_combining {
            _ if sq.blue_flame > 0 => ", BlueFlame",
            true => "",
            false => ", non-cached doorbell",
        };
        format!(
            "{}{multi}{}{doorbell}",
            isa.simd(),
            if inline { ", inline" } else { "" }
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_sends_metadata_or_encrypts_has_no_legacy_mpw() {
        let chosen = |offloads| multi_packet(MultiPacket::Legacy, Some(true), offloads);
        assert_eq!(chosen(TxOffloads::CHECKSUM), MultiPacket::Legacy);
        for offloads in [TxOffloads::METADATA, TxOffloads::IPSEC, TxOffloads::MACSEC] {
            assert_eq!(chosen(offloads), MultiPacket::None);
        }
    }
}
