//! `show` and `clear`.

use anyhow::{Context, Result};

use super::{Command, Words, command, port, ports};
use crate::output::say;
use crate::testpmd::display::port::STARS;
use crate::testpmd::display::{self, config, either, stats};
use crate::testpmd::session::Session;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    command("show port info|summary|stats|xstats <port>|all", "Describe ports, or show their counters", show_port),
    command("clear port info|stats|xstats <port>|all", "Zero all of a port's counters", clear_port),
    command("show|clear fwd stats all", "Show or zero the counts since forwarding started", forwarding),
    command("show config rxtx|cores|fwd|txpkts", "Show the settings", show_config),
    command("show rxq|txq info <port> <queue>", "Show a queue's size and burst routine", show_queue),
];

fn show_port(session: &mut Session, words: &mut Words) -> Result<()> {
    let (what, numbers) = (words.word()?.to_lowercase(), ports(session, words)?);
    let (simulated, hide_zero) = (
        session.simulation.is_some(),
        session.settings.hide_zero_xstats,
    );
    let xstats = session.settings.display_xstats.clone();
    if what == "summary" {
        display::port::summary_heading(session.ports.len());
    }
    for number in numbers {
        let test_port = session.test_port(number)?;
        match what.as_str() {
            "info" => display::port::info(number, test_port)?,
            "summary" => display::port::summary(number, test_port)?,
            "stats" => stats::port(number, test_port, simulated, &xstats),
            _ => stats::extended(number, test_port, hide_zero),
        }
    }
    Ok(())
}

fn clear_port(session: &mut Session, words: &mut Words) -> Result<()> {
    if words.is("info")? {
        // testpmd takes the word, though there is nothing to clear.
        return ports(session, words).map(drop);
    }
    for number in ports(session, words)? {
        session.test_port(number)?.clear_stats();
        say!("\n  NIC statistics for port {number} cleared");
    }
    Ok(())
}

fn forwarding(session: &mut Session, words: &mut Words) -> Result<()> {
    if words.is("show")? {
        stats::forwarding(session);
    } else {
        session.clear_forwarding_stats();
    }
    Ok(())
}

fn show_config(session: &mut Session, words: &mut Words) -> Result<()> {
    let shows: [(_, fn(&Session)); 4] = [
        ("rxtx", config::rxtx),
        ("cores", config::cores),
        ("fwd", config::forwarding),
        ("txpkts", config::txpkts),
    ];
    words.choose(shows).map(|show| show(session))
}

fn show_queue(session: &mut Session, words: &mut Words) -> Result<()> {
    let (receives, number, queue) = (words.is("rxq")?, port(words)?, words.number()?);
    let way = either(receives, "RX", "TX");
    let info = session
        .test_port(number)?
        .queue_infos
        .get(&(receives, queue));
    let info =
        info.with_context(|| format!("port {number} is stopped, or has no {way} queue {queue}"))?;
    say!("\n{STARS} Infos for port {number:<2}, {way} queue {queue:<2} {STARS}");
    let state = either(info.started, "started", "stopped");
    say!("{} queue state: {state}", either(receives, "Rx", "Tx"));
    say!(
        "Number of {way}Ds: {}\nBurst mode: {}",
        info.descriptors,
        info.path
    );
    Ok(())
}
