//! Flows: the rules in the card, with what they do and their counters.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use pollux_ethdev::flow::Count;
use pollux_ethdev::{Error, Result};
use rdma_core_sys::ibv_flow;

use super::backend::Backend;
use super::edits::Edits;
use super::object::Leaf;
use super::options::{FlowOptions, FlowTable};
use super::pattern::Pattern;
use super::tir::{Tir, TirObject};
use super::{devx, verbs};
use crate::shared::find_or_make;

/// Where a flow's frames go.
#[derive(Debug, Clone)]
pub(crate) enum Destination {
    Tir(Arc<Tir>),
    /// Received frames in the root table need a TIR even so, whose RQ is never ready.
    Drop(Option<Arc<Tir>>),
    Group(u32),
    Wire,
}

/// All that flows do but their tags and counters. Those that do the same share one.
#[derive(Debug)]
pub(crate) struct FlowActions {
    /// None for flows of verbs.
    devx: Option<devx::Actions>,
    destination: Destination,
}

impl FlowActions {
    pub fn tir(&self) -> Option<&Arc<Tir>> {
        match &self.destination {
            Destination::Tir(tir) | Destination::Drop(Some(tir)) => Some(tir),
            _ => None,
        }
    }
}

/// The direction, whether it is for the root table, the TIR's address or the group, and the edits.
type ActionsKey = (
    bool,
    bool,
    std::mem::Discriminant<Destination>,
    usize,
    Edits,
);

/// One rule in the card. It must be dropped before its actions and its counter.
#[derive(Debug)]
pub(crate) struct Flow(FlowObject);

#[derive(Debug)]
enum FlowObject {
    Verbs { _flow: Leaf<ibv_flow> },
    Devx(devx::Flow),
}

/// Makes the flows of one port.
#[derive(Debug)]
pub(crate) struct Flows {
    backend: Arc<Backend>,
    port: u8,
    devx: Option<devx::Flows>,
    actions: HashMap<ActionsKey, Weak<FlowActions>>,
}

impl Flows {
    pub fn new(backend: Arc<Backend>, port: u8) -> Self {
        let devx = backend.devx.clone().map(devx::Flows::new);
        Self {
            backend,
            port,
            devx,
            actions: HashMap::default(),
        }
    }

    /// Whether flows with this pattern are those of verbs, and so need its RQTs and TIRs.
    ///
    /// The kernel moves a matcher's flow for multicast behind all levels, into one table with no
    /// order. RSS and priorities both rest on levels, and only a flow of verbs can keep its own.
    pub fn are_of_verbs(&self, table: FlowTable, pattern: &Pattern) -> bool {
        self.devx.is_none() || (table.is_root() && pattern.loses_its_level())
    }

    /// They can serve any flow of the same direction that is in the root table, or any that is not.
    pub fn actions(
        &mut self,
        table: FlowTable,
        destination: Destination,
        edits: &Edits,
    ) -> Result<Arc<FlowActions>> {
        let mut actions = FlowActions {
            devx: None,
            destination,
        };
        let (kind, which) = match (&actions.destination, actions.tir()) {
            (kind @ Destination::Group(group), _) => (kind, *group as usize),
            (kind, tir) => (kind, tir.map_or(0, |it| Arc::as_ptr(it).addr())),
        };
        let key = (
            table.egress,
            table.is_root(),
            std::mem::discriminant(kind),
            which,
            edits.clone(),
        );
        find_or_make(&mut self.actions, key, || {
            let tir = match actions.tir().map(|it| &it.object) {
                Some(TirObject::Verbs(_)) => return Ok(Arc::new(actions)),
                Some(TirObject::Devx { tir, .. }) => Some(tir),
                None => None,
            };
            let flows = self.devx.as_mut().ok_or_else(needs_devx)?;
            let fate = match (&actions.destination, tir) {
                (Destination::Tir(_), Some(tir)) => devx::Fate::Tir(tir.clone()),
                (Destination::Group(group), _) => flows.jump(FlowTable {
                    group: *group,
                    ..table
                })?,
                (Destination::Wire, _) => devx::Fate::Wire,
                (_, tir) => devx::Fate::Drop(tir.cloned()),
            };
            actions.devx = Some(flows.actions(table, fate, edits)?);
            Ok(Arc::new(actions))
        })
    }

