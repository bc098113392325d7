//! Holds a request for segmentation, or for work in a tunnel, against the frame. The card does as
//! it is told, and would send corrupt frames without a word.

use pollux_mempool::{TxFlags, TxOffload};

use super::headers::{ESP, Ip, Network, TCP, UDP};
use super::offload;
use super::rules::{ANY_L4, ANY_TUNNEL, DESCRIBED, INSIDE, Rules};
use crate::prm::EthSeg;
use crate::prm::cs_flags::INNER_L4;

const WRONG_LENGTHS: &str = "its header lengths are not those of the frame";
const NOT_TCP: &str =
    "it asks for segmentation, and is not a whole TCP packet that the card parses";
const NOT_ESP: &str =
    "it asks for an ESP trailer, and is not a whole ESP packet that the card parses";
const NOT_IP: &str = "it names a tunnel, and is not a whole IP packet";

/// The Ethernet segment that does what the packet asks, or the reason why none does.
///
/// `frame` may be only the packet's start. It then fails, unless it has all the headers.
pub(super) fn eth_seg(
    rules: &Rules,
    frame: &[u8],
    asked: &TxOffload,
) -> Result<EthSeg, &'static str> {
    let (flags, mut fields) = (asked.flags, offload::eth_seg(rules, asked));
    let parsed = match Network::after_ethernet(frame, 0, offload::inserted(flags)) {
        Some(Network::Ip(ip)) => Some(ip),
        _ => None,
    };
    if flags.contains(TxFlags::ESP_TRAILER) {
        let outer = parsed
            .filter(|it| it.protocol == Some(ESP))
            .ok_or(NOT_ESP)?;
        if !flags.intersects(ANY_TUNNEL) {
            return inside_esp(frame, outer, asked, fields);
        }
    }
    if !flags.intersects(ANY_TUNNEL) {
        return check_segments(frame, parsed.ok_or(NOT_TCP)?, asked).map(|()| fields);
    }
    let given = usize::from(asked.outer_l2_len);
    let outer = parsed.or_else(|| Ip::at(frame, given).filter(|_| given >= 14));
    let outer = outer.filter(|it| it.protocol.is_some() || !flags.intersects(INSIDE));
    let outer = outer.ok_or(NOT_IP)?;
    let card_parses = rules.parses_tunnels && parsed.is_some() && !flags.intersects(DESCRIBED);
    let (inner, described) = match card_parses.then(|| outer.tunnelled(frame)).flatten() {
        _ if !flags.intersects(INSIDE) => (None, parsed.is_none()),
        Some(Network::Ip(inner)) => (Some(inner), false),
        Some(Network::Other) => (None, false),
        None => (Some(described_inner(frame, outer, asked)?), true),
    };
    if flags.contains(TxFlags::SEGMENT) {
        check_segments(frame, inner.ok_or(NOT_TCP)?, asked)?;
        // Only a card that adds the trailers gives each segment a number, and so a nonce, of its own.
        if outer.protocol == Some(ESP) && !flags.contains(TxFlags::ESP_TRAILER) {
            return Err(
                "the card cannot segment inside ESP that has its trailer; segment it first",
            );
        }
        if outer.tunnel_varies(frame) {
            return Err(
                "its tunnel has a checksum or a sequence number, which the card cannot \
                        renew in each segment; leave it out",
            );
        }
    }
    if flags.intersects(ANY_L4) && inner.is_some_and(|it| it.protocol.is_none()) {
        return Err("it asks for the TCP or UDP checksum of a fragment");
    }
    if described {
        if !rules.software_parser.contains(flags & INSIDE) || rules.software_parser.is_empty() {
            return Err("this card does that only in GRE, and in VXLAN on port 4789");
        }
        describe(&mut fields, outer, inner, flags)
            .ok_or("its tunnel headers end at an odd byte, or past byte 510")?;
    }
    Ok(fields)
}

