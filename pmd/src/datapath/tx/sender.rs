//! A send queue's two halves together, and the choice of its burst routine.

use std::ptr::NonNull;
use std::sync::atomic::{Ordering, fence};

use pollux_ethdev::driver::{Counter, TxCounters};
use pollux_ethdev::{Completions, Result};

use super::burst::Transmit;
use super::completions::{self, Membership};
use super::dump::Dump;
use super::empw::Empw;
use super::in_flight::InFlight;
use super::rules::Rules;
use super::sq::Sq;
use super::state::{FirstPacket, TxLocal, TxState};
use super::timeline::Schedule;
use crate::datapath::buffers::{Quiet, Rows, TxBuffers};
use crate::datapath::cq::Cq;
use crate::datapath::local::{Local, Reporter};
use crate::datapath::recovery::{Datapath, Fault, Watcher};
use crate::datapath::simd::{Isa, Routine, Scalar};
use crate::memory::{Placed, Rings, Site};
use crate::prm::{CqLayout, Opcode, cqe_opcode};

/// How a queue sends.
#[derive(Clone, Copy)]
pub(crate) struct TxSettings {
    pub(crate) rules: Rules,
    /// The most buffers in flight.
    pub(crate) descriptors: u32,
    pub(crate) policy: Completions,
    /// With batched completions, the buffers to each.
    pub(crate) batch: u32,
    pub(crate) low_latency: bool,
    pub(crate) isa: Isa,
    pub(crate) schedule: Option<Schedule>,
    pub(crate) real_time: bool,
}

/// The burst of a send queue for buffers of one kind.
#[repr(C)]
pub struct Sender<B: TxBuffers> {
    pub(super) state: Placed<TxState>,
    pub(super) local: TxLocal<B>,
}

impl<B: TxBuffers> Sender<B> {
    pub(crate) fn new(
        site: &mut Site,
        settings: &TxSettings,
        own: Local<B, TxCounters>,
    ) -> Result<Self> {
        let rings = own.rings;
        let sq = Sq::new(
            site,
            &rings,
            settings.policy,
            settings.batch,
            settings.low_latency,
        )?;
        let state = TxState {
            fault: None,
            isa: settings.isa,
            failed_wqe: 0,
            varied: false,
            cq: Cq::new(rings.cq),
            in_flight: InFlight::new(site, settings.descriptors)?,
            empw: Empw::closed(&sq),
            sq,
            rules: settings.rules,
            first_packet: FirstPacket::default(),
            schedule: settings.schedule,
            real_time: settings.real_time,
        };
        state.show_position(&own.counters);
        let (state, local) = (site.place(state)?, TxLocal::new(own));
        Ok(Self { state, local })
    }

    /// Its state and its own half. A shared CQ is read under a lock of this process.
    pub(crate) fn halves(&self) -> Option<(NonNull<u8>, &Local<B, TxCounters>)> {
        (self.local.group.is_none()).then(|| (self.state.as_ptr().cast(), &self.local.own))
    }

    /// # Safety
    /// The state is from `halves`, and is used through one burst at a time.
    pub(crate) unsafe fn from_halves(state: NonNull<u8>, own: Local<B, TxCounters>) -> Self {
        // SAFETY: `halves` gives the address of such a state.
        let state = unsafe { Placed::from_ptr(state.cast()) };
        Self {
            state,
            local: TxLocal::new(own),
        }
    }

    /// Joins or leaves the queues that share the CQ.
    pub(crate) fn set_group(&mut self, group: Option<Membership>) {
        self.local.group = group;
    }

    /// Frees what has been sent, and has the card report the last few packets, which asked for no
    /// CQE. Returns false if the queue has a fault.
    pub(crate) fn reclaim(&mut self) -> bool {
        if self.state.fault.is_some() || !self.state.reap(&mut self.local) {
            return false;
        }
        self.state.show_position(&self.local.own.counters);
        let TxState { sq, in_flight, .. } = &mut *self.state;
        if in_flight.len() > 0 && !sq.awaits_more_than(in_flight.start()) && sq.room() > 0 {
            let mut nop = sq.begin();
            nop.ds = 1;
            sq.commit(nop, Opcode::Nop, 0, in_flight.end());
            sq.ring_doorbell(&self.local.own.rings, in_flight.end());
        }
        true
    }

