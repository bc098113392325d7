//! An open port: the calls of `ethdev`, carried out on the card and on its kernel interface.

mod counters;
mod monitor;
mod offer;
mod probe;

use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};

use counters::CardCounters;
use monitor::Monitor;
use pollux_ethdev::driver::{Claim, PortDriver, RxCounters, RxDriver, TxCounters, TxDriver};
use pollux_ethdev::flow::{Count, Layers, Rule, RuleId};
use pollux_ethdev::pci::PciDevice;
use pollux_ethdev::{
    CardDrops, Error, Event, Filters, Link, Module, Pause, Pool, PortConfig, PortInfo, Result, Rss,
    RxConfig, TxConfig,
};
pub(crate) use probe::Mlx5Driver;
pub use probe::probe;

use crate::device::{Device, QueueSetup, Signal};
use crate::netdev::{Changes, Listening, Netdev};
use crate::{diagnosis, lock, native, steering};

/// One open port of a ConnectX card.
#[derive(Debug)]
pub struct Mlx5 {
    monitor: Monitor,
    pci: PciDevice,
    changes: Changes,
    device: Arc<Device>,
    netdev: Netdev,
    counters: Arc<Mutex<CardCounters>>,
    filters: Filters,
}

impl Mlx5 {
    /// What the port shares with its queues.
    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }

    /// What a receive queue over an adapter's own buffers needs.
    pub fn rx_setup(
        &self,
        claim: &Claim<RxCounters>,
        config: &RxConfig,
    ) -> Result<QueueSetup<RxCounters>> {
        self.setup(claim.index(), claim.counters().clone(), config.numa_node)
    }

    /// What a transmit queue over an adapter's own buffers needs.
    pub fn tx_setup(
        &self,
        claim: &Claim<TxCounters>,
        config: &TxConfig,
    ) -> Result<QueueSetup<TxCounters>> {
        self.setup(claim.index(), claim.counters().clone(), config.numa_node)
    }

    fn setup<C>(&self, index: u16, counters: Arc<C>, node: Option<u32>) -> Result<QueueSetup<C>> {
        Ok(self.device.queue_setup(index, counters, self.mtu()?, node))
    }

    /// A virtual function's rules see only the frames that the card's switch sends to it.
    fn listen(&mut self, filters: Option<&Filters>) -> Result<()> {
        let info = &self.device.info;
        let mut wanted = Listening::default();
        let receives = self.device.config().rx_queues > 0;
        if let Some(filters) = filters.filter(|_| info.virtual_function && receives) {
            wanted.promiscuous = filters.promiscuous;
            wanted.all_multicast = filters.all_multicast;
            wanted.addresses = filters.addresses.clone();
            wanted.addresses.insert(filters.address);
            wanted.addresses.remove(&info.mac_address);
        }
        self.changes.listen(&wanted)
    }

    /// An interface that has gone with its card fails in its own words, which would mislead.
    fn on_interface<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| match self.device.context.check_removed() {
            true => Error::removed(&self.device.info.name),
            false => error,
        })
    }
}

impl PortDriver for Mlx5 {
    fn info(&self) -> &PortInfo {
        &self.device.info
    }

    fn is_removed(&self) -> bool {
        self.device.context.is_removed()
    }

    fn configure(&mut self, config: &PortConfig) -> Result<()> {
        let before = self.device.config();
        self.device.configure(config, &self.filters)?;
        config
            .mtu
            .map_or(Ok(()), |mtu| self.set_mtu(mtu))
            .or_else(|error| {
                self.device.configure(&before, &self.filters)?;
                Err(error)
            })
    }

    fn rx_queue(
        &mut self,
        index: u16,
        counters: Arc<RxCounters>,
        pool: &Pool,
        config: &RxConfig,
    ) -> Result<Box<dyn RxDriver>> {
        native::rx_queue(self.setup(index, counters, config.numa_node)?, pool, config)
    }

    fn tx_queue(
        &mut self,
        index: u16,
        counters: Arc<TxCounters>,
        config: &TxConfig,
    ) -> Result<Box<dyn TxDriver>> {
        native::tx_queue(self.setup(index, counters, config.numa_node)?, config)
    }

