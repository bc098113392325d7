//! What a port shares with its queues, which may outlive it.

mod alarm;
mod association;
mod pacer;
mod setup;
mod signal;

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

pub(crate) use alarm::Alarm;
pub(crate) use association::Installation;
pub(crate) use pacer::Pacer;
use pollux_ethdev::driver::Claim;
use pollux_ethdev::{Error, ErrorKind, PortConfig, PortInfo, Result};
pub use setup::QueueSetup;
use signal::Signals;
pub(crate) use signal::{Signal, SignalWord};

use crate::caps::Caps;
use crate::devargs::Devargs;
use crate::hw::{Backend, Context, Wq};
use crate::lock;
use crate::netdev::Interface;
use crate::shared::find_or_make;
use crate::steering::Steering;

type Shared = HashMap<(TypeId, u64), Weak<dyn Any + Send + Sync>>;

/// One port of a card, as its queues see it.
#[derive(Debug)]
pub struct Device {
    /// The open device.
    pub context: Arc<Context>,
    /// How its objects are made.
    pub(crate) backend: Arc<Backend>,
    /// What it can do.
    pub caps: Caps,
    /// The user's device arguments.
    pub devargs: Devargs,
    /// The port's name, number and so on.
    pub info: PortInfo,
    mtu: AtomicU16,
    /// Orders those who write it. One may be waiting for the kernel, so a burst never takes it.
    mtu_writer: Mutex<()>,
    /// The largest MTU that each receive queue can hold.
    rx_mtus: Mutex<BTreeMap<u16, u32>>,
    steering: Mutex<Steering>,
    signals: Mutex<Signals>,
    shared: Mutex<Shared>,
    /// While the port is configured for scheduled sends.
    pacer: Mutex<Option<Arc<Pacer>>>,
}

impl Device {
    /// A stopped port with no queues.
    pub(crate) fn new(
        backend: Arc<Backend>,
        caps: Caps,
        devargs: Devargs,
        info: PortInfo,
    ) -> Arc<Self> {
        Arc::new(Self {
            steering: Mutex::new(Steering::new(
                backend.clone(),
                info.port_number,
                caps.flows,
                &info.capabilities.default_rss_key,
            )),
            context: backend.context.clone(),
            backend,
            caps,
            devargs,
            info,
            mtu: AtomicU16::new(0),
            mtu_writer: Mutex::default(),
            rx_mtus: Mutex::default(),
            signals: Mutex::new(Signals::new()),
            shared: Mutex::default(),
            pacer: Mutex::default(),
        })
    }

    /// The interface's MTU, as last seen. It can change, and the queues are then told.
    pub fn mtu(&self) -> u16 {
        self.mtu.load(Relaxed)
    }

    pub(crate) fn note_mtu(&self, mtu: u16) {
        let _writer = lock(&self.mtu_writer);
        self.change_mtu(mtu);
    }

    /// Notes the MTU that `read` finds, such that it cannot replace a newer one.
    pub(crate) fn read_mtu(&self, read: impl FnOnce() -> Result<Interface>) -> Result<Interface> {
        let _writer = lock(&self.mtu_writer);
        read().inspect(|state| self.change_mtu(state.mtu))
    }

    fn change_mtu(&self, mtu: u16) {
        if self.mtu.swap(mtu, Relaxed) != mtu {
            self.signal(Signal::CHECK, true);
        }
    }

    /// Fails if a receive queue would lose frames that this MTU lets in and the present does not.
    pub(crate) fn check_mtu(&self, mtu: u16) -> Result<()> {
        let raised = mtu > self.mtu();
        match lock(&self.rx_mtus).iter().min_by_key(|(_, most)| **most) {
            Some((index, &most)) if raised && u32::from(mtu) > most => {
                let message = format!(
                    "receive queue {index} holds frames for an MTU of at most {most}; set an MTU of \
                     {mtu} before the queues are set up, or in DPDK while the port is stopped"
                );
                Err(Error::new(ErrorKind::WrongState, message).about(&self.info.name))
            }
            _ => Ok(()),
        }
    }

    /// Checks whether the card has gone.
    ///
    /// # Errors
    /// `Removed` if it has.
    pub fn check_present(&self) -> Result<()> {
        if self.context.is_removed() {
            return Err(Error::removed(&self.info.name));
        }
        Ok(())
    }

    /// The `T` with this key that some queue of the port still holds, or else a new one.
    /// Queues share completion queues and memory regions this way. `make` must not call this.
    pub(crate) fn shared<T: Any + Send + Sync>(
        &self,
        key: u64,
        make: impl FnOnce() -> Result<Arc<T>>,
    ) -> Result<Arc<T>> {
        let (key, make) = ((TypeId::of::<T>(), key), || Ok(make()? as _));
        let any = find_or_make(&mut lock(&self.shared), key, make)?;
        Ok(any.downcast().expect("the key names the type"))
    }

