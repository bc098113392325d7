//! One C program follows the same script on DPDK's own mlx5 driver and on ours. All that it prints
//! must agree: every mbuf field, frame, statistic and result. docs/dpdk.md gives the reason for
//! each difference that is allowed here.

mod control;
mod offloads;
mod random;
mod receive;
mod script;
mod shapes;
mod transmit;

use std::fs;
use std::process::Command;

use pollux_tests::process::{Finished, run};
use pollux_tests::{c_program, dpdk};

use script::Script;

/// On a card with DevX both drivers have their defaults. On one without, stock is told to use verbs.
const MODELS: [&str; 5] = [
    "",
    OLDEST_ON_VERBS,
    "model=cx4lx",
    "model=cx6dx,devx=0",
    "vf=1",
];
/// Built for aarch64, stock asks verbs for padded CQEs, which ConnectX-4 lacks.
const OLDEST_ON_VERBS: &str = match cfg!(target_arch = "aarch64") {
    true => "model=cx5,devx=0",
    false => "model=cx4,devx=0",
};
const WITHOUT_DEVX: &str = "devx=0";

/// What one driver printed.
struct Transcript {
    lines: Vec<String>,
    /// The forms of the verbs commands and send descriptors that it posted.
    recording: Vec<String>,
    log: String,
}

fn follow(script: &Script, spec: &str, devargs: &str, ours: bool) -> Transcript {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, script.text()).unwrap();
    let mut command = Command::new(c_program::with_simulator("tests/c/scripted"));
    command.arg(spec);
    if ours {
        dpdk::with_plugin(&mut command);
    } else {
        command.args(dpdk::eal_options());
    }
    let mode = (!ours && spec.contains(WITHOUT_DEVX)).then(c_program::stock_without_devx);
    let device: Vec<_> = ["7f:00.0"]
        .into_iter()
        .chain(mode)
        .chain([devargs])
        .collect();
    let device = device.join(",");
    command
        .args(["-a", device.trim_end_matches(',')])
        .arg(file.path());
    let Finished {
        status,
        stdout,
        stderr,
        ..
    } = run(&mut command);
    let section = stdout.lines().rfind(|line| line.starts_with('#'));
    assert!(
        status.success(),
        "{command:?}: {status} in {section:?}\n{stderr}"
    );
    assert_eq!(
        stderr.contains("net_pollux"),
        ours,
        "the wrong driver:\n{stderr}"
    );
    let backend = if spec.contains(WITHOUT_DEVX) {
        "verbs"
    } else {
        "devx"
    };
    let told = stderr.contains(&format!("the back end is {backend}"));
    assert_eq!(told, ours, "{stderr}");
    let (lines, recording) = stdout.split_once("# recording\n").unwrap();
    let [lines, recording] = [lines, recording].map(|it| it.lines().map(String::from).collect());
    Transcript {
        lines,
        recording,
        log: stderr,
    }
}

/// From 24.11, stock keeps its rules for broadcasts as they were when the VLANs change, until the
/// port is restarted.
fn vlans_need_a_restart() -> bool {
    c_program::dpdk_release() >= (24, 11)
}

/// Stock's transcript, then ours.
fn follow_both(script: &Script, spec: &str, devargs: &str) -> [Transcript; 2] {
    [false, true].map(|ours| follow(script, spec, devargs, ours))
}

impl Transcript {
    fn count(&self, text: &str) -> usize {
        self.lines.iter().filter(|line| line.contains(text)).count()
    }

    /// Guards against two drivers that agree on doing nothing.
    #[track_caller]
    fn shows(&self, expected: &[&str]) {
        for text in expected {
            assert!(self.count(text) > 0, "no line has {text:?}\n{}", self.log);
        }
    }
}

/// A line of statistics without the bytes received.
fn without_bytes(line: &str) -> String {
    match (line.split_once('/'), line.split_once(" out ")) {
        (Some((before, _)), Some((_, after))) => format!("{before} out {after}"),
        _ => line.into(),
    }
}

#[track_caller]
fn assert_agree(stock: &Transcript, ours: &Transcript, case: &str) {
    // Stock's NEON routine counts other bytes than its mbufs hold. Its scalar one checks ours.
    let miscounts = stock.log.contains("Vector Neon");
    let mut section = "";
    let end = [String::from("the end")];
    for (theirs, mine) in stock
        .lines
        .iter()
        .chain(&end)
        .zip(ours.lines.iter().chain(&end))
    {
        assert!(
            theirs == mine || miscounts && without_bytes(theirs) == without_bytes(mine),
            "with {case:?}, in {section}\nstock: {theirs:.400}\nours:  {mine:.400}\n{}{}",
            stock.log,
            ours.log
        );
        if theirs.starts_with('#') {
            section = theirs;
        }
    }
}

/// Requires that our vector routines agree with stock's scalar one, and returns our transcript.
/// Stock's vector routines differ from it where offloads are off.
#[track_caller]
fn compare_with_scalar(script: &Script, spec: &str, devargs: &str) -> Transcript {
    let stock = follow(script, spec, &format!("rx_vec_en=0,{devargs}"), false);
    let ours = follow(script, spec, devargs, true);
    assert_agree(&stock, &ours, &format!("{spec} {devargs}"));
    ours
}

/// Requires agreement, and returns our transcript.
#[track_caller]
fn compare(script: &Script, spec: &str, devargs: &str) -> Transcript {
    let [stock, ours] = follow_both(script, spec, devargs);
    assert_agree(&stock, &ours, &format!("{spec} {devargs}"));
    ours
}
