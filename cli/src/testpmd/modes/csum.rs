//! csum mode: renews each frame's checksums, in software or by the card, and asks for TSO.

use etherparse::ip_number::{TCP, UDP};
use pollux_ethdev::{Packet, TxFlags, TxOffload};

use super::checksum::{fill_ipv4, fill_transport, transport_field};
use super::headers::{Ip, set_word};
use crate::testpmd::offloads::Tx;
use crate::testpmd::test_port::Sending;

#[derive(Clone, Copy)]
pub struct Csum {
    pub sending: Sending,
    /// Whether the card can fill in checksums inside tunnels.
    pub card_knows_tunnels: bool,
}

impl Csum {
    pub fn apply(&self, packet: &mut Packet) {
        let offload = if packet.data().len() == packet.len() {
            self.renew(packet.data_mut())
        } else {
            let mut frame = packet.to_vec();
            let offload = self.renew(&mut frame);
            super::scatter(&frame, packet);
            offload
        };
        packet.set_tx_offload(offload);
    }

    fn renew(&self, frame: &mut [u8]) -> TxOffload {
        let (offloads, tso) = (self.sending.offloads, self.sending.segment_size(false));
        let Some(ip) = Ip::of(frame) else {
            return TxOffload::new();
        };
        match self.sending.parse_tunnel.then(|| ip.inner(frame)).flatten() {
            Some(inner) => self.renew_tunnel(frame, &ip, &inner),
            None => renew_packet(frame, &ip, 0, offloads, tso),
        }
    }

    fn renew_tunnel(&self, frame: &mut [u8], outer: &Ip, inner: &Ip) -> TxOffload {
        let offloads = self.sending.offloads;
        // Cards parse VXLAN and GRE, and would take Geneve for plain UDP.
        let card_parses = self.card_knows_tunnels && !outer.is_geneve(frame);
        let tso = if card_parses {
            self.sending.segment_size(true)
        } else {
            0
        };
        // The card leaves an outer UDP checksum alone, so what that covers must be final here.
        let outer_field = transport_field(frame, outer).filter(|_| outer.protocol == UDP);
        let inside = match outer_field {
            None if card_parses => offloads,
            _ => Tx::empty(),
        };
        let mut offload = renew_packet(frame, inner, outer.payload, inside, tso);
        let segmented = offload.flags.contains(TxFlags::SEGMENT);
        if !outer.v6 && (segmented || offloads.contains(Tx::OUTER_IPV4_CKSUM)) {
            offload.flags |= TxFlags::OUTER_IP_CHECKSUM;
        } else if !outer.v6 {
            fill_ipv4(&mut frame[outer.start..outer.payload]);
        }
        match outer_field {
            Some(field) if segmented => set_word(frame, field, 0),
            Some(field) => fill_transport(frame, outer, field),
            None => {}
        }
        if offload.flags.is_empty() {
            return offload;
        }
        let outer_length = (outer.payload - outer.start) as u16;
        offload
            .with(TxFlags::TUNNEL)
            .outer_headers(outer.start as u16, outer_length)
    }
}

/// Does what `by_card` does not cover, and returns the request for the rest.
fn renew_packet(frame: &mut [u8], ip: &Ip, link_start: usize, by_card: Tx, tso: u16) -> TxOffload {
    let (field, transport) = (transport_field(frame, ip), ip.transport.unwrap_or(0));
    let mut offload = TxOffload::new().headers(
        (ip.start - link_start) as u16,
        (ip.payload - ip.start) as u16,
        transport as u16,
    );
    let is_long = tso > 0 && frame.len() > ip.payload + transport + usize::from(tso);
    let segmented = is_long && ip.protocol == TCP && field.is_some();
    if !ip.v6 && (segmented || by_card.contains(Tx::IPV4_CKSUM)) {
        offload.flags |= TxFlags::IP_CHECKSUM;
    } else if !ip.v6 {
        fill_ipv4(&mut frame[ip.start..ip.payload]);
    }
    match (field, ip.protocol) {
        _ if segmented => return offload.with(TxFlags::TCP_CHECKSUM).segment(tso),
        (Some(_), TCP) if by_card.contains(Tx::TCP_CKSUM) => offload.flags |= TxFlags::TCP_CHECKSUM,
        (Some(_), UDP) if by_card.contains(Tx::UDP_CKSUM) => offload.flags |= TxFlags::UDP_CHECKSUM,
        (Some(field), _) => fill_transport(frame, ip, field),
        (None, _) => {}
    }
    offload
}
