//! `show config`.

use super::either;
use crate::cores;
use crate::output::say;
use crate::testpmd::session::Session;
use crate::testpmd::streams::{self, Route};
use crate::testpmd::test_port::upper;

fn heading(session: &Session) -> String {
    let retry = either(session.settings.retry, " with retry", "");
    format!("{} packet forwarding{retry}", session.settings.mode)
}

fn core_name(core: Option<usize>) -> String {
    core.map_or("any".into(), |core| core.to_string())
}

pub fn forwarding(session: &Session) {
    let plan = streams::plan(&session.settings, &session.forwarding_ports);
    say!(
        "{} - ports={} - cores={} - streams={} - NUMA support enabled, MP allocation mode: native",
        heading(session),
        session.forwarding_ports.len(),
        plan.len(),
        plan.iter().map(Vec::len).sum::<usize>()
    );
    for (routes, &core) in plan.iter().zip(&session.cores) {
        let socket = core.map_or(0, cores::node_of);
        let (core, count) = (core_name(core), routes.len());
        say!("Logical Core {core} (socket {socket}) forwards packets on {count} streams:");
        for Route { from, to, queue } in routes {
            let (receiver, sender) = (&session.ports[from], &session.ports[to]);
            say!(
                "  RX P={from}/Q={queue} (socket {}) -> TX P={to}/Q={queue} (socket {}) peer={}",
                receiver.socket(),
                sender.socket(),
                upper(sender.sending.peer)
            );
        }
    }
    say!();
}

pub fn rxtx(session: &Session) {
    let settings = &session.settings;
    say!("  {} packets/burst={}", heading(session), settings.burst);
    if settings.mode.generates() {
        let (length, segments) = (settings.txpkts.total(), settings.txpkts.0.len());
        say!("  packet len={length} - nb packet segments={segments}");
    }
    let (cores, ports) = (settings.cores, session.forwarding_ports.len());
    say!("  nb forwarding cores={cores} - nb forwarding ports={ports}");
    for (number, test_port) in &session.ports {
        let (rxq, txq) = (settings.rxq, settings.txq);
        let (rx, tx) = (
            test_port.rx_offloads.bits(),
            test_port.sending.offloads.bits(),
        );
        say!("  port {number}: RX queue number: {rxq} Tx queue number: {txq}");
        say!("    Rx offloads={rx:#x} Tx offloads={tx:#x}");
        say!("    RX queue: 0\n      RX desc={}", settings.rxd);
        say!("    TX queue: 0\n      TX desc={}", settings.txd);
    }
}

pub fn cores(session: &Session) {
    let names = session.cores.iter().map(|&core| core_name(core));
    let list: String = names.map(|name| format!(" {name:>2}")).collect();
    say!("List of forwarding lcores:{list}");
}

pub fn txpkts(session: &Session) {
    let lengths: Vec<_> = (session.settings.txpkts.0.iter().map(usize::to_string)).collect();
    say!("Number of segments: {}", lengths.len());
    say!("Segment sizes: {}\nSplit packet: off", lengths.join(","));
}
