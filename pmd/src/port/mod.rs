//! An open port: the calls of `ethdev`, carried out on the card and on its kernel interface.

mod counters;
mod discovery;
mod monitor;
mod offer;
mod probe;

use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};

use counters::CardCounters;
use monitor::Monitor;
use pollux_ethdev::crypto::{Key, XtsKey};
use pollux_ethdev::driver::{
    Association, AssociationDriver, Claim, Opaque, PortDriver, RuleChange, Rules, RxCounters,
    RxDriver, TxCounters, TxDriver, XtsDriver,
};
use pollux_ethdev::flow::{Age, Count, CounterId, Rule, RuleId};
use pollux_ethdev::pci::PciDevice;
use pollux_ethdev::{
    CardDrops, Error, Event, Filters, Link, Module, Pause, Pool, PortConfig, PortInfo, Result,
    RxConfig, TxConfig, TxOffloads, WallClock,
};
use pollux_mempool::driver::SharedRef;
pub(crate) use probe::Mlx5Driver;
pub use probe::probe;

use crate::device::{Device, Installation, QueueSetup, Signal};
use crate::netdev::{Changes, Listening, Netdev};
use crate::queue::Hairpin;
use crate::steering::Steering;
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
}

impl Mlx5 {
    /// What the port shares with its queues.
    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }

    /// What a queue needs, of a port with these settings.
    ///
    /// # Errors
    /// As [`Port::mtu`](crate::Port::mtu).
    pub fn queue_setup<C>(
        &self,
        port: &PortConfig,
        claim: &Claim<C>,
        numa_node: Option<u32>,
    ) -> Result<QueueSetup<C>> {
        self.device.queue_setup(port, claim, self.mtu()?, numa_node)
    }

    /// Moves the port's event thread to the cores that the calling thread may run on.
    pub fn share_cores_with_event_thread(&self) {
        self.monitor.run_beside(nix::unistd::gettid());
    }

    fn listen(
        &mut self,
        config: &PortConfig,
        filters: &Filters,
        started: bool,
    ) -> Result<Listening> {
        let (info, mut wanted) = (&self.device.info, Listening::default());
        wanted.groups = filters.groups.clone();
        // A virtual function's rules see only the frames that the card's switch sends to it.
        if started && info.virtual_function && config.rx_queues > 0 {
            wanted.promiscuous = filters.promiscuous;
            wanted.all_multicast = filters.all_multicast;
            wanted.addresses = filters.addresses.clone();
            wanted.addresses.insert(filters.address);
            wanted.addresses.remove(&info.mac_address);
        }
        let outcome = self.changes.listen(wanted);
        self.on_interface(outcome)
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

    fn apply(&mut self, config: &PortConfig, filters: &Filters) -> Result<()> {
        steering::check_filters(filters).map_err(|error| error.about(&self.device.info.name))?;
        if self
            .device
            .set_scheduling(config.tx_offloads.contains(TxOffloads::SCHEDULE))?
        {
            self.monitor.nudge();
        }
        let started = self.device.steering().is_started();
        let before = self.listen(config, filters, started)?;
        let outcome = self.device.steering().set_filters(filters, config);
        outcome.inspect_err(|_| _ = self.changes.listen(before))
    }

    fn rx_counters(&self) -> Result<SharedRef<RxCounters>> {
        self.device.context.arena().share(RxCounters::default())
    }

    fn tx_counters(&self) -> Result<SharedRef<TxCounters>> {
        self.device.context.arena().share(TxCounters::default())
    }

    fn rx_queue(
        &mut self,
        port: &PortConfig,
        claim: &Claim<RxCounters>,
        pool: &Pool,
        split: &[(&Pool, usize)],
        config: &RxConfig,
    ) -> Result<Box<dyn RxDriver>> {
        native::rx_queue(
            self.queue_setup(port, claim, config.numa_node)?,
            pool,
            split,
            config,
        )
    }

    fn join_rx_queue(
        &mut self,
        port: &PortConfig,
        claim: &Claim<RxCounters>,
        queue: &mut dyn RxDriver,
        member: u8,
    ) -> Result<()> {
        native::join_rx_queue(self.queue_setup(port, claim, None)?, queue, member)
    }

    fn hairpin_queue(&mut self, index: u16) -> Result<Opaque> {
        Ok(Box::new(Hairpin::new(&self.device, index)?))
    }

    fn link_hairpin(&self, queue: &Opaque) -> Result<Opaque> {
        let foreign = || Error::invalid("the hairpin queue is another driver's");
        Ok(Box::new(
            queue
                .downcast_ref::<Hairpin>()
                .ok_or_else(foreign)?
                .link(&self.device)?,
        ))
    }

    fn tx_queue(
        &mut self,
        port: &PortConfig,
        claim: &Claim<TxCounters>,
        config: &TxConfig,
    ) -> Result<Box<dyn TxDriver>> {
        native::tx_queue(self.queue_setup(port, claim, config.numa_node)?, config)
    }

    fn start(&mut self, config: &PortConfig, filters: &Filters, rules: Rules) -> Result<()> {
        self.listen(config, filters, true)
            .and_then(|_| self.device.steering().start(rules))
            .inspect_err(|_| self.stop())?;
        self.device.signal(Signal::PORT_STOPPED, false);
        if config.rx_queues > 0 && !filters.isolated {
            diagnosis::warn_at_start(&self.pci, &self.device.info, filters.promiscuous);
        }
        Ok(())
    }

    fn stop(&mut self) {
        self.device.signal(Signal::PORT_STOPPED, true);
        self.device.steering().stop();
        if let Err(error) = self.changes.stop_listening() {
            log::warn!("{error}");
        }
    }

    fn set_vlan_strip(&mut self, queue: Option<u16>, strip: bool) -> Result<()> {
        self.device.set_vlan_strip(queue, strip)
    }

    fn set_rx_threshold(&mut self, queue: u16, percent: u8) -> Result<()> {
        self.device
            .rq(queue)
            .map_or(Ok(()), |rq| rq.set_threshold(queue, percent))
    }

    fn validate_flow(&self, config: &PortConfig, rule: &Rule) -> Result<()> {
        self.device
            .steering()
            .check_rule(config, rule, &self.device.caps)
    }

    fn change_flows(&mut self, changes: &[RuleChange]) -> Result<()> {
        let mut steering = self.device.steering();
        let before = steering.next_reading();
        steering.change_rules(changes)?;
        if steering
            .next_reading()
            .is_some_and(|due| before.is_none_or(|it| due < it))
        {
            self.monitor.nudge();
        }
        Ok(())
    }

    fn flow_count(&self, id: RuleId, rule: &Rule) -> Result<Count> {
        self.device.steering().count(id, rule)
    }

    fn flow_age(&self, id: RuleId) -> Result<Age> {
        let age = self.device.steering().age(id)?;
        if age.aged {
            self.monitor.nudge();
        }
        Ok(age)
    }

    fn aged_flows(&self) -> Vec<RuleId> {
        self.device.steering().aged()
    }

    fn add_counter(&mut self, id: CounterId) -> Result<()> {
        self.device.steering().add_counter(id)
    }

    fn counter(&self, id: CounterId) -> Result<Count> {
        self.device.steering().counter(id)
    }

    fn remove_counter(&mut self, id: CounterId) {
        self.device.steering().remove_counter(id);
    }

    fn validate_association(&self, association: &Association) -> Result<()> {
        Steering::check_association(association, &self.device.caps)
    }

    fn add_association(&self, association: &Association) -> Result<Box<dyn AssociationDriver>> {
        self.device.note_mtu(self.mtu()?);
        Ok(Box::new(Installation::new(&self.device, association)?))
    }

    fn xts_key(&self, key: &Key) -> Result<XtsKey> {
        Ok(XtsKey(Arc::new(self.device.backend.xts_dek(key)?)))
    }

    fn xts_queue(&self, units: u32) -> Result<Box<dyn XtsDriver>> {
        Ok(Box::new(native::XtsPackets::new(&self.device, units)?))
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
        self.on_interface(self.netdev.state().and_then(|it| self.netdev.link(&it)))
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
        // Whoever schedules reads the clock first, and so finds the timeline fresh.
        self.device.tend_pacer();
        self.device.backend.clock()
    }

    fn wall_clock(&self) -> Result<WallClock> {
        self.monitor.wall_clock()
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
