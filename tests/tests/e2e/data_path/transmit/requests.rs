//! Requests that disagree with their frames, or with what the card parses. Each must give the
//! bytes that the right request gives, or be rejected and counted.

use pollux_pmd::{TxFlags, TxOffload, TxOffloads};
use pollux_tests::capture::assert_same;
use pollux_tests::flows::tagged;
use pollux_tests::layered::{Layers, Tunnel};
use pollux_tests::numbered::{chain, frame};
use pollux_tests::rig::Rig;
use pollux_tests::setup::Setup;
use pollux_tests::tshark;

use super::asking;

const PAYLOAD: [u8; 900] = [7; 900];

fn setup(spec: &str) -> Setup {
    let all = TxOffloads::TSO | TxOffloads::TUNNEL_TSO | TxOffloads::VLAN_INSERT;
    let setup = Setup::new(spec, "").sending(all);
    match spec {
        "model=cx4" => setup,
        _ => setup.sending(TxOffloads::DESCRIBED_TUNNELS),
    }
}

fn tcp_in(tunnel: Tunnel) -> Layers {
    Layers::all(&[tunnel])[1]
}

/// What the frame becomes, whole or in a chain, first in a burst or not. Nothing, if rejected.
#[track_caller]
fn send(rig: &mut Rig, frame: &[u8], offload: TxOffload) -> Vec<Vec<u8>> {
    rig.port.reset_stats();
    let cuts: [&[usize]; 4] = [&[], &[], &[300], &[13, 0, 30, 40]];
    let packets = cuts.map(|cuts| asking(chain(&rig.pool, frame, cuts), offload));
    let sent = rig.transmit(packets.into_iter(), 4);
    let rejected = if sent.is_empty() { 4 } else { 0 };
    assert_eq!(rig.tx[0].stats().rejected, rejected, "{offload:?}");
    let first = &sent[..sent.len() / 4];
    assert_same(&sent, &[first; 4].concat());
    first.to_vec()
}

/// The request with one length or flag wrong, in each way.
fn mistakes(right: TxOffload) -> Vec<TxOffload> {
    let mut all = vec![right.outer_headers(0, 0), right.headers(0, 0, 0)];
    all.push(all[0].headers(0, 0, 0));
    for change in [-20, -4, -1, 1, 2, 4, 20, 500] {
        for field in 0..5 {
            let mut it = right;
            let TxOffload {
                l2_len,
                l3_len,
                l4_len,
                outer_l2_len,
                outer_l3_len,
                ..
            } = &mut it;
            let lengths = [l2_len, l3_len, l4_len, outer_l2_len, outer_l3_len];
            *lengths[field] = lengths[field].saturating_add_signed(change);
            all.push(it);
        }
    }
    let with = |flags| {
        let mut it = right;
        it.flags = flags;
        it
    };
    let transports = TxFlags::TCP_CHECKSUM | TxFlags::UDP_CHECKSUM;
    all.extend([TxFlags::IPV6, TxFlags::OUTER_IPV6, transports].map(|it| with(right.flags ^ it)));
    let tunnels = TxFlags::TUNNEL | TxFlags::UDP_TUNNEL | TxFlags::IP_TUNNEL;
    all.extend(tunnels.iter().map(|it| with((right.flags - tunnels) | it)));
    if right.flags.contains(TxFlags::SEGMENT) {
        let network = TxFlags::IP_CHECKSUM | TxFlags::OUTER_IP_CHECKSUM;
        all.extend([tunnels, network].map(|it| with(right.flags - it)));
    }
    all
}

#[test]
fn no_wrong_length_or_flag_makes_a_corrupt_frame() {
    use Tunnel::{Gre, Gtp, Ip, Vxlan};
    setup("").run(|rig| {
        for layers in Layers::all(&[Tunnel::None, Vxlan, Gre, Gtp, Ip]) {
            let (frame, checksums) = (layers.spoiled(0, &PAYLOAD), layers.offload());
            let segments = layers.tcp.then(|| checksums.segment(400));
            for right in segments.into_iter().chain([checksums]) {
                let expected = send(rig, &frame, right);
                assert!(!expected.is_empty());
                for wrong in mistakes(right) {
                    let sent = send(rig, &frame, wrong);
                    assert!(sent.is_empty() || sent == expected, "{layers:?} {wrong:?}");
                }
            }
        }
    });
}

