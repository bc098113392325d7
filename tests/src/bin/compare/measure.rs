//! Runs the contenders of one row in turn.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::Result;
use crate::rows::Row;

pub struct Effort {
    /// Processes, each of which has other memory.
    rounds: usize,
    slices: usize,
    packets: u32,
    memory: &'static str,
}

impl Effort {
    pub const FULL: Self = Self {
        rounds: 15,
        slices: 5,
        packets: 64_000,
        memory: "--in-memory",
    };
    pub const CHECK: Self = Self {
        rounds: 1,
        slices: 1,
        packets: 2000,
        memory: "--no-huge --no-shconf -m 256",
    };
}

/// A contender's medians over every slice.
#[derive(Clone, Copy)]
pub struct Figures {
    pub cycles: f64,
    /// Half the distance between the quartiles of the cycles.
    pub spread: f64,
    pub mpps: f64,
    pub burst: f64,
    /// Stock's cycles over these. It is the median over the rounds, as the machine drifts.
    pub ratio: f64,
}

/// A contender's slices, by round.
type Rounds = Vec<Vec<Value>>;

fn quartiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut all: Vec<_> = values.collect();
    all.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| all[all.len() * quarter / 4])
}

fn quartiles_of(rounds: &[Vec<Value>], key: &str) -> [f64; 3] {
    quartiles(rounds.iter().flatten().filter_map(|it| it[key].as_f64()))
}

impl Figures {
    fn of(rounds: &Rounds, stock: &Rounds) -> Self {
        let median = |round| quartiles_of(round, "cycles")[1];
        let pairs = stock.chunks(1).zip(rounds.chunks(1));
        let [low, cycles, high] = quartiles_of(rounds, "cycles");
        Self {
            cycles,
            spread: (high - low) / 2.0,
            mpps: quartiles_of(rounds, "mpps")[1],
            burst: quartiles_of(rounds, "burst")[1],
            ratio: quartiles(pairs.map(|(theirs, ours)| median(theirs) / median(ours)))[1],
        }
    }
}

pub struct Outcome {
    pub row: &'static Row,
    pub stock: Figures,
    pub stock_devargs: &'static str,
    /// A second port with stock's first choice, over the first: the noise of the method.
    pub stock_against_itself: f64,
    pub plugin: Figures,
    pub native: Option<Figures>,
}

fn built(name: &str) -> Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name(name))
}

fn listed(parts: &[&str]) -> String {
    let parts = parts.iter().copied().filter(|part| !part.is_empty());
    parts.collect::<Vec<_>>().join(",")
}

/// The settings that both programs take.
fn settings(row: &Row, effort: &Effort) -> [String; 7] {
    let packets = effort.packets / (1 + row.frame / 2048);
    [
        format!("work={}", row.work),
        format!("burst={}", row.burst),
        format!("descriptors={}", row.descriptors),
        format!("queues={}", row.queues),
        format!("runs={}", row.runs),
        format!("slices={}", effort.slices),
        format!("packets={packets}"),
    ]
}

fn dpdk_program(row: &Row, effort: &Effort) -> Result<Command> {
    let compression = if row.runs == "off" {
        "rxq_cqe_comp_en=0"
    } else {
        ""
    };
    let doorbell = if row.non_cached_doorbell {
        "sq_db_nc=1"
    } else {
        ""
    };
    let mut command = Command::new(built("c/bench")?);
    command
        .args(settings(row, effort))
        .env("LD_LIBRARY_PATH", built("")?);
    command.arg(format!("frame={}", row.frame));
    command.arg(format!("fast-free={}", row.fast_free));
    command.arg(format!("free-running={}", row.free_running));
    command.arg(listed(&[
        "pollux",
        compression,
        row.devargs,
        &format!("simd={}", row.simd),
    ]));
    for choice in row.stock_choices.iter().chain(&row.stock_choices[..1]) {
        command.arg(listed(&[
            "stock",
            compression,
            doorbell,
            row.devargs,
            choice,
        ]));
    }
    let eal = "-- --no-telemetry -d librte_net_mlx5.so -d librte_net_pollux.so";
    command.args(eal.split(' ')).args(effort.memory.split(' '));
    Ok(command)
}

fn native_program(row: &Row, effort: &Effort) -> Result<Command> {
    let frame = if row.frame == 0 {
        "imix".into()
    } else {
        row.frame.to_string()
    };
    let mut command = Command::new(built("pollux")?);
    command.args([
        "bench",
        "--json",
        "--frame",
        &frame,
        "--simd",
        row.simd,
        "--devargs",
        row.devargs,
    ]);
    command.args(settings(row, effort).map(|setting| format!("--{setting}")));
    command.args(row.free_running.then_some("--free-running"));
    Ok(command)
}

fn slices(mut command: Command, row: &Row) -> Result<Vec<Value>> {
    command.envs(row.non_cached_doorbell.then_some(("MLX5_SHUT_UP_BF", "1")));
    let output = command.output()?;
    let (stdout, stderr) = (
        String::from_utf8(output.stdout)?,
        String::from_utf8(output.stderr)?,
    );
    let last_line = stdout.lines().last().filter(|_| output.status.success());
    let last_line = last_line.ok_or_else(|| format!("{command:?} failed:\n{stderr}"))?;
    let mut report: Value = serde_json::from_str(last_line)?;
    Ok(serde_json::from_value(report["slices"].take())?)
}

pub fn row(row: &'static Row, effort: &Effort) -> Result<Outcome> {
    let (mut through_dpdk, mut native) = (Rounds::new(), Rounds::new());
    for _ in 0..effort.rounds {
        through_dpdk.push(slices(dpdk_program(row, effort)?, row)?);
        if row.native {
            native.push(slices(native_program(row, effort)?, row)?);
        }
    }
    let contender = |number: usize| -> Rounds {
        let own = |round: &Vec<Value>| {
            round
                .iter()
                .filter(|it| it["contender"] == number)
                .cloned()
                .collect()
        };
        through_dpdk.iter().map(own).collect()
    };
    let against_first = |number| Figures::of(&contender(number), &contender(1)).ratio;
    let choices = (1..).zip(row.stock_choices);
    let best = choices.max_by(|a, b| against_first(a.0).total_cmp(&against_first(b.0)));
    let (best, stock_devargs) = best.ok_or("the row gives stock no choice")?;
    let stock = contender(best);
    Ok(Outcome {
        row,
        stock: Figures::of(&stock, &stock),
        stock_devargs,
        stock_against_itself: against_first(row.stock_choices.len() + 1),
        plugin: Figures::of(&contender(0), &stock),
        native: row.native.then(|| Figures::of(&native, &stock)),
    })
}
