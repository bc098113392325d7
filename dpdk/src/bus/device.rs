//! From one of DPDK's devices to its ports.

use std::ffi::{CStr, c_char, c_int};
use std::ops::Range;
use std::ptr::null;

use dpdk_sys::*;
use pollux_ethdev::driver::Arguments;
use pollux_ethdev::pci::{self, PciAddress, PciDevice};
use pollux_ethdev::{Error, ErrorKind, Port, Result};
use pollux_pmd::adapter::{self, Mlx5};

use super::NAME;
use super::lookup::{self, Naming};
use crate::boundary::{Success, check, dev_of, fail};
use crate::logging::c_string;
use crate::processes::Block;
use crate::{operations, port, secondary};

/// What has become of a device that a bus offered.
pub enum ProbeOutcome {
    Taken,
    /// The bus goes on to its next driver.
    Declined,
    InUse,
}

impl Success for ProbeOutcome {
    fn code(self) -> c_int {
        match self {
            Self::Taken => 0,
            Self::Declined => 1,
            Self::InUse => fail(libc::EEXIST),
        }
    }
}

/// # Safety
///
/// `text` is null or a C string.
unsafe fn string(text: *const c_char) -> String {
    // SAFETY: it is not null, so it ends in a NUL, and it is copied at once.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    text.unwrap_or_default().to_string_lossy().into_owned()
}

/// # Safety
///
/// `device` is on a bus.
unsafe fn name_and_arguments(device: *const rte_device) -> Result<(String, Arguments)> {
    // SAFETY: the bus names its devices, and keeps their arguments.
    unsafe {
        let devargs = (*device).devargs.as_ref();
        let arguments = devargs.map_or(null(), |it| it.__bindgen_anon_1.args);
        Ok((string((*device).name), string(arguments).parse()?))
    }
}

fn find_card(name: &str) -> Result<PciDevice> {
    let card = pci::try_scan()?
        .into_iter()
        .find(|card| card.name() == name);
    card.ok_or_else(|| {
        Error::new(
            ErrorKind::NotFound,
            format!("there is no network card at {name}"),
        )
        .with_remedy("`pollux devices` lists them")
    })
}

/// The card that a virtual device names, and its other arguments.
///
/// # Safety
///
/// `device` is on a bus.
#[cfg(dpdk_has_crypto)]
pub unsafe fn card_in_arguments(device: *const rte_device) -> Result<(PciDevice, Arguments)> {
    // SAFETY: the conditions are the same.
    let (name, arguments) = unsafe { name_and_arguments(device) }?;
    let (card, rest) =
        split_address(&name, &arguments, Naming::InArguments).map_err(|it| it.about(&name))?;
    Ok((find_card(&card)?, rest))
}

/// Opens the device's ports, or none of them.
///
/// # Safety
///
/// `device` lives until `detach` is called on it.
pub unsafe fn attach(device: *mut rte_device, naming: Naming) -> Result<ProbeOutcome> {
    // SAFETY: the bus names its devices, and keeps their arguments and drivers.
    let ((name, arguments), holder, role) = unsafe {
        (
            name_and_arguments(device)?,
            driver_name(device),
            rte_eal_process_type(),
        )
    };
    let for_another = names_another_driver(&arguments);
    let held_by_another = holder.is_some_and(|it| it.as_bytes() != NAME.to_bytes());
    if naming == Naming::ByAddress && (for_another || held_by_another) && !lookup::is_ours(device) {
        log::debug!("{name} is left to another driver");
        return Ok(ProbeOutcome::Declined);
    }
    if role != RTE_PROC_PRIMARY {
        // SAFETY: the conditions are the same.
        return Ok(match unsafe { secondary::attach(device, &name) }? {
            true => ProbeOutcome::Taken,
            false => ProbeOutcome::Declined,
        });
    }
    let (card_name, arguments) =
        split_address(&name, &arguments, naming).map_err(|error| error.about(&name))?;
    // Open vSwitch probes a card again for each of its representors.
    let open = port::siblings(device);
    let adds_ports = !open.is_empty() && arguments.iter().any(|it| it.0 == "representor");
    if let Some((port, driver)) = port_on(&card_name).filter(|_| !adds_ports) {
        log::error!(
            "{card_name} is in use as port {port}, by {driver}; close that port first, or name the \
             card once: with -a, or with --vdev and --no-pci"
        );
        return Ok(ProbeOutcome::InUse);
    }
    if for_another {
        let message = "it is attached to this driver; detach it before giving it to another";
        return Err(Error::invalid(message).about(name));
    }
    let card = find_card(&card_name)?;
    let heap = port::open_to_secondaries()?.then_some(Block::for_arena as _);
    let ports = adapter::probe(&card, &arguments, heap, &open)?;
    let (earlier, physical) = (
        port::of_device(device),
        ports
            .iter()
            .filter(|it| it.info().represents.is_none())
            .count(),
    );
    let publish = |port: Port<Mlx5>| {
        let name = match port.info().represents {
            Some(function) => format!("{card_name}_representor_{function}"),
            None if physical > 1 => format!("{card_name}_port{}", port.info().port_number),
            None => card_name.clone(),
        };
        // SAFETY: the bus keeps the device until `detach`, which closes the port.
        unsafe { publish(device, &name, port) }
    };
    let outcome = ports.into_iter().try_for_each(publish);
    outcome.inspect_err(|_| _ = close_ports(device, &earlier))?;
    // A sub-function must not answer to its parent's address.
    let naming = if card.sub_function.is_some() {
        Naming::ByAddress
    } else {
        naming
    };
    lookup::add(device, card.address, naming);
    Ok(ProbeOutcome::Taken)
}

