//! What can be at the far end of a simulated port's cable.

mod capture_reader;
mod capture_writer;
mod error;
mod files;
mod generator;
mod tap;
#[cfg(test)]
mod tests;

pub(crate) use capture_reader::CaptureReader;
pub(crate) use capture_writer::CaptureWriter;
pub(crate) use error::WireError;
pub(crate) use files::{check_files, write_report};
pub(crate) use generator::{Generator, Verifier};
pub(crate) use tap::Tap;
