//! LRO, buffer split, scheduled sends, hairpins, and what a ring does as it runs low.

mod faults;
mod hairpin;
mod low_ring;
mod lro;
mod schedule;
mod split;
mod testpmd;
