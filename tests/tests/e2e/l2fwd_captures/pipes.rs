//! Captures that come and go through pipes, however slow their other ends are.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use pollux_tests::built::pollux;
use pollux_tests::capture::{self, Scratch, assert_same};
use pollux_tests::frames;
use pollux_tests::process::{Running, run};

const UNCHANGED: &str = "-P --no-mac-updating";

fn with_fifo(frames: &[Vec<u8>]) -> Scratch {
    let scratch = Scratch::with_input(frames);
    run(&mut scratch.shell("mkfifo fifo")).succeeded();
    scratch
}

#[test]
fn an_input_that_stays_open_is_forwarded_and_a_signal_ends_the_run() {
    let frames = frames::mixed(50, 1);
    let scratch = with_fifo(&frames);
    // Opened both ways, it waits for no reader and never ends.
    let fifo = File::options()
        .read(true)
        .write(true)
        .open(scratch.path("fifo"));
    let (mut fifo, input) = (fifo.unwrap(), fs::read(scratch.path("in.pcap")).unwrap());
    for source in ["fifo", "/dev/stdin <fifo", "- <fifo"] {
        let line = format!("exec pollux l2fwd {UNCHANGED} --sim tx=out.pcap --sim rx={source}");
        let mut l2fwd = Running::spawn(&mut scratch.shell(&line));
        fifo.write_all(&input).unwrap();
        l2fwd.wait_until("forwarding all", |_| scratch.output_is_complete());
        l2fwd.interrupt().succeeded();
        assert_same(&scratch.take_output(), &frames);
    }
}

#[test]
fn an_input_with_no_writer_holds_up_neither_the_other_port_nor_the_end() {
    let frames = frames::mixed(50, 2);
    let scratch = with_fifo(&frames);
    let line = format!("l2fwd {UNCHANGED} --sim rx=fifo,tx=out.pcap --sim rx=in.pcap");
    let mut l2fwd = Running::spawn(pollux(&line).current_dir(&scratch));
    l2fwd.wait_until("forwarding all", |_| scratch.output_is_complete());
    l2fwd.interrupt().succeeded();
    run(pollux("l2fwd --sim rx=fifo --duration 0.05").current_dir(&scratch)).succeeded();
}

#[test]
fn an_output_that_is_not_read_holds_up_neither_the_other_port_nor_a_signal() {
    let scratch = with_fifo(&frames::mixed(500, 3));
    let ports = "--sim rx=in.pcap,tx=out.pcap --sim rx=in.pcap,tx=fifo";
    let line = format!("l2fwd {UNCHANGED} {ports}");
    let mut l2fwd = Running::spawn(pollux(&line).current_dir(&scratch));
    l2fwd.wait_until("forwarding all", |_| scratch.output_is_complete());
    l2fwd.interrupt().failed_with("nothing reads this pipe");

    let mut both_ways = File::options();
    both_ways
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK);
    let mut full = both_ways.open(scratch.path("fifo")).unwrap();
    while full.write(&[0; 4096]).is_ok() {}
    let mut l2fwd =
        Running::spawn(pollux("l2fwd --sim gen=1518,tx=fifo -T 0.05").current_dir(&scratch));
    l2fwd.wait_until("going on", |it| it.output().matches(" s: ").count() > 3);
    l2fwd.interrupt().failed_with("nothing reads this pipe");
}

#[test]
fn a_late_reader_gets_every_frame() {
    let frames = frames::mixed(20_000, 4);
    let scratch = with_fifo(&frames);
    let line = format!("l2fwd {UNCHANGED} --sim rx=in.pcap --sim tx=fifo -T 0.05");
    let mut l2fwd = Running::spawn(pollux(&line).current_dir(&scratch));
    l2fwd.wait_until("going on", |it| it.output().matches(" s: ").count() > 3);
    assert_same(&capture::read(&scratch.path("fifo")), &frames);
    l2fwd.finish().succeeded();
}

#[test]
fn standard_output_carries_the_capture_alone_and_the_report_goes_to_standard_error() {
    let frames = frames::mixed(3000, 5);
    let scratch = Scratch::with_input(&frames);
    let l2fwd = format!("l2fwd {UNCHANGED}");
    for (command, report) in [(&*l2fwd, "RECEIVED"), ("testpmd", "Forward statistics")] {
        for line in [
            format!("cat in.pcap | pollux {command} --sim rx=- --sim tx=- | cat >out.pcap"),
            format!("pollux {command} --sim rx=- --sim tx=/dev/stdout <in.pcap >out.pcap"),
        ] {
            let stderr = run(&mut scratch.shell(&line)).succeeded().stderr;
            assert!(stderr.contains(report), "{line}: {stderr}");
            assert_same(&scratch.take_output(), &frames);
        }
    }
    assert!(!scratch.path("-").exists());
}

#[test]
fn a_stream_serves_one_port_and_its_failure_fails_the_run() {
    let scratch = Scratch::with_input(&frames::mixed(3, 6));
    for (line, cause) in [
        (
            "pollux l2fwd --sim rx=in.pcap,tx=- --sim tx=/dev/stdout | cat",
            "same file",
        ),
        (
            "cat in.pcap | pollux l2fwd --sim rx=- --sim rx=/dev/stdin",
            "another `rx=`",
        ),
        (
            "head -c -9 in.pcap | pollux l2fwd --sim rx=-",
            "cut off after 2",
        ),
        ("pollux l2fwd --sim gen=64,tx=- | head -c 99", "Broken pipe"),
    ] {
        run(&mut scratch.shell(line)).failed_with(cause);
    }
}
