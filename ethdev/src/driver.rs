//! What a driver implements. Applications need none of this, and it may change in any release.
//!
//! [`Port`](crate::Port) checks arguments against the capabilities and keeps the life cycle, so a
//! driver sees only valid calls. It owns the settings, and lends them to each call that needs them.
//! A call that fails must leave things as they were.

use std::any::Any;
use std::os::fd::BorrowedFd;

use pollux_mempool::driver::SharedRef;

pub use crate::crypto::association::{
    Association, AssociationDriver, Epoch, IdLease, Transform, verdict,
};
pub use crate::crypto::xts::XtsDriver;
use crate::crypto::{Key, XtsKey};
pub use crate::devargs::Arguments;
use crate::flow::{Age, Count, CounterId, Rule, RuleId};
use crate::pci::PciDevice;
pub use crate::slots::Claim;
pub use crate::stats::{Counter, RxCounters, TxCounters};
pub use crate::wall_clock::ClockServo;
use crate::{
    Burst, CardDrops, Event, Filters, Link, Module, Pause, Pool, PortConfig, PortInfo, QueueInfo,
    Result, RxConfig, TxConfig, WallClock,
};

/// Which ports of a device to open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Selection<'a> {
    /// Every physical port.
    All,
    /// The first of them.
    First,
    /// The one with this interface.
    Interface(&'a str),
}

/// A driver for a family of cards.
pub trait Driver: Send + Sync {
    /// The driver's name.
    fn name(&self) -> &'static str;
    /// The product name for a PCI id, if this driver serves it.
    fn model(&self, vendor_id: u16, device_id: u16) -> Option<&'static str>;
    /// Opens ports.
    fn probe(
        &self,
        device: &PciDevice,
        ports: Selection,
        arguments: &Arguments,
    ) -> Result<Vec<Box<dyn PortDriver>>>;
}

/// A rule that is added, removed or replaced. Here and below, shared RSS is spelt out.
#[derive(Debug, Clone, Copy)]
pub struct RuleChange<'a> {
    /// Its name.
    pub id: RuleId,
    /// What it has been.
    pub old: Option<&'a Rule>,
    /// What it is to be. A replacement differs only in its RSS.
    pub new: Option<&'a Rule>,
}

/// Something that only its driver looks into.
pub type Opaque = Box<dyn Any + Send + Sync>;

/// All of a port's rules.
pub type Rules<'a> = &'a mut dyn Iterator<Item = (RuleId, Rule)>;

/// One open port. Dropping it closes the port.
pub trait PortDriver: Send + Sync {
    /// What the port is.
    fn info(&self) -> &PortInfo;
    /// Whether the card has gone.
    fn is_removed(&self) -> bool;
    /// Follows these settings, but for their MTU, at once if the port is started. While it has
    /// queues, only the RSS and the filters differ from the last.
    fn apply(&mut self, config: &PortConfig, filters: &Filters) -> Result<()>;
    /// New counters for a receive queue, wherever its bursts can reach them.
    fn rx_counters(&self) -> Result<SharedRef<RxCounters>>;
    /// The same for a transmit queue.
    fn tx_counters(&self) -> Result<SharedRef<TxCounters>>;
    /// Makes a receive queue. With a split, `pool` is its first part's.
    fn rx_queue(
        &mut self,
        port: &PortConfig,
        claim: &Claim<RxCounters>,
        pool: &Pool,
        split: &[(&Pool, usize)],
        config: &RxConfig,
    ) -> Result<Box<dyn RxDriver>>;
    /// Has a shared queue take the frames of that claim too, which its packets then report as `member`.
    fn join_rx_queue(
        &mut self,
        port: &PortConfig,
        claim: &Claim<RxCounters>,
        queue: &mut dyn RxDriver,
        member: u8,
    ) -> Result<()>;
    /// Makes a hairpin queue.
    fn hairpin_queue(&mut self, index: u16) -> Result<Opaque>;
    /// Sends the frames of one, which may be of any port, for as long as the result is kept.
    fn link_hairpin(&self, queue: &Opaque) -> Result<Opaque>;
    /// Makes a transmit queue.
    fn tx_queue(
        &mut self,
        port: &PortConfig,
        claim: &Claim<TxCounters>,
        config: &TxConfig,
    ) -> Result<Box<dyn TxDriver>>;
    /// Starts taking traffic. It fails if that would lead to a receive queue that does not exist.
    fn start(&mut self, config: &PortConfig, filters: &Filters, rules: Rules) -> Result<()>;
    /// Gives the traffic back to the kernel.
    fn stop(&mut self);

