//! Matchers and their rules: a program's own masks and values, in the tables that flows use.

use libc::{EINVAL, ENOMEM, EOPNOTSUPP, EPERM};

use super::call::Call;
use super::flow::{EGRESS, GROUP_BIT};
use super::flow_tables::{LAST_PRIORITY, Matcher, Place, Rule};
use super::kernel::Object;
use super::kernel::add_rule;
use crate::card::steering::fields::{DESTINATION_IPV4, DMAC};
use crate::card::steering::{Direction, MatchParam, Next};
use crate::firmware::flow::{counter, table};
use crate::firmware::{Kind, tir};
use crate::front::host::{Outcome, require};

/// The attributes of the method that makes a rule.
const HANDLE: u16 = 0x1000;
const VALUE: u16 = 0x1001;
const QP: u16 = 0x1002;
const DEVX_DESTINATION: u16 = 0x1003;
const MATCHER: u16 = 0x1004;
const ACTIONS: u16 = 0x1005;
const TAG: u16 = 0x1006;
const COUNTER: u16 = 0x1007;
const COUNTER_OFFSET: u16 = 0x1008;
const FLAGS: u16 = 0x1009;

const DEFAULT_MISS: u64 = 1;
const DROP: u64 = 1 << 1;

impl Matcher {
    fn is_for_multicast(&self, value: &MatchParam) -> bool {
        let both = [&self.criteria.1, value];
        let by_mac = both.iter().all(|it| it.get(DMAC) & GROUP_BIT != 0);
        // Linux asks of the mask too whether it is a multicast address.
        by_mac || both.iter().all(|it| it.get(DESTINATION_IPV4) >> 28 == 0xe)
    }
}

/// Reads an `enum mlx5_ib_uapi_flow_table_type`.
pub(super) fn table_type(number: u64) -> Outcome<Direction> {
    match number {
        0 => Ok(Direction::Rx),
        1 => Ok(Direction::Tx),
        // RDMA's tables.
        3 | 4 => Err(EOPNOTSUPP),
        _ => Err(EINVAL),
    }
}

impl Call<'_> {
    fn match_param(&self, id: u16) -> Outcome<MatchParam> {
        const MOST_BYTES: usize = 640;
        let bytes = self.request.bytes(id);
        require((1..=MOST_BYTES).contains(&bytes.len()), EINVAL)?;
        Ok(MatchParam::from_bytes(bytes))
    }

    /// The card hears nothing of a matcher until it has a rule.
    pub fn create_matcher(&mut self) -> Outcome {
        let [mask, priority, criteria, flags, kind] = [1, 2, 3, 4, 5].map(|id| 0x1000 + id);
        let request = &self.request;
        let direction = match (request.input(kind).ok(), request.input::<u64>(flags).ok()) {
            (Some(kind), None) => table_type(kind)?,
            (None, None | Some(0)) => Direction::Rx,
            (None, Some(flags)) if flags == EGRESS.into() => Direction::Tx,
            _ => return Err(EINVAL),
        };
        let matcher = Matcher {
            direction,
            priority: request.input(priority)?,
            criteria: Box::new((request.input(criteria)?, self.match_param(mask)?)),
        };
        self.add_by_method(Object::Matcher(matcher))
    }

    pub fn create_matcher_rule(&mut self) -> Outcome {
        require(self.device().spec.net_raw, EPERM)?;
        let matcher = self.matcher(self.request.handle(MATCHER)?)?.clone();
        let (value, direction) = (self.match_param(VALUE)?, matcher.direction);
        self.note(format!("{direction:?}").to_lowercase());
        let mut rule = self.destination(direction)?;
        rule.counter = self.devx_counter()?;
        let handles = self.request.bytes(ACTIONS).as_chunks().0.iter();
        let handles: Vec<_> = handles.map(|&it| u32::from_ne_bytes(it)).collect();
        rule.edits = self.flow_actions(&handles)?;
        rule.tag = self.request.input(TAG).ok();
        require(rule.tag < Some(1 << 24), EINVAL)?;
        rule.tag.inspect(|_| self.note("tag".into()));
        require(matcher.priority <= LAST_PRIORITY, ENOMEM)?;
        let multicast = matcher.is_for_multicast(&value);
        let place = Place::of(direction, matcher.priority, true, multicast);
        let wanted = (&*matcher.criteria, &value);
        let rule = add_rule(self.card, self.function, place, wanted, rule)?;
        let handle = self.add(Object::Flow(vec![rule]));
        self.request.set_handle(HANDLE, handle);
        Ok(())
    }

    /// A rule that has only its fate.
    fn destination(&mut self, direction: Direction) -> Outcome<Rule> {
        let [qp, devx] = [QP, DEVX_DESTINATION].map(|id| self.request.optional_handle(id));
        let (name, tir, next) = match (qp, devx, self.request.flags(FLAGS)?, direction) {
            (Some(qp), None, 0, _) => ("qp", Some(self.tir_of(qp)?.ok_or(EINVAL)?), Next::Default),
            (None, Some(handle), 0, _) => self.devx_destination(handle)?,
            (None, None, DROP, _) => ("drop", None, Next::Drop),
            (None, None, DEFAULT_MISS, Direction::Rx) => ("miss", None, Next::Interface),
            (None, None, DEFAULT_MISS, Direction::Tx) => return Err(EOPNOTSUPP),
            (None, None, 0, Direction::Tx) => ("allow", None, Next::Default),
            _ => return Err(EINVAL),
        };
        self.note(name.into());
        Ok(Rule {
            tir,
            next,
            ..Rule::default()
        })
    }

    fn devx_destination(&mut self, handle: u32) -> Outcome<(&'static str, Option<usize>, Next)> {
        let object = self.devx_object(handle)?;
        let number = object.numbers.start;
        Ok(match object.class {
            tir::CREATE_TIR => ("tir", Some(self.index(Kind::Tir, number)?), Next::Default),
            table::CREATE_FLOW_TABLE => {
                let table = self.index(Kind::FlowTable, number)?;
                ("table", None, Next::Table(table))
            }
            _ => return Err(EINVAL),
        })
    }

    fn devx_counter(&mut self) -> Outcome<Option<usize>> {
        let Ok(handle) = self.request.input(COUNTER) else {
            return Ok(None);
        };
        let offset: u32 = self.request.input(COUNTER_OFFSET).unwrap_or(0);
        let object = self.devx_object(handle)?;
        require(object.class == counter::ALLOC_FLOW_COUNTER, EINVAL)?;
        let number = object.numbers.clone().nth(offset as usize).ok_or(EINVAL)?;
        self.note("count".into());
        let found = self.device().firmware.flows.counter(number);
        Ok(Some(found.ok_or(EINVAL)?.1))
    }
}
