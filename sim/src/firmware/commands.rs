//! Finding a command's handler.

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

pub(super) fn find<H: Host>(opcode: u16) -> Option<Known<H>> {
    let families: &[fn(u16) -> Option<Known<H>>] = &[
        find_own,
        super::caps::find,
        super::cq::find,
        super::flow::counter::find,
        super::flow::entry::find,
        super::flow::table::find,
        super::kernel::find,
        super::keys::find,
        super::pacing::find,
        super::rq::find,
        super::sq::find,
        super::tir::find,
        super::users::find,
        super::vport::find,
    ];
    families.iter().find_map(|find| find(opcode))
}

commands! {
    fn find_own;
    NOP = 0x80d, nop, 16;
}

impl<H: Host> Command<'_, H> {
    fn nop(&mut self) -> Verdict {
        Ok(())
    }
}
