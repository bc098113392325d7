//! Indirect actions: the counters and RSS settings that rules share.

use std::ffi::{c_int, c_void};
use std::ptr::{null_mut, without_provenance_mut};

use dpdk_sys::*;
use pollux_ethdev::Error;
use pollux_ethdev::flow::{Action, RssId};

use super::report::answer;
use super::{Adapter, Counted, FlowError, Indirect, actions};

impl Adapter {
    /// Counts the tunnel rules that use these settings in or out.
    fn count_tunnels_of(&mut self, id: RssId, change: isize) {
        let users = self
            .port
            .flows()
            .filter(|it| it.1.action == Action::SharedRss(id));
        for (_, rule) in Vec::from_iter(users) {
            self.count_tunnel(&rule, change);
        }
    }
}

pub unsafe extern "C" fn create(
    dev: *mut rte_eth_dev,
    _: *const rte_flow_indir_action_conf,
    action: *const rte_flow_action,
    report: *mut rte_flow_error,
) -> *mut rte_flow_action_handle {
    let mut handle = null_mut();
    // SAFETY: DPDK passes on what the application owes `rte_flow_action_handle_create`.
    unsafe {
        answer(dev, report, |Adapter { port, flows, .. }| {
            let action = action
                .as_ref()
                .ok_or_else(|| Error::invalid("the action is null"))?;
            let made = match action.type_ {
                RTE_FLOW_ACTION_TYPE_COUNT => port.add_counter().map(Indirect::Counter),
                RTE_FLOW_ACTION_TYPE_RSS => actions::settings(action)
                    .and_then(|settings| actions::rss(settings, port.capabilities()))
                    .and_then(|rss| port.add_shared_rss(&rss).map(Indirect::Rss)),
                _ => Err(Error::unsupported(
                    "only count and rss can be indirect actions",
                )),
            };
            let made = made.map_err(FlowError::of_action(action))?;
            let number = match made {
                Indirect::Counter(id) => id.to_bits(),
                Indirect::Rss(id) => id.to_bits(),
            };
            flows.indirect.insert(number as usize, made);
            handle = without_provenance_mut(number as usize);
            Ok(())
        })
    };
    handle
}

pub unsafe extern "C" fn destroy(
    dev: *mut rte_eth_dev,
    handle: *mut rte_flow_action_handle,
    report: *mut rte_flow_error,
) -> c_int {
    let destroy = |Adapter { port, flows, .. }: &mut Adapter| {
        match flows.indirect(handle)? {
            Indirect::Rss(id) => port.remove_shared_rss(id)?,
            Indirect::Counter(id) => {
                port.remove_counter(id)?;
                flows.at_reset.remove(&Counted::Shared(id));
            }
        }
        flows.indirect.remove(&handle.addr());
        Ok(())
    };
    // SAFETY: DPDK passes one of our ports, and the application's report.
    unsafe { answer(dev, report, destroy) }
}

pub unsafe extern "C" fn update(
    dev: *mut rte_eth_dev,
    handle: *mut rte_flow_action_handle,
    action: *const c_void,
    report: *mut rte_flow_error,
) -> c_int {
    // SAFETY: what updates RSS is an action, whose settings are checked to be those of RSS.
    unsafe {
        answer(dev, report, |adapter| {
            let Indirect::Rss(id) = adapter.flows.indirect(handle)? else {
                return Err(Error::unsupported("only an rss action can be updated").into());
            };
            let action = action.cast::<rte_flow_action>().as_ref();
            let action = action.filter(|it| it.type_ == RTE_FLOW_ACTION_TYPE_RSS);
            let action = action.ok_or_else(|| Error::invalid("update RSS with an rss action"))?;
            let rss = actions::rss(actions::settings(action)?, adapter.port.capabilities())?;
            adapter.count_tunnels_of(id, -1);
            let outcome = adapter.port.set_shared_rss(id, &rss);
            adapter.count_tunnels_of(id, 1);
            Ok(outcome?)
        })
    }
}

pub unsafe extern "C" fn query(
    dev: *mut rte_eth_dev,
    handle: *const rte_flow_action_handle,
    out: *mut c_void,
    report: *mut rte_flow_error,
) -> c_int {
    // SAFETY: for a counter, the application owes `rte_flow_action_handle_query` this structure.
    unsafe {
        answer(dev, report, |adapter| {
            match adapter.flows.indirect(handle)? {
                Indirect::Counter(id) => {
                    Ok(adapter.read_count(Counted::Shared(id), &mut *out.cast())?)
                }
                Indirect::Rss(_) => {
                    Err(Error::unsupported("an rss action cannot be queried").into())
                }
            }
        })
    }
}
