//! The benchmark: DPDK's own mlx5 driver, our plugin and our safe API, side by side on the
//! simulator. `scripts/bench` builds the programs that it runs.
//!
//! Usage: `compare [--chart FILE] [--check] [NAME...]` runs the rows whose names hold any NAME.
//! `--check` only shows that they work: it needs no huge pages, and its figures mean nothing.

mod chart;
mod measure;
mod report;
mod rows;

use std::error::Error;
use std::{env, fs};

use measure::Effort;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() {
    if let Err(error) = run() {
        eprintln!("compare: {error}");
        std::process::exit(1);
    }
}

fn run() -> Result<()> {
    let (mut names, mut chart, mut effort) = (Vec::new(), None, Effort::FULL);
    let mut arguments = env::args().skip(1);
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--chart" => chart = arguments.next(),
            "--check" => effort = Effort::CHECK,
            _ => names.push(argument),
        }
    }
    let wanted =
        |row: &&rows::Row| names.is_empty() || names.iter().any(|it| row.name.contains(it));
    let rows: Vec<_> = rows::ALL.iter().filter(wanted).collect();
    if rows.is_empty() {
        let all: Vec<_> = rows::ALL.iter().map(|row| row.name).collect();
        return Err(format!("no row has such a name; choose from: {}", all.join("; ")).into());
    }
    println!("{}", report::HEADING);
    let mut outcomes = Vec::new();
    for row in rows {
        let outcome = measure::row(row, &effort)?;
        println!("{}", report::line(&outcome));
        outcomes.push(outcome);
    }
    println!("\n{}", report::json(&outcomes));
    if let Some(path) = chart {
        fs::write(path, chart::draw(&outcomes))?;
    }
    Ok(())
}
