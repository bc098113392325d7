//! Private networks, which an ordinary user can make too.

use std::ffi::OsStr;
use std::process::Command;
use std::{env, thread};

use crate::process::{Finished, Running, run};

/// A network namespace, which lasts until this is dropped.
pub struct Namespace {
    holder: Running,
}

impl Namespace {
    /// A network in a user namespace of its own, where the test is root.
    pub fn isolated() -> Self {
        Self::held_by(Command::new("unshare").arg("--map-root-user"))
    }

    /// Another network in the same user namespace.
    pub fn sibling(&self) -> Self {
        Self::held_by(&mut self.command("unshare"))
    }

    fn held_by(unshare: &mut Command) -> Self {
        let mut holder =
            Running::spawn(unshare.args(["--net", "sh", "-c", "echo entered; exec cat"]));
        holder.wait_for_output("entered\n");
        Self { holder }
    }

    /// The id by which `ip link set ... netns` knows this network.
    pub fn id(&self) -> u32 {
        self.holder.id()
    }

    /// A program to be run in this network.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut nsenter = Command::new("nsenter");
        nsenter.args(["--user", "--net", "--preserve-credentials"]);
        nsenter.arg(format!("--target={}", self.id())).arg(program);
        nsenter
    }

    /// Runs a shell script here, which must succeed.
    #[track_caller]
    pub fn shell(&self, script: &str) -> Finished {
        run(self.command("sh").args(["-ec", script])).succeeded()
    }
}

/// Runs the calling test again, alone and as root of a network of its own, and returns true. In
/// that second run it returns false at once.
#[track_caller]
pub fn rerun_isolated() -> bool {
    const MARKER: &str = "POLLUX_TEST_IS_ISOLATED";
    if env::var_os(MARKER).is_some() {
        return false;
    }
    let (network, test) = (Namespace::isolated(), thread::current());
    let mut command = network.command(env::current_exe().unwrap());
    command
        .args(["--exact", test.name().unwrap()])
        .env(MARKER, "1");
    run(&mut command).succeeded().printed(" 1 passed");
    true
}
