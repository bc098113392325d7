//! Reads the attributes and actions of an `rte_flow` rule.

use dpdk_sys::*;
use pollux_ethdev::flow::{Action, Rule};
use pollux_ethdev::{Capabilities, Error, Result, Rss};

use super::FlowError;
use crate::boundary::array;
use crate::flags::RSS_TYPES;

/// The rule's priority.
pub fn priority(attributes: &rte_flow_attr, limits: &Capabilities) -> Result<u8, FlowError> {
    const DIRECTION: &str = "rules apply to received frames only; set ingress and not egress";
    let (part, error) = if attributes.group != 0 {
        let error = Error::unsupported("only group 0 exists");
        (RTE_FLOW_ERROR_TYPE_ATTR_GROUP, error)
    } else if attributes.priority >= limits.flow_priorities.into() {
        let (asked, count) = (attributes.priority, limits.flow_priorities);
        let message = format!("the rule's priority is {asked}; choose one below {count}");
        (
            RTE_FLOW_ERROR_TYPE_ATTR_PRIORITY,
            Error::unsupported(message),
        )
    } else if attributes.egress() != 0 {
        (
            RTE_FLOW_ERROR_TYPE_ATTR_EGRESS,
            Error::unsupported(DIRECTION),
        )
    } else if attributes.transfer() != 0 {
        let message = "transfer rules need the card's switch, which this driver does not program";
        (
            RTE_FLOW_ERROR_TYPE_ATTR_TRANSFER,
            Error::unsupported(message),
        )
    } else if attributes.ingress() == 0 {
        (RTE_FLOW_ERROR_TYPE_ATTR_INGRESS, Error::invalid(DIRECTION))
    } else {
        return Ok(attributes.priority as u8);
    };
    Err(FlowError::of(part, attributes)(error))
}

#[derive(Default)]
struct Actions {
    fate: Option<(Action, *const rte_flow_action)>,
    mark: Option<u32>,
    count: Option<()>,
}

/// A rule with these actions, which matches everything, and the action that decides its fate.
///
/// # Safety
///
/// `list` is a list of actions as `rte_flow_create` requires it.
pub unsafe fn read(
    list: *const rte_flow_action,
    limits: &Capabilities,
) -> Result<(Rule, *const rte_flow_action), FlowError> {
    let (mut actions, mut next) = (Actions::default(), list);
    // SAFETY: the list goes on to its END action, and each points to what its type says.
    unsafe {
        while let Some(action) = next.as_ref()
            && action.type_ != RTE_FLOW_ACTION_TYPE_END
        {
            actions.add(action, limits)?;
            next = next.add(1);
        }
    }
    let no_fate = || Error::invalid("the rule needs a queue, rss or drop action");
    let fate = actions.fate.ok_or_else(no_fate);
    let (fate, source) = fate.map_err(FlowError::of(RTE_FLOW_ERROR_TYPE_ACTION, list))?;
    let mut rule = Rule::new(fate);
    (rule.mark, rule.counted) = (actions.mark, actions.count.is_some());
    Ok((rule, source))
}

impl Actions {
    /// # Safety
    ///
    /// The action points to what its type says.
    unsafe fn add(
        &mut self,
        action: &rte_flow_action,
        limits: &Capabilities,
    ) -> Result<(), FlowError> {
        let of_action = || FlowError::of(RTE_FLOW_ERROR_TYPE_ACTION, action);
        let of_settings = FlowError::of(RTE_FLOW_ERROR_TYPE_ACTION_CONF, action.conf);
        macro_rules! settings {
            ($type:ty) => {
                // SAFETY: each arm names the structure of its action type.
                unsafe { action.conf.cast::<$type>().as_ref() }
                    .ok_or_else(|| of_action()(Error::invalid("the action's conf is null")))?
            };
        }
        let mut decide = |fate| once(&mut self.fate, (fate, action), "queue, rss or drop");
        // The highest mark stands for a flag.
        let flag = limits.max_flow_mark;
        let outcome = match action.type_ {
            RTE_FLOW_ACTION_TYPE_VOID => Ok(()),
            RTE_FLOW_ACTION_TYPE_DROP => decide(Action::Drop),
            RTE_FLOW_ACTION_TYPE_QUEUE => {
                decide(Action::Queue(settings!(rte_flow_action_queue).index))
            }
            RTE_FLOW_ACTION_TYPE_RSS => {
                let settings = settings!(rte_flow_action_rss);
                // SAFETY: the action's settings include the key and the queues.
                let rss = unsafe { rss(settings, limits) }.map_err(of_settings)?;
                decide(Action::Rss(rss))
            }
            RTE_FLOW_ACTION_TYPE_FLAG => once(&mut self.mark, flag, "mark or flag"),
            RTE_FLOW_ACTION_TYPE_MARK => match settings!(rte_flow_action_mark).id {
                id if id < flag => once(&mut self.mark, id, "mark or flag"),
                id => {
                    let message = format!("the mark is {id}; choose one below {flag}");
                    return Err(of_settings(Error::invalid(message)));
                }
            },
            RTE_FLOW_ACTION_TYPE_COUNT => once(&mut self.count, (), "count"),
            _ => Err(Error::unsupported(
                "the actions are queue, rss, drop, mark, flag and count",
            )),
        };
        outcome.map_err(of_action())
    }
}

fn once<T>(slot: &mut Option<T>, value: T, kinds: &str) -> Result<()> {
    match slot.replace(value) {
        None => Ok(()),
        Some(_) => Err(Error::invalid(format!("a rule takes one {kinds} action"))),
    }
}

/// # Safety
///
/// The key and the queues are as long as the settings say.
unsafe fn rss(settings: &rte_flow_action_rss, limits: &Capabilities) -> Result<Rss> {
    let unknown = settings.types & !RSS_TYPES.dpdk(limits.rss_types);
    if unknown != 0 {
        let message = format!("the card cannot hash the RSS types {unknown:#x}");
        return Err(Error::unsupported(message));
    }
    let toeplitz = [
        RTE_ETH_HASH_FUNCTION_DEFAULT,
        RTE_ETH_HASH_FUNCTION_TOEPLITZ,
    ];
    if !toeplitz.contains(&settings.func) || settings.level > 2 {
        return Err(Error::unsupported(
            "the card hashes by Toeplitz, at level 1 (outer) or 2 (inner)",
        ));
    }
    // SAFETY: `key_len` counts the key's bytes, and `queue_num` the queues.
    let (key, queues) = unsafe {
        (
            array(settings.key, settings.key_len as usize),
            array(settings.queue, settings.queue_num as usize),
        )
    };
    if queues.is_empty() {
        return Err(Error::invalid("the rss action names no queue"));
    }
    let types = match settings.types {
        0 => RTE_ETH_RSS_IP,
        types => types,
    };
    let key = if key.is_empty() {
        &limits.default_rss_key
    } else {
        key
    };
    let rss = Rss::new().types(RSS_TYPES.ours(types)).key(key);
    Ok(rss.table(queues.iter().copied()).inner(settings.level == 2))
}
