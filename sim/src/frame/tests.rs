//! Frames built by `etherparse` judge the parser, the checksums and segmentation.

use etherparse::{IpHeaders, PacketBuilder, PacketBuilderStep};
use proptest::prelude::*;

use super::*;

const ALL: Fill = Fill {
    l3: true,
    l4: true,
    inner_l3: true,
    inner_l4: true,
};

fn ip(v6: bool) -> PacketBuilderStep<IpHeaders> {
    let link = PacketBuilder::ethernet2([2; 6], [4; 6]);
    if v6 {
        link.ipv6([1; 16], [2; 16], 9)
    } else {
        link.ipv4([10, 0, 0, 1], [10, 0, 0, 2], 9)
    }
}

fn udp(v6: bool, port: u16, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    ip(v6).udp(7, port).write(&mut frame, payload).unwrap();
    frame
}

fn tcp(v6: bool, sequence: u32, last: bool, payload: &[u8]) -> Vec<u8> {
    let (mut frame, header) = (Vec::new(), ip(v6).tcp(7, 80, sequence, 99));
    if last { header.fin().psh() } else { header }
        .write(&mut frame, payload)
        .unwrap();
    frame
}

fn raw(v6: bool, protocol: u8, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    ip(v6).write(&mut frame, protocol.into(), payload).unwrap();
    frame
}

fn in_vxlan(v6: bool, inner: &[u8]) -> Vec<u8> {
    udp(v6, 4789, &[&[8, 0, 0, 0, 0, 1, 2, 0], inner].concat())
}

fn segments(frame: &[u8], header_len: usize, mss: usize) -> Vec<Vec<u8>> {
    let (parsed, mut scratch, mut all) = (parse(frame), Vec::new(), Vec::new());
    let keep = |segment: &[u8]| all.push(segment.to_vec());
    segment(frame, &parsed, header_len, mss, ALL, &mut scratch, keep);
    all
}

#[test]
fn finds_headers_behind_two_tags_and_ip_options() {
    let plain = udp(false, 9, b"abc");
    let tags = [0x88, 0xa8, 0x20, 5, 0x81, 0, 0, 6];
    let mut frame = [&plain[..12], &tags, &plain[12..34], &[1; 4], &plain[34..]].concat();
    frame[22] += 1;
    frame[25] += 4;
    let outer = parse(&frame).outer;
    assert_eq!((outer.vlans, outer.vlan_tci(&frame)), (2, Some(0x2005)));
    assert_eq!(
        (outer.l3_at, outer.l4_at, outer.headers_end(&frame)),
        (22, 46, 54)
    );
    assert_eq!(outer.addresses(&frame), [10, 0, 0, 1, 10, 0, 0, 2]);
    assert_eq!(outer.ports(&frame), Some(&[0, 7, 0, 9]));
    assert!(outer.l4_ok(&frame) && !outer.l3_ok(&frame));
    outer.fill_l3(&mut frame);
    assert_eq!(raw_sum(&frame[22..46]), 0xffff);
}

#[test]
fn walks_ipv6_extensions_and_stops_at_fragments() {
    let datagram = &udp(true, 9, b"abc")[54..];
    let frame = raw(true, 60, &[&[17, 0, 1, 4, 0, 0, 0, 0], datagram].concat());
    let outer = parse(&frame).outer;
    assert!(outer.l4 == L4::Udp && outer.l4_at == 62 && outer.l4_ok(&frame));

    let of_ipv6 = raw(true, 44, &[&[17, 0, 0, 1, 0, 0, 0, 7], datagram].concat());
    let mut of_ipv4 = udp(false, 9, b"abc");
    of_ipv4[20] = 0x20;
    for frame in [of_ipv6, of_ipv4] {
        let outer = parse(&frame).outer;
        assert!(outer.fragment && outer.l4 == L4::None && !outer.l4_ok(&frame));
    }
}

#[test]
fn finds_tunnels_and_security_associations() {
    let inner = tcp(false, 1, false, b"abc");
    let gre = |protocol| Tunnel::Gre {
        protocol,
        key: Some(5),
    };
    let in_gre = |[high, low]: [u8; 2], inner: &[u8]| {
        raw(
            false,
            47,
            &[&[0x20, 0, high, low, 0, 0, 0, 5], inner].concat(),
        )
    };
    for (frame, tunnel) in [
        (in_vxlan(true, &inner), Tunnel::Vxlan { vni: 0x102 }),
        (in_gre([0x65, 0x58], &inner[..]), gre(0x6558)),
        (in_gre([8, 0], &inner[14..]), gre(0x0800)),
    ] {
        let parsed = parse(&frame);
        let inner = parsed.inner.unwrap();
        assert_eq!((parsed.tunnel, inner.l4), (tunnel, L4::Tcp));
        assert!(inner.l3_ok(&frame) && inner.l4_ok(&frame));
    }
    let esp = raw(false, 50, &[1, 2, 3, 4, 0, 0, 0, 1]);
    assert_eq!(parse(&esp).outer.spi(&esp), Some(&[1, 2, 3, 4]));
}

