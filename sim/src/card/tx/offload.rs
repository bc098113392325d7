//! What the card does to a gathered packet before it leaves: tagging, checksums and segmentation.

use crate::card::crypto::esp;
use crate::card::wqe::{Opcode, Wqe};
use crate::frame::{self, CUSTOMER_TAG, Fill, Headers, L3, L4, MACS_LEN, Parsed};

/// What libmlx5 and DPDK inline on cards that need the L2 headers.
const LEAST_INLINE: usize = 18;

/// Buffers that are used again for every packet.
#[derive(Default)]
pub(crate) struct Workspace {
    tagged: Vec<u8>,
    segment: Vec<u8>,
}

impl Wqe {
    /// Whether the packet leaves exactly as it was gathered.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.checksums == 0
            && self.vlan.is_none()
            && self.trailer.is_none()
            && self.opcode != Opcode::Tso
    }

    /// How many bytes of `packet` a card with a minimum inline header must find in the descriptor.
    pub fn l2_length(packet: &[u8]) -> usize {
        usize::from(frame::parse(packet).outer.l3_at)
            .max(LEAST_INLINE)
            .min(packet.len())
    }

    /// Calls `emit` with each frame that `packet` becomes.
    pub fn apply(&self, packet: &mut [u8], workspace: &mut Workspace, mut emit: impl FnMut(&[u8])) {
        let mut index = 0;
        let mut emit = |frame: &[u8]| {
            let trailed = self
                .trailer
                .and_then(|it| esp::with_trailer(frame, it, index));
            emit(trailed.as_deref().unwrap_or(frame));
            index += 1;
        };
        let Workspace { tagged, segment } = workspace;
        let packet = match (self.vlan, packet.split_at_checked(MACS_LEN)) {
            (Some(tci), Some((macs, rest))) => {
                tagged.clear();
                for part in [macs, &CUSTOMER_TAG.to_be_bytes(), &tci.to_be_bytes(), rest] {
                    tagged.extend_from_slice(part);
                }
                tagged
            }
            _ => packet,
        };
        let asks = |bit: u8| self.checksums & 1 << bit != 0;
        let fill = Fill {
            inner_l3: asks(4),
            inner_l4: asks(5),
            l3: asks(6),
            l4: asks(7),
        };
        let parsed = self.headers(packet);
        if self.opcode == Opcode::Tso {
            let (header, mss) = (self.inline_header, self.mss.into());
            frame::segment(packet, &parsed, header, mss, fill, segment, emit);
        } else {
            parsed.fill_checksums(packet, fill);
            emit(packet);
        }
    }

    /// What the card's own parser finds, with the software parser's offsets laid over it.
    fn headers(&self, packet: &[u8]) -> Parsed {
        let mut parsed = frame::parse_to_send(packet, self.flex_parser);
        let [outer_l4, outer_l3, inner_l4, inner_l3] =
            self.parser_offsets.map(|units| usize::from(units) * 2);
        let given = |l3_at, l4_at, flags: u8| {
            let l3 = if flags & 1 == 0 { L3::Ipv4 } else { L3::Ipv6 };
            let l4 = if flags & 2 == 0 { L4::Tcp } else { L4::Udp };
            Headers::at(packet, l3_at, (l4_at != 0).then_some(l4_at), l3, l4)
        };
        if outer_l3 != 0 {
            parsed.outer = given(outer_l3, outer_l4, self.parser_flags >> 4);
        }
        if inner_l3 != 0 {
            parsed.inner = Some(given(inner_l3, inner_l4, self.parser_flags));
        }
        parsed
    }
}
