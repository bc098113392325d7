//! What the whole process sees of its privilege and its machine. Where cards disagree, the worse
//! case shows.

use std::fs;
use std::path::{Path, PathBuf};

use crate::host::interface::Interface;
use crate::host::{Device, Problem, registry};

/// The files outside `/sys` that may be replaced.
pub(super) const FILES: [&str; 6] = [
    "/proc/self/status",
    "/proc/meminfo",
    "/proc/net/route",
    "/proc/net/ipv6_route",
    "/.dockerenv",
    "/run/.containerenv",
];

const CAP_NET_ADMIN: u32 = 12;
const CAP_NET_RAW: u32 = 13;
const CAP_IPC_LOCK: u32 = 14;

fn any(test: impl Fn(&Device) -> bool) -> bool {
    registry::present().iter().any(|entry| test(&entry.device))
}

fn staged(problem: Problem) -> bool {
    any(|device| device.has(problem))
}

/// The simulated RLIMIT_MEMLOCK, if there is one.
pub(in crate::host) fn memlock() -> Option<u64> {
    registry::present()
        .iter()
        .filter_map(|entry| entry.device.privilege.memlock)
        .min()
}

pub(super) fn redirect(root: &Path, path: &str) -> Option<PathBuf> {
    let module = |missing| {
        Some(root.join(if staged(missing) {
            "absent"
        } else {
            "sys/module/mlx5_core"
        }))
    };
    let real = || fs::read_to_string(path).unwrap_or_default();
    let text = match path {
        "/sys/module/mlx5_ib" => return module(Problem::NoMlx5Ib),
        "/sys/module/ib_uverbs" => return module(Problem::NoUverbs),
        "/proc/self/status" => edit(&real(), |key, value| {
            (key == "CapEff").then(|| capabilities(value))
        }),
        "/proc/meminfo" if staged(Problem::NoHugePages) => edit(&real(), |key, _| {
            key.starts_with("HugePages_").then(|| "0".to_owned())
        }),
        "/sys/kernel/mm/transparent_hugepage/enabled" if staged(Problem::NoHugePages) => {
            "always madvise [never]\n".to_owned()
        }
        "/proc/net/route" if staged(Problem::DefaultRoute) || staged(Problem::Address) => {
            let default = |name: &str| {
                format!("{name}\t00000000\t010200C0\t0003\t0\t0\t0\t00000000\t0\t0\t0\n")
            };
            let subnet = |name: &str| {
                format!("{name}\t000200C0\t00000000\t0001\t0\t0\t0\t00FFFFFF\t0\t0\t0\n")
            };
            // This file has only the main table, unlike the one for IPv6.
            let main = |problem| move |it: &Device| it.has(problem) && !it.has(Problem::Vrf);
            real()
                + &routes(main(Problem::DefaultRoute), default)
                + &routes(main(Problem::Address), subnet)
        }
        "/proc/net/ipv6_route" if staged(Problem::DefaultRoute6) => {
            let (anywhere, router) = (format!("{:032} 00", 0), format!("fe80{:028}", 1));
            let route = |name: &str| {
                format!(
                    "{anywhere} {anywhere} {router} 00000400 00000001 00000000 00000003 {name}\n"
                )
            };
            real() + &routes(|it| it.has(Problem::DefaultRoute6), route)
        }
        "/.dockerenv" if staged(Problem::Container) => String::new(),
        "/.dockerenv" | "/run/.containerenv" => return Some(root.join("absent")),
        _ => return None,
    };
    let file = root.join(path.replace('/', "-"));
    super::rewrite(root, &file, &text).ok().map(|()| file)
}

/// Replaces values in lines of the form `key: value`.
fn edit(text: &str, replace: impl Fn(&str, &str) -> Option<String>) -> String {
    let edited = |line: &str| {
        let (key, value) = line.split_once(':')?;
        Some(format!("{key}:\t{}", replace(key, value.trim())?))
    };
    text.lines()
        .map(|line| edited(line).unwrap_or_else(|| line.to_owned()) + "\n")
        .collect()
}

fn capabilities(real: &str) -> String {
    let taken = [
        (CAP_NET_ADMIN, any(|device| !device.net_admin())),
        (CAP_NET_RAW, any(|device| !device.privilege.net_raw)),
        (CAP_IPC_LOCK, memlock().is_some()),
    ];
    let real = u64::from_str_radix(real, 16).unwrap_or(0);
    let set = taken.iter().fold(real, |set, &(bit, taken)| {
        set & !(1 << bit) | u64::from(!taken) << bit
    });
    format!("{set:016x}")
}

/// A route for each card that is chosen. It belongs to the bridge or the bond, if there is one.
fn routes(chosen: impl Fn(&Device) -> bool, route: impl Fn(&str) -> String) -> String {
    let holders =
        Interface::all().filter(|interface| interface.port == 0 && chosen(interface.device()));
    holders
        .map(|interface| match interface.device() {
            device if device.has(Problem::OpenVswitch) => {
                route(&format!("simbr{}", device.slot.number()))
            }
            device if device.has(Problem::Bond) => {
                route(&format!("simbond{}", device.slot.number()))
            }
            _ => route(interface.netdev().name()),
        })
        .collect()
}