#[test]
fn fills_at_software_parser_offsets() {
    let good = udp(false, 6081, &tcp(true, 1, false, b"abc"));
    let mut frame = good.clone();
    frame[96 + 16] ^= 1;
    Headers::at(&frame, 56, Some(96), L3::Ipv6, L4::Tcp).fill_l4(&mut frame);
    assert_eq!(frame, good);
}

#[test]
fn segments_equal_frames_built_one_by_one() {
    let payload: Vec<u8> = (0..2500).map(|byte| byte as u8).collect();
    for tunnelled in [false, true] {
        let wrap = |frame: Vec<u8>| {
            if tunnelled {
                in_vxlan(true, &frame)
            } else {
                frame
            }
        };
        let frame = wrap(tcp(true, u32::MAX, true, &payload));
        let header_len = parse(&frame).innermost().headers_end(&frame);
        let segments = segments(&frame, header_len, 1000);
        let pieces = [u32::MAX, 999, 1999].into_iter().zip(payload.chunks(1000));
        let expected = pieces.map(|(at, piece)| wrap(tcp(true, at, at == 1999, piece)));
        assert_eq!(segments, expected.collect::<Vec<_>>());
    }
}

#[test]
fn each_ipv4_segment_takes_the_next_id() {
    let segments = segments(&tcp(false, 0, false, &[0; 30]), 54, 10);
    assert!(segments.iter().all(|it| parse(it).outer.l3_ok(it)));
    let ids: Vec<_> = segments.iter().flat_map(|it| be16(it, 18)).collect();
    assert_eq!(ids, [0, 1, 2]);
}

#[test]
fn fcs_is_crc32_least_byte_first() {
    assert_eq!(fcs(b"123456789"), [0x26, 0x39, 0xf4, 0xcb]);
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn checksums_agree_with_etherparse(
        v6: bool, is_tcp: bool, payload in prop::collection::vec(any::<u8>(), 1..1500),
    ) {
        let inner = if is_tcp { tcp(v6, 1, false, &payload) } else { udp(v6, 9, &payload) };
        let good = [in_vxlan(!v6, &inner), vec![0xee; 3]].concat();
        let (parsed, mut frame) = (parse(&good), good.clone());
        let layers = [parsed.outer, parsed.inner.unwrap()];
        for layer in layers {
            prop_assert!(layer.l3_ok(&good) && layer.l4_ok(&good));
            frame[usize::from(layer.l4_at) + if layer.l4 == L4::Tcp { 16 } else { 6 }] ^= 0x10;
            if layer.l3 == L3::Ipv4 {
                frame[usize::from(layer.l3_at) + 10] ^= 1;
                prop_assert!(!layer.l3_ok(&frame));
            }
        }
        prop_assert!(!layers[1].l4_ok(&frame));
        parsed.fill_checksums(&mut frame, ALL);
        prop_assert_eq!(frame, good);
    }

    /// Frames of plain UDP skip the parser, and must lose nothing by it.
    #[test]
    fn the_short_cut_agrees_with_the_parser(cut in 30..300_usize, at in 12..42_usize, byte: u8) {
        let mut frame = udp(false, 0x12b0, &[0; 60]);
        prop_assert!(Parsed::is_plain_udp(&frame));
        frame[at] = byte;
        frame.truncate(cut);
        prop_assert!(!Parsed::is_plain_udp(&frame) || parse(&frame) == Parsed::PLAIN_UDP);
    }

    #[test]
    fn damaged_frames_keep_their_headers_in_bounds(
        v6: bool, cut in 0..160_usize, at in 0..160_usize, byte: u8, header_len in 0..160_usize,
    ) {
        let mut frame = in_vxlan(v6, &tcp(v6, 1, false, &[0; 60]));
        frame[at] = byte;
        frame.truncate(cut);
        let parsed = parse(&frame);
        let layer = parsed.innermost();
        prop_assert!(usize::from(layer.l4_at) <= frame.len());
        prop_assert!(layer.l4 != L4::Tcp || !layer.l4_ok(&frame));
        segments(&frame, header_len, 16);
    }
}
