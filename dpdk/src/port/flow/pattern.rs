//! Reads an `rte_flow` pattern. Its items are headers as they are on the wire.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use dpdk_sys::*;
use pollux_ethdev::flow::{
    Ethernet, Field, Gre, Header, Ipv4, Ipv6, Masked, Tcp, Udp, Vlan, Vxlan,
};
use pollux_ethdev::{Error, MacAddress, Result};

use super::FlowError;
use crate::boundary::array;

/// Rules made through verbs match only 802.1Q's tag, never 802.1ad's.
const VLAN_ETHERTYPE: u16 = 0x8100;

/// An item's value, and the part of its mask that no field has taken yet.
struct Bytes {
    value: Vec<u8>,
    mask: Vec<u8>,
}

impl Bytes {
    /// # Safety
    ///
    /// The item's pointers are null, or point to a `T`.
    unsafe fn read<T>(item: &rte_flow_item, default_mask: Range<usize>) -> Result<Self> {
        let size = size_of::<T>();
        let [value, last, mask] = [item.spec, item.last, item.mask].map(|bytes| {
            // SAFETY: each is null or points to a `T`, whose bytes are copied at once.
            unsafe { array(bytes.cast::<u8>(), size) }.to_vec()
        });
        if value.is_empty() {
            let (value, nothing) = (vec![0; size], vec![0; size]);
            return (last.is_empty() && mask.is_empty())
                .then_some(Self {
                    value,
                    mask: nothing,
                })
                .ok_or_else(|| Error::invalid("a mask or a range needs a spec beside it"));
        }
        let by_default = |index| if default_mask.contains(&index) { !0 } else { 0 };
        let mask = if mask.is_empty() {
            (0..size).map(by_default).collect()
        } else {
            mask
        };
        let mut ends = last.iter().zip(&value).zip(&mask);
        if last.iter().any(|&byte| byte != 0) && ends.any(|((a, b), mask)| (a ^ b) & mask != 0) {
            return Err(Error::unsupported(
                "the card cannot match a range; use masks, or a rule for each value",
            ));
        }
        Ok(Self { value, mask })
    }

    /// The field that is `bits` wide and starts `start` bits into the header.
    fn take<T: Field>(&mut self, start: usize, bits: usize, from: fn(u128) -> T) -> Masked<T> {
        let (mut value, mut mask) = (0, 0);
        for position in start..start + bits {
            let (byte, bit) = (position / 8, 0x80 >> (position % 8));
            value = value << 1 | u128::from(self.value[byte] & bit != 0);
            mask = mask << 1 | u128::from(self.mask[byte] & bit != 0);
            self.mask[byte] &= !bit;
        }
        Masked::new(from(value), from(mask))
    }

    fn byte(&mut self, offset: usize) -> Masked<u8> {
        self.take(8 * offset, 8, |bits| bits as u8)
    }

    fn word(&mut self, offset: usize) -> Masked<u16> {
        self.take(8 * offset, 16, |bits| bits as u16)
    }

    fn mac(&mut self, offset: usize) -> Masked<MacAddress> {
        let from = |bits: u128| MacAddress(std::array::from_fn(|i| bits.to_be_bytes()[10 + i]));
        self.take(8 * offset, 48, from)
    }

    fn ipv4(&mut self, offset: usize) -> Masked<Ipv4Addr> {
        self.take(8 * offset, 32, |bits| Ipv4Addr::from(bits as u32))
    }

    fn ipv6(&mut self, offset: usize) -> Masked<Ipv6Addr> {
        self.take(8 * offset, 128, Ipv6Addr::from)
    }

    /// The header, unless the mask asks for more than `fields`.
    fn only(self, fields: &str, header: impl Into<Header>) -> Result<Header> {
        if self.mask.iter().any(|&byte| byte != 0) {
            let message = format!("the mask covers more than the card can match: {fields}");
            return Err(Error::unsupported(message));
        }
        Ok(header.into())
    }
}

/// # Safety
///
/// Here and below: `items` is a pattern as `rte_flow_create` requires it, which outlives `'a`.
unsafe fn each<'a>(items: *const rte_flow_item) -> impl Iterator<Item = &'a rte_flow_item> {
    // SAFETY: the list goes on to its END item, where this stops.
    let all = (0..).map_while(move |index| unsafe { items.wrapping_add(index).as_ref() });
    all.take_while(|item| item.type_ != RTE_FLOW_ITEM_TYPE_END)
}

pub unsafe fn read(items: *const rte_flow_item) -> Result<Vec<Header>, FlowError> {
    let mut headers = Vec::new();
    // SAFETY: each item of a pattern points to what its type says.
    unsafe {
        for item in each(items) {
            add(&mut headers, item).map_err(FlowError::of(RTE_FLOW_ERROR_TYPE_ITEM, item))?;
        }
    }
    Ok(headers)
}

