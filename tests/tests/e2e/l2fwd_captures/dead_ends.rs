//! A frame that nothing can take is lost and counted, and the capture goes on.

use std::fs;

use pollux_tests::built::on_simulator;
use pollux_tests::capture::{self, Scratch};
use pollux_tests::dpdk;
use pollux_tests::flows::Flow;
use pollux_tests::frames::STRANGER_MAC;
use pollux_tests::process::{Running, run};

#[test]
fn testpmd_ends_with_a_capture_whose_frames_have_nowhere_to_go() {
    let frames = [53, 54].map(|port| vec![Flow::udp_to(port).frame(STRANGER_MAC); 150]);
    let scratch = Scratch::with_input(&frames.concat());
    let rule = "flow create 0 ingress pattern eth / ipv4 / udp dst is 53 / end actions";
    let to_second = format!("{rule} queue index 1 / end");
    for (options, script, expected) in [
        (
            "",
            format!("{rule} drop / count / end\nstart\nwait\nflow query 0 0 count"),
            ["hits: 150\n", "count sent 150\n"],
        ),
        (
            "--flow-isolate-all",
            String::new(),
            ["count arrived 300\n", "count no_rule 300\n"],
        ),
        (
            "",
            "port 0 rxq 0 stop".into(),
            ["count arrived 300\n", "rx_queue_not_ready 300\n"],
        ),
        (
            "--rxq=2 --txq=2",
            format!("{to_second}\nport 0 rxq 1 stop"),
            ["count arrived 300\n", "rx_queue_not_ready"],
        ),
        // No stream polls the second queue.
        ("--rxq=2 --txq=1", to_second, ["count arrived 300\n", "Bye"]),
    ] {
        fs::write(scratch.path("script"), script).unwrap();
        let line = format!(
            "pollux testpmd --sim rx=in.pcap,report=report -- --cmdline-file script {options} && cat report"
        );
        run(&mut scratch.shell(&line))
            .succeeded()
            .printed(expected[0])
            .printed(expected[1]);
    }
}

#[test]
fn a_foreign_programs_stopped_queue_holds_up_no_other() {
    let frames = [3, 3, 4].map(|port| Flow::udp_to(port).frame(STRANGER_MAC));
    let scratch = Scratch::with_input(&frames);
    let rule = |port, queue| {
        format!(
            "flow create 0 ingress pattern eth / ipv4 / udp dst is {port} / end actions queue index {queue} / end"
        )
    };
    let script = format!("{}\n{}\nport 0 rxq 1 stop\nstart\n", rule(3, 1), rule(4, 0));
    fs::write(scratch.path("script"), script).unwrap();
    let mut command = on_simulator(&["rx=in.pcap,tx=out.pcap,release=go"], "dpdk-testpmd");
    let options = "--no-pci --vdev=net_pollux0,pci=0000:7f:00.0 -- -i --rxq=2 --txq=2 \
        --total-num-mbufs=16384 --cmdline-file=script";
    dpdk::with_plugin(&mut command).args(options.split_whitespace());

    let mut testpmd = Running::spawn(command.current_dir(&scratch));
    scratch.release_on(&mut testpmd, "testpmd> ");
    let size = |name| fs::metadata(scratch.path(name)).unwrap().len() as usize;
    testpmd.wait_until("forwarding", |_| size("out.pcap") > frames[2].len());
    testpmd.type_line("quit");
    testpmd.finish().succeeded();
    capture::assert_same(&scratch.take_output(), &frames[2..]);
}

#[test]
fn the_capture_of_a_port_that_is_not_forwarded_waits() {
    let frames = vec![Flow::udp_to(53).frame(STRANGER_MAC); 3000];
    let scratch = Scratch::with_input(&frames);
    let script = "set portlist 1\nstart\nsleep 0.3\nstop\nset portlist 0,1\nstart\nwait";
    fs::write(scratch.path("script"), script).unwrap();
    let line =
        "pollux testpmd --sim rx=in.pcap --sim tx=out.pcap -- --no-flush-rx --cmdline-file script";
    run(&mut scratch.shell(line)).succeeded();
    capture::assert_same(&scratch.take_output(), &frames);
}
