//! Creating steering rules, and the counters that they can feed.

use libc::{EEXIST, EINVAL, ENOMEM, ENOSPC, EOPNOTSUPP, EPERM};
use zerocopy::FromBytes;

use super::abi::{CORE_IN, CORE_OUT, CreateFlow, DRIVER_IN, FlowCounters};
use super::call::Call;
use super::flow_groups::Criteria;
use super::flow_specs::Specs;
use super::kernel::{Card, Object};
use crate::card::bus::Memory;
use crate::card::steering::{Action, Field, FlowCounter, Level, Rule, Test};
use crate::front::host::{Outcome, require};

const NORMAL: u32 = 0;
const ALL_DEFAULT: u32 = 1;
const MULTICAST_DEFAULT: u32 = 2;
const SNIFFER: u32 = 3;
const DONT_TRAP: u32 = 1 << 1;
const EGRESS: u32 = 1 << 2;
const LAST_PRIORITY: u16 = 15;
const MOST_SPECS: u8 = 10;

/// Where a flow goes. One of a default kind loses its own tests.
fn place(wish: &CreateFlow, specs: &mut Specs) -> Outcome<Level> {
    let (traps, priority) = (wish.flags & DONT_TRAP == 0, u32::from(wish.priority));
    match wish.kind {
        NORMAL if specs.multicast && traps => Ok(Level::Multicast),
        NORMAL => Ok(Level::Normal(priority * 2 + u32::from(traps))),
        ALL_DEFAULT | MULTICAST_DEFAULT if traps && specs.tag.is_none() => {
            *specs = Specs::default();
            if wish.kind == MULTICAST_DEFAULT {
                specs.tests.push(Test {
                    inner: false,
                    field: Field::DestinationMac,
                    mask: 1 << 40,
                    value: 1 << 40,
                });
            }
            Ok(Level::Leftovers)
        }
        SNIFFER => Err(EOPNOTSUPP),
        _ => Err(EINVAL),
    }
}

impl Call<'_> {
    pub fn create_flow(&mut self) -> Outcome {
        let (wish, rest) =
            CreateFlow::read_from_prefix(self.request.bytes(CORE_IN)).or(Err(ENOSPC))?;
        require(
            self.card.interrupts.devices[self.function].spec.net_raw,
            EPERM,
        )?;
        require(wish.mask == 0 && wish.specs <= MOST_SPECS, EINVAL)?;
        require(wish.flags & !(DONT_TRAP | EGRESS) == 0, EINVAL)?;
        let mut specs = Specs::parse(rest.get(..wish.size.into()).ok_or(EINVAL)?, wish.specs)?;
        let port = self.port(wish.port.into())?;
        require(wish.priority <= LAST_PRIORITY, ENOMEM)?;
        require(wish.flags & EGRESS == 0, EOPNOTSUPP)?;
        let level = place(&wish, &mut specs)?;
        let tir = self.qp(wish.qp)?.tir.filter(|_| !specs.drops);
        require(tir.is_some() || specs.drops, EINVAL)?;
        let counter = specs.counters.map(|handle| self.bind_counters(handle));
        let mut action = Action {
            tir,
            tag: specs.tag.unwrap_or(0),
            counter: counter.transpose()?,
            passes_on: wish.flags & DONT_TRAP != 0,
        };
        let (kind, flags, names) = (wish.kind, wish.flags, specs.names.join("/"));
        self.note(format!("kind={kind} flags={flags:#x} {names}"));

        let number = self.card.next_number();
        let mut new = Rule::new(level, &specs.tests);
        let rules = &mut self.card.ports[port].rules;
        let start = rules.partition_point(|rule| rule.level < level);
        let end = rules.partition_point(|rule| rule.level <= level);
        let mut peers = rules[start..end].iter_mut();
        if let Some(twin) = peers.find(|rule| rule.has_same_match(&new)) {
            let (_, first) = twin.actions[0];
            require(first.tir.is_none() == specs.drops, EEXIST)?;
            require(specs.tag.is_none_or(|tag| tag == first.tag), EEXIST)?;
            action.tag = first.tag;
            twin.actions.push((number, action));
        } else {
            let table = self.device().tables.entry(level);
            let criteria = Criteria::of(&specs.tests);
            new.group = table.or_default().take(criteria).ok_or(ENOSPC)?;
            new.actions.push((number, action));
            self.card.ports[port].rules.insert(end, new);
        }
        self.card.ports[port].rules_changed = self.card.clock.nanoseconds;
        let handle = self.add(Object::Flow { port, number });
        self.request.reply(CORE_OUT, &[0, handle]);
        Ok(())
    }

    /// The first flow to use a set of counters says what each place in it counts.
    fn bind_counters(&mut self, handle: u32) -> Outcome<usize> {
        const BYTES: u32 = 1;
        let counter = self.counters(handle)?.0;
        let is_bound = self.entry(handle)?.users > 0;
        let wish: FlowCounters = self.request.input(DRIVER_IN).or(Err(EINVAL))?;
        require(wish.sets == u32::from(!is_bound), EINVAL)?;
        require(wish.count <= 4096, EINVAL)?;
        if !is_bound {
            let list = self.request.memory(wish.address, wish.count as u64 * 8)?;
            let word = |offset: usize| u32::from_ne_bytes(list.read(offset));
            let place = |at| (word(at + 4) as usize, word(at) == BYTES);
            self.counters(handle)?.1 = (0..list.len()).step_by(8).map(place).collect();
        }
        Ok(counter)
    }

    pub fn create_counters(&mut self) -> Outcome {
        let counter = self.card.flow_counters.insert(FlowCounter::default());
        self.add_by_method(Object::Counters((counter, Vec::new())))
    }

    pub fn read_counters(&mut self) -> Outcome {
        const VALUES_OUT: u16 = 1;
        let handle = self.request.handle(0)?;
        let (counter, layout) = self.counters(handle)?.clone();
        require(self.entry(handle)?.users > 0, EINVAL)?;
        let FlowCounter { packets, bytes } = self.card.flow_counters[counter];
        let mut values = vec![0u64; self.request.room(VALUES_OUT) / 8];
        for (place, is_bytes) in layout {
            *values.get_mut(place).ok_or(EINVAL)? += if is_bytes { bytes } else { packets };
        }
        self.request.reply(VALUES_OUT, &values[..]);
        Ok(())
    }
}

pub(super) fn remove_flow(card: &mut Card, port: usize, number: u32) {
    let port = &mut card.ports[port];
    port.rules_changed = card.clock.nanoseconds;
    let has_flow = |rule: &Rule| rule.actions.iter().any(|&(flow, _)| flow == number);
    let Some(position) = port.rules.iter().position(has_flow) else {
        return;
    };
    let actions = &mut port.rules[position].actions;
    actions.retain(|&(flow, _)| flow != number);
    if actions.is_empty() {
        let rule = port.rules.remove(position);
        let tables = &mut card.interrupts.devices[port.function].tables;
        tables.entry(rule.level).or_default().release(rule.group);
    }
}
