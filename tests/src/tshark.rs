//! Wireshark's dissectors, as an outside judge of checksums.

use std::process::Command;

use crate::capture::Scratch;
use crate::process::run;

/// For each frame, tshark's verdict on each of its checksums: true if it is good.
/// With `fcs`, the frames end with theirs.
pub fn verdicts(frames: &[Vec<u8>], fcs: bool) -> Vec<Vec<bool>> {
    let scratch = Scratch::with_input(frames);
    let mut tshark = Command::new("tshark");
    tshark.arg("-nr").arg(scratch.path("in.pcap"));
    tshark.args(["-T", "fields", "-o", "tcp.desegment_tcp_streams:FALSE"]);
    // The card cannot fill in the UDP checksum of a tunnel, which may leave it out (RFC 6935).
    tshark.args(["-o", "udp.ignore_ipv6_zero_checksum:TRUE"]);
    if fcs {
        tshark.args(["-o", "eth.fcs:Always", "-o", "eth.check_fcs:TRUE"]);
        tshark.args(["-e", "eth.fcs.status"]);
    } else {
        for protocol in ["ip", "tcp", "udp"] {
            tshark.args(["-o", &format!("{protocol}.check_checksum:TRUE")]);
            tshark.args(["-e", &format!("{protocol}.checksum.status")]);
        }
    }
    // 0 is bad and 1 is good. 3 and 4 are a UDP checksum of zero, as tunnels have, in IPv4 and IPv6.
    let line = |line: &str| {
        let statuses = line
            .split(['\t', ','])
            .filter(|it| !["", "3", "4"].contains(it));
        statuses.map(|status| status == "1").collect()
    };
    let output = run(&mut tshark).succeeded().stdout;
    let verdicts: Vec<_> = output.lines().map(line).collect();
    assert_eq!(verdicts.len(), frames.len());
    verdicts
}

/// Requires every frame to have a checksum, and every checksum to be good.
#[track_caller]
pub fn assert_good(frames: &[Vec<u8>]) {
    for (verdicts, frame) in verdicts(frames, false).iter().zip(frames) {
        let good = !verdicts.is_empty() && !verdicts.contains(&false);
        assert!(good, "tshark says {verdicts:?} of {frame:02x?}");
    }
}

/// Requires every frame to be ESP with a good ICV, around TCP or UDP with good checksums. Each association
/// has its SPI, whether it is over IPv6, and its key with the salt.
#[track_caller]
pub fn assert_decrypts(frames: &[Vec<u8>], associations: &[(u32, bool, Vec<u8>)]) {
    let scratch = Scratch::with_input(frames);
    let mut tshark = Command::new("tshark");
    tshark.arg("-nr").arg(scratch.path("in.pcap"));
    for setting in [
        "esp.enable_encryption_decode",
        "esp.enable_authentication_check",
        "ip.check_checksum",
        "tcp.check_checksum",
        "udp.check_checksum",
    ] {
        tshark.args(["-o", &format!("{setting}:TRUE")]);
    }
    for (spi, is_ipv6, material) in associations {
        let (version, key) = (if *is_ipv6 { 6 } else { 4 }, hex::encode(material));
        let cipher = "AES-GCM with 16 octet ICV [RFC4106]";
        tshark.args([
            "-o",
            &format!(
                r#"uat:esp_sa:"IPv{version}","*","*","{spi:#010x}","{cipher}","0x{key}","NULL","""#
            ),
        ]);
    }
    let good = "esp.icv_good == 1 && (tcp.checksum.status == 1 || udp.checksum.status == 1) && !(ip.checksum.status == 0)";
    let passed = run(tshark.args(["-Y", good])).succeeded().stdout;
    assert_eq!(passed.lines().count(), frames.len(), "{passed}");
}
