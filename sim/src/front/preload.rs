//! Cards for a foreign program, through `libpollux_sim.so`.
//!
//! The cards start when a process first looks for one, so a wrapper such as `sh`, `timeout` or
//! `gdb` opens none of their files.

use std::ffi::{CStr, OsString, c_int, c_void};
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use super::engine::Engine;
use super::host::{self, process};
use super::spec::{check_files, expand_dashes};
use crate::card::Start;
use crate::wire::{CaptureWriter, Run, capture_header, check_apart, is_stdin, is_stdout};
use crate::{Error, Spec};

/// Holds one port's description after another, each ended by `END`.
const VARIABLE: &str = "POLLUX_SIM";
/// Holds the [`Run`].
const FILES_VARIABLE: &str = "POLLUX_SIM_FILES";
const END: char = '\n';
const LIBRARY: &str = "libpollux_sim.so";

static ENGINE: OnceLock<Arc<Engine>> = OnceLock::new();

unsafe extern "C" {
    /// glibc's `atexit` that also gives the exit status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Prepares `command` to run once, with one simulated port for each of `specs`. `library` is the
/// path of `libpollux_sim.so`. For `rx=-` the program gets no standard input, and for `tx=-` its
/// standard output goes to standard error.
///
/// # Errors
/// If a description is invalid, its files cannot be used, or the dynamic loader could not use the
/// library's path.
pub fn preload(command: &mut Command, library: &Path, specs: &[Spec]) -> Result<(), Error> {
    Spec::validate_all(specs)?;
    let mut specs = expand_dashes(specs);
    check_files(&specs)?;
    for output in specs.iter().flat_map(Spec::outputs) {
        known_inputs(command).try_for_each(|input| check_apart(output, input))?;
    }
    let refuse = |reason| Err(io::Error::new(io::ErrorKind::InvalidInput, reason).into());
    let library = std::path::absolute(library)?;
    let shown = library.display();
    if !library.is_file() || !library.ends_with(LIBRARY) {
        return refuse(format!("{shown} is not the simulator's library, {LIBRARY}"));
    }
    let bytes = library.as_os_str().as_bytes();
    if bytes.contains(&b' ') || bytes.contains(&b':') {
        return refuse(format!(
            "the dynamic loader cannot preload {shown}; move it to a path with no space or colon"
        ));
    }
    let (mut ports, mut run) = (String::new(), Run::default());
    for spec in &mut specs {
        share_files(spec, command, &mut run)?;
        let text = spec.to_string();
        if text.contains(END) {
            return refuse(format!("{text:?} holds a line break; rename the file"));
        }
        ports.extend(text.chars().chain([END]));
    }
    // Ours comes last, because sanitizers insist on being first.
    let mut libraries = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    libraries.extend([OsString::from(" "), library.into()]);
    command
        .env("LD_PRELOAD", libraries)
        .env(VARIABLE, ports)
        .env(FILES_VARIABLE, run.0);
    Ok(())
}

/// The program, which may be a script, and testpmd's command files.
fn known_inputs(command: &Command) -> impl Iterator<Item = &Path> {
    let words = || command.get_args().filter_map(|word| word.to_str());
    let names_script = |option: &str| option.starts_with("--cmdline-file");
    let joined = words()
        .filter_map(|word| word.split_once('='))
        .filter(move |pair| names_script(pair.0));
    let apart = words()
        .zip(words().skip(1))
        .filter(move |pair| names_script(pair.0) && !pair.0.contains('='));
    let program = Some(Path::new(command.get_program())).filter(|it| it.components().count() > 1);
    joined
        .chain(apart)
        .map(|pair| Path::new(pair.1))
        .chain(program)
}

/// Gives a port's files names that hold in every process of the run, and in any directory.
fn share_files(spec: &mut Spec, command: &mut Command, run: &mut Run) -> Result<(), Error> {
    let (inputs, outputs) = (
        [&mut spec.rx, &mut spec.release],
        [&mut spec.tx, &mut spec.report],
    );
    for file in inputs.into_iter().chain(outputs).flatten() {
        *file = std::path::absolute(&file)?;
    }
    if spec.rx.as_deref().is_some_and(is_stdin) {
        spec.rx = Some(run.lend(io::stdin().as_fd())?);
        command.stdin(Stdio::null());
    }
    match &spec.tx {
        Some(path) if is_stdout(path) => {
            let mut stdout = io::stdout();
            stdout.write_all(&capture_header())?;
            stdout.flush()?;
            spec.tx = Some(run.lend(stdout.as_fd())?);
            command.stdout(io::stderr());
        }
        Some(path) => {
            // A new file is an empty capture from now on, and one that cannot be written is refused.
            if path.is_file() || !path.exists() {
                CaptureWriter::create(path, &Run::default())?;
            }
            run.add_output(path);
        }
        None => {}
    }
    spec.report.iter().for_each(|path| run.add_output(path));
    Ok(())
}

/// A copy linked into the program leaves the variable to the preloaded one behind it.
fn is_shared_library() -> bool {
    let mut found = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: a successful `dladdr` fills in `found`, whose file name is then a C string.
    unsafe {
        libc::dladdr(is_shared_library as *const libc::c_void, found.as_mut_ptr()) != 0
            && CStr::from_ptr(found.assume_init().dli_fname)
                .to_bytes()
                .ends_with(LIBRARY.as_bytes())
    }
}

fn requested() -> Option<&'static str> {
    static PORTS: OnceLock<Option<String>> = OnceLock::new();
    PORTS
        .get_or_init(|| std::env::var(VARIABLE).ok().filter(|_| is_shared_library()))
        .as_deref()
}

