//! Linux judges its stand-in: one script of a driver's calls gives the same results on both.

use pollux_tests::built::on_simulator;
use pollux_tests::c_program;
use pollux_tests::process::run;

use super::{CABLED, cabled_guest};

#[test]
#[ignore = "scripts/test-vm runs it"]
fn the_stand_in_answers_every_call_as_linux_does() {
    let (script, mut guest) = (c_program::on_rdma_core("tests/c/parity"), cabled_guest());
    let ordinary = ["net_raw=0,memlock=1M,problem=no-net-admin"];
    let mut differences = String::new();
    for (user, specs) in [("root", &CABLED[..]), ("unprivileged", &ordinary)] {
        let linux = guest.run(&format!("'{}' {user}", script.display()));
        let linux = linux.succeeded().stdout;
        let ours = run(on_simulator(specs, &script).arg(user)).succeeded();
        assert!(linux.contains("EPERM") == (user != "root"), "{linux}");
        assert_eq!(ours.stdout.lines().count(), linux.lines().count());
        let pairs = linux.lines().zip(ours.stdout.lines());
        for (linux, ours) in pairs.filter(|(linux, ours)| linux != ours) {
            differences += &format!("Linux:    {linux}\nstand-in: {ours}\n");
        }
    }
    assert!(differences.is_empty(), "{differences}");
}
