//! The ports' counters, served to Prometheus.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::thread;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use pollux_ethdev::Port;
use tiny_http::{Header, Response, Server};

use crate::output::tell;

#[derive(Args, Clone, Debug)]
pub struct MetricsOption {
    /// Serve the counters to Prometheus at /metrics; with no address, on loopback only
    #[arg(long, value_name = "[ADDRESS:]PORT", value_parser = address)]
    metrics: Option<SocketAddr>,
}

fn address(text: &str) -> Result<SocketAddr> {
    let on_loopback = text
        .parse()
        .map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    let expected = "expected a port such as 9100, or an address such as 0.0.0.0:9100 or [::1]:9100";
    on_loopback.or_else(|_| text.parse()).context(expected)
}

impl MetricsOption {
    pub fn listen(&self) -> Result<Metrics> {
        let listen = |address| {
            let server = Server::http(address).map_err(|cause| {
                anyhow!("cannot serve metrics on {address}: {cause}; choose another port")
            })?;
            tell!("Serving metrics at http://{}/metrics", server.server_addr());
            anyhow::Ok(server)
        };
        self.metrics.map(listen).transpose().map(Metrics)
    }
}

pub struct Metrics(Option<Server>);

impl Metrics {
    /// Answers a request, if one waits.
    pub fn serve<'a>(&self, ports: impl Iterator<Item = &'a Port>, simulated: bool) {
        let Some(request) = self.0.as_ref().and_then(|it| it.try_recv().ok()?) else {
            return;
        };
        let format =
            Header::from_bytes("Content-Type", "text/plain; version=0.0.4").expect("it is ASCII");
        let response = match request.url().split('?').next() {
            Some("/metrics") => {
                Response::from_string(exposition(ports, simulated)).with_header(format)
            }
            _ => Response::from_string("The counters are at /metrics\n").with_status_code(404),
        };
        // A client that does not read must not hold up the supervision of the ports.
        _ = thread::Builder::new().spawn(|| request.respond(response));
    }
}

/// Prometheus's text format, which wants the samples of a metric together.
fn exposition<'a>(ports: impl Iterator<Item = &'a Port>, simulated: bool) -> String {
    let mut metrics = BTreeMap::<String, String>::new();
    for port in ports {
        let (info, stats) = (port.info(), port.stats());
        let mut add = |name: &str, labels: String, value: u64| {
            let kind = if name.ends_with("_total") {
                "counter"
            } else {
                "gauge"
            };
            let lines = metrics
                .entry(name.into())
                .or_insert_with(|| format!("# TYPE pollux_{name} {kind}\n"));
            *lines += &format!("pollux_{name}{{port={:?}{labels}}} {value}\n", info.name);
        };
        let labels = format!(
            ",model={:?},firmware={:?},simulated=\"{simulated}\"",
            info.model, info.firmware
        );
        add("port_info", labels, 1);
        add(
            "link_up",
            String::new(),
            port.link().is_ok_and(|it| it.up).into(),
        );
        let rx = stats.rx_queues.iter().map(|it| Vec::from_iter(it.named()));
        let tx = stats.tx_queues.iter().map(|it| Vec::from_iter(it.named()));
        for (way, queues) in [("rx", Vec::from_iter(rx)), ("tx", Vec::from_iter(tx))] {
            for (queue, counts) in queues.into_iter().enumerate() {
                for (name, count) in counts {
                    add(
                        &format!("{way}_{name}_total"),
                        format!(",queue=\"{queue}\""),
                        count,
                    );
                }
            }
        }
        let drops = stats.dropped;
        for (cause, count) in [
            ("ring_empty", drops.ring_empty),
            ("port_discards", drops.port_discards),
            ("over_mtu", drops.over_mtu),
            ("bad_fcs", drops.bad_fcs),
        ] {
            add("card_drops_total", format!(",cause={cause:?}"), count);
        }
    }
    metrics.into_values().collect()
}
