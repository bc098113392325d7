//! The PCI devices in sysfs. Looking at them changes nothing.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::sysfs::{self, link_name, names, read, try_names};
use crate::{Error, Result};

/// The address of a PCI function.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    /// The domain, usually 0.
    pub domain: u32,
    /// The bus.
    pub bus: u8,
    /// The device, below 32.
    pub device: u8,
    /// The function, below 8.
    pub function: u8,
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            domain,
            bus,
            device,
            function,
        } = self;
        f.pad(&format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}"))
    }
}

impl FromStr for PciAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (rest, function) = text.split_once('.')?;
            let (rest, device) = rest.rsplit_once(':')?;
            let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
            Some(Self {
                domain: hex(domain, 8)?,
                bus: hex(bus, 2)? as u8,
                device: hex(device, 2).filter(|&device| device < 32)? as u8,
                function: hex(function, 1).filter(|&function| function < 8)? as u8,
            })
        };
        parse().ok_or_else(|| {
            Error::invalid(format!(
                "'{text}' is no PCI address; write it like 3b:00.0 or 0000:3b:00.0"
            ))
        })
    }
}

/// Reads up to `digits` hexadecimal digits, and nothing else.
pub(crate) fn hex(text: &str, digits: usize) -> Option<u32> {
    let plain = text.len() <= digits && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    u32::from_str_radix(text, 16).ok().filter(|_| plain)
}

/// A PCI network function or a sub-function of one, as sysfs describes it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PciDevice {
    /// Where it is. A sub-function has its parent's address and ids.
    pub address: PciAddress,
    /// Who made it.
    pub vendor_id: u16,
    /// What it is.
    pub device_id: u16,
    /// The kernel driver that it is bound to.
    pub kernel_driver: Option<String>,
    /// Its network interfaces in this network namespace, sorted.
    pub interfaces: Vec<String>,
    /// Its verbs devices, sorted.
    pub verbs_devices: Vec<String>,
    /// Its NUMA node, if the machine tells.
    pub numa_node: Option<u32>,
    /// Whether it is a virtual function of a card in this machine.
    pub virtual_function: bool,
    /// Its name on the auxiliary bus, such as `mlx5_core.sf.2`, if it is a sub-function.
    pub sub_function: Option<String>,
    /// Its directory in sysfs.
    pub path: PathBuf,
}

impl PciDevice {
    /// The text of one of the device's files in sysfs, such as `current_link_width`.
    pub fn attribute(&self, name: impl AsRef<Path>) -> Option<String> {
        read(self.path.join(name))
    }

    /// Its PCI address, or a sub-function's own name.
    pub fn name(&self) -> String {
        self.sub_function
            .clone()
            .unwrap_or_else(|| self.address.to_string())
    }

    /// The function, and then its sub-functions.
    fn family(self) -> Vec<Self> {
        let child = |name: String| {
            let path = self.path.join(&name);
            (name.contains(".sf.") && read(path.join("sfnum")).is_some()).then(|| Self {
                kernel_driver: link_name(path.join("driver")),
                interfaces: names(path.join("net")),
                verbs_devices: names(path.join("infiniband")),
                sub_function: Some(name),
                path,
                ..self.clone()
            })
        };
        let children = Vec::from_iter(names(&self.path).into_iter().filter_map(child));
        [self].into_iter().chain(children).collect()
    }

    fn read(path: PathBuf) -> Option<Self> {
        const NETWORK_CLASS: u32 = 2;
        let number = |name| hex(read(path.join(name))?.trim_start_matches("0x"), 6);
        if number("class")? >> 16 != NETWORK_CLASS {
            return None;
        }
        Some(Self {
            address: path.file_name()?.to_str()?.parse().ok()?,
            vendor_id: number("vendor")? as u16,
            device_id: number("device")? as u16,
            kernel_driver: link_name(path.join("driver")),
            interfaces: names(path.join("net")),
            verbs_devices: names(path.join("infiniband")),
            numa_node: read(path.join("numa_node")).and_then(|node| node.parse().ok()),
            virtual_function: link_name(path.join("physfn")).is_some(),
            sub_function: None,
            path,
        })
    }
}

/// Every PCI network function and sub-function, in order of address. See [`try_scan`] for why there may be none.
pub fn scan() -> Vec<PciDevice> {
    try_scan().unwrap_or_default()
}

/// Like [`scan`], but tells a bus that cannot be read from one that is empty or absent.
///
/// # Errors
/// The system's refusal to list the bus in sysfs.
pub fn try_scan() -> Result<Vec<PciDevice>> {
    let directory = sysfs::root().join("bus/pci/devices");
    match try_names(&directory) {
        Ok(names) => {
            let paths = names.into_iter().map(|name| directory.join(name));
            Ok(paths
                .filter_map(PciDevice::read)
                .flat_map(PciDevice::family)
                .collect())
        }
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(cause) => {
            let action = format_args!("cannot list the cards in {}", directory.display());
            Err(Error::system(action, &cause))
        }
    }
}
