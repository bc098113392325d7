//! `rte_flow` over the port's rules.

mod actions;
mod fields;
mod indirect;
mod pattern;
mod report;
#[cfg(dpdk_has_crypto)]
mod secured;
mod tunnels;

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr::{null_mut, with_exposed_provenance_mut, without_provenance_mut};
use std::sync::LazyLock;

use dpdk_sys::*;
use pollux_ethdev::flow::{Action, Count, CounterId, RssId, Rule, RuleId};
use pollux_ethdev::{Error, ErrorKind, Result};

use super::Adapter;
use crate::boundary::array_mut;
use report::{FlowError, answer};

pub static OPERATIONS: LazyLock<rte_flow_ops> = LazyLock::new(|| rte_flow_ops {
    validate: Some(validate),
    create: Some(create),
    destroy: Some(destroy),
    flush: Some(flush),
    query: Some(query),
    isolate: Some(isolate),
    get_aged_flows: Some(aged),
    action_handle_create: Some(indirect::create),
    action_handle_destroy: Some(indirect::destroy),
    action_handle_update: Some(indirect::update),
    action_handle_query: Some(indirect::query),
    ..Default::default()
});

/// What `rte_flow` keeps beside the port's rules. A handle is an id, which the process never uses
/// twice, so a stale one or another port's is refused.
#[derive(Default)]
pub struct Flows {
    indirect: BTreeMap<usize, Indirect>,
    /// For the counters that have been reset, their counts then.
    at_reset: BTreeMap<Counted, Count>,
    /// What the application knows a rule by once it has aged, if not by its handle.
    contexts: BTreeMap<RuleId, usize>,
    pub tunnels: tunnels::Tunnels,
    #[cfg(dpdk_has_crypto)]
    pub secured: secured::Secured,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Counted {
    Rule(RuleId),
    Shared(CounterId),
}

#[derive(Clone, Copy)]
enum Indirect {
    Counter(CounterId),
    Rss(RssId),
}

impl Flows {
    fn indirect<T>(&self, handle: *const T) -> Result<Indirect> {
        let found = self.indirect.get(&handle.addr()).copied();
        found.ok_or_else(|| Error::invalid("this port has no such indirect action"))
    }
}

impl Adapter {
    fn flow(&self, handle: *mut rte_flow) -> Result<(RuleId, Rule)> {
        let id = RuleId::from_bits(handle.addr() as u64);
        #[cfg(dpdk_has_crypto)]
        let id = self.flows.secured.rule_of(handle.addr()).unwrap_or(id);
        match id.map(|id| (id, self.port.flow(id))) {
            Some((id, Ok(rule))) => Ok((id, rule)),
            Some((_, Err(error))) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Err(Error::invalid(
                "there is no such rule; stopping a port removes them all",
            )),
        }
    }

    fn count_tunnel(&mut self, rule: &Rule, change: isize) {
        let queues = match &rule.action {
            Action::Queue(queue) => std::slice::from_ref(queue),
            Action::Rss(rss) => &rss.table,
            Action::SharedRss(id) => self.port.shared_rss(*id).map_or(&[][..], |it| &it.table),
            _ => &[],
        };
        self.flows.tunnels.count(rule, queues, change);
    }

    fn add_flow(&mut self, rule: &Rule) -> Result<RuleId> {
        self.port
            .add_flow(rule)
            .inspect(|_| self.count_tunnel(rule, 1))
    }

    fn remove_flow(&mut self, id: RuleId, rule: &Rule) -> Result<()> {
        self.port.remove_flow(id)?;
        self.count_tunnel(rule, -1);
        self.flows.at_reset.remove(&Counted::Rule(id));
        self.flows.contexts.remove(&id);
        Ok(())
    }

    pub fn flush_flows(&mut self) -> Result<()> {
        #[cfg(dpdk_has_crypto)]
        self.flows.secured.clear();
        for id in Vec::from_iter(self.port.flows().map(|it| it.0)) {
            self.remove_flow(id, &self.port.flow(id)?)?;
        }
        Ok(())
    }

