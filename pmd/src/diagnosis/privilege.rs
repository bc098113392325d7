//! What the kernel lets this process do.

use std::env;
use std::fs::File;
use std::io;
use std::path::Path;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use pollux_ethdev::sysfs;
use procfs::FromRead;
use procfs::process::Status;

use super::{Finding, Severity};

const CAP_NET_ADMIN: u32 = 12;
const CAP_NET_RAW: u32 = 13;
const CAP_IPC_LOCK: u32 = 14;

/// A pool of the default size, with its rings.
const MEMLOCK_FOR_ONE_POOL: u64 = 24 << 20;
const MEMLOCK_FOR_MOST_USES: u64 = 1 << 30;

pub(super) fn in_container() -> bool {
    let markers = ["/.dockerenv", "/run/.containerenv"];
    markers.iter().any(|file| Path::new(file).exists())
        || env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

pub(super) fn status() -> Option<Status> {
    Status::from_file("/proc/self/status").ok()
}

fn lacks(capability: u32) -> bool {
    status().is_some_and(|it| it.capeff >> capability & 1 == 0)
}

fn grant(finding: Finding, capability: &str) -> Finding {
    if in_container() {
        return finding
            .run(
                "give it to the container",
                format!("docker run --cap-add {capability} IMAGE"),
            )
            .advise(format!(
                "in a pod, add {capability} to securityContext.capabilities.add"
            ));
    }
    let program = env::current_exe().unwrap_or_else(|_| "PROGRAM".into());
    let program = program.to_string_lossy().replace('\'', r"'\''");
    // `setcap` replaces a file's whole set, so naming one capability would take the others away.
    finding
        .run(
            "give it to the program",
            format!("sudo setcap cap_net_raw,cap_net_admin,cap_ipc_lock+ep '{program}'"),
        )
        .advise(format!(
            "in a systemd unit, set AmbientCapabilities=CAP_{capability}"
        ))
}

pub(super) fn net_raw() -> Option<Finding> {
    if !lacks(CAP_NET_RAW) {
        return user_namespace();
    }
    let problem = "the process lacks CAP_NET_RAW, which queues and flow rules need";
    let finding = Finding::new(Severity::Error, "no-net-raw", problem);
    Some(grant(finding, "NET_RAW"))
}

fn user_namespace() -> Option<Finding> {
    let map = sysfs::read("/proc/self/uid_map").unwrap_or_default();
    let initial = map.is_empty() || map.split_whitespace().eq(["0", "0", "4294967295"]);
    (!initial).then(|| {
        let problem = "the process holds its capabilities only within a user namespace, which \
                       most kernels do not accept for a card";
        Finding::new(Severity::Warning, "user-namespace", problem)
            .run("run it outside", "docker run --userns host IMAGE")
    })
}

pub(super) fn net_admin() -> Option<Finding> {
    lacks(CAP_NET_ADMIN).then(|| {
        let problem = "the process lacks CAP_NET_ADMIN, which it needs only to change the \
                       interface: its state, MTU or pause settings, or a virtual function's filters; \
                       and to read the module's EEPROM";
        let finding = Finding::new(Severity::Note, "no-net-admin", problem);
        grant(finding, "NET_ADMIN").advise("make the change beforehand, with ip or ethtool")
    })
}

/// Any limit on locked memory that applies. Its severity says how tight it is.
pub(super) fn memlock() -> Option<Finding> {
    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    if limit == RLIM_INFINITY || !lacks(CAP_IPC_LOCK) {
        return None;
    }
    let severity = match limit {
        ..MEMLOCK_FOR_ONE_POOL => Severity::Error,
        MEMLOCK_FOR_ONE_POOL..MEMLOCK_FOR_MOST_USES => Severity::Warning,
        _ => Severity::Note,
    };
    let pinned = status().and_then(|it| it.vmpin).filter(|&used| used > 0);
    let in_use = pinned.map_or(String::new(), |used| format!(" ({used} KiB are in use)"));
    let problem = format!(
        "locked memory is limited to {} KiB{in_use}, and a port locks all its pools and rings, \
         about {} KiB by default",
        limit >> 10,
        MEMLOCK_FOR_ONE_POOL >> 10
    );
    let finding = Finding::new(severity, "memlock", problem)
        .run(
            "lift this shell's limit",
            "sudo prlimit --pid $$ --memlock=unlimited",
        )
        .advise("in a systemd unit, set LimitMEMLOCK=infinity")
        .run("lift a container's", "docker run --ulimit memlock=-1 IMAGE");
    Some(finding)
}

/// Whether fewer descriptors are left than opening a device takes.
pub(super) fn is_short_of_files() -> bool {
    let spare: io::Result<Vec<_>> = (0..4).map(|_| File::open("/")).collect();
    spare.is_err_and(|error| error.raw_os_error() == Some(libc::EMFILE))
}

/// Why a call failed with `EMFILE`.
pub fn open_files() -> Finding {
    let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or_default();
    let problem = format!("the limit on open files is {limit}");
    Finding::new(Severity::Error, "open-files", problem)
        .run("raise it", "ulimit -n NUMBER")
        .advise("in a systemd unit, set LimitNOFILE")
}
