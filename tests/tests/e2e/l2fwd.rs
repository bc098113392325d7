//! `pollux l2fwd`, from one capture file to another and on generated traffic.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

use pollux_tests::built::{pollux, pollux_path};
use pollux_tests::capture::{Scratch, assert_same};
use pollux_tests::flows::Flow;
use pollux_tests::frames::{self, STRANGER_MAC};
use pollux_tests::process::{Running, run};
use pollux_tests::setup::levels;
use serde_json::Value;

const COPY: &str = "l2fwd --sim rx=in.pcap --sim tx=out.pcap -P --no-mac-updating --json";
const NOBODY: u32 = 65534;

/// Runs the command, which may break none of the card's rules.
#[track_caller]
fn report(command: &mut Command) -> Value {
    let report = run(command).succeeded().json();
    assert_eq!(report["simulator"]["breaches"], serde_json::json!([]));
    report
}

fn sum(counts: &Value) -> u64 {
    let counts = counts.as_object().unwrap().values();
    counts.map(|count| count.as_u64().unwrap()).sum()
}

#[test]
fn a_large_capture_is_forwarded_byte_for_byte_at_every_level_compressed_or_not() {
    let frames = frames::mixed(200_000, 2);
    let scratch = Scratch::with_input(&frames);
    for level in levels() {
        for compressed in [0, 1] {
            let ports = format!("-a 7f:00.0,rxq_cqe_comp_en={compressed} -a 7f:00.1");
            let mut command = pollux(&format!("{COPY} {ports} --simd {level}"));
            let report = report(command.current_dir(&scratch));
            let path = format!("{level}{}", ["", ", compressed"][compressed]);
            assert_eq!(report["ports"][0]["rx_path"], path);
            let in_runs = &report["simulator"]["ports"][0]["compressed"];
            assert_eq!(in_runs.as_u64().unwrap() / 100_001, compressed as u64);
            assert_eq!(report["tx_packets"], frames.len());
            assert_same(&scratch.take_output(), &frames);
        }
    }
}

#[test]
fn every_model_and_any_burst_or_ring_size_forwards_the_same() {
    let frames = frames::mixed(3000, 3);
    let scratch = Scratch::with_input(&frames);
    for (card, options) in [
        ("model=cx4", "--burst 1"),
        ("model=cx4lx", "--burst 3 --descriptors 1"),
        ("model=cx4lx,vf=1", "--descriptors 100"),
        ("model=cx5,vf=1", "--burst 512 --descriptors 64"),
        ("model=cx6dx", "--descriptors 32768"),
        ("model=cx6dx", "--sleep"),
    ] {
        let command = COPY.replace(".pcap", &format!(".pcap,{card}"));
        report(pollux(&format!("{command} {options}")).current_dir(&scratch));
        assert_same(&scratch.take_output(), &frames);
    }
}

#[test]
fn an_ordinary_user_forwards_a_capture() {
    let frames = frames::mixed(20_000, 4);
    let scratch = Scratch::with_input(&frames);
    fs::copy(pollux_path(), scratch.path("pollux")).unwrap();
    let mut command = Command::new("prlimit");
    command
        .args(["--memlock=0", "./pollux"])
        .current_dir(&scratch);
    if fs::metadata(&scratch).unwrap().uid() == 0 {
        fs::set_permissions(&scratch, Permissions::from_mode(0o777)).unwrap();
        command.uid(NOBODY).gid(NOBODY).env_remove("TMPDIR");
    }
    report(command.args(COPY.split(' ')));
    assert_ne!(fs::metadata(scratch.path("out.pcap")).unwrap().uid(), 0);
    assert_same(&scratch.take_output(), &frames);
}

#[test]
fn several_queues_share_the_flows_and_keep_each_in_order() {
    let flows: Vec<_> = Flow::assorted(90).collect();
    let numbered = |number: usize| {
        let frame = flows[number % flows.len()].frame(STRANGER_MAC);
        [frame, number.to_be_bytes().to_vec()].concat()
    };
    let mut frames: Vec<_> = (0..9000).map(numbered).collect();
    let scratch = Scratch::with_input(&frames);
    let report = report(pollux(&format!("{COPY} --queues 3")).current_dir(&scratch));
    let shares = report["ports"][0]["rx_queue_packets"].as_array().unwrap();
    assert!(shares.len() == 3 && shares.iter().all(|share| share != 0));

    let mut output = scratch.take_output();
    for frames in [&mut frames, &mut output] {
        frames.sort_by_key(|frame| frame[..frame.len() - 8].to_vec());
    }
    assert_same(&output, &frames);
}

