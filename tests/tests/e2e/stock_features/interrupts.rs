//! What stock hears from the card between bursts: interrupts, and the count of missed frames.

use std::fs;
use std::process::Command;

use pollux_tests::process::run;
use pollux_tests::{c_program, dpdk};

use super::assert_has;

/// What `tests/c/scripted` prints on stock with no devargs.
fn follow(script: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, script.replace("; ", "\n")).unwrap();
    let mut command = Command::new(c_program::with_simulator("tests/c/scripted"));
    command.arg("").args(dpdk::eal_options());
    run(command.args(["-a", "7f:00.0"]).arg(file.path()))
        .succeeded()
        .stdout
}

#[test]
fn an_armed_queue_interrupts_once_through_an_event_channel() {
    let round = format!("await_interrupt frame={}; receive; ", "02".repeat(60));
    let printed = follow(&format!(
        "configure interrupts=1; start; promiscuous; {}",
        round.repeat(3)
    ));
    let expected =
        "interrupts before the frame: 0\ninterrupts after it: 1\ninterrupts once disabled: 0\n";
    assert_eq!(printed.matches(expected).count(), 3, "{printed}");
    assert_has(&printed, &["verb subscribe events=[0]"]);
}

#[test]
fn a_queue_counter_gives_the_missed_frames() {
    let frames = format!("inject frame={}; ", "02".repeat(60)).repeat(100);
    let printed = follow(&format!(
        "configure rxd=64; start; promiscuous; {frames}receive; stats; "
    ));
    assert_has(&printed, &["missed 36", "query_q_counter"]);
}
