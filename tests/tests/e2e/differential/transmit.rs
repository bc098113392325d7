//! Sending, with each offload.

use etherparse::PacketBuilder;
use pollux_tests::flows::{self, Carried, Flow};
use pollux_tests::frames::{self, SOURCE_MAC, STRANGER_MAC};

use super::script::{CHECKSUMS, Script, long_frames};
use super::{MODELS, WITHOUT_DEVX, assert_agree, compare, follow_both};

const VXLAN: u8 = 1;
const GRE: u8 = 2;
const GENEVE: u8 = 4;
const OTHER_UDP_TUNNEL: u8 = 14;

/// A TCP frame over IPv4, with both checksums left zero.
fn unsummed_tcp(payload: usize) -> Vec<u8> {
    let mut frame = Vec::new();
    let payload: Vec<_> = (0..payload).map(|n| (n % 253) as u8).collect();
    let network =
        PacketBuilder::ethernet2(SOURCE_MAC, STRANGER_MAC).ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64);
    network
        .tcp(1, 2, 3, 4)
        .psh()
        .write(&mut frame, &payload)
        .unwrap();
    frame[24..26].fill(0);
    frame[50..52].fill(0);
    frame
}

/// A tunnel whose outer checksums are left zero.
fn unsummed(mut tunnel: Vec<u8>, udp: bool) -> Vec<u8> {
    tunnel[24..26].fill(0);
    if udp {
        tunnel[40..42].fill(0);
    }
    tunnel
}

pub fn plain() -> Script {
    let (mut script, frames) = (Script::default(), frames::mixed(300, 5));
    script
        .restart("")
        .send(&frames, "")
        .send(&vec![frames[0].clone(); 20], "");
    script
        .restart("txq=8 txd=100 tx=MBUF_FAST_FREE")
        .send(&frames, "");
    script
        .restart("mtu=9000 buffer=9300 tx=MULTI_SEGS")
        .send(&frames[..100], "split=50");
    script.send(&long_frames(9014), "split=700");
    script.restart("tx=VLAN_INSERT|MULTI_SEGS");
    // On ConnectX-4, stock loses a frame that has two tags.
    let untagged: Vec<_> = frames
        .iter()
        .filter(|it| it[12] != 0x81)
        .take(60)
        .cloned()
        .collect();
    script
        .send(&untagged, "ask=VLAN vlan=0x2005")
        .send(&untagged, "ask=VLAN vlan=9 split=64");
    script.restart("").send(&frames[..10], "ask=VLAN vlan=9");
    script
}

pub fn offloads() -> Script {
    let mut script = Script::default();
    let short: Vec<_> = (0..40).map(|n| unsummed_tcp(6 + 37 * n % 1300)).collect();
    let long = [700, 1400, 1401, 20_000].map(unsummed_tcp);
    let mut udp6 = Flow::new(Carried::Udp, "[fd00::1]:1", "[fd00::2]:2").frame(STRANGER_MAC);
    udp6[60..62].fill(0);
    let tcp = "IPV4|IP_CKSUM|TCP_CKSUM";

    for more in ["", "|TCP_TSO|MULTI_SEGS|VLAN_INSERT"] {
        script.restart(format!("tx={CHECKSUMS}{more}"));
        script.send(&short, format!("ask={tcp} l2=14 l3=20"));
        script.send(&short[..5], "ask=IPV4|IP_CKSUM l2=14 l3=20");
        script.send(
            &[udp6.clone(), udp6.clone()],
            "ask=IPV6 udp_checksum=1 l2=14 l3=40",
        );
    }
    script.send(
        &long,
        format!("ask={tcp}|TCP_SEG l2=14 l3=20 l4=20 mss=700"),
    );
    script.send(
        &long,
        format!("ask={tcp}|TCP_SEG|VLAN vlan=3 l2=14 l3=20 l4=20 mss=1400"),
    );
    script
}

