//! Sends a check's frames, and takes them in again.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use pollux_ethdev::{Burst, Packet, Pool, RxOffloads};
use rustix::event::{PollFd, PollFlags, poll};

use super::checks::Check;
use super::judge::{self, Ledger};
use super::rig::Rig;
use super::traffic::Probe;
use crate::losses::CAUSES;

/// Few enough frames on their way that no ring can overflow.
const WINDOW: usize = 128;
const BURST: usize = 32;
const PATIENCE: Duration = Duration::from_secs(2);

/// Returns the number of frames that arrived. `meanwhile` is called in every round.
pub fn run(check: &Check, rig: &mut Rig, meanwhile: impl Fn()) -> Result<usize> {
    let mut probes = (check.traffic)(rig.ends).into_iter().peekable();
    let (mut outgoing, mut incoming) = (Burst::new(BURST), Burst::new(BURST));
    let (mut ledger, mut moved_at) = (Ledger::default(), Instant::now());
    let stamps = check.port.rx_offloads.contains(RxOffloads::TIMESTAMP);
    let mut clock = if stamps { rig.receiver.clock()? } else { 0 };
    let mut armed = check.port.interrupts;
    ensure!(
        !armed || rig.rx[0].arm()?,
        "a frame was waiting before any was sent"
    );

    while probes.peek().is_some() || ledger.outstanding() > 0 || rig.tx.in_flight() > 0 {
        let before = (ledger.arrived, rig.tx.in_flight());
        while !outgoing.is_full() && ledger.outstanding() < WINDOW {
            let Some(packet) = probes.peek().and_then(|probe| packet(probe, &rig.pool)) else {
                break;
            };
            ledger.expect(probes.next().map(|it| it.arrivals).unwrap_or_default());
            _ = outgoing.push(packet);
        }
        if rig.tx.send(&mut outgoing) == 0 {
            rig.tx.reclaim();
        }
        meanwhile();
        if std::mem::take(&mut armed) {
            await_interrupt(rig)?;
        }
        for queue in &mut rig.rx {
            queue.receive(&mut incoming);
            for packet in incoming.drain() {
                let Some((number, due)) =
                    ledger.strike(&packet.to_vec(), check.port.rx_queues == 1)?
                else {
                    continue;
                };
                judge::metadata(
                    &rig.receiver,
                    queue.index(),
                    packet.rx_info(),
                    &due,
                    &mut clock,
                )
                .with_context(|| format!("frame {number}"))?;
            }
        }
        rig.check_counters()?;
        if before != (ledger.arrived, rig.tx.in_flight()) {
            moved_at = Instant::now();
        } else if moved_at.elapsed() > PATIENCE {
            bail!("{}", standstill(rig, &ledger));
        }
    }
    if check.counts_frames {
        let counted = rig.receiver.flow_count(rig.rule)?.packets;
        let received = rig.receiver.stats().rx.packets;
        ensure!(
            counted == received,
            "the rule counted {counted} of {received} frames"
        );
    }
    Ok(ledger.arrived)
}

fn standstill(rig: &Rig, ledger: &Ledger) -> String {
    let (arrived, missing, stats) = (ledger.arrived, ledger.outstanding(), rig.receiver.stats());
    let unsent = ("buffers not reported as sent", rig.tx.in_flight() as u64);
    let counts = CAUSES
        .iter()
        .map(|cause| (cause.words, (cause.count)(&stats)));
    let signs = counts.chain([unsent]).filter(|sign| sign.1 > 0);
    let signs: String = signs
        .map(|(words, count)| format!("; {words}: {count}"))
        .collect();
    format!("frames arrived: {arrived}; missing: {missing}{signs}")
}

/// None while the pool is short of buffers.
fn packet(probe: &Probe, pool: &Pool) -> Option<Packet> {
    let mut parts = probe
        .frame
        .chunks(probe.frame.len().div_ceil(probe.buffers));
    let mut packet = pool.packet(parts.next()?).ok()?;
    for part in parts {
        packet.chain(pool.packet(part).ok()?);
    }
    packet.set_tx_offload(probe.offload);
    Some(packet)
}

/// Polls the descriptor itself, since the queue's own wait returns for a frame that is there.
fn await_interrupt(rig: &mut Rig) -> Result<()> {
    let descriptor = rig.rx[0]
        .interrupt_fd()
        .context("the queue has no interrupt")?;
    let mut polled = [PollFd::from_borrowed_fd(descriptor, PollFlags::IN)];
    let patience = PATIENCE.try_into()?;
    let raised = rustix::io::retry_on_intr(|| poll(&mut polled, Some(&patience)))?;
    ensure!(raised > 0, "the frame raised no interrupt");
    rig.rx[0].acknowledge();
    Ok(())
}
