//! DPDK's own mlx5 driver, which works on cards, judges each of the simulator's features: as it comes,
//! which is on DevX, and on verbs where that reaches the card in another way.

mod compression;
mod faults;
mod interrupts;
mod models;
mod offloads;
mod steering;

use pollux_tests::testpmd::{Testpmd, assert_has};

/// The devargs for stock on DevX, and on verbs.
const MODES: [&str; 2] = ["", VERBS];
const VERBS: &str = "dv_flow_en=0";
