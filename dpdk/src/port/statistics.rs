//! Basic and extended statistics.

use dpdk_sys::*;
use pollux_ethdev::Result;

use super::Adapter;
use crate::boundary::copy_text;

impl Adapter {
    pub fn read_stats(&self, out: &mut rte_eth_stats) -> Result<()> {
        let stats = self.port.stats();
        let (rx, tx) = (stats.rx, stats.tx);
        (out.ipackets, out.ibytes) = (rx.packets, rx.bytes);
        (out.opackets, out.obytes) = (tx.packets, tx.bytes);
        out.imissed = stats.dropped.ring_empty;
        out.ierrors = rx.errors + rx.oversize;
        out.oerrors = tx.rejected + tx.failed;
        out.rx_nombuf = rx.no_buffer;
        let shown = 0..RTE_ETHDEV_QUEUE_STAT_CNTRS as usize;
        for (index, rx) in shown.clone().zip(&stats.rx_queues) {
            (out.q_ipackets[index], out.q_ibytes[index]) = (rx.packets, rx.bytes);
            out.q_errors[index] = rx.errors + rx.oversize + rx.no_buffer;
        }
        for (index, tx) in shown.zip(&stats.tx_queues) {
            (out.q_opackets[index], out.q_obytes[index]) = (tx.packets, tx.bytes);
        }
        Ok(())
    }

    pub fn reset_stats(&self) -> Result<()> {
        self.port.reset_stats();
        Ok(())
    }

    /// Fills what fits, and returns how many there are.
    pub fn read_xstats(&self, out: &mut [rte_eth_xstat]) -> Result<usize> {
        let all = self.port.extended_stats();
        for ((id, &(_, value)), slot) in (0..).zip(&all).zip(out) {
            *slot = rte_eth_xstat { id, value };
        }
        Ok(all.len())
    }

    /// Fills what fits, and returns how many there are.
    pub fn read_xstat_names(&self, out: &mut [rte_eth_xstat_name]) -> Result<usize> {
        let all = self.port.extended_stats();
        for ((name, _), slot) in all.iter().zip(out) {
            copy_text(name, &mut slot.name);
        }
        Ok(all.len())
    }
}
