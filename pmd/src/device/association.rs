//! An association in the card, with its place in the port's steering.

use std::sync::Arc;

use pollux_ethdev::Result;
use pollux_ethdev::driver::{Association, AssociationDriver, Epoch};

use super::Device;
use crate::datapath::tx::Rules;
use crate::hw;

pub(crate) struct Installation {
    /// Unless it has no frames.
    serial: Option<u64>,
    object: Arc<hw::Association>,
    device: Arc<Device>,
}

impl Installation {
    pub fn new(device: &Arc<Device>, association: &Association) -> Result<Self> {
        let object = Arc::new(device.backend.association(association)?);
        Self::of(device, object, Some(association))
    }

    fn of(
        device: &Arc<Device>,
        object: Arc<hw::Association>,
        frames: Option<&Association>,
    ) -> Result<Self> {
        let steer = |it| device.steering().add_association(it, object.engine);
        Ok(Self {
            serial: frames.map(steer).transpose()?,
            object,
            device: device.clone(),
        })
    }
}

impl AssociationDriver for Installation {
    fn set_epoch(&self, epoch: Epoch) -> Result<()> {
        self.object.set_epoch(epoch)
    }

    fn share(&self, association: Option<&Association>) -> Result<Box<dyn AssociationDriver>> {
        Ok(Box::new(Self::of(
            &self.device,
            self.object.clone(),
            association,
        )?))
    }

    fn longest_frame(&self) -> usize {
        Rules::longest_for(self.device.mtu()) as usize
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        if let Some(serial) = self.serial.filter(|_| !self.device.context.is_inherited()) {
            self.device.steering().remove_association(serial);
        }
    }
}