#[test]
fn addresses_are_rewritten_and_strangers_left_alone_unless_told_otherwise() {
    let frames = [[0xff; 6], STRANGER_MAC].map(|to| frames::udp(to, 1, &[7; 30]));
    let scratch = Scratch::with_input(&frames);
    run(pollux("l2fwd --sim rx=in.pcap --sim tx=out.pcap").current_dir(&scratch))
        .succeeded()
        .printed("as only the simulator knows: 1 no_rule")
        .printed("-P takes them");
    let devices = run(&mut pollux("devices --json --sim= --sim=")).json();
    let sender = devices["devices"][1]["interfaces"][0]["mac_address"].as_str();
    let sender: pollux_pmd::MacAddress = sender.unwrap().parse().unwrap();
    let expected = [&[2, 0, 0, 0, 0, 1], &sender.0, &frames[0][12..]].concat();
    assert_same(&scratch.take_output(), &[expected]);
}

#[test]
fn with_faults_the_output_is_most_of_the_input_in_order_and_the_rest_is_accounted_for() {
    let frames = frames::mixed(100_000, 5);
    let scratch = Scratch::with_input(&frames);
    let command = COPY.replace("in.pcap", "in.pcap,faults=1");
    let report =
        report(pollux(&command.replace("out.pcap", "out.pcap,faults=2")).current_dir(&scratch));
    let output = scratch.take_output();
    let mut input = frames.iter();
    assert!(output.iter().all(|frame| input.any(|other| other == frame)));
    assert!((frames.len() / 2..frames.len()).contains(&output.len()));

    let [receiver, sender] = [0, 1].map(|port| &report["simulator"]["ports"][port]);
    assert!(receiver["faults"] != 0 && sender["faults"] != 0);
    let accounted = sum(&report["lost"]) + sum(&report["simulator"]["unseen_by_driver"]);
    assert_eq!(
        accounted as usize,
        frames.len() - output.len(),
        "{report:#}"
    );
}

#[test]
fn generated_traffic_takes_the_widest_path_and_ctrl_c_ends_with_a_report() {
    let mut forwarder = Running::spawn(&mut pollux("l2fwd --sim gen=64 --sim= -T 0.05"));
    forwarder.wait_for_output(" s: ");
    let widest = levels().pop().unwrap();
    let ending = format!("on the simulator, path {widest}, compressed: ");
    forwarder
        .interrupt()
        .succeeded()
        .printed(&ending)
        .printed("pps");
}

#[test]
fn the_live_view_draws_in_a_terminal_and_q_ends_it_with_a_report() {
    let scratch = Scratch::with_input(&[]);
    let tmux = || {
        let mut command = Command::new("tmux");
        command
            .args(["-f", "/dev/null", "-S", "terminal"])
            .current_dir(&scratch);
        command
    };
    let mut server = Running::spawn(tmux().arg("-D"));
    server.wait_until("listening", |_| scratch.path("terminal").exists());
    let forward = "l2fwd --sim gen=64,flows=64 --sim= --queues 2 --duration 100 --watch";
    let script = format!(
        "'{}' {forward}; echo ended $?; read _",
        pollux_path().display()
    );
    run(tmux().args([
        "new-session",
        "-d",
        "-x",
        "120",
        "-y",
        "40",
        "sh",
        "-c",
        &script,
    ]))
    .succeeded();
    let mut shows = |texts: &[&str]| {
        server.wait_until(&format!("showing {texts:?}"), |_| {
            let screen = run(tmux().args(["capture-pane", "-p"])).stdout;
            texts.iter().all(|text| screen.contains(text))
        });
    };
    shows(&[
        "(simulated)",
        "port 0 queue 1",
        "no buffer in the receive ring",
        "cycles/packet",
    ]);
    run(tmux().args(["send-keys", "q"])).succeeded();
    shows(&["RECEIVED", "ended 0"]);
    run(tmux().arg("kill-server")).succeeded();
}

#[test]
fn a_command_line_that_cannot_work_is_refused_with_the_way_out() {
    let scratch = Scratch::with_input(&frames::mixed(3, 6));
    for (arguments, way_out) in [
        ("--sim= -a 7f:00.0 -a simeth0", "chosen twice"),
        ("--sim= -a 7f:00.1", "choose from 0000:7f:00.0"),
        ("--sim= -a 7f:00.0,rx_vec=0", "rx_vec_en"),
        ("--sim= --queues 600", "choose from 0 to 512"),
        ("--sim= --descriptors 65536", "choose from 1 to 32768"),
        ("--sim= --burst 0", "1..=512"),
        ("--sim= --simd sve", "scalar, neon, sse, avx2 or avx512"),
        ("--sim= --duration -1", "-1"),
        ("--sim= -l 1023", "1023"),
        ("--sim= --watch", "terminal"),
        ("--sim rx=in.pcap --sim= -p 2", "does not forward"),
    ] {
        run(pollux(&format!("l2fwd {arguments}")).current_dir(&scratch)).failed_with(way_out);
    }
}

#[test]
fn faults_end_with_the_removal_of_the_device() {
    run(&mut pollux("l2fwd --sim gen=64,faults=3 --duration 100"))
        .failed_with("has been removed")
        .printed("RECEIVED");
}
