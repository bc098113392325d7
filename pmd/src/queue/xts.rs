//! A queue for AES-XTS, whatever its buffers are: the order of its work, and its recovery.

use std::sync::Arc;

use pollux_ethdev::Result;
use pollux_ethdev::crypto::Refusal;

use crate::datapath::tx::XtsRing;
use crate::datapath::{KeepAlive, MAX_SEGMENTS, Piece, XtsWork};
use crate::device::Device;
use crate::hw::{Dek, XtsQp};
use crate::memory::{Rings, Site};

/// Its caller keeps the buffers of the work that it posts, and learns here when they are free.
pub struct Xts {
    ring: XtsRing,
    qp: XtsQp,
    _site: Site,
    /// Pieces of work, counted from the start.
    posted: u32,
    reported: u32,
    /// Those next to be reported that are done, and those after them that have failed.
    done: u32,
    failed: u32,
    /// The QP has stopped, and is not yet ready again.
    is_down: bool,
    device: Arc<Device>,
}

impl Xts {
    /// Makes a queue for at least so many units, on a port that has the engine.
    ///
    /// # Errors
    /// If the card refuses.
    pub fn new(device: &Arc<Device>, units: u32) -> Result<Self> {
        let (units, node) = (units.next_power_of_two(), device.info.numa_node);
        let wqebbs = (units * XtsRing::USUAL_WQEBBS)
            .max(XtsRing::MOST_WQEBBS)
            .next_power_of_two();
        let qp = device.backend.xts_qp(
            units,
            MAX_SEGMENTS as u32,
            wqebbs.min(device.caps.max_ring),
            node,
        )?;
        // SAFETY: both are kept beside the ring, and dropped after it.
        let (mut site, rings) = unsafe {
            (
                Site::new(device.context.arena().clone(), node),
                Rings::new(qp.layouts),
            )
        };
        let ring = XtsRing::new(&mut site, rings, device.caps.engines.big_endian_tweak)?;
        qp.connect()?;
        Ok(Self {
            ring,
            qp,
            _site: site,
            posted: 0,
            reported: 0,
            done: 0,
            failed: 0,
            is_down: false,
            device: device.clone(),
        })
    }

    /// The most units that it holds, which is a power of two.
    pub fn capacity(&self) -> usize {
        self.qp.mkeys.len()
    }

    /// Whether it can use this key.
    pub fn can_use(&self, dek: &Dek) -> bool {
        dek.is_of(&self.qp)
    }

    /// Adds a unit, which is read from one list and written to the other.
    ///
    /// # Errors
    /// As [`XtsQueue::submit`](crate::crypto::XtsQueue::submit).
    ///
    /// # Safety
    /// Both lists have the unit's bytes. Until it is reported or the QP is destroyed, they stay
    /// registered, and nothing else uses those that are written.
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        work: &XtsWork,
        from: &[Piece],
        to: &[Piece],
    ) -> Result<(), Refusal> {
        if self.is_down && !self.recover() {
            return Err(Refusal::Failed);
        }
        if self.posted.wrapping_sub(self.reported) as usize == self.capacity() {
            return Err(Refusal::Full);
        }
        let mkey = self.qp.mkeys[self.posted as usize & (self.capacity() - 1)];
        self.ring.post(mkey, work, from, to)?;
        self.posted = self.posted.wrapping_add(1);
        Ok(())
    }

    /// Tells the card of what has been posted.
    #[inline(always)]
    pub fn flush(&mut self) {
        self.ring.ring_doorbell();
    }

    /// Reports up to `most` of the oldest units: how many, and whether they succeeded.
    #[inline(always)]
    pub fn finished(&mut self, most: u32) -> (u32, bool) {
        if self.done | self.failed == 0 && self.posted != self.reported {
            let (pending, has_failed) = self.ring.poll();
            self.done = self.posted.wrapping_sub(self.reported) - pending;
            self.is_down |= has_failed || self.device.context.is_removed();
            if self.is_down {
                self.recover();
            }
        }
        let succeeded = self.done > 0;
        let left = if succeeded {
            &mut self.done
        } else {
            &mut self.failed
        };
        let count = most.min(*left);
        (*left, self.reported) = (*left - count, self.reported.wrapping_add(count));
        (count, succeeded)
    }

    /// Gives up what is not done once the card has let go of it, and says whether the QP is ready again.
    #[cold]
    fn recover(&mut self) -> bool {
        let reset = self.qp.reset();
        if reset.is_ok() || self.device.context.is_removed() {
            self.ring.rewind();
            self.failed = self.posted.wrapping_sub(self.reported) - self.done;
        }
        self.is_down = reset.and_then(|()| self.qp.connect()).is_err();
        !self.is_down
    }

    /// Holds buffers or regions until the card can no longer use them.
    pub fn keep_until_destroyed(&self, used: KeepAlive) {
        self.qp.keep_until_destroyed(used);
    }
}
