//! A DPDK port that is polled, watched and controlled from several threads, and set up oddly.

use std::process::Command;

use pollux_tests::process::run;
use pollux_tests::{c_program, dpdk};

fn case(name: &str) {
    let mut command = Command::new(c_program::with_simulator("tests/c/life_cycle"));
    dpdk::with_plugin(command.env("CASE", name).arg("")).args(["-a", "7f:00.0"]);
    run(&mut command).succeeded().printed(name);
}

#[test]
fn stopping_a_port_waits_for_a_slow_burst() {
    case("port_stop");
}

#[test]
fn stopping_a_queue_waits_for_a_slow_burst() {
    case("queue_stop");
}

#[test]
fn counts_and_descriptor_states_are_right_and_change_nothing() {
    case("gauges");
}

#[test]
fn a_monitoring_thread_does_not_disturb_a_queue_that_recovers() {
    case("monitor");
}

#[test]
fn interrupts_are_enabled_while_another_thread_controls_the_port() {
    case("interrupts");
}

#[test]
fn an_interrupt_is_enabled_although_its_queue_is_being_started() {
    case("interrupt_during_start");
}

#[test]
fn a_port_starts_again_after_any_change_of_its_mtu() {
    case("mtu");
}

#[test]
fn a_port_starts_with_a_queue_that_is_not_set_up() {
    case("missing_queue");
}

#[test]
fn the_event_thread_runs_where_dpdks_control_threads_do() {
    case("affinity");
}
