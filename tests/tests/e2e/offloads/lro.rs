//! Merged TCP segments are the frame that the sender would have made of them.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::thread;
use std::time::Duration;

use etherparse::{
    NetSlice, PacketBuilder, SlicedPacket, TcpHeader, TcpOptionElement, TransportSlice,
};
use pollux_pmd::{Checksum, RxOffloads};
use pollux_tests::capture::assert_same;
use pollux_tests::namespace::rerun_isolated;
use pollux_tests::process::run;
use pollux_tests::segments::Stream;
use pollux_tests::setup::Setup;
use pollux_tests::{flows, frames};

pub fn merging(setup: Setup) -> Setup {
    let setup = setup.receiving(RxOffloads::LRO | RxOffloads::SCATTER);
    setup
        .with(|it| it.port.max_lro_bytes = u16::MAX)
        .rings(32)
        .buffers(4200, 2048)
}

#[test]
fn every_routine_puts_the_headers_right_between_ordinary_frames() {
    let striding = Setup::new("", "mprq_en=1,rxqs_min_mprq=1,mprq_log_stride_num=9");
    let enhanced = Setup::new("model=cx6dx", "rxq_cqe_comp_en=enhanced");
    for setup in Setup::ring_routines().chain([striding, enhanced]) {
        merging(setup).run(|rig| {
            let (mut input, mut expected, mut counts) = (Vec::new(), Vec::new(), Vec::new());
            for (port, (count, len)) in (0..).zip([
                (2, 65),
                (3, 1001),
                (44, 1400),
                (255, 99),
                (5, 700),
                (2, 1399),
                (9, 128),
                (7, 777),
            ]) {
                let (segments, merged) = Stream::new(port & 2 != 0, port).train(count, len);
                let tag = |frame: Vec<u8>| {
                    if port % 3 == 0 {
                        flows::tagged(&frame, 5)
                    } else {
                        frame
                    }
                };
                let plain =
                    vec![frames::udp(frames::STRANGER_MAC, 1, &[3; 30]); usize::from(port / 5 * 5)];
                input.extend(segments.into_iter().map(tag).chain(plain.clone()));
                counts.extend([Some(count)].into_iter().chain(plain.iter().map(|_| None)));
                expected.extend([tag(merged)].into_iter().chain(plain));
            }
            rig.inject(&input);
            let packets = Vec::from_iter(rig.receive().into_iter().map(|it| it.1));
            assert_same(
                &Vec::from_iter(packets.iter().map(|it| it.to_vec())),
                &expected,
            );
            assert_eq!(
                Vec::from_iter(packets.iter().map(|it| it.rx_info().merged_segments())),
                counts
            );
            assert!(
                packets
                    .iter()
                    .all(|it| it.rx_info().l4_checksum() == Checksum::Good)
            );
        });
    }
}

#[test]
fn a_merged_frame_never_outgrows_the_limit_or_the_buffers() {
    let limited = merging(Setup::new("", "")).with(|it| it.port.max_lro_bytes = 5000);
    for (setup, longest) in [
        (limited, 4554),
        (Setup::new("", "").receiving(RxOffloads::LRO), 1554),
    ] {
        setup.run(|rig| {
            let mut stream = Stream::new(false, 2);
            rig.inject(&[(); 18].map(|()| stream.segment(500)));
            let lengths = Vec::from_iter(rig.receive().iter().map(|it| it.1.len()));
            assert_eq!(lengths, vec![longest; 9000 / (longest - 54)]);
        });
    }
}

#[test]
fn where_lro_cannot_work_segments_come_one_by_one_or_it_is_refused() {
    let merging = |spec, devargs| merging(Setup::new(spec, devargs));
    for setup in [
        merging("", "").receiving(RxOffloads::KEEP_FCS),
        merging("", "").buffers(4200, 100),
        merging("", "").with(|it| it.port.max_lro_bytes = 300),
    ] {
        setup.run(|rig| {
            rig.inject(&Stream::new(false, 2).train(3, 70).0);
            assert!(rig.receive().len() == 3 && !rig.rx[0].info().path.contains("LRO"));
        });
    }
    for setup in [merging("", "backend=verbs"), merging("model=cx4lx", "")] {
        assert!(setup.refusal().contains("no receive offload LRO"));
    }
}

#[test]
fn a_stream_from_linux_has_the_same_bytes_and_valid_checksums() {
    if rerun_isolated() {
        return;
    }
    merging(Setup::new("tap=far", "")).run(|rig| {
        let script = format!(
            "ip link set far address 02:00:00:00:00:77; ip address add 10.9.0.1/24 dev far
             ip neighbour add 10.9.0.2 lladdr {} dev far",
            rig.port.mac_address()
        );
        run(Command::new("sh").args(["-ec", &script])).succeeded();
        let stream = Stream::payload(0, 3_000_000);
        let sent = stream.clone();
        let sender = thread::spawn(move || {
            TcpStream::connect("10.9.0.2:80")
                .unwrap()
                .write_all(&sent)
                .unwrap()
        });
        let (mut received, mut merged, mut reply) =
            (Vec::<u8>::new(), 0, TcpHeader::new(80, 0, 0, 30_000));
        for _ in 0..60_000 {
            for (_, packet) in rig.receive() {
                let frame = packet.to_vec();
                let sliced = SlicedPacket::from_ethernet(&frame).unwrap();
                let (Some(NetSlice::Ipv4(ip)), Some(TransportSlice::Tcp(tcp))) =
                    (sliced.net, sliced.transport)
                else {
                    continue;
                };
                let ip = ip.header().to_header();
                assert_eq!(ip.header_checksum, ip.calc_header_checksum());
                assert_eq!(
                    Ok(tcp.checksum()),
                    tcp.calc_checksum_ipv4(ip.source, ip.destination)
                );
                (reply.syn, reply.ack, reply.sequence_number) =
                    (tcp.syn(), true, u32::from(!tcp.syn()));
                reply
                    .set_options(&[TcpOptionElement::MaximumSegmentSize(1460)][..tcp.syn().into()])
                    .unwrap();
                if tcp.syn() || tcp.sequence_number() == reply.acknowledgment_number {
                    received.extend(tcp.payload());
                    let used = tcp.payload().len() as u32 + u32::from(tcp.syn());
                    (reply.destination_port, reply.acknowledgment_number) =
                        (tcp.source_port(), tcp.sequence_number().wrapping_add(used));
                }
                merged +=
                    usize::from(packet.rx_info().merged_segments().is_some()) * tcp.payload().len();
                let (link, mut answer) = (
                    PacketBuilder::ethernet2(rig.mac(), [2, 0, 0, 0, 0, 0x77]),
                    Vec::new(),
                );
                link.ipv4(ip.destination, ip.source, 64)
                    .tcp_header(reply.clone())
                    .write(&mut answer, &[])
                    .unwrap();
                drop(packet);
                let mut burst = rig.burst(&[answer]);
                rig.tx[0].send(&mut burst);
            }
            if received.len() == stream.len() {
                break;
            }
            thread::sleep(Duration::from_millis(1));
        }
        assert!(
            received == stream && merged > stream.len() / 2,
            "{merged} of {}",
            received.len()
        );
        sender.join().unwrap();
    });
}
