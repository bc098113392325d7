//! `net_pollux`: Pollux as a driver inside unmodified DPDK applications.
//!
//! DPDK calls in at the top, and each layer uses only those below it.
//!
//! | Layer | Job |
//! |---|---|
//! | `bus` | registers the driver when the library is loaded, and makes ports of the cards that DPDK offers |
//! | `cryptodev` | a driver of its own, `crypto_pollux`, for a card's AES-XTS engine |
//! | `secondary` | a port in a secondary process: its own bursts, and callbacks that ask the primary |
//! | `operations` | a port's table of callbacks, where DPDK's pointers become references |
//! | `port` | one control call at a time on a `pollux_ethdev::Port`: life cycle, queues, filters, RSS, `rte_flow` and `rte_security` |
//! | `messages` | the questions of secondaries, and the primary's answers |
//! | `burst` | the calls of polling threads, which take no lock |
//! | `mbuf` | `rte_mbuf` as the buffer for which the driver's one data path is compiled |
//! | `memory` | finds the lkey for a buffer, and registers memory that is new |
//! | `processes` | what is in shared memory for all processes to find, and which of them live |
//!
//! Any layer may use the rest. `boundary` keeps panics from C and turns errors into `rte_errno`,
//! `release` holds all that differs between DPDK's releases, `flags` pairs DPDK's flags with ours,
//! and `logging` writes to DPDK's log.

mod boundary;
mod burst;
mod bus;
#[cfg(dpdk_has_crypto)]
mod cryptodev;
mod flags;
mod logging;
mod mbuf;
mod memory;
mod messages;
mod operations;
mod port;
mod processes;
mod release;
mod secondary;
