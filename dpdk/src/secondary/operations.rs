//! The callbacks of a port in a secondary process, each of which has the primary do the work.

use std::ffi::{c_char, c_int, c_uint};
use std::ptr::{null_mut, slice_from_raw_parts_mut};
use std::sync::LazyLock;

use dpdk_sys::*;
use pollux_ethdev::{PortStats, Result};

use super::burst;
use crate::boundary::{array_mut, id_of, status};
use crate::messages::{Answer, Call, Question, try_ask};
use crate::processes::Block;
use crate::release::{self, StatsSource};

/// One call to the primary, and the copies of its arguments that both processes can reach.
struct Errand {
    port: u16,
    /// Each with its original, and their size.
    copies: Vec<(Block, *mut u8, usize)>,
}

impl Errand {
    fn about(dev: *mut rte_eth_dev) -> Self {
        Self {
            port: id_of(dev),
            copies: Vec::new(),
        }
    }

    /// A shared copy, which goes back to the original once the primary has answered.
    ///
    /// # Safety
    ///
    /// `first` is null, or points to `len` values that are ours until then.
    unsafe fn lend_all<T>(&mut self, first: *mut T, len: usize) -> Result<*mut [T]> {
        // SAFETY: as the caller promises, and the block has room for them.
        unsafe {
            let original = array_mut(first, len);
            let (size, len) = (size_of_val(original), original.len());
            let block = Block::new(size, align_of::<T>().max(64), None)?;
            let (copy, original) = (block.0.as_ptr(), original.as_mut_ptr().cast());
            copy.copy_from(original, size);
            self.copies.push((block, original, size));
            Ok(slice_from_raw_parts_mut(copy.cast(), len))
        }
    }

    /// # Safety
    ///
    /// As `lend_all`, for one value, which is not null.
    unsafe fn lend<T>(&mut self, value: *mut T) -> Result<*mut T> {
        // SAFETY: as the caller promises.
        unsafe { self.lend_all(value, 1) }.map(|copy| copy.cast())
    }

    fn run(mut self, call: Call) -> Result<usize> {
        let outcome = try_ask(Question::Of(self.port, call), None);
        // A primary that is only slow may still write to them.
        let answer =
            outcome.inspect_err(|_| std::mem::forget(std::mem::take(&mut self.copies)))??;
        for (copy, original, size) in self.copies {
            // SAFETY: both have that size, and the original is still lent.
            unsafe { original.copy_from(copy.0.as_ptr(), size) };
        }
        Ok(if let (Answer::Number(number), _) = answer {
            number
        } else {
            0
        })
    }
}

/// A callback that makes this call. With `void`, DPDK takes no result from it.
macro_rules! forward {
    (|$errand:pat_param $(, $name:ident: $type:ty)*| $call:expr) => {
        forward!(@ c_int, |code| code, $errand, [$($name: $type,)*] $call)
    };
    (void, |$errand:pat_param $(, $name:ident: $type:ty)*| $call:expr) => {
        forward!(@ (), |_| (), $errand, [$($name: $type,)*] $call)
    };
    (@ $result:ty, $finish:expr, $errand:pat_param, [$($name:ident: $type:ty,)*] $call:expr) => {{
        unsafe extern "C" fn callback(dev: *mut rte_eth_dev $(, $name: $type)*) -> $result {
            $finish(status(|| {
                let mut errand = Errand::about(dev);
                let $errand = &mut errand;
                #[allow(unused_unsafe)]
                // SAFETY: the application owes each pointer the size that its function documents.
                let call = unsafe { $call };
                errand.run(call)
            }))
        }
        Some(callback)
    }};
}

