//! The functions of `include/pollux_sim.h`, which documents them and their arguments.

mod exports;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::{CStr, CString, c_char, c_uint};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, PoisonError};

use crate::{Port, Simulator, Spec, Traffic};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

thread_local! {
    static ERROR: RefCell<CString> = RefCell::default();
    static TEXT: RefCell<CString> = RefCell::default();
}

/// `struct pollux_sim`.
struct CSimulator {
    simulator: Simulator,
    ports: Vec<CPort>,
}

struct CPort {
    port: Port,
    pci_address: CString,
    sent: Taken,
    kernel: Taken,
}

/// Frames taken from the port together, and given out one by one.
#[derive(Default)]
struct Taken(Mutex<VecDeque<Vec<u8>>>);

impl CSimulator {
    fn start(specs: &[Spec], threaded: bool) -> Result<Self> {
        let simulator = if threaded {
            Simulator::start(specs)
        } else {
            Simulator::stepped(specs)
        }?;
        let wrap = |port: &Port| CPort {
            port: port.clone(),
            pci_address: CString::new(port.pci_address()).unwrap_or_default(),
            sent: Taken::default(),
            kernel: Taken::default(),
        };
        Ok(Self {
            ports: simulator.ports().iter().map(wrap).collect(),
            simulator,
        })
    }

    fn at(&self, index: c_uint) -> Result<&CPort> {
        let missing = || format!("there is no port {index}; they are numbered from 0").into();
        self.ports.get(index as usize).ok_or_else(missing)
    }

    fn port(&self, index: c_uint) -> Result<&Port> {
        Ok(&self.at(index)?.port)
    }
}

impl Taken {
    fn take(&self, size: usize, refill: impl FnOnce() -> Vec<Vec<u8>>) -> Result<Vec<u8>> {
        let mut frames = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if frames.is_empty() {
            frames.extend(refill());
        }
        match frames.front().map(Vec::len) {
            Some(length) if length > size => {
                Err(format!("the frame has {length} bytes, and the buffer only {size}").into())
            }
            _ => Ok(frames.pop_front().unwrap_or_default()),
        }
    }
}

/// A C return value, made from a `T` or standing for a failure.
trait Returned<T> {
    const FAILURE: Self;
    fn success(value: T) -> Self;
}

impl Returned<()> for i32 {
    const FAILURE: Self = -1;
    fn success((): ()) -> Self {
        0
    }
}

impl Returned<bool> for i32 {
    const FAILURE: Self = -1;
    fn success(value: bool) -> Self {
        value.into()
    }
}

impl Returned<u64> for i64 {
    const FAILURE: Self = -1;
    fn success(value: u64) -> Self {
        value as Self
    }
}

impl<T> Returned<Self> for *const T {
    const FAILURE: Self = std::ptr::null();
    fn success(value: Self) -> Self {
        value
    }
}

/// Keeps a failure for `pollux_sim_error`, and lets no panic reach C.
fn guard<T, R: Returned<T>>(work: impl FnOnce() -> Result<T>) -> R {
    let outcome = catch_unwind(AssertUnwindSafe(work));
    match outcome.unwrap_or_else(|_| Err("the simulator panicked".into())) {
        Ok(value) => R::success(value),
        Err(error) => {
            ERROR.set(CString::new(error.to_string()).unwrap_or_default());
            R::FAILURE
        }
    }
}

fn lines(lines: Vec<String>) -> Result<*const c_char> {
    let text: String = lines.into_iter().map(|line| line + "\n").collect();
    TEXT.set(CString::new(text)?);
    Ok(TEXT.with_borrow(|text| text.as_ptr()))
}

fn traffic(length: c_uint) -> Traffic {
    match length {
        0 => Traffic::Imix,
        _ => Traffic::Fixed(length.try_into().unwrap_or(u16::MAX)),
    }
}

/// # Safety
/// `text` must be null, or a C string that outlives the result.
unsafe fn string<'a>(text: *const c_char) -> Result<&'a str> {
    if text.is_null() {
        return Err("a string is NULL".into());
    }
    // SAFETY: `text` is not null, so it is a C string that outlives the result.
    Ok(unsafe { CStr::from_ptr(text) }.to_str()?)
}

/// # Safety
/// `start` must be null, or point to `count` items that outlive the result.
unsafe fn array<'a, T>(start: *const T, count: usize) -> Result<&'a [T]> {
    if start.is_null() {
        return Err("an array is NULL".into());
    }
    // SAFETY: `start` is not null, so it points to `count` items that outlive the result.
    Ok(unsafe { std::slice::from_raw_parts(start, count) })
}

/// # Safety
/// `buffer` must be null, or have room for `frame`.
unsafe fn copy_out(frame: &[u8], buffer: *mut u8) -> Result<u64> {
    if buffer.is_null() {
        return Err("the buffer is NULL".into());
    }
    // SAFETY: `buffer` is not null, so it has room for `frame`, which is our own copy.
    unsafe { buffer.copy_from_nonoverlapping(frame.as_ptr(), frame.len()) };
    Ok(frame.len() as u64)
}
