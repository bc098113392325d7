//! Which frames a port takes, and which queue gets them. All of it can change while running.

use std::net::IpAddr;

use super::{Port, resolve};
use crate::driver::PortDriver;
use crate::{Error, Filters, MacAddress, Result, Rss, RxOffloads};

impl<D: PortDriver + ?Sized> Port<D> {
    /// The RSS settings in force, with their key and table filled in.
    pub fn rss(&self) -> &Rss {
        &self.config.rss
    }

    /// Changes the RSS settings, with no restart and no frame lost.
    ///
    /// # Errors
    /// `WrongState` before the port is configured. `InvalidInput` for a key of the wrong length, or
    /// a table that is too long or names no queue of the port. `Unsupported` for what the card
    /// cannot hash.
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
    ///
    /// # Errors
    /// `WrongState` before the port is configured. `Unsupported` if the card cannot strip tags.
    pub fn set_vlan_strip(&mut self, strip: bool) -> Result<()> {
        self.check_vlan_strip(strip)?;
        self.driver.set_vlan_strip(None, strip)?;
        self.config.rx_offloads.set(RxOffloads::VLAN_STRIP, strip);
        Ok(())
    }

    /// Turns VLAN stripping on or off for one receive queue, until it is dropped or
    /// [`set_vlan_strip`](Self::set_vlan_strip) sets them all.
    ///
    /// # Errors
    /// As that, and `InvalidInput` if the queue is not set up.
    pub fn set_queue_vlan_strip(&mut self, queue: u16, strip: bool) -> Result<()> {
        self.check_vlan_strip(strip)?;
        if !self.rx.claimed().any(|index| index == queue) {
            return Err(self.invalid(format!(
                "receive queue {queue} is not set up; set it up first"
            )));
        }
        self.driver.set_vlan_strip(Some(queue), strip)
    }

    fn check_vlan_strip(&self, strip: bool) -> Result<()> {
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
    ///
    /// # Errors
    /// As [`change_filters`](Self::change_filters).
    pub fn set_mac_address(&mut self, address: MacAddress) -> Result<()> {
        self.change_filters(|filters| filters.address = address)
    }

    /// Also takes frames for this address, unicast or multicast.
    ///
    /// # Errors
    /// As [`change_filters`](Self::change_filters).
    pub fn add_address(&mut self, address: MacAddress) -> Result<()> {
        self.change_filters(|filters| _ = filters.addresses.insert(address))
    }

    /// Undoes [`add_address`](Self::add_address).
    ///
    /// # Errors
    /// As [`change_filters`](Self::change_filters).
    pub fn remove_address(&mut self, address: MacAddress) -> Result<()> {
        self.change_filters(|filters| _ = filters.addresses.remove(&address))
    }

    /// Joins an IP multicast group, until it is left or the port closes. To join again does nothing.
    ///
    /// The port takes the group's UDP, and the kernel tells the network by IGMP or MLD. Groups
    /// that share an Ethernet address come and go independently. An isolated port only tells the
    /// network, and takes what its flow rules match.
    ///
    /// The kernel must get the routers' queries, or the membership lapses. So while the port is in
    /// an IPv6 group, it takes no IPv6 multicast but UDP and neighbour solicitations. Addresses
    /// and rules that you add should not match queries either.
    ///
    /// ```
    /// # fn subscribe(port: &mut pollux_ethdev::Port) -> pollux_ethdev::Result<()> {
    /// use std::net::IpAddr;
    ///
    /// port.join([239, 1, 2, 3])?;
    /// // Many at once are quicker.
    /// let feeds = (0..100).map(|feed| IpAddr::from([239, 1, 3, feed]));
    /// port.change_filters(|filters| filters.groups.extend(feeds))?;
    /// port.leave([239, 1, 2, 3])
    /// # }
    /// ```
    ///
    /// # Errors
    /// `InvalidInput` if it is no multicast address. `Exhausted` beyond
    /// [`max_groups`](crate::Capabilities::max_groups). `Unsupported` if the port is promiscuous or
    /// takes all multicast, and so would take the queries.
    pub fn join(&mut self, group: impl Into<IpAddr>) -> Result<()> {
        self.change_filters(|filters| _ = filters.groups.insert(group.into()))
    }

    /// Undoes [`join`](Self::join), if the port is in that group.
    ///
    /// # Errors
    /// As [`change_filters`](Self::change_filters).
    pub fn leave(&mut self, group: impl Into<IpAddr>) -> Result<()> {
        self.change_filters(|filters| _ = filters.groups.remove(&group.into()))
    }

    /// Takes frames of this VLAN. Once one is added, the address filters pass no other VLAN.
    /// VLAN 0 stands for untagged frames: see [`Filters::vlans`].
    ///
    /// # Errors
    /// As [`change_filters`](Self::change_filters).
    pub fn add_vlan(&mut self, id: u16) -> Result<()> {
        self.change_filters(|filters| _ = filters.vlans.insert(id))
    }

    /// Undoes [`add_vlan`](Self::add_vlan).
    ///
    /// # Errors
    /// As [`change_filters`](Self::change_filters).
    pub fn remove_vlan(&mut self, id: u16) -> Result<()> {
        self.change_filters(|filters| _ = filters.vlans.remove(&id))
    }

    /// Takes every frame, whatever its address and VLAN.
    ///
    /// # Errors
    /// As [`change_filters`](Self::change_filters).
    pub fn set_promiscuous(&mut self, on: bool) -> Result<()> {
        self.change_filters(|filters| filters.promiscuous = on)
    }

    /// Takes every multicast and broadcast frame, whatever its VLAN.
    ///
    /// # Errors
    /// As [`change_filters`](Self::change_filters).
    pub fn set_all_multicast(&mut self, on: bool) -> Result<()> {
        self.change_filters(|filters| filters.all_multicast = on)
    }

    /// Takes only what flow rules match, and leaves all other traffic with the kernel.
    ///
    /// # Errors
    /// As [`change_filters`](Self::change_filters).
    pub fn set_isolated(&mut self, on: bool) -> Result<()> {
        self.change_filters(|filters| filters.isolated = on)
    }

    /// Makes several changes to the filters in one step.
    ///
    /// # Errors
    /// `InvalidInput` for an own address that is not unicast, a group that is not multicast, or a
    /// VLAN id above 4095. `Exhausted` for more than the [capabilities](crate::Capabilities) allow.
    /// `Unsupported` for groups beside a mode that takes their [queries](Self::join).
    /// `PermissionDenied` on a started virtual function, without `CAP_NET_ADMIN`.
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
