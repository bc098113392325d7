//! From a PCI function to its open ports.

use std::sync::{Arc, Mutex};

use pollux_ethdev::driver::{Arguments, Driver, PortDriver, Selection};
use pollux_ethdev::pci::PciDevice;
use pollux_ethdev::{Error, Port, PortInfo, Result};

use super::counters::{CardCounters, OutOfBuffer};
use super::discovery::{self, Found};
use super::monitor::Monitor;
use super::{Mlx5, offer};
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
        let ports = open_ports(pci, ports, arguments, None, &[])?.into_iter();
        Ok(ports.map(|port| Box::new(port) as _).collect())
    }
}

/// Opens every physical port of a device and the representors that the arguments list, but for those that
/// are `open`. With a heap, other processes can run its queues.
///
/// # Errors
/// As [`open`](crate::open).
pub fn probe(
    pci: &PciDevice,
    arguments: &Arguments,
    heap: Option<SharedHeap>,
    open: &[Arc<Device>],
) -> Result<Vec<Port<Mlx5>>> {
    let ports = open_ports(pci, Selection::All, arguments, heap, open)?;
    Ok(ports.into_iter().map(Box::new).map(Port::new).collect())
}

/// The ports have one context, so that they can share queues.
fn open_ports(
    pci: &PciDevice,
    selection: Selection,
    arguments: &Arguments,
    heap: Option<SharedHeap>,
    open: &[Arc<Device>],
) -> Result<Vec<Mlx5>> {
    let model = Model::find(pci.vendor_id, pci.device_id)
        .ok_or_else(|| Error::unsupported("it is no ConnectX card").about(pci.name()))?;
    let devargs = Devargs::parse(arguments).map_err(|error| error.about(pci.name()))?;
    diagnosis::check(pci)?;
    let mut found = discovery::select(pci, selection, devargs.representor.as_ref())?;
    found.retain(|port| open.iter().all(|it| it.info.interface_index != port.index));
    let context = match open.first() {
        Some(device) => device.context.clone(),
        None => Context::open(pci, diagnosis::explain_device, heap)?,
    };
    found
        .iter()
        .map(|port| open_port(pci, model, &context, port, devargs.clone()))
        .collect()
}

/// Every step makes a value that undoes it when dropped, so a failure leaves nothing behind.
fn open_port(
    pci: &PciDevice,
    model: &Model,
    context: &Arc<Context>,
    port: &Found,
    devargs: Devargs,
) -> Result<Mlx5> {
    let (name, rdma) = (port.name.clone(), RdmaDevice::named(context.name()));
    let number = port
        .verbs_port(pci, context.name(), rdma)
        .map_err(|error| error.about(&name))?;
    let virtual_function =
        model.virtual_function || pci.virtual_function || pci.sub_function.is_some();
    let (backend, caps) = Backend::choose(context, number, &devargs, virtual_function)?;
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
    if devargs.tx_pp.is_some() && !caps.schedules {
        let words = "tx_pp needs DevX, and a physical function of ConnectX-6 Dx or later with \
                     ACCURATE_TX_SCHEDULER=1 in mlxconfig; leave it out";
        return Err(Error::unsupported(words).about(name));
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
    info.represents = port.represents();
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
        .map_err(|cause| Error::system("cannot watch for events", &cause).about(pci.name()))?;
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
