//! Error completions, and the way back from them.

use std::process::Command;

use pollux_tests::process::run;
use pollux_tests::{c_program, dpdk};

use super::MODES;

/// Only with scalar Rx: after a fatal error the vector routine resets its queue, and never makes
/// it ready again.
#[test]
fn stock_recovers_from_error_completions() {
    // It dumps each error to a file in /var/log, so it gets one of its own.
    let private_logs = "mount -t tmpfs none /var/log && exec \"$@\"";
    for mode in MODES {
        let mut command = Command::new("unshare");
        command
            .args(["--map-root-user", "--mount", "sh", "-c", private_logs, "sh"])
            .arg(c_program::with_simulator("tests/c/stock_recovery"))
            .arg("")
            .args(dpdk::eal_options())
            .args([
                "-a",
                format!("7f:00.0,rx_vec_en=0,{mode}").trim_end_matches(','),
            ]);
        run(&mut command).succeeded();
    }
}
