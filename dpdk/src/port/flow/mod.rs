//! `rte_flow` over the port's rules.

mod actions;
mod pattern;
mod tunnels;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, c_int, c_void};
use std::ptr::{null, null_mut, without_provenance_mut};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};

use dpdk_sys::*;
use pollux_ethdev::flow::{Action, Count, Rule, RuleId};
use pollux_ethdev::{Error, Result};

use super::Adapter;
use crate::boundary::{contain, lock};
use crate::logging::c_string;

pub static OPERATIONS: LazyLock<rte_flow_ops> = LazyLock::new(|| rte_flow_ops {
    validate: Some(validate),
    create: Some(create),
    destroy: Some(destroy),
    flush: Some(flush),
    query: Some(query),
    isolate: Some(isolate),
    ..Default::default()
});

/// A port's rules by handle. A handle is a number that the process never uses twice, so a stale one
/// or another port's is refused.
#[derive(Default)]
pub struct Flows {
    /// Each with its count at the last reset.
    rules: BTreeMap<usize, (RuleId, Count)>,
    pub tunnels: tunnels::Tunnels,
}

/// An error, and the part of the rule that caused it.
pub struct FlowError {
    error: Error,
    part: rte_flow_error_type,
    cause: *const c_void,
}

impl FlowError {
    fn of<T>(part: rte_flow_error_type, cause: *const T) -> impl FnOnce(Error) -> Self {
        let cause = cause.cast();
        move |error| Self { error, part, cause }
    }
}

impl From<Error> for FlowError {
    fn from(error: Error) -> Self {
        Self::of(RTE_FLOW_ERROR_TYPE_UNSPECIFIED, null::<()>())(error)
    }
}

impl Adapter {
    fn flow(&mut self, handle: *mut rte_flow) -> Result<&mut (RuleId, Count)> {
        let missing = || Error::invalid("there is no such rule; stopping a port removes them all");
        self.flows.rules.get_mut(&handle.addr()).ok_or_else(missing)
    }

    pub fn flush_flows(&mut self) -> Result<()> {
        while let Some(entry) = self.flows.rules.first_entry() {
            self.port.remove_flow(entry.get().0)?;
            self.flows.tunnels.remove(entry.remove_entry().0);
        }
        Ok(())
    }
}

/// Runs a call on the port, and reports its refusal in `report`.
///
/// # Safety
///
/// `dev` is one of our ports, and `report` is null or writable.
unsafe fn answer(
    dev: *mut rte_eth_dev,
    report: *mut rte_flow_error,
    call: impl FnOnce(&mut Adapter) -> Result<(), FlowError>,
) -> c_int {
    let outcome = contain(|| super::with(dev, |adapter| Ok(call(adapter))));
    let Err(FlowError { error, part, cause }) = outcome.unwrap_or_else(|error| Err(error.into()))
    else {
        return 0;
    };
    let message = lasting_message(&error).as_ptr();
    // SAFETY: DPDK writes `report` only if it is not null, and the message is never freed.
    unsafe { rte_flow_error_set(report, error.errno(), part, cause, message) }
}

/// A report only points to its message, which the application may read at any later time.
fn lasting_message(error: &Error) -> &'static CStr {
    const MOST: usize = 1024;
    static KEPT: Mutex<BTreeSet<&CStr>> = Mutex::new(BTreeSet::new());

    let text = c_string(error);
    let mut kept = lock(&KEPT);
    if let Some(known) = kept.get(text.as_c_str()) {
        return known;
    }
    if kept.len() == MOST {
        log::error!("{error}");
        return c"the call was refused; the log says why";
    }
    let text = Box::leak(text.into_boxed_c_str());
    kept.insert(text);
    text
}

/// The rule, if the port would take it.
///
/// # Safety
///
/// The three parts are as `rte_flow_create` requires them.
unsafe fn read_rule(
    adapter: &Adapter,
    attributes: *const rte_flow_attr,
    items: *const rte_flow_item,
    list: *const rte_flow_action,
) -> Result<Rule, FlowError> {
    // SAFETY: the attributes are null or whole, both lists have their END, and `fate` is in one.
    unsafe {
        let missing = || Error::invalid("the rule has no attributes");
        let limits = adapter.port.capabilities();
        let priority = actions::priority(attributes.as_ref().ok_or_else(missing)?, limits)?;
        let pattern = pattern::read(items)?;
        let (mut rule, fate) = actions::read(list, limits)?;
        (rule.pattern, rule.priority) = (pattern, priority);
        let Err(error) = adapter.port.validate_flow(&rule) else {
            return Ok(rule);
        };

        // The part at fault is the first that draws the same refusal from a rule that only drops.
        let is_refused = |headers: &[_]| {
            let mut probe = Rule::new(Action::Drop);
            probe.pattern = headers.to_vec();
            adapter.port.validate_flow(&probe).err().as_ref() == Some(&error)
        };
        Err(if is_refused(&[]) {
            error.into()
        } else if let Some(item) = pattern::first_item(items, is_refused) {
            FlowError::of(RTE_FLOW_ERROR_TYPE_ITEM, item)(error)
        } else if rule.action == Action::Drop {
            FlowError::of(RTE_FLOW_ERROR_TYPE_ACTION, fate)(error)
        } else {
            FlowError::of(RTE_FLOW_ERROR_TYPE_ACTION_CONF, (*fate).conf)(error)
        })
    }
}

unsafe extern "C" fn validate(
    dev: *mut rte_eth_dev,
    attributes: *const rte_flow_attr,
    items: *const rte_flow_item,
    list: *const rte_flow_action,
    report: *mut rte_flow_error,
) -> c_int {
    // SAFETY: DPDK passes on what the application owes `rte_flow_validate`.
    unsafe {
        answer(dev, report, |adapter| {
            read_rule(adapter, attributes, items, list).map(drop)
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
    static NEXT: AtomicUsize = AtomicUsize::new(1);

    let mut handle = null_mut();
    // SAFETY: DPDK passes on what the application owes `rte_flow_create`.
    unsafe {
        answer(dev, report, |adapter| {
            let rule = read_rule(adapter, attributes, items, list)?;
            let (id, flows) = (adapter.port.add_flow(&rule)?, &mut adapter.flows);
            let number = NEXT.fetch_add(1, Ordering::Relaxed);
            flows.rules.insert(number, (id, Count::default()));
            flows.tunnels.add(number, &rule);
            handle = without_provenance_mut(number);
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
        let (id, _) = *adapter.flow(handle)?;
        adapter.port.remove_flow(id)?;
        adapter.flows.rules.remove(&handle.addr());
        adapter.flows.tunnels.remove(handle.addr());
        Ok(())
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
    // SAFETY: with a count action, the application owes `rte_flow_query` this structure.
    unsafe {
        answer(dev, report, |adapter| {
            if (*action).type_ != RTE_FLOW_ACTION_TYPE_COUNT {
                return Err(Error::unsupported("only a count action can be queried").into());
            }
            let out = &mut *out.cast::<rte_flow_query_count>();
            let (id, at_reset) = *adapter.flow(handle)?;
            let count = adapter.port.flow_count(id)?;
            out.hits = count.packets.saturating_sub(at_reset.packets);
            out.bytes = count.bytes.saturating_sub(at_reset.bytes);
            out.set_hits_set(1);
            out.set_bytes_set(1);
            if out.reset() != 0 {
                adapter.flow(handle)?.1 = count;
            }
            Ok(())
        })
    }
}
