//! Completion rings: their entries, and our place in one.

mod cursor;
mod entry;

#[cfg(test)]
pub(crate) use cursor::CqMemory;
pub(crate) use cursor::Cursor;
pub(crate) use entry::{Cqe, Failure, Tail, opcode};
