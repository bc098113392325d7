//! A guest of `pollux vm` that runs many commands, since a boot is slow.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use crate::built::pollux;
use crate::capture::Scratch;
use crate::process::{Finished, Running};

/// `pollux vm` in a directory, with one card for each SPEC, up to the command.
pub fn in_guest(specs: &[&str], scratch: &Scratch) -> Command {
    let mut command = pollux("vm");
    command.args(specs.iter().flat_map(|spec| ["--sim", spec]));
    command.arg("--").current_dir(scratch);
    command
}

/// A shell in a guest. Its current directory is `scratch`.
pub struct Guest {
    /// The files that both sides see.
    pub scratch: Scratch,
    shell: Running,
    jobs: usize,
}

/// A script that runs in the guest.
pub struct Job {
    number: usize,
    script: String,
}

impl Guest {
    /// Starts a guest, and waits for its shell.
    pub fn boot(specs: &[&str], scratch: Scratch) -> Self {
        let mut shell = Running::spawn(in_guest(specs, &scratch).arg("bash"));
        shell.type_line("echo booted");
        shell.wait_for_output("booted");
        Self {
            scratch,
            shell,
            jobs: 0,
        }
    }

    /// Starts a script of bash, which fails with the first of its commands that does.
    pub fn start(&mut self, script: &str) -> Job {
        self.jobs += 1;
        let (number, script) = (self.jobs, script.to_owned());
        fs::write(self.scratch.path(&format!("{number}.sh")), &script).unwrap();
        self.shell.type_line(&format!(
            "(set -eo pipefail; . ./{number}.sh) >{number}.out 2>{number}.err & job{number}=$!"
        ));
        Job { number, script }
    }

    /// What a job has printed so far, on `out` or `err`.
    fn printed(scratch: &Scratch, job: &Job, stream: &str) -> String {
        let bytes = fs::read(scratch.path(&format!("{}.{stream}", job.number)));
        String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
    }

    /// Waits until something holds of the shared files.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, condition: impl Fn(&Scratch) -> bool) {
        self.shell.wait_until(what, |_| condition(&self.scratch));
    }

    /// Waits until a job has printed `text`.
    #[track_caller]
    pub fn wait_for_output(&mut self, job: &Job, text: &str) {
        let has_it = |scratch: &Scratch| {
            ["out", "err"]
                .iter()
                .any(|it| Self::printed(scratch, job, it).contains(text))
        };
        self.wait_until(&format!("`{}` printing {text:?}", job.script), has_it);
    }

    /// Waits for a job's end.
    #[track_caller]
    pub fn finish(&mut self, job: Job) -> Finished {
        let number = job.number;
        self.shell.type_line(&format!(
            "wait $job{number}; echo $? is the status of {number}."
        ));
        let sentence = format!(" is the status of {number}.");
        self.shell.wait_for_output(&sentence);
        let output = self.shell.output_on_stdout();
        let status = output.lines().find_map(|it| it.strip_suffix(&sentence));
        Finished {
            status: ExitStatus::from_raw(status.unwrap().parse::<i32>().unwrap() << 8),
            stdout: Self::printed(&self.scratch, &job, "out"),
            stderr: Self::printed(&self.scratch, &job, "err"),
            description: job.script,
        }
    }

    /// Sends SIGTERM to a job, which must have used `exec`, and waits for its end.
    #[track_caller]
    pub fn stop(&mut self, job: Job) -> Finished {
        self.shell.type_line(&format!("kill $job{}", job.number));
        self.finish(job)
    }

    /// Runs a script to its end.
    #[track_caller]
    pub fn run(&mut self, script: &str) -> Finished {
        let job = self.start(script);
        self.finish(job)
    }

    /// Requires that neither the kernel nor the cards have complained of each other, and ends the
    /// guest.
    #[track_caller]
    pub fn shut_down(mut self) -> Scratch {
        let log = self
            .run("dmesg --level=warn,err,crit,alert,emerg | sed '/out-of-tree module/d'")
            .succeeded()
            .stdout;
        let words = ["mlx5", "infiniband", "eth0", "eth1", "WARNING", "BUG"];
        assert!(!words.iter().any(|it| log.contains(it)), "{log}");
        assert_eq!(self.shell.finish().succeeded().stderr, "");
        self.scratch
    }
}