    /// As `burst`, behind a WAIT for this time.
    pub(crate) fn burst_at(&mut self, time: u64, rows: &mut Rows<B::Burst>) {
        let (state, local) = (&mut *self.state, &mut self.local);
        if rows.left() == 0 || state.fault.is_some() || !state.reap(local) {
            return;
        }
        // SAFETY: the rows hold packets, and there is one.
        let waits = unsafe {
            let packet = local.own.buffers.describe(rows.burst, rows.next).0;
            state.wait_until::<B>(time, packet, &local.own.counters)
        };
        state.show_position(&local.own.counters);
        _ = waits.is_ok() && self.burst(rows);
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.state.in_flight.len()
    }
}

impl<B: TxBuffers> Datapath for Sender<B> {
    type Burst = B::Burst;

    #[inline(always)]
    fn burst(&mut self, rows: &mut Rows<B::Burst>) -> bool {
        let (state, local, first) = (&mut *self.state, &mut self.local, rows.next);
        if state.fault.is_some() {
            return false;
        }
        if state.rules.inline_multi > 0 {
            state.isa.run::<Transmit<B, true>>(state, local, rows);
        } else if rows.left() == 1 {
            // With its count a constant, the routine has no loops.
            let mut one = rows.first(1);
            Transmit::<B, false>::run::<Scalar>(state, local, &mut one);
            rows.next = one.next;
        } else {
            state.isa.run::<Transmit<B, false>>(state, local, rows);
        }
        rows.next > first || state.fault.is_none()
    }

    fn fault(&mut self) -> &mut Option<Fault> {
        &mut self.state.fault
    }

    fn explain(&self, fault: Fault) -> String {
        let wqe = self.state.sq.bytes(self.state.failed_wqe);
        match fault {
            Fault::Stopped(_) => format!("{fault}, in {}", Dump(&wqe)),
            _ => fault.to_string(),
        }
    }

    fn voice(&mut self) -> (&Counter, &mut Reporter) {
        (
            &self.local.own.counters.recoveries,
            &mut self.local.own.reporter,
        )
    }

    fn set_mtu(&mut self, mtu: u16) {
        self.state.rules.longest = Rules::longest_for(mtu);
    }

    /// Counts the buffers accepted that the card has not yet reported, as of the last burst.
    fn watcher(&self) -> Watcher {
        let (ring, sqn) = (self.state.cq.ring, self.local.own.rings.number);
        let infos = self.state.sq.infos.view();
        let group = self.local.group.as_ref().map(|member| member.group.clone());
        let counters = self.local.own.counters.clone();
        Box::new(move || {
            let index = ring.record.read();
            fence(Ordering::Acquire);
            let unread = (0..ring.entries as usize)
                .map_while(|ahead| Cq { ring, index }.poll(CqLayout::Basic, ahead));
            let reported = unread
                .filter(|tail| group.is_none() || tail.sqn() == sqn)
                .take_while(|tail| tail.opcode() == cqe_opcode::SENT)
                .last()
                .map(|tail| tail.wqe_counter())
                .or_else(|| group.as_ref()?.last_sorted(sqn))
                .map(|wqe| infos.get(wqe.into()).accepted.load(Ordering::Relaxed));
            let position = counters.position.load(Ordering::Relaxed);
            let (accepted, in_flight) = (position as u32, (position >> 32) as u32);
            fence(Ordering::Acquire);
            // Once a CQE is reaped, it and its WQE's information may be written again.
            let reported = reported.filter(|_| ring.record.read() == index);
            reported.map_or(in_flight, |it| in_flight.min(accepted.wrapping_sub(it))) as usize
        })
    }

    fn drain(&mut self, quiet: Quiet) {
        let completions = match &self.local.group {
            None => completions::poll(&mut self.state.cq),
            Some(member) => member.drain(),
        };
        if self.state.fault.is_none() {
            self.state.heed(&mut self.local, completions);
        }
        self.release(quiet);
        self.state.sq.rewind();
    }

    fn restart(&mut self, _: Quiet) {
        self.state.first_packet = FirstPacket {
            number: self.state.sq.posted,
            cqe: self.state.cq.index,
        };
    }

    fn replace_rings(&mut self, rings: Rings) {
        self.state.sq.replace_ring(&rings);
        (self.state.cq, self.local.own.rings) = (Cq::new(rings.cq), rings);
    }

    fn forsake(&mut self, quiet: Quiet) {
        self.release(quiet);
    }

    fn release(&mut self, quiet: Quiet) {
        let (state, counters) = (&mut *self.state, &self.local.own.counters);
        let lost = match state.fault {
            Some(Fault::Stopped(_)) => &counters.failed,
            _ => &counters.unconfirmed,
        };
        lost.add(state.sq.abandon().into());
        state.in_flight.clear(&mut self.local.own.buffers, quiet);
        state.show_position(counters);
    }
}
