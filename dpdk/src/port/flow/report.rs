//! Tells the application why a call was refused, and which part of its rule was the cause.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_int, c_void};
use std::ptr::null;
use std::sync::Mutex;

use dpdk_sys::*;
use pollux_ethdev::{Error, ErrorKind};

use crate::boundary::{contain, lock};
use crate::logging::c_string;
use crate::port::{Adapter, with};

/// An error, and the part of the rule that caused it.
pub struct FlowError {
    error: Error,
    part: rte_flow_error_type,
    cause: *const c_void,
}

impl FlowError {
    pub fn of<T>(part: rte_flow_error_type, cause: *const T) -> impl FnOnce(Error) -> Self {
        let cause = cause.cast();
        move |error| Self { error, part, cause }
    }

    /// Blames an action, or its settings if it has any and they are wrong.
    pub fn of_action(action: &rte_flow_action) -> impl FnOnce(Error) -> Self {
        move |error| {
            let is_known =
                error.kind() == ErrorKind::InvalidInput || action.type_ == RTE_FLOW_ACTION_TYPE_RSS;
            match is_known && !action.conf.is_null() {
                true => Self::of(RTE_FLOW_ERROR_TYPE_ACTION_CONF, action.conf)(error),
                false => Self::of(RTE_FLOW_ERROR_TYPE_ACTION, action)(error),
            }
        }
    }
}

impl From<Error> for FlowError {
    fn from(error: Error) -> Self {
        Self::of(RTE_FLOW_ERROR_TYPE_UNSPECIFIED, null::<()>())(error)
    }
}

/// Runs a call on the port, and reports its refusal in `report`.
///
/// # Safety
///
/// `dev` is one of our ports, and `report` is null or writable.
pub unsafe fn answer(
    dev: *mut rte_eth_dev,
    report: *mut rte_flow_error,
    call: impl FnOnce(&mut Adapter) -> Result<(), FlowError>,
) -> c_int {
    let outcome = contain(|| with(dev, |adapter| Ok(call(adapter))));
    let Err(FlowError { error, part, cause }) = outcome.unwrap_or_else(|error| Err(error.into()))
    else {
        return 0;
    };
    let message = lasting_message(&error).as_ptr();
    // SAFETY: DPDK writes `report` only if it is not null, and the message is never freed.
    unsafe { rte_flow_error_set(report, error.errno(), part, cause, message) }
}

/// A report only points to its message, which the application may read at any later time.
fn lasting_message(error: &Error) -> &'static CStr {
    const MOST: usize = 1024;
    static KEPT: Mutex<BTreeSet<&CStr>> = Mutex::new(BTreeSet::new());

    let text = c_string(error);
    let mut kept = lock(&KEPT);
    if let Some(known) = kept.get(text.as_c_str()) {
        return known;
    }
    if kept.len() == MOST {
        log::error!("{error}");
        return c"the call was refused; the log says why";
    }
    let text = Box::leak(text.into_boxed_c_str());
    kept.insert(text);
    text
}
