//! What the card says of a frame, and what it does to one.

use pollux_tests::capture::assert_same;
use pollux_tests::flows::{Flow, tagged};
use pollux_tests::frames::STRANGER_MAC;
use pollux_tests::layered::{Layers, Tunnel};
use pollux_tests::tshark;

use super::{MODES, Testpmd, assert_has};

const CHECKSUM_MODE: &str = "csum set ip hw 0
csum set outer-ip hw 0
csum set udp hw 0
csum set tcp hw 0
csum parse-tunnel on 0
csum mac-swap off 0
set fwd csum";

#[test]
fn checksums_are_filled_in() {
    let layers = Layers::all(&[Tunnel::None, Tunnel::Vxlan, Tunnel::Gre]);
    let input: Vec<_> = layers.iter().map(|it| it.spoiled(0, &[7; 101])).collect();
    let testpmd = Testpmd {
        set_up: CHECKSUM_MODE,
        input: &input,
        ..Testpmd::default()
    };
    let outcome = testpmd.forward(input.len());
    tshark::assert_good(&outcome.sent[0]);
    assert_has(&outcome.report, &["checksums=0xc0", "checksums=0x70"]);
}

#[test]
fn tcp_is_segmented() {
    let payload: Vec<_> = (0..1250).map(|n| n as u8).collect();
    let mut layers = Layers::all(&[Tunnel::None, Tunnel::Vxlan, Tunnel::Gre]);
    layers.retain(|it| it.tcp);
    let input: Vec<_> = layers.iter().map(|it| it.frame(0, &payload)).collect();
    let testpmd = Testpmd {
        set_up: &format!("{CHECKSUM_MODE}\ntso set 500 0\ntunnel_tso set 500 0"),
        input: &input,
        ..Testpmd::default()
    };
    let sent = &testpmd.forward(input.len() * 3).sent[0];
    tshark::assert_good(sent);
    for (layers, segments) in layers.iter().zip(sent.chunks(3)) {
        let (_, tcp) = layers.offsets();
        for (n, (segment, part)) in segments.iter().zip(payload.chunks(500)).enumerate() {
            assert_eq!(segment[tcp + 4..tcp + 8], (n as u32 * 500).to_be_bytes());
            assert_eq!(segment[tcp + 32..], *part, "{layers:?}");
        }
    }
}

#[test]
fn packet_types_checksum_status_and_timestamps_are_reported() {
    let layers = Layers::all(&[Tunnel::None]);
    let good_and_bad = |it: &Layers| [it.frame(0, &[7; 40]), it.spoiled(0, &[7; 40])];
    let input: Vec<_> = layers.iter().flat_map(good_and_bad).collect();
    let testpmd = Testpmd {
        options: "--enable-rx-cksum --enable-rx-timestamp",
        before: "set verbose 1",
        input: &input,
        ..Testpmd::default()
    };
    let outcome = testpmd.forward(input.len());
    let received = outcome.received();
    assert_eq!(received.len(), input.len());
    for (layers, pair) in layers.iter().zip(received.chunks(2)) {
        let (l3, l4) = (
            if layers.v6 { "6" } else { "4" },
            if layers.tcp { "TCP" } else { "UDP" },
        );
        let kind = format!("hw ptype: L2_ETHER L3_IPV{l3}_EXT_UNKNOWN L4_{l4}");
        assert_has(pair[0], &[&kind, "IP_CKSUM_GOOD", "L4_CKSUM_GOOD"]);
        assert_has(pair[1], &[&kind, " timestamp "]);
        assert!(!pair[1].contains("L4_CKSUM_GOOD") && !pair[1].contains(" timestamp 0 "));
        assert_eq!(pair[1].contains("IP_CKSUM_GOOD"), layers.v6);
    }
}

#[test]
fn vlan_tags_are_stripped_and_inserted() {
    let frame = Flow::udp_to(9).frame(STRANGER_MAC);
    let swapped = [&frame[6..12], &frame[..6], &frame[12..]].concat();
    for (mode, form) in MODES
        .into_iter()
        .zip(["create_rq plain fcs", "create_wq plain flags=0x3"])
    {
        let testpmd = Testpmd {
            ports: &[("", mode)],
            options: "--enable-hw-vlan-strip --disable-crc-strip",
            set_up: "tx_vlan set 0 9\nset fwd macswap\nset verbose 1",
            input: &[tagged(&frame, 0x2007)],
            ..Testpmd::default()
        };
        let outcome = testpmd.forward(1);
        assert_has(outcome.received()[0], &["VLAN tci=0x2007", "VLAN_STRIPPED"]);
        assert_has(&outcome.report, &[form, "vlan"]);
        assert_same(&outcome.sent[0], &[tagged(&swapped, 9)]);
    }
}
