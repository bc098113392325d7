//! What the end-to-end tests share. Run one with `cargo test --test e2e NAME`.

pub mod alone;
pub mod built;
pub mod c_program;
pub mod capture;
pub mod dpdk;
pub mod flows;
pub mod frames;
pub mod guest;
pub mod layered;
pub mod logs;
pub mod namespace;
pub mod numbered;
pub mod process;
pub mod rig;
pub mod segments;
pub mod setup;
pub mod testpmd;
pub mod tshark;

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust-api.md")]
mod rust_api_manual {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/offloads.md")]
mod offloads_manual {}

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
mod readme {}
