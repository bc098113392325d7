//! The kernel's verbs layer and its mlx5 driver, behind the device file's `ioctl`.

mod abi;
mod completion;
mod context;
mod dispatch;
mod flow;
mod flow_specs;
mod memory;
mod objects;
mod qp;
mod qp_state;
mod query;
mod request;
mod wq;

use std::ffi::{c_ulong, c_void};
use std::fs::File;
use std::sync::Arc;

pub(crate) use context::Context;

use crate::engine::Engine;
use crate::host::{Counter, Errno, Hardware, UverbsFile};
use dispatch::Call;
use request::Request;

const RDMA_VERBS_IOCTL: u32 = 0xc018_1b01;

type Outcome<T = ()> = Result<T, Errno>;

fn require(condition: bool, errno: Errno) -> Outcome {
    if condition { Ok(()) } else { Err(errno) }
}

fn errno(error: std::io::Error) -> Errno {
    error.raw_os_error().unwrap_or(libc::EIO)
}

/// One PCI function, as the host sees it.
pub(crate) struct Kernel {
    engine: Arc<Engine>,
    function: usize,
}

impl Kernel {
    pub fn new(engine: Arc<Engine>, function: usize) -> Self {
        Self { engine, function }
    }
}

impl Hardware for Kernel {
    fn open(&self, memory: File) -> Outcome<Arc<dyn UverbsFile>> {
        let context = Context::new(self.function, &memory).map_err(errno)?;
        let context = self.engine.lock().contexts.insert(context);
        Ok(Arc::new(DeviceFile {
            engine: Arc::clone(&self.engine),
            context,
        }))
    }

    fn counter(&self, port: usize, counter: Counter) -> u64 {
        let card = self.engine.lock();
        let port = card.port_of(self.function, port as u64 + 1);
        port.map_or(0, |port| card.ports[port].counter(counter))
    }

    fn netdev_changed(&self, port: usize) {
        let mut card = self.engine.lock();
        if let Some(port) = card.port_of(self.function, port as u64 + 1) {
            card.notice_link(port);
        }
    }

    fn flush(&self) {
        let mut card = self.engine.lock();
        if !card.halted {
            // The program's rings may be gone by now, so nothing more is sent.
            card.halt();
            card.finish();
        }
    }
}

struct DeviceFile {
    engine: Arc<Engine>,
    context: usize,
}

impl UverbsFile for DeviceFile {
    unsafe fn ioctl(&self, number: c_ulong, argument: *mut c_void) -> Outcome {
        require(number as u32 == RDMA_VERBS_IOCTL, libc::ENOTTY)?;
        require(!self.engine.is_inherited(), libc::EACCES)?;
        // SAFETY: our caller's promise.
        let request = unsafe { Request::new(argument) }?;
        Call::run(&mut self.engine.lock(), self.context, request)
    }

    /// libibverbs writes commands only to kernels that lack `INVOKE_WRITE`.
    unsafe fn write(&self, _: &[u8]) -> Outcome<usize> {
        Err(libc::EOPNOTSUPP)
    }
}

impl Drop for DeviceFile {
    fn drop(&mut self) {
        if !self.engine.is_inherited() {
            let mut card = self.engine.lock();
            card.destroy_all(self.context);
            card.contexts.remove(self.context);
        }
    }
}
