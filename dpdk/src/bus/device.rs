//! From one of DPDK's devices to its ports.

use std::ffi::{CStr, c_char};
use std::ops::Range;
use std::ptr::null;

use dpdk_sys::*;
use pollux_ethdev::driver::Arguments;
use pollux_ethdev::pci::{self, PciAddress};
use pollux_ethdev::{Error, ErrorKind, Port, Result};
use pollux_pmd::adapter::{self, Mlx5};

use crate::boundary::check;
use crate::logging::c_string;
use crate::operations::OPERATIONS;
use crate::{burst, port};

/// Where a device's card is named.
pub enum Naming {
    ByAddress,
    /// As `pci=ADDRESS`.
    InArguments,
}

/// # Safety
///
/// `text` is null or a C string.
unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    text.unwrap_or_default().to_string_lossy().into_owned()
}

/// Opens the device's ports, or none of them.
///
/// # Safety
///
/// `device` lives until `detach` is called on it.
pub unsafe fn attach(device: *mut rte_device, naming: Naming) -> Result<()> {
    // SAFETY: the caller's promise.
    let (name, arguments, role) = unsafe {
        let devargs = (*device).devargs.as_ref();
        let arguments = devargs.map_or(null(), |it| it.__bindgen_anon_1.args);
        (
            string((*device).name),
            string(arguments),
            rte_eal_process_type(),
        )
    };
    if role != RTE_PROC_PRIMARY {
        let message = "a secondary process cannot use this driver; do the work in the primary";
        return Err(Error::unsupported(message).about(name));
    }
    let (address, arguments) = match naming {
        Naming::ByAddress => (name.parse()?, arguments.parse()?),
        Naming::InArguments => take_address(&arguments).map_err(|error| error.about(&name))?,
    };
    let card = pci::scan().into_iter().find(|card| card.address == address);
    let card = card.ok_or_else(|| {
        Error::new(
            ErrorKind::NotFound,
            format!("there is no network card at {address}"),
        )
        .with_remedy("`pollux devices` lists them")
    })?;
    let ports = adapter::probe(&card, &arguments)?;
    let several = ports.len() > 1;
    let publish = |port: Port<Mlx5>| {
        let name = match several {
            true => format!("{name}_port{}", port.info().port_number),
            false => name.clone(),
        };
        // SAFETY: the caller's promise.
        unsafe { publish(device, &name, port) }
    };
    let outcome = ports.into_iter().try_for_each(publish);
    outcome.inspect_err(|_| _ = detach(device))
}

fn take_address(text: &str) -> Result<(PciAddress, Arguments)> {
    let all: Arguments = text.parse()?;
    let (address, rest): (Vec<_>, Vec<_>) = all.iter().partition(|(key, _)| *key == "pci");
    let missing = || Error::invalid("it names no card; add pci=ADDRESS, as in pci=0000:3b:00.0");
    let rest: String = rest
        .iter()
        .map(|(key, value)| [key, "=", value, ","].concat())
        .collect();
    Ok((
        address.first().ok_or_else(missing)?.1.parse()?,
        rest.parse()?,
    ))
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
        (dev.device, dev.dev_ops) = (device, &*OPERATIONS);
        dev.rx_pkt_burst = Some(burst::receive);
        dev.tx_pkt_burst = Some(burst::send);
        dev.rx_queue_count = Some(burst::waiting);
        dev.rx_descriptor_status = Some(burst::rx_descriptor);
        dev.tx_descriptor_status = Some(burst::tx_descriptor);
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

/// Closes those of the device's ports that the application has not.
pub fn detach(device: *mut rte_device) -> Result<()> {
    for dev in port::of_device(device) {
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
