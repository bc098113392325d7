//! The link, flow control, the plug-in module and the clock.

use dpdk_sys::*;
use pollux_ethdev::{Link, Pause, Result};

use super::Adapter;
use crate::boundary::array_mut;

/// Each mode, with whether it obeys pause frames and whether it sends them.
const PAUSE_MODES: [(rte_eth_fc_mode, (bool, bool)); 4] = [
    (RTE_ETH_FC_NONE, (false, false)),
    (RTE_ETH_FC_RX_PAUSE, (true, false)),
    (RTE_ETH_FC_TX_PAUSE, (false, true)),
    (RTE_ETH_FC_FULL, (true, true)),
];

impl Adapter {
    /// A link that cannot be read is reported as down.
    pub fn update_link(&self) -> Result<()> {
        let link = self.port.link();
        self.publish_link(link.clone().unwrap_or_default());
        link.map(drop)
    }

    pub(super) fn publish_link(&self, link: Link) {
        let mbps = match link.up {
            true => link.speed_mbps.unwrap_or(RTE_ETH_SPEED_NUM_UNKNOWN),
            false => RTE_ETH_SPEED_NUM_NONE,
        };
        let (up, full_duplex, negotiated) = (link.up, link.full_duplex, link.autonegotiated);
        // SAFETY: the port is allocated for as long as its adapter exists.
        unsafe { shim_set_link(self.dev, mbps, up, full_duplex, negotiated) };
    }

    pub fn read_pause(&self, out: &mut rte_eth_fc_conf) -> Result<()> {
        let pause = self.port.pause()?;
        let mut modes = PAUSE_MODES.into_iter();
        let mode = modes.find(|(_, ways)| *ways == (pause.rx, pause.tx));
        out.mode = mode.unwrap_or_default().0;
        out.autoneg = pause.autonegotiate.into();
        Ok(())
    }

    pub fn set_pause(&mut self, settings: &rte_eth_fc_conf) -> Result<()> {
        let mut modes = PAUSE_MODES.into_iter();
        let mode = modes.find(|(mode, _)| *mode == settings.mode);
        let (rx, tx) = mode.unwrap_or_default().1;
        self.port.set_pause(Pause {
            rx,
            tx,
            autonegotiate: settings.autoneg != 0,
        })
    }

    pub fn describe_module(&self, out: &mut rte_eth_dev_module_info) -> Result<()> {
        let module = self.port.module()?;
        (out.type_, out.eeprom_len) = (module.standard, module.eeprom_len);
        Ok(())
    }

    /// # Safety
    ///
    /// The request's data has room for its length.
    pub unsafe fn read_module(&self, request: &rte_dev_eeprom_info) -> Result<()> {
        // SAFETY: `length` counts the room that the application has lent for this call.
        let data = unsafe { array_mut(request.data.cast(), request.length as usize) };
        self.port.read_module(request.offset, data)
    }
}