/// # Safety
///
/// `device` is null, or on a bus.
unsafe fn driver_name(device: *const rte_device) -> Option<String> {
    // SAFETY: a device's driver is null, or static and named.
    unsafe { Some(string(device.as_ref()?.driver.as_ref()?.name)) }
}

/// DPDK's own mlx5 driver accepts both keys, and has classes for crypto, vDPA and the like.
fn names_another_driver(arguments: &Arguments) -> bool {
    arguments.iter().any(|(key, value)| match key {
        "driver" => value.as_bytes() != NAME.to_bytes(),
        "class" => value != "eth",
        _ => false,
    })
}

/// The card, and the arguments that are for its ports.
fn split_address(name: &str, all: &Arguments, naming: Naming) -> Result<(String, Arguments)> {
    let names_card = |key| naming == Naming::InArguments && key == "pci";
    let missing = || Error::invalid("it names no card; add pci=ADDRESS, as in pci=0000:3b:00.0");
    let address = match naming {
        Naming::ByAddress => name,
        Naming::InArguments => all.iter().find(|it| it.0 == "pci").ok_or_else(missing)?.1,
    };
    let rest = all
        .iter()
        .filter(|it| it.0 != "driver" && !names_card(it.0));
    let rest: String = rest
        .flat_map(|(key, value)| [key, "=", value, ","])
        .collect();
    let card = match address.starts_with(super::SUB_FUNCTION) {
        true => address.to_owned(),
        false => address.parse::<PciAddress>()?.to_string(),
    };
    Ok((card, rest.parse()?))
}

/// A port that is open on the card, and its driver. Each of a card's ports would get every frame.
/// Stock names its ports as we do: by the address, and perhaps an underscore and more.
fn port_on(card: &str) -> Option<(u16, String)> {
    (0..RTE_MAX_ETHPORTS).find_map(|id| {
        // SAFETY: the table is static, and a port in use has its data. DPDK allows no port to be
        // closed while a device is being probed.
        unsafe {
            let dev = dev_of(id);
            if (*dev).state == RTE_ETH_DEV_UNUSED {
                return None;
            }
            let name = string((*(*dev).data).name.as_ptr());
            let is_on_card = name
                .strip_prefix(card)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('_'));
            is_on_card.then(|| (id, driver_name((*dev).device).unwrap_or_default()))
        }
    })
}

/// # Safety
///
/// As for `attach`.
unsafe fn publish(device: *mut rte_device, name: &str, port: Port<Mlx5>) -> Result<()> {
    let exhausted = |what| Error::new(ErrorKind::Exhausted, what).about(name);
    let (info, mtu) = (port.info(), port.mtu()?);
    let node = info.numa_node.map_or(-1, |node| node as i32);
    // SAFETY: a port that DPDK has just allocated is ours to fill in. Releasing it frees its table
    // of addresses.
    unsafe {
        let dev = rte_eth_dev_allocate(c_string(name).as_ptr()).as_mut();
        let dev = dev.ok_or_else(|| exhausted("DPDK has no free port, or has one of this name"))?;
        let data = &mut *dev.data;
        let size = port::ADDRESSES * size_of::<rte_ether_addr>();
        data.mac_addrs = rte_zmalloc_socket(null(), size, 0, -1).cast();
        (data.mtu, data.numa_node) = (mtu, node);
        data.dev_flags |= RTE_ETH_DEV_INTR_LSC | RTE_ETH_DEV_INTR_RMV;
        dev.device = device;
        operations::install(dev);
        let opened = match data.mac_addrs.as_mut() {
            Some(first) => {
                first.addr_bytes = info.mac_address.0;
                port::open(dev, port)
            }
            None => Err(exhausted("DPDK has no memory left; give it more")),
        };
        opened.inspect_err(|_| _ = rte_eth_dev_release_port(dev))?;
        rte_eth_dev_probing_finish(dev);
    }
    Ok(())
}

pub fn detach(device: *mut rte_device) -> Result<()> {
    // SAFETY: the call takes no pointer.
    if unsafe { rte_eal_process_type() } != RTE_PROC_PRIMARY {
        secondary::detach(device);
    }
    close_ports(device, &[])?;
    lookup::remove(device);
    Ok(())
}

/// Closes those of the device's ports that the application has not, and that are not `kept`.
fn close_ports(device: *mut rte_device, kept: &[*mut rte_eth_dev]) -> Result<()> {
    for dev in port::of_device(device)
        .into_iter()
        .filter(|it| !kept.contains(it))
    {
        // SAFETY: the port is open, so its data is allocated.
        unsafe {
            let data = (*dev).data;
            if (*data).dev_started() != 0 {
                check("cannot stop the port", rte_eth_dev_stop((*data).port_id))?;
            }
            check("cannot close the port", rte_eth_dev_close((*data).port_id))?;
        }
    }
    Ok(())
}

/// `rte_dev_dma_map`.
pub fn map(device: *mut rte_device, bytes: Range<usize>) -> Result<()> {
    let map = |dev| port::with(dev, |adapter| adapter.registry.map(bytes.clone()));
    port::of_device(device).into_iter().try_for_each(map)
}

/// `rte_dev_dma_unmap`.
pub fn unmap(device: *mut rte_device, bytes: Range<usize>) -> Result<()> {
    let unmap = |dev| {
        port::with(dev, |adapter| match adapter.registry.forget(&bytes) {
            true => Ok(()),
            false => Err(Error::invalid("that memory is not mapped for this device")),
        })
    };
    port::of_device(device).into_iter().try_for_each(unmap)
}
