//! Writing a command, for a front that stands in for the kernel.

use std::ops::Deref;

use super::field::Field;
use super::header;

#[derive(Clone, Debug)]
pub(crate) struct Message(Vec<u8>);

impl Message {
    /// A command of `length` bytes, which are zero but for the opcode.
    pub fn new(opcode: u16, length: usize) -> Self {
        Self(vec![0; length]).with(header::OPCODE, opcode)
    }

    /// The shortest command, which only names an object.
    pub fn about(opcode: u16, number: u32) -> Self {
        Self::new(opcode, header::BYTES).with(header::NUMBER, number)
    }

    pub fn with(mut self, field: Field, value: impl Into<u64>) -> Self {
        field.set(&mut self.0, value);
        self
    }

    pub fn with_bytes(mut self, field: Field, value: &[u8]) -> Self {
        field.set_bytes(&mut self.0, value);
        self
    }

    /// Appends a list of pages or of queues.
    pub fn and_list<const N: usize>(mut self, list: impl IntoIterator<Item = [u8; N]>) -> Self {
        self.0.extend(list.into_iter().flatten());
        self
    }
}

impl From<&[u8]> for Message {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }
}

impl Deref for Message {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}
