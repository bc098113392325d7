//! Raw bindings to libibverbs and libmlx5, generated from the installed headers.

#![allow(
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unsafe_op_in_unsafe_fn,
    clippy::all,
    clippy::undocumented_unsafe_blocks
)]

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));

/// The libraries that the bindings were generated from.
pub const LIBRARY_VERSIONS: &str = env!("LIBRARY_VERSIONS");
