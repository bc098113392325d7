//! End-to-end tests, a module for each topic. They share one binary because linking is slow.

mod data_path;
mod doctor;
mod filters;
mod flow_rules;
mod life_cycle;
mod port_control;
mod rss;
mod run;
mod stock_software;