#[test]
fn a_fragment_of_a_tunnel_gets_its_outer_checksum() {
    let mut fragment = tcp_in(Tunnel::Vxlan).frame(0, &PAYLOAD);
    fragment[20] = 0x20;
    let header = etherparse::Ipv4Header::from_slice(&fragment[14..])
        .unwrap()
        .0;
    let mut mended = fragment.clone();
    mended[24..26].copy_from_slice(&header.calc_header_checksum().to_be_bytes());
    let outer = TxOffload::new().with(TxFlags::TUNNEL | TxFlags::OUTER_IP_CHECKSUM);
    setup("").run(|rig| {
        assert_eq!(send(rig, &fragment, outer), [mended]);
        assert!(send(rig, &fragment, outer.with(TxFlags::TCP_CHECKSUM)).is_empty());
    });
}

#[test]
fn a_tunnel_that_the_card_does_not_parse_is_described_to_it_or_rejected() {
    let layers = tcp_in(Tunnel::Vxlan);
    let elsewhere = |mut frame: Vec<u8>| {
        frame[36..38].copy_from_slice(&8472u16.to_be_bytes());
        frame
    };
    let frame = layers.spoiled(0, &PAYLOAD);
    for spec in ["model=cx4", "model=cx4lx", "model=cx5"] {
        let offloads = TxOffloads::TUNNEL_CHECKSUM | TxOffloads::TUNNEL_TSO;
        Setup::new(spec, "").sending(offloads).run(|rig| {
            for offload in [layers.offload(), layers.offload().segment(400)] {
                let parsed = send(rig, &frame, offload).into_iter().map(elsewhere);
                let expected: Vec<_> = parsed.filter(|_| spec != "model=cx4").collect();
                assert_same(&send(rig, &elsewhere(frame.clone()), offload), &expected);
            }
            let flags = TxOffload::new().with(layers.offload().flags);
            assert_eq!(send(rig, &frame, flags), [layers.frame(0, &PAYLOAD)]);
            assert!(send(rig, &elsewhere(frame.clone()), flags).is_empty());
        });
    }
}

#[test]
fn what_cannot_be_cut_into_right_segments_is_rejected() {
    let changed = |layers: Layers, at: usize, value| {
        let mut frame = layers.frame(0, &PAYLOAD);
        frame[at] = value;
        (frame, layers.offload())
    };
    let (bare, udp) = (tcp_in(Tunnel::None), Layers::all(&[Tunnel::None])[0]);
    let twice_tagged = tagged(&tagged(&bare.frame(0, &PAYLOAD), 1), 2);
    let mut summed_gre = changed(tcp_in(Tunnel::Gre), 34, 0x80);
    summed_gre.0.splice(38..38, [0; 4]);
    let cases = [
        (frame(0, 900), bare.offload()),
        (udp.frame(0, &PAYLOAD), bare.offload()),
        // A fragment, and a tunnel whose own checksum would be right for no segment.
        changed(bare, 20, 0x20),
        changed(tcp_in(Tunnel::Vxlan), 40, 1),
        (summed_gre.0, summed_gre.1.headers(8, 20, 32)),
        (twice_tagged, bare.offload().headers(22, 20, 32).vlan(3)),
    ];
    for spec in ["model=cx4", "model=cx5"] {
        setup(spec).run(|rig| {
            for (frame, offload) in &cases {
                assert_eq!(send(rig, frame, offload.segment(400)).len(), 0);
            }
        });
    }
}

#[test]
fn packets_beneath_tags_or_labels_are_segmented() {
    let mut judged = Vec::new();
    setup("").run(|rig| {
        for layers in Layers::all(&[Tunnel::None]).iter().filter(|it| it.tcp) {
            let (frame, mut offload) = (layers.spoiled(0, &PAYLOAD), layers.offload());
            let mut labelled = frame.clone();
            labelled.splice(12..14, [0x88, 0x47, 0, 2, 0, 9, 0, 3, 1, 9]);
            offload.l2_len = 22;
            for frame in [labelled, tagged(&tagged(&frame, 1), 2)] {
                judged.extend(send(rig, &frame, offload.segment(400)));
            }
        }
    });
    assert_eq!(judged.len(), 12);
    tshark::assert_good(&judged);
}

#[test]
fn a_tunnel_with_no_checksum_inside_leaves_as_it_is() {
    let layers = tcp_in(Tunnel::Vxlan);
    let mut arp = layers.frame(0, &PAYLOAD);
    arp[62..64].copy_from_slice(&[0x08, 0x06]);
    setup("").run(|rig| assert_eq!(send(rig, &arp, layers.offload()), [arp.clone()]));
}
