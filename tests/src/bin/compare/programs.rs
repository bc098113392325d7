//! Runs the programs that time a row, once.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::Result;
use crate::rows::{L3FWD, Row};

const EAL: &str = "--no-telemetry -d librte_net_mlx5.so -d librte_net_pollux.so";

/// One contender's measurements.
pub type Slices = Vec<Value>;

pub struct Effort {
    /// Processes, each of which has other memory.
    pub rounds: usize,
    slices: usize,
    packets: u32,
    memory: &'static str,
}

impl Effort {
    pub const FULL: Self = Self {
        rounds: 7,
        slices: 5,
        packets: 64_000,
        memory: "--in-memory",
    };
    pub const CHECK: Self = Self {
        rounds: 1,
        slices: 1,
        packets: 2000,
        memory: "--no-huge --no-shconf -m 512",
    };
}

fn built(name: &str) -> Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name(name))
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

/// The plugin on DevX and on verbs, stock in each of its ways, and stock in the first way again.
fn contenders(row: &Row) -> Vec<String> {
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
    let named = |driver, own: [&str; 2]| {
        let mut parts = vec![driver, compression, row.devargs, own[0], own[1]];
        parts.retain(|part| !part.is_empty());
        parts.join(",")
    };
    let ways = row.stock_contenders();
    let stock = (ways.iter().chain(&ways[..1])).map(|way| named("stock", [doorbell, way]));
    let plugin = ["devx", if row.verbs { "verbs" } else { "devx" }].map(|backend| {
        let settings = format!("backend={backend},simd={}", row.simd);
        named("pollux", [&settings, row.own_devargs])
    });
    plugin.into_iter().chain(stock).collect()
}

/// `program` finds our libraries ahead of any others.
fn on_dpdk(program: &str) -> Result<Command> {
    let mut libraries = vec![built("")?];
    libraries.extend(
        env::var_os("LD_LIBRARY_PATH")
            .iter()
            .flat_map(env::split_paths),
    );
    let mut command = Command::new(built(program)?);
    command.env("LD_LIBRARY_PATH", env::join_paths(libraries)?);
    Ok(command)
}

/// The slices of each of [`contenders`].
pub fn through_dpdk(row: &Row, effort: &Effort) -> Result<Vec<Slices>> {
    let contenders = contenders(row);
    if row.work == L3FWD {
        return contenders.iter().map(|it| l3fwd(row, effort, it)).collect();
    }
    let mut command = on_dpdk("c/bench")?;
    command.args(settings(row, effort));
    command.arg(format!("card={}", row.card));
    command.arg(format!("frame={}", row.frame));
    command.arg(format!("rx-offloads={}", row.rx_offloads));
    command.arg(format!("fast-free={}", row.fast_free));
    command.arg(format!("free-running={}", row.free_running));
    command.args(&contenders).arg("--");
    command.args(EAL.split(' ')).args(effort.memory.split(' '));
    let all = slices(command, row)?;
    let own = |number| {
        all.iter()
            .filter(move |it| it["contender"] == number)
            .cloned()
    };
    Ok((0..contenders.len()).map(|it| own(it).collect()).collect())
}

/// It polls all its ports in each turn, so a contender has a process to itself.
fn l3fwd(row: &Row, effort: &Effort, contender: &str) -> Result<Slices> {
    let routes = concat!(env!("CARGO_MANIFEST_DIR"), "/c/l3fwd_stopwatch");
    let preloaded = [built("libpollux_sim.so")?, built("c/l3fwd_stopwatch")?];
    let mut command = on_dpdk("c/l3fwd")?;
    command
        .env("LD_PRELOAD", env::join_paths(preloaded)?)
        .env("CONTENDER", contender)
        .env("SLICES", effort.slices.to_string())
        .env("PACKETS", effort.packets.to_string());
    command.args(EAL.split(' ')).args(effort.memory.split(' '));
    command.args(["--", "-p", "1", "--config=(0,0,0)"]);
    command.args(["ipv4", "ipv6"].map(|ip| format!("--rule_{ip}={routes}/{ip}.cfg")));
    slices(command, row)
}

pub fn native(row: &Row, effort: &Effort) -> Result<Slices> {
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
    slices(command, row)
}

fn slices(mut command: Command, row: &Row) -> Result<Slices> {
    command.envs(row.non_cached_doorbell.then_some(("MLX5_SHUT_UP_BF", "1")));
    let output = command
        .output()
        .map_err(|error| format!("cannot run {command:?}: {error}"))?;
    let (stdout, stderr) = (
        String::from_utf8(output.stdout)?,
        String::from_utf8(output.stderr)?,
    );
    let last_line = stdout.lines().last().filter(|_| output.status.success());
    let last_line = last_line.ok_or_else(|| format!("{command:?} failed:\n{stderr}"))?;
    let mut report: Value = serde_json::from_str(last_line)?;
    Ok(serde_json::from_value(report["slices"].take())?)
}
