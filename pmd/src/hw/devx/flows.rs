//! The flows of DevX: those of the kernel's matchers, and the entries of firmware tables.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use pollux_ethdev::{Error, Result};
use rdma_core_sys::ibv_flow;

use super::calls::{self, DevxLeaf, FlowAction, Matcher, RootEdit};
use super::device::Devx;
use super::request::Request;
use super::steering::Tir;
use super::tables::{Chain, Entry};
use crate::hw::context::Context;
use crate::hw::edits::{Edits, Engine};
use crate::hw::object::Leaf;
use crate::hw::options::{FlowOptions, FlowTable, LEVELS_PER_PRIORITY};
use crate::hw::pattern::Pattern;
use crate::prm::cmd::*;
use crate::shared::find_or_make;

#[derive(Debug)]
pub(in crate::hw) enum Fate {
    Tir(Tir),
    /// Before Linux 5.8 a matcher's flow cannot drop. Then this TIR's RQ, never ready, does.
    Drop(Option<Tir>),
    Table(Jump),
    Wire,
}

#[derive(Debug)]
pub(in crate::hw) struct Jump {
    chain: Arc<Chain>,
    ignores_level: bool,
}

#[derive(Debug)]
pub(in crate::hw) struct Actions {
    /// What the root table cannot do, a table of one entry does for it.
    _detour: Option<Box<(Entry, Actions)>>,
    fate: Fate,
    /// For a flow of the root table.
    root_edits: Vec<RootEdit>,
    /// For an entry: the bits of its `ACTION`, its other fields, and the objects that those name.
    bits: u32,
    fields: Vec<(Field, u32)>,
    objects: Vec<DevxLeaf>,
}

impl Actions {
    fn new(fate: Fate) -> Self {
        Self {
            _detour: None,
            fate,
            root_edits: Vec::new(),
            bits: 0,
            fields: Vec::new(),
            objects: Vec::new(),
        }
    }

    fn for_root(context: &Arc<Context>, egress: bool, fate: Fate, edits: &Edits) -> Result<Self> {
        let rewrites = Some(&edits.rewrites).filter(|it| !it.is_empty());
        let made = [
            edits
                .decap
                .then(|| RootEdit::reformat(context, egress, None, &[])),
            rewrites.map(|it| RootEdit::rewrite(context, egress, it)),
            (edits.reformat.as_ref())
                .map(|(kind, it)| RootEdit::reformat(context, egress, Some(*kind), it)),
        ];
        let root_edits = made.into_iter().flatten().collect::<Result<_>>()?;
        Ok(Self {
            root_edits,
            ..Self::new(fate)
        })
    }

    fn for_entry(context: &Arc<Context>, egress: bool, fate: Fate, edits: &Edits) -> Result<Self> {
        let mut actions = Self::new(fate);
        let tags = flow_action::VLAN_POP[..edits.pops].iter();
        actions.bits = tags
            .chain(&flow_action::VLAN_PUSH[..edits.pushes.len()])
            .sum();
        actions.bits |= u32::from(edits.decap) * flow_action::DECAP;
        let pushes = [set_fte_in::PUSH_VLAN, set_fte_in::PUSH_VLAN_2];
        actions
            .fields
            .extend(pushes.into_iter().zip(edits.pushes.iter().copied()));
        if let Some(Engine { is_macsec, number }) = edits.engine {
            actions.bits |= flow_action::CRYPTO[usize::from(egress)];
            actions.fields.extend([
                (set_fte_in::ENCRYPT_DECRYPT_TYPE, is_macsec.into()),
                (set_fte_in::ENCRYPT_DECRYPT_OBJ_ID, number),
            ]);
        }
        if !edits.rewrites.is_empty() {
            let mut request = Request::new(Command::ALLOC_MODIFY_HEADER_CONTEXT)
                .with(alloc_modify_header_in::TABLE_TYPE, egress.into())
                .with(
                    alloc_modify_header_in::NUM_OF_ACTIONS,
                    edits.rewrites.len() as u32,
                );
            request.bytes.extend(edits.rewrites.as_flattened());
            actions.add_object(
                context,
                &request,
                flow_action::MOD_HDR,
                set_fte_in::MODIFY_HEADER_ID,
            )?;
        }
        if let Some((kind, headers)) = &edits.reformat {
            let mut request = Request::new(Command::ALLOC_PACKET_REFORMAT_CONTEXT)
                .with(alloc_packet_reformat_in::REFORMAT_TYPE, *kind as u32)
                .with(
                    alloc_packet_reformat_in::REFORMAT_DATA_SIZE,
                    headers.len() as u32,
                );
            request.bytes.extend(headers);
            request
                .bytes
                .resize(request.bytes.len().next_multiple_of(4), 0);
            actions.add_object(
                context,
                &request,
                flow_action::PACKET_REFORMAT,
                set_fte_in::PACKET_REFORMAT_ID,
            )?;
        }
        Ok(actions)
    }

