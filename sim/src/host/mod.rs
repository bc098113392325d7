//! The kernel around the card: sysfs, the device file, network interfaces and netlink.
//!
//! The card implements [`Hardware`] and is made visible with [`plug`]. Everything else here
//! answers the C library's calls on its behalf.

mod descriptors;
mod device;
mod ethtool;
mod hooks;
mod interface;
mod netdev;
mod netlink;
mod node;
mod preload;
mod problem;
mod process;
mod registry;
mod sysfs;
#[cfg(test)]
mod tests;

pub(crate) use device::{Counter, Device, Errno, Hardware, Privilege, UverbsFile};
pub(crate) use netdev::Netdev;
pub use preload::preload;
pub use problem::Problem;
pub(crate) use registry::{Plugged, Slot, plug};
