//! The commands that the kernel writes for firmware.

use libc::{EINVAL, EIO, ENOMEM};

use super::call::Call;
use super::kernel::Card;
use super::pinned::page_size;
use crate::firmware::memory::{LOG_PAGE, RingPlace};
use crate::firmware::{self, Message, Status, header};
use crate::front::host::{Outcome, require};

/// Enough for the context of any queue.
pub(super) type Reply = [u8; 272];

/// Gives a command for `uid`, and turns a refusal into the kernel's error number.
pub(super) fn give(card: &mut Card, function: usize, uid: u16, command: Message) -> Outcome<Reply> {
    let mut reply = [0; _];
    let verdict = firmware::execute(card, function, &command.with(header::UID, uid), &mut reply);
    verdict
        .map(|_| reply)
        .map_err(|refusal| match refusal.status {
            Status::LimitExceeded => ENOMEM,
            Status::BadInputLength => EIO,
            _ => EINVAL,
        })
}

/// The addresses of the pages that hold a range, each with `flags`.
pub(super) fn page_list(
    address: u64,
    length: u64,
    log_size: u32,
    flags: u64,
) -> impl Iterator<Item = [u8; 8]> {
    let pages = address >> log_size..(address + length).div_ceil(1 << log_size);
    pages.map(move |page| (page << log_size | flags).to_be_bytes())
}

impl Call<'_> {
    /// Gives a command for this context.
    pub fn firmware(&mut self, command: Message) -> Outcome<Reply> {
        let uid = self.context().uid;
        give(self.card, self.function, uid, command)
    }

    /// Gives a command that makes an object, and returns its number.
    pub fn create(&mut self, command: Message) -> Outcome<u32> {
        Ok(header::NUMBER.get(&self.firmware(command)?))
    }

    /// Pins a ring, and lists its pages at the end of the command.
    pub fn with_ring(
        &mut self,
        command: Message,
        place: &RingPlace,
        address: u64,
        length: u64,
    ) -> Outcome<Message> {
        let page = page_size() as u64;
        let sixty_fourths = address % page / (page / 64);
        require(address.is_multiple_of(page / 64), EINVAL)?;
        require(sixty_fourths >> place.page_offset.width == 0, EINVAL)?;
        self.pin(address, length, false)?;
        Ok(command
            .with(place.log_page_size, page.ilog2() - LOG_PAGE)
            .with(place.page_offset, sixty_fourths)
            .and_list(page_list(address, length, page.ilog2(), 0)))
    }
}
