//! Completion rings: their entries, and our place in one.

mod cursor;
mod entry;

pub(crate) use cursor::Cursor;
pub(crate) use entry::{Cqe, Failure, Tail, opcode};