/// In transport mode the card takes what ESP carries for the outer packet's own payload.
fn inside_esp(
    frame: &[u8],
    outer: Ip,
    asked: &TxOffload,
    mut fields: EthSeg,
) -> Result<EthSeg, &'static str> {
    const ESP_HEADER: usize = 16;
    let ip = Ip {
        end: outer.end + ESP_HEADER,
        protocol: Some(offload::next_header(asked.flags)),
        ..outer
    };
    if asked.flags.contains(TxFlags::SEGMENT) {
        check_segments(frame, ip, asked)?;
    }
    describe(&mut fields, ip, None, asked.flags).ok_or(NOT_ESP)?;
    let [_, start, ..] = fields.swp_offsets.to_ne_bytes();
    let end = u8::try_from(ip.end / 2).map_err(|_| NOT_ESP)?;
    fields.swp_offsets = u32::from_ne_bytes([end, start, 0, 0]);
    Ok(fields)
}

fn check_segments(frame: &[u8], ip: Ip, asked: &TxOffload) -> Result<(), &'static str> {
    if ip.protocol != Some(TCP) {
        return Err(NOT_TCP);
    }
    let agree = ip.tcp_end(frame) == Some(offload::tso_header(asked));
    agree.then_some(()).ok_or(WRONG_LENGTHS)
}

/// The IP header where the request says that the inner one is.
fn described_inner(frame: &[u8], outer: Ip, asked: &TxOffload) -> Result<Ip, &'static str> {
    let lengths = [asked.outer_l2_len, asked.outer_l3_len, asked.l2_len];
    let start: usize = lengths.into_iter().map(usize::from).sum();
    let earliest = outer.end + if outer.protocol == Some(UDP) { 8 } else { 0 };
    Ip::at(frame, start)
        .filter(|inner| start >= earliest && inner.end - start == asked.l3_len.into())
        .ok_or(
            "the card cannot find its way into this tunnel, and its header lengths do not lead to \
             an inner IP header",
        )
}

/// Fills in the software parser's fields. It counts in pairs of bytes, an inserted tag included.
fn describe(fields: &mut EthSeg, outer: Ip, inner: Option<Ip>, flags: TxFlags) -> Option<()> {
    let pairs = |offset: Option<usize>| match offset.map(|it| it + offload::inserted(flags)) {
        Some(offset) if offset % 2 == 0 => u8::try_from(offset / 2).ok(),
        Some(_) => None,
        None => Some(0),
    };
    let over_udp = outer.protocol == Some(UDP);
    let summed = |it: &Ip| flags.intersects(ANY_L4) && matches!(it.protocol, Some(TCP | UDP));
    let transport = inner.filter(summed);
    fields.swp_offsets = u32::from_ne_bytes([
        pairs(over_udp.then_some(outer.end))?,
        pairs(Some(outer.start))?,
        pairs(transport.map(|it| it.end))?,
        pairs(inner.map(|it| it.start))?,
    ]);
    fields.swp_flags = u8::from(inner.is_some_and(|it| it.v6))
        | u8::from(transport.is_some_and(|it| it.protocol == Some(UDP))) << 1
        | u8::from(outer.v6) << 4
        | u8::from(over_udp) << 5;
    if transport.is_none() {
        fields.cs_flags &= !INNER_L4;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parser_offsets_count_an_inserted_tag() {
        let ip = |start, protocol| Ip {
            start,
            end: start + 20,
            v6: false,
            protocol: Some(protocol),
        };
        let offsets = |inner| {
            let (mut fields, flags) = (EthSeg::default(), TxFlags::VLAN | TxFlags::TCP_CHECKSUM);
            describe(&mut fields, ip(14, UDP), Some(ip(inner, TCP)), flags)?;
            Some(fields.swp_offsets.to_ne_bytes())
        };
        assert_eq!(offsets(64), Some([19, 9, 44, 34]));
        assert_eq!((offsets(65), offsets(488)), (None, None));
    }
}
