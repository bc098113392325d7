//! `net_pollux`: Pollux as a driver inside unmodified DPDK applications.

#[allow(dead_code)]
mod memory;
