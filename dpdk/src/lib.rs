//! `net_pollux`: Pollux as a driver inside unmodified DPDK applications.
//!
//! `bus` registers the driver and makes its ports, `operations` is their table of callbacks, and
//! `burst` runs the driver's own burst routines on the buffers of `mbuf`. `release` holds all that
//! differs between DPDK's releases.

mod boundary;
mod burst;
mod bus;
mod flags;
mod flow;
mod logging;
mod mbuf;
mod memory;
mod operations;
mod port;
mod release;
