//! The table of callbacks for a port. This is where DPDK's pointers become references.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;

use dpdk_sys::*;

use crate::boundary::{array, array_mut, status};
use crate::port::{self, Receive, Transmit, flow, groups};
use crate::{burst, release};

/// A callback that runs on the locked port. With `void`, DPDK takes no result from it.
macro_rules! on_port {
    (|$port:pat_param $(, $name:ident: $type:ty)*| $body:expr) => {
        on_port!(@ c_int, |code| code, $port, [$($name: $type,)*] $body)
    };
    (void, |$port:pat_param $(, $name:ident: $type:ty)*| $body:expr) => {
        on_port!(@ (), |_| (), $port, [$($name: $type,)*] $body)
    };
    (@ $result:ty, $finish:expr, $port:pat_param, [$($name:ident: $type:ty,)*] $body:expr) => {{
        unsafe extern "C" fn callback(dev: *mut rte_eth_dev $(, $name: $type)*) -> $result {
            #[allow(unused_unsafe)]
            // SAFETY: the ethdev layer refuses a null pointer before it calls a driver, and the
            // application owes each one the size and the lifetime that its function documents.
            let call = |$port: &mut port::Adapter| unsafe { $body };
            $finish(status(|| port::with(dev, call)))
        }
        Some(callback)
    }};
}

/// Gives a new port all its callbacks.
pub fn install(dev: &mut rte_eth_dev) {
    dev.dev_ops = &*OPERATIONS;
    dev.rx_pkt_burst = Some(burst::receive);
    dev.tx_pkt_burst = Some(burst::send);
    dev.rx_queue_count = Some(rx_queue_count);
    dev.rx_descriptor_status = Some(burst::rx_descriptor);
    dev.tx_descriptor_status = Some(burst::tx_descriptor);
}

