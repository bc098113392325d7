//! The final report. What the driver counted stays apart from what only the simulator knows.

use pollux_ethdev::{Port, PortStats};
use pollux_sim::{Counters, Loss};
use serde_json::{Map, Value, json};

use crate::losses::{CAUSES, listed, sent, unseen_by_driver};
use crate::output;
use crate::ports::Simulation;
use crate::watch::Rates;

const PAUSE_COUNTERS: [&str; 2] = ["rx_pause_ctrl_phy", "tx_pause_ctrl_phy"];

/// One direction of forwarding, and the routines that serve it.
pub struct Route {
    pub from: usize,
    pub to: usize,
    pub rx_path: String,
    pub tx_path: String,
    pub pages: String,
}

impl Route {
    pub fn describe(&self, ports: &[Port]) -> String {
        let Self {
            from,
            to,
            rx_path,
            tx_path,
            pages,
        } = self;
        let (name, model) = (&ports[*from].info().name, ports[*from].info().model);
        format!("port {from} ({name}, {model}) -> port {to}: rx {rx_path}, tx {tx_path}, {pages}")
    }
}

pub struct Report<'a> {
    pub ports: &'a [Port],
    pub routes: &'a [Route],
    /// Of the port that each route starts at.
    pub stats: Vec<PortStats>,
    pub rates: Rates,
    /// Frames that were received, and still waited for a transmit ring at the end.
    pub unsent: u64,
    pub wakeups: u64,
    pub simulation: Option<&'a Simulation>,
}

impl Report<'_> {
    pub fn json(&self) -> Value {
        let port = |(route, stats): (&Route, &PortStats)| {
            let info = self.ports[route.from].info();
            let [rx_pause, tx_pause] = self.pause_frames(route);
            let sender = self.routes.iter().find(|other| other.to == route.from);
            json!({
                "port": route.from,
                "name": info.name,
                "model": info.model,
                "forwards_to": route.to,
                "rx_path": route.rx_path,
                "tx_path": sender.map(|sender| &sender.tx_path),
                "pages": route.pages,
                "rx": object(stats.rx.named()),
                "tx": object(stats.tx.named()),
                "rx_queue_packets": stats.rx_queues.iter().map(|it| it.packets).collect::<Vec<_>>(),
                "lost": object(CAUSES.iter().map(|cause| (cause.key, (cause.count)(stats)))),
                "rx_pause_frames": rx_pause,
                "tx_pause_frames": tx_pause,
            })
        };
        let lost = CAUSES
            .iter()
            .map(|cause| (cause.key, cause.total(&self.stats)));
        json!({
            "simulated": self.simulation.is_some(),
            "seconds": self.rates.at.as_secs_f64(),
            "rx_packets": self.total(|port| port.rx.packets),
            "tx_packets": self.total(sent),
            "tx_packets_per_second": self.rates.tx_packets,
            "tx_bits_per_second": self.rates.tx_bits,
            "cycles_per_packet": self.rates.cycles_per_packet,
            "wakeups": self.wakeups,
            "lost": object(lost.chain([("unsent", self.unsent)])),
            "ports": self.routes.iter().zip(&self.stats).map(port).collect::<Vec<_>>(),
            "simulator": self.simulation.map(truth_as_json),
        })
    }

    pub fn text(&self) -> String {
        let row = |(route, stats): (&Route, &PortStats)| {
            let lost = CAUSES.iter().map(|cause| (cause.count)(stats)).sum();
            let recoveries = stats.rx.recoveries + stats.tx.recoveries;
            [
                route.from as u64,
                stats.rx.packets,
                sent(stats),
                lost,
                recoveries,
            ]
            .map(|count| count.to_string())
        };
        let mut rows = vec![["PORT", "RECEIVED", "SENT", "LOST", "RECOVERIES"].map(String::from)];
        rows.extend(self.routes.iter().zip(&self.stats).map(row));
        let mut lines = vec![output::table(&rows)];

        let lost = CAUSES
            .iter()
            .map(|cause| (cause.words, cause.total(&self.stats)));
        let unsent = ("still waiting to be sent", self.unsent);
        lines.extend(listed("Lost, as the driver counts", lost.chain([unsent])));
        for route in self.routes {
            let counts = ["received", "sent"]
                .into_iter()
                .zip(self.pause_frames(route));
            lines.extend(listed(
                &format!("Pause frames on port {}", route.from),
                counts,
            ));
        }
        if let Some(simulation) = self.simulation {
            let heading = "Not forwarded, as only the simulator knows";
            lines.extend(listed(heading, unseen_by_driver(simulation)));
            let ports = simulation.counters();
            if ports.iter().any(|port| port.1.lost(Loss::NoRule) > 0) && !self.is_promiscuous() {
                lines.push("Frames for other MAC addresses match no rule; -P takes them.".into());
            }
        }
        let origin = if self.simulation.is_some() {
            " on the simulator"
        } else {
            ""
        };
        let (seconds, path) = (self.rates.at.as_secs_f64(), &self.routes[0].rx_path);
        lines.push(format!(
            "Over {seconds:.2} s{origin}, path {path}: {}",
            self.rates
        ));
        lines.join("\n")
    }

    fn is_promiscuous(&self) -> bool {
        self.ports.iter().any(|port| port.filters().promiscuous)
    }

    fn total(&self, count: fn(&PortStats) -> u64) -> u64 {
        self.stats.iter().map(count).sum()
    }

    fn pause_frames(&self, route: &Route) -> [u64; 2] {
        let all = self.ports[route.from].extended_stats();
        PAUSE_COUNTERS.map(|wanted| all.iter().find(|it| it.0 == wanted).map_or(0, |it| it.1))
    }
}

fn truth_as_json(simulation: &Simulation) -> Value {
    let port = |(interface, truth): (String, Counters)| {
        json!({
            "interface": interface,
            "arrived": truth.arrived,
            "delivered": truth.delivered,
            "compressed": truth.compressed,
            "to_kernel": truth.to_kernel,
            "sent": truth.sent,
            "faults": truth.faults,
            "lost": object(truth.losses().map(|(cause, count)| (cause.name(), count))),
        })
    };
    let ports: Vec<_> = simulation.counters().into_iter().map(port).collect();
    json!({
        "ports": ports,
        "unseen_by_driver": object(unseen_by_driver(simulation)),
        "breaches": simulation.cards.breaches(),
    })
}

fn object(counts: impl Iterator<Item = (&'static str, u64)>) -> Map<String, Value> {
    counts
        .map(|(name, count)| (name.to_owned(), count.into()))
        .collect()
}
