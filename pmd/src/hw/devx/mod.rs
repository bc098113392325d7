//! The card's objects, made by the firmware's own commands, which the kernel passes on.
//!
//! The driver owns their rings, and names those, its UARs and its events as DPDK's mlx5 driver
//! does. Flows go through the kernel's matchers, into the same tables as those of verbs.

mod calls;
mod caps;
mod device;
mod events;
mod pattern;
mod queues;
mod request;
mod steering;

pub(super) use calls::EventChannel;
pub(super) use caps::HcaCaps;
pub(super) use device::Devx;
pub(super) use pattern::loses_its_level;
pub(super) use queues::{Cq, Wq};
pub(super) use steering::{FlowCounter, Rqt, Tir, edit_verbs_rqt};