    /// Turns VLAN stripping on or off for a queue that exists, or for every queue.
    fn set_vlan_strip(&mut self, queue: Option<u16>, strip: bool) -> Result<()>;
    /// Asks for one event when under this percentage of a queue's ring is left, or with 0 for none.
    fn set_rx_threshold(&mut self, queue: u16, percent: u8) -> Result<()>;
    /// Says whether the card can follow a rule.
    fn validate_flow(&self, config: &PortConfig, rule: &Rule) -> Result<()>;
    /// Makes all of these changes to valid rules or none, at once if the port is started.
    fn change_flows(&mut self, changes: &[RuleChange]) -> Result<()>;
    /// Reads the counter of a counted rule.
    fn flow_count(&self, id: RuleId, rule: &Rule) -> Result<Count>;
    /// Tells of a rule that has a timeout.
    fn flow_age(&self, id: RuleId) -> Result<Age>;
    /// The rules that have aged, oldest first.
    fn aged_flows(&self) -> Vec<RuleId>;
    /// Makes a shared counter.
    fn add_counter(&mut self, id: CounterId) -> Result<()>;
    /// Reads one that exists.
    fn counter(&self, id: CounterId) -> Result<Count>;
    /// Removes one that no rule uses.
    fn remove_counter(&mut self, id: CounterId);

    /// Says whether the card can follow an association, for which the port has the offload.
    fn validate_association(&self, association: &Association) -> Result<()>;
    /// Adds a valid one.
    fn add_association(&self, association: &Association) -> Result<Box<dyn AssociationDriver>>;
    /// Gives the card a key for AES-XTS.
    fn xts_key(&self, key: &Key) -> Result<XtsKey>;
    /// Makes a queue for that.
    fn xts_queue(&self, units: u32) -> Result<Box<dyn XtsDriver>>;

    /// The interface's MTU.
    fn mtu(&self) -> Result<u16>;
    /// Sets it.
    fn set_mtu(&mut self, mtu: u16) -> Result<()>;
    /// The state of the link.
    fn link(&self) -> Result<Link>;
    /// Brings the interface up or down.
    fn set_link_up(&mut self, up: bool) -> Result<()>;
    /// The flow-control settings.
    fn pause(&self) -> Result<Pause>;
    /// Sets them.
    fn set_pause(&mut self, pause: Pause) -> Result<()>;
    /// Describes the plug-in module.
    fn module(&self) -> Result<Module>;
    /// Fills `data` from the module's EEPROM.
    fn read_module(&self, offset: u32, data: &mut [u8]) -> Result<()>;
    /// The card's clock.
    fn clock(&self) -> Result<u64>;
    /// A handle that a [`ClockServo`] keeps right for as long as the port is open.
    fn wall_clock(&self) -> Result<WallClock>;
    /// The oldest event not yet taken.
    fn next_event(&self) -> Option<Event>;
    /// A descriptor that is readable while an event waits.
    fn event_fd(&self) -> BorrowedFd<'_>;

    /// What the card dropped since the last reset.
    fn drops(&self) -> CardDrops;
    /// The `ring_empty` of [`drops`](Self::drops), without the cost of reading the rest.
    fn ring_empty_drops(&self) -> u64;
    /// The card's own counters since the last reset, always the same names in the same order.
    fn card_counters(&self) -> Vec<(String, u64)>;
    /// Makes the card's counters read zero.
    fn reset_counters(&self);
}

/// What every queue does. [`RxQueue`](crate::RxQueue) and [`TxQueue`](crate::TxQueue) give the
/// meaning of each call, here and below.
pub trait QueueDriver: Send {
    /// Stops the queue.
    fn stop(&mut self) -> Result<()>;
    /// Starts it again.
    fn start(&mut self) -> Result<()>;
    /// Describes it.
    fn info(&self) -> QueueInfo;
}

/// What a receive queue does, whatever its buffers are.
pub trait RxControl: QueueDriver {
    /// Counts the packets that wait.
    fn pending(&mut self) -> usize;
    /// Asks for an interrupt, unless packets wait.
    fn arm(&mut self) -> Result<bool>;
    /// Consumes the interrupts that have come, if any.
    fn acknowledge(&mut self);
    /// The byte that the next frame changes.
    fn wake_address(&mut self) -> Option<crate::WakeAddress>;
    /// The descriptor that interrupts make readable.
    fn interrupt_fd(&self) -> Option<BorrowedFd<'_>>;
}

/// What a transmit queue does, whatever its buffers are.
pub trait TxControl: QueueDriver {
    /// Frees sent buffers.
    fn reclaim(&mut self) -> usize;
    /// Counts the buffers that the queue holds.
    fn in_flight(&self) -> usize;
    /// Changes the rate limit, which is in kilobits a second.
    fn set_rate_limit(&mut self, kbps: Option<u32>) -> Result<()>;
}

/// A receive queue that fills bursts.
pub trait RxDriver: RxControl + Any {
    /// Appends packets.
    fn receive(&mut self, burst: &mut Burst) -> usize;
}

/// A transmit queue that empties bursts.
pub trait TxDriver: TxControl {
    /// Takes packets from the front.
    fn send(&mut self, burst: &mut Burst) -> usize;
    /// Takes packets from the front, to leave at a time.
    fn send_at(&mut self, time: u64, burst: &mut Burst) -> Result<usize>;
    /// Copies a frame into the ring, and returns its number.
    fn send_now(&mut self, frame: &[u8]) -> Result<u64>;
    /// Counts the packets that a low-latency queue has posted.
    fn posted(&self) -> u64;
    /// Says what became of one of those.
    fn departure(&self, number: u64) -> crate::Departure;
}
