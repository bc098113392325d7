//! The prompt and `--watch`, in a real terminal.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use pollux_tests::built::pollux_path;
use pollux_tests::process::run;
use tempfile::TempDir;

/// A tmux server of the test's own, whose directory is the home directory too.
struct Terminal(TempDir);

impl Terminal {
    fn open() -> Self {
        let terminal = Self(tempfile::tempdir().unwrap());
        terminal.tmux(&["new-session", "-d", "-x", "110", "-y", "40", "sh"]);
        terminal
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("tmux");
        command
            .args(["-f", "/dev/null", "-S"])
            .arg(self.0.path().join("socket"));
        command.env("HOME", self.0.path()).args(arguments);
        command
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        run(&mut self.command(arguments)).succeeded().stdout
    }

    fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    /// Runs `pollux`, and afterwards shows its status and whether it left the terminal as it was.
    fn start(&self, arguments: &str) {
        let line = format!(
            "clear; before=$(stty -g); {} {arguments}; status=$?; \
             [ $(stty -g) = $before ] && echo sound terminal, status $status",
            pollux_path().display()
        );
        self.press(&[&line, "Enter"]);
    }

    #[track_caller]
    fn wait_for(&self, text: &str) {
        let began = Instant::now();
        loop {
            let screen = self.tmux(&["capture-pane", "-p"]);
            // The blank lines at the bottom go, so `$` can stand for the end.
            if (screen.trim_end().to_owned() + "$").contains(text) {
                return;
            }
            assert!(began.elapsed().as_secs() < 60, "no {text:?} in:\n{screen}");
            sleep(Duration::from_millis(30));
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.command(&["kill-server"]).status();
    }
}

#[test]
fn the_prompt_completes_helps_and_remembers() {
    let terminal = Terminal::open();
    terminal.start("testpmd --sim= -- -i");
    terminal.wait_for("testpmd>$");
    terminal.press(&["help set fw", "Enter"]);
    terminal.wait_for("full transmit ring\ntestpmd>$");
    terminal.press(&["set fw", "Tab", "Tab"]);
    terminal.wait_for("icmpecho");
    terminal.press(&["macs", "Tab", "Enter"]);
    terminal.wait_for("Set macswap packet forwarding mode\ntestpmd>$");
    terminal.press(&["C-d"]);
    terminal.wait_for("sound terminal, status 0");

    terminal.start("testpmd --sim= -- -i");
    terminal.wait_for("testpmd>$");
    terminal.press(&["Up"]);
    terminal.wait_for("testpmd> set fwd macswap$");
    terminal.press(&["C-c"]);
    terminal.wait_for("sound terminal, status 0");
}

#[test]
fn the_live_view_of_testpmd_gives_way_to_the_prompt() {
    let terminal = Terminal::open();
    terminal.start("testpmd --sim gen=64,flows=64 --sim= -- -i --watch --rxq=2 --txq=2");
    terminal.wait_for("testpmd>$");
    terminal.press(&["start", "Enter"]);
    for text in [
        "pollux testpmd, io (simulated)",
        "port 0 queue 1",
        "cycles/packet",
    ] {
        terminal.wait_for(text);
    }
    terminal.press(&["q"]);
    terminal.wait_for("testpmd>$");
    terminal.press(&["quit", "Enter"]);
    terminal.wait_for("sound terminal, status 0");
}

#[test]
fn the_live_view_of_l2fwd_ends_with_the_report() {
    let terminal = Terminal::open();
    terminal.start("l2fwd --sim gen=64 --sim= --watch");
    terminal.wait_for("pollux l2fwd (simulated)");
    terminal.wait_for("cycles/packet");
    terminal.press(&["C-c"]);
    terminal.wait_for("RECEIVED");
    terminal.wait_for("sound terminal, status 0");
}
