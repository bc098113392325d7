//! Reads the attributes and actions of an `rte_flow` rule.

use std::net::{Ipv4Addr, Ipv6Addr};

use dpdk_sys::*;
use pollux_ethdev::flow::rte::{Actions, Layered};
use pollux_ethdev::flow::{Action, Edit, HeaderField, Rule};
use pollux_ethdev::{Capabilities, Error, MacAddress, Result, Rss};

use super::{Adapter, FlowError, Indirect, fields, pattern};
use crate::boundary::array;
use crate::flags::RSS_TYPES;

/// A rule with these attributes, which drops every frame.
pub fn begin(attributes: &rte_flow_attr, limits: &Capabilities) -> Result<Rule, FlowError> {
    let priorities = match attributes.group {
        0 => limits.flow_priorities,
        _ => limits.flow_group_priorities,
    };
    let (part, error) = if attributes.transfer() != 0 {
        let message = "transfer rules need the card's switch, which this driver does not program";
        (
            RTE_FLOW_ERROR_TYPE_ATTR_TRANSFER,
            Error::unsupported(message),
        )
    } else if attributes.ingress() & attributes.egress() != 0 {
        let error = Error::unsupported("a rule is for ingress or for egress; make one for each");
        (RTE_FLOW_ERROR_TYPE_ATTR_EGRESS, error)
    } else if attributes.ingress() | attributes.egress() == 0 {
        let error = Error::invalid("set either ingress or egress");
        (RTE_FLOW_ERROR_TYPE_ATTR_INGRESS, error)
    } else if priorities != 0 && attributes.priority >= priorities.into() {
        let asked = attributes.priority;
        let message = format!("the rule's priority is {asked}; choose one below {priorities}");
        (
            RTE_FLOW_ERROR_TYPE_ATTR_PRIORITY,
            Error::unsupported(message),
        )
    } else {
        let mut rule = Rule::new(Action::Drop).group(attributes.group);
        (rule.priority, rule.egress) = (attributes.priority as u8, attributes.egress() != 0);
        return Ok(rule);
    };
    Err(FlowError::of(part, attributes)(error))
}

/// # Safety
///
/// Here and below: `list` is a list of actions as `rte_flow_create` requires it, which outlives `'a`.
pub unsafe fn each<'a>(list: *const rte_flow_action) -> impl Iterator<Item = &'a rte_flow_action> {
    // SAFETY: the list goes on to its END action, where this stops.
    let all = (0..).map_while(move |index| unsafe { list.wrapping_add(index).as_ref() });
    all.take_while(|action| action.type_ != RTE_FLOW_ACTION_TYPE_END)
}

/// The rule with these actions.
pub unsafe fn read(
    adapter: &Adapter,
    rule: Rule,
    list: *const rte_flow_action,
) -> Result<Rule, FlowError> {
    let mut actions = Actions::new(rule);
    // SAFETY: each action of a list points to what its type says.
    unsafe {
        for action in each(list) {
            let Err(error) = add(adapter, &mut actions, action) else {
                continue;
            };
            // Its settings are not at fault if it would do in a rule of its own.
            let mut alone = Rule::new(Action::Drop);
            alone.pattern = actions.so_far().pattern;
            return Err(match add(adapter, &mut Actions::new(alone), action) {
                Ok(()) => FlowError::of(RTE_FLOW_ERROR_TYPE_ACTION, action)(error),
                Err(_) => FlowError::of_action(action)(error),
            });
        }
    }
    actions
        .finish()
        .map_err(FlowError::of(RTE_FLOW_ERROR_TYPE_ACTION, list))
}

/// The first action with which the rule so far meets a condition.
pub unsafe fn first_action<'a>(
    adapter: &Adapter,
    rule: Rule,
    list: *const rte_flow_action,
    condition: impl Fn(Rule) -> bool,
) -> Option<&'a rte_flow_action> {
    let mut actions = Actions::new(rule);
    // SAFETY: each action of a list points to what its type says.
    unsafe {
        each(list).find(|it| add(adapter, &mut actions, it).is_ok() && condition(actions.so_far()))
    }
}