    fn add_object(
        &mut self,
        context: &Arc<Context>,
        request: &Request,
        bit: u32,
        field: Field,
    ) -> Result<()> {
        let (object, answer) = calls::create_leaf(context, request)?;
        self.bits |= bit;
        self.fields.push((field, alloc_out::ID.get(&answer) as u32));
        self.objects.push(object);
        Ok(())
    }

    /// Completes the command that sets an entry.
    fn describe(
        &self,
        request: Request,
        tag: Option<u32>,
        counter: Option<&FlowCounter>,
    ) -> Request {
        let (fate, destination, ignores_level) = match &self.fate {
            Fate::Tir(tir) => (
                flow_action::FWD_DEST,
                Some(destination_type::TIR << 24 | tir.number),
                false,
            ),
            Fate::Table(Jump {
                chain,
                ignores_level,
            }) => {
                let table = destination_type::FLOW_TABLE << 24 | chain.anchor.id;
                (flow_action::FWD_DEST, Some(table), *ignores_level)
            }
            Fate::Drop(_) => (flow_action::DROP, None, false),
            Fate::Wire => (flow_action::ALLOW, None, false),
        };
        let count = counter.map_or(0, |_| flow_action::COUNT);
        let edited = self
            .fields
            .iter()
            .fold(request, |it, &(field, value)| it.with(field, value));
        let mut request = edited
            .with(set_fte_in::IGNORE_FLOW_LEVEL, ignores_level.into())
            .with(set_fte_in::ACTION, self.bits | fate | count)
            .with(set_fte_in::FLOW_TAG, tag.unwrap_or(0))
            .with(
                set_fte_in::DESTINATION_LIST_SIZE,
                destination.is_some().into(),
            )
            .with(set_fte_in::FLOW_COUNTER_LIST_SIZE, counter.is_some().into());
        for word in destination.into_iter().chain(counter.map(|it| it.id)) {
            request.bytes.extend((u64::from(word) << 32).to_be_bytes());
        }
        request
    }
}

#[derive(Debug)]
pub(in crate::hw) enum Flow {
    Root {
        _flow: Leaf<ibv_flow>,
        _matcher: Arc<Matcher>,
    },
    Entry(Entry),
}

impl Flow {
    pub fn change(
        &self,
        options: &FlowOptions,
        actions: &Actions,
        counter: Option<&FlowCounter>,
    ) -> Result<()> {
        match self {
            Self::Entry(it) => it.change(options.pattern, |it| {
                actions.describe(it, options.tag, counter)
            }),
            Self::Root { .. } => Err(Error::unsupported("the kernel cannot change a flow")),
        }
    }
}

/// The direction, the level and the mask.
type MatcherKey = (bool, u16, [u8; MATCH_SIZE]);

#[derive(Debug)]
pub(in crate::hw) struct Flows {
    devx: Arc<Devx>,
    matchers: HashMap<MatcherKey, Weak<Matcher>>,
    chains: HashMap<FlowTable, Weak<Chain>>,
}

impl Flows {
    pub fn new(devx: Arc<Devx>) -> Self {
        Self {
            devx,
            matchers: HashMap::default(),
            chains: HashMap::default(),
        }
    }

