//! The kernel around the card: sysfs, the device file, network interfaces and netlink.
//!
//! The card implements [`Hardware`] and is made visible with [`plug`]. Everything else here
//! answers the C library's calls on its behalf.

mod device;
mod netdev;
mod registry;

pub(crate) use device::{Counter, Device, Errno, Hardware, Privilege, UverbsFile};
pub(crate) use netdev::Netdev;
pub(crate) use registry::{Plugged, Slot, plug};
