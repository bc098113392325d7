//! Receive queues.

use std::ffi::c_void;

use dpdk_sys::*;
use pollux_ethdev::driver::{Claim, RxCounters};
use pollux_ethdev::{Error, Result, RxConfig, RxOffloads};

use super::{Adapter, Direction, Table, numa_node};
use crate::burst::RxQueue;
use crate::mbuf::RxMbufs;

#[derive(Clone, Copy)]
pub struct Receive {
    pub(in crate::port) conf: rte_eth_rxconf,
    pool: *mut rte_mempool,
    descriptors: u32,
    numa_node: Option<u32>,
    /// The queue's own choice, if it has made one since the port last did.
    pub(in crate::port) strips_vlan: Option<bool>,
}

impl Receive {
    fn config(&self) -> RxConfig {
        let config = RxConfig::new().descriptors(self.descriptors);
        config.numa_node(self.numa_node)
    }
}

impl Direction for Receive {
    type Queue = RxQueue;
    type Claim = Claim<RxCounters>;
    const NAME: &str = "receive";

    fn table(adapter: &mut Adapter) -> &mut Table<Self> {
        &mut adapter.rx
    }

    fn entries(data: &mut rte_eth_dev_data) -> (*mut *mut c_void, &mut [u8]) {
        (data.rx_queues, &mut data.rx_queue_state)
    }

    fn is_deferred(&self) -> bool {
        self.conf.rx_deferred_start != 0
    }

    fn create(&self, adapter: &mut Adapter, index: u16) -> Result<(RxQueue, Self::Claim)> {
        let (config, registry) = (self.config(), adapter.registry.clone());
        let claim = adapter.port.claim_rx(index, &config)?;
        let mut setup =
            adapter
                .port
                .driver()
                .queue_setup(adapter.port.config(), &claim, config.numa_node)?;
        if let Some(strip) = self.strips_vlan {
            setup.config.rx_offloads.set(RxOffloads::VLAN_STRIP, strip);
        }
        // SAFETY: the application keeps a queue's pool until it has stopped the port.
        let shape = unsafe { RxMbufs::shape_of(self.pool) };
        // The MTU may have been raised since the queue was set up. To refuse it then would break
        // applications that go on to set the queue up anew.
        if let Err(error) = RxQueue::check_room(&setup, shape) {
            log::warn!("receive queue {index} will count long frames as errors: {error}");
            setup.mtu = RxQueue::fitting_mtu(&setup, shape);
        }
        let (port, flag) = (
            adapter.data().port_id,
            adapter.port.capabilities().max_flow_mark,
        );
        let tunnel = adapter.entry::<Self>(index)?.slot.tunnel();
        adapter.flows.tunnels.show(index, tunnel);
        // SAFETY: the application keeps a queue's pool until it has stopped the port.
        let mut mbufs = unsafe { RxMbufs::new(self.pool, registry, port, flag, tunnel) }?;
        if setup.config.rx_offloads.contains(RxOffloads::TIMESTAMP) {
            mbufs = mbufs.with_timestamps()?;
        }
        Ok((RxQueue::new(setup, mbufs, &config)?, claim))
    }
}

impl Adapter {
    /// # Safety
    ///
    /// `pool` is null, or a pool of mbufs that outlives the queue.
    pub unsafe fn set_up_rx(
        &mut self,
        index: u16,
        (descriptors, socket): (u16, u32),
        conf: &rte_eth_rxconf,
        pool: *mut rte_mempool,
    ) -> Result<()> {
        if pool.is_null() {
            return Err(Error::unsupported("a receive queue takes exactly one pool"));
        }
        let settings = Receive {
            conf: *conf,
            pool,
            descriptors: descriptors.into(),
            numa_node: numa_node(socket),
            strips_vlan: (conf.offloads & RTE_ETH_RX_OFFLOAD_VLAN_STRIP != 0).then_some(true),
        };
        let claim = self.port.claim_rx(index, &settings.config())?;
        let mut setup =
            self.port
                .driver()
                .queue_setup(self.port.config(), &claim, settings.numa_node)?;
        setup.config = self.with_offloads(setup.config, conf.offloads);
        // SAFETY: the pool is not null, and so is a live pool of mbufs.
        RxQueue::check_room(&setup, unsafe { RxMbufs::shape_of(pool) })?;
        if setup.config.rx_offloads.contains(RxOffloads::TIMESTAMP) {
            // Applications look the field up before they start the port.
            // SAFETY: both outputs are optional.
            unsafe {
                rte_mbuf_dyn_rx_timestamp_register(std::ptr::null_mut(), std::ptr::null_mut())
            };
        }
        self.add_queue(index, settings)
    }

    pub fn set_queue_vlan_strip(&mut self, index: u16, strip: bool) -> Result<()> {
        if self.entry::<Receive>(index)?.made.is_some() {
            self.port.set_queue_vlan_strip(index, strip)?;
        } else if strip
            && !self
                .port
                .capabilities()
                .rx_offloads
                .contains(RxOffloads::VLAN_STRIP)
        {
            return Err(Error::unsupported("the card cannot strip VLAN tags"));
        }
        self.entry::<Receive>(index)?.settings.strips_vlan = Some(strip);
        Ok(())
    }

    pub fn describe_rx(&mut self, index: u16, out: &mut rte_eth_rxq_info) -> Result<()> {
        let port_offloads = self.conf().rxmode.offloads;
        let entry = self.entry::<Receive>(index)?;
        (out.mp, out.conf) = (entry.settings.pool, entry.settings.conf);
        out.conf.rx_drop_en = 1;
        out.conf.offloads |= port_offloads;
        out.scattered_rx = (out.conf.offloads & RTE_ETH_RX_OFFLOAD_SCATTER != 0).into();
        out.nb_desc = entry.descriptors(entry.settings.descriptors);
        // SAFETY: the pool outlives the queue.
        out.rx_buf_size = unsafe { RxMbufs::shape_of(out.mp) }.data_room as u16;
        Ok(())
    }
}
