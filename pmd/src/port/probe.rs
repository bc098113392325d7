//! From a PCI function to its open ports.

use std::sync::{Arc, Mutex};

use pollux_ethdev::driver::{Arguments, Driver, PortDriver, Selection};
use pollux_ethdev::pci::PciDevice;
use pollux_ethdev::{Error, ErrorKind, Port, PortInfo, Result};

use super::counters::{CardCounters, OutOfBuffer};
use super::monitor::Monitor;
use super::{Mlx5, offer};
use crate::caps::Caps;
use crate::devargs::Devargs;
use crate::device::Device;
use crate::diagnosis;
use crate::hw::{self, Backend, Context};
use crate::memory::SharedHeap;
use crate::models::Model;
use crate::netdev::{Changes, Netdev, RdmaDevice};

const DRIVER_NAME: &str = "pollux";

#[derive(Debug)]
pub(crate) struct Mlx5Driver;

impl Driver for Mlx5Driver {
    fn name(&self) -> &'static str {
        DRIVER_NAME
    }

    fn model(&self, vendor_id: u16, device_id: u16) -> Option<&'static str> {
        Model::find(vendor_id, device_id).map(|model| model.name)
    }

    fn probe(
        &self,
        pci: &PciDevice,
        ports: Selection,
        arguments: &Arguments,
    ) -> Result<Vec<Box<dyn PortDriver>>> {
        let ports = open_ports(pci, ports, arguments, None)?.into_iter();
        Ok(ports.map(|port| Box::new(port) as _).collect())
    }
}

/// Opens every physical port of a device. With a heap, other processes can run its queues.
///
/// # Errors
/// As [`open`](crate::open).
pub fn probe(
    pci: &PciDevice,
    arguments: &Arguments,
    heap: Option<SharedHeap>,
) -> Result<Vec<Port<Mlx5>>> {
    let ports = open_ports(pci, Selection::All, arguments, heap)?;
    Ok(ports.into_iter().map(Box::new).map(Port::new).collect())
}

/// A physical port, as sysfs shows it.
struct Found<'a> {
    interface: &'a str,
    index: u32,
    /// Its place among the physical ports, from 1.
    number: u8,
}

fn open_ports(
    pci: &PciDevice,
    selection: Selection,
    arguments: &Arguments,
    heap: Option<SharedHeap>,
) -> Result<Vec<Mlx5>> {
    let model = Model::find(pci.vendor_id, pci.device_id)
        .ok_or_else(|| Error::unsupported("it is no ConnectX card").about(pci.address))?;
    let devargs = Devargs::parse(arguments).map_err(|error| error.about(pci.address))?;
    diagnosis::check(pci)?;
    let mut found = physical_ports(pci);
    let several = found.len() > 1;
    match selection {
        Selection::All => {}
        Selection::First => found.truncate(1),
        Selection::Interface(name) => found.retain(|port| port.interface == name),
    }
    if found.is_empty() {
        let message = "only an uplink can be opened, not a representor; name the card by its PCI \
                       address, in the network namespace that has its uplink";
        return Err(Error::new(ErrorKind::NotFound, message).about(pci.address));
    }
    let open = |port: Found| {
        let name = match several {
            true => format!("{}/{}", pci.address, port.number),
            false => pci.address.to_string(),
        };
        open_port(pci, model, &port, name, devargs.clone(), heap)
    };
    found.into_iter().map(open).collect()
}

fn physical_ports(pci: &PciDevice) -> Vec<Found<'_>> {
    let attribute = |interface: &str, name| pci.attribute(format!("net/{interface}/{name}"));
    // An uplink is named like `p0`, and a representor like `pf0vf1`, or `1` on old kernels.
    let is_uplink = |name: String| {
        name.is_empty()
            || name
                .strip_prefix('p')
                .is_some_and(|rest| rest.parse::<u8>().is_ok())
    };
    let interfaces = pci.interfaces.iter().map(String::as_str);
    let (uplinks, representors): (Vec<_>, Vec<_>) = interfaces
        .partition(|interface| attribute(interface, "phys_port_name").is_none_or(is_uplink));
    if !representors.is_empty() {
        let (address, names) = (pci.address, representors.join(", "));
        log::warn!(
            "{address} is in switchdev mode: using its uplink, not the representors {names}"
        );
    }
    let describe = |interface| {
        let position = attribute(interface, "dev_port")?.parse::<u8>().ok()?;
        let index = attribute(interface, "ifindex")?.parse().ok()?;
        Some(Found {
            interface,
            index,
            number: position.checked_add(1)?,
        })
    };
    let mut ports: Vec<_> = uplinks.into_iter().filter_map(describe).collect();
    ports.sort_by_key(|port| port.number);
    ports
}