/// # Safety
///
/// The action points to a `T`, or to nothing.
pub unsafe fn settings<T>(action: &rte_flow_action) -> Result<&T> {
    // SAFETY: as the caller promises.
    unsafe { action.conf.cast::<T>().as_ref() }
        .ok_or_else(|| Error::invalid("the action's conf is null"))
}

/// # Safety
///
/// The action points to what its type says.
unsafe fn add(adapter: &Adapter, to: &mut Actions, action: &rte_flow_action) -> Result<()> {
    use HeaderField::*;

    let limits = adapter.port.capabilities();
    // The highest mark stands for a flag.
    let flag = limits.max_flow_mark;
    // SAFETY: each arm names the structure of its action type, or all that such a structure holds.
    unsafe {
        let mac = || settings(action).map(|&it| MacAddress(it));
        let ipv4 = || settings::<[u8; 4]>(action).map(|&it| Ipv4Addr::from(it));
        let ipv6 = || settings::<[u8; 16]>(action).map(|&it| Ipv6Addr::from(it));
        let byte = || settings::<u8>(action).copied();
        let word = || settings(action).map(|&it| u16::from_be_bytes(it));
        let amount = || settings(action).map(|&it| i64::from(u32::from_be_bytes(it)));
        let edit = match action.type_ {
            RTE_FLOW_ACTION_TYPE_VOID => return Ok(()),
            RTE_FLOW_ACTION_TYPE_SECURITY => {
                return Err(Error::unsupported(
                    "security is a rule's first action, and needs DPDK's security library",
                ));
            }
            RTE_FLOW_ACTION_TYPE_DROP => return to.fate(Action::Drop),
            RTE_FLOW_ACTION_TYPE_QUEUE => return to.fate(Action::Queue(*settings(action)?)),
            RTE_FLOW_ACTION_TYPE_JUMP => return to.fate(Action::Jump(*settings(action)?)),
            RTE_FLOW_ACTION_TYPE_RSS => {
                return to.fate(Action::Rss(rss(settings(action)?, limits)?));
            }
            RTE_FLOW_ACTION_TYPE_FLAG => return to.mark(flag),
            RTE_FLOW_ACTION_TYPE_MARK => {
                return match *settings(action)? {
                    id if id < flag => to.mark(id),
                    id => Err(Error::invalid(format!(
                        "the mark is {id}; choose one below {flag}"
                    ))),
                };
            }
            RTE_FLOW_ACTION_TYPE_COUNT => return to.count(None),
            RTE_FLOW_ACTION_TYPE_AGE => {
                return to.age(settings::<rte_flow_action_age>(action)?.timeout());
            }
            RTE_FLOW_ACTION_TYPE_INDIRECT => {
                return match adapter.flows.indirect(action.conf)? {
                    Indirect::Counter(id) => to.count(Some(id)),
                    Indirect::Rss(id) => to.fate(Action::SharedRss(id)),
                };
            }
            RTE_FLOW_ACTION_TYPE_MODIFY_FIELD => return fields::modify(to, settings(action)?),
            RTE_FLOW_ACTION_TYPE_SET_META => {
                let it: &rte_flow_action_set_meta = settings(action)?;
                return to.set_masked(Metadata, it.data, it.mask);
            }
            RTE_FLOW_ACTION_TYPE_SET_TAG => {
                let it: &rte_flow_action_set_tag = settings(action)?;
                return to.set_masked(Tag(it.index), it.data, it.mask);
            }
            RTE_FLOW_ACTION_TYPE_OF_PUSH_VLAN => return to.of_push_vlan(word()?),
            RTE_FLOW_ACTION_TYPE_OF_SET_VLAN_VID => return to.of_set_vlan_vid(word()?),
            RTE_FLOW_ACTION_TYPE_OF_SET_VLAN_PCP => return to.of_set_vlan_pcp(byte()?),
            RTE_FLOW_ACTION_TYPE_VXLAN_ENCAP | RTE_FLOW_ACTION_TYPE_NVGRE_ENCAP => {
                return to.encap_items(&pattern::definition(*settings(action)?)?);
            }
            RTE_FLOW_ACTION_TYPE_RAW_DECAP => {
                return to.raw_decap(settings::<rte_flow_action_raw_decap>(action)?.size);
            }
            RTE_FLOW_ACTION_TYPE_RAW_ENCAP => {
                let it: &rte_flow_action_raw_encap = settings(action)?;
                return to.raw_encap(array(it.data, it.size).to_vec());
            }
            RTE_FLOW_ACTION_TYPE_VXLAN_DECAP | RTE_FLOW_ACTION_TYPE_NVGRE_DECAP => Edit::Decap,
            RTE_FLOW_ACTION_TYPE_OF_POP_VLAN => Edit::PopVlan,
            RTE_FLOW_ACTION_TYPE_SET_MAC_SRC => Edit::set(MacSource, mac()?),
            RTE_FLOW_ACTION_TYPE_SET_MAC_DST => Edit::set(MacDestination, mac()?),
            RTE_FLOW_ACTION_TYPE_SET_IPV4_SRC => Edit::set(Ipv4Source, ipv4()?),
            RTE_FLOW_ACTION_TYPE_SET_IPV4_DST => Edit::set(Ipv4Destination, ipv4()?),
            RTE_FLOW_ACTION_TYPE_SET_IPV6_SRC => Edit::set(Ipv6Source, ipv6()?),
            RTE_FLOW_ACTION_TYPE_SET_IPV6_DST => Edit::set(Ipv6Destination, ipv6()?),
            RTE_FLOW_ACTION_TYPE_SET_IPV4_DSCP | RTE_FLOW_ACTION_TYPE_SET_IPV6_DSCP => {
                Edit::set(Dscp, byte()?)
            }
            RTE_FLOW_ACTION_TYPE_SET_TP_SRC => Edit::set(to.field(Layered::SourcePort)?, word()?),
            RTE_FLOW_ACTION_TYPE_SET_TP_DST => {
                Edit::set(to.field(Layered::DestinationPort)?, word()?)
            }
            RTE_FLOW_ACTION_TYPE_SET_TTL => Edit::set(to.field(Layered::Ttl)?, byte()?),
            RTE_FLOW_ACTION_TYPE_DEC_TTL => Edit::Add(to.field(Layered::Ttl)?, -1),
            RTE_FLOW_ACTION_TYPE_INC_TCP_SEQ => Edit::Add(TcpSequence, amount()?),
            RTE_FLOW_ACTION_TYPE_DEC_TCP_SEQ => Edit::Add(TcpSequence, -amount()?),
            RTE_FLOW_ACTION_TYPE_INC_TCP_ACK => Edit::Add(TcpAcknowledgement, amount()?),
            RTE_FLOW_ACTION_TYPE_DEC_TCP_ACK => Edit::Add(TcpAcknowledgement, -amount()?),
            _ => {
                return Err(Error::unsupported(
                    "the driver lacks this action; it steers, jumps, marks, counts, ages, rewrites \
                     fields, and puts tags and tunnels on and takes them off",
                ));
            }
        };
        to.edit(edit)
    }
}

/// # Safety
///
/// The key and the queues are as long as the settings say.
pub unsafe fn rss(settings: &rte_flow_action_rss, limits: &Capabilities) -> Result<Rss> {
    let unknown = settings.types & !RSS_TYPES.dpdk(limits.rss_types);
    if unknown != 0 {
        let message = format!("the card cannot hash the RSS types {unknown:#x}");
        return Err(Error::unsupported(message));
    }
    let symmetric = settings.func == RTE_ETH_HASH_FUNCTION_SYMMETRIC_TOEPLITZ;
    let toeplitz = [
        RTE_ETH_HASH_FUNCTION_DEFAULT,
        RTE_ETH_HASH_FUNCTION_TOEPLITZ,
    ];
    if !(symmetric || toeplitz.contains(&settings.func)) || settings.level > 2 {
        return Err(Error::unsupported(
            "the card hashes by Toeplitz, plain or symmetric, at level 1 (outer) or 2 (inner)",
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
    let rss = Rss::new()
        .types(RSS_TYPES.ours(types))
        .key(key)
        .symmetric(symmetric);
    Ok(rss.table(queues.iter().copied()).inner(settings.level == 2))
}