    fn read_count(&mut self, of: Counted, out: &mut rte_flow_query_count) -> Result<()> {
        let count = match of {
            Counted::Rule(id) => self.port.flow_count(id)?,
            Counted::Shared(id) => self.port.counter(id)?,
        };
        let at_reset = self.flows.at_reset.get(&of).copied().unwrap_or_default();
        out.hits = count.packets.saturating_sub(at_reset.packets);
        out.bytes = count.bytes.saturating_sub(at_reset.bytes);
        out.set_hits_set(1);
        out.set_bytes_set(1);
        if out.reset() != 0 {
            self.flows.at_reset.insert(of, count);
        }
        Ok(())
    }
}

/// Reads a rule and gives it to `take`, whose refusal is traced to a part of the rule.
///
/// # Safety
///
/// The three parts are as `rte_flow_create` requires them.
unsafe fn with_rule<T>(
    adapter: &mut Adapter,
    attributes: *const rte_flow_attr,
    items: *const rte_flow_item,
    list: *const rte_flow_action,
    take: impl FnOnce(&mut Adapter, &Rule) -> Result<T>,
) -> Result<T, FlowError> {
    // SAFETY: the attributes are null or whole, and both lists have their END.
    unsafe {
        let missing = || Error::invalid("the rule has no attributes");
        let bare = actions::begin(
            attributes.as_ref().ok_or_else(missing)?,
            adapter.port.capabilities(),
        )?;
        let with_pattern = |pattern| {
            let mut rule = bare.clone();
            rule.pattern = pattern;
            rule
        };
        let rule = actions::read(adapter, with_pattern(pattern::read(items)?), list)?;
        let error = match take(adapter, &rule) {
            Ok(taken) => return Ok(taken),
            Err(error) => error,
        };
        // A fault in the pattern is told before one in the actions.
        let of_pattern = adapter
            .port
            .validate_flow(&with_pattern(rule.pattern.clone()));
        let error = of_pattern.err().unwrap_or(error);

        // The part at fault is the first with which the rule so far draws the same refusal.
        let draws = |probe: Rule| adapter.port.validate_flow(&probe).err().as_ref() == Some(&error);
        let pattern_draws = |pattern| draws(with_pattern(pattern));
        let (part, cause): (_, *const c_void) = if draws(Rule::new(Action::Drop)) {
            return Err(error.into());
        } else if draws(Rule::new(Action::Drop).group(bare.group)) {
            (RTE_FLOW_ERROR_TYPE_ATTR_GROUP, attributes.cast())
        } else if pattern_draws(Vec::new()) {
            (RTE_FLOW_ERROR_TYPE_ATTR_EGRESS, attributes.cast())
        } else if let Some(item) = pattern::first_item(items, pattern_draws) {
            (RTE_FLOW_ERROR_TYPE_ITEM, std::ptr::from_ref(item).cast())
        } else {
            return Err(
                match actions::first_action(adapter, with_pattern(rule.pattern), list, draws) {
                    Some(action) => FlowError::of_action(action)(error),
                    None => error.into(),
                },
            );
        };
        Err(FlowError::of(part, cause)(error))
    }
}

unsafe extern "C" fn validate(
    dev: *mut rte_eth_dev,
    attributes: *const rte_flow_attr,
    items: *const rte_flow_item,
    list: *const rte_flow_action,
    report: *mut rte_flow_error,
) -> c_int {
    let validate = |adapter: &mut Adapter, rule: &Rule| adapter.port.validate_flow(rule);
    // SAFETY: DPDK passes on what the application owes `rte_flow_validate`.
    unsafe {
        answer(dev, report, |adapter| {
            #[cfg(dpdk_has_crypto)]
            if secured::Request::read(adapter, attributes, items, list)?.is_some() {
                return Ok(());
            }
            with_rule(adapter, attributes, items, list, validate)
        })
    }
}

unsafe extern "C" fn create(
    dev: *mut rte_eth_dev,
    attributes: *const rte_flow_attr,
    items: *const rte_flow_item,
    list: *const rte_flow_action,
    report: *mut rte_flow_error,
) -> *mut rte_flow {
    let mut handle = null_mut();
    // SAFETY: DPDK passes on what the application owes `rte_flow_create`.
    unsafe {
        answer(dev, report, |adapter| {
            #[cfg(dpdk_has_crypto)]
            if let Some(request) = secured::Request::read(adapter, attributes, items, list)? {
                handle = without_provenance_mut(request.add(adapter)?);
                return Ok(());
            }
            let id = with_rule(adapter, attributes, items, list, Adapter::add_flow)?;
            handle = without_provenance_mut(id.to_bits() as usize);
            if let Some(age) = actions::each(list).find(|it| it.type_ == RTE_FLOW_ACTION_TYPE_AGE)
                && let context = actions::settings::<rte_flow_action_age>(age)?.context
                && !context.is_null()
            {
                adapter
                    .flows
                    .contexts
                    .insert(id, context.expose_provenance());
            }
            Ok(())
        })
    };
    handle
}

unsafe extern "C" fn destroy(
    dev: *mut rte_eth_dev,
    handle: *mut rte_flow,
    report: *mut rte_flow_error,
) -> c_int {
    let destroy = |adapter: &mut Adapter| {
        #[cfg(dpdk_has_crypto)]
        let handle = match adapter.flows.secured.remove(handle.addr()) {
            Some(Some(rule)) => without_provenance_mut(rule.to_bits() as usize),
            Some(None) => return Ok(()),
            None => handle,
        };
        let (id, rule) = adapter.flow(handle)?;
        Ok(adapter.remove_flow(id, &rule)?)
    };
    // SAFETY: DPDK passes one of our ports, and the application's report.
    unsafe { answer(dev, report, destroy) }
}

unsafe extern "C" fn flush(dev: *mut rte_eth_dev, report: *mut rte_flow_error) -> c_int {
    // SAFETY: DPDK passes one of our ports, and the application's report.
    unsafe { answer(dev, report, |adapter| Ok(adapter.flush_flows()?)) }
}

unsafe extern "C" fn isolate(
    dev: *mut rte_eth_dev,
    on: c_int,
    report: *mut rte_flow_error,
) -> c_int {
    let isolate = |adapter: &mut Adapter| Ok(adapter.port.set_isolated(on != 0)?);
    // SAFETY: DPDK passes one of our ports, and the application's report.
    unsafe { answer(dev, report, isolate) }
}

unsafe extern "C" fn query(
    dev: *mut rte_eth_dev,
    handle: *mut rte_flow,
    action: *const rte_flow_action,
    out: *mut c_void,
    report: *mut rte_flow_error,
) -> c_int {
    // SAFETY: with each action, the application owes `rte_flow_query` that action's structure.
    unsafe {
        answer(dev, report, |adapter| {
            let (id, rule) = adapter.flow(handle)?;
            match (*action).type_ {
                RTE_FLOW_ACTION_TYPE_COUNT => {
                    let of = rule.counter.map_or(Counted::Rule(id), Counted::Shared);
                    adapter.read_count(of, &mut *out.cast())?;
                }
                RTE_FLOW_ACTION_TYPE_AGE => {
                    let (age, out) = (
                        adapter.port.flow_age(id)?,
                        &mut *out.cast::<rte_flow_query_age>(),
                    );
                    out.set_aged(age.aged.into());
                    out.set_sec_since_last_hit_valid((!age.aged).into());
                    out.set_sec_since_last_hit(age.idle.as_secs() as u32);
                }
                _ => return Err(Error::unsupported("only count and age can be queried").into()),
            }
            Ok(())
        })
    }
}

/// With no room, it says how many have aged.
unsafe extern "C" fn aged(
    dev: *mut rte_eth_dev,
    out: *mut *mut c_void,
    room: u32,
    report: *mut rte_flow_error,
) -> c_int {
    let mut count = 0;
    // SAFETY: the application owes `rte_flow_get_aged_flows` room for so many contexts.
    let code = unsafe {
        answer(dev, report, |adapter| {
            let (aged, out) = (adapter.port.aged_flows(), array_mut(out, room as usize));
            if out.is_empty() && room != 0 {
                return Err(Error::invalid("the array for the contexts is null").into());
            }
            for (to, id) in out.iter_mut().zip(&aged) {
                let context = adapter.flows.contexts.get(id).copied();
                *to = with_exposed_provenance_mut(context.unwrap_or(id.to_bits() as usize));
            }
            count = if room == 0 {
                aged.len()
            } else {
                aged.len().min(out.len())
            };
            Ok(())
        })
    };
    if code == 0 { count as c_int } else { code }
}
