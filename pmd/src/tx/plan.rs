//! Chooses the shape of a send queue, and what its descriptors may hold.

use pollux_ethdev::driver::TxCounters;
use pollux_ethdev::{Completions, Simd, TxConfig, TxOffloads};
use pollux_mempool::{TxFlags, TxOffload};

use super::descriptor::{self, HEADER_UNITS, MAX_UNITS, UNIT};
use super::offload::{ANY_TUNNEL, INSIDE, MAX_TSO_HEADER, TAGGED_HEADER};
use super::ring::REQUESTS_PER_LAP;
use crate::caps::{Caps, MultiPacket};
use crate::devargs::Devargs;
use crate::device::QueueSetup;
use crate::hw::{CqOptions, SqOptions};
use crate::simd;

/// The most buffers in one packet.
pub const MAX_SEGMENTS: usize = 40;
/// An Ethernet header.
pub(super) const MIN_FRAME: u32 = 14;

// These trade the card's time against the CPU's, which no simulator can judge. All are DPDK's.
pub(super) const MAX_PACKETS: usize = 32;
pub(super) const MAX_LEGACY_PACKETS: usize = 6;
const BUFFERS_PER_COMPLETION: u32 = 32;
const QUEUES_TO_INLINE: u32 = 8;
const INLINE_WHOLE: u32 = 290;
const INLINE_MULTI: u32 = 268;

/// 16 KiB of descriptors.
const CACHED_BLOCKS: u32 = 256;

/// Room for the longest chain, beside the buffers that have asked for no completion yet.
const MIN_DESCRIPTORS: u32 = 64;
const _: () = assert!(MAX_SEGMENTS as u32 + MIN_DESCRIPTORS / 4 <= MIN_DESCRIPTORS);
const _: () = assert!(descriptor::header_units(MAX_TSO_HEADER) + MAX_SEGMENTS <= MAX_UNITS);
const MOST_WHOLE: usize = descriptor::header_room(0);
const MOST_MULTI: usize = (MAX_UNITS - HEADER_UNITS) * UNIT - 4;

/// The transmit offloads that work on this card.
pub(crate) fn offloads(caps: &Caps) -> TxOffloads {
    let mut all = TxOffloads::VLAN_INSERT | TxOffloads::CHAINS | TxOffloads::METADATA;
    let tso = caps.max_tso > 0;
    all.set(TxOffloads::CHECKSUM, caps.checksum);
    all.set(
        TxOffloads::TUNNEL_CHECKSUM,
        caps.checksum && (caps.tunnels || caps.software_parser_checksum),
    );
    all.set(TxOffloads::TSO, tso);
    all.set(TxOffloads::TUNNEL_TSO, tso && caps.tunnels);
    all.set(
        TxOffloads::DESCRIBED_TUNNELS,
        caps.software_parser_checksum && tso && caps.software_parser_tso,
    );
    all
}

/// Whether a port that sends frames of up to `longest` bytes sends this one.
#[inline(always)]
pub(super) fn is_sendable(len: u32, longest: u32) -> bool {
    len.wrapping_sub(MIN_FRAME) <= longest.wrapping_sub(MIN_FRAME)
}

/// What decides the form of each descriptor.
#[derive(Debug, Clone, Copy)]
pub(super) struct Rules {
    pub(super) multi: MultiPacket,
    /// The longest packet to copy into a multi-packet descriptor.
    pub(super) inline_multi: u32,
    /// The longest to copy into its own.
    pub(super) inline_whole: usize,
    /// The bytes that the card wants inline in any case.
    pub(super) inline_least: usize,
    /// The longest frame that the port sends.
    pub(super) longest: u32,
    pub(super) max_tso: u32,
    pub(super) allowed: TxFlags,
    /// The tunnels in which a packet may be segmented.
    segmented_tunnels: TxFlags,
    /// Whether the card finds its own way into VXLAN and GRE.
    pub(super) parses_tunnels: bool,
    /// What it can do inside a tunnel whose offsets it is given.
    pub(super) software_parser: TxFlags,
    metadata: bool,
    /// Whether the port's rings are too large to stay in the nearest cache.
    pub(super) looks_ahead: bool,
}

