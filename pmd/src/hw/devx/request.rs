//! A command on its way to the firmware.

use crate::prm::cmd::{Command, Field, input};

/// A command's input.
pub(super) struct Request {
    pub command: Command,
    pub bytes: Vec<u8>,
}

impl Request {
    pub fn new(command: Command) -> Self {
        let bytes = vec![0; command.input];
        Self { command, bytes }.with(input::OPCODE, command.opcode)
    }

    /// One that changes or queries the object with this number.
    pub fn about(command: Command, number: u32) -> Self {
        Self::new(command).with(input::NUMBER, number)
    }

    pub fn with(mut self, field: Field, value: u32) -> Self {
        field.set(&mut self.bytes, value.into());
        self
    }

    /// Sets fields of the structure that is the field `outer`.
    pub fn within(self, outer: Field, fields: &[(Field, u32)]) -> Self {
        let set =
            |request: Self, &(field, value): &(Field, u32)| request.with(field.of(outer), value);
        fields.iter().fold(self, set)
    }
}
