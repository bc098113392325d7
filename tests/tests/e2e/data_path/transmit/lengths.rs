//! Frames at the limits of the MTU, and of what a WQE holds.

use pollux_pmd::{Packet, TxFlags, TxOffload, TxOffloads};
use pollux_tests::built::pollux;
use pollux_tests::capture::{Scratch, assert_same};
use pollux_tests::layered::{Layers, Tunnel};
use pollux_tests::logs;
use pollux_tests::numbered::{chain, frame, frames};
use pollux_tests::process::run;
use pollux_tests::rig::Rig;
use pollux_tests::setup::Setup;

use super::{asking, everywhere};

/// Sends one burst, and returns the lengths on the cable and the packets rejected.
fn outcome(rig: &mut Rig, packets: Vec<Packet>) -> (Vec<usize>, u64) {
    rig.port.reset_stats();
    let sent = rig.transmit(packets.into_iter(), 40);
    let stats = rig.tx[0].stats();
    assert_eq!(
        (stats.packets, stats.bytes),
        (sent.len() as u64, sent.concat().len() as u64)
    );
    (sent.iter().map(Vec::len).collect(), stats.rejected)
}

#[test]
fn a_frame_over_the_mtu_is_rejected_wherever_it_is_in_a_burst() {
    for setup in everywhere() {
        setup.run(|rig| {
            // The second is short enough to be inlined, and the third must be heeded too.
            for mtu in [1500, 100, 2000] {
                rig.port.set_mtu(mtu).unwrap();
                let longest = usize::from(mtu) + 18;
                for (count, odd) in (0..37).map(|odd| (37, odd)).chain([(1, 0)]) {
                    let packet = |n| rig.pool.packet(&frame(0, longest + usize::from(n == odd)));
                    let packets = (0..count).map(|n| packet(n).unwrap()).collect();
                    assert_eq!(outcome(rig, packets), (vec![longest; count - 1], 1));
                }
            }
        });
    }
}

#[test]
fn the_mtu_counts_every_segment_of_a_chain_and_an_inserted_tag() {
    let hint = TxOffload::new().with(TxFlags::NO_INLINE);
    let tag = TxOffload::new().vlan(3);
    let cases: [(_, &[usize], _); 4] = [
        (hint, &[], 1518),
        (TxOffload::new(), &[1000, 500], 1518),
        (tag, &[], 1514),
        (tag, &[10, 1000], 1514),
    ];
    for setup in everywhere() {
        setup.sending(TxOffloads::VLAN_INSERT).run(|rig| {
            let log = logs::during(|| {
                for (offload, cuts, fits) in cases {
                    let packet = |len| asking(chain(&rig.pool, &frame(0, len), cuts), offload);
                    let packets = [fits, fits + 1, fits].map(packet).into();
                    assert_eq!(outcome(rig, packets), (vec![1518; 2], 1));
                }
            });
            assert!(log.contains("MTU"), "{log}");
        });
    }
}

#[test]
fn the_mtu_holds_for_each_tcp_segment() {
    let layers = Layers::all(&[Tunnel::None])[1];
    for setup in everywhere() {
        let offloads = TxOffloads::TSO | TxOffloads::VLAN_INSERT;
        setup.sending(offloads).run(|rig| {
            for (offload, fits) in [(layers.offload(), 1452), (layers.offload().vlan(3), 1448)] {
                let packet = |(payload, size): (u16, u16)| {
                    let frame = layers.frame(0, &vec![7; payload.into()]);
                    asking(chain(&rig.pool, &frame, &[1000]), offload.segment(size))
                };
                // A segment size over the MTU does no harm to a payload that fits.
                let asked = [
                    (2 * fits, fits),
                    (2 * fits, fits + 1),
                    (fits, 9000),
                    (fits + 1, 9000),
                ];
                let packets = asked.map(packet).into();
                assert_eq!(outcome(rig, packets), (vec![1518; 3], 2));
            }
        });
    }
}

#[test]
fn a_large_inline_minimum_leaves_room_for_every_pointer() {
    for least in [291, 400, 915, 960] {
        let setup = Setup::new("model=cx4", &format!("txq_inline_min={least}"));
        setup.sending(TxOffloads::VLAN_INSERT).run(|rig| {
            let input: Vec<_> = (905..965).chain([1514]).map(|len| frame(1, len)).collect();
            let pool = rig.pool.clone();
            for cuts in [&[][..], &[1], &[20; 39], &[vec![900], vec![1; 38]].concat()] {
                let packets = || input.iter().map(|it| chain(&pool, it, cuts));
                assert_same(&rig.transmit(packets(), 8), &input);
                let tagged = packets().map(|it| asking(it, TxOffload::new().vlan(3)));
                assert_eq!(rig.transmit(tagged, 8).len(), input.len());
            }
        });
    }
}

#[test]
fn l2fwd_loses_nothing_with_the_largest_inline_minimum() {
    let input = [60, 930, 931, 1514].map(|len| frames(0..200, len)).concat();
    let scratch = Scratch::with_input(&input);
    let command = "l2fwd --sim rx=in.pcap --sim tx=out.pcap -P --no-mac-updating \
                   -a 7f:00.0 -a 7f:00.1,txq_inline_min=960";
    run(pollux(command).current_dir(&scratch)).succeeded();
    assert_same(&scratch.take_output(), &input);
}
