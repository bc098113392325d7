//! Sends the driver's log to DPDK's, as the type `pmd.net.pollux`.

use std::ffi::CString;
use std::sync::OnceLock;

use dpdk_sys::*;
use log::{Level, LevelFilter, Log, Metadata, Record};

struct DpdkLog {
    log_type: u32,
}

pub fn init() {
    static LOG: OnceLock<DpdkLog> = OnceLock::new();
    let name = c"pmd.net.pollux".as_ptr();
    // SAFETY: DPDK copies the name.
    let log_type = unsafe { rte_log_register_type_and_pick_level(name, RTE_LOG_NOTICE) };
    let log_type = log_type.try_into().unwrap_or(0);
    if log::set_logger(LOG.get_or_init(|| DpdkLog { log_type })).is_ok() {
        log::set_max_level(LevelFilter::Trace);
    }
}

fn dpdk_level(level: Level) -> u32 {
    match level {
        Level::Error => RTE_LOG_ERR,
        Level::Warn => RTE_LOG_WARNING,
        Level::Info => RTE_LOG_NOTICE,
        Level::Debug => RTE_LOG_INFO,
        Level::Trace => RTE_LOG_DEBUG,
    }
}

impl Log for DpdkLog {
    fn enabled(&self, metadata: &Metadata) -> bool {
        // SAFETY: it only reads DPDK's levels.
        unsafe { rte_log_can_log(self.log_type, dpdk_level(metadata.level())) }
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let (level, text) = (dpdk_level(record.level()), c_string(record.args()));
            let format = c"net_pollux: %s\n".as_ptr();
            // SAFETY: the format takes one string.
            unsafe { rte_log(level, self.log_type, format, text.as_ptr()) };
        }
    }

    fn flush(&self) {}
}

/// The text for C, without any NUL of its own.
pub fn c_string(text: impl ToString) -> CString {
    CString::new(text.to_string().replace('\0', "")).unwrap_or_default()
}
