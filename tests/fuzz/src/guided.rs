//! Hands the process to libFuzzer.

use std::env;
use std::ffi::{CString, c_char, c_int};
use std::sync::OnceLock;

use crate::{MAX_LEN, Target, Unstructured};

static TARGET: OnceLock<Target> = OnceLock::new();

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    _ = TARGET.get().expect("`run` has set it")(&mut Unstructured::new(bytes));
});

unsafe extern "C" {
    fn LLVMFuzzerTestOneInput(bytes: *const u8, len: usize) -> c_int;
    fn LLVMFuzzerRunDriver(
        count: &mut c_int,
        arguments: &mut *const *const c_char,
        test: unsafe extern "C" fn(*const u8, usize) -> c_int,
    ) -> c_int;
}

/// libFuzzer takes its arguments from the lines of `POLLUX_FUZZ`, and ends the process.
pub(crate) fn run(target: Target) {
    TARGET.set(target).expect("one target runs at a time");
    let given = env::var("POLLUX_FUZZ").expect("scripts/fuzz sets POLLUX_FUZZ");
    let length = format!("-max_len={MAX_LEN}");
    let words = ["fuzz", &length].into_iter().chain(given.lines());
    let words: Vec<_> = words.map(|word| CString::new(word).unwrap()).collect();
    let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).collect();
    let (mut count, mut first) = (pointers.len() as c_int, pointers.as_ptr());
    // SAFETY: there are `count` C strings, which outlive the call.
    let status = unsafe { LLVMFuzzerRunDriver(&mut count, &mut first, LLVMFuzzerTestOneInput) };
    std::process::exit(status);
}