pub fn tunnels(described: bool) -> Script {
    let mut script = Script::default();
    let more = if described {
        "|UDP_TNL_TSO|GENEVE_TNL_TSO"
    } else {
        ""
    };
    script.restart(format!(
        "tx={CHECKSUMS}|OUTER_IPV4_CKSUM|TCP_TSO|VXLAN_TNL_TSO|GRE_TNL_TSO|MULTI_SEGS{more}"
    ));
    let ask = "outer_l2=14 outer_l3=20 l3=20 l4=20 mss=1000 \
               ask=OUTER_IPV4|OUTER_IP_CKSUM|IPV4|IP_CKSUM|TCP_CKSUM";
    for (inner, segment) in [(unsummed_tcp(100), ""), (unsummed_tcp(5000), "|TCP_SEG")] {
        let mut vxlan = unsummed(flows::in_vxlan(&inner, 7), true);
        script.send(
            &vec![vxlan.clone(); 3],
            format!("tunnel={VXLAN} l2=30 {ask}{segment}"),
        );
        let gre = unsummed(flows::in_gre(&inner, 7), false);
        script.send(&[gre], format!("tunnel={GRE} l2=8 {ask}{segment}"));
        if described {
            let mut geneve = vxlan.clone();
            geneve[36..38].copy_from_slice(&6081u16.to_be_bytes());
            geneve[42..46].copy_from_slice(&[0, 0, 0x65, 0x58]);
            script.send(&[geneve], format!("tunnel={GENEVE} l2=30 {ask}{segment}"));
            // On another port, the card does not know it for a tunnel.
            vxlan[36] = 0x77;
            script.send(
                &[vxlan],
                format!("tunnel={OTHER_UDP_TUNNEL} l2=30 {ask}{segment}"),
            );
        }
    }
    script
}

/// Where the card inserts tags, stock has no routine for those beside TSO unless it inlines too, and
/// crashes.
pub fn inlining_for_stock(model: &str) -> &'static str {
    match model.contains(WITHOUT_DEVX) {
        true => "",
        false => "txqs_min_inline=0",
    }
}

#[test]
fn every_model_sends_the_same_frames() {
    let script = plain();
    for model in MODELS {
        assert_eq!(compare(&script, model, "").count("sent "), 871);
    }
}

#[test]
fn inlining_and_multi_packet_settings_send_the_same_frames() {
    let script = plain();
    for (model, devargs) in [
        ("", "txq_mpw_en=0"),
        (
            "",
            "txqs_min_inline=0,txq_inline_max=700,txq_inline_mpw=128",
        ),
        ("", "txq_inline_min=64"),
    ] {
        assert_eq!(compare(&script, model, devargs).count("sent "), 871);
    }
}

#[test]
fn legacy_multi_packet_send_sends_the_same_frames() {
    let devargs = "txq_mpw_en=1,txq_inline_min=0";
    let [mut stock, mut ours] = follow_both(&plain(), "model=cx4lx,min_inline=0", devargs);
    // Stock miscounts the bytes.
    for transcript in [&mut stock, &mut ours] {
        transcript.lines.retain(|line| !line.contains(" out "));
    }
    assert_agree(&stock, &ours, devargs);
    assert_eq!(ours.count("sent "), 871);
    assert!(
        ours.recording
            .iter()
            .any(|form| form.starts_with("wqe mpw"))
    );
}

#[test]
fn checksums_and_segments_agree() {
    let script = offloads();
    for model in MODELS {
        assert!(compare(&script, model, inlining_for_stock(model)).count("sent ") > 80);
    }
}

#[test]
fn tunnel_offloads_agree() {
    for model in MODELS {
        let described = !model.contains("cx4");
        assert!(compare(&tunnels(described), model, "").count("sent ") >= 24);
    }
}

#[test]
fn metadata_does_not_reach_the_wire() {
    let mut script = Script::default();
    script
        .then("use_metadata")
        .restart("")
        .send(&frames::mixed(50, 1), "metadata=0x1234");
    assert_eq!(compare(&script, "", "").count("sent "), 50);
}
