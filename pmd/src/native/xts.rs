//! AES-XTS on this crate's own packets, in place.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Mutex};

use pollux_ethdev::Result;
use pollux_ethdev::crypto::{Refusal, XtsDirection, XtsKey};
use pollux_ethdev::driver::XtsDriver;
use pollux_mempool::Packet;

use super::region::PoolRegion;
use crate::datapath::{Piece, XtsWork};
use crate::device::Device;
use crate::hw::Dek;
use crate::queue::Xts;

pub(crate) struct XtsPackets {
    queue: Xts,
    /// Oldest first.
    units: VecDeque<(Packet, XtsKey)>,
    regions: Vec<Arc<PoolRegion>>,
    pieces: Vec<Piece>,
    device: Arc<Device>,
}

impl XtsPackets {
    pub fn new(device: &Arc<Device>, units: u32) -> Result<Self> {
        let queue = Xts::new(device, units)?;
        Ok(Self {
            units: VecDeque::with_capacity(queue.capacity()),
            queue,
            regions: Vec::new(),
            pieces: Vec::new(),
            device: device.clone(),
        })
    }

    fn post(
        &mut self,
        unit: &mut Packet,
        key: &XtsKey,
        direction: XtsDirection,
        tweak: u128,
    ) -> Result<(), Refusal> {
        let dek = key
            .0
            .downcast_ref::<Dek>()
            .filter(|it| self.queue.can_use(it));
        let work = XtsWork {
            dek: dek.ok_or(Refusal::Failed)?.number,
            direction,
            tweak,
            len: unit.len() as u32,
        };
        self.pieces.clear();
        for (bytes, pool) in unit.segments_with_pools() {
            let known = self
                .regions
                .iter()
                .position(|it| it.pool.as_ptr() == pool.as_ptr());
            if known.is_none() {
                self.regions.retain(|it| !it.pool.is_finished());
                self.regions
                    .push(PoolRegion::of(&self.device, &pool).map_err(|_| Refusal::Failed)?);
            }
            let lkey = self.regions[known.unwrap_or(self.regions.len() - 1)].lkey;
            // A length of zero would mean 2 GiB to the card.
            self.pieces.extend(
                (!bytes.is_empty()).then(|| Piece::new(bytes.cast(), bytes.len() as u32, lkey)),
            );
        }
        // SAFETY: the segments have no other owner. We keep them, and so their regions, until they are
        // reported, or else the QP does.
        unsafe { self.queue.post(&work, &self.pieces, &self.pieces) }
    }
}

impl XtsDriver for XtsPackets {
    fn submit(
        &mut self,
        mut unit: Packet,
        key: &XtsKey,
        direction: XtsDirection,
        tweak: u128,
    ) -> Result<(), (Packet, Refusal)> {
        if let Err(refusal) = self.post(&mut unit, key, direction, tweak) {
            return Err((unit, refusal));
        }
        self.units.push_back((unit, key.clone()));
        Ok(())
    }

    fn flush(&mut self) {
        self.queue.flush();
    }

    fn take(&mut self) -> Option<Result<Packet, (Packet, Refusal)>> {
        self.queue.flush();
        let (count, succeeded) = self.queue.finished(1);
        let (unit, _) = (count > 0).then(|| self.units.pop_front())??;
        Some(if succeeded {
            Ok(unit)
        } else {
            Err((unit, Refusal::Failed))
        })
    }
}

impl Drop for XtsPackets {
    fn drop(&mut self) {
        let in_use = (mem::take(&mut self.units), mem::take(&mut self.regions));
        self.queue
            .keep_until_destroyed(Arc::new(Mutex::new(in_use)));
    }
}
