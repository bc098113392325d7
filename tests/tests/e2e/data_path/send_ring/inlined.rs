//! The buffers of packets that are copied into the ring.

use pollux_pmd::{Burst, TxFlags, TxOffload};
use pollux_tests::capture::assert_same;
use pollux_tests::numbered::{chain, frame};
use pollux_tests::setup::Setup;

#[test]
fn a_wholly_inlined_packet_is_freed_within_the_burst_and_stays_in_flight() {
    let routines = [
        "txqs_min_inline=0",
        "txqs_min_inline=0,txq_mpw_en=0",
        "txq_inline_min=128",
    ];
    for devargs in routines {
        Setup::new("", devargs).rings(64).run(|rig| {
            let free = rig.pool.available();
            // Runs of both kinds and of one, which start at many places in the ring.
            for (count, period) in (1..40).zip([1, 2, 3, 50].into_iter().cycle()) {
                let len = |n| if n % period == period - 1 { 1000 } else { 100 };
                let input: Vec<_> = (0..count).map(|n| frame(n, len(n))).collect();
                let mut burst = rig.burst(&input);
                if count % 3 == 0 {
                    // It takes the burst off the plain path.
                    let hint = TxOffload::new().with(TxFlags::IPV6);
                    burst.edit(0, |it| it.set_tx_offload(hint));
                }
                assert_eq!(rig.tx[0].send(&mut burst), input.len());
                assert_eq!(free - rig.pool.available(), (count / period) as usize);
                assert_eq!(rig.tx[0].in_flight(), input.len());
                rig.starve(0)
                    .iter_mut()
                    .for_each(|it| it.extend_from_slice(&[0; 100]).unwrap());
                assert_same(&rig.flush(), &input);
            }
            let mut burst = Burst::new(1);
            let packet = chain(&rig.pool, &frame(0, 100), &[10, 0, 30]);
            burst.push(packet).unwrap();
            assert_eq!(rig.tx[0].send(&mut burst), 1);
            assert_eq!(rig.pool.available(), free);
            assert_eq!(rig.flush(), [frame(0, 100)]);
        });
    }
}
