//! Setting up the guest: its own file systems, the shared directories, and the cards.

use std::ffi::CStr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use rustix::mount::{MountFlags, mount};

use crate::vm::kernel::CARD_DRIVERS;
use crate::vm::tools::SYSTEM_PATH;

/// Holds `pollux`, and comes first in the command's `PATH`.
pub const OWN_PROGRAMS: &str = "/run/pollux/bin";

const FILE_SYSTEMS: [(&str, &str, &CStr); 8] = [
    ("proc", "/proc", c""),
    ("sysfs", "/sys", c""),
    ("debugfs", "/sys/kernel/debug", c""),
    ("devtmpfs", "/dev", c""),
    ("devpts", "/dev/pts", c""),
    ("tmpfs", "/dev/shm", c""),
    ("hugetlbfs", "/dev/hugepages", c"mode=1777"),
    ("tmpfs", "/run", c"mode=755"),
];

const LINKS: [(&str, &str); 4] = [
    ("/proc/self/fd", "/dev/fd"),
    ("/proc/self/fd/0", "/dev/stdin"),
    ("/proc/self/fd/1", "/dev/stdout"),
    ("/proc/self/fd/2", "/dev/stderr"),
];

/// Each side sees at once what the other has written.
const SHARE_OPTIONS: &CStr = c"trans=virtio,msize=512000,access=any,cache=mmap,noxattr";

/// Tries for five seconds.
pub fn wait_for<T>(mut find: impl FnMut() -> Option<T>) -> Option<T> {
    (0..500).find_map(|_| {
        find().or_else(|| {
            thread::sleep(Duration::from_millis(10));
            None
        })
    })
}

fn mount_at(source: &str, place: &Path, kind: &str, options: &CStr) -> Result<()> {
    fs::create_dir_all(place)
        .and_then(|()| Ok(mount(source, place, kind, MountFlags::empty(), options)?))
        .with_context(|| format!("the guest cannot mount {}", place.display()))
}

pub fn mount_own() -> Result<()> {
    for (kind, place, options) in FILE_SYSTEMS {
        mount_at(kind, place.as_ref(), kind, options)?;
    }
    for (target, link) in LINKS {
        symlink(target, link)?;
    }
    fs::create_dir_all(OWN_PROGRAMS)?;
    symlink(env::current_exe()?, Path::new(OWN_PROGRAMS).join("pollux"))?;
    Ok(rustix::system::sethostname(b"pollux-vm")?)
}

pub fn mount_shares(shares: &[PathBuf]) -> Result<()> {
    for (index, share) in shares.iter().enumerate() {
        mount_at(&format!("share{index}"), share, "9p", SHARE_OPTIONS)?;
    }
    Ok(())
}

fn set(path: &str, value: impl ToString) -> Result<()> {
    fs::write(path, value.to_string()).with_context(|| format!("the guest cannot set {path}"))
}

/// Loads the drivers, and brings each card's interface up, silent until it is given an address.
pub fn start_cards(mtus: &[u16]) -> Result<()> {
    const UP_BROADCAST_MULTICAST: u32 = 0x1003;
    const NO_LINK_LOCAL_ADDRESS: u32 = 1;
    set(
        "/proc/sys/net/ipv6/conf/default/addr_gen_mode",
        NO_LINK_LOCAL_ADDRESS,
    )?;
    set("/sys/class/net/lo/flags", UP_BROADCAST_MULTICAST)?;

    let mut modprobe = Command::new("modprobe");
    modprobe
        .env("PATH", SYSTEM_PATH)
        .arg("-a")
        .args(CARD_DRIVERS);
    let loaded = modprobe
        .status()
        .context("cannot run modprobe; install the package kmod")?;
    ensure!(loaded.success(), "the guest cannot load the cards' drivers");

    for (index, mtu) in mtus.iter().enumerate() {
        let interface = format!("/sys/class/net/eth{index}");
        let verbs = format!("/sys/class/infiniband/mlx5_{index}");
        let is_bound = [&interface, &verbs].iter().all(|it| Path::new(it).exists());
        ensure!(is_bound, "the guest's kernel has not taken card {index}");
        set(&format!("{interface}/mtu"), mtu)?;
        set(&format!("{interface}/flags"), UP_BROADCAST_MULTICAST)?;
    }
    for index in 0..mtus.len() {
        let state = || fs::read_to_string(format!("/sys/class/net/eth{index}/operstate")).ok();
        let is_up = wait_for(|| state().filter(|it| it == "up\n")).is_some();
        ensure!(is_up, "the guest's eth{index} has no link");
    }
    Ok(())
}
