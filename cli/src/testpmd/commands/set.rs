//! `set`: how to forward.

use std::sync::atomic::Ordering;

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;

use super::{Command, Words, command, test_port};
use crate::cores::{self, CoreList};
use crate::output::say;
use crate::testpmd::display::either;
use crate::testpmd::session::Session;
use crate::testpmd::settings::{self, Mode};
use crate::values::Mask;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    command("set fwd io|mac|macswap|5tswap|rxonly|txonly|flowgen|csum|icmpecho [retry]", "Choose the mode; with retry, frames wait for a full transmit ring", mode),
    command("set burst <n>", "Set the most packets moved in one call", burst),
    command("set txpkts <len[,len...]>", "Set the segment lengths of generated frames", txpkts),
    command("set txtimes <bursts[,frames]>", "Have the card space txonly's bursts, and their frames, by so many nanoseconds", txtimes),
    command("set port <port> queue <queue> rate <n>", "Limit a transmit queue to n Mb/s; 0 for no limit", rate_limit),
    command("set port <port> rxq <queue> avail_thresh <n>", "Report once when under n percent of a receive ring is left", threshold),
    command("set verbose <n>", "Print each frame: 1 received, 2 sent, 3 both, 0 none", verbose),
    command("set eth-peer <port> <mac>", "Set the address that a port sends to", peer),
    command("set nbcore <n>", "Set the number of forwarding cores", core_count),
    command("set corelist|coremask <cores>", "Choose the forwarding cores", core_list),
    command("set nbport <n>", "Set the number of forwarding ports", port_count),
    command("set portlist|portmask <ports>", "Choose the forwarding ports", port_list),
    command("set record-core-cycles|xstats-hide-zero on|off", "Show cycles per packet; hide counters at zero", switch),
];

/// testpmd takes these settings at any time; here running streams keep those they began with.
pub fn note_if_deferred(session: &Session) {
    if session.is_forwarding() {
        say!("This takes effect at the next start");
    }
}

fn mode(session: &mut Session, words: &mut Words) -> Result<()> {
    let mode = Mode::from_str(words.word()?, true).map_err(|error| anyhow!(error))?;
    let retry = words.accept("retry");
    (session.settings.mode, session.settings.retry) = (mode, retry);
    say!(
        "Set {mode} packet forwarding mode{}",
        either(retry, " with retry", "")
    );
    note_if_deferred(session);
    Ok(())
}

pub fn burst(session: &mut Session, words: &mut Words) -> Result<()> {
    session.settings.burst = settings::burst(&words.number::<u64>()?.to_string())?;
    say!(
        "Number of packets per burst set to {}",
        session.settings.burst
    );
    note_if_deferred(session);
    Ok(())
}

fn txpkts(session: &mut Session, words: &mut Words) -> Result<()> {
    session.settings.txpkts = words.parse()?;
    note_if_deferred(session);
    Ok(())
}

fn txtimes(session: &mut Session, words: &mut Words) -> Result<()> {
    session.settings.txtimes = words.parse()?;
    note_if_deferred(session);
    Ok(())
}

fn rate_limit(session: &mut Session, words: &mut Words) -> Result<()> {
    let queues = session.settings.txq;
    let test_port = test_port(session, words)?;
    let (queue, mbps): (u16, u32) = (words.number()?, words.number()?);
    ensure!(queue < queues, "Invalid txq {queue}; the port has {queues}");
    let kbps = (mbps > 0).then(|| mbps.saturating_mul(1000));
    test_port.port.capabilities().check_rate_limit(kbps)?;
    test_port.rate_limits.insert(queue, kbps);
    note_if_deferred(session);
    Ok(())
}

fn threshold(session: &mut Session, words: &mut Words) -> Result<()> {
    let test_port = test_port(session, words)?;
    Ok(test_port
        .port
        .set_rx_threshold(words.number()?, words.number()?)?)
}

fn verbose(session: &mut Session, words: &mut Words) -> Result<()> {
    let level = words.number::<u16>()?.min(3) as u8;
    let old = session.verbosity.swap(level, Ordering::Relaxed);
    say!("Change verbose level from {old} to {level}");
    Ok(())
}

fn peer(session: &mut Session, words: &mut Words) -> Result<()> {
    let test_port = test_port(session, words)?;
    test_port.sending.peer = words.parse()?;
    note_if_deferred(session);
    Ok(())
}

fn core_count(session: &mut Session, words: &mut Words) -> Result<()> {
    session.require_no_forwarding()?;
    session.set_cores(words.number::<u16>()?.into())?;
    say!(
        "Number of forwarding cores set to {}",
        session.settings.cores
    );
    Ok(())
}

fn core_list(session: &mut Session, words: &mut Words) -> Result<()> {
    session.require_no_forwarding()?;
    let list = if words.is("corelist")? {
        words.parse()?
    } else {
        CoreList(words.parse::<Mask>()?.members())
    };
    session.cores = (cores::choose(Some(&list), None)?.into_iter().map(Some)).collect();
    session.set_cores(list.0.len())
}

fn port_count(session: &mut Session, words: &mut Words) -> Result<()> {
    session.require_no_forwarding()?;
    session.keep_forwarding_ports(words.number::<u16>()?.into())?;
    say!(
        "Number of forwarding ports set to {}",
        session.forwarding_ports.len()
    );
    Ok(())
}

fn port_list(session: &mut Session, words: &mut Words) -> Result<()> {
    session.require_no_forwarding()?;
    let ports = if words.is("portlist")? {
        settings::list(words.word()?)?
    } else {
        words.parse::<Mask>()?.members()
    };
    session.set_forwarding_ports(ports)
}

fn switch(session: &mut Session, words: &mut Words) -> Result<()> {
    let settings = &mut session.settings;
    let switch = words.choose([
        ("record-core-cycles", &mut settings.record_core_cycles),
        ("xstats-hide-zero", &mut settings.hide_zero_xstats),
    ])?;
    *switch = words.is("on")?;
    Ok(())
}
