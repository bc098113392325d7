//! Commands from a file or a pipe.

use std::fs;

use pollux_tests::built::pollux;
use pollux_tests::capture::Scratch;
use pollux_tests::frames::{self, STRANGER_MAC};
use pollux_tests::process::Running;

use super::{FILES, typed, with_file};

#[test]
fn a_command_file_may_be_saved_in_any_usual_way() {
    let scratch = Scratch::with_input(&frames::mixed(100, 1));
    let [clean, untidy, with_cr] = [
        "set fwd macswap\nstart\nwait\nstop\n",
        "\u{feff}SET Fwd MacSwap\r\n\r\n# a comment\r\n\t start # and another\r\nwait\r\nstop",
        "# a comment\rset fwd macswap\rstart\rwait\rstop\r",
    ]
    .map(|commands| {
        let finished = with_file(&scratch, FILES, "", commands).succeeded();
        (finished.stdout.to_lowercase(), scratch.take_output())
    });
    assert_eq!(clean, untidy);
    assert_eq!(clean, with_cr);
    assert_eq!(
        (clean.1.len(), &clean.1[0][6..12]),
        (100, &STRANGER_MAC[..])
    );
}

#[test]
fn a_file_goes_on_past_a_wrong_line_and_then_fails_the_run() {
    let scratch = Scratch::with_input(&[]);
    with_file(&scratch, "--sim=", "", "\nset fwd nonsense\nset burst 7\n")
        .failed_with("commands:2: Bad arguments: expected one of 5tswap, csum,")
        .printed("burst set to 7");
    with_file(&scratch, "--sim=", "", "load commands\nload commands\n").failed_with("load itself");
}

#[test]
fn any_line_end_counts_as_one_in_a_file_and_in_a_pipe() {
    let commands = "# a comment\r\r\nset burst 7\rnonsense\n";
    with_file(&Scratch::with_input(&[]), "--sim=", "", commands).failed_with("commands:4: ");
    typed("--sim= --", commands).printed("burst set to 7");
}

#[test]
fn commands_that_a_signal_cuts_short_fail_the_run() {
    let scratch = Scratch::with_input(&[]);
    fs::write(scratch.path("long"), "start\nsleep 1000\nstop").unwrap();
    fs::write(scratch.path("outer"), "load long").unwrap();
    for (options, piped, signal, cause) in [
        ("--cmdline-file=long", "", libc::SIGINT, "long:2: cut short"),
        (
            "--cmdline-file=outer",
            "",
            libc::SIGHUP,
            "long:2: cut short",
        ),
        ("-i", "start\nsleep 1000", libc::SIGTERM, "cut short"),
        (
            "-i",
            "start\nsleep 0\nset burst 7",
            libc::SIGINT,
            "cut short",
        ),
    ] {
        let mut command = pollux(&format!("testpmd --sim= -- {options}"));
        let mut testpmd = Running::spawn(command.current_dir(&scratch));
        testpmd.type_line(piped);
        // After its last line, a pipe that stays open is awaited.
        let awaited = piped.ends_with('7');
        testpmd.wait_for_output(if awaited { "set to 7" } else { "> sleep" });
        testpmd.signal(signal);
        testpmd
            .finish()
            .printed("Accumulated forward statistics")
            .failed_with(cause);
    }
}
