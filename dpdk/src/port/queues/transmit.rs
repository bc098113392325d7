//! Transmit queues.

use std::ffi::c_void;

use dpdk_sys::*;
use pollux_ethdev::driver::{Claim, TxControl, TxCounters};
use pollux_ethdev::{Result, TxConfig};

use super::{Adapter, Direction, Table, numa_node};
use crate::burst::TxQueue;
use crate::mbuf::{Portable, Requests, TxMbufs};

#[derive(Clone, Copy)]
pub struct Transmit {
    conf: rte_eth_txconf,
    descriptors: u32,
    numa_node: Option<u32>,
    rate_limit_kbps: Option<u32>,
}

impl Transmit {
    fn config(&self) -> TxConfig {
        TxConfig::new()
            .descriptors(self.descriptors)
            .numa_node(self.numa_node)
            .rate_limit_kbps(self.rate_limit_kbps)
    }
}

impl Direction for Transmit {
    type Queue = TxQueue;
    type Claim = Claim<TxCounters>;
    const NAME: &str = "transmit";

    fn table(adapter: &mut Adapter) -> &mut Table<Self> {
        &mut adapter.tx
    }

    fn entries(data: &mut rte_eth_dev_data) -> (*mut *mut c_void, &mut [u8]) {
        (data.tx_queues, &mut data.tx_queue_state)
    }

    fn is_deferred(&self) -> bool {
        self.conf.tx_deferred_start != 0
    }

    fn create(&self, adapter: &mut Adapter, index: u16) -> Result<(TxQueue, Self::Claim)> {
        let claim = adapter.port.claim_tx(index, &self.config())?;
        let setup = adapter.port.driver().queue_setup(
            adapter.port.config(),
            &claim,
            self.config().numa_node,
        )?;
        let requests = Requests::new(setup.config.tx_offloads);
        let offloads = adapter.conf().txmode.offloads | self.conf.offloads;
        let settings = (requests, offloads & RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE != 0);
        let mbufs = TxMbufs::from_settings(
            settings,
            adapter.registry.clone(),
            &adapter.port.info().name,
        );
        Ok((TxQueue::new(setup, mbufs, &self.config())?, claim))
    }
}

impl Adapter {
    pub fn set_up_tx(
        &mut self,
        index: u16,
        (descriptors, socket): (u16, u32),
        conf: &rte_eth_txconf,
    ) -> Result<()> {
        let settings = Transmit {
            conf: *conf,
            descriptors: descriptors.into(),
            numa_node: numa_node(socket),
            rate_limit_kbps: None,
        };
        self.port.claim_tx(index, &settings.config())?;
        self.add_queue(index, settings)
    }

    pub fn describe_tx(&mut self, index: u16, out: &mut rte_eth_txq_info) -> Result<()> {
        let port_offloads = self.conf().txmode.offloads;
        let entry = self.entry::<Transmit>(index)?;
        out.conf = entry.settings.conf;
        out.conf.offloads |= port_offloads;
        out.nb_desc = entry.descriptors(entry.settings.descriptors);
        Ok(())
    }

    /// A rate of zero lifts the limit.
    pub fn limit_rate(&mut self, index: u16, mbps: u32) -> Result<()> {
        let kbps = (mbps > 0).then(|| mbps.saturating_mul(1000));
        self.port.capabilities().check_rate_limit(kbps)?;
        if self.entry::<Transmit>(index)?.made.is_some() {
            self.on_running::<Transmit, _>(index, |queue| queue.set_rate_limit(kbps))?;
        }
        self.entry::<Transmit>(index)?.settings.rate_limit_kbps = kbps;
        Ok(())
    }
}
