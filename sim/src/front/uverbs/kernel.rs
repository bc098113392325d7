//! What the kernel keeps about a card and the programs that use it, and how it passes on interrupts.

use std::collections::BTreeMap;
use std::sync::Arc;

use slab::Slab;

use super::abi::ClockInfo;
use super::events::{self, EventFiles, Subscription};
use super::flow_tables::{FlowTables, RuleId};
use super::pinned::{Bar, Pinned};
use crate::Spec;
use crate::card::bus::{Event, Interrupts};
use crate::card::rq::QueueState;
use crate::card::tir::Rqt;
use crate::front::host::{self, Device, Netdev};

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
}

#[derive(Default)]
pub(super) struct IbDevice {
    pub spec: Spec,
    pub node_guid: u64,
    /// The card's ports, in the order of their numbers in verbs.
    pub ports: Vec<usize>,
    pub pinned_pages: usize,
    pub time: Option<ClockInfo>,
    pub flow_tables: FlowTables,
}

/// An open device file.
pub(super) struct Context {
    pub function: usize,
    pub is_ready: bool,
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

/// Most hold an index into one of the card's tables.
pub(super) enum Object {
    Pd(u32),
    Mr(u32),
    Uar(usize),
    Cq(usize),
    Wq(usize),
    Rqt(Rqt),
    Qp(Qp),
    Flow(Vec<RuleId>),
    /// For each place in the program's array, whether it takes bytes or packets.
    Counters((usize, Vec<(usize, bool)>)),
}

#[derive(Clone, Copy, Default)]
pub(super) struct Qp {
    pub sq: Option<usize>,
    pub rq: Option<usize>,
    pub tir: Option<usize>,
    pub state: QpState,
    /// The state that the kernel names to the card as the SQ's. The card does not tell it of an error.
    pub remembered_sq_state: Option<QueueState>,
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
    /// Takes on the card's next function.
    pub fn probe(&mut self, device: &Device) {
        let mut netdevs = device.ports.clone();
        netdevs.sort_by_key(|netdev| netdev.number);
        self.devices.push(IbDevice {
            spec: device.spec.clone(),
            node_guid: device.node_guid(),
            ports: netdevs.iter().map(|netdev| netdev.port).collect(),
            ..IbDevice::default()
        });
        self.netdevs
            .extend(netdevs.into_iter().map(|it| (it.port, it)));
    }

    pub fn live_objects(&self) -> usize {
        let count = |(_, it): (_, &Context)| 1 + it.objects.len() + it.channels.count_open();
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
        match event {
            Event::Completion { cq } => self.notify(cq, None),
            Event::CqError { cq } => self.notify(cq, Some(events::CQ_ERROR)),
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
