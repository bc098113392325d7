//! An association in the card, with its place in the port's steering.

use std::sync::Arc;

use pollux_ethdev::Result;
use pollux_ethdev::driver::{Association, AssociationDriver, Epoch};

use super::Device;
use crate::datapath::tx::Rules;
use crate::hw;

pub(crate) struct Installation {
    serial: u64,
    object: hw::Association,
    device: Arc<Device>,
}

impl Installation {
    pub fn new(device: &Arc<Device>, association: &Association) -> Result<Self> {
        let object = device.backend.association(association)?;
        let serial = device
            .steering()
            .add_association(association, object.engine)?;
        Ok(Self {
            serial,
            object,
            device: device.clone(),
        })
    }
}

impl AssociationDriver for Installation {
    fn set_epoch(&self, epoch: Epoch) -> Result<()> {
        self.object.set_epoch(epoch)
    }

    fn longest_frame(&self) -> usize {
        Rules::longest_for(self.device.mtu()) as usize
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        if !self.device.context.is_inherited() {
            self.device.steering().remove_association(self.serial);
        }
    }
}
