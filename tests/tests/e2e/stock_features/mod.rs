//! DPDK's own mlx5 driver, which works on cards, judges each of the simulator's features: as it comes,
//! which is on DevX, and on verbs where that reaches the card in another way.

mod compression;
mod faults;
mod interrupts;
mod models;
mod offloads;
mod root_rules;
mod steering;

use std::fs::{self, File};
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use pcap_file::pcap::PcapReader;
use pollux_tests::built::on_simulator;
use pollux_tests::capture::{self, Scratch};
use pollux_tests::dpdk;
use pollux_tests::process::Running;

/// The devargs for stock on DevX, and on verbs.
const MODES: [&str; 2] = ["", VERBS];
const VERBS: &str = "dv_flow_en=0";

/// A run of `dpdk-testpmd` in which every port receives `input`, and sends what it receives.
#[derive(Default)]
struct Testpmd<'a> {
    /// Each port's SPEC and devargs. With none, there is one default port. Those on verbs come
    /// first: stock builds their rules over what is left of the others', and fails.
    ports: &'a [(&'a str, &'a str)],
    options: &'a str,
    /// Lines to run before the ports start, before forwarding starts, and after it stops.
    set_up: &'a str,
    before: &'a str,
    after: &'a str,
    /// What `after` is repeated for, until it is printed.
    awaited: &'a str,
    input: &'a [Vec<u8>],
}

struct Outcome {
    stdout: String,
    /// For each port.
    sent: Vec<Vec<Vec<u8>>>,
    /// The first port's counters, and what the driver posted on any port.
    report: String,
}

fn frames_so_far(path: &Path) -> usize {
    let reader = File::open(path)
        .ok()
        .and_then(|file| PcapReader::new(file).ok());
    reader.map_or(0, |reader| reader.into_iter().map_while(Result::ok).count())
}

impl Testpmd<'_> {
    /// Forwards until each port has sent `count` frames.
    fn forward(&self, count: usize) -> Outcome {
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
        command.args(["-oL", "dpdk-testpmd"]);
        command.current_dir(&scratch).args(dpdk::eal_options());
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
        scratch.release_on(&mut testpmd, "testpmd> ");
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
        let stdout = testpmd.finish().succeeded().stdout;
        let report = fs::read_to_string(scratch.path("0.txt")).unwrap();
        assert!(!report.contains("breach"), "{report}");
        let sent = outputs().map(|path| capture::read(&path)).collect();
        Outcome {
            stdout,
            sent,
            report,
        }
    }
}

impl Outcome {
    /// What `set verbose 1` printed of each received frame.
    fn received(&self) -> Vec<&str> {
        self.stdout.split("  src=").skip(1).collect()
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
