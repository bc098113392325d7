//! What makes a working port slow.

use std::collections::BTreeSet;

use pollux_ethdev::pci::PciDevice;
use pollux_ethdev::sysfs;
use procfs::{Current, Meminfo};

use super::{Finding, Severity, privilege};

/// The number at the start of text such as `8.0 GT/s PCIe`.
fn leading_number(text: String) -> Option<f64> {
    text.split_whitespace().next()?.parse().ok()
}

#[derive(Clone, Copy)]
struct PcieLink {
    gigatransfers: f64,
    lanes: f64,
}

impl PcieLink {
    /// `which` is `current` or `max`. A virtual function has neither.
    fn read(device: &PciDevice, which: &str) -> Option<Self> {
        let number = |name| leading_number(device.attribute(format!("{which}_link_{name}"))?);
        Some(Self {
            gigatransfers: number("speed")?,
            lanes: number("width").filter(|&lanes| lanes > 0.0)?,
        })
    }

    /// After line coding, and before PCIe's own headers.
    fn gigabits(self) -> f64 {
        let coding = if self.gigatransfers < 8.0 {
            8.0 / 10.0
        } else {
            128.0 / 130.0
        };
        self.gigatransfers * self.lanes * coding
    }
}

impl std::fmt::Display for PcieLink {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} GT/s x{}", self.gigatransfers, self.lanes)
    }
}

pub(super) fn pcie(device: &PciDevice) -> Option<Finding> {
    let (current, best) = (
        PcieLink::read(device, "current")?,
        PcieLink::read(device, "max")?,
    );
    let ceiling = current.gigabits();
    if ceiling >= best.gigabits() {
        return None;
    }
    let speed = |interface| leading_number(device.attribute(format!("net/{interface}/speed"))?);
    let port = device.interfaces.iter().find_map(speed);
    let (severity, effect) = match port.map(|megabits| megabits / 1000.0) {
        Some(port) if port > ceiling => (Severity::Warning, format!(" of the port's {port}")),
        _ => (Severity::Note, String::new()),
    };
    let problem =
        format!("the PCIe link runs at {current}, which carries under {ceiling:.0} Gb/s{effect}");
    let finding = Finding::new(severity, "narrow-slot", problem).run(
        format!("move the card to a slot of {best}; to list the slots"),
        "sudo dmidecode -t slot",
    );
    Some(finding)
}

/// Reads a list such as `0-3,8`.
fn cpu_set(list: &str) -> BTreeSet<u16> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.split(',').filter_map(range).flatten().collect()
}

pub(super) fn numa(device: &PciDevice) -> Option<Finding> {
    let local = device.attribute("local_cpulist")?;
    let range = |(first, last)| match first == last {
        true => format!("{first}"),
        false => format!("{first}-{last}"),
    };
    let allowed = privilege::status()?.cpus_allowed_list?.into_iter();
    let allowed: Vec<_> = allowed.map(range).collect();
    placement(device.numa_node?, &local, &allowed.join(","))
}

fn placement(node: u32, local: &str, allowed: &str) -> Option<Finding> {
    let (near, ours) = (cpu_set(local), cpu_set(allowed));
    let (severity, verb) = if near.is_empty() || ours.is_subset(&near) {
        return None;
    } else if ours.is_disjoint(&near) {
        (Severity::Warning, "must")
    } else {
        (Severity::Note, "may")
    };
    let problem = format!(
        "the card is on NUMA node {node}, with CPUs {local}, and the process {verb} run on others \
         ({allowed})"
    );
    let finding = Finding::new(severity, "remote-numa", problem).run(
        "run beside the card",
        format!("numactl --cpunodebind={node} --preferred={node} PROGRAM"),
    );
    Some(finding)
}

pub(super) fn pause(interface: &str) -> Option<Finding> {
    let pause = crate::netdev::pause(interface).ok()?;
    (pause.rx || pause.tx).then(|| {
        let problem = format!(
            "pause frames are on for {interface}, and can cap the rate with no drop counted \
             (see rx_pause_ctrl_phy and tx_pause_ctrl_phy)"
        );
        Finding::new(Severity::Warning, "pause", problem).run(
            "turn them off",
            format!("sudo ethtool -A {interface} rx off tx off"),
        )
    })
}

pub(super) fn link(interface: &str) -> Option<Finding> {
    if sysfs::read(sysfs::interface(interface).join("operstate"))? != "down" {
        return None;
    }
    let problem = format!("the link of {interface} is down");
    let finding = Finding::new(Severity::Warning, "link-down", problem)
        .run("bring it up", format!("sudo ip link set {interface} up"))
        .run(
            "check the cable and the far end",
            format!("sudo ethtool {interface}"),
        );
    Some(finding)
}

pub(super) fn huge_pages() -> Option<Finding> {
    if Meminfo::current().is_ok_and(|it| it.hugepages_free > Some(0)) {
        return None;
    }
    let transparent = sysfs::read(sysfs::root().join("kernel/mm/transparent_hugepage/enabled"));
    let (severity, fallback) = if transparent.is_none_or(|it| it.contains("[never]")) {
        (
            Severity::Warning,
            "ordinary pages, which can halve the rate",
        )
    } else {
        (
            Severity::Note,
            "transparent ones where the kernel finds them",
        )
    };
    let problem = format!("no reserved huge page is free, so pools get {fallback}");
    let finding = Finding::new(severity, "no-huge-pages", problem)
        .run("reserve some", "sudo sysctl vm.nr_hugepages=512");
    Some(finding)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placement_is_judged_by_how_many_allowed_cpus_are_local() {
        let severity = |allowed| placement(1, "8-15,24", allowed).map(|found| found.severity);
        assert_eq!(severity("9-10,24"), None);
        assert_eq!(severity("0-31"), Some(Severity::Note));
        assert_eq!(severity("0-7,16"), Some(Severity::Warning));
        assert_eq!(placement(1, "", "0-7"), None, "a node with no CPUs");
    }
}
