//! Cards for a foreign program, through `libpollux_sim.so`.
//!
//! The cards start when a process first looks for one, so a wrapper such as `sh`, `timeout` or
//! `gdb` opens none of their files.

use std::ffi::{CStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Once, OnceLock};

use super::process;
use crate::wire::check_files;
use crate::{Error, Simulator, Spec};

/// Holds one port's description after another, each ended by `END`.
const VARIABLE: &str = "POLLUX_SIM";
const END: char = '\n';
const LIBRARY: &str = "libpollux_sim.so";

/// Prepares `command` to run with one simulated port for each of `specs`. `library` is the path
/// of `libpollux_sim.so`.
///
/// # Errors
/// If a description is invalid, its files cannot be used, or the dynamic loader could not use the
/// library's path.
pub fn preload(command: &mut Command, library: &Path, specs: &[Spec]) -> Result<(), Error> {
    Spec::validate_all(specs)?;
    check_files(specs)?;
    let refuse = |reason: String| io::Error::new(io::ErrorKind::InvalidInput, reason).into();
    let library = std::path::absolute(library)?;
    let shown = library.display();
    if !library.is_file() || !library.ends_with(LIBRARY) {
        return Err(refuse(format!(
            "{shown} is not the simulator's library, {LIBRARY}"
        )));
    }
    if library
        .as_os_str()
        .as_bytes()
        .iter()
        .any(|byte| b" :".contains(byte))
    {
        return Err(refuse(format!(
            "the dynamic loader cannot preload {shown}; move it to a path with no space or colon"
        )));
    }
    let mut ports = String::new();
    for mut spec in specs.iter().cloned() {
        // The program may change directory before it looks for a card.
        for file in [&mut spec.rx, &mut spec.tx, &mut spec.report, &mut spec.release]
            .into_iter()
            .flatten()
        {
            *file = std::path::absolute(&file)?;
        }
        let text = spec.to_string();
        if text.contains(END) {
            return Err(refuse(format!(
                "{text:?} holds a line break; rename the file"
            )));
        }
        ports.extend(text.chars().chain([END]));
    }
    // Ours comes last, because sanitizers insist on being first.
    let mut libraries = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    libraries.extend([OsString::from(" "), library.into()]);
    command.env("LD_PRELOAD", libraries).env(VARIABLE, ports);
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

/// Starts the cards that the environment asks for, and says whether the simulator is on.
pub(super) fn ensure_started() -> bool {
    static START: Once = Once::new();
    if let Some(ports) = requested() {
        process::claim();
        if !process::is_forked() {
            START.call_once(|| start(ports).unwrap_or_else(|error| give_up(&*error)));
        }
    }
    process::root().is_some()
}

fn start(ports: &str) -> Result<(), Box<dyn std::error::Error>> {
    process::switch_on()?;
    let specs = ports
        .split_terminator(END)
        .map(str::parse)
        .collect::<Result<Vec<Spec>, _>>()?;
    Simulator::start_for_good(&specs)?;
    Ok(())
}

/// Carrying on would show the program an empty machine, and bury the reason under its errors.
fn give_up(error: &dyn std::error::Error) -> ! {
    eprintln!("pollux: cannot start the simulated ports: {error}");
    process::clean_up();
    // SAFETY: it may be called at any time, unlike `exit`, whose handlers could come back here.
    unsafe { libc::_exit(1) }
}
