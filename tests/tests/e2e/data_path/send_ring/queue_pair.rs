//! What the driver asks of the SQ or the QP beneath a send queue, and learns from it.

use pollux_sim::Fault;
use pollux_tests::built::pollux;
use pollux_tests::capture::Scratch;
use pollux_tests::numbered::frames;
use pollux_tests::process::run;
use pollux_tests::setup::Setup;

#[test]
fn a_recovery_names_the_error_state_to_the_card() {
    for (backend, command, form) in [
        ("verbs", "modify_qp state=reset", "state=reset mask=0x1"),
        ("devx", "state=reset", "from=error state=reset"),
    ] {
        Setup::new("", &format!("backend={backend}")).run(|rig| {
            rig.card.0.record();
            rig.card.cable().fault(Fault::TxFatal);
            assert!(rig.transmit_frames(&frames(0..1, 60), 1).is_empty());
            let mut resets = rig.card.0.recording();
            resets.retain(|it| it.contains(command));
            assert!(
                matches!(&resets[..], [only] if only.contains(form)),
                "{resets:?}"
            );
        });
    }
}

#[test]
fn a_non_cached_doorbell_is_recognised() {
    let scratch = Scratch::with_input(&frames(0..1, 60));
    for (devx, setting, non_cached) in [
        (0, "0", false),
        (0, "1", true),
        (1, "0", false),
        (1, "1", true),
    ] {
        let cards = format!("--sim devx={devx},rx=in.pcap --sim devx={devx},tx=out.pcap");
        let mut command = pollux(&format!("l2fwd {cards} -P"));
        command.env("MLX5_SHUT_UP_BF", setting);
        let outcome = run(command.current_dir(&scratch)).succeeded();
        let said = outcome.stderr + &outcome.stdout;
        assert_eq!(said.contains("non-cached doorbell"), non_cached, "{said}");
        assert_eq!(scratch.take_output().len(), 1);
    }
}
