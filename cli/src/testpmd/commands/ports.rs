//! `port`: starting, stopping and sizing ports.

use anyhow::{Context, Result, ensure};
use pollux_ethdev::ErrorKind;
use pollux_pmd::diagnosis::Intrusion;

use super::{Command, Words, command, port, ports, set, test_port};
use crate::output::say;
use crate::testpmd::display::on_off;
use crate::testpmd::life_cycle::{start_ports, with_sharers};
use crate::testpmd::session::Session;
use crate::testpmd::test_port::ETHERNET_OVERHEAD;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    command("port start <port>|all", "Set up the queues, and take the traffic from the kernel", start),
    command("port stop|close <port>|all", "Give the traffic back, and destroy the flow rules; close for good", stop),
    command("port config all rxq|txq|rxd|txd <n>", "Set the number or size of the stopped ports' queues", queues),
    command("port config all burst <n>", "The same as set burst", set::burst),
    command("port config all max-pkt-len <n>", "Set the longest frame of the stopped ports, FCS included", longest_frame),
    command("port config mtu <port> <n>", "Set a port's MTU", mtu),
    command("port <port> rxq|txq <queue> start|stop", "Start or stop one queue", queue_state),
    command("set link-up|link-down port <port>", "Bring the link up or down", link),
    command("set flow_ctrl rx|tx|autoneg on|off <port>", "Obey, send or negotiate pause frames", set_pause),
    command("show port <port> flow_ctrl", "Show the use of pause frames", show_pause),
];

fn start(session: &mut Session, words: &mut Words) -> Result<()> {
    let numbers = ports(session, words)?;
    start_ports(session, &numbers)
}

fn stop(session: &mut Session, words: &mut Words) -> Result<()> {
    let (closes, numbers) = (words.is("close")?, ports(session, words)?);
    let sharers = with_sharers(session, &numbers);
    if sharers
        .iter()
        .any(|it| session.forwarding_ports.contains(it))
    {
        session.require_no_forwarding()?;
    }
    say!("{} ports...", if closes { "Closing" } else { "Stopping" });
    for &number in sharers.iter().filter(|it| !numbers.contains(it)) {
        say!("Port {number} stops too, as it shares their receive queues");
        session.test_port(number)?.stop()?;
    }
    for number in numbers {
        if closes {
            session.ports.remove(&number);
            session.forwarding_ports.retain(|&other| other != number);
            say!("Port {number} is closed");
        } else {
            session.test_port(number)?.stop()?;
        }
    }
    say!("Done");
    Ok(())
}

fn require_all_stopped(session: &Session) -> Result<()> {
    let stopped = session.ports.values().all(|it| !it.port.is_started());
    ensure!(stopped, "Please stop all ports first: port stop all");
    Ok(())
}

fn queues(session: &mut Session, words: &mut Words) -> Result<()> {
    require_all_stopped(session)?;
    let mut settings = session.settings.clone();
    match words.word()?.to_lowercase().as_str() {
        "rxq" => settings.rxq = words.number()?,
        "txq" => settings.txq = words.number()?,
        "rxd" => settings.rxd = words.number()?,
        _ => settings.txd = words.number()?,
    }
    session
        .ports
        .values()
        .try_for_each(|it| it.check(&settings))?;
    let mut configure = |settings| {
        let mut ports = session.ports.values_mut();
        ports.try_for_each(|test_port| test_port.configure(settings).map(drop))
    };
    configure(&settings).inspect_err(|_| _ = configure(&session.settings))?;
    session.settings = settings;
    Ok(())
}

fn longest_frame(session: &mut Session, words: &mut Words) -> Result<()> {
    require_all_stopped(session)?;
    let mtu = words.number::<u16>()?.saturating_sub(ETHERNET_OVERHEAD);
    for (number, test_port) in &session.ports {
        let card = test_port.port.capabilities();
        let [least, most] =
            [card.min_mtu, card.max_mtu].map(|it| it.saturating_add(ETHERNET_OVERHEAD));
        ensure!(
            (card.min_mtu..=card.max_mtu).contains(&mtu),
            "port {number} takes a max-pkt-len of {least} to {most}"
        );
        session.take_over.permit_mtu(&test_port.port, mtu)?;
    }
    Ok(session
        .ports
        .values_mut()
        .try_for_each(|it| it.port.set_mtu(mtu))?)
}

fn mtu(session: &mut Session, words: &mut Words) -> Result<()> {
    let (number, mtu, take_over) = (port(words)?, words.number()?, session.take_over);
    let port = &mut session.test_port(number)?.port;
    take_over.permit_mtu(port, mtu)?;
    match port.set_mtu(mtu) {
        // The receive queues cannot hold such frames.
        Err(error) if error.kind() == ErrorKind::WrongState => {
            if session.forwarding_ports.contains(&number) {
                session.require_no_forwarding()?;
            }
            let settings = session.settings.clone();
            session.test_port(number)?.restart_with_mtu(mtu, &settings)
        }
        outcome => Ok(outcome?),
    }
}

fn queue_state(session: &mut Session, words: &mut Words) -> Result<()> {
    session.require_no_forwarding()?;
    let (number, receives, index) = (port(words)?, words.is("rxq")?, words.number()?);
    let (starts, test_port) = (words.is("start")?, session.test_port(number)?);
    let missing = || format!("port {number} is stopped, or has no such queue as {index}");
    let info = if receives {
        let queue = test_port.rx.get_mut(&index).with_context(missing)?;
        if starts { queue.start() } else { queue.stop() }.map(|()| queue.info())
    } else {
        let queue = test_port.tx.get_mut(&index).with_context(missing)?;
        if starts { queue.start() } else { queue.stop() }.map(|()| queue.info())
    };
    test_port.queue_infos.insert((receives, index), info?);
    Ok(())
}

fn link(session: &mut Session, words: &mut Words) -> Result<()> {
    let (up, take_over) = (words.is("link-up")?, session.take_over);
    let port = &mut test_port(session, words)?.port;
    if !up {
        take_over.permit(port, Intrusion::LinkDown)?;
    }
    Ok(port.set_link_up(up)?)
}

fn set_pause(session: &mut Session, words: &mut Words) -> Result<()> {
    let (what, on) = (words.word()?.to_lowercase(), words.is("on")?);
    let take_over = session.take_over;
    let port = &mut test_port(session, words)?.port;
    let before = port.pause()?;
    let mut pause = before;
    match what.as_str() {
        "rx" => pause.rx = on,
        "tx" => pause.tx = on,
        _ => pause.autonegotiate = on,
    }
    if pause != before {
        take_over.permit(port, Intrusion::Pause)?;
    }
    Ok(port.set_pause(pause)?)
}

fn show_pause(session: &mut Session, words: &mut Words) -> Result<()> {
    let pause = test_port(session, words)?.port.pause()?;
    let [rx, tx, negotiated] = [pause.rx, pause.tx, pause.autonegotiate].map(on_off);
    say!("FC mode:\n   Rx pause: {rx}\n   Tx pause: {tx}\nAutoneg: {negotiated}");
    Ok(())
}
