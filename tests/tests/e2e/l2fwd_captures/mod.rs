//! `pollux l2fwd` on capture files as they are really saved. Wireshark's tools write the formats.

mod dead_ends;
mod outputs;
mod pcapng;
mod pipes;

use std::fs::{self, File};
use std::process::Command;

use pcap_file::Endianness;
use pcap_file::pcap::{PcapHeader, PcapReader, PcapWriter};
use pollux_tests::built::pollux;
use pollux_tests::capture::{Scratch, assert_same};
use pollux_tests::flows::{Flow, in_gre, in_vxlan, not_ip, tagged};
use pollux_tests::frames::{self, STRANGER_MAC};
use pollux_tests::process::{Finished, run};

/// Tags, tunnels, fragments, frames that are not IP, and the shortest and longest lengths.
fn odd_frames() -> Vec<Vec<u8>> {
    let (udp, other) = (Flow::udp_to(9).frame(STRANGER_MAC), not_ip([0xff; 6]));
    let longest = frames::udp(STRANGER_MAC, 1, &[3; 1472]);
    let (mut first_fragment, mut later_fragment) = (longest.clone(), udp.clone());
    (first_fragment[20], later_fragment[21]) = (0x20, 185);
    vec![
        other[..14].to_vec(),
        other[..42].to_vec(),
        tagged(&other[..46], 7),
        tagged(&tagged(&udp, 7), 8),
        tagged(&longest, 7),
        in_gre(&udp, 1),
        in_vxlan(&udp, 1),
        udp[..30].to_vec(),
        first_fragment,
        later_fragment,
    ]
}

/// Makes `saved` from `in.pcap` with a shell command, and forwards it.
fn forward(scratch: &Scratch, save: &str) -> Finished {
    run(Command::new("sh").args(["-ec", save]).current_dir(scratch)).succeeded();
    run(pollux("l2fwd --sim rx=saved --sim tx=out.pcap -P --no-mac-updating").current_dir(scratch))
}

#[test]
fn every_format_gives_the_same_frames() {
    let frames = odd_frames();
    let scratch = Scratch::with_input(&frames);
    let header = PcapHeader {
        endianness: Endianness::Big,
        ..PcapHeader::default()
    };
    let mut big =
        PcapWriter::with_header(File::create(scratch.path("big")).unwrap(), header).unwrap();
    for packet in PcapReader::new(File::open(scratch.path("in.pcap")).unwrap()).unwrap() {
        big.write_packet(&packet.unwrap()).unwrap();
    }
    big.flush().unwrap();
    for save in [
        "cp in.pcap saved",
        "cp big saved",
        "editcap -F nsecpcap in.pcap saved",
        "editcap -F pcapng -a 2:comment in.pcap saved",
        "gzip <in.pcap >saved",
        "editcap -F pcapng in.pcap - | gzip >saved",
    ] {
        forward(&scratch, save).succeeded();
        assert_same(&scratch.take_output(), &frames);
    }
}

#[test]
fn a_capture_with_no_frame_is_no_error() {
    let scratch = Scratch::with_input(&[]);
    for save in ["cp in.pcap saved", "editcap -F pcapng in.pcap saved"] {
        forward(&scratch, save).succeeded();
        assert_same(&scratch.take_output(), &[]);
    }
}

#[test]
fn a_capture_that_cannot_be_replayed_is_refused_by_its_cause_and_the_old_output_stays() {
    let scratch = Scratch::with_input(&odd_frames());
    fs::write(scratch.path("out.pcap"), "precious").unwrap();
    for (save, cause) in [
        ("editcap -T linux-sll2 in.pcap saved", "(276), not Ethernet"),
        (
            "editcap -F pcap -T netlink in.pcap saved",
            "(253), not Ethernet",
        ),
        ("editcap -s 96 in.pcap saved", "frame 5 was clipped"),
        ("head -c -9 in.pcap >saved", "cut off after 9 whole frames"),
        ("echo these are only words >saved", "not a pcap or pcapng"),
        (": >saved", "empty"),
    ] {
        forward(&scratch, save).failed_with(cause);
        assert_eq!(fs::read(scratch.path("out.pcap")).unwrap(), b"precious");
    }
}

#[test]
fn jumbo_frames_need_the_mtu_on_both_ports() {
    let frames = [frames::udp(STRANGER_MAC, 1, &[3; 8972])];
    let scratch = Scratch::with_input(&frames);
    forward(&scratch, "cp in.pcap saved").failed_with("mtu=9000");
    let forward = |sender| {
        let ports = format!("--sim rx=in.pcap,mtu=9000 --sim tx=out.pcap,mtu={sender}");
        run(pollux(&format!("l2fwd {ports} -P --no-mac-updating")).current_dir(&scratch))
    };
    forward(9000).succeeded();
    assert_same(&scratch.take_output(), &frames);
    forward(1500).printed("the longer frames will be rejected");
}
