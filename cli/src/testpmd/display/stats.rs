//! Statistics of ports and of forwarding.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use pollux_ethdev::PortStats;

use super::either;
use crate::losses::{self, CAUSES};
use crate::output::say;
use crate::testpmd::session::Session;
use crate::testpmd::settings::Mode;
use crate::testpmd::streams::Route;
use crate::testpmd::test_port::TestPort;

fn rx_errors(stats: &PortStats) -> u64 {
    stats.rx.errors + stats.rx.oversize
}

fn tx_errors(stats: &PortStats) -> u64 {
    stats.tx.rejected + stats.tx.failed
}

pub fn port(number: usize, test_port: &mut TestPort, simulated: bool, xstats: &[String]) {
    let (now, stats, border) = (Instant::now(), test_port.port.stats(), "#".repeat(24));
    let earlier = test_port.last_shown.replace((now, stats.clone()));
    let rate = |count: fn(&PortStats) -> u64| {
        earlier.as_ref().map_or(0, |(then, old)| {
            (count(&stats).saturating_sub(count(old)) as f64 / (now - *then).as_secs_f64()) as u64
        })
    };
    let (rx, tx, missed) = (stats.rx, stats.tx, stats.dropped.ring_empty);
    say!("\n  {border} NIC statistics for port {number:<2} {border}");
    say!(
        "  RX-packets: {:<10} RX-missed: {missed:<10} RX-bytes:  {}",
        rx.packets,
        rx.bytes
    );
    say!(
        "  RX-errors: {}\n  RX-nombuf:  {:<10}",
        rx_errors(&stats),
        rx.no_buffer
    );
    let errors = tx_errors(&stats);
    say!(
        "  TX-packets: {:<10} TX-errors: {errors:<10} TX-bytes:  {}",
        tx.packets,
        tx.bytes
    );
    say!(
        "\n  Throughput (since last show){}",
        either(simulated, ", on the simulator", "")
    );
    for (way, packets, bytes) in [
        ("Rx", rate(|it| it.rx.packets), rate(|it| it.rx.bytes)),
        ("Tx", rate(|it| it.tx.packets), rate(|it| it.tx.bytes)),
    ] {
        say!(
            "  {way}-pps: {packets:12}          {way}-bps: {:12}",
            bytes.saturating_mul(8)
        );
    }
    if !xstats.is_empty() {
        chosen_xstats(test_port, xstats, earlier.map(|(then, _)| now - then));
    }
    say!("  {}", "#".repeat(76));
}

/// What `--display-xstats` adds.
fn chosen_xstats(test_port: &mut TestPort, names: &[String], since_last: Option<Duration>) {
    let all = xstats(test_port);
    say!("\n{:31}{:17}Rate (since last show)", "", "Value");
    for name in names {
        let Some(&(_, count)) = all.iter().find(|it| it.0 == *name) else {
            say!("  {name:25} is not one of `show port xstats`");
            continue;
        };
        let before = test_port.last_xstats.insert(name.clone(), count);
        let rate = before.zip(since_last).map_or(0, |(before, time)| {
            (count.saturating_sub(before) as f64 / time.as_secs_f64()) as u64
        });
        say!("  {name:25}{count:12} {rate:15}");
    }
}

/// What `--stats-period` prints.
pub fn periodic(session: &mut Session) {
    let clear = either(io::stdout().is_terminal(), "\x1b[2J\x1b[1;1H", "");
    say!("{clear}\nPort statistics ====================================");
    for (&number, test_port) in &mut session.ports {
        if session.forwarding_ports.contains(&number) {
            port(
                number,
                test_port,
                session.simulation.is_some(),
                &session.settings.display_xstats,
            );
        }
    }
}

fn xstats(test_port: &TestPort) -> Vec<(String, u64)> {
    let stats = test_port.port.stats();
    let basic = [
        ("rx_good_packets", stats.rx.packets),
        ("tx_good_packets", stats.tx.packets),
        ("rx_good_bytes", stats.rx.bytes),
        ("tx_good_bytes", stats.tx.bytes),
        ("rx_missed_errors", stats.dropped.ring_empty),
        ("rx_errors", rx_errors(&stats)),
        ("tx_errors", tx_errors(&stats)),
        ("rx_mbuf_allocation_errors", stats.rx.no_buffer),
    ];
    let others = test_port.port.extended_stats().into_iter();
    let basic = basic.into_iter().map(|(name, count)| (name.into(), count));
    let others = others.map(|(name, count)| (dpdk_name(&name), count));
    basic.chain(others).collect()
}

pub fn extended(number: usize, test_port: &TestPort, hide_zero: bool) {
    say!("###### NIC extended statistics for port {number:<2}");
    for (name, count) in xstats(test_port) {
        if count > 0 || !hide_zero {
            say!("{name}: {count}");
        }
    }
}

/// DPDK's mlx5 driver renames the counters that it takes from ethtool.
fn dpdk_name(name: &str) -> String {
    match name {
        "rx_discards_phy" => "rx_phy_discard_packets".into(),
        "tx_discards_phy" => "tx_phy_discard_packets".into(),
        "rx_symbol_err_phy" => "rx_phy_symbol_errors".into(),
        _ => match name.strip_suffix("_phy") {
            Some(rest) => rest.replacen('_', "_phy_", 1),
            None => name.replacen("_vport", "", 1),
        },
    }
}

