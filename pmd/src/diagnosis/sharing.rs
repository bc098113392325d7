//! What else uses a port: the kernel's routes, a bond, a hypervisor.

use std::net::{Ipv4Addr, Ipv6Addr};

use pollux_ethdev::pci::{self, PciDevice};

use super::files::{self, interface_directory, link_name};
use super::{Finding, Severity};

/// The kernel's own limit on interfaces stacked on one another.
const MAX_NESTING: usize = 8;

struct Route {
    interface: String,
    /// `None` for the default route.
    network: Option<String>,
}

impl Route {
    fn new(interface: &str, address: impl ToString, prefix: u32) -> Self {
        Self {
            interface: interface.to_owned(),
            network: (prefix > 0).then(|| format!("{}/{prefix}", address.to_string())),
        }
    }

    fn from_ipv4_line(line: &str) -> Option<Self> {
        let columns: Vec<_> = line.split_whitespace().collect();
        let word = |column: usize| u32::from_str_radix(columns.get(column)?, 16).ok();
        let address = Ipv4Addr::from(word(1)?.to_ne_bytes());
        Some(Self::new(columns[0], address, word(7)?.count_ones()))
    }

    /// Leaves out the routes that every interface has just by being up.
    fn from_ipv6_line(line: &str) -> Option<Self> {
        let columns: Vec<_> = line.split_whitespace().collect();
        let number = |column: usize| u128::from_str_radix(columns.get(column)?, 16).ok();
        let address = Ipv6Addr::from(number(0)?);
        if address.is_unicast_link_local() || address.is_multicast() {
            return None;
        }
        Some(Self::new(columns.get(9)?, address, number(1)? as u32))
    }
}

/// The interface, and the VLANs, bonds and bridges on top of it.
fn with_uppers(interface: &str, depth: usize) -> Vec<String> {
    let uppers = files::names(interface_directory(interface))
        .filter(|_| depth < MAX_NESTING)
        .filter_map(|name| Some(with_uppers(name.strip_prefix("upper_")?, depth + 1)));
    uppers.flatten().chain([interface.to_owned()]).collect()
}

/// Says whether the kernel routes through this interface, or through a bond, bridge or VLAN on it.
/// Starting its port would then cut those connections.
pub fn kernel_use(interface: &str) -> Option<Finding> {
    let stack = with_uppers(interface, 0);
    let [ipv4, ipv6] = ["/proc/net/route", "/proc/net/ipv6_route"].map(files::text);
    let route = (ipv4.lines().filter_map(Route::from_ipv4_line))
        .chain(ipv6.lines().filter_map(Route::from_ipv6_line))
        .filter(|route| stack.contains(&route.interface))
        .min_by_key(|route| route.network.is_some())?;
    let (cause, held) = match route.network {
        None => ("default-route", "the default route".to_owned()),
        Some(network) => ("address", format!("an address or route in {network}")),
    };
    let holder = match route.interface {
        upper if upper != interface => format!("{interface}, through {upper},"),
        same => same,
    };
    let problem = format!(
        "{holder} holds {held}, and starting the port takes that traffic from the kernel, ssh \
         included"
    );
    let finding = Finding::new(Severity::Warning, cause, problem)
        .advise("use another port or a virtual function")
        .advise("take only what flow rules match, in isolated mode");
    Some(finding)
}

fn master(device: &PciDevice) -> Option<(&str, String)> {
    device.interfaces.iter().find_map(|interface| {
        let master = link_name(interface_directory(interface).join("master"))?;
        Some((interface.as_str(), master))
    })
}

fn bond_of(device: &PciDevice) -> Option<(&str, String)> {
    master(device).filter(|(_, master)| interface_directory(master).join("bonding").exists())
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
    let driver = link_name(interface_directory(&synthetic).join("device/driver"))?;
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
    let interface = files::names(physical.join("net")).min();
    let is_ours =
        |link: &String| link_name(physical.join(link)) == Some(device.address.to_string());
    let link = files::names(&physical).find(is_ours);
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
