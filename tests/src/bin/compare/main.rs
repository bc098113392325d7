//! The benchmark: DPDK's own mlx5 driver, our plugin and our safe API, side by side on the
//! simulator. `scripts/bench` builds the programs that it runs.
//!
//! Usage: `compare [--runs N] [--rounds N] [--chart FILE] [--check] [NAME...]` runs
//! the rows whose names hold any NAME. `--check` only shows that they work: it needs no huge pages,
//! and its figures mean nothing.

mod chart;
mod measure;
mod programs;
mod report;
mod rows;

use std::error::Error;
use std::{env, fs};

use measure::Outcome;
use programs::Effort;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() {
    if let Err(error) = run() {
        eprintln!("compare: {error}");
        std::process::exit(1);
    }
}

fn run() -> Result<()> {
    let (mut names, mut chart, mut effort, mut runs) = (Vec::new(), None, Effort::FULL, 1);
    let mut arguments = env::args().skip(1);
    while let Some(argument) = arguments.next() {
        let mut count = || {
            let count = arguments.next().and_then(|it| it.parse().ok());
            count
                .filter(|&it| it > 0)
                .ok_or(format!("{argument} takes a number from 1 up"))
        };
        match argument.as_str() {
            "--runs" => runs = count()?,
            "--rounds" => effort.rounds = count()?,
            "--chart" => chart = arguments.next(),
            "--check" => effort = Effort::CHECK,
            _ => names.push(argument),
        }
    }
    let has = |row: &rows::Row, name: &String| row.name.contains(name);
    if let Some(name) = names
        .iter()
        .find(|name| !rows::ALL.iter().any(|row| has(row, name)))
    {
        let all: Vec<_> = rows::ALL.iter().map(|row| row.name).collect();
        return Err(format!("no row is called `{name}`; choose from: {}", all.join("; ")).into());
    }
    let wanted = |row: &&rows::Row| names.is_empty() || names.iter().any(|name| has(row, name));
    let mut rows: Vec<_> = rows::ALL
        .iter()
        .filter(wanted)
        .map(|row| (row, Vec::new()))
        .collect();

    // A row's runs lie far apart, so that no one spell of the machine decides their median.
    println!("{}", report::HEADING);
    let (mut outcomes, mut failed) = (Vec::new(), Vec::new());
    for run in 1..=runs {
        rows.retain_mut(|(row, so_far)| {
            match measure::row(row, &effort) {
                Ok(outcome) => so_far.push(outcome),
                Err(error) => {
                    eprintln!("compare: {}: {error}", row.name);
                    failed.push(row.name);
                    return false;
                }
            }
            if run < runs {
                eprintln!("run {run}: {}", report::line(&so_far[run - 1]));
            } else {
                let median = Outcome::median(so_far);
                println!("{}", report::line(&median));
                outcomes.push(median);
            }
            true
        });
    }
    println!("\n{}", report::json(&outcomes));
    if !failed.is_empty() {
        return Err(format!("these rows failed: {}", failed.join("; ")).into());
    }
    if let Some(path) = chart {
        fs::write(path, chart::draw(&outcomes))?;
    }
    Ok(())
}
