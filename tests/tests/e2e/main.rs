//! End-to-end tests, a module for each topic. They share one binary because linking is slow.

mod run;
mod stock_software;