    /// A counter for flows with these actions, or with none given, for any that are not of verbs.
    pub fn counter(&self, actions: Option<&FlowActions>) -> Result<Arc<FlowCounter>> {
        let context = &self.backend.context;
        Ok(Arc::new(FlowCounter(match actions {
            Some(FlowActions { devx: None, .. }) => {
                Counter::Verbs(verbs::FlowCounter::new(context)?)
            }
            _ if self.devx.is_none() => return Err(needs_devx()),
            _ => Counter::Devx(devx::FlowCounter::new(context)?),
        })))
    }

    pub fn create(
        &mut self,
        options: &FlowOptions,
        actions: &FlowActions,
        counter: Option<&FlowCounter>,
    ) -> Result<Flow> {
        let made = match (
            &mut self.devx,
            &actions.devx,
            actions.tir().map(|it| &it.object),
        ) {
            (Some(flows), Some(actions), _) => {
                let source = self
                    .backend
                    .source
                    .as_ref()
                    .filter(|_| options.table.is_root());
                let own = source.map(|it| it.and(options.pattern));
                let options = FlowOptions {
                    pattern: own.as_ref().unwrap_or(options.pattern),
                    ..*options
                };
                flows
                    .create(&options, actions, counter.and_then(FlowCounter::of_devx))
                    .map(FlowObject::Devx)
            }
            (.., Some(TirObject::Verbs(tir))) => {
                let drops = matches!(actions.destination, Destination::Drop(_));
                let flow = tir.flow(
                    self.port,
                    options,
                    drops,
                    counter.and_then(FlowCounter::of_verbs),
                );
                flow.map(|_flow| FlowObject::Verbs { _flow })
            }
            _ => Err(needs_devx()),
        };
        made.map(Flow).map_err(|error| match error.errno() {
            libc::ENOSPC => error.with_remedy(
                "group 0 is full at this priority, so remove rules, give some another priority, put \
                 them behind a jump, or use fewer different masks: those after the sixth share 9,364 entries",
            ),
            _ => error,
        })
    }
}

impl Flow {
    /// Has one that is not in the root table do something else, from one frame to the next.
    pub fn change(
        &self,
        options: &FlowOptions,
        actions: &FlowActions,
        counter: Option<&FlowCounter>,
    ) -> Result<()> {
        match (&self.0, &actions.devx) {
            (FlowObject::Devx(flow), Some(actions)) => {
                flow.change(options, actions, counter.and_then(FlowCounter::of_devx))
            }
            _ => Err(needs_devx()),
        }
    }
}

fn needs_devx() -> Error {
    Error::unsupported("that needs DevX, which this port does not use; `pollux doctor` says why")
}

/// The packets and bytes that some flows have matched. Read one of verbs only while a flow has it.
#[derive(Debug)]
pub(crate) struct FlowCounter(Counter);

#[derive(Debug)]
enum Counter {
    Devx(devx::FlowCounter),
    Verbs(verbs::FlowCounter),
}

impl FlowCounter {
    fn of_devx(&self) -> Option<&devx::FlowCounter> {
        match &self.0 {
            Counter::Devx(counter) => Some(counter),
            Counter::Verbs(_) => None,
        }
    }

    fn of_verbs(&self) -> Option<&verbs::FlowCounter> {
        match &self.0 {
            Counter::Verbs(counter) => Some(counter),
            Counter::Devx(_) => None,
        }
    }

    pub fn read(&self) -> Result<Count> {
        let mut count = Count::default();
        [count.packets, count.bytes] = match &self.0 {
            Counter::Devx(counter) => counter.read()?,
            Counter::Verbs(counter) => counter.read()?,
        };
        Ok(count)
    }
}
