//! Configure, start and stop. Queues exist on the card only while the port is started, since DPDK
//! lets an application change anything in between.

use std::os::fd::AsRawFd;
use std::ptr::null_mut;

use dpdk_sys::*;
use pollux_ethdev::driver::RxControl;
use pollux_ethdev::{Error, ErrorKind, PortConfig, Result, Rss, RxOffloads, TxOffloads};

use super::{Adapter, Receive, Transmit, interrupts};
use crate::burst::RxQueue;
use crate::flags::{RX_OFFLOADS, RX_OWN_OFFLOADS, TX_OFFLOADS};
use crate::mbuf::Requests;

impl Adapter {
    pub fn configure(&mut self) -> Result<()> {
        let (data, conf) = (self.data(), self.conf());
        if conf.link_speeds != RTE_ETH_LINK_SPEED_AUTONEG {
            log::info!("link_speeds is ignored; set the speed with ethtool");
        }
        let hashing = &conf.rx_adv_conf.rss_conf;
        let key = self.port.capabilities().default_rss_key.clone();
        let config = PortConfig::new()
            .rx_queues(data.nb_rx_queues)
            .tx_queues(data.nb_tx_queues)
            // SAFETY: the application owes `rte_eth_dev_configure` a key as long as it says.
            .rss(unsafe { self.hashing(Rss::new().key(key), hashing) })
            .mtu(data.mtu)
            .loopback(conf.lpbk_mode != 0)
            .interrupts(conf.intr_conf.rxq() != 0);
        let hash_types = hashing.rss_hf;
        if conf.txmode.offloads & RTE_ETH_TX_OFFLOAD_SEND_ON_TIMESTAMP != 0
            && Requests::time_field().is_none()
        {
            return Err(Error::new(
                ErrorKind::Exhausted,
                "mbufs have no room for a time to send at; register fewer fields",
            ));
        }
        let config = self.with_offloads(config, 0);
        if (config.rx_offloads.decrypts() || config.tx_offloads.encrypts())
            && Requests::session_field().is_none()
        {
            let words = "mbufs have no room for a security session; register fewer fields";
            return Err(Error::new(ErrorKind::Exhausted, words));
        }
        self.flush_flows()?;
        self.port.configure(&config)?;
        self.hash_types = hash_types;
        if !self.port.rss().table.is_empty() {
            self.table_size = self.port.rss().table.len();
        }
        self.refresh_filters()
    }

    /// Adds the port's offloads, and those that its queues or one more have asked for.
    pub(super) fn with_offloads(&self, config: PortConfig, one_more: u64) -> PortConfig {
        let (conf, offered) = (self.conf(), self.port.capabilities());
        let queues = self.rx.values().map(|queue| queue.settings.conf.offloads);
        let of_queues = queues.fold(one_more, |all, it| all | it) & !RX_OWN_OFFLOADS;
        let mut rx = RX_OFFLOADS.ours(conf.rxmode.offloads | of_queues);
        rx |= offered.rx_offloads & RxOffloads::FLOW_MARK;
        if conf.rxmode.mq_mode & RTE_ETH_MQ_RX_RSS_FLAG != 0 && config.rx_queues > 1 {
            // Applications count on a hash whenever it chooses their queue.
            rx |= RxOffloads::RSS_HASH;
        }
        if Requests::has_metadata() && !rx.decrypts() {
            rx |= offered.rx_offloads & RxOffloads::METADATA;
        }
        let mut tx = TX_OFFLOADS.ours(conf.txmode.offloads);
        if tx.contains(TxOffloads::TUNNEL_CHECKSUM) {
            tx |= offered.tx_offloads & TxOffloads::DESCRIBED_TUNNELS;
        }
        tx.set(
            TxOffloads::METADATA,
            Requests::has_metadata() && !tx.encrypts(),
        );
        // DPDK fills this in when a queue that merges is set up.
        let config =
            config.max_lro_bytes(conf.rxmode.max_lro_pkt_size.try_into().unwrap_or(u16::MAX));
        config.rx_offloads(rx).tx_offloads(tx | TxOffloads::CHAINS)
    }

    pub fn start(&mut self) -> Result<()> {
        self.bring_up().inspect_err(|_| _ = self.take_down())
    }

    fn bring_up(&mut self) -> Result<()> {
        let config = self.with_offloads(self.port.config().clone().mtu(None), 0);
        self.port.configure(&config)?;
        self.create_queues::<Receive>()?;
        self.create_queues::<Transmit>()?;
        self.create_hairpins()?;
        if config.interrupts {
            self.offer_interrupts()?;
        }
        self.port.start_with_missing_queues()?;
        _ = self.update_link();
        Ok(())
    }

    fn offer_interrupts(&mut self) -> Result<()> {
        let count = self.data().nb_rx_queues;
        if u32::from(count) > RTE_MAX_RXTX_INTR_VEC_ID {
            return Err(Error::invalid(format!(
                "DPDK has interrupts for {RTE_MAX_RXTX_INTR_VEC_ID} queues; configure fewer"
            )));
        }
        let of_queue =
            |queue: &mut RxQueue| Ok(queue.interrupt_fd().map_or(-1, |it| it.as_raw_fd()));
        let descriptor = |index| match self.rx.contains_key(&index) {
            true => self.on_running::<Receive, _>(index, of_queue),
            false => Ok(-1),
        };
        let descriptors: Result<Vec<_>> = (0..count).map(descriptor).collect();
        let handle = interrupts::IntrHandle::for_queues(&descriptors?)?;
        // SAFETY: the port is allocated, and `take_down` clears this before it drops the handle.
        unsafe { (*self.dev).intr_handle = handle.as_ptr() };
        self.interrupts = Some(handle);
        Ok(())
    }

    /// It succeeds on a card that has gone, so that the application can go on to close the port.
    pub fn stop(&mut self) -> Result<()> {
        self.take_down()?;
        if self.flush_flows().is_err() {
            self.flows = Default::default();
        }
        Ok(())
    }

    fn take_down(&mut self) -> Result<()> {
        _ = self.port.stop();
        // SAFETY: the port is allocated.
        unsafe { (*self.dev).intr_handle = null_mut() };
        self.interrupts = None;
        self.hairpins.take_down();
        self.destroy_queues::<Receive>()?;
        self.destroy_queues::<Transmit>()?;
        self.registry.release_remnants();
        Ok(())
    }
}
