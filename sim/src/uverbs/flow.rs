//! Creating steering rules, and the counters that they can feed.

use libc::{EEXIST, EINVAL, ENOMEM, ENOSPC, EOPNOTSUPP, EPERM};
use zerocopy::FromBytes;

use super::abi::{CORE_IN, CORE_OUT, CreateFlow, DRIVER_IN, FlowCounters};
use super::flow_specs::Specs;
use super::objects::Object;
use super::{Call, Outcome, require};
use crate::card::Card;
use crate::card::steering::{Action, Criteria, Field, Level, Rule, Tally, Test};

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
    let traps = wish.flags & DONT_TRAP == 0;
    match wish.kind {
        NORMAL if specs.multicast && traps => Ok(Level::Multicast),
        NORMAL => Ok(Level::Normal(
            u32::from(wish.priority) * 2 + u32::from(traps),
        )),
        ALL_DEFAULT | MULTICAST_DEFAULT if traps && specs.tag.is_none() => {
            let group = Test {
                inner: false,
                field: Field::DestinationMac,
                mask: 1 << 40,
                value: 1 << 40,
            };
            let tests = if wish.kind == ALL_DEFAULT {
                vec![]
            } else {
                vec![group]
            };
            *specs = Specs {
                tests,
                ..Specs::default()
            };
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
        require(self.card.functions[self.function].privilege.net_raw, EPERM)?;
        require(
            wish.mask == 0 && wish.flags & !(DONT_TRAP | EGRESS) == 0 && wish.specs <= MOST_SPECS,
            EINVAL,
        )?;
        let mut specs = Specs::parse(rest.get(..wish.size.into()).ok_or(EINVAL)?, wish.specs)?;
        let port = self.port(wish.port.into())?;
        require(wish.priority <= LAST_PRIORITY, ENOMEM)?;
        require(wish.flags & EGRESS == 0, EOPNOTSUPP)?;
        let level = place(&wish, &mut specs)?;
        let receiver = self.qp(wish.qp)?.receiver;
        let mut action = Action {
            receiver: if specs.drops {
                None
            } else {
                Some(receiver.ok_or(EINVAL)?)
            },
            tag: specs.tag.unwrap_or(0),
            counter: specs
                .counters
                .map(|handle| self.bind_counters(handle))
                .transpose()?,
            passes_on: wish.flags & DONT_TRAP != 0,
        };
        self.note(format_args!(
            "kind={} flags={:#x} {}",
            wish.kind,
            wish.flags,
            specs.names.join("/")
        ));

        let number = self.card.next_number();
        let mut new = Rule::new(level, &specs.tests);
        let rules = &mut self.card.ports[port].rules;
        let start = rules.partition_point(|rule| rule.level < level);
        let end = rules.partition_point(|rule| rule.level <= level);
        if let Some(twin) = rules[start..end]
            .iter_mut()
            .find(|rule| rule.has_same_match(&new))
        {
            let (_, first) = twin.actions[0];
            require(
                first.receiver.is_none() == specs.drops
                    && specs.tag.is_none_or(|tag| tag == first.tag),
                EEXIST,
            )?;
            action.tag = first.tag;
            twin.actions.push((number, action));
        } else {
            let table = self.card.ports[self.function].tables.entry(level);
            let criteria = Criteria::of(&specs.tests);
            new.group = table.or_default().take(criteria).ok_or(ENOSPC)?;
            new.actions.push((number, action));
            self.card.ports[port].rules.insert(end, new);
        }
        self.card.ports[port].rules_changed = self.card.clock.nanoseconds;
        let needs: Vec<_> = specs.counters.into_iter().chain([wish.qp]).collect();
        let handle = self.add(Object::Flow { port, number }, &needs, 0);
        self.request.reply(CORE_OUT, &[0, handle]);
        Ok(())
    }

    /// The first flow to use a set of counters says what each place in it counts.
    fn bind_counters(&mut self, handle: u32) -> Outcome<usize> {
        const BYTES: u32 = 1;
        let tally = *self.counters(handle)?;
        let is_bound = self.entry(handle)?.users > 0;
        let wish: FlowCounters = self.request.input(DRIVER_IN).or(Err(EINVAL))?;
        require(
            wish.sets <= 1 && (wish.sets == 0) == is_bound && wish.count <= 4096,
            EINVAL,
        )?;
        if !is_bound {
            let list = self
                .request
                .memory(wish.address, u64::from(wish.count) * 8)?;
            let word = |index: usize| u32::from_ne_bytes(list.read(index * 4));
            let places =
                (0..wish.count as usize).map(|n| (word(2 * n + 1) as usize, word(2 * n) == BYTES));
            self.card.tallies[tally].layout = places.collect();
        }
        Ok(tally)
    }

    pub fn create_counters(&mut self) -> Outcome {
        let tally = self.card.tallies.insert(Tally::default());
        let handle = self.add(Object::Counters(tally), &[], 0);
        self.request.set_handle(0, handle);
        Ok(())
    }

    pub fn read_counters(&mut self) -> Outcome {
        const VALUES_OUT: u16 = 1;
        let handle = self.request.handle(0)?;
        let tally = *self.counters(handle)?;
        require(self.entry(handle)?.users > 0, EINVAL)?;
        let tally = &self.card.tallies[tally];
        let mut values = vec![0u64; self.request.room(VALUES_OUT) / 8];
        for &(place, is_bytes) in &tally.layout {
            *values.get_mut(place).ok_or(EINVAL)? +=
                if is_bytes { tally.bytes } else { tally.packets };
        }
        self.request.reply(VALUES_OUT, &values[..]);
        Ok(())
    }
}

impl Card {
    pub(super) fn remove_flow(&mut self, port: usize, number: u32) {
        let port = &mut self.ports[port];
        port.rules_changed = self.clock.nanoseconds;
        let has_flow = |rule: &Rule| rule.actions.iter().any(|&(flow, _)| flow == number);
        let Some(position) = port.rules.iter().position(has_flow) else {
            return;
        };
        let actions = &mut port.rules[position].actions;
        actions.retain(|&(flow, _)| flow != number);
        if actions.is_empty() {
            let (rule, function) = (port.rules.remove(position), port.function);
            let table = self.ports[function].tables.entry(rule.level);
            table.or_default().release(rule.group);
        }
    }
}
