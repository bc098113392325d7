//! The card's objects, made by the firmware's own commands, which the kernel passes on.
//!
//! The driver owns their rings, and names those, its UARs and its events as DPDK's mlx5 driver
//! does. The flows of group 0 go through the kernel's matchers, into the same tables as those of
//! verbs. Other groups are tables of the driver's own.

mod calls;
mod caps;
mod crypto;
mod device;
mod events;
mod flows;
mod hairpin;
mod queues;
mod request;
mod steering;
mod tables;

pub(super) use calls::{EventChannel, source_of};
pub(super) use caps::HcaCaps;
pub use crypto::Dek;
pub(crate) use crypto::{Association, XtsQp};
pub(super) use device::Devx;
pub(super) use flows::{Actions, Fate, Flow, FlowCounter, Flows};
pub(super) use queues::{Cq, Wq};
pub(super) use steering::{Rqt, Tir, edit_verbs_rqt};
pub(crate) use tables::{group_limits, has_tables};
