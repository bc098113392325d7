//! The exported symbols. Each trusts its pointers to be null, or as the header describes them.

use std::ffi::{c_char, c_int, c_uint};

use super::{CSimulator, ERROR, Result, array, copy_out, guard, lines, string, traffic};
use crate::named::Named;
use crate::{Fault, Quirk, Runs, Spec};

const FAULTS: &str = "rx_length, rx_fatal, tx_fatal, cq_overrun, counter_wrap, removal, \
    stall=STEPS, slow=STEPS, link_flap=STEPS, command=SKIP and teardown=SKIP";

#[unsafe(no_mangle)]
extern "C" fn pollux_sim_error() -> *const c_char {
    ERROR.with_borrow(|error| error.as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pollux_sim_start(
    specs: *const *const c_char,
    count: usize,
    threaded: bool,
) -> *const CSimulator {
    guard(|| {
        // SAFETY: `specs` is `count` C strings.
        let texts = unsafe { array(specs, count)?.iter().map(|&text| string(text)) };
        let specs: Vec<Spec> = texts
            .map(|text| Ok(text?.parse()?))
            .collect::<Result<_>>()?;
        Ok(Box::into_raw(Box::new(CSimulator::start(&specs, threaded)?)).cast_const())
    })
}

#[unsafe(no_mangle)]
extern "C" fn pollux_sim_stop(sim: Option<Box<CSimulator>>) -> c_int {
    guard(|| sim.map_or(Ok(()), |sim| Ok(sim.simulator.finish()?)))
}

macro_rules! exports {
    ($(fn $name:ident($sim:ident $(, $argument:ident: $type:ty)*) -> $returned:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($sim: Option<&CSimulator> $(, $argument: $type)*) -> $returned {
            guard(|| {
                let $sim = $sim.ok_or("the simulator is NULL")?;
                let value = $body;
                Ok(value)
            })
        }
    )*};
}

exports! {
    fn pollux_sim_step(sim) -> i64 { sim.simulator.step() as u64 }
    fn pollux_sim_settle(sim) -> c_int { sim.simulator.settle() }
    fn pollux_sim_release(sim) -> c_int { sim.simulator.release() }
    fn pollux_sim_hold(sim) -> c_int { sim.simulator.hold() }
    fn pollux_sim_rx_finished(sim) -> c_int { sim.simulator.rx_finished() }
    fn pollux_sim_live_objects(sim) -> i64 { sim.simulator.live_objects() as u64 }
    fn pollux_sim_record(sim) -> c_int { sim.simulator.record() }
    fn pollux_sim_recording(sim) -> *const c_char { lines(sim.simulator.recording())? }
    fn pollux_sim_breaches(sim) -> *const c_char { lines(sim.simulator.breaches())? }

    fn pollux_sim_pci_address(sim, port: c_uint) -> *const c_char {
        sim.at(port)?.pci_address.as_ptr()
    }
    fn pollux_sim_inject(sim, port: c_uint, frame: *const u8, length: usize) -> c_int {
        // SAFETY: `frame` has `length` bytes.
        sim.port(port)?.inject(unsafe { array(frame, length) }?)
    }
    fn pollux_sim_feed(sim, port: c_uint, frame: *const u8, length: usize) -> c_int {
        // SAFETY: `frame` has `length` bytes.
        sim.port(port)?.feed(unsafe { array(frame, length) }?)
    }
    fn pollux_sim_take_sent(sim, port: c_uint, buffer: *mut u8, size: usize) -> i64 {
        let at = sim.at(port)?;
        // SAFETY: `buffer` has `size` bytes, and the frame has no more.
        unsafe { copy_out(&at.sent.take(size, || at.port.take_sent())?, buffer) }?
    }
    fn pollux_sim_take_kernel(sim, port: c_uint, buffer: *mut u8, size: usize) -> i64 {
        let at = sim.at(port)?;
        // SAFETY: `buffer` has `size` bytes, and the frame has no more.
        unsafe { copy_out(&at.kernel.take(size, || at.port.take_kernel())?, buffer) }?
    }
    fn pollux_sim_keep(sim, port: c_uint, bytes: usize) -> c_int { sim.port(port)?.keep(bytes) }

    fn pollux_sim_generate(sim, port: c_uint, length: c_uint, flows: c_uint) -> c_int {
        sim.port(port)?.generate(traffic(length), flows)?
    }
    fn pollux_sim_verify(sim, port: c_uint, length: c_uint, flows: c_uint) -> c_int {
        sim.port(port)?.verify(traffic(length), flows)?
    }
    fn pollux_sim_set_batch(sim, port: c_uint, frames: usize) -> c_int {
        sim.port(port)?.set_batch(frames)
    }
    fn pollux_sim_set_runs(sim, port: c_uint, length: c_int) -> c_int {
        sim.port(port)?.set_runs(runs(length)?)
    }
    fn pollux_sim_set_quirk(sim, port: c_uint, name: *const c_char, on: bool) -> c_int {
        // SAFETY: `name` is a C string.
        sim.port(port)?.set_quirk(quirk(unsafe { string(name) }?)?, on)
    }
    fn pollux_sim_set_clock(sim, port: c_uint, cycles: u64) -> c_int {
        sim.port(port)?.set_clock(cycles)
    }
    fn pollux_sim_set_drift(sim, port: c_uint, ppm: f64) -> c_int { sim.port(port)?.set_drift(ppm)? }
    fn pollux_sim_set_link(sim, port: c_uint, up: bool) -> c_int { sim.port(port)?.set_link(up) }
    fn pollux_sim_fault(sim, port: c_uint, name: *const c_char) -> c_int {
        // SAFETY: `name` is a C string.
        sim.port(port)?.fault(fault(unsafe { string(name) }?)?)
    }
    fn pollux_sim_counter(sim, port: c_uint, name: *const c_char) -> i64 {
        // SAFETY: `name` is a C string.
        let name = unsafe { string(name) }?;
        let found = sim.port(port)?.counters().named().find(|counter| counter.0 == name);
        found.ok_or_else(|| format!("there is no counter `{name}`"))?.1
    }
}

fn runs(length: c_int) -> Result<Runs> {
    match length {
        -1 => Ok(Runs::Random),
        -2 => Ok(Runs::Short),
        1..=64 => Ok(Runs::Of(length as u8)),
        _ => Err(format!("a run has 1 to 64 completions, not {length}").into()),
    }
}

fn fault(text: &str) -> Result<Fault> {
    let (name, count) = text.split_once('=').unzip();
    let count = count.and_then(|count| count.parse().ok());
    Ok(
        match (name.filter(|_| count.is_some()).unwrap_or(text), count) {
            ("rx_length", None) => Fault::RxLength,
            ("rx_fatal", None) => Fault::RxFatal,
            ("tx_fatal", None) => Fault::TxFatal,
            ("cq_overrun", None) => Fault::CqOverrun,
            ("counter_wrap", None) => Fault::CounterWrap,
            ("removal", None) => Fault::Removal,
            ("stall", Some(steps)) => Fault::Stall { steps },
            ("slow", Some(steps)) => Fault::Slow { steps },
            ("link_flap", Some(steps)) => Fault::LinkFlap { steps },
            ("command", Some(skip)) => Fault::Command {
                skip,
                errno: libc::ENOMEM,
            },
            ("teardown", Some(skip)) => Fault::Teardown {
                skip,
                errno: libc::EBUSY,
            },
            _ => return Err(format!("there is no fault `{text}`; the faults are {FAULTS}").into()),
        },
    )
}

fn quirk(name: &str) -> Result<Quirk> {
    let (found, all) = (Quirk::named(name), Quirk::NAMES.join(", "));
    Ok(found.ok_or(format!("there is no quirk `{name}`; the quirks are {all}"))?)
}
