//! DPDK's lists of addresses and VLAN ids, which become the port's filters.

use std::collections::{BTreeMap, BTreeSet};

use dpdk_sys::*;
use pollux_ethdev::{MacAddress, Result};

use super::Adapter;

#[derive(Clone, Default)]
pub struct Lists {
    /// By their index in DPDK's table, whose entry 0 is the port's own address.
    addresses: BTreeMap<u32, MacAddress>,
    multicast: Vec<MacAddress>,
    vlans: BTreeSet<u16>,
}

impl Adapter {
    pub fn set_address(&mut self, address: &rte_ether_addr) -> Result<()> {
        // DPDK sets it again at each start.
        if self.port.mac_address() == MacAddress(address.addr_bytes) {
            return Ok(());
        }
        self.port.set_mac_address(address.addr_bytes.into())
    }

    pub fn add_address(&mut self, address: &rte_ether_addr, index: u32) -> Result<()> {
        if index == 0 {
            return self.set_address(address);
        }
        self.change_lists(|lists| _ = lists.addresses.insert(index, address.addr_bytes.into()))
    }

    pub fn remove_address(&mut self, index: u32) -> Result<()> {
        self.change_lists(|lists| _ = lists.addresses.remove(&index))
    }

    pub fn set_multicast(&mut self, addresses: &[rte_ether_addr]) -> Result<()> {
        let addresses = addresses.iter().map(|it| MacAddress(it.addr_bytes));
        self.change_lists(|lists| lists.multicast = addresses.collect())
    }

    pub fn set_vlan(&mut self, id: u16, wanted: bool) -> Result<()> {
        self.change_lists(|lists| match wanted {
            true => _ = lists.vlans.insert(id),
            false => _ = lists.vlans.remove(&id),
        })
    }

    /// Follows the offloads that DPDK has just written into the port's configuration.
    pub fn set_vlan_offloads(&mut self, changed: i32) -> Result<()> {
        if changed & RTE_ETH_VLAN_STRIP_MASK != 0 {
            let strip = self.has_rx_offload(RTE_ETH_RX_OFFLOAD_VLAN_STRIP);
            self.port.set_vlan_strip(strip)?;
            for queue in self.rx.values_mut() {
                queue.settings.strips_vlan = None;
            }
        }
        self.refresh_filters()
    }

    pub(super) fn refresh_filters(&mut self) -> Result<()> {
        self.change_lists(|_| ())
    }

    fn change_lists(&mut self, change: impl FnOnce(&mut Lists)) -> Result<()> {
        let mut lists = self.lists.clone();
        change(&mut lists);
        let mut wanted = self.port.filters().clone();
        let addresses = lists.addresses.values().chain(&lists.multicast);
        wanted.addresses = addresses.copied().collect();
        wanted.vlans = match self.has_rx_offload(RTE_ETH_RX_OFFLOAD_VLAN_FILTER) {
            true => lists.vlans.clone(),
            false => BTreeSet::new(),
        };
        if wanted != *self.port.filters() {
            self.port.change_filters(|filters| *filters = wanted)?;
        }
        self.lists = lists;
        Ok(())
    }
}
