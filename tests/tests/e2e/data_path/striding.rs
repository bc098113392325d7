//! Queues in which one descriptor takes many frames.

use pollux_pmd::{Burst, RxOffloads};
use pollux_sim::Runs;
use pollux_tests::capture::assert_same;
use pollux_tests::numbered::frames;
use pollux_tests::setup::{MODELS, STRIDING, Setup};
use pollux_tests::{frames::mixed, logs};

#[test]
fn every_shape_and_format_delivers_intact_frames() {
    let input = mixed(1500, 5);
    let shapes = [
        "",
        "mprq_log_stride_size=6",
        "mprq_log_stride_size=13,mprq_log_stride_num=3",
        "mprq_log_stride_size=8,rxq_cqe_comp_en=0",
        "mprq_log_stride_size=8,rxq_cqe_comp_en=hash",
        "mprq_log_stride_size=8,rxq_cqe_comp_en=checksum,rxq_cqe_size=128",
    ];
    for shape in shapes {
        Setup::new("", &format!("mprq_en=1,rxqs_min_mprq=1,{shape}")).run(|rig| {
            assert!(rig.rx[0].info().path.contains("striding"));
            assert_same(&rig.feed_frames(&input), &input);
        });
    }
}

#[test]
fn a_ring_has_two_descriptors_at_least_on_every_card_that_strides() {
    let input = frames(0..3000, 60);
    for model in &MODELS[1..] {
        let setup = Setup::new(model, "mprq_en=1,rxqs_min_mprq=1,mprq_log_stride_num=9");
        setup.rings(512).run(|rig| {
            assert_eq!(rig.rx[0].info().descriptors, 1024);
            assert_same(&rig.feed_frames(&input), &input);
        });
    }
    let refusal = Setup::new(MODELS[0], STRIDING).refusal();
    assert!(refusal.contains("leave out mprq_en"), "{refusal}");
}

#[test]
fn a_buffer_under_the_cards_minimum_is_enlarged_with_a_warning() {
    let tiny = "mprq_en=1,rxqs_min_mprq=1,mprq_log_stride_size=6,mprq_log_stride_num=3";
    let log = logs::during(|| {
        let received = Setup::new("", tiny).run(|rig| rig.feed_frames(&frames(0..99, 1500)));
        assert_same(&received, &frames(0..99, 1500));
    });
    assert!(log.contains("2^8 strides of 2^6 bytes"), "{log}");
}

#[test]
fn a_short_pool_leaves_the_rest_of_a_run_waiting() {
    let input = frames(0..70, 60);
    Setup::new("", STRIDING).run(|rig| {
        rig.card.cable().set_runs(Runs::None);
        rig.inject(&input[..6]);
        rig.card.cable().set_runs(Runs::Long);
        rig.inject(&input[6..]);
        let (hoard, mut burst) = (rig.starve(20), Burst::new(64));
        assert_eq!(rig.rx[0].receive(&mut burst), 20);
        assert_eq!(rig.rx[0].receive(&mut burst), 0);
        assert_eq!(rig.rx[0].stats().no_buffer, 2);
        drop(hoard);
        assert_same(&rig.feed_frames(&[]), &input[20..]);
    });
}

#[test]
fn held_packets_hold_no_stride_and_own_their_headroom() {
    let (input, mut held) = (frames(0..400, 1024), Vec::new());
    let setup = Setup::new("", STRIDING)
        .rings(64)
        .receiving(RxOffloads::SCATTER);
    setup.buffers(900, 1000).run(|rig| {
        for frames in input.chunks(10) {
            rig.inject(frames);
            held.extend(rig.receive().into_iter().map(|it| it.1));
        }
        held.iter_mut()
            .for_each(|it| it.prepend(128).unwrap().fill(0));
        let bodies: Vec<_> = held
            .drain(..)
            .map(|it| it.to_vec()[128..].to_vec())
            .collect();
        assert_same(&bodies, &input);
    });
}

#[test]
fn a_frame_that_fits_the_strides_but_not_a_buffer_is_dropped_alone() {
    Setup::new("", STRIDING).run(|rig| {
        rig.card.set_mtu(9000);
        let input = [frames(0..5, 60), frames(5..6, 3000), frames(6..9, 2048)].concat();
        assert_same(
            &rig.feed_frames(&input),
            &[&input[..5], &input[6..]].concat(),
        );
        assert_eq!(rig.rx[0].stats().oversize, 1);
    });
}
