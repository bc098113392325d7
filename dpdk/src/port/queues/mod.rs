//! The queues that an application has set up, and what is the same for both directions.

mod hairpin;
mod receive;
mod shared;
mod transmit;

use std::collections::BTreeMap;
use std::ffi::c_void;

use dpdk_sys::*;
use pollux_ethdev::driver::QueueDriver;
use pollux_ethdev::{Error, ErrorKind, QueueInfo, Result};

pub use hairpin::{Hairpins, bind_hairpins};
pub use receive::Receive;
pub use transmit::Transmit;

use super::Adapter;
use crate::boundary::copy_text;
use crate::burst::{QueueSlot, Watched};

pub type Table<D> = BTreeMap<u16, QueueEntry<D>>;

/// The settings of a queue in one direction.
pub trait Direction: Copy + 'static {
    type Queue: Watched + QueueDriver;
    type Claim;
    const NAME: &str;
    const SENDS: bool = Self::Queue::SENDS;

    fn table(adapter: &mut Adapter) -> &mut Table<Self>;
    /// DPDK's table of slots, and its table of states.
    fn entries(data: &mut rte_eth_dev_data) -> (*mut *mut c_void, &mut [u8]);
    fn is_deferred(&self) -> bool;
    fn create(&self, adapter: &mut Adapter, index: u16) -> Result<(Self::Queue, Self::Claim)>;

    // A shared queue has these four in its own way.

    fn slot(&self, adapter: &Adapter, index: u16) -> Result<&'static QueueSlot<Self::Queue>> {
        QueueSlot::of(adapter.data().port_id, index)
    }

    fn bring_up(&self, adapter: &mut Adapter, index: u16, running: bool) -> Result<()> {
        adapter.fill_slot::<Self>(index, running)
    }

    fn set_running(
        &self,
        queue: &mut Self::Queue,
        _place: (u16, u16),
        running: bool,
    ) -> Result<()> {
        set_running(queue, running)
    }

    fn take_down(&self, held: &mut Option<Self::Queue>, _place: (u16, u16)) {
        *held = None;
    }
}

pub struct QueueEntry<D: Direction> {
    pub(super) settings: D,
    slot: &'static QueueSlot<D::Queue>,
    /// While the port is started. Any thread may ask for the description during a burst.
    made: Option<(QueueInfo, D::Claim)>,
}

impl<D: Direction> QueueEntry<D> {
    fn descriptors(&self, asked: u32) -> u16 {
        let made = self.made.as_ref().map(|(info, _)| info.descriptors);
        let count = made.unwrap_or(asked.next_power_of_two());
        count.try_into().unwrap_or(u16::MAX)
    }
}

fn set_running(queue: &mut impl QueueDriver, running: bool) -> Result<()> {
    if running { queue.start() } else { queue.stop() }
}

/// `SOCKET_ID_ANY` leaves the choice to the driver.
fn numa_node(socket: u32) -> Option<u32> {
    (socket != u32::MAX).then_some(socket)
}

impl Adapter {
    fn add_queue<D: Direction>(&mut self, index: u16, settings: D) -> Result<()> {
        let (slot, made) = (settings.slot(self, index)?, None);
        slot.list_as(self.data().port_id, index)?;
        self.show_slot::<D>(index, slot);
        self.note_state::<D>(index, false);
        D::table(self).insert(
            index,
            QueueEntry {
                settings,
                slot,
                made,
            },
        );
        Ok(())
    }

    fn show_slot<D: Direction>(&mut self, index: u16, slot: &'static QueueSlot<D::Queue>) {
        let (slots, _) = D::entries(self.data_mut());
        // SAFETY: DPDK has checked the index, and forgets the entry when it releases the queue.
        unsafe { *slots.add(index.into()) = std::ptr::from_ref(slot).cast_mut().cast() };
    }

    pub fn release_queue<D: Direction>(&mut self, index: u16) -> Result<()> {
        self.hairpins.forget(D::SENDS, index);
        D::table(self).remove(&index);
        Ok(())
    }

    fn entry<D: Direction>(&mut self, index: u16) -> Result<&mut QueueEntry<D>> {
        let missing = || Error::invalid(format!("{} queue {index} is not set up", D::NAME));
        D::table(self).get_mut(&index).ok_or_else(missing)
    }