#[rustfmt::skip]
static OPERATIONS: LazyLock<eth_dev_ops> = LazyLock::new(|| eth_dev_ops {
    dev_configure: on_port!(|it| it.configure()),
    dev_start: on_port!(|it| it.start()),
    dev_stop: on_port!(|it| it.stop()),
    dev_close: Some(close),
    is_removed: on_port!(|it| Ok(usize::from(it.port.is_removed()))),
    dev_infos_get: on_port!(|it, out: *mut rte_eth_dev_info| it.describe(&mut *out)),
    fw_version_get: on_port!(|it, out: *mut c_char, size: usize| it.read_firmware_version(array_mut(out, size))),
    dev_supported_ptypes_get: Some(release::packet_types),
    rx_metadata_negotiate: on_port!(|it, wanted: *mut u64| it.negotiate_metadata(&mut *wanted)),

    rx_queue_setup: on_port!(|it, index: u16, size: u16, socket: c_uint, conf: *const rte_eth_rxconf, pool: *mut rte_mempool| {
        it.set_up_rx(index, (size, socket), &*conf, pool)
    }),
    rx_queue_release: on_port!(void, |it, index: u16| it.release_queue::<Receive>(index)),
    rx_queue_start: on_port!(|it, index: u16| it.set_queue_running::<Receive>(index, true)),
    rx_queue_stop: on_port!(|it, index: u16| it.set_queue_running::<Receive>(index, false)),
    rxq_info_get: on_port!(void, |it, index: u16, out: *mut rte_eth_rxq_info| it.describe_rx(index, &mut *out)),
    rx_burst_mode_get: on_port!(|it, index: u16, out: *mut rte_eth_burst_mode| it.describe_burst::<Receive>(index, &mut *out)),
    rx_queue_avail_thresh_set: on_port!(|it, index: u16, percent: u8| it.set_threshold(index, percent)),
    rx_queue_avail_thresh_query: on_port!(|it, index: *mut u16, percent: *mut u8| it.query_thresholds(&mut *index, percent.as_mut())),
    get_monitor_addr: Some(burst::monitor_address),
    rx_queue_intr_enable: Some(burst::arm),
    rx_queue_intr_disable: Some(burst::acknowledge),

    tx_queue_setup: on_port!(|it, index: u16, size: u16, socket: c_uint, conf: *const rte_eth_txconf| {
        it.set_up_tx(index, (size, socket), &*conf)
    }),
    tx_queue_release: on_port!(void, |it, index: u16| it.release_queue::<Transmit>(index)),
    tx_queue_start: on_port!(|it, index: u16| it.set_queue_running::<Transmit>(index, true)),
    tx_queue_stop: on_port!(|it, index: u16| it.set_queue_running::<Transmit>(index, false)),
    txq_info_get: on_port!(void, |it, index: u16, out: *mut rte_eth_txq_info| it.describe_tx(index, &mut *out)),
    tx_burst_mode_get: on_port!(|it, index: u16, out: *mut rte_eth_burst_mode| it.describe_burst::<Transmit>(index, &mut *out)),
    tx_done_cleanup: Some(burst::reclaim),
    set_queue_rate_limit: on_port!(|it, index: u16, mbps: u32| it.limit_rate(index, mbps)),

    hairpin_cap_get: on_port!(|it, out: *mut rte_eth_hairpin_cap| it.describe_hairpins(&mut *out)),
    rx_hairpin_queue_setup: on_port!(|it, index: u16, _size: u16, conf: *const rte_eth_hairpin_conf| it.set_up_hairpin::<Receive>(index, &*conf)),
    tx_hairpin_queue_setup: on_port!(|it, index: u16, _size: u16, conf: *const rte_eth_hairpin_conf| it.set_up_hairpin::<Transmit>(index, &*conf)),
    hairpin_get_peer_ports: on_port!(|it, out: *mut u16, len: usize, sends: u32| it.hairpin_peers(array_mut(out, len), sends != 0)),
    hairpin_bind: Some(bind_hairpins),
    hairpin_unbind: on_port!(|it, rx_port: u16| it.unbind_hairpins(rx_port)),

    promiscuous_enable: on_port!(|it| it.port.set_promiscuous(true)),
    promiscuous_disable: on_port!(|it| it.port.set_promiscuous(false)),
    allmulticast_enable: on_port!(|it| it.port.set_all_multicast(true)),
    allmulticast_disable: on_port!(|it| it.port.set_all_multicast(false)),
    mac_addr_set: on_port!(|it, address: *mut rte_ether_addr| it.set_address(&*address)),
    mac_addr_add: on_port!(|it, address: *mut rte_ether_addr, index: u32, _pool: u32| it.add_address(&*address, index)),
    mac_addr_remove: on_port!(void, |it, index: u32| it.remove_address(index)),
    set_mc_addr_list: on_port!(|it, list: *mut rte_ether_addr, len: u32| it.set_multicast(array(list, len as usize))),
    vlan_filter_set: on_port!(|it, id: u16, on: c_int| it.set_vlan(id, on != 0)),
    vlan_offload_set: on_port!(|it, changed: c_int| it.set_vlan_offloads(changed)),
    vlan_strip_queue_set: on_port!(void, |it, index: u16, on: c_int| it.set_queue_vlan_strip(index, on != 0)),
    rss_hash_update: on_port!(|it, settings: *mut rte_eth_rss_conf| it.set_hashing(&*settings)),
    rss_hash_conf_get: on_port!(|it, out: *mut rte_eth_rss_conf| it.read_hashing(&mut *out)),
    reta_update: on_port!(|it, table: *mut rte_eth_rss_reta_entry64, size: u16| it.set_table(array(table, groups(size)), size)),
    reta_query: on_port!(|it, out: *mut rte_eth_rss_reta_entry64, size: u16| it.read_table(array_mut(out, groups(size)), size)),
    flow_ops_get: on_port!(|_, out: *mut *const rte_flow_ops| {
        *out = &*flow::OPERATIONS;
        Ok(())
    }),

    link_update: on_port!(|it, _wait: c_int| it.update_link()),
    dev_set_link_up: on_port!(|it| it.port.set_link_up(true)),
    dev_set_link_down: on_port!(|it| it.port.set_link_up(false)),
    mtu_set: on_port!(|it, mtu: u16| it.port.set_mtu(mtu)),
    flow_ctrl_get: on_port!(|it, out: *mut rte_eth_fc_conf| it.read_pause(&mut *out)),
    flow_ctrl_set: on_port!(|it, settings: *mut rte_eth_fc_conf| it.set_pause(&*settings)),
    get_module_info: on_port!(|it, out: *mut rte_eth_dev_module_info| it.describe_module(&mut *out)),
    get_module_eeprom: on_port!(|it, request: *mut rte_dev_eeprom_info| it.read_module(&*request)),
    read_clock: on_port!(|it, out: *mut u64| it.port.clock().map(|now| *out = now)),

    stats_get: Some(release::stats_get::<port::Adapter>),
    stats_reset: on_port!(|it| it.reset_stats()),
    xstats_get: on_port!(|it, out: *mut rte_eth_xstat, len: c_uint| it.read_xstats(array_mut(out, len as usize))),
    xstats_get_names: on_port!(|it, out: *mut rte_eth_xstat_name, len: c_uint| it.read_xstat_names(array_mut(out, len as usize))),
    xstats_reset: on_port!(|it| it.reset_stats()),
    ..Default::default()
});

extern "C" fn close(dev: *mut rte_eth_dev) -> c_int {
    status(|| {
        port::close(dev);
        Ok(())
    })
}

extern "C" fn bind_hairpins(dev: *mut rte_eth_dev, rx_port: u16) -> c_int {
    status(|| port::bind_hairpins(dev, rx_port))
}

unsafe extern "C" fn rx_queue_count(queue: *mut c_void) -> release::QueueCount {
    // SAFETY: DPDK passes an entry of its table of queues.
    unsafe { burst::waiting(queue) as release::QueueCount }
}
