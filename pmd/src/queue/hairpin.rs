//! A receive queue whose frames stay in the card.

use std::sync::Arc;

use pollux_ethdev::{Error, Result};

use crate::device::{Device, RxAttachment};
use crate::hw::{HairpinSq, Wq};

/// DPDK's default, which holds a few jumbo frames.
const USUAL_LOG_BYTES: u32 = 16;

pub(crate) struct Hairpin {
    _attachment: RxAttachment,
    rq: Arc<Wq>,
    log_bytes: u32,
}

impl Hairpin {
    /// It drops its frames until it is linked. The port offers hairpins.
    pub(crate) fn new(device: &Arc<Device>, index: u16) -> Result<Self> {
        let (most, devargs) = (device.caps.log_max_hairpin_bytes, &device.devargs);
        let log_bytes = devargs.hp_buf_log_sz.unwrap_or(USUAL_LOG_BYTES.min(most));
        if log_bytes > most {
            return Err(Error::invalid(format!(
                "hp_buf_log_sz is {log_bytes}; this card takes at most {most}"
            )));
        }
        let delay_drop = devargs.delay_hairpin_drop && device.caps.delay_drop;
        let rq = Wq::hairpin_rq(&device.backend, log_bytes, delay_drop)?;
        let attachment = RxAttachment::new(device.clone(), index);
        attachment.steer_to(&rq, u32::MAX)?;
        Ok(Self {
            _attachment: attachment,
            rq,
            log_bytes,
        })
    }

    /// Has the frames leave by a port that offers hairpins, for as long as the SQ is kept.
    pub(crate) fn link(&self, output: &Device) -> Result<HairpinSq> {
        self.rq.link_hairpin(&output.backend, self.log_bytes)
    }
}