#[rustfmt::skip]
pub static OPERATIONS: LazyLock<eth_dev_ops> = LazyLock::new(|| eth_dev_ops {
    dev_close: Some(close),
    is_removed: forward!(|_| Call::IsRemoved),
    dev_infos_get: forward!(|it, out: *mut rte_eth_dev_info| Call::Info(it.lend(out)?)),
    fw_version_get: forward!(|it, out: *mut c_char, size: usize| Call::Firmware(it.lend_all(out, size)?)),
    dev_supported_ptypes_get: Some(release::packet_types),

    rxq_info_get: forward!(void, |it, index: u16, out: *mut rte_eth_rxq_info| Call::RxQueue(index, it.lend(out)?)),
    txq_info_get: forward!(void, |it, index: u16, out: *mut rte_eth_txq_info| Call::TxQueue(index, it.lend(out)?)),
    rx_burst_mode_get: forward!(|it, index: u16, out: *mut rte_eth_burst_mode| Call::BurstMode(false, index, it.lend(out)?)),
    tx_burst_mode_get: forward!(|it, index: u16, out: *mut rte_eth_burst_mode| Call::BurstMode(true, index, it.lend(out)?)),
    tx_done_cleanup: Some(burst::reclaim),

    promiscuous_enable: forward!(|_| Call::Promiscuous(true)),
    promiscuous_disable: forward!(|_| Call::Promiscuous(false)),
    allmulticast_enable: forward!(|_| Call::AllMulticast(true)),
    allmulticast_disable: forward!(|_| Call::AllMulticast(false)),
    rss_hash_conf_get: Some(read_hashing),
    reta_query: forward!(|it, out: *mut rte_eth_rss_reta_entry64, size: u16| Call::Table(it.lend_all(out, crate::port::groups(size))?, size)),

    link_update: forward!(|_, _wait: c_int| Call::Link),
    flow_ctrl_get: forward!(|it, out: *mut rte_eth_fc_conf| Call::Pause(it.lend(out)?)),
    get_module_info: forward!(|it, out: *mut rte_eth_dev_module_info| Call::Module(it.lend(out)?)),
    get_module_eeprom: forward!(|it, asked: *mut rte_dev_eeprom_info| {
        Call::Eeprom((*asked).offset, it.lend_all((*asked).data.cast(), (*asked).length as usize)?)
    }),
    read_clock: forward!(|it, out: *mut u64| Call::Clock(it.lend(out)?)),

    stats_get: Some(release::stats_get::<Errand>),
    stats_reset: forward!(|_| Call::ResetStats),
    xstats_get: forward!(|it, out: *mut rte_eth_xstat, len: c_uint| Call::Xstats(it.lend_all(out, len as usize)?)),
    xstats_get_names: forward!(|it, out: *mut rte_eth_xstat_name, len: c_uint| Call::XstatNames(it.lend_all(out, len as usize)?)),
    xstats_reset: forward!(|_| Call::ResetStats),
    ..Default::default()
});

/// The port stays open in the primary.
extern "C" fn close(_: *mut rte_eth_dev) -> c_int {
    0
}

unsafe extern "C" fn read_hashing(dev: *mut rte_eth_dev, out: *mut rte_eth_rss_conf) -> c_int {
    // SAFETY: the application lends the settings, and the room for a key that they point to.
    status(|| unsafe {
        let (mut errand, key) = (Errand::about(dev), (*out).rss_key);
        let (shared, shared_key) = (
            errand.lend(out)?,
            errand.lend_all(key, (*out).rss_key_len.into())?,
        );
        (*shared).rss_key = if key.is_null() {
            null_mut()
        } else {
            shared_key.cast()
        };
        let outcome = errand.run(Call::Hashing(shared));
        (*out).rss_key = key;
        outcome
    })
}

impl StatsSource for Errand {
    /// The primary has filled in the queues' counts too.
    fn read(dev: *mut rte_eth_dev, out: &mut rte_eth_stats) -> Result<PortStats> {
        let mut errand = Self::about(dev);
        // SAFETY: it is ours until this returns.
        let call = Call::Stats(unsafe { errand.lend(out) }?);
        errand.run(call).map(|_| PortStats::default())
    }
}
