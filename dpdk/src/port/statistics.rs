//! Basic and extended statistics.

use dpdk_sys::*;
use pollux_ethdev::{PortStats, Result};

use super::Adapter;
use crate::boundary::copy_text;
use crate::release::StatsSource;

/// The name that DPDK's own mlx5 driver gives one of ethtool's counters, if it has another.
fn stock_name(name: &str) -> Option<String> {
    let (direction, rest) = name.split_once('_')?;
    let rest = match rest {
        "wqe_err" => "wqe_errors".into(),
        "discards_phy" => "phy_discard_packets".into(),
        "symbol_err_phy" => "phy_symbol_errors".into(),
        "packets_phy"
        | "bytes_phy"
        | "errors_phy"
        | "crc_errors_phy"
        | "in_range_len_errors_phy" => format!("phy_{}", rest.strip_suffix("_phy")?),
        _ if rest.starts_with("prio") && rest.ends_with("_discard") => format!("{rest}_packets"),
        _ => rest.strip_prefix("vport_")?.into(),
    };
    Some(format!("{direction}_{rest}"))
}

impl StatsSource for Adapter {
    fn read(dev: *mut rte_eth_dev, out: &mut rte_eth_stats) -> Result<PortStats> {
        let stats = super::with(dev, |adapter| Ok(adapter.port.basic_stats()))?;
        let (rx, tx) = (stats.rx, stats.tx);
        (out.ipackets, out.ibytes) = (rx.packets, rx.bytes);
        (out.opackets, out.obytes) = (tx.packets, tx.bytes);
        out.imissed = stats.dropped.ring_empty;
        out.ierrors = rx.errors + rx.oversize;
        out.oerrors = tx.rejected + tx.failed;
        out.rx_nombuf = rx.no_buffer;
        Ok(stats)
    }
}

impl Adapter {
    /// The port's, and then the card's again by the names that dashboards know from stock.
    fn xstats(&self) -> Vec<(String, u64)> {
        let mut all = self.port.extended_stats();
        let renamed = |(name, count): &(String, u64)| Some((stock_name(name)?, *count));
        all.extend(all.iter().filter_map(renamed).collect::<Vec<_>>());
        for (ours, stock) in [
            ("_late", "past"),
            ("_too_far", "future"),
            ("_out_of_order", "order"),
        ] {
            let of_queues = all
                .iter()
                .filter(|it| it.0.starts_with("tx_q") && it.0.ends_with(ours));
            all.push((
                format!("tx_pp_timestamp_{stock}_errors"),
                of_queues.map(|it| it.1).sum(),
            ));
        }
        all
    }

    pub fn reset_stats(&self) -> Result<()> {
        self.port.reset_stats();
        Ok(())
    }

    /// Fills what fits, and returns how many there are.
    pub fn read_xstats(&self, out: &mut [rte_eth_xstat]) -> Result<usize> {
        let all = self.xstats();
        for ((id, &(_, value)), slot) in (0..).zip(&all).zip(out) {
            *slot = rte_eth_xstat { id, value };
        }
        Ok(all.len())
    }

    /// Fills what fits, and returns how many there are.
    pub fn read_xstat_names(&self, out: &mut [rte_eth_xstat_name]) -> Result<usize> {
        let all = self.xstats();
        for ((name, _), slot) in all.iter().zip(out) {
            copy_text(name, &mut slot.name);
        }
        Ok(all.len())
    }
}

#[cfg(test)]
mod tests {
    use super::stock_name;

    #[test]
    fn counters_that_the_simulator_lacks_have_stocks_names_too() {
        for (ethtool, stock) in [
            ("rx_vport_multicast_bytes", Some("rx_multicast_bytes")),
            ("tx_vport_broadcast_packets", Some("tx_broadcast_packets")),
            ("rx_prio7_buf_discard", Some("rx_prio7_buf_discard_packets")),
            ("rx_pci_signal_integrity", None),
            ("rx_q0_packets", None),
        ] {
            assert_eq!(stock_name(ethtool).as_deref(), stock);
        }
    }
}
