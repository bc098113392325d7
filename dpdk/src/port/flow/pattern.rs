//! Reads an `rte_flow` pattern. Its items begin with headers as they are on the wire.

use std::ops::Range;

use dpdk_sys::*;
use pollux_ethdev::flow::Header;
use pollux_ethdev::flow::rte::{Item, ItemKind};
use pollux_ethdev::{Error, Result};

use super::FlowError;
use crate::boundary::array;

/// An item's kind, and the bits that count when it has no mask.
fn describe(kind: rte_flow_item_type) -> Result<(ItemKind, Range<usize>)> {
    Ok(match kind {
        RTE_FLOW_ITEM_TYPE_ETH => (ItemKind::Eth, 0..96),
        RTE_FLOW_ITEM_TYPE_VLAN => (ItemKind::Vlan, 4..16),
        RTE_FLOW_ITEM_TYPE_IPV4 => (ItemKind::Ipv4, 96..160),
        RTE_FLOW_ITEM_TYPE_IPV6 => (ItemKind::Ipv6, 64..320),
        RTE_FLOW_ITEM_TYPE_IPV6_FRAG_EXT => (ItemKind::Ipv6FragExt, 0..0),
        RTE_FLOW_ITEM_TYPE_TCP => (ItemKind::Tcp, 0..32),
        RTE_FLOW_ITEM_TYPE_UDP => (ItemKind::Udp, 0..32),
        RTE_FLOW_ITEM_TYPE_SCTP => (ItemKind::Sctp, 0..32),
        RTE_FLOW_ITEM_TYPE_ICMP => (ItemKind::Icmp, 0..16),
        RTE_FLOW_ITEM_TYPE_ICMP6 => (ItemKind::Icmp6, 0..16),
        RTE_FLOW_ITEM_TYPE_ESP => (ItemKind::Esp, 0..32),
        RTE_FLOW_ITEM_TYPE_VXLAN => (ItemKind::Vxlan, 32..56),
        RTE_FLOW_ITEM_TYPE_VXLAN_GPE => (ItemKind::VxlanGpe, 32..56),
        RTE_FLOW_ITEM_TYPE_GENEVE => (ItemKind::Geneve, 32..56),
        RTE_FLOW_ITEM_TYPE_GRE => (ItemKind::Gre, 16..32),
        RTE_FLOW_ITEM_TYPE_GRE_KEY => (ItemKind::GreKey, 0..32),
        RTE_FLOW_ITEM_TYPE_NVGRE => (ItemKind::Nvgre, 32..56),
        RTE_FLOW_ITEM_TYPE_GTP | RTE_FLOW_ITEM_TYPE_GTPU => (ItemKind::Gtp, 32..64),
        RTE_FLOW_ITEM_TYPE_MPLS => (ItemKind::Mpls, 0..20),
        RTE_FLOW_ITEM_TYPE_META => (ItemKind::Meta, 0..32),
        RTE_FLOW_ITEM_TYPE_TAG => (ItemKind::Tag, 0..40),
        RTE_FLOW_ITEM_TYPE_MARK => (ItemKind::Mark, 0..32),
        _ => {
            return Err(Error::unsupported(
                "the card cannot match this item; the items are eth, vlan, ipv4, ipv6, ipv6_frag_ext, \
                 tcp, udp, sctp, icmp, icmp6, esp, vxlan, vxlan_gpe, geneve, gre, gre_key, nvgre, gtp, \
                 mpls, meta, tag and mark",
            ));
        }
    })
}

/// Puts the fields that are not the wire's, C's bit fields and its words, as an [`Item`] has them.
fn normalize(kind: ItemKind, bytes: &mut [u8]) {
    const { assert!(cfg!(target_endian = "little")) };
    match (kind, bytes) {
        (ItemKind::Eth | ItemKind::Vlan, [.., flags]) => *flags &= 1,
        (ItemKind::Ipv6, [.., extensions]) => *extensions = extensions.rotate_right(2),
        (ItemKind::Meta | ItemKind::Tag | ItemKind::Mark, bytes) => bytes[..4].reverse(),
        _ => {}
    }
}

/// # Safety
///
/// The item points to what its type says.
unsafe fn copy(from: &rte_flow_item) -> Result<Item> {
    let (kind, by_default) = describe(from.type_)?;
    let mut item = Item::new(kind);
    match (from.spec.is_null(), from.mask.is_null()) {
        (true, true) if from.last.is_null() => {}
        (true, _) => return Err(Error::invalid("a mask or a range needs a spec beside it")),
        (false, true) => {
            for start in by_default.clone().step_by(128) {
                Item::store(
                    &mut item.mask,
                    (start, 128.min(by_default.end - start)),
                    u128::MAX,
                );
            }
        }
        (false, false) => {}
    }
    let parts = [&mut item.spec, &mut item.last, &mut item.mask];
    for (to, from) in parts.into_iter().zip([from.spec, from.last, from.mask]) {
        if !from.is_null() {
            let to = &mut to[..kind.sizes().1];
            // SAFETY: no item's structure is shorter than its `Item`.
            let bytes = unsafe { array(from.cast(), to.len()) };
            to.copy_from_slice(bytes);
            normalize(kind, to);
        }
    }
    Ok(item)
}

/// # Safety
///
/// Here and below: `items` is a pattern as `rte_flow_create` requires it, which outlives `'a`.
unsafe fn each<'a>(items: *const rte_flow_item) -> impl Iterator<Item = &'a rte_flow_item> {
    // SAFETY: the list goes on to its END item, where this stops.
    let all = (0..).map_while(move |index| unsafe { items.wrapping_add(index).as_ref() });
    let all = all.take_while(|item| item.type_ != RTE_FLOW_ITEM_TYPE_END);
    all.filter(|item| item.type_ != RTE_FLOW_ITEM_TYPE_VOID)
}

pub unsafe fn read(items: *const rte_flow_item) -> Result<Vec<Header>, FlowError> {
    let mut headers = Vec::with_capacity(4);
    // SAFETY: each item of a pattern points to what its type says.
    unsafe {
        for item in each(items) {
            let added = copy(item).and_then(|it| it.add_to(&mut headers));
            added.map_err(FlowError::of(RTE_FLOW_ERROR_TYPE_ITEM, item))?;
        }
    }
    Item::finish(&mut headers);
    Ok(headers)
}

/// The headers that an action is to put on.
pub unsafe fn definition(items: *const rte_flow_item) -> Result<Vec<Item>> {
    // SAFETY: each item of a pattern points to what its type says.
    unsafe { each(items).map(|item| copy(item)).collect() }
}

/// The first item with which the headers so far meet a condition.
pub unsafe fn first_item<'a>(
    items: *const rte_flow_item,
    condition: impl Fn(Vec<Header>) -> bool,
) -> Option<&'a rte_flow_item> {
    let mut headers = Vec::new();
    // SAFETY: each item of a pattern points to what its type says.
    unsafe {
        each(items).find(|item| {
            let added = copy(item).and_then(|it| it.add_to(&mut headers));
            let mut so_far = headers.clone();
            Item::finish(&mut so_far);
            added.is_ok() && condition(so_far)
        })
    }
}