/// Whether the simulator is on, or will be once a card is looked for.
pub(super) fn is_expected() -> bool {
    process::root().is_some() || requested().is_some()
}

/// Starts the cards that the environment asks for, if they have not started.
pub(super) fn start_once() {
    static START: Once = Once::new();
    if let Some(ports) = requested() {
        process::claim();
        if !process::is_forked() {
            START.call_once(|| start(ports).unwrap_or_else(give_up));
        }
    }
}

/// `preload` has checked the files already.
fn start(ports: &str) -> Result<(), Error> {
    host::switch_on()?;
    let specs: Result<Vec<Spec>, _> = ports.split_terminator(END).map(str::parse).collect();
    let run = Run(std::env::var(FILES_VARIABLE).unwrap_or_default());
    let engine = Engine::new(&specs?, Start::After(Duration::ZERO), run)?;
    engine.lock().journal.print = true;
    ENGINE.get_or_init(|| engine).spawn(Engine::run)?;
    // SAFETY: `finish` ignores its argument and does not unwind, and this library stays loaded.
    unsafe { on_exit(finish, std::ptr::null_mut()) };
    Ok(())
}

/// Writes out the files. If a cable has failed, so has a program that thinks otherwise.
extern "C" fn finish(status: c_int, _: *mut c_void) {
    let Some(engine) = ENGINE.get().filter(|_| !process::is_forked()) else {
        return;
    };
    let succeeded = status as u8 == 0;
    // This is asked only once a pipe has stood still. The program's own handlers would note a
    // signal, and nothing would act on that any more.
    let cut_short = || {
        for signal in [libc::SIGINT, libc::SIGTERM] {
            // SAFETY: the default action runs no code in this process.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        !succeeded
    };
    let finished = catch_unwind(AssertUnwindSafe(|| engine.finish_at_exit(cut_short)));
    if succeeded && !matches!(finished, Ok(Ok(()))) {
        // SAFETY: a null stream means all of them.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        exit_with_failure();
    }
}

/// Carrying on would show the program an empty machine, and bury the reason under its errors.
fn give_up(error: Error) {
    eprintln!("pollux: cannot start the simulated ports: {error}");
    exit_with_failure()
}

fn exit_with_failure() -> ! {
    host::clean_up();
    // SAFETY: it may be called at any time, unlike `exit`, whose handlers could come back here.
    unsafe { libc::_exit(1) }
}
