//! What else uses a port: a bond, a hypervisor.

use pollux_ethdev::pci::{self, PciDevice};
use pollux_ethdev::sysfs::{self, link_name};

use super::{Finding, Severity};

fn master(device: &PciDevice) -> Option<(&str, String)> {
    device.interfaces.iter().find_map(|interface| {
        let master = link_name(sysfs::interface(interface).join("master"))?;
        Some((interface.as_str(), master))
    })
}

fn bond_of(device: &PciDevice) -> Option<(&str, String)> {
    master(device).filter(|(_, master)| sysfs::interface(master).join("bonding").exists())
}

fn leave_bond(finding: Finding, interface: &str) -> Finding {
    finding.run(
        "take it out of the bond",
        format!("sudo ip link set {interface} nomaster"),
    )
}

pub(super) fn bond(device: &PciDevice) -> Option<Finding> {
    let (interface, bond) = bond_of(device)?;
    let problem = format!(
        "{interface} is part of the bond {bond}, so the switch may send its traffic to another port"
    );
    let finding = Finding::new(Severity::Warning, "bond", problem);
    Some(leave_bond(finding, interface))
}

/// When both ports of a card are bonded, the kernel gives them one verbs device, on the first.
pub(super) fn verbs_device_lost_to_bond(device: &PciDevice) -> Option<Finding> {
    let (interface, bond) = bond_of(device)?;
    let problem =
        format!("{interface} is part of the bond {bond}, and has no verbs device of its own");
    let mut finding = Finding::new(Severity::Error, "bond", problem);
    let shared = pci::scan()
        .into_iter()
        .filter(|other| bond_of(other).is_some_and(|(_, theirs)| theirs == bond))
        .find_map(|other| Some((other.address, other.verbs_devices.into_iter().next()?)));
    if let Some((address, verbs)) = shared {
        finding = finding.advise(format!("open the bond's device, {verbs} at {address}"));
    }
    Some(leave_bond(finding, interface))
}

pub(super) fn netvsc(device: &PciDevice) -> Option<Finding> {
    let (interface, synthetic) = master(device)?;
    let driver = link_name(sysfs::interface(&synthetic).join("device/driver"))?;
    (driver == "hv_netvsc").then(|| {
        let problem = format!(
            "{interface} is under the Hyper-V interface {synthetic}, which alone gets some \
             packets, such as ARP replies and the first of each flow"
        );
        Finding::new(Severity::Warning, "netvsc", problem).advise(
            "use the port through DPDK's netvsc driver and its own mlx5, which join the two paths",
        )
    })
}

/// Only the host can tell whether a function is trusted.
pub(super) fn trust(device: &PciDevice) -> Finding {
    let physical = device.path.join("physfn");
    let interface = sysfs::names(physical.join("net")).into_iter().min();
    let is_ours =
        |link: &String| link_name(physical.join(link)) == Some(device.address.to_string());
    let link = sysfs::names(&physical).into_iter().find(is_ours);
    let number = link.as_ref().and_then(|link| link.strip_prefix("virtfn"));
    let command = format!(
        "sudo ip link set {} vf {} trust on",
        interface.as_deref().unwrap_or("INTERFACE"),
        number.unwrap_or("NUMBER")
    );
    let problem = "a virtual function is promiscuous only if the host trusts it, and never \
                       sees other functions' traffic";
    Finding::new(Severity::Note, "vf-trust", problem).run("trust it", command)
}
