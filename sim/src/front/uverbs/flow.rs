//! Creating steering rules, and the counters that they can feed.

use libc::{EINVAL, ENOMEM, ENOSPC, EOPNOTSUPP, EPERM};
use zerocopy::FromBytes;

use super::abi::{CORE_IN, CORE_OUT, CreateFlow, DRIVER_IN, FlowCounters};
use super::call::Call;
use super::flow_specs::Specs;
use super::flow_tables::{LAST_PRIORITY, Place, Rule, RuleId};
use super::kernel::Object;
use super::kernel::{add_rule, remove_rule};
use crate::card::bus::Memory;
use crate::card::steering::fields::{DMAC, SOURCE_PORT};
use crate::card::steering::{Direction, FlowCounter, MatchParam, Next};
use crate::front::host::{Outcome, require};

const NORMAL: u32 = 0;
const ALL_DEFAULT: u32 = 1;
const MULTICAST_DEFAULT: u32 = 2;
const SNIFFER: u32 = 3;
const DONT_TRAP: u32 = 1 << 1;
pub(super) const EGRESS: u32 = 1 << 2;
const MOST_SPECS: u8 = 10;
pub(super) const GROUP_BIT: u64 = 1 << 40;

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
        let specs = Specs::parse(rest.get(..wish.size.into()).ok_or(EINVAL)?, wish.specs)?;
        let port = self.port(wish.port.into())?;
        require(wish.priority <= LAST_PRIORITY, ENOMEM)?;
        let (kind, flags, names) = (wish.kind, wish.flags, specs.names.join("/"));
        self.note(format!("kind={kind} flags={flags:#x} {names}"));
        let tir = self.tir_of(wish.qp)?;
        let rules = match kind {
            NORMAL => vec![self.add_normal(&wish, port, specs, tir)?],
            ALL_DEFAULT | MULTICAST_DEFAULT if flags == 0 => {
                self.add_leftovers(port, tir.ok_or(EINVAL)?, kind == ALL_DEFAULT)?
            }
            SNIFFER => return Err(EOPNOTSUPP),
            _ => return Err(EINVAL),
        };
        let handle = self.add(Object::Flow(rules));
        self.request.reply(CORE_OUT, &[0, handle]);
        Ok(())
    }

    fn add_normal(
        &mut self,
        wish: &CreateFlow,
        port: usize,
        specs: Specs,
        tir: Option<usize>,
    ) -> Outcome<RuleId> {
        let (traps, is_egress) = (wish.flags & DONT_TRAP == 0, wish.flags & EGRESS != 0);
        let (tir, next) = match (specs.drops, is_egress, traps) {
            (true, ..) => (None, Next::Drop),
            (_, true, true) => (None, Next::Default),
            (_, true, false) => return Err(EOPNOTSUPP),
            (_, false, true) => (Some(tir.ok_or(EINVAL)?), Next::Default),
            (_, false, false) => (Some(tir.ok_or(EINVAL)?), Next::Miss),
        };
        require(!is_egress || !self.device().spec.switchdev, EINVAL)?;
        let implemented = MatchParam::implemented(&self.caps(), Direction::Rx);
        require(specs.mask.is_within(&implemented), EOPNOTSUPP)?;
        let counter = specs.counters.map(|handle| self.bind_counters(handle));
        let rule = Rule {
            tir,
            next,
            tag: specs.tag,
            counter: counter.transpose()?,
            edits: self.flow_actions(&specs.actions)?,
        };
        let direction = [Direction::Rx, Direction::Tx][usize::from(is_egress)];
        let place = Place::of(direction, wish.priority, traps, specs.multicast);
        self.add_for_port(port, place, specs, rule)
    }

    /// A flow of a default kind loses its specifications. It is one rule for multicast, and
    /// perhaps one for unicast.
    fn add_leftovers(&mut self, port: usize, tir: usize, unicast: bool) -> Outcome<Vec<RuleId>> {
        let add = |call: &mut Self, bit| {
            let (mut specs, mut rule) = (Specs::default(), Rule::default());
            specs.set(DMAC, (GROUP_BIT, bit));
            rule.tir = Some(tir);
            call.add_for_port(port, Place::LEFTOVERS, specs, rule)
        };
        let first = add(self, GROUP_BIT)?;
        let second = unicast.then(|| add(self, 0)).transpose();
        let second = second.inspect_err(|_| remove_rule(self.card, self.function, first))?;
        Ok([first].into_iter().chain(second).collect())
    }

    /// The ports of a device share its tables, so there a rule also matches its port.
    fn add_for_port(
        &mut self,
        port: usize,
        place: Place,
        mut specs: Specs,
        rule: Rule,
    ) -> Outcome<RuleId> {
        if self.device().ports.len() > 1 {
            specs.set(SOURCE_PORT, (0xffff, self.card.vport_number(port).into()));
        }
        let criteria = (specs.mask.criteria(), specs.mask);
        add_rule(
            self.card,
            self.function,
            place,
            (&criteria, &specs.value),
            rule,
        )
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
