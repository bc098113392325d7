//! Reads the `modify_field` action.

use dpdk_sys::*;
use pollux_ethdev::flow::rte::Actions;
use pollux_ethdev::flow::{Bits, HeaderField};
use pollux_ethdev::{Error, Result};

use crate::boundary::array;

fn bits(of: &shim_flow_field, width: u32) -> Result<Bits> {
    let narrow = |number: u32| number.try_into().unwrap_or(u8::MAX);
    let field = match of.id {
        RTE_FLOW_FIELD_TAG => HeaderField::Tag(narrow(of.tag)),
        _ if of.level > 1 => {
            return Err(Error::unsupported(
                "the card rewrites only the outermost headers; give level 0 or 1",
            ));
        }
        RTE_FLOW_FIELD_MAC_DST => HeaderField::MacDestination,
        RTE_FLOW_FIELD_MAC_SRC => HeaderField::MacSource,
        RTE_FLOW_FIELD_MAC_TYPE => HeaderField::Ethertype,
        RTE_FLOW_FIELD_VLAN_ID => HeaderField::VlanId,
        RTE_FLOW_FIELD_IPV4_DSCP | RTE_FLOW_FIELD_IPV6_DSCP => HeaderField::Dscp,
        RTE_FLOW_FIELD_IPV4_TTL => HeaderField::Ttl,
        RTE_FLOW_FIELD_IPV4_SRC => HeaderField::Ipv4Source,
        RTE_FLOW_FIELD_IPV4_DST => HeaderField::Ipv4Destination,
        RTE_FLOW_FIELD_IPV6_HOPLIMIT => HeaderField::HopLimit,
        RTE_FLOW_FIELD_IPV6_SRC => HeaderField::Ipv6Source,
        RTE_FLOW_FIELD_IPV6_DST => HeaderField::Ipv6Destination,
        RTE_FLOW_FIELD_TCP_PORT_SRC => HeaderField::TcpSource,
        RTE_FLOW_FIELD_TCP_PORT_DST => HeaderField::TcpDestination,
        RTE_FLOW_FIELD_TCP_SEQ_NUM => HeaderField::TcpSequence,
        RTE_FLOW_FIELD_TCP_ACK_NUM => HeaderField::TcpAcknowledgement,
        RTE_FLOW_FIELD_TCP_FLAGS => HeaderField::TcpFlags,
        RTE_FLOW_FIELD_UDP_PORT_SRC => HeaderField::UdpSource,
        RTE_FLOW_FIELD_UDP_PORT_DST => HeaderField::UdpDestination,
        RTE_FLOW_FIELD_META => HeaderField::Metadata,
        _ => {
            return Err(Error::unsupported(
                "modify_field takes the addresses, type and VLAN id of Ethernet, the addresses, DSCP \
                 and TTL of IP, TCP's and UDP's fields, meta and tag",
            ));
        }
    };
    Ok(field.bits(narrow(of.offset), narrow(width)))
}

/// # Safety
///
/// A source that is a pointer points to as many bytes as the field has.
pub unsafe fn modify(actions: &mut Actions, settings: &rte_flow_action_modify_field) -> Result<()> {
    // SAFETY: it only reads the settings.
    let [to, from] = [false, true].map(|source| unsafe { shim_flow_field(settings, source) });
    let to = bits(&to, settings.width)?;
    let sign = match settings.operation {
        RTE_FLOW_MODIFY_SET => 0,
        RTE_FLOW_MODIFY_ADD => 1,
        RTE_FLOW_MODIFY_SUB => -1,
        _ => return Err(Error::invalid("the operation is none of set, add and sub")),
    };
    if ![RTE_FLOW_FIELD_VALUE, RTE_FLOW_FIELD_POINTER].contains(&from.id) {
        return actions.copy(bits(&from, settings.width)?, to, sign);
    }
    // SAFETY: a value has 16 bytes, which is the most that a field has.
    let value = unsafe { array(from.value, to.field.width().div_ceil(8).into()) };
    actions.modify(to, value, sign)
}