/// The number that verbs has for a port. In switchdev mode the uplink comes after the ports of
/// all the functions that the card could have, so only the kernel can tell.
fn verbs_port(pci: &PciDevice, port: &Found, rdma: Option<RdmaDevice>, caps: &Caps) -> Result<u8> {
    let interface = port.interface;
    let in_switch = pci.attribute(format!("net/{interface}/phys_switch_id"));
    match rdma.and_then(|device| device.port_of(port.index)) {
        Some(number) => u8::try_from(number).map_err(|_| {
            Error::unsupported(format!(
                "{interface} is port {number} of its verbs device, and verbs can name none above \
                 255; lower NUM_OF_VFS or PF_TOTAL_SF with mlxconfig, or use a virtual function"
            ))
        }),
        None if caps.ports > 1 && in_switch.is_some_and(|id| !id.is_empty()) => {
            let message = format!(
                "RDMA netlink shows no port for the uplink {interface}; see `rdma link`, and use a \
                 virtual function if the uplink is in a bond"
            );
            Err(Error::new(ErrorKind::NotFound, message))
        }
        None => Ok(port.number),
    }
}

/// Every step makes a value that undoes it when dropped, so a failure leaves nothing behind.
fn open_port(
    pci: &PciDevice,
    model: &Model,
    port: &Found,
    name: String,
    devargs: Devargs,
    heap: Option<SharedHeap>,
) -> Result<Mlx5> {
    let context = Context::open(pci, diagnosis::explain_device, heap)?;
    let virtual_function = model.virtual_function || pci.virtual_function;
    let (backend, caps) = Backend::choose(&context, &devargs, virtual_function)?;
    let rdma = RdmaDevice::named(context.name());
    let number = verbs_port(pci, port, rdma, &caps).map_err(|error| error.about(&name))?;
    if !context.is_ethernet(number)? {
        return Err(Error::unsupported(
            "the port is in InfiniBand mode; set its LINK_TYPE to 2 with mlxconfig, and reboot",
        )
        .about(name));
    }
    if caps.max_rss_table == 0 {
        return Err(Error::unsupported(
            "the device offers no raw Ethernet queues; turn multi-port RoCE off in its firmware",
        )
        .about(name));
    }
    let netdev = Netdev::new(port.index, port.interface, diagnosis::explain_interface);
    let mut info = PortInfo::default();
    info.name = name;
    info.driver = DRIVER_NAME;
    info.model = model.name;
    info.pci_address = pci.address;
    info.interface = port.interface.to_owned();
    info.interface_index = port.index;
    info.verbs_device = Some(context.name().to_owned());
    info.port_number = number;
    info.mac_address = netdev.state()?.address.unwrap_or_default();
    info.numa_node = pci.numa_node;
    info.virtual_function = virtual_function;
    info.firmware = caps.firmware.clone();
    info.libraries = hw::LIBRARY_VERSIONS.to_owned();
    info.backend = backend.name();
    info.capabilities = offer::capabilities(&caps, &netdev)?;

    log::info!("{}: the back end is {}", info.name, info.backend);

    let directory = pci.path.join("infiniband").join(context.name());
    let out_of_buffer = OutOfBuffer::find(&backend, &directory, rdma, number);
    if out_of_buffer.is_none() {
        let name = &info.name;
        log::warn!("{name}: the kernel has no count of frames that find the receive ring empty");
    }
    let counters = Arc::new(Mutex::new(CardCounters::new(netdev.clone(), out_of_buffer)));
    let device = Device::new(backend, caps, devargs, info);
    // This listens before the link is brought up, so that the change cannot be missed.
    let monitor = Monitor::start(device.clone(), netdev.clone(), counters.clone())
        .map_err(|cause| Error::system("cannot watch for events", &cause).about(pci.address))?;
    let mut changes = Changes::new(netdev.clone());
    if let Err(error) = changes.set_up(true) {
        log::warn!("{error}");
    }
    Ok(Mlx5 {
        monitor,
        pci: pci.clone(),
        changes,
        device,
        netdev,
        counters,
    })
}
