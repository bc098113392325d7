//! The driver in a secondary process. It runs bursts itself, and asks the primary for all else.

mod burst;
mod operations;

use std::ffi::c_void;
use std::io::{self, PipeWriter};
use std::os::fd::AsFd;
use std::ptr::null_mut;
use std::sync::Mutex;

use dpdk_sys::*;
use pollux_ethdev::{Error, ErrorKind, Result};

use crate::boundary::{contain, copy_text, dev_of, lock};
use crate::messages::{Answer, Question, ask, try_ask};
use crate::processes::Directory;

/// This process's number, which it is given on the first call.
fn join() -> Result<u32> {
    static JOINED: Mutex<Option<(u32, PipeWriter)>> = Mutex::new(None);

    let mut joined = lock(&JOINED);
    if let Some((number, _)) = *joined {
        return Ok(number);
    }
    let (theirs, ours) = io::pipe().map_err(|cause| Error::system("cannot make a pipe", &cause))?;
    let (Answer::Number(number), _) = try_ask(Question::Join, Some(theirs.as_fd()))?? else {
        unreachable!("the primary answers with a number");
    };
    // SAFETY: the callback uses no argument, and the driver is never unloaded before DPDK ends.
    unsafe { rte_mempool_event_callback_register(Some(on_mempool), null_mut()) };
    Ok(joined.insert((number as u32, ours)).0)
}

/// DPDK tells only the process that frees a pool.
extern "C" fn on_mempool(event: rte_mempool_event, pool: *mut rte_mempool, _: *mut c_void) {
    if event == RTE_MEMPOOL_EVENT_DESTROY {
        _ = contain(|| ask(Question::PoolGone(pool.addr())));
    }
}

/// Attaches to the ports that this driver has on a device in the primary, and says whether it has any.
///
/// # Safety
///
/// `device` lives until `detach` is called on it.
pub unsafe fn attach(device: *mut rte_device, name: &str) -> Result<bool> {
    let Some(directory) = Directory::find()? else {
        return Ok(false);
    };
    let (mut device_name, mut count) = ([0; _], 0);
    copy_text(name, &mut device_name);
    while let Answer::Name(Some(port)) = ask(Question::Port(device_name, count))? {
        let gone =
            || Error::new(ErrorKind::NotFound, "the primary has closed the port").about(name);
        let number = join()?;
        // SAFETY: the name ends in a NUL, and a port that has just been attached is ours to fill in.
        unsafe {
            let dev = rte_eth_dev_attach_secondary(port.as_ptr())
                .as_mut()
                .ok_or_else(gone)?;
            let id = (*dev.data).port_id;
            (dev.device, dev.dev_ops) = (device, &*operations::OPERATIONS);
            let pollers = burst::Pollers::of(id, number, directory)?;
            burst::install(dev);
            rte_eth_dev_probing_finish(dev);
            pollers.take_fast_path(id);
        }
        count += 1;
    }
    Ok(count > 0)
}

/// Lets go of those of the device's ports that the application has not closed.
pub fn detach(device: *mut rte_device) {
    for dev in (0..RTE_MAX_ETHPORTS).map(dev_of) {
        // SAFETY: DPDK's table of ports is static. In a secondary, a release touches nothing shared.
        unsafe {
            if (*dev).state != RTE_ETH_DEV_UNUSED && (*dev).device == device {
                rte_eth_dev_release_port(dev);
            }
        }
    }
}
