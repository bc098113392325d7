//! Child processes that cannot hang a test or outlive it.

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

/// Far more than any step takes on a loaded machine: only a hang reaches it.
const PATIENCE: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Runs a command to its end, with nothing on its standard input.
#[track_caller]
pub fn run(command: &mut Command) -> Finished {
    Running::spawn(command).finish()
}

/// A process whose output is being kept. Dropping it kills its process group.
pub struct Running {
    child: Child,
    description: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

/// What a process printed, and how it ended.
#[derive(Debug)]
pub struct Finished {
    /// The exit code or signal.
    pub status: ExitStatus,
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
    pub(crate) description: String,
}

fn text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

/// The same command under the emulator that runs these tests, if there is one and the program is ours.
fn under_runner(command: &Command) -> Option<Command> {
    let runner = std::env::var_os("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER")?;
    let built = std::env::current_exe().ok()?;
    let is_ours =
        std::path::Path::new(command.get_program()).starts_with(built.ancestors().nth(2)?);
    let mut emulated = is_ours.then(|| Command::new(runner))?;
    emulated.arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => emulated.env(name, value),
            None => emulated.env_remove(name),
        };
    }
    emulated.current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
    Some(emulated)
}

impl Running {
    /// Starts the command, with its standard input held open.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let mut emulated = under_runner(command);
        let command = emulated.as_mut().unwrap_or(command);
        let description = format!("{command:?}");
        command
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap());
        match command.stdin(Stdio::piped()).process_group(0).spawn() {
            Ok(child) => Self {
                child,
                description,
                stdout,
                stderr,
            },
            Err(error) => panic!("{description}: {error}; scripts/setup installs the tests' tools"),
        }
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Standard output and standard error so far.
    pub fn output(&self) -> String {
        text(&self.stdout) + &text(&self.stderr)
    }

    /// Standard output so far.
    pub fn output_on_stdout(&self) -> String {
        text(&self.stdout)
    }

    /// Writes one line to standard input.
    pub fn type_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Sends a signal, such as `libc::SIGINT`.
    pub fn signal(&self, signal: i32) {
        // SAFETY: `kill` touches no memory.
        assert_eq!(unsafe { libc::kill(self.id() as i32, signal) }, 0);
    }

    /// Waits for a condition, and fails if the process ends without it.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        let start = Instant::now();
        loop {
            let ended = self.child.try_wait().unwrap();
            if condition(self) {
                return;
            }
            if ended.is_some() || start.elapsed() > PATIENCE {
                let end = ended.map_or("hung".to_owned(), |status| format!("ended ({status})"));
                panic!(
                    "{} {end} before {what}:\n{}",
                    self.description,
                    self.output()
                );
            }
            sleep(POLL_INTERVAL);
        }
    }

    /// Waits until the process has printed `text`.
    #[track_caller]
    pub fn wait_for_output(&mut self, text: &str) {
        self.wait_until(&format!("printing {text:?}"), |process| {
            process.output().contains(text)
        });
    }

    /// Closes standard input, and waits for the end.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        drop(self.child.stdin.take());
        let start = Instant::now();
        loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                let (stdout, stderr) = (text(&self.stdout), text(&self.stderr));
                return Finished {
                    status,
                    stdout,
                    stderr,
                    description: self.description.clone(),
                };
            }
            assert!(
                start.elapsed() < PATIENCE,
                "{} hung:\n{}",
                self.description,
                self.output()
            );
            sleep(POLL_INTERVAL);
        }
    }

    /// Presses Ctrl-C, and waits for the end.
    #[track_caller]
    pub fn interrupt(self) -> Finished {
        self.signal(libc::SIGINT);
        self.finish()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            // SAFETY: `killpg` touches no memory, and the unreaped child still owns the group.
            unsafe { libc::killpg(self.id() as i32, libc::SIGKILL) };
            _ = self.child.wait();
        }
    }
}

impl Finished {
    /// Requires exit status 0.
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert!(self.status.success(), "{}", self.transcript());
        self
    }

    /// Requires a failing exit code, not a signal or a panic, and `cause` on standard error.
    #[track_caller]
    pub fn failed_with(self, cause: &str) -> Self {
        let refused = self
            .status
            .code()
            .is_some_and(|code| code != 0 && code != 101);
        assert!(
            refused && self.stderr.contains(cause),
            "no {cause:?} in {}",
            self.transcript()
        );
        self
    }

    /// Requires `text` on standard output or standard error.
    #[track_caller]
    pub fn printed(self, text: &str) -> Self {
        let found = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(found, "no {text:?} in {}", self.transcript());
        self
    }

    /// Standard output, which must be exactly one JSON value.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{}", self.transcript()))
    }

    fn transcript(&self) -> String {
        format!(
            "{} ({}):\n{}{}",
            self.description, self.status, self.stdout, self.stderr
        )
    }
}
