//! Runs of testpmd that forward a capture: DPDK's on either driver, or our own.

use std::fs::{self, File};
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use pcap_file::pcap::PcapReader;

use crate::built::{on_simulator, pollux_path};
use crate::capture::{self, Scratch};
use crate::dpdk;
use crate::process::{Finished, Running};

/// What drives the cards.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Driver {
    /// DPDK's own, in `dpdk-testpmd`.
    #[default]
    Stock,
    /// Ours, in `dpdk-testpmd`.
    Plugin,
    /// `pollux testpmd`.
    Command,
}

/// A run in which every port receives `input`, and sends what it receives.
#[derive(Default)]
pub struct Testpmd<'a> {
    /// The program.
    pub driver: Driver,
    /// Each port's SPEC and devargs. With none, there is one default port. Those on verbs come
    /// first: stock builds their rules over what is left of the others', and fails.
    pub ports: &'a [(&'a str, &'a str)],
    /// More of testpmd's own.
    pub options: &'a str,
    /// Lines to run before the ports start.
    pub set_up: &'a str,
    /// Lines to run before forwarding starts.
    pub before: &'a str,
    /// Lines to run after it stops.
    pub after: &'a str,
    /// What `after` is repeated for, until it is printed.
    pub awaited: &'a str,
    /// Whether some line is to be refused, for which `pollux testpmd` exits with 1.
    pub refusals: bool,
    /// The frames.
    pub input: &'a [Vec<u8>],
}

/// What came of a run.
pub struct Outcome {
    /// What it printed.
    pub stdout: String,
    /// Its complaints.
    pub stderr: String,
    /// The frames that each port sent.
    pub sent: Vec<Vec<Vec<u8>>>,
    /// The first port's counters, and what the driver posted on any port.
    pub report: String,
}

fn frames_so_far(path: &Path) -> usize {
    let reader = File::open(path)
        .ok()
        .and_then(|file| PcapReader::new(file).ok());
    reader.map_or(0, |reader| reader.into_iter().map_while(Result::ok).count())
}

impl Testpmd<'_> {
    /// Forwards until each port has sent `count` frames.
    pub fn forward(&self, count: usize) -> Outcome {
        let ports = if self.ports.is_empty() {
            &[("", "")]
        } else {
            self.ports
        };
        let scratch = Scratch::with_input(self.input);
        fs::write(
            scratch.path("commands"),
            format!("{}\nport start all\n{}\nstart\n", self.set_up, self.before),
        )
        .unwrap();
        let cable =
            |(n, (spec, _))| format!("{spec},rx=in.pcap,release=go,tx={n}.pcap,report={n}.txt");
        let specs: Vec<_> = ports.iter().copied().enumerate().map(cable).collect();
        let specs: Vec<_> = specs.iter().map(String::as_str).collect();
        let mut command = on_simulator(&specs, "stdbuf");
        command.current_dir(&scratch).arg("-oL");
        match self.driver {
            Driver::Stock => command.arg("dpdk-testpmd").args(dpdk::eal_options()),
            Driver::Plugin => dpdk::with_plugin(command.arg("dpdk-testpmd")),
            Driver::Command => command.arg(pollux_path()).arg("testpmd"),
        };
        println!("on {:?}", self.driver);
        for (n, (_, devargs)) in ports.iter().enumerate() {
            let device = format!("7f:00.{n},{devargs}");
            command.args(["-a", device.trim_end_matches(',')]);
        }
        let options = "-- -i --cmdline-file=commands --port-topology=loop --no-flush-rx \
            --disable-device-start --disable-link-check --total-num-mbufs=16384 --rxd=256 --txd=1024";
        command.args(
            [options, self.options]
                .iter()
                .flat_map(|it| it.split_whitespace()),
        );

        let outputs = || (0..ports.len()).map(|n| scratch.path(&format!("{n}.pcap")));
        let mut testpmd = Running::spawn(&mut command);
        let is_ours = self.driver == Driver::Command;
        scratch.release_on(
            &mut testpmd,
            if is_ours {
                "packet forwarding"
            } else {
                "testpmd> "
            },
        );
        testpmd.wait_until("sending everything", |_| {
            outputs().all(|path| frames_so_far(&path) >= count)
        });
        testpmd.type_line(&format!("stop\n{}", self.after));
        for _ in 0..300 {
            if testpmd.output().contains(self.awaited) {
                break;
            }
            sleep(Duration::from_millis(100));
            testpmd.type_line(self.after);
        }
        testpmd.type_line("quit");
        let Finished {
            stdout,
            stderr,
            status,
            ..
        } = testpmd.finish();
        assert_eq!(
            status.code(),
            Some((is_ours && self.refusals).into()),
            "{stdout}{stderr}"
        );
        let report = fs::read_to_string(scratch.path("0.txt")).unwrap();
        assert!(!report.contains("breach"), "{report}");
        let sent = outputs().map(|path| capture::read(&path)).collect();
        Outcome {
            stdout,
            stderr,
            sent,
            report,
        }
    }
}

impl Outcome {
    /// What `set verbose 1` printed of each received frame.
    pub fn received(&self) -> Vec<&str> {
        self.stdout.split("  src=").skip(1).collect()
    }
}

/// Requires each of these parts.
#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