    fn start(&mut self) -> Result<()> {
        self.listen(Some(&self.filters.clone()))
            .and_then(|()| self.device.steering().start())
            .inspect_err(|_| self.stop())?;
        self.device.signal(Signal::PORT_STOPPED, false);
        if self.device.config().rx_queues > 0 && !self.filters.isolated {
            diagnosis::warn_at_start(&self.pci, &self.device.info, self.filters.promiscuous);
        }
        Ok(())
    }

    fn stop(&mut self) {
        self.device.signal(Signal::PORT_STOPPED, true);
        self.device.steering().stop();
        if let Err(error) = self.listen(None) {
            log::warn!("{error}");
        }
    }

    fn steer(&mut self, filters: &Filters, rss: &Rss) -> Result<()> {
        let started = self.device.steering().is_started();
        let config = self.device.config().rss(rss.clone());
        self.listen(started.then_some(filters))
            .and_then(|()| self.device.configure(&config, filters))
            .inspect_err(|_| _ = self.listen(started.then_some(&self.filters.clone())))?;
        self.filters = filters.clone();
        Ok(())
    }

    fn set_vlan_strip(&mut self, strip: bool) -> Result<()> {
        self.device.set_vlan_strip(strip)
    }

    fn validate_flow(&self, rule: &Rule, layers: &Layers) -> Result<()> {
        steering::validate(rule, layers, &self.device.caps)?;
        self.device.steering().check_rule(rule, layers)
    }

    fn add_flow(&mut self, id: RuleId, rule: &Rule, layers: &Layers) -> Result<()> {
        let key = &self.device.info.capabilities.default_rss_key;
        self.device.steering().add_rule(id, rule, layers, key)
    }

    fn remove_flow(&mut self, id: RuleId) -> Result<()> {
        self.device.steering().remove_rule(id)
    }

    fn flow_count(&self, id: RuleId) -> Result<Count> {
        self.device.steering().count(id)
    }

    fn mtu(&self) -> Result<u16> {
        Ok(self.on_interface(self.netdev.state())?.mtu)
    }

    fn set_mtu(&mut self, mtu: u16) -> Result<()> {
        self.device.check_mtu(mtu)?;
        let outcome = self.changes.set_mtu(mtu);
        self.on_interface(outcome)?;
        self.device.note_mtu(mtu);
        Ok(())
    }

    fn link(&self) -> Result<Link> {
        self.on_interface(self.netdev.link())
    }

    fn set_link_up(&mut self, up: bool) -> Result<()> {
        let outcome = self.changes.set_up(up);
        self.on_interface(outcome)
    }

    fn pause(&self) -> Result<Pause> {
        self.on_interface(self.netdev.pause())
    }

    fn set_pause(&mut self, pause: Pause) -> Result<()> {
        let outcome = self.changes.set_pause(pause);
        self.on_interface(outcome)
    }

    fn module(&self) -> Result<Module> {
        self.on_interface(self.netdev.module())
    }

    fn read_module(&self, offset: u32, data: &mut [u8]) -> Result<()> {
        self.on_interface(self.netdev.read_module(offset, data))
    }

    fn clock(&self) -> Result<u64> {
        self.device.context.clock()
    }

    fn next_event(&self) -> Option<Event> {
        self.monitor.next_event()
    }

    fn event_fd(&self) -> BorrowedFd<'_> {
        self.monitor.event_fd()
    }

    fn drops(&self) -> CardDrops {
        lock(&self.counters).drops()
    }

    fn ring_empty_drops(&self) -> u64 {
        lock(&self.counters).ring_empty()
    }

    fn card_counters(&self) -> Vec<(String, u64)> {
        lock(&self.counters).all()
    }

    fn reset_counters(&self) {
        lock(&self.counters).reset();
    }
}

impl Drop for Mlx5 {
    fn drop(&mut self) {
        // In a forked child, another thread may have held one of the locks.
        if !self.device.context.is_inherited() {
            self.stop();
        }
    }
}
