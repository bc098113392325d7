//! The kernel's verbs layer and its mlx5 driver, behind the device file's `ioctl`.
//!
//! `request` reads a command, `dispatch` finds its handler, and each handler is a method of
//! `call::Call`. Handlers check what the kernel checks, and give the rest to firmware as `commands`.
//! The card reaches the program through `pinned` memory and the `kernel`'s files.

mod abi;
mod call;
mod clock_info;
mod commands;
mod context;
mod cq;
mod device;
mod devx;
mod devx_events;
mod devx_filter;
mod dispatch;
mod events;
mod flow;
mod flow_actions;
mod flow_groups;
mod flow_matcher;
mod flow_specs;
mod flow_tables;
mod kernel;
mod listeners;
mod mr;
mod objects;
mod qp;
mod qp_state;
mod query;
mod rates;
mod request;
mod wq;

use super::pinned;
pub(super) use context::{close, keep_time, open, set_ptp_time};
pub(super) use device::{port_counters, probe};
pub(super) use dispatch::run;
pub(super) use kernel::Card;
pub(super) use objects::destroy_removed;
pub(super) use request::Request;
