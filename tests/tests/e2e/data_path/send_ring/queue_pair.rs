//! What the driver asks of the QP beneath a send queue, and learns from it.

use pollux_sim::Fault;
use pollux_tests::built::pollux;
use pollux_tests::capture::Scratch;
use pollux_tests::numbered::frames;
use pollux_tests::process::run;
use pollux_tests::setup::Setup;

#[test]
fn a_recovery_names_the_error_state_to_the_card() {
    Setup::new("", "").run(|rig| {
        rig.card.0.record();
        rig.card.cable().fault(Fault::TxFatal);
        assert!(rig.transmit_frames(&frames(0..1, 60), 1).is_empty());
        let mut resets = rig.card.0.recording();
        resets.retain(|it| it.contains("modify_qp state=reset"));
        assert_eq!(resets, ["verb modify_qp state=reset mask=0x1"]);
    });
}

#[test]
fn a_non_cached_doorbell_is_recognised() {
    let scratch = Scratch::with_input(&frames(0..1, 60));
    for (setting, non_cached) in [("0", false), ("1", true)] {
        let mut command = pollux("l2fwd --sim rx=in.pcap --sim tx=out.pcap -P");
        command.env("MLX5_SHUT_UP_BF", setting);
        let outcome = run(command.current_dir(&scratch)).succeeded();
        let said = outcome.stderr + &outcome.stdout;
        assert_eq!(said.contains("non-cached doorbell"), non_cached, "{said}");
        assert_eq!(scratch.take_output().len(), 1);
    }
}
