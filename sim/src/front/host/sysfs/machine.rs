//! What the whole process sees of its privilege and its machine. Where cards disagree, the worse
//! case shows.

use std::fs;

use crate::Problem;
use crate::front::host::device::Device;
use crate::front::host::interface::Interface;
use crate::front::host::registry;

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
pub(crate) fn memlock() -> Option<u64> {
    let entries = registry::present().into_iter();
    entries
        .filter_map(|it| Some(it.device.spec.memlock?.0))
        .min()
}

pub(super) enum Staged {
    /// Another path under the root.
    As(&'static str),
    Text(String),
}

/// What the program is to find at `path`, if not the real thing.
pub(super) fn stage(path: &str) -> Option<Staged> {
    let module = |missing| match staged(missing) {
        true => Some(Staged::As("absent")),
        false => Some(Staged::As("sys/module/mlx5_core")),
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
        "/.dockerenv" | "/run/.containerenv" => return Some(Staged::As("absent")),
        _ => return None,
    };
    Some(Staged::Text(text))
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
        (CAP_NET_ADMIN, staged(Problem::NoNetAdmin)),
        (CAP_NET_RAW, any(|device| !device.spec.net_raw)),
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
    let holder = |interface: Interface| match interface.device() {
        device if device.has(Problem::OpenVswitch) => format!("simbr{}", device.slot.number),
        device if device.has(Problem::Bond) => format!("simbond{}", device.slot.number),
        _ => interface.netdev().name.clone(),
    };
    let ports = Interface::all().filter(|it| it.port == 0 && chosen(it.device()));
    ports.map(|port| route(&holder(port))).collect()
}