    /// Gathers what a new queue needs.
    pub(crate) fn queue_setup<C>(
        self: &Arc<Self>,
        config: &PortConfig,
        claim: &Claim<C>,
        mtu: u16,
        numa_node: Option<u32>,
    ) -> Result<QueueSetup<C>> {
        self.note_mtu(mtu);
        let word = self.context.arena().share(SignalWord::default())?;
        Ok(QueueSetup {
            device: Arc::clone(self),
            index: claim.index(),
            label: 0,
            counters: claim.counters().clone(),
            signal: lock(&self.signals).subscribe(word),
            simd: config.simd.into_iter().chain(self.devargs.simd).min(),
            config: config.clone(),
            mtu,
            numa_node: numa_node.or(self.info.numa_node),
        })
    }

    pub(crate) fn pacer(&self) -> Option<Arc<Pacer>> {
        lock(&self.pacer).clone()
    }

    /// Starts the pacer or ends it, and says whether it is new.
    pub(crate) fn set_scheduling(&self, on: bool) -> Result<bool> {
        let mut pacer = lock(&self.pacer);
        let is_new = on && pacer.is_none();
        if is_new {
            *pacer = Some(Arc::new(Pacer::new(
                &self.backend,
                &self.caps,
                &self.devargs,
            )?));
        }
        pacer.take_if(|_| !on);
        Ok(is_new)
    }

    /// Keeps scheduled sends on time, and says when that is next due.
    pub(crate) fn tend_pacer(&self) -> Option<Duration> {
        let due = self.pacer().filter(|_| !self.context.is_removed())?.tend();
        let give_up = |error: &Error| {
            log::error!("{}: {error}", self.info.name);
            _ = self.set_scheduling(false);
        };
        due.inspect_err(give_up).ok()
    }

    /// The RQ of a receive queue.
    pub(crate) fn rq(&self, index: u16) -> Option<Arc<Wq>> {
        self.steering()
            .rqs()
            .find(|it| it.0 == index)
            .map(|it| it.1.clone())
    }

    /// Has a queue that another port made hear this one's news too.
    pub(crate) fn add_signal(&self, signal: &Arc<Signal>) {
        lock(&self.signals).add(signal);
    }

    /// Sets or clears bits of every queue's signal.
    pub(crate) fn signal(&self, bits: u32, on: bool) {
        lock(&self.signals).set(bits, on);
    }

    pub(crate) fn steering(&self) -> MutexGuard<'_, Steering> {
        lock(&self.steering)
    }

    /// Turns stripping on or off for one receive queue, or for all or none of them.
    pub(crate) fn set_vlan_strip(&self, queue: Option<u16>, strip: bool) -> Result<()> {
        let (steering, mut changed) = (self.steering(), Vec::new());
        let mut chosen = (steering.rqs()).filter(|(index, _)| queue.is_none_or(|it| it == *index));
        let outcome = chosen.try_for_each(|(_, rq)| {
            changed.push((rq, rq.wants_vlan_strip()));
            rq.set_vlan_strip(strip)
        });
        if outcome.is_err() {
            for (rq, before) in changed {
                _ = rq.set_vlan_strip(before);
            }
        }
        outcome
    }
}

/// A receive queue's place in the port's steering.
///
/// A started port holds the [`Wq`] until it is replaced or the port stops, so reset the queue
/// before dropping this.
#[derive(Debug)]
pub(crate) struct RxAttachment {
    device: Arc<Device>,
    index: u16,
}

impl RxAttachment {
    pub fn new(device: Arc<Device>, index: u16) -> Self {
        Self { device, index }
    }

    /// Steers the queue's traffic to an RQ that is ready, and holds frames for an MTU of at most
    /// `mtu`. It has the last one's VLAN stripping and threshold. On failure that one stays.
    pub fn steer_to(&self, rq: &Arc<Wq>, mtu: u32) -> Result<()> {
        let mut steering = self.device.steering();
        if let Some((_, last)) = steering.rqs().find(|(index, _)| *index == self.index) {
            rq.set_vlan_strip(last.wants_vlan_strip())?;
            rq.set_threshold(self.index, last.threshold())?;
        }
        steering.attach(self.index, rq)?;
        drop(steering);
        lock(&self.device.rx_mtus).insert(self.index, mtu);
        Ok(())
    }
}

impl Drop for RxAttachment {
    fn drop(&mut self) {
        let Self { device, index } = self;
        if !device.context.is_inherited() && lock(&device.rx_mtus).remove(index).is_some() {
            let mut steering = device.steering();
            if device.context.is_removed() {
                // The RQ has the queue's buffers now, and can be destroyed only after the flows.
                steering.stop();
            }
            steering.detach(*index);
        }
    }
}