    /// Runs `call` on a queue of a started port, between its bursts.
    pub fn on_running<D: Direction, T>(
        &mut self,
        index: u16,
        call: impl FnOnce(&mut D::Queue) -> Result<T>,
    ) -> Result<T> {
        let stopped = || Error::new(ErrorKind::WrongState, "start the port first");
        let entry = self.entry::<D>(index)?;
        let slot = entry
            .made
            .as_ref()
            .map(|_| entry.slot)
            .ok_or_else(stopped)?;
        slot.control(|queue| call(queue.as_mut().ok_or_else(stopped)?))?
    }

    pub(super) fn create_queues<D: Direction>(&mut self) -> Result<()> {
        let all = D::table(self)
            .iter()
            .map(|(&index, entry)| (index, !entry.settings.is_deferred()));
        Vec::from_iter(all)
            .into_iter()
            .try_for_each(|(index, running)| self.create_queue::<D>(index, running))
    }

    fn create_queue<D: Direction>(&mut self, index: u16, running: bool) -> Result<()> {
        let about = |error: Error| error.about(format_args!("{} queue {index}", D::NAME));
        let settings = self.entry::<D>(index)?.settings;
        settings.bring_up(self, index, running).map_err(about)?;
        self.note_state::<D>(index, running);
        Ok(())
    }

    fn fill_slot<D: Direction>(&mut self, index: u16, running: bool) -> Result<()> {
        let settings = self.entry::<D>(index)?.settings;
        let (mut queue, claim) = settings.create(self, index)?;
        let entry = self.entry::<D>(index)?;
        entry.made = Some((queue.info(), claim));
        set_running(&mut queue, running)?;
        entry.slot.control(|held| *held = Some(queue))
    }

    /// Makes new queues in place of those in whose bursts a secondary process has died.
    pub(super) fn replace_torn<D: Direction>(&mut self) -> Result<()> {
        let torn = D::table(self)
            .iter()
            .filter(|it| it.1.made.is_some() && it.1.slot.is_torn());
        for index in Vec::from_iter(torn.map(|it| *it.0)) {
            log::warn!(
                "a secondary process ended in a burst on {} queue {index} of {}; the queue is made anew, \
                 and the mbufs that it held are lost to their pools",
                D::NAME,
                self.port.info().name
            );
            let entry = self.entry::<D>(index)?;
            entry.slot.control(|_| ())?;
            entry.made = None;
            let running =
                D::entries(self.data_mut()).1[usize::from(index)] == RTE_ETH_QUEUE_STATE_STARTED;
            self.create_queue::<D>(index, running)?;
        }
        Ok(())
    }

    /// For a secondary process, whose burst has met what only this one can put right.
    pub(super) fn mend<D: Direction>(&mut self, index: u16) -> Result<()> {
        self.on_running::<D, _>(index, |queue| {
            queue.mend();
            Ok(())
        })
    }

    pub(super) fn gauge<D: Direction>(&mut self, index: u16) -> Result<Option<[usize; 2]>> {
        Ok(self.entry::<D>(index)?.slot.gauge())
    }

    /// A queue whose burst does not end is left as it is.
    pub(super) fn destroy_queues<D: Direction>(&mut self) -> Result<()> {
        let port = self.data().port_id;
        for (&index, entry) in D::table(self) {
            entry
                .slot
                .control(|held| entry.settings.take_down(held, (port, index)))?;
            entry.made = None;
        }
        D::entries(self.data_mut())
            .1
            .fill(RTE_ETH_QUEUE_STATE_STOPPED);
        self.note_hairpins::<D>();
        Ok(())
    }

    pub fn set_queue_running<D: Direction>(&mut self, index: u16, running: bool) -> Result<()> {
        if !running && self.entry::<D>(index)?.made.is_none() {
            return Ok(());
        }
        let (place, settings) = (
            (self.data().port_id, index),
            self.entry::<D>(index)?.settings,
        );
        self.on_running::<D, _>(index, |queue| settings.set_running(queue, place, running))?;
        self.note_state::<D>(index, running);
        Ok(())
    }

    fn note_state<D: Direction>(&mut self, index: u16, running: bool) {
        D::entries(self.data_mut()).1[usize::from(index)] = match running {
            true => RTE_ETH_QUEUE_STATE_STARTED,
            false => RTE_ETH_QUEUE_STATE_STOPPED,
        };
    }

    pub fn describe_burst<D: Direction>(
        &mut self,
        index: u16,
        out: &mut rte_eth_burst_mode,
    ) -> Result<()> {
        let made = self.entry::<D>(index)?.made.as_ref();
        let path = made.map_or("chosen when the port starts", |(info, _)| &info.path);
        copy_text(path, &mut out.info);
        out.flags = RTE_ETH_BURST_FLAG_PER_QUEUE;
        Ok(())
    }
}
