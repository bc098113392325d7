//! What the kernel keeps about a card and the programs that use it, and how it passes on interrupts.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use slab::Slab;

use super::abi::ClockInfo;
use super::events::{self, EventFiles, Subscription};
use super::flow_groups::Criteria;
use super::flow_tables::{FlowAction, FlowTables, Matcher, Place, Rule, RuleId};
use super::listeners::Listeners;
use super::pinned::{Bar, Pinned};
use crate::Spec;
use crate::card::bus::{Event, Interrupts};
use crate::card::rq::QueueState;
use crate::card::steering::MatchParam;
use crate::firmware::{Firmware, Host, Message};
use crate::front::host::{self, Netdev};

/// Of the device file. The high byte is an `mmap` command of libmlx5.
pub(super) const FIRST_UAR_PAGE: usize = 9 << 8;
pub(super) const UAR_BYTES: usize = 4096;

/// A program maps them a page at a time.
pub(super) fn uars_per_page() -> u32 {
    (super::pinned::page_size() / UAR_BYTES) as u32
}

/// Where a UAR is in the device's file.
pub(super) fn uar_offset(number: u32) -> usize {
    FIRST_UAR_PAGE * super::pinned::page_size() + number as usize * UAR_BYTES
}

/// The kernel takes the card's interrupts, so its state is the card's `interrupts`.
pub(crate) type Card = crate::card::Card<Pinned, Kernel>;

#[derive(Default)]
pub(crate) struct Kernel {
    /// One for each of the card's functions.
    pub(super) devices: Vec<IbDevice>,
    /// One for each of the card's ports.
    pub netdevs: BTreeMap<usize, Arc<Netdev>>,
    pub(super) contexts: Slab<Context>,
    /// Who hears of each CQ's completions, and who of its errors.
    pub(super) subscriptions: BTreeMap<usize, [Option<Subscription>; 2]>,
    /// Functions that were removed, and that the host still shows.
    pub removed: Vec<usize>,
    /// The functions whose timeout of delayed drops is to be set again.
    pub expired_delays: Vec<usize>,
    /// The context whose command is running. A new UAR goes in its file.
    pub(super) caller: usize,
}

#[derive(Default)]
pub(super) struct IbDevice {
    pub spec: Spec,
    pub firmware: Firmware,
    /// The uid for the few DevX commands that any context may give.
    pub lent_uid: Option<u16>,
    /// The counter of the RQs that verbs make.
    pub queue_counter: u32,
    /// The low byte of the last memory key.
    pub key_variant: u8,
    pub node_guid: u64,
    /// The card's ports, in the order of their numbers in verbs.
    pub ports: Vec<usize>,
    pub pinned_pages: usize,
    pub time: Option<ClockInfo>,
    pub flow_tables: FlowTables,
    /// By index in the card's table.
    pub rates: BTreeMap<u32, Rate>,
}

/// An entry of the card's table of rates.
pub(super) struct Rate {
    /// What others may share it by, unless it is dedicated.
    pub context: Option<Vec<u8>>,
    pub users: usize,
}

/// An open device file.
pub(super) struct Context {
    pub function: usize,
    /// It has one once it is ready for commands.
    pub transport_domain: Option<u32>,
    /// 0 without DevX.
    pub uid: u16,
    pub listeners: Listeners,
    pub objects: Slab<Entry>,
    pub async_files: EventFiles,
    pub channels: EventFiles,
    /// Its place in the card's `timer_pages`.
    pub timer: usize,
    pub clock_info: Pinned,
    pub bar: Bar,
}

/// What a handle names.
pub(super) struct Entry {
    pub object: Object,
    /// The handles of the objects that must outlive this one.
    pub needs: Vec<u32>,
    pub users: usize,
    pub pinned_pages: usize,
}

/// Most hold the number that firmware gave.
pub(super) enum Object {
    Pd(u32),
    Mr(u32),
    Uar(u32),
    Cq(u32),
    Wq(Ring),
    /// With its size.
    Rqt((u32, usize)),
    Devx(DevxObject),
    Umem(u32),
    Rate(u32),
    Qp(Qp),
    Flow(Vec<RuleId>),
    Matcher(Matcher),
    FlowAction(FlowAction),
    /// For each place in the program's array, whether it takes bytes or packets.
    Counters((usize, Vec<(usize, bool)>)),
}

impl Object {
    /// The number of the SQ that it holds.
    pub fn sq(&self) -> Option<u32> {
        match self {
            Self::Qp(qp) => qp.sq.map(|it| it.number),
            Self::Devx(object) => object.number_if(crate::firmware::sq::CREATE_SQ),
            _ => None,
        }
    }
}

pub(super) struct DevxObject {
    /// The opcode that made it.
    pub class: u16,
    pub numbers: Range<u32>,
    pub destroy: Message,
}

