//! Frames that are split over the buffers of several pools.

use pollux_pmd::{ErrorKind, Pool, RxConfig};
use pollux_tests::capture::assert_same;
use pollux_tests::frames;
use pollux_tests::setup::Setup;

#[test]
fn each_part_goes_to_its_own_pool_and_comes_back_to_it() {
    let pool = |room| {
        Pool::builder()
            .buffers(200)
            .cache(0)
            .headroom(0)
            .data_room(room)
            .build()
            .unwrap()
    };
    let (middle, rest) = (pool(128), pool(640));
    for setup in Setup::rx_routines() {
        setup.run(|rig| {
            rig.port.stop().unwrap();
            rig.rx.clear();
            let (parts, config) = (
                [(&rig.pool, 42), (&middle, 100), (&rest, 300)],
                RxConfig::new().descriptors(16),
            );
            rig.rx
                .push(rig.port.split_rx_queue(0, &parts, &config).unwrap());
            rig.port.start().unwrap();
            for (len, expected) in [
                (60, &[42, 18][..]),
                (142, &[42, 100]),
                (143, &[42, 100, 1]),
                (1514, &[42, 100, 300, 640, 432]),
            ] {
                let frame = frames::udp(frames::STRANGER_MAC, 1, &vec![7; len - 42]);
                let before = [&middle, &rest].map(Pool::available);
                let packet = rig.deliver(&frame).1;
                assert_eq!(Vec::from_iter(packet.segments().map(<[u8]>::len)), expected);
                assert_eq!(packet.to_vec(), frame);
                let held = [&middle, &rest].map(Pool::available);
                drop(packet);
                assert!(held[0] <= before[0]);
                assert_eq!(
                    [middle.available() - held[0], rest.available() - held[1]],
                    [1, expected.len() - 2]
                );
            }
            let input = frames::mixed(3000, 4);
            assert_same(&rig.feed_frames(&input), &input);
        });
        assert_eq!([&middle, &rest].map(Pool::available), [200; 2]);
    }
}

#[test]
fn impossible_parts_are_refused_and_take_no_buffer() {
    let small = Pool::builder().buffers(20).cache(0).build().unwrap();
    Setup::new("", "").run(|rig| {
        rig.port.stop().unwrap();
        rig.rx.clear();
        let pool = &rig.pool;
        for (parts, kind, words) in [
            (&[][..], ErrorKind::InvalidInput, "number of parts"),
            (&[(pool, 64); 9], ErrorKind::InvalidInput, "from 1 to 8"),
            (
                &[(pool, 64), (pool, 0)],
                ErrorKind::InvalidInput,
                "part's length",
            ),
            (&[(pool, 9000)], ErrorKind::InvalidInput, "part's length"),
            (
                &[(pool, 64), (&small, 2000)],
                ErrorKind::Exhausted,
                "larger pool",
            ),
        ] {
            let error = rig
                .port
                .split_rx_queue(0, parts, &RxConfig::new())
                .unwrap_err();
            assert!(
                error.kind() == kind && error.to_string().contains(words),
                "{error}"
            );
        }
    });
    assert_eq!(small.available(), 20);
}