impl Rules {
    fn new(caps: &Caps, devargs: &Devargs, offloads: TxOffloads, queues: u16) -> Self {
        let inlining = u32::from(queues) >= devargs.txqs_min_inline.unwrap_or(QUEUES_TO_INLINE);
        let limit = |asked: Option<u32>, usual, most: usize| {
            usize::from(inlining) * (asked.unwrap_or(usual) as usize).min(most)
        };
        let segments = offloads
            .intersects(TxOffloads::TSO | TxOffloads::TUNNEL_TSO | TxOffloads::DESCRIBED_TUNNELS);
        let multi = match (caps.multi_packet, devargs.txq_mpw_en) {
            // A packet that shares a descriptor is wholly inline or not at all.
            _ if caps.min_inline > 0 => MultiPacket::None,
            (MultiPacket::Enhanced, None | Some(true)) => MultiPacket::Enhanced,
            (MultiPacket::Legacy, Some(true))
                if !segments && !offloads.contains(TxOffloads::METADATA) =>
            {
                MultiPacket::Legacy
            }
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
        ]);
        let inline_multi = limit(devargs.txq_inline_mpw, INLINE_MULTI, MOST_MULTI) as u32;
        let software_parser = match (caps.software_parser_checksum, caps.software_parser_tso) {
            (true, true) => INSIDE,
            (true, false) => INSIDE - TxFlags::SEGMENT,
            (false, _) => TxFlags::empty(),
        };
        Self {
            multi,
            longest: 0,
            parses_tunnels: caps.tunnels,
            software_parser,
            looks_ahead: false,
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
            ]),
            metadata: offloads.contains(TxOffloads::METADATA),
        }
    }

    /// Those of a recent card with no offloads, which inlines packets up to this length.
    #[cfg(test)]
    pub(super) fn enhanced(inline: u32) -> Self {
        Self {
            looks_ahead: false,
            multi: MultiPacket::Enhanced,
            inline_multi: inline,
            inline_whole: inline as usize,
            inline_least: 0,
            longest: 1518,
            parses_tunnels: false,
            software_parser: TxFlags::empty(),
            max_tso: 0,
            allowed: TxFlags::empty(),
            segmented_tunnels: TxFlags::empty(),
            metadata: false,
        }
    }

    /// Linux gives the card the MTU plus an Ethernet header, one tag and the FCS, as one limit. So
    /// a frame with no tag may use the tag's four bytes.
    pub(super) fn set_mtu(&mut self, mtu: u16) {
        self.longest = u32::from(mtu) + TAGGED_HEADER as u32;
    }

    /// Whether the port was configured for all that a packet asks.
    #[inline(always)]
    pub(super) fn permit(&self, asked: &TxOffload) -> bool {
        self.allowed.contains(asked.flags)
            && (self.metadata || asked.metadata == 0)
            && (!asked.flags.contains(TxFlags::SEGMENT)
                || self.segmented_tunnels.contains(asked.flags & ANY_TUNNEL))
    }
}

/// What a queue will be.
pub(super) struct Plan {
    pub(super) rules: Rules,
    pub(super) descriptors: u32,
    pub(super) sq: SqOptions,
    pub(super) cq: CqOptions,
    pub(super) policy: Completions,
    /// With batched completions, the buffers to each.
    pub(super) batch: u16,
    /// The most completions that can wait at once.
    pub(super) completions: u32,
    pub(super) group: Option<u16>,
    pub(super) simd: Simd,
}

impl Plan {
    pub(super) fn new(setup: &QueueSetup<TxCounters>, config: &TxConfig) -> Self {
        let (caps, port) = (&setup.device.caps, &setup.config);
        let mut rules = Rules::new(
            caps,
            &setup.device.devargs,
            port.tx_offloads,
            port.tx_queues,
        );
        rules.set_mtu(setup.device.mtu());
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
        // A ring that cannot be this large only fills sooner: room is checked for each descriptor.
        let blocks = (descriptors * descriptor::blocks(descriptor::header_units(inline) + 1))
            .min(caps.max_ring);

        rules.looks_ahead = blocks * u32::from(port.tx_queues) > CACHED_BLOCKS;

        let batch = BUFFERS_PER_COMPLETION.min(descriptors / 4);
        let requests = match config.completions {
            Completions::Batched => descriptors / batch + REQUESTS_PER_LAP,
            _ => descriptors,
        };
        // One more for a request at each end of the window, a request by `reclaim`, and an error.
        let completions = requests + 4;
        let sharers = config.completion_group.map_or(1, |_| port.tx_queues.into());
        Self {
            rules,
            descriptors,
            sq: SqOptions {
                port: setup.device.info.port_number,
                entries: blocks,
                rate_limit_kbps: config.rate_limit_kbps,
                numa_node: setup.numa_node,
                ..SqOptions::default()
            },
            cq: CqOptions {
                entries: completions.saturating_mul(sharers).min(caps.max_cq_entries),
                numa_node: setup.numa_node,
                ..CqOptions::default()
            },
            policy: config.completions,
            batch: batch as u16,
            completions,
            group: config.completion_group,
            simd: if rules.multi == MultiPacket::Enhanced {
                simd::widest(setup.simd)
            } else {
                Simd::Scalar
            },
        }
    }

    /// The name of the burst routine, such as "avx2, enhanced multi-packet".
    pub(super) fn path(&self, write_combining: bool) -> String {
        let multi = match self.rules.multi {
            MultiPacket::None => "",
            MultiPacket::Legacy => ", multi-packet",
            MultiPacket::Enhanced => ", enhanced multi-packet",
        };
        let inline =
            self.rules.inline_whole + self.rules.inline_least + self.rules.inline_multi as usize
                > 0;
        let doorbell = match write_combining {
            true => "",
            false => ", non-cached doorbell",
        };
        format!(
            "{}{multi}{}{doorbell}",
            self.simd,
            if inline { ", inline" } else { "" }
        )
    }
}
