//! What can be at the far end of a simulated port's cable.

mod capture_reader;
mod capture_stream;
mod capture_writer;
mod error;

mod generator;
mod names;
mod output;
mod pcapng;
mod pipe;
mod report;
mod run;
mod tap;
#[cfg(test)]
mod tests;

pub(crate) use capture_reader::CaptureReader;
pub(crate) use capture_stream::CaptureStream;
pub(crate) use capture_writer::{CaptureWriter, capture_header};
pub(crate) use error::{Flaw, WireError};
pub use generator::Traffic;
pub(crate) use generator::{Generator, Verifier};
pub(crate) use names::{Identity, STDIN, STDOUT, check_apart, is_stdin, is_stdout, is_stream};
pub(crate) use pipe::Backlog;
pub(crate) use report::write_report;
pub(crate) use run::Run;
pub(crate) use tap::Tap;
