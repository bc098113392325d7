//! `/sys`, `/dev/infiniband` and a few files of `/proc`: real files in a temporary directory, to
//! which the hooks redirect paths. Those that change are rewritten each time they are named.

mod layout;
mod machine;

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::interface::Interface;
use super::registry::Entry;
use super::{lock, process};
use layout::Node;
use machine::Staged;
pub(crate) use machine::memlock;

/// Paths that start so are the simulator's alone, which hides real cards.
const REPLACED: [&str; 11] = [
    "/dev/infiniband",
    "/sys/bus/auxiliary",
    "/sys/bus/pci",
    "/sys/class/infiniband",
    "/sys/class/net/simbond",
    "/sys/class/net/simeth",
    "/sys/class/net/simvsc",
    "/sys/devices/pci0000:7f",
    "/sys/devices/virtual/net/simbond",
    "/sys/devices/virtual/net/simvsc",
    "/sys/module/mlx5_core",
];
const INTERFACES: &str = "/sys/class/net";

pub(crate) fn add(entry: &Arc<Entry>) -> io::Result<()> {
    let root = process::root().ok_or(io::ErrorKind::NotFound)?;
    for (path, node) in layout::of(entry) {
        let depth = path.matches('/').count();
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap_or(root))?;
        match node {
            Node::Text(text) => fs::write(path, text + "\n")?,
            Node::Link(target) => symlink("../".repeat(depth - 1) + &target, path)?,
        }
    }
    Ok(())
}

pub(crate) fn remove(entry: &Arc<Entry>) {
    let Some(root) = process::root() else { return };
    let _alone = lock(&REWRITING);
    // Backwards, so that the links by which a scan finds the device go first.
    for (path, _) in layout::of(entry).iter().rev() {
        let _ = fs::remove_file(root.join(path));
    }
    for directory in layout::directories(&entry.device) {
        let _ = fs::remove_dir_all(root.join(directory));
    }
}

/// A cheap test, with no lock or allocation, that most paths fail.
pub(crate) fn may_redirect(path: &[u8]) -> bool {
    path.starts_with(b"/sys/")
        || path.starts_with(b"/dev/infiniband")
        || machine::FILES.iter().any(|file| path == file.as_bytes())
}

/// The path to use instead of `path`, with the file there brought up to date.
pub(crate) fn redirect(path: &[u8]) -> Option<PathBuf> {
    let replaced = REPLACED.iter().any(|it| path.starts_with(it.as_bytes()));
    let path = Path::new(OsStr::from_bytes(path));
    let lists_interfaces = path == Path::new(INTERFACES);
    if replaced || lists_interfaces {
        process::ensure_started();
    }
    let root = process::root()?;
    let inside = root.join(OsStr::from_bytes(&path.as_os_str().as_bytes()[1..]));
    if replaced {
        refresh(root, &inside);
    } else if process::is_forked() {
        return None;
    } else if lists_interfaces {
        mirror_real_interfaces(&inside);
    } else {
        return match machine::stage(path.to_str()?)? {
            Staged::As(other) => Some(root.join(other)),
            Staged::Text(text) => {
                let file = root.join(path.to_str()?.replace('/', "-"));
                rewrite(root, &file, &text).ok().map(|()| file)
            }
        };
    }
    Some(inside)
}

/// Undoes [`redirect`] in a resolved path.
pub(crate) fn conceal(resolved: &[u8]) -> &[u8] {
    let root = process::root().map(|root| root.as_os_str().as_bytes());
    root.and_then(|root| resolved.strip_prefix(root))
        .filter(|rest| !rest.is_empty())
        .unwrap_or(resolved)
}

fn refresh(root: &Path, file: &Path) -> Option<()> {
    let name = file.file_name()?.to_str()?;
    let (place, _, read) = layout::LIVE.iter().find(|(_, live, _)| *live == name)?;
    let file = file.canonicalize().ok()?;
    let directory = file.strip_prefix(root).ok()?.parent()?;
    let holds = |interface: &Interface| directory == Path::new(&place.directory(interface));
    let text = read(&Interface::all().find(holds)?) + "\n";
    rewrite(root, &file, &text).ok()
}

static REWRITING: Mutex<()> = Mutex::new(());

/// Replaces a file in one step, so that a reader on another thread sees the old or the new.
fn rewrite(root: &Path, file: &Path, text: &str) -> io::Result<()> {
    let _alone = lock(&REWRITING);
    if fs::read(file).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(());
    }
    let draft = root.join("draft");
    fs::write(&draft, text)?;
    fs::rename(draft, file)
}

/// Lists the machine's own interfaces beside ours, but for those of real ConnectX cards.
fn mirror_real_interfaces(listing: &Path) {
    for stale in fs::read_dir(listing).into_iter().flatten().flatten() {
        if !stale.path().exists() {
            let _ = fs::remove_file(stale.path());
        }
    }
    for real in fs::read_dir(INTERFACES).into_iter().flatten().flatten() {
        let driver = fs::read_link(real.path().join("device/driver"));
        if !driver.is_ok_and(|driver| driver.ends_with("mlx5_core")) {
            let _ = symlink(real.path(), listing.join(real.file_name()));
        }
    }
}
