//! An open port, and the table that finds it from DPDK's.

mod events;
mod filters;
pub mod flow;
mod info;
mod interrupts;
mod life_cycle;
mod link;
mod queues;
mod rss;
#[cfg(dpdk_has_crypto)]
mod security;
mod service;
mod statistics;
mod switch;

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use dpdk_sys::*;
use pollux_ethdev::{Error, ErrorKind, Port, Result};
use pollux_pmd::adapter::Mlx5;

use events::Subscription;
use flow::Flows;
pub use info::ADDRESSES;
use interrupts::IntrHandle;
pub use queues::{Receive, Transmit, bind_hairpins};
pub use rss::groups;
pub use service::open_to_secondaries;
pub use switch::siblings;

use crate::boundary::{contain, lock};
use crate::memory::Registry;

/// A port, with what DPDK has said of it that only takes effect later.
pub struct Adapter {
    dev: *mut rte_eth_dev,
    interrupts: Option<IntrHandle>,
    rx: queues::Table<Receive>,
    tx: queues::Table<Transmit>,
    hairpins: queues::Hairpins,
    switch_domain: Arc<switch::SwitchDomain>,
    pub registry: Arc<Registry>,
    pub port: Port<Mlx5>,
    pub flows: Flows,
    #[cfg(dpdk_has_crypto)]
    security: security::Security,
    lists: filters::Lists,
    table_size: usize,
    /// As the application gave them: several of DPDK's types mean one of ours.
    hash_types: u64,
}

// SAFETY: DPDK lets any thread control a port, one at a time, which the lock ensures.
unsafe impl Send for Adapter {}

/// The subscription goes first, so that no callback is left running on the port.
struct Entry {
    _events: Subscription,
    adapter: Arc<Mutex<Adapter>>,
    registry: Arc<Registry>,
}

// SAFETY: any thread may end a subscription.
unsafe impl Send for Entry {}

/// By the address of DPDK's port.
static PORTS: Mutex<BTreeMap<usize, Entry>> = Mutex::new(BTreeMap::new());

/// Makes `port` the one behind `dev`.
///
/// # Safety
///
/// `dev` stays allocated until `close` is called on it.
pub unsafe fn open(dev: *mut rte_eth_dev, port: Port<Mlx5>) -> Result<()> {
    let registry = Registry::of_card(port.driver().device().context.clone());
    // SAFETY: the port is allocated, and is used only once it is in the table.
    let switch_domain = unsafe { switch::enter(dev, port.info().represents) }?;
    // The first event must find the port in the table.
    let mut ports = lock(&PORTS);
    let _events = Subscription::new(dev, port.event_fd())?;
    let adapter = Adapter {
        dev,
        interrupts: None,
        rx: Default::default(),
        tx: Default::default(),
        hairpins: Default::default(),
        switch_domain,
        registry: registry.clone(),
        table_size: port.capabilities().max_rss_table,
        #[cfg(dpdk_has_crypto)]
        // SAFETY: the port is allocated, and the table holds the adapter until it is closed.
        security: unsafe { security::Security::offer(dev, port.capabilities()) },
        port,
        flows: Flows::default(),
        lists: Default::default(),
        hash_types: 0,
    };
    _ = adapter.update_link();
    let adapter = Arc::new(Mutex::new(adapter));
    ports.insert(
        dev.expose_provenance(),
        Entry {
            _events,
            adapter,
            registry,
        },
    );
    // SAFETY: the callback only uses the address to look the port up.
    unsafe { rte_eal_alarm_set(1, Some(place_event_thread), dev.cast()) };
    Ok(())
}

/// Alarms ring on a control thread, which DPDK keeps off the cores that poll.
extern "C" fn place_event_thread(dev: *mut c_void) {
    let place = |adapter: &mut Adapter| {
        adapter.port.driver().share_cores_with_event_thread();
        Ok(())
    };
    _ = contain(|| with(dev.cast(), place));
}

/// Closes the port behind `dev`, if there is one.
pub fn close(dev: *mut rte_eth_dev) {
    _ = with(dev, Adapter::stop);
    let entry = lock(&PORTS).remove(&dev.addr());
    drop(entry);
}

/// DPDK's ports that are ours.
fn all() -> Vec<*mut rte_eth_dev> {
    lock(&PORTS)
        .keys()
        .map(|&it| std::ptr::with_exposed_provenance_mut(it))
        .collect()
}

/// Those of them that belong to a device.
pub fn of_device(device: *mut rte_device) -> Vec<*mut rte_eth_dev> {
    // SAFETY: DPDK's table of ports is static.
    all()
        .into_iter()
        .filter(|&dev| unsafe { (*dev).device } == device)
        .collect()
}

fn look_up<T>(dev: *mut rte_eth_dev, part: impl FnOnce(&Entry) -> T) -> Result<T> {
    let found = lock(&PORTS).get(&dev.addr()).map(part);
    found.ok_or_else(|| Error::new(ErrorKind::NotFound, "the port is closed"))
}

fn registry_of(dev: *mut rte_eth_dev) -> Result<Arc<Registry>> {
    look_up(dev, |it| it.registry.clone())
}

/// Runs `call` on the locked port behind `dev`.
pub fn with<T>(dev: *mut rte_eth_dev, call: impl FnOnce(&mut Adapter) -> Result<T>) -> Result<T> {
    let adapter = look_up(dev, |it| it.adapter.clone())?;
    call(&mut lock(&adapter))
}

impl Adapter {
    fn data(&self) -> &rte_eth_dev_data {
        // SAFETY: the port is allocated, and DPDK changes its data only between calls.
        unsafe { &*(*self.dev).data }
    }

    fn data_mut(&mut self) -> &mut rte_eth_dev_data {
        // SAFETY: the port is allocated, and DPDK leaves its data to the driver during a call.
        unsafe { &mut *(*self.dev).data }
    }

    fn conf(&self) -> &rte_eth_conf {
        &self.data().dev_conf
    }

    fn has_rx_offload(&self, offload: u64) -> bool {
        self.conf().rxmode.offloads & offload != 0
    }
}
