//! What becomes of the `tx=` and `report=` files when a run goes wrong.

use std::fs;

use pollux_tests::capture::{Scratch, assert_same};
use pollux_tests::frames;
use pollux_tests::process::{Running, run};

fn with_old_output() -> (Scratch, Vec<Vec<u8>>) {
    let frames = frames::mixed(100, 1);
    let scratch = Scratch::with_input(&frames);
    fs::copy(scratch.path("in.pcap"), scratch.path("out.pcap")).unwrap();
    (scratch, frames)
}

#[test]
fn a_run_that_is_interrupted_before_it_sends_keeps_the_old_capture() {
    for (line, ready) in [
        ("exec pollux l2fwd --sim tx=out.pcap", "port 0"),
        ("exec pollux testpmd --sim tx=out.pcap", "Press enter"),
    ] {
        let (scratch, frames) = with_old_output();
        let mut forwarder = Running::spawn(&mut scratch.shell(line));
        forwarder.wait_for_output(ready);
        forwarder.signal(libc::SIGINT);
        // Standard input stays open until then, as its end would end testpmd too.
        forwarder.wait_until("ending", |it| {
            it.output().contains("Bye") || it.output().contains("RECEIVED")
        });
        forwarder.finish();
        assert_same(&scratch.take_output(), &frames);
    }
}

#[test]
fn a_run_that_fails_before_it_sends_keeps_the_old_capture() {
    for line in [
        "pollux l2fwd --sim gen=64,tx=out.pcap --sim removal=100",
        "pollux l2fwd --sim tx=out.pcap,report=absent/report --duration 0.01",
        "echo nonsense >script; pollux testpmd --sim tx=out.pcap -- --cmdline-file script",
        "pollux run --sim tx=out.pcap -- ibv_devinfo -d absent",
        "pollux run --sim tx=out.pcap -- sh -c 'ibv_devinfo; exit 1'",
    ] {
        let (scratch, frames) = with_old_output();
        assert!(!run(&mut scratch.shell(line)).status.success(), "{line}");
        assert_same(&scratch.take_output(), &frames);
    }
}

#[test]
fn a_good_run_that_sends_nothing_leaves_an_empty_capture() {
    let (scratch, _) = with_old_output();
    run(&mut scratch.shell("pollux l2fwd --sim tx=out.pcap --duration 0.01")).succeeded();
    assert_same(&scratch.take_output(), &[]);
}

#[test]
fn no_output_replaces_an_input_or_another_output() {
    let scratch = Scratch::with_input(&frames::mixed(3, 2));
    let prepare = "printf '#!/bin/sh\nquit\n' >script; chmod +x script; echo load script >outer
        ln -s in.pcap link; ln -s new dangling";
    run(&mut scratch.shell(prepare)).succeeded();
    let inputs = || ["in.pcap", "script"].map(|name| fs::read(scratch.path(name)).unwrap());
    let before = inputs();
    for line in [
        "pollux l2fwd --sim rx=in.pcap --sim report=link",
        "pollux l2fwd --sim rx=- --sim tx=in.pcap <in.pcap",
        "pollux l2fwd --sim rx=in.pcap --sim tx=- >>in.pcap",
        "pollux l2fwd --sim rx=in.pcap,tx=dangling,report=new",
        "pollux testpmd --sim tx=script -- --cmdline-file script",
        "pollux testpmd --sim report=script -- --cmdline-file outer",
        "pollux testpmd --sim report=script -- -i <script",
        "pollux run --sim report=script -- ./script",
        "pollux run --sim tx=script -- true --cmdline-file=script",
    ] {
        run(&mut scratch.shell(line)).failed_with("would overwrite");
        assert!(inputs() == before, "{line}");
    }
}

#[test]
fn a_full_disk_fails_the_run() {
    let scratch = Scratch::with_input(&frames::mixed(100, 3));
    let sender = "raw_ethernet_bw --client -F -n 500 -E 02:00:00:00:bb:02 -B 02:00:00:00:aa:01";
    fs::create_dir(scratch.path("disk")).unwrap();
    for output in ["tx=disk/out", "report=disk/out", "tx=/dev/full"] {
        // Room for a capture's header, or for nothing.
        let fill = if output.starts_with("tx") {
            ":"
        } else {
            "head -c 4096 /dev/zero >disk/rest"
        };
        for command in [
            format!("l2fwd -P --sim rx=in.pcap,{output}"),
            format!("testpmd --sim rx=in.pcap,{output}"),
            format!("run --sim {output} -- timeout 100 {sender}"),
        ] {
            let line = format!("mount -t tmpfs -o size=4k none disk; {fill}; pollux {command}");
            let line = format!("unshare --map-root-user --mount sh -ec '{line}'");
            run(&mut scratch.shell(&line)).failed_with("No space left");
        }
    }
}

#[test]
fn a_piped_run_that_fails_keeps_its_capture_and_can_be_tried_again() {
    let input = frames::mixed(50, 1);
    let scratch = Scratch::with_input(&input);
    let piped = "cat in.pcap | pollux l2fwd -P --no-mac-updating --sim rx=- --sim tx=out.pcap";
    run(&mut scratch.shell(&format!("{piped},net_raw=0"))).failed_with("CAP_NET_RAW");
    run(&mut scratch.shell(piped)).succeeded();
    let typed = "echo bogus | pollux testpmd --sim tx=out.pcap -- -i";
    run(&mut scratch.shell(typed)).succeeded();
    assert_same(&scratch.take_output(), &input);
}
