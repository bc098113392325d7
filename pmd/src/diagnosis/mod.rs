//! Why a card will not work, or will be slow. Looking changes nothing.
//!
//! The driver's own errors and `pollux doctor` both take their words from here.
//!
//! ```
//! use pollux_pmd::diagnosis;
//!
//! for (device, _) in pollux_pmd::registry().devices() {
//!     for finding in diagnosis::device(&device) {
//!         println!("{}: {}: {finding}", device.address, finding.severity);
//!     }
//! }
//! ```

mod backend;
mod finding;
mod kernel;
mod kernel_traffic;
mod kernel_use;
mod privilege;
mod sharing;
mod speed;
mod tuning;

use pollux_ethdev::pci::PciDevice;
use pollux_ethdev::{Error, ErrorKind, PortInfo, Result};

use crate::models::Model;
pub use backend::backend;
pub use finding::{Finding, Remedy, Severity};
pub use kernel_use::kernel_use;
#[doc(hidden)]
pub use kernel_use::{Intrusion, harm_to_kernel};
#[doc(hidden)]
pub use privilege::open_files;

/// What concerns every card: the process's privilege and the machine's memory. Worst first.
pub fn machine() -> Vec<Finding> {
    worst_first([
        privilege::net_raw(),
        privilege::memlock(),
        privilege::net_admin(),
        speed::huge_pages(),
    ])
}

/// What concerns one card. Worst first.
pub fn device(device: &PciDevice) -> Vec<Finding> {
    let obstacle = kernel::first_obstacle(device);
    let bond = sharing::bond(device).filter(|_| !device.verbs_devices.is_empty());
    let model = Model::find(device.vendor_id, device.device_id);
    let is_virtual = device.virtual_function || model.is_some_and(|it| it.virtual_function);
    let interfaces = device.interfaces.iter();
    let links = interfaces.flat_map(|interface| [kernel_use(interface), speed::link(interface)]);
    let can_be_tuned = obstacle.is_none() && !is_virtual && device.sub_function.is_none();
    let tuning = [tuning::cqe_compression, tuning::read_request];
    worst_first(
        [obstacle, bond, is_virtual.then(|| sharing::trust(device))]
            .into_iter()
            .chain(links)
            .chain(hidden_losses(device))
            .chain(tuning.map(|note| can_be_tuned.then(|| note(device))?)),
    )
}

fn worst_first(findings: impl IntoIterator<Item = Option<Finding>>) -> Vec<Finding> {
    let mut findings: Vec<_> = findings.into_iter().flatten().collect();
    findings.sort_by_key(|finding| finding.severity);
    findings
}

/// What costs packets while no call fails.
fn hidden_losses(device: &PciDevice) -> impl Iterator<Item = Option<Finding>> {
    let pause = device.interfaces.iter().map(|name| speed::pause(name));
    let others = [sharing::netvsc, speed::pcie, speed::numa];
    others.into_iter().map(|check| check(device)).chain(pause)
}

/// Fails with whatever keeps the device from being opened, and logs what will cost packets.
pub(crate) fn check(device: &PciDevice) -> Result<()> {
    if let Some(finding) = kernel::first_obstacle(device) {
        let kind = match finding.cause {
            "infiniband" => ErrorKind::Unsupported,
            "node-mode" | "node-refused" | "security-policy" => ErrorKind::PermissionDenied,
            "open-files" => ErrorKind::Exhausted,
            _ => ErrorKind::NotFound,
        };
        return Err(Error::new(kind, finding.to_string()).about(device.name()));
    }
    for finding in hidden_losses(device).flatten() {
        let level = match finding.severity {
            Severity::Note => log::Level::Info,
            _ => log::Level::Warn,
        };
        log::log!(level, "{}: {finding}", device.name());
    }
    Ok(())
}

/// Logs what a port that now takes traffic takes from the kernel, or may not get.
pub(crate) fn warn_at_start(device: &PciDevice, port: &PortInfo, promiscuous: bool) {
    let trust = (promiscuous && port.virtual_function && device.sub_function.is_none())
        .then(|| sharing::trust(device));
    for finding in kernel_use(&port.interface).into_iter().chain(trust) {
        log::warn!("{}: {finding}", port.name);
    }
}

/// Adds the likely cause to the error of a command to the card.
pub(crate) fn explain_device(error: Error) -> Error {
    match error.errno() {
        libc::EPERM => Finding::explain(privilege::net_raw(), error),
        libc::ENOMEM => Finding::explain(privilege::memlock(), error),
        libc::EMFILE => error.with_remedy(open_files()),
        libc::EACCES => error.with_remedy(
            "the kernel refuses a process that forked or changed its user after opening the \
             port, so open it afterwards",
        ),
        // libibverbs may report a later call's error in place of EMFILE.
        _ if privilege::is_short_of_files() => error.with_remedy(open_files()),
        _ => error,
    }
}

/// Adds the likely cause to the error of a change to an interface.
pub(crate) fn explain_interface(error: Error) -> Error {
    match error.errno() {
        libc::EPERM => Finding::explain(privilege::net_admin(), error),
        libc::EMFILE => error.with_remedy(open_files()),
        libc::ENOBUFS => error.with_remedy(
            "for a multicast group, raise net.ipv4.igmp_max_memberships or net.core.optmem_max",
        ),
        _ => error,
    }
}