fn print_total(way: &str, packets: u64, dropped: u64) {
    let total = packets + dropped;
    say!("  {way}-packets: {packets:<14} {way}-dropped: {dropped:<14}{way}-total: {total}");
}

pub fn forwarding(session: &Session) {
    let streams: Vec<_> = (session
        .stats
        .streams
        .iter()
        .map(|it| (it.route, it.counts())))
    .collect();
    let checks_sums = session.stats.mode == Some(Mode::Csum);
    if streams.len() > session.forwarding_ports.len() {
        for (route, counts) in streams.iter().filter(|it| it.1 != [0; 5]) {
            stream(route, counts, checks_sums);
        }
    }
    let (mut totals, border) = ([0; 5], "-".repeat(22));
    for &number in &session.forwarding_ports {
        let test_port = &session.ports[&number];
        let stats = test_port.port.stats();
        let since =
            |count: fn(&PortStats) -> u64| count(&stats).saturating_sub(count(&test_port.baseline));
        let sum = |end: fn(&Route) -> usize, column: usize| -> u64 {
            let own = streams.iter().filter(|it| end(&it.0) == number);
            own.map(|it| it.1[column]).sum()
        };
        let counts @ [received, missed, sent, dropped, no_buffer] = [
            since(|it| it.rx.packets),
            since(|it| it.dropped.ring_empty),
            since(losses::sent),
            since(tx_errors) + sum(|route| route.to, 2),
            since(|it| it.rx.no_buffer),
        ];
        totals = std::array::from_fn(|index| totals[index] + counts[index]);
        say!("\n  {border} Forward statistics for port {number:<2} {border}");
        print_total("RX", received, missed);
        if checks_sums {
            let [ip, l4] = [3, 4].map(|column| sum(|route| route.from, column));
            // The card passes no verdict on outer headers, but scripts look for these labels.
            say!("  Bad-ipcsum: {ip:<14} Bad-l4csum: {l4:<14}Bad-outer-l4csum: 0");
            say!("  Bad-outer-ipcsum: 0");
        }
        if since(rx_errors) + no_buffer > 0 {
            say!(
                "  RX-error: {}\n  RX-nombufs: {no_buffer:<14}",
                since(rx_errors)
            );
        }
        print_total("TX", sent, dropped);
        say!("  {}", "-".repeat(76));
    }
    accumulated(session, totals);
    lost(session);
}

/// Every frame that went missing, by cause. testpmd's own labels cover only some.
fn lost(session: &Session) {
    let ports = session.forwarding_ports.iter().map(|it| &session.ports[it]);
    let stats: Vec<_> = ports.map(|it| (it.port.stats(), &it.baseline)).collect();
    let counted = CAUSES.iter().map(|cause| {
        let now = cause.total(stats.iter().map(|it| &it.0));
        let before = cause.total(stats.iter().map(|it| it.1));
        (cause.words, now.saturating_sub(before))
    });
    let counted = counted.chain([session.stats.unsent()]);
    let before = |name| session.stats.unseen_at_reset.get(name).unwrap_or(&0);
    let unseen = session.simulation.iter().flat_map(losses::unseen_by_driver);
    let unseen = unseen.map(|(name, count)| (name, count - before(name)));
    let lines = [
        losses::listed("Lost, as the driver counts", counted),
        losses::listed("Not forwarded, as only the simulator knows", unseen),
    ];
    lines.iter().flatten().for_each(|line| say!("  {line}"));
}

fn stream(route: &Route, counts: &[u64; 5], checks_sums: bool) {
    let (Route { from, to, queue }, [received, sent, dropped, ip, l4]) = (route, counts);
    say!(
        "\n  ------- Forward Stats for RX Port={from:2}/Queue={queue:2} -> \
         TX Port={to:2}/Queue={queue:2} -------"
    );
    let bad = format!("  RX- bad IP checksum: {ip:<14}  Rx- bad L4 checksum: {l4:<14}");
    let bad = if checks_sums { &bad } else { "" };
    say!("  RX-packets: {received:<14} TX-packets: {sent:<14} TX-dropped: {dropped:<14}{bad}");
}

fn accumulated(session: &Session, [received, missed, sent, dropped, no_buffer]: [u64; 5]) {
    let border = "+".repeat(15);
    say!("\n  {border} Accumulated forward statistics for all ports{border}");
    print_total("RX", received, missed);
    print_total("TX", sent, dropped);
    if no_buffer > 0 {
        say!("  RX-nombufs: {no_buffer:<14}");
    }
    say!("  {}", "+".repeat(76));
    let (mode, cycles) = (
        session.stats.mode.unwrap_or(Mode::Io),
        session.busy_cycles(),
    );
    let packets = if mode.generates() { sent } else { received };
    if session.settings.record_core_cycles && packets > 0 && cycles > 0 {
        say!(
            "\n  CPU cycles/packet={:.2} (total cycles={cycles} / total {mode} packets={packets}){}",
            cycles as f64 / packets as f64,
            either(session.simulation.is_some(), " on the simulator", "")
        );
    }
}
