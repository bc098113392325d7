//! Which frames a port takes, and which queue gets them. All of it can change while running.

use super::{Port, resolve};
use crate::driver::PortDriver;
use crate::{Error, Filters, MacAddress, Result, Rss, RxOffloads};

impl<D: PortDriver + ?Sized> Port<D> {
    /// The RSS settings in force, with their key and table filled in.
    pub fn rss(&self) -> &Rss {
        &self.config.rss
    }

    /// Changes the RSS settings, with no restart and no frame lost.
    pub fn set_rss(&mut self, rss: &Rss) -> Result<()> {
        self.check_configured()?;
        let rss = resolve::rss(
            rss,
            self.capabilities(),
            &self.rss().key,
            self.config.rx_queues,
        );
        let rss = rss.map_err(|error| error.about(&self.info().name))?;
        let config = self.config.clone().rss(rss);
        self.driver.apply(&config, &self.filters)?;
        self.config = config;
        Ok(())
    }

    /// Turns VLAN stripping on or off for every receive queue.
    pub fn set_vlan_strip(&mut self, strip: bool) -> Result<()> {
        self.check_configured()?;
        if strip
            && !self
                .capabilities()
                .rx_offloads
                .contains(RxOffloads::VLAN_STRIP)
        {
            return Err(
                Error::unsupported("the card cannot strip VLAN tags").about(&self.info().name)
            );
        }
        self.driver.set_vlan_strip(strip)?;
        self.config.rx_offloads.set(RxOffloads::VLAN_STRIP, strip);
        Ok(())
    }

    /// The filters in force.
    pub fn filters(&self) -> &Filters {
        &self.filters
    }

    /// The port's own address.
    pub fn mac_address(&self) -> MacAddress {
        self.filters.address
    }

    /// Replaces the port's own address. The kernel's interface keeps the one it has.
    pub fn set_mac_address(&mut self, address: MacAddress) -> Result<()> {
        self.change_filters(|filters| filters.address = address)
    }

    /// Also takes frames for this address, unicast or multicast.
    pub fn add_address(&mut self, address: MacAddress) -> Result<()> {
        self.change_filters(|filters| _ = filters.addresses.insert(address))
    }

    /// Undoes [`add_address`](Self::add_address).
    pub fn remove_address(&mut self, address: MacAddress) -> Result<()> {
        self.change_filters(|filters| _ = filters.addresses.remove(&address))
    }

    /// Takes frames of this VLAN. Once one is added, the address filters pass no other VLAN.
    /// VLAN 0 stands for untagged frames: see [`Filters::vlans`].
    pub fn add_vlan(&mut self, id: u16) -> Result<()> {
        self.change_filters(|filters| _ = filters.vlans.insert(id))
    }

    /// Undoes [`add_vlan`](Self::add_vlan).
    pub fn remove_vlan(&mut self, id: u16) -> Result<()> {
        self.change_filters(|filters| _ = filters.vlans.remove(&id))
    }

    /// Takes every frame, whatever its address and VLAN.
    pub fn set_promiscuous(&mut self, on: bool) -> Result<()> {
        self.change_filters(|filters| filters.promiscuous = on)
    }

    /// Takes every multicast and broadcast frame, whatever its VLAN.
    pub fn set_all_multicast(&mut self, on: bool) -> Result<()> {
        self.change_filters(|filters| filters.all_multicast = on)
    }

    /// Takes only what flow rules match, and leaves all other traffic with the kernel.
    pub fn set_isolated(&mut self, on: bool) -> Result<()> {
        self.change_filters(|filters| filters.isolated = on)
    }

    /// Makes several changes to the filters in one step.
    pub fn change_filters(&mut self, change: impl FnOnce(&mut Filters)) -> Result<()> {
        self.check_present()?;
        let mut filters = self.filters.clone();
        change(&mut filters);
        resolve::filters(&filters, self.capabilities(), self.filters.address)
            .map_err(|error| error.about(&self.info().name))?;
        self.driver.apply(&self.config, &filters)?;
        self.filters = filters;
        Ok(())
    }
}
