//! Receive queues.

use std::ffi::c_void;

use dpdk_sys::*;
use pollux_ethdev::driver::{Claim, RxCounters};
use pollux_ethdev::{Error, Result, RxConfig, RxOffloads};
use pollux_pmd::adapter::QueueSetup;

use super::{Adapter, Direction, Table, numa_node, set_running};
use crate::boundary::array;
use crate::burst::{QueueSlot, RxQueue};
use crate::mbuf::{Pools, RxMbufs};

#[derive(Clone, Copy)]
pub struct Receive {
    pub(in crate::port) conf: rte_eth_rxconf,
    pub(super) pools: Pools,
    descriptors: u32,
    numa_node: Option<u32>,
    /// The queue's own choice, if it has made one since the port last did.
    pub(in crate::port) strips_vlan: Option<bool>,
    /// Its last threshold, in percent, and whether it has reached that since the application asked.
    threshold: (u8, bool),
}

impl Receive {
    fn config(&self) -> RxConfig {
        let config = RxConfig::new().descriptors(self.descriptors);
        config.numa_node(self.numa_node).shared(self.is_shared())
    }

    pub(super) fn setup(
        &self,
        adapter: &mut Adapter,
        index: u16,
    ) -> Result<(QueueSetup<RxCounters>, Claim<RxCounters>)> {
        let config = self.config();
        let claim = adapter.port.claim_rx(index, &config)?;
        let mut setup =
            adapter
                .port
                .driver()
                .queue_setup(adapter.port.config(), &claim, config.numa_node)?;
        if let Some(strip) = self.strips_vlan {
            setup.config.rx_offloads.set(RxOffloads::VLAN_STRIP, strip);
        }
        if self.conf.offloads & RTE_ETH_RX_OFFLOAD_TCP_LRO != 0 {
            setup.config.rx_offloads |= RxOffloads::LRO;
        }
        // SAFETY: the application keeps a queue's pool until it has stopped the port.
        let shape = unsafe { self.pools.shape() };
        // The MTU may have been raised since the queue was set up. To refuse it then would break
        // applications that go on to set the queue up anew.
        if let Err(error) = RxQueue::check_room(&setup, shape) {
            log::warn!("receive queue {index} will count long frames as errors: {error}");
            setup.mtu = RxQueue::fitting_mtu(&setup, shape);
        }
        setup.label = adapter.data().port_id;
        let tunnel = adapter.entry::<Self>(index)?.slot.tunnel();
        adapter.flows.tunnels.show(index, tunnel);
        Ok((setup, claim))
    }

    pub(super) fn fill(
        &self,
        adapter: &mut Adapter,
        setup: QueueSetup<RxCounters>,
    ) -> Result<RxQueue> {
        let (port, flag) = (setup.label, adapter.port.capabilities().max_flow_mark);
        let (registry, tunnel) = (
            adapter.registry.clone(),
            adapter.entry::<Self>(setup.index)?.slot.tunnel(),
        );
        // SAFETY: the application keeps a queue's pool until it has stopped the port.
        let mut mbufs = unsafe { RxMbufs::new(self.pools, registry, port, flag, tunnel) }?;
        if setup.config.rx_offloads.contains(RxOffloads::TIMESTAMP) {
            mbufs = mbufs.with_timestamps()?;
        }
        if setup.config.rx_offloads.decrypts() {
            mbufs = mbufs.with_verdicts();
        }
        RxQueue::new(setup, mbufs, &self.config())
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
        let (setup, claim) = self.setup(adapter, index)?;
        Ok((self.fill(adapter, setup)?, claim))
    }

    fn slot(&self, adapter: &Adapter, index: u16) -> Result<&'static QueueSlot<RxQueue>> {
        match self.is_shared() {
            true => self.shared_slot(adapter, index),
            false => QueueSlot::of(adapter.data().port_id, index),
        }
    }

    fn bring_up(&self, adapter: &mut Adapter, index: u16, running: bool) -> Result<()> {
        match self.is_shared() {
            true => adapter.join_shared(index, running),
            false => adapter.fill_slot::<Self>(index, running),
        }
    }

    fn set_running(&self, queue: &mut RxQueue, place: (u16, u16), running: bool) -> Result<()> {
        match self.is_shared() {
            true => queue.set_member_running(place, running),
            false => set_running(queue, running),
        }
    }

    fn take_down(&self, held: &mut Option<RxQueue>, place: (u16, u16)) {
        held.take_if(|queue| !queue.leave(place));
    }
}

impl Adapter {
    /// # Safety
    ///
    /// `pool`, or if that is null each pool of the split, is a pool of mbufs that outlives the queue.
    pub unsafe fn set_up_rx(
        &mut self,
        index: u16,
        (descriptors, socket): (u16, u32),
        conf: &rte_eth_rxconf,
        pool: *mut rte_mempool,
    ) -> Result<()> {
        // SAFETY: the pools are live, and DPDK has read the split too.
        let pools = unsafe {
            match pool.is_null() {
                true => Pools::split(array(conf.rx_seg, conf.rx_nseg.into()))?,
                false => Pools::whole(pool),
            }
        };
        let settings = Receive {
            conf: rte_eth_rxconf {
                rx_seg: std::ptr::null_mut(),
                rx_nseg: 0,
                ..*conf
            },
            pools,
            threshold: (0, false),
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
        // SAFETY: the pools are live.
        RxQueue::check_room(&setup, unsafe { pools.shape() })?;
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

    pub fn set_threshold(&mut self, index: u16, percent: u8) -> Result<()> {
        self.port.set_rx_threshold(index, percent)?;
        self.entry::<Receive>(index)?.settings.threshold.0 = percent;
        Ok(())
    }

    pub(in crate::port) fn note_threshold(&mut self, index: u16) {
        _ = self
            .entry::<Receive>(index)
            .map(|it| it.settings.threshold.1 = true);
    }

    /// Finds the next queue, from `index` round, that has reached its threshold. Returns 1 if one has.
    pub fn query_thresholds(&mut self, index: &mut u16, percent: Option<&mut u8>) -> Result<usize> {
        let reached = self.rx.iter_mut().filter(|it| it.1.settings.threshold.1);
        let Some((&found, entry)) = reached.min_by_key(|it| it.0.wrapping_sub(*index)) else {
            return Ok(0);
        };
        (*index, entry.settings.threshold.1) = (found, false);
        *percent.unwrap_or(&mut 0) = entry.settings.threshold.0;
        Ok(1)
    }

    pub fn describe_rx(&mut self, index: u16, out: &mut rte_eth_rxq_info) -> Result<()> {
        let port_offloads = self.conf().rxmode.offloads;
        let entry = self.entry::<Receive>(index)?;
        (out.mp, out.conf) = (entry.settings.pools.first(), entry.settings.conf);
        out.conf.rx_drop_en = 1;
        out.conf.offloads |= port_offloads;
        out.scattered_rx = (out.conf.offloads & RTE_ETH_RX_OFFLOAD_SCATTER != 0).into();
        out.nb_desc = entry.descriptors(entry.settings.descriptors);
        // SAFETY: the pool outlives the queue.
        out.rx_buf_size = unsafe { entry.settings.pools.shape() }.data_room as u16;
        out.avail_thresh = entry.settings.threshold.0;
        Ok(())
    }
}
