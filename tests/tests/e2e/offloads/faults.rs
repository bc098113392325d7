//! All of these at once, while seeded faults strike. Frames may be lost, but none is wrong, doubled
//! or early, nothing leaks, and in the end all works.

use etherparse::{SlicedPacket, TransportSlice};
use fastrand::Rng;
use pollux_pmd::{Pool, RxConfig};
use pollux_tests::flows::Flow;
use pollux_tests::frames::STRANGER_MAC;
use pollux_tests::rig::Rig;
use pollux_tests::segments::Stream;

use super::{hairpin, lro, schedule};
use crate::data_path::model::{choices, seeds};

/// Returns how many frames were merged, turned round, and sent on time.
fn round(rig: &mut Rig, stream: &mut Stream, random: &mut Rng) -> [usize; 3] {
    let turned = Flow::udp_to(53).frame(STRANGER_MAC);
    let mut start = stream.clone();
    rig.inject(&stream.train(random.u8(2..30), random.usize(65..1400)).0);
    rig.card.cable().inject(&turned);
    let time = rig.port.clock().unwrap_or(0) + random.u64(2..20) * 1_000_000;
    let timed = [&[2; 52][..], &time.to_be_bytes()].concat();
    schedule::send_at(rig, time, &[timed]).unwrap();
    _ = rig.port.set_rx_threshold(0, random.u8(..100));
    _ = rig.tx[0].set_rate_limit_kbps(random.bool().then_some(100_000_000));
    let mut counts = [0; 3];
    for _ in 0..45 {
        for (_, packet) in rig.receive() {
            let frame = packet.to_vec();
            let Some(TransportSlice::Tcp(tcp)) =
                SlicedPacket::from_ethernet(&frame).unwrap().transport
            else {
                panic!("{frame:02x?}");
            };
            assert!(
                tcp.sequence_number()
                    .wrapping_sub(start.tcp.sequence_number)
                    < 1 << 20,
                "it came twice"
            );
            (start.tcp, start.ttl) = (tcp.to_header(), frame[if start.ipv6 { 21 } else { 22 }]);
            assert!(frame == start.segment(tcp.payload().len()));
            counts[0] += usize::from(packet.rx_info().merged_segments().is_some());
        }
        let now = rig.port.clock().unwrap_or(u64::MAX);
        for frame in rig.card.cable().take_sent() {
            assert!(frame == turned || u64::from_be_bytes(*frame.last_chunk().unwrap()) <= now);
            counts[1 + usize::from(frame != turned)] += 1;
        }
        rig.tx[0].reclaim();
    }
    counts
}

#[test]
fn seeded_faults_spoil_no_frame_and_leak_nothing() {
    for seed in seeds().step_by(3) {
        let mut random = Rng::with_seed(seed);
        let mut setup = lro::merging(
            random
                .choice(Vec::from_iter(schedule::scheduling()))
                .unwrap(),
        );
        setup.spec += &format!(",seed={seed}");
        setup.devargs += choices::one_of(&mut random, &["", ",delay_drop=3", ",simd=scalar"]);
        let payloads = Pool::builder().buffers(2048).build().unwrap();
        setup.with(|it| it.port.rx_queues = 2).run(|rig| {
            rig.port.stop().unwrap();
            rig.rx.clear();
            let config = RxConfig::new().descriptors(32);
            rig.rx.push(match random.bool() {
                true => rig
                    .port
                    .split_rx_queue(0, &[(&rig.pool, 128), (&payloads, 999)], &config)
                    .unwrap(),
                false => rig.port.rx_queue(0, &rig.pool, &config).unwrap(),
            });
            let queue = rig.port.hairpin_queue(1).unwrap();
            rig.port.add_flow(&hairpin::to_queue(53, 1)).unwrap();
            rig.port.start().unwrap();
            let (mut stream, mut link) = (Stream::new(random.bool(), random.u16(..)), None);
            for _ in 0..25 {
                choices::habit(rig.card.cable(), &mut random);
                choices::fault(rig.card.cable(), &mut random);
                link = link
                    .filter(|_| random.bool())
                    .or_else(|| rig.port.link_hairpin(&queue).ok());
                round(rig, &mut stream, &mut random);
            }
            rig.card.cable().clear_faults();
            // The news of an overrun may not have reached the queue yet.
            while rig.port.next_event().is_some() {}
            drop(link);
            let _link = rig.port.link_hairpin(&queue).unwrap();
            let counts = [(); 3].map(|()| round(rig, &mut stream, &mut random));
            assert_eq!(
                counts[2],
                [1; 3],
                "repeat it with POLLUX_SEEDS={seed}..{}",
                seed + 1
            );
        });
        assert_eq!(payloads.available(), payloads.capacity());
    }
}
