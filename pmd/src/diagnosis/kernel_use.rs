//! Whether the kernel uses a port, and what would cut it off.

use std::io;
use std::net::IpAddr;

use pollux_ethdev::flow::Rule;

use super::kernel_traffic::KernelTraffic;
use super::{Finding, Severity};
use crate::netdev::{Interface, Route};

const OPEN_VSWITCH: &str = "openvswitch";

/// Something done to a port that can cost the kernel its traffic.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Intrusion<'a> {
    /// Receiving on it outside isolated mode.
    Start,
    /// Adding this flow rule, which takes its frames in isolated mode too.
    Rule(&'a Rule),
    /// Changing the MTU.
    Mtu,
    /// Changing the pause settings.
    Pause,
    /// Taking the link down.
    LinkDown,
}

/// Says whether the kernel routes through this interface, or through a bond, bridge or VLAN on it.
/// Starting its port would then cut those connections.
pub fn kernel_use(interface: &str) -> Option<Finding> {
    harm_to_kernel(interface, Intrusion::Start)
}

/// Like [`kernel_use`], for any intrusion. Routes that cannot be read are a finding too.
pub fn harm_to_kernel(interface: &str, intrusion: Intrusion) -> Option<Finding> {
    let (cause, usage) = match usage(interface, intrusion) {
        Ok(usage) => usage?,
        Err(error) => (
            "routes-unknown",
            format!("{interface} may be in use, as the routes cannot be read ({error})"),
        ),
    };
    let harm = match intrusion {
        Intrusion::Start => "starting the port takes that traffic from the kernel",
        Intrusion::Rule(_) => "the rule can take that traffic from the kernel",
        Intrusion::Mtu => "another MTU can break that traffic",
        Intrusion::Pause => "other pause settings can stall that traffic",
        Intrusion::LinkDown => "taking the link down ends that traffic",
    };
    let problem = format!("{usage}, and {harm}, ssh included");
    let finding = Finding::new(Severity::Warning, cause, problem);
    let elsewhere = "use another port or a virtual function";
    Some(match intrusion {
        Intrusion::Start => finding
            .advise(elsewhere)
            .advise("take only what flow rules match, in isolated mode"),
        Intrusion::Rule(_) => {
            finding.advise("match a destination address or port that the kernel does not use")
        }
        _ => finding.advise(elsewhere),
    })
}

/// The finding's cause, and what the interface holds.
fn usage(interface: &str, intrusion: Intrusion) -> io::Result<Option<(&'static str, String)>> {
    let links = Interface::all()?;
    let stack = with_uppers(interface, &links);
    let routes = Route::all()?;
    let holder = |route: &Route| stack.iter().find(|it| route.interfaces.contains(&it.index));
    let held = routes.iter().filter(|route| !is_automatic(route));
    let held = held.filter_map(|route| Some((holder(route)?, route.destination, route.prefix)));
    let Some((holder, network, prefix)) = held.min_by_key(|&(.., prefix)| prefix) else {
        return Ok(None);
    };
    if let Intrusion::Rule(rule) = intrusion
        && KernelTraffic::new(&stack, &routes).escapes(rule)
    {
        return Ok(None);
    }
    let holder = match &holder.name {
        upper if upper != interface => format!("{interface}, through {upper},"),
        same => same.clone(),
    };
    Ok(Some(match prefix {
        0 => ("default-route", format!("{holder} holds the default route")),
        _ => (
            "address",
            format!("{holder} holds an address or route in {network}/{prefix}"),
        ),
    }))
}

/// Every interface has these routes just by being up.
fn is_automatic(route: &Route) -> bool {
    matches!(route.destination, IpAddr::V6(it) if it.is_unicast_link_local() || it.is_multicast())
}

/// The interface, and the VLANs, bonds and bridges on top of it.
fn with_uppers<'a>(interface: &str, links: &'a [Interface]) -> Vec<&'a Interface> {
    let lies_on = |upper: &Interface, lower: &Interface| {
        // A VRF only chooses a table: the routes there name the interfaces beneath it.
        lower.master == Some(upper.index) && upper.kind != "vrf"
            || upper.lower == Some(lower.index)
            // The kernel knows only the switch's datapath, so any of its bridges may use the port.
            || upper.kind == OPEN_VSWITCH && lower.kind == OPEN_VSWITCH
    };
    let (mut stack, mut others): (Vec<_>, Vec<_>) =
        links.iter().partition(|link| link.name == interface);
    let mut next = 0;
    while let Some(&lower) = stack.get(next) {
        stack.extend(others.extract_if(.., |upper| lies_on(upper, lower)));
        next += 1;
    }
    stack
}