/// The first item with which the headers so far meet a condition.
pub unsafe fn first_item<'a>(
    items: *const rte_flow_item,
    condition: impl Fn(&[Header]) -> bool,
) -> Option<&'a rte_flow_item> {
    let mut headers = Vec::new();
    // SAFETY: each item of a pattern points to what its type says.
    unsafe { each(items).find(|item| add(&mut headers, item).is_ok() && condition(&headers)) }
}

/// # Safety
///
/// The item points to what its type says.
unsafe fn add(headers: &mut Vec<Header>, item: &rte_flow_item) -> Result<()> {
    macro_rules! bytes {
        ($type:ty, $default_mask:expr) => {
            // SAFETY: each arm names the structure of its item type.
            unsafe { Bytes::read::<$type>(item, $default_mask) }?
        };
    }
    let header = match item.type_ {
        RTE_FLOW_ITEM_TYPE_VOID => return Ok(()),
        RTE_FLOW_ITEM_TYPE_ETH => {
            let mut it = bytes!(rte_flow_item_eth, 0..12);
            let header = Ethernet::new().destination(it.mac(0)).source(it.mac(6));
            let header = header.ethertype(it.word(12));
            it.only("the addresses and the type", header)
        }
        RTE_FLOW_ITEM_TYPE_VLAN => {
            let mut it = bytes!(rte_flow_item_vlan, 0..2);
            if item.mask.is_null() {
                it.mask[0] &= 0x0f;
            }
            move_type_behind_tag(headers, it.word(2))?;
            let header = Vlan::new().tci(it.word(0));
            it.only("the TCI and the inner type", header)
        }
        RTE_FLOW_ITEM_TYPE_IPV4 => {
            let mut it = bytes!(rte_flow_item_ipv4, 12..20);
            let header = Ipv4::new().tos(it.byte(1)).protocol(it.byte(9));
            let header = header.source(it.ipv4(12)).destination(it.ipv4(16));
            it.only("the addresses, the protocol and the TOS", header)
        }
        RTE_FLOW_ITEM_TYPE_IPV6 => {
            let mut it = bytes!(rte_flow_item_ipv6, 8..40);
            let header = Ipv6::new()
                .traffic_class(it.take(4, 8, |bits| bits as u8))
                .flow_label(it.take(12, 20, |bits| bits as u32))
                .protocol(it.byte(6));
            let header = header.source(it.ipv6(8)).destination(it.ipv6(24));
            it.only("the addresses, protocol, class and flow label", header)
        }
        RTE_FLOW_ITEM_TYPE_TCP => {
            let mut it = bytes!(rte_flow_item_tcp, 0..4);
            let header = Tcp::new().source(it.word(0)).destination(it.word(2));
            it.only("the TCP ports", header)
        }
        RTE_FLOW_ITEM_TYPE_UDP => {
            let mut it = bytes!(rte_flow_item_udp, 0..4);
            let header = Udp::new().source(it.word(0)).destination(it.word(2));
            it.only("the UDP ports", header)
        }
        RTE_FLOW_ITEM_TYPE_VXLAN => {
            let mut it = bytes!(rte_flow_item_vxlan, 4..7);
            let header = Vxlan::new().vni(it.take(32, 24, |bits| bits as u32));
            it.only("the VNI", header)
        }
        RTE_FLOW_ITEM_TYPE_GRE => {
            let mut it = bytes!(rte_flow_item_gre, 2..4);
            let header = Gre::new().protocol(it.word(2));
            it.only("the protocol", header)
        }
        RTE_FLOW_ITEM_TYPE_GRE_KEY => {
            let Some(Header::Gre(gre)) = headers.pop() else {
                return Err(Error::invalid("put gre_key straight after a gre item"));
            };
            let key = bytes!(u32, 0..4).take(0, 32, |bits| bits as u32);
            Ok(gre.key(key).into())
        }
        _ => Err(Error::unsupported(
            "the items are eth, vlan, ipv4, ipv6, tcp, udp, vxlan, gre and gre_key",
        )),
    };
    headers.push(header?);
    Ok(())
}

/// In `rte_flow` the Ethernet type before a tag is the tag's own. To the card it is the payload's.
fn move_type_behind_tag(headers: &mut Vec<Header>, inner_type: Masked<u16>) -> Result<()> {
    let ethernet = match headers.pop_if(|header| matches!(header, Header::Ethernet(_))) {
        Some(Header::Ethernet(ethernet)) => ethernet,
        _ if matches!(
            headers.last(),
            None | Some(Header::Vxlan(_) | Header::Gre(_))
        ) =>
        {
            Ethernet::new()
        }
        _ => {
            return Err(Error::invalid(
                "one vlan item can be matched, straight after eth",
            ));
        }
    };
    if !ethernet.ethertype.matches(VLAN_ETHERTYPE) {
        return Err(Error::invalid(
            "the eth type before a vlan item must admit 0x8100; match the payload's with inner_type",
        ));
    }
    headers.push(ethernet.ethertype(inner_type).into());
    Ok(())
}
