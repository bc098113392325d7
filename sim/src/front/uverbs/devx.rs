//! DevX: a program's own commands, which the kernel passes to firmware under the context's uid.

use libc::{EAGAIN, EINVAL, EREMOTEIO};

use super::call::Call;
use super::device::{VECTORS, eqn};
use super::devx_filter as filter;
use super::kernel::{DevxObject, Object};
use crate::firmware::objects::KERNEL;
use crate::firmware::{self, Message, cq, header, qp, rq, sq, tir};
use crate::front::host::{Outcome, require};

/// The attributes of a method of an object.
const HANDLE: u16 = 0x1000;
const COMMAND: u16 = 0x1001;
const REPLY: u16 = 0x1002;

impl Object {
    /// Whether DevX commands about this object of firmware's may come through this handle.
    fn holds(&self, (class, number): (u16, u32)) -> bool {
        let own = match (self, class) {
            (Self::Devx(object), _) => {
                return object.class == class && object.numbers.contains(&number);
            }
            (Self::Cq(number), cq::CREATE_CQ) => Some(*number),
            (Self::Wq(ring), rq::CREATE_RQ) => Some(ring.number),
            (Self::Rqt((number, _)), tir::CREATE_RQT) => Some(*number),
            (Self::Qp(qp), qp::CREATE_QP) => qp.reliable,
            (Self::Qp(qp), rq::CREATE_RQ) => qp.rq.map(|it| it.number),
            (Self::Qp(qp), sq::CREATE_SQ) => qp.sq.map(|it| it.number),
            (Self::Qp(qp), sq::CREATE_TIS) => qp.tis,
            // The kernel overlooks the TIR of a QP that hashes.
            (Self::Qp(qp), tir::CREATE_TIR) => qp.rq.and(qp.tir),
            _ => None,
        };
        own == Some(number)
    }
}

impl Call<'_> {
    pub fn devx_uid(&mut self) -> Outcome<u16> {
        Some(self.context().uid)
            .filter(|&uid| uid != KERNEL)
            .ok_or(EINVAL)
    }

    /// The program's command, with the uid that is its due.
    fn devx_command(&mut self, id: u16) -> Outcome<Message> {
        let command = Message::from(self.request.bytes(id));
        require(command.len() >= header::BYTES, EINVAL)?;
        let lent = self
            .device()
            .lent_uid
            .filter(|_| filter::is_for_anyone(&command));
        let uid = self.devx_uid().or_else(|errno| lent.ok_or(errno))?;
        Ok(command.with(header::UID, uid))
    }

    /// A command about an object, which must be the handle's own.
    fn command_about(&mut self, subject: fn(&[u8]) -> Option<(u16, u32)>) -> Outcome<Message> {
        let handle = self.request.handle(HANDLE)?;
        self.entry(handle)?;
        let command = self.devx_command(COMMAND)?;
        require(!filter::TUNNEL.is_set(&command), EINVAL)?;
        let subject = subject(&command).ok_or(EINVAL)?;
        require(self.entry(handle)?.object.holds(subject), EINVAL)?;
        Ok(filter::confine(command))
    }

    /// Gives the program firmware's reply, a refusal too.
    fn pass_on(&mut self, command: &[u8], output: u16) -> Outcome<Vec<u8>> {
        let mut reply = vec![0; self.request.room(output)];
        require(reply.len() >= header::BYTES, EINVAL)?;
        let verdict = firmware::execute(self.card, self.function, command, &mut reply);
        self.request.reply(output, &reply[..]);
        self.note(verdict.or(Err(EREMOTEIO))?);
        Ok(reply)
    }

    pub fn devx_general(&mut self) -> Outcome {
        let command = self.devx_command(0x1000)?;
        require(filter::is_general(&command), EINVAL)?;
        self.pass_on(&command, 0x1001).map(drop)
    }

    pub fn devx_create(&mut self) -> Outcome {
        let command = self.devx_command(COMMAND)?;
        require(!filter::TUNNEL.is_set(&command), EINVAL)?;
        let class = filter::created_by(&command).ok_or(EINVAL)?;
        let is_known = (0..VECTORS).any(|it| eqn(it) == cq::EQN.get(&command));
        require(class.create != cq::CREATE_CQ || is_known, libc::ENOENT)?;
        let command = filter::confine(command);
        let numbers = class.numbers(&command, &self.pass_on(&command, REPLY)?);
        self.add_by_method(Object::Devx(DevxObject {
            class: class.create,
            destroy: class.undo(&command, numbers.start),
            numbers,
        }))
    }

    pub fn devx_modify(&mut self) -> Outcome {
        let command = self.command_about(filter::modified_by)?;
        self.pass_on(&command, REPLY).map(drop)
    }

    pub fn devx_query(&mut self) -> Outcome {
        let command = self.command_about(filter::queried_by)?;
        self.pass_on(&command, REPLY).map(drop)
    }

    /// The reply goes to a file, after the program's name for the query.
    pub fn devx_query_later(&mut self) -> Outcome {
        let [file, name, length] = [2, 3, 4].map(|id| 0x1000 + id);
        let (command, fd) = (
            self.command_about(filter::queried_by)?,
            self.request.handle(file)?,
        );
        let file = self.context().listeners.reply_files.find(fd)?;
        let length = u16::try_from(self.request.input::<u64>(length)?).or(Err(EINVAL))?;
        let mut message = Vec::from(self.request.input::<[u8; 8]>(name)?);
        message.resize(8 + usize::from(length), 0);
        let verdict = firmware::execute(self.card, self.function, &command, &mut message[8..]);
        self.note(verdict.unwrap_or_default());
        require(file.send(&message), EAGAIN)
    }

    pub fn query_eqn(&mut self) -> Outcome {
        let vector = self.request.input(0x1000)?;
        require(vector < VECTORS, libc::ENOENT)?;
        self.request.reply(0x1001, &eqn(vector));
        Ok(())
    }
}
