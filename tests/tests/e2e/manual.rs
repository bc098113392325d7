//! Every command in the manual's shell blocks runs, as a user would type it in a terminal.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use pollux_tests::built::{build, pollux_path, simulator_library, workspace};
use pollux_tests::capture::Scratch;
use pollux_tests::frames::{self, STRANGER_MAC};
use pollux_tests::process::Running;

/// A command that holds one of these cannot run here.
const NOT_RUN: [(&str, &str); 7] = [
    (
        "pollux vm ",
        "a boot is slow, and scripts/test-vm has its own",
    ),
    ("3b:00.", "it needs a card"),
    ("sudo ", "it changes the machine"),
    ("scripts/", "it sets up, builds, tests or measures it all"),
    ("cargo ", "it builds or tests it all"),
    ("meson ", "dpdk_driver builds and installs with meson"),
    ("pollux-dpdk", "dpdk_driver links to what meson installs"),
];

/// A command that holds one of these may fail, with this status and text.
const FAILING: [(&str, i32, &str); 4] = [
    ("doctor --sim problem=", 1, "Usable: 0"),
    ("pollux doctor ", 1, "No ConnectX card"),
    ("selftest --sim faults=", 1, "FAILED"),
    ("timeout ", 124, "RX-packets"),
];

#[derive(Default)]
struct Example {
    command: String,
    /// What a console block shows after the command.
    output: String,
    /// The last text block before it, which is its command file if it names one.
    file: String,
}

fn examples(page: &str) -> Vec<Example> {
    let (mut examples, mut file) = (Vec::<Example>::new(), "");
    for block in page.split("```").skip(1).step_by(2) {
        let (language, body) = block.split_once('\n').unwrap();
        let prompt = match language {
            "sh" | "bash" | "shell" => "",
            "console" => "$ ",
            "text" => {
                file = body;
                continue;
            }
            "" if body.starts_with("pollux ") => "",
            _ => continue,
        };
        for line in body.replace("\\\n", "").lines() {
            match line.strip_prefix(prompt) {
                Some(command) if command.is_empty() || command.starts_with('#') => {}
                Some(command) => examples.push(Example {
                    command: command.into(),
                    file: file.into(),
                    ..Example::default()
                }),
                None => examples.last_mut().unwrap().output += &format!("{line}\r\n"),
            }
        }
    }
    examples
}

/// For a command that goes on until it is told: what it shows once it works, and the keys then.
fn ending(command: &str) -> Option<(&str, &str)> {
    let has = |wanted| command.split(' ').any(|word| word == wanted);
    if has("--watch") {
        Some(("cycles/packet", "q"))
    } else if has("-i") {
        Some(("testpmd> ", "quit"))
    } else if has("--stats-period") && !has("--duration") && !has("timeout") {
        Some(("RX-packets", "\x03"))
    } else {
        None
    }
}

/// A directory with the files that the examples speak of.
fn directory(example: &Example) -> Scratch {
    let mut query = frames::udp(STRANGER_MAC, 1, &[0; 30]);
    query[36..38].copy_from_slice(&53_u16.to_be_bytes());
    let scratch = Scratch::with_input(&[vec![query; 3], frames::mixed(100, 1)].concat());
    fs::create_dir(scratch.path("build")).unwrap();
    symlink(pollux_path(), scratch.path("build/pollux")).unwrap();
    let mut words = example.command.split([' ', '=']);
    if words.any(|word| word == "--cmdline-file") {
        fs::write(scratch.path(words.next().unwrap()), &example.file).unwrap();
    }
    scratch
}

fn try_out(example: &Example) {
    let (command, scratch) = (&example.command, directory(example));
    // DPDK refuses a path beneath a directory that anyone can write, so the plugin goes by name.
    let line = command.replace("-d build/", "-d ");
    let line = format!("stty rows 40 cols 110; set -o pipefail; {line}");
    let path = env::var("PATH").unwrap();
    let path = format!("{}:{path}", scratch.path("build").display());
    let mut script = Command::new("script");
    script
        .args(["--quiet", "--return", "--command", &line, "/dev/null"])
        .current_dir(&scratch)
        .envs([("SHELL", "/bin/bash"), ("TERM", "xterm"), ("PATH", &path)])
        .env("HOME", scratch.as_ref())
        .env("POLLUX_SIM_LIBRARY", simulator_library())
        .env("LD_LIBRARY_PATH", build("--lib"));
    let mut terminal = Running::spawn(&mut script);
    if let Some((sign, keys)) = ending(command) {
        terminal.wait_for_output(sign);
        terminal.type_line(keys);
    }
    let finished = terminal.finish();
    let is_foreseen = |&(part, status, text): &(&str, i32, &str)| {
        command.contains(part)
            && finished.status.code() == Some(status)
            && finished.stdout.contains(text)
    };
    if !FAILING.iter().any(is_foreseen) {
        finished.succeeded().printed(&example.output);
    }
}

#[test]
fn every_command_that_needs_no_card_runs() {
    let docs = fs::read_dir(workspace().join("docs")).unwrap();
    let pages = docs.map(|entry| entry.unwrap().path());
    let pages: Vec<PathBuf> = pages
        .filter(|path| path.extension().is_some_and(|it| it == "md"))
        .chain([workspace().join("README.md")])
        .collect();
    let mut all: Vec<_> = (pages.iter())
        .flat_map(|page| examples(&fs::read_to_string(page).unwrap()))
        .collect();
    for (part, reason) in NOT_RUN {
        let left_out = all.extract_if(.., |it| it.command.contains(part));
        left_out.for_each(|it| println!("not run, as {reason}: {}", it.command));
    }
    assert!(all.len() >= 20, "only {} commands were found", all.len());
    all.iter().for_each(try_out);
}