    fn chain(&mut self, table: FlowTable) -> Result<Arc<Chain>> {
        find_or_make(&mut self.chains, table, || Chain::new(&self.devx, table))
    }

    pub fn jump(&mut self, to: FlowTable) -> Result<Fate> {
        let ignores_level = self.devx.caps.flows.of(to.egress).ignores_levels;
        Ok(Fate::Table(Jump {
            chain: self.chain(to)?,
            ignores_level,
        }))
    }

    pub fn actions(&self, table: FlowTable, fate: Fate, edits: &Edits) -> Result<Actions> {
        let (context, egress) = (&self.devx.context, table.egress);
        if table.is_root() && edits.suit_the_root(egress) {
            return Actions::for_root(context, egress, fate, edits);
        }
        let actions = Actions::for_entry(context, egress, fate, edits)?;
        if !table.is_root() {
            return Ok(actions);
        }
        let chain = Chain::new(&self.devx, table)?;
        let entry = chain
            .first()
            .add(0, &Pattern::ANY, |it| actions.describe(it, None, None))?;
        Ok(Actions {
            _detour: Some(Box::new((entry, actions))),
            ..Actions::new(Fate::Table(Jump {
                chain,
                ignores_level: false,
            }))
        })
    }

    pub fn create(
        &mut self,
        options: &FlowOptions,
        actions: &Actions,
        counter: Option<&FlowCounter>,
    ) -> Result<Flow> {
        let &FlowOptions {
            table,
            level,
            pattern,
            tag,
            ..
        } = options;
        if !table.is_root() {
            let table = self
                .chain(table)?
                .table((level / LEVELS_PER_PRIORITY) as u8)?;
            let entry = table.add(level % LEVELS_PER_PRIORITY, pattern, |it| {
                actions.describe(it, tag, counter)
            });
            return entry.map(Flow::Entry);
        }
        let make = || Matcher::new(&self.devx.context, table.egress, level, pattern);
        let matcher = find_or_make(
            &mut self.matchers,
            (table.egress, level, pattern.mask),
            make,
        )?;
        let create = |fate: Option<FlowAction>| {
            let own = [
                tag.map(FlowAction::Tag),
                counter.map(|it| FlowAction::Count(&it.object)),
                fate,
            ];
            let edits = actions.root_edits.iter().map(FlowAction::Edit);
            matcher.flow(&pattern.value, edits.chain(own.into_iter().flatten()))
        };
        let flow = match &actions.fate {
            Fate::Tir(tir) => create(Some(FlowAction::Forward(&tir.object))),
            Fate::Table(jump) => create(Some(FlowAction::Forward(&jump.chain.anchor.object))),
            Fate::Wire => create(None),
            Fate::Drop(tir) => match (create(Some(FlowAction::Drop)), tir) {
                (Err(error), Some(tir)) if error.errno() == libc::EPROTONOSUPPORT => {
                    create(Some(FlowAction::Forward(&tir.object)))
                }
                (outcome, _) => outcome,
            },
        };
        Ok(Flow::Root {
            _flow: flow?,
            _matcher: matcher,
        })
    }
}

#[derive(Debug)]
pub(in crate::hw) struct FlowCounter {
    object: DevxLeaf,
    id: u32,
}

impl FlowCounter {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let (object, answer) =
            calls::create_leaf(context, &Request::new(Command::ALLOC_FLOW_COUNTER))?;
        Ok(Self {
            object,
            id: alloc_out::ID.get(&answer) as u32,
        })
    }

    /// The packets and the bytes.
    pub fn read(&self) -> Result<[u64; 2]> {
        let request = Request::new(Command::QUERY_FLOW_COUNTER);
        let answer =
            (self.object).query(&request.with(query_flow_counter_in::FLOW_COUNTER_ID, self.id))?;
        let fields = [
            query_flow_counter_out::PACKETS,
            query_flow_counter_out::OCTETS,
        ];
        Ok(fields.map(|field| field.get(&answer)))
    }
}
