//! `pollux bench`: what the driver costs through the safe API, on a simulated card.

mod esp;
#[path = "../../../examples/generator.rs"]
#[expect(dead_code, reason = "the example has a main of its own")]
mod generator;
mod options;
mod rig;
#[path = "../../../examples/router.rs"]
#[expect(dead_code, reason = "the example has a main of its own")]
mod router;
mod stopwatch;
mod work;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use pollux_sim::Traffic;
use serde_json::{Value, json};

use crate::cores;
use crate::output::say;
pub use options::Options;
use rig::{Rig, Slice};
use work::Work;

/// The rows of `--table`, with their frames' length. The first is what the others are compared with.
const TABLE: [(Work, u16); 15] = [
    (Work::Io, 64),
    (Work::Macswap, 64),
    (Work::Rotate, 64),
    (Work::Edit, 64),
    (Work::Checksum, 64),
    (Work::OneChecksum, 64),
    (Work::Drain, 64),
    (Work::RouterDrainSoftware, 64),
    (Work::RouterDrain, 64),
    (Work::RouterSoftware, 64),
    (Work::Router, 64),
    (Work::Copy, 1518),
    (Work::Share, 1518),
    (Work::Generator, 64),
    (Work::Rss, 64),
];

pub fn run(options: Options) -> Result<ExitCode> {
    let processors = cores::allowed()?;
    ensure!(
        processors.len() > 1 || !options.free_running,
        "--free-running needs a second core; leave it out"
    );
    ensure!(
        options.work != Work::Generator || options.frame == Traffic::Fixed(64),
        "the generator makes frames of 64 bytes; leave --frame out"
    );
    if options.esp {
        cores::pin(processors[processors.len() - 1])?;
        return compare_esp(&options).map(|()| ExitCode::SUCCESS);
    }
    let rows = match options.table {
        true => TABLE
            .map(|(work, length)| (work, Traffic::Fixed(length)))
            .to_vec(),
        false => vec![(options.work, options.frame)],
    };
    // The card's thread stays where it is started.
    cores::pin(processors[0])?;
    let works: Vec<_> = rows.iter().map(|row| row.0).collect();
    let mut rig = Rig::new(&options, &works)?;
    cores::pin(processors[processors.len() - 1])?;
    // The rows take turns, so that a drift of the machine touches them all alike.
    let mut slices: Vec<Vec<Slice>> = rows.iter().map(|_| Vec::new()).collect();
    for _ in 0..options.slices {
        for (&(work, traffic), slices) in rows.iter().zip(&mut slices) {
            slices.push(rig.measure(work, traffic)?);
        }
    }

    let (path, pages) = (rig.path(), rig.pages.to_string());
    if options.json {
        let mut report = json!({"simulated": true, "path": path, "pages": pages});
        match options.table {
            true => report["rows"] = table_as_json(&slices),
            false => report["slices"] = slices_as_json(&slices[0]),
        }
        say!("{report}");
    } else {
        say!("On the simulator, with {path} and {pages}:");
        match options.table {
            true => print_table(&slices),
            false => print_one(options.work, &slices[0]),
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn compare_esp(options: &Options) -> Result<()> {
    const ROWS: [(&str, u32); 3] = [("plain", 0), ("one tunnel", 1), ("four in turn", 4)];
    let circuits = ROWS.iter().map(|it| esp::Circuit::new(options, it.1));
    let mut circuits: Vec<_> = circuits.collect::<Result<_>>()?;
    let slice = |_| {
        circuits
            .iter_mut()
            .map(|it| it.measure(options.packets))
            .collect()
    };
    let slices: Vec<Vec<_>> = (0..options.slices).map(slice).collect::<Result<_>>()?;
    let median = |figure: &dyn Fn(&Vec<esp::Costs>) -> f64| quartiles(slices.iter().map(figure))[1];
    say!("On the simulator, in cycles a packet:");
    say!("              receive     send  times plain  open and protect");
    for (row, (name, tunnels)) in ROWS.into_iter().enumerate() {
        let [rx, framing, tx] = [0, 1, 2].map(|part| median(&|it| it[row][part]));
        let ratio = median(&|it| (it[row][0] + it[row][2]) / (it[0][0] + it[0][2]));
        match tunnels {
            0 => say!("{name:12} {rx:8.1} {tx:8.1}"),
            _ => say!("{name:12} {rx:8.1} {tx:8.1} {ratio:12.2} {framing:17.1}"),
        }
    }
    Ok(())
}

fn quartiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut all: Vec<_> = values.collect();
    all.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| all[all.len() * quarter / 4])
}

/// The median of each slice's cycles over those of the plain slice of its round.
fn times_plain(slices: &[Slice], plain: &[Slice]) -> f64 {
    let pairs = slices.iter().zip(plain);
    quartiles(pairs.map(|(it, plain)| it.cycles / plain.cycles))[1]
}

fn name(work: Work) -> String {
    let value = work.to_possible_value();
    value.map(|it| it.get_name().into()).unwrap_or_default()
}

fn slices_as_json(slices: &[Slice]) -> Value {
    let each = |it: &Slice| json!({"cycles": it.cycles, "mpps": it.mpps, "burst": it.burst});
    slices.iter().map(each).collect()
}

fn table_as_json(rows: &[Vec<Slice>]) -> Value {
    let each = |(&(work, frame), slices): (&(Work, u16), &Vec<Slice>)| {
        json!({
            "work": name(work),
            "frame": frame,
            "times_plain": times_plain(slices, &rows[0]),
            "slices": slices_as_json(slices),
        })
    };
    TABLE.iter().zip(rows).map(each).collect()
}

fn print_table(rows: &[Vec<Slice>]) {
    say!("\n| Work                  | Frame | Cycles | Spread | Times plain |");
    say!("|-----------------------|------:|-------:|-------:|------------:|");
    for (&(work, frame), slices) in TABLE.iter().zip(rows) {
        let [low, cycles, high] = quartiles(slices.iter().map(|it| it.cycles));
        let (spread, times) = ((high - low) / 2.0, times_plain(slices, &rows[0]));
        let work = name(work);
        say!("| {work:21} | {frame:5} | {cycles:6.1} | {spread:6.1} | {times:11.2} |");
    }
}

fn print_one(work: Work, slices: &[Slice]) {
    let of = |figure: fn(&Slice) -> f64| quartiles(slices.iter().map(figure));
    let ([low, median, high], unit) = (of(|it| it.cycles), work.unit());
    say!("{median:.1} cycles a {unit} (quartiles {low:.1} and {high:.1})");
    if work.frames() > 0 {
        let (mpps, burst) = (of(|it| it.mpps)[1], of(|it| it.burst)[1]);
        say!("{mpps:.1} Mpps with the simulator's own time, in bursts of {burst:.1}");
    }
}
