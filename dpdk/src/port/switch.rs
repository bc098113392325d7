//! The ports of one device, as DPDK knows them: a switch domain, with its representors.

use std::sync::Arc;

use dpdk_sys::*;
use pollux_ethdev::{Represented, Result};
use pollux_pmd::adapter::Device;

use super::{Adapter, of_device, with};
use crate::boundary::check;

pub struct SwitchDomain(pub(super) u16);

impl SwitchDomain {
    fn new() -> Result<Arc<Self>> {
        let mut id = 0;
        // SAFETY: the call fills the variable.
        check("cannot make a switch domain", unsafe {
            rte_eth_switch_domain_alloc(&mut id)
        })?;
        Ok(Arc::new(Self(id)))
    }
}

impl Drop for SwitchDomain {
    fn drop(&mut self) {
        // SAFETY: the call takes no pointer.
        unsafe { rte_eth_switch_domain_free(self.0) };
    }
}

/// The open ports of a device.
pub fn siblings(device: *mut rte_device) -> Vec<Arc<Device>> {
    let of_port = |dev| with(dev, |it| Ok(it.port.driver().device().clone())).ok();
    of_device(device).into_iter().filter_map(of_port).collect()
}

/// Puts a new port in the domain of its device's others, and marks it if it is a representor.
///
/// # Safety
///
/// The port is allocated, and not yet in use.
pub(super) unsafe fn enter(
    dev: *mut rte_eth_dev,
    represents: Option<Represented>,
) -> Result<Arc<SwitchDomain>> {
    // SAFETY: it is ours to fill in.
    let (device, data) = unsafe { ((*dev).device, &mut *(*dev).data) };
    let ask = |dev| with(dev, |it| Ok((it.data().port_id, it.switch_domain.clone()))).ok();
    let first = of_device(device).into_iter().find_map(ask);
    if let Some(function) = represents {
        data.dev_flags |= RTE_ETH_DEV_REPRESENTOR;
        data.representor_id = representor_id(function);
        data.backer_port_id = first.as_ref().map_or(data.port_id, |it| it.0);
    }
    first.map_or_else(SwitchDomain::new, |it| Ok(it.1))
}

/// DPDK finds a virtual function's representor by its plain number.
fn representor_id(function: Represented) -> u16 {
    match function {
        Represented::VirtualFunction(number) => number as u16,
        Represented::SubFunction(number) => 0x8000 | number as u16,
        _ => u16::MAX,
    }
}

impl Adapter {
    pub(super) fn describe_switch(&self, out: &mut rte_eth_switch_info) {
        (out.name, out.domain_id) = (self.data().name.as_ptr(), self.switch_domain.0);
        out.port_id = self.port.info().represents.map_or(u16::MAX, representor_id);
    }
}
