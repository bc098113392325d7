//! A device's ports as sysfs shows them, and which of them to open.

use pollux_ethdev::driver::Selection;
use pollux_ethdev::pci::PciDevice;
use pollux_ethdev::{Error, ErrorKind, Represented, Result, sysfs};

use crate::netdev::RdmaDevice;
use crate::representors::Representors;

pub(super) struct Found<'a> {
    /// For messages.
    pub name: String,
    pub interface: &'a str,
    pub index: u32,
    /// Its place among the physical ports, from 1.
    number: u8,
    /// Its name in the switch, if it is a representor.
    representor: Option<Representors>,
}

impl Found<'_> {
    pub fn represents(&self) -> Option<Represented> {
        self.representor.as_ref().map(Representors::function)
    }

    /// The number that verbs has for it. In switchdev mode only the kernel can tell.
    pub fn verbs_port(&self, pci: &PciDevice, verbs: &str, rdma: Option<RdmaDevice>) -> Result<u8> {
        let interface = self.interface;
        let in_switch = pci.attribute(format!("net/{interface}/phys_switch_id"));
        let has_several =
            || sysfs::names(pci.path.join(format!("infiniband/{verbs}/ports"))).len() > 1;
        match rdma.and_then(|device| device.port_of(self.index)) {
            Some(number) => u8::try_from(number).map_err(|_| {
                Error::unsupported(format!(
                    "{interface} is port {number} of its verbs device, and verbs can name none above \
                     255; lower NUM_OF_VFS or PF_TOTAL_SF with mlxconfig, or use a virtual function"
                ))
            }),
            None if self.representor.is_some() || in_switch.is_some_and(|id| !id.is_empty()) && has_several() => {
                let message = format!(
                    "RDMA netlink shows no port for {interface}; see `rdma link`, and use a \
                     virtual function if the uplink is in a bond"
                );
                Err(Error::new(ErrorKind::NotFound, message))
            }
            None => Ok(self.number),
        }
    }
}

/// The physical ports first. A call that opens one port takes the first representor listed, if any is.
pub(super) fn select<'a>(
    pci: &'a PciDevice,
    selection: Selection,
    listed: Option<&Representors>,
) -> Result<Vec<Found<'a>>> {
    let (mut ports, mut representors): (Vec<_>, Vec<_>) = all(pci)
        .into_iter()
        .partition(|it| it.representor.is_none());
    let known = Vec::from_iter(
        representors
            .iter()
            .filter_map(|it| Some(it.represents()?.to_string())),
    );
    if let Selection::Interface(name) = selection {
        ports.retain(|it| it.interface == name);
        ports.extend(representors.extract_if(.., |it| it.interface == name));
    }
    representors.retain(|it| {
        listed
            .zip(it.representor.as_ref())
            .is_some_and(|(list, it)| list.include(it))
    });
    let missing = |words: String| Err(Error::new(ErrorKind::NotFound, words).about(pci.name()));
    match listed {
        Some(_) if known.is_empty() => return missing("it has no representors here; put it in switchdev mode with devlink, or leave out representor=".into()),
        Some(_) if representors.is_empty() => return missing(format!("representor= names none of its representors; choose from {}", known.join(", "))),
        Some(_) if selection == Selection::First => ports.clear(),
        None if !known.is_empty() && ports.iter().all(|it| it.representor.is_none()) => {
            log::info!("{} is in switchdev mode; representor= adds the ports of {}", pci.name(), known.join(", "));
        }
        _ => {}
    }
    ports.append(&mut representors);
    if selection == Selection::First {
        ports.truncate(1);
    }
    if ports.is_empty() {
        return missing(
            "its uplink is in another network namespace; open it there, or name a representor"
                .into(),
        );
    }
    Ok(ports)
}

fn all(pci: &PciDevice) -> Vec<Found<'_>> {
    let mut ports = Vec::from_iter(pci.interfaces.iter().filter_map(|it| describe(pci, it)));
    ports.sort_by_key(|it| (it.represents(), it.number));
    let several = ports.iter().filter(|it| it.representor.is_none()).count() > 1;
    for port in &mut ports {
        match port.represents() {
            Some(function) => port.name += &format!("/{function}"),
            None if several => port.name += &format!("/{}", port.number),
            None => {}
        }
    }
    ports
}

fn describe<'a>(pci: &PciDevice, interface: &'a str) -> Option<Found<'a>> {
    let attribute = |name| pci.attribute(format!("net/{interface}/{name}"));
    // An uplink is named like `p0`. A sub-function's own port may have its number as a name.
    let in_switch = attribute("phys_port_name").filter(|_| pci.sub_function.is_none());
    Some(Found {
        name: pci.name(),
        interface,
        index: attribute("ifindex")?.parse().ok()?,
        number: attribute("dev_port")?.parse::<u8>().ok()?.checked_add(1)?,
        representor: in_switch.and_then(|it| it.parse().ok()),
    })
}