impl DevxObject {
    /// Its number, if this opcode made it.
    pub fn number_if(&self, class: u16) -> Option<u32> {
        (self.class == class).then_some(self.numbers.start)
    }
}

/// An RQ or an SQ.
#[derive(Clone, Copy)]
pub(super) struct Ring {
    pub number: u32,
    /// What the kernel last heard. The card does not tell it of an error.
    pub state: QueueState,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Qp {
    pub sq: Option<Ring>,
    pub rq: Option<Ring>,
    /// Firmware's number for a reliable one, which has none of the other parts.
    pub reliable: Option<u32>,
    pub tis: Option<u32>,
    pub tir: Option<u32>,
    /// The index of its rate limit.
    pub rate: Option<u32>,
    /// Whether its TIR takes the port's own frames.
    pub loops_back: bool,
    pub state: QpState,
    pub port: u8,
    pub sizes: [u32; 5],
}

/// `enum ibv_qp_state`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum QpState {
    #[default]
    Reset = 0,
    Init = 1,
    Rtr = 2,
    Rts = 3,
    SendError = 5,
    Error = 6,
}

impl Kernel {
    pub fn live_objects(&self) -> usize {
        let count = |(_, it): (_, &Context)| {
            1 + it.objects.len() + it.channels.count_open() + it.listeners.count_open()
        };
        self.contexts.iter().map(count).sum()
    }

    /// Tells every program that has the function open.
    fn broadcast(&self, function: usize, element: u64, event: u64) {
        for (_, context) in self.contexts.iter().filter(|it| it.1.function == function) {
            context.async_files.broadcast(element, event);
        }
    }

    fn notify(&mut self, cq: usize, error: Option<u64>) {
        let both = self.subscriptions.get_mut(&cq);
        if let Some(Some(subscription)) = both.map(|it| &mut it[usize::from(error.is_some())]) {
            subscription.raise(error);
        }
    }
}

impl Interrupts for Kernel {
    fn raise(&mut self, event: Event) {
        for (_, context) in &self.contexts {
            let port_number = |port| {
                let netdev: &Netdev = &self.netdevs[&port];
                (netdev.function == context.function).then_some(netdev.number)
            };
            context.listeners.hear(event, port_number);
        }
        match event {
            Event::Completion { cq } => self.notify(cq, None),
            Event::CqError { cq } => self.notify(cq, Some(events::CQ_ERROR)),
            Event::RqLimit { .. } => {}
            Event::DelayDropTimeout { function } => self.expired_delays.push(function),
            Event::Carrier { port, up } => host::set_carrier(&self.netdevs[&port], up),
            Event::Link { port, up } => {
                let event = [events::PORT_ERROR, events::PORT_ACTIVE][usize::from(up)];
                let netdev = &self.netdevs[&port];
                self.broadcast(netdev.function, netdev.number.into(), event);
            }
            Event::Removal { function } => {
                self.broadcast(function, 0, events::DEVICE_FATAL);
                self.removed.push(function);
            }
        }
    }
}

impl Host for Kernel {
    type Memory = Pinned;

    fn firmware(&mut self, function: usize) -> &mut Firmware {
        &mut self.devices[function].firmware
    }

    /// A bus address is the program's own, so what it lends is all in one range.
    fn memory(&mut self, ranges: &[Range<u64>]) -> Option<Pinned> {
        let [Range { start, end }] = *ranges else {
            return None;
        };
        // SAFETY: only this front writes addresses into commands, as `devx_filter` makes a user's
        // name umems. It takes them from `Call::pin` and `Call::record`, which a program's object
        // holds until firmware has destroyed all that uses them.
        unsafe { Pinned::new(start as usize, (end - start) as usize) }
    }

    fn all_memory(&mut self) -> Option<Pinned> {
        None
    }

    fn uar_page(&mut self, _: usize, number: u32) -> Option<Pinned> {
        let bar = &self.contexts.get(self.caller)?.bar;
        // SAFETY: the card keeps the page for a UAR object, and those go before their context.
        Some(unsafe { bar.part(uar_offset(number), UAR_BYTES) })
    }
}

pub(super) fn add_rule(
    card: &mut Card,
    function: usize,
    place: Place,
    pattern: (&Criteria, &MatchParam),
    rule: Rule,
) -> host::Outcome<RuleId> {
    let at = (&mut card.steering, function, card.functions[function].caps);
    (card.interrupts.devices[function].flow_tables).add_rule(at, place, pattern, rule)
}

pub(super) fn remove_rule(card: &mut Card, function: usize, rule: RuleId) {
    (card.interrupts.devices[function].flow_tables).remove_rule(&mut card.steering, function, rule);
}
