//! What `scripts/test-arm` runs on several kinds of aarch64 machine.

mod barriers;

use std::process::Command;

use pollux_pmd::TxConfig;
use pollux_sim::Area;
use pollux_tests::numbered::frames;
use pollux_tests::process::run;
use pollux_tests::setup::Setup;
use pollux_tests::{c_program, dpdk};

fn machine(name: libc::c_int) -> usize {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(name) as usize }
}

#[test]
fn the_neon_routines_forward_on_every_doorbell_register() {
    let (page, line) = (
        machine(libc::_SC_PAGESIZE),
        machine(libc::_SC_LEVEL1_DCACHE_LINESIZE),
    );
    assert_eq!(
        page.to_string(),
        std::env::var("QEMU_PAGESIZE").unwrap_or(page.to_string())
    );
    for backend in ["backend=devx", "backend=verbs"] {
        let setup = Setup::new("", backend)
            .with(|it| (it.port.tx_queues, it.tx) = (40, TxConfig::new().low_latency(true)));
        setup.run(|rig| {
            let input = frames(0..200, 60);
            assert_eq!(rig.feed_frames(&input), input);
            for (tx, frame) in rig.tx.iter_mut().zip(&input) {
                tx.send_now(frame).unwrap();
                rig.card.0.settle();
            }
            assert_eq!(rig.card.cable().take_sent(), input[..40]);
            assert_eq!(rig.card.cable().counters().blue_flame, 40);
            let is_wide = |(area, _): &(Area, _)| *area == Area::Cq { entry_bytes: 128 };
            assert_eq!(rig.card.0.areas().iter().any(is_wide), line >= 128);
        });
        Setup::new("", backend).run(|rig| {
            let [rx, tx] = [rig.rx[0].info().path, rig.tx[0].info().path];
            println!(
                "pages of {page}, lines of {line}, {backend}: receives with {rx}; sends with {tx}"
            );
            assert!(rx.starts_with("neon, compressed") && tx.starts_with("neon"));
            let input = frames(0..200, 60);
            assert_eq!(rig.transmit_frames(&input, 32), input);
        });
    }
}

#[test]
fn the_plugin_sends_with_neon() {
    let mut command = Command::new(c_program::with_simulator("tests/c/sending"));
    dpdk::with_plugin(command.arg(""))
        .args(["-a", "7f:00.0"])
        .env("CASE", "vary");
    run(&mut command).succeeded().printed("sends with neon");
}
