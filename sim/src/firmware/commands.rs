//! Declaring commands.

use super::{Command, Host, Verdict};

pub(super) struct Known<H: Host> {
    pub name: &'static str,
    /// In bytes.
    pub least_input: usize,
    pub handler: fn(&mut Command<'_, H>) -> Verdict,
}

/// Declares opcodes, each with its handler and the least length of its input, and a function that
/// finds them.
macro_rules! commands {
    ($vis:vis fn $find:ident; $($name:ident = $opcode:literal, $handler:ident, $bytes:expr;)*) => {
        $(pub(crate) const $name: u16 = $opcode;)*

        $vis fn $find<H: $crate::firmware::Host>(
            opcode: u16,
        ) -> Option<$crate::firmware::commands::Known<H>> {
            match opcode {
                $($name => Some($crate::firmware::commands::Known {
                    name: stringify!($handler),
                    least_input: $bytes,
                    handler: |command| command.$handler(),
                }),)*
                _ => None,
            }
        }
    };
}
pub(super) use commands;
