//! The report: what was tested, and how each check ended.

use pollux_ethdev::Port;
use serde_json::{Value, json};

pub enum Verdict {
    Passed {
        frames: usize,
    },
    Failed(String),
    /// The card, or the CPU, lacks what the check is for.
    Absent(String),
}

pub struct Outcome {
    pub check: String,
    pub from: String,
    pub to: String,
    pub verdict: Verdict,
    /// The receive and the transmit routine, if the queues could be made.
    pub paths: Option<[String; 2]>,
    /// What the driver and the simulator said meanwhile, with any failing descriptor.
    pub log: Vec<String>,
}

impl Outcome {
    pub fn line(&self) -> String {
        let paths = self
            .paths
            .as_ref()
            .map(|[rx, tx]| format!("rx {rx}; tx {tx}"));
        let (check, paths) = (&self.check, paths.unwrap_or_default());
        match &self.verdict {
            Verdict::Passed { frames } => format!("pass  {check:32} {frames:5} frames  {paths}"),
            Verdict::Absent(reason) => format!("n/a   {check:32} {reason}"),
            Verdict::Failed(reason) => {
                let details = [reason]
                    .into_iter()
                    .chain(&self.log)
                    .flat_map(|it| it.lines());
                let details: String = details.map(|line| format!("\n        {line}")).collect();
                format!("FAIL  {check:32} {paths}{details}")
            }
        }
    }

    pub fn json(&self) -> Value {
        let (result, frames, reason) = match &self.verdict {
            Verdict::Passed { frames } => ("pass", Some(frames), None),
            Verdict::Failed(reason) => ("fail", None, Some(reason)),
            Verdict::Absent(reason) => ("absent", None, Some(reason)),
        };
        json!({
            "check": self.check,
            "from": self.from,
            "to": self.to,
            "result": result,
            "frames": frames,
            "reason": reason,
            "rx_path": self.paths.as_ref().map(|paths| &paths[0]),
            "tx_path": self.paths.as_ref().map(|paths| &paths[1]),
            "log": self.log,
        })
    }
}

/// The checks that passed, that failed, and that did not apply.
pub fn counts(outcomes: &[Outcome]) -> [usize; 3] {
    outcomes.iter().fold([0; 3], |mut counts, outcome| {
        counts[match outcome.verdict {
            Verdict::Passed { .. } => 0,
            Verdict::Failed(_) => 1,
            Verdict::Absent(_) => 2,
        }] += 1;
        counts
    })
}

/// What a bug report needs to say of the machine and its ports, as text and as JSON.
pub fn setting(ports: &[Port], simulated: bool) -> (String, Value) {
    let (version, system) = (env!("CARGO_PKG_VERSION"), rustix::system::uname());
    let [kernel, machine] = [system.release(), system.machine()].map(|it| it.to_string_lossy());
    let origin = if simulated { ", on the simulator" } else { "" };
    let mut lines = vec![format!(
        "pollux {version}, Linux {kernel} {machine}{origin}"
    )];
    let mut described = Vec::new();
    for port in ports {
        let (info, mtu) = (port.info(), port.mtu().ok());
        let link = port
            .link()
            .map_or("unknown".into(), |link| link.to_string());
        lines.push(format!(
            "{} ({}): {}, firmware {}, MTU {}, link {link}\n  {} through {}",
            info.name,
            info.interface,
            info.model,
            info.firmware,
            mtu.map_or("unknown".into(), |mtu| mtu.to_string()),
            info.backend,
            info.libraries
        ));
        described.push(json!({
            "name": info.name,
            "interface": info.interface,
            "model": info.model,
            "virtual_function": info.virtual_function,
            "firmware": info.firmware,
            "backend": info.backend,
            "libraries": info.libraries,
            "mtu": mtu,
            "link": link,
        }));
    }
    let json = json!({
        "version": version,
        "kernel": kernel,
        "machine": machine,
        "simulated": simulated,
        "ports": described,
    });
    (lines.join("\n"), json)
}
