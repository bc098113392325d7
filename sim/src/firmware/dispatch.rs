//! Finding a command's handler, and what all commands have in common.

use super::Status::{BadInputLength, BadOperation, BadParameter};
use super::commands::{Known, commands};
use super::objects::KERNEL;
use super::{Card, Command, Host, Kind, Verdict, header};

/// Runs a command and writes its reply. Returns its form, for a recording: its name and the choices
/// that it made. A refused command changes nothing.
pub(crate) fn execute<H: Host>(
    card: &mut Card<H>,
    function: usize,
    input: &[u8],
    output: &mut [u8],
) -> Verdict<String> {
    output.fill(0);
    let opcode = header::OPCODE.get(input) as u16;
    let mut command = Command::new(card, function, input, output);
    let Err(refusal) = command.run(opcode) else {
        return Ok(command.form);
    };
    let name = find::<H>(opcode).map(|it| it.name.to_owned());
    let name = name.unwrap_or_else(|| format!("{opcode:#x}"));
    card.journal.refusal(format!("{name}: {refusal}"));
    output.fill(0);
    header::STATUS.set(output, refusal.status as u8);
    header::SYNDROME.set(output, refusal.syndrome());
    Err(refusal)
}

fn find<H: Host>(opcode: u16) -> Option<Known<H>> {
    let families = [
        find_own,
        super::caps::find,
        super::cq::find,
        super::crypto::find,
        super::flow::counter::find,
        super::flow::edit::find,
        super::flow::entry::find,
        super::flow::table::find,
        super::kernel::find,
        super::keys::find,
        super::pacing::find,
        super::qp::find,
        super::rmp::find,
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
    fn run(&mut self, opcode: u16) -> Verdict {
        let known = find(opcode);
        let known = known.ok_or(BadOperation.because("this card has no such command"))?;
        self.firmware().hca.admit(opcode)?;
        let is_whole = self.input.len() >= known.least_input;
        BadInputLength.unless(is_whole, "the command is cut short")?;
        let user = (Kind::Uctx, self.uid.into());
        let is_user = self.uid == KERNEL || self.objects().get(user).is_some();
        BadParameter.unless(is_user, "no user context has its uid")?;
        self.form = known.name.to_owned();
        (known.handler)(self)
    }

    fn nop(&mut self) -> Verdict {
        Ok(())
    }
}
