//! End-to-end tests, a module for each topic. They share one binary because linking is slow.

mod bench;
mod data_path;
mod differential;
mod doctor;
mod dpdk_applications;
mod dpdk_driver;
mod examples;
mod filters;
mod flow_rules;
mod l2fwd;
mod l2fwd_captures;
mod life_cycle;
mod limits;
mod linux_stack;
mod port_control;
mod refusals;
mod resources;
mod rss;
mod run;
mod selftest;
mod steering_model;
mod stock_features;
mod stock_software;
mod terminal;
mod testpmd;
mod testpmd_parity;
