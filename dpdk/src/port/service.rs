//! The primary process's answers to its secondaries.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::thread;

use dpdk_sys::*;
use pollux_ethdev::{Error, Result};

use super::{Adapter, Receive, Transmit, all, registry_of, with};
use crate::boundary::{contain, dev_of};
use crate::memory::{self, KeySource};
use crate::messages::{self, Answer, Call, Letter, Question};
use crate::processes::{Directory, Secondary};
use crate::release::read_stats;

/// Gets ready for secondaries, and says whether there can be any.
pub fn open_to_secondaries() -> Result<bool> {
    static IS_POSSIBLE: OnceLock<bool> = OnceLock::new();
    // SAFETY: the call takes no pointer.
    let is_possible = *IS_POSSIBLE
        .get_or_init(|| unsafe { rte_eal_has_hugepages() } != 0 && messages::serve(answer));
    if is_possible && Directory::get().is_none() {
        Directory::create()?;
    }
    Ok(is_possible)
}

fn answer((question, descriptor): Letter<Question>) -> Result<Letter<Answer>> {
    let answer = match question {
        Question::Join => Answer::Number(admit(descriptor)? as usize),
        Question::PoolGone(pool) => {
            memory::forget_pool(pool);
            Answer::Number(0)
        }
        // SAFETY: an open port has its data and its device, and every name ends in a NUL.
        Question::Port(device, place) => unsafe {
            let is_on_it = |dev: &*mut rte_eth_dev| {
                CStr::from_ptr((*(**dev).device).name) == CStr::from_ptr(device.as_ptr())
            };
            Answer::Name(
                all()
                    .into_iter()
                    .filter(is_on_it)
                    .nth(place)
                    .map(|dev| (*(*dev).data).name),
            )
        },
        Question::Of(port, Call::Device) => {
            let copy = |it: &mut Adapter| it.port.driver().device().context.duplicate();
            return Ok((Answer::Number(0), Some(with(dev_of(port), copy)?)));
        }
        // It is asked from within a burst, for which a control call may be waiting with the port locked.
        Question::Of(port, Call::Region(address, len, pool)) => {
            // SAFETY: the secondary holds an mbuf of the pool.
            Answer::Region(unsafe { registry_of(dev_of(port))?.region(address, len, pool) })
        }
        Question::Of(port, Call::Stats(out)) => {
            // SAFETY: the secondary has lent it until this is answered.
            read_stats::<Adapter>(dev_of(port), unsafe { &mut *out }).map(|()| Answer::Number(0))?
        }
        // SAFETY: as above.
        Question::Of(port, call) => with(dev_of(port), |it| unsafe { it.answer(call) })?,
    };
    Ok((answer, None))
}

/// A pipe tells of a process's end in any namespace, and before it is reaped.
fn admit(pipe: Option<OwnedFd>) -> Result<u32> {
    let mut pipe = File::from(pipe.ok_or_else(|| Error::invalid("a secondary came with no pipe"))?);
    let secondary = Secondary::admit();
    let number = secondary.0;
    let watch = move || {
        _ = pipe.read_to_end(&mut Vec::new());
        drop(secondary);
        for dev in all() {
            _ = contain(|| with(dev, Adapter::replace_torn_queues))
                .inspect_err(|error| log::error!("{error}"));
        }
    };
    let started: io::Result<_> = thread::Builder::new()
        .name("pollux-watch".into())
        .spawn(watch);
    started
        .map(|_| number)
        .map_err(|cause| Error::system("cannot watch a secondary process", &cause))
}

impl Adapter {
    fn replace_torn_queues(&mut self) -> Result<()> {
        self.replace_torn::<Receive>()
            .and(self.replace_torn::<Transmit>())
    }

    /// # Safety
    ///
    /// What the call points to is ours until it is answered.
    unsafe fn answer(&mut self, call: Call) -> Result<Answer> {
        // SAFETY: as the caller promises.
        unsafe {
            match call {
                Call::Gauge(false, index) => {
                    return Ok(Answer::Gauge(self.gauge::<Receive>(index)?));
                }
                Call::Gauge(true, index) => {
                    return Ok(Answer::Gauge(self.gauge::<Transmit>(index)?));
                }
                Call::IsRemoved => return Ok(Answer::Number(self.port.is_removed().into())),
                Call::Firmware(out) => {
                    return self.read_firmware_version(&mut *out).map(Answer::Number);
                }
                Call::Xstats(out) => return self.read_xstats(&mut *out).map(Answer::Number),
                Call::XstatNames(out) => {
                    return self.read_xstat_names(&mut *out).map(Answer::Number);
                }
                Call::Mend(false, index) => self.mend::<Receive>(index)?,
                Call::Mend(true, index) => self.mend::<Transmit>(index)?,
                Call::Info(out) => self.describe(&mut *out)?,
                Call::Link => self.update_link()?,
                Call::Clock(out) => *out = self.port.clock()?,
                Call::Pause(out) => self.read_pause(&mut *out)?,
                Call::Module(out) => self.describe_module(&mut *out)?,
                Call::Eeprom(offset, out) => self.port.read_module(offset, &mut *out)?,
                Call::RxQueue(index, out) => self.describe_rx(index, &mut *out)?,
                Call::TxQueue(index, out) => self.describe_tx(index, &mut *out)?,
                Call::BurstMode(false, index, out) => {
                    self.describe_burst::<Receive>(index, &mut *out)?
                }
                Call::BurstMode(true, index, out) => {
                    self.describe_burst::<Transmit>(index, &mut *out)?
                }
                Call::Hashing(out) => self.read_hashing(&mut *out)?,
                Call::Table(out, size) => self.read_table(&mut *out, size)?,
                Call::Promiscuous(on) => self.port.set_promiscuous(on)?,
                Call::AllMulticast(on) => self.port.set_all_multicast(on)?,
                Call::ResetStats => self.reset_stats()?,
                Call::Device | Call::Region(..) | Call::Stats(_) => {
                    unreachable!("it needs no lock")
                }
            }
        }
        Ok(Answer::Number(0))
    }
}
