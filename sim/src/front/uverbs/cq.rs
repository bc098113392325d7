//! Creating CQs.

use libc::{EINVAL, EOPNOTSUPP};

use super::abi::{CreateCq, DRIVER_IN, DRIVER_OUT};
use super::call::Call;
use super::device::{VECTORS, eqn};
use super::events::EventFiles;
use super::kernel::Object;
use crate::card::caps::{Caps, MAX_CQ_ENTRIES};
use crate::firmware::memory::PAGE_LIST;
use crate::firmware::{Kind, Message, cq};
use crate::front::host::{Outcome, require};

const ENTRIES: u16 = 1;
const USER_HANDLE: u16 = 2;
const CHANNEL: u16 = 3;
const VECTOR: u16 = 4;
const FLAGS: u16 = 5;
const ENTRIES_OUT: u16 = 6;
const EVENT_FILE: u16 = 7;

const TIMESTAMPS: u64 = 1 << 0;
const IGNORE_OVERRUN: u64 = 1 << 1;
const PADDED: u16 = 1 << 0;
const NAMES_UAR: u16 = 1 << 1;

/// Firmware's number for the format of mini CQEs, and its name.
fn compression(wish: &CreateCq, caps: Caps) -> Outcome<Option<(u32, &'static str)>> {
    if wish.compress == 0 {
        return Ok(None);
    }
    require(wish.entry_bytes == 64 || caps.wide_completions, EOPNOTSUPP)?;
    match wish.mini_format {
        1 => Ok(Some((0, "hash"))),
        2 => Ok(Some((1, "checksum"))),
        4 if caps.min_log_strides.is_some() => Ok(Some((3, "strideindex"))),
        4 => Err(EOPNOTSUPP),
        _ => Err(EINVAL),
    }
}

impl Call<'_> {
    pub fn create_cq(&mut self) -> Outcome {
        let wish: CreateCq = self.request.input(DRIVER_IN)?;
        let (asked, flags): (u32, _) = (self.request.input(ENTRIES)?, self.request.flags(FLAGS)?);
        require(asked < MAX_CQ_ENTRIES, EINVAL)?;
        let vector = self.request.input(VECTOR)?;
        require(vector < VECTORS, EINVAL)?;
        require(flags & !(TIMESTAMPS | IGNORE_OVERRUN) == 0, EINVAL)?;
        let (entry, padded) = (wish.entry_bytes, wish.flags & PADDED != 0);
        require(matches!(entry, 64 | 128), EINVAL)?;
        require(wish.flags & !PADDED == NAMES_UAR, EINVAL)?;
        let can_pad = entry == 128 && self.caps().wide_completions;
        require(!padded || can_pad, EOPNOTSUPP)?;

        let element = self.request.input(USER_HANDLE)?;
        let subscribe = |files: &EventFiles, id| {
            let fd = self.request.optional_handle(id);
            fd.map(|fd| files.subscribe(fd, element)).transpose()
        };
        let opened = &self.card.interrupts.contexts[self.context];
        let completions = subscribe(&opened.channels, CHANNEL)?;
        let errors = subscribe(&opened.async_files, EVENT_FILE)?;
        let (entries, has_channel) = ((asked + 1).next_power_of_two(), completions.is_some());
        let command = Message::new(cq::CREATE_CQ, PAGE_LIST);
        let length = u64::from(entries * entry);
        let command = self.with_ring(command, &cq::RING, wish.ring, length)?;
        let format = compression(&wish, self.caps())?;
        let command = command
            .with(cq::RECORD, self.record(wish.record)?)
            .with(cq::UAR, self.uar(wish.uar.into())?)
            .with(cq::EQN, eqn(vector))
            .with(cq::LOG_SIZE, entries.ilog2())
            .with(cq::ENTRY_SIZE, entry / 128 + u32::from(padded))
            .with(cq::IGNORE_OVERRUN, flags & IGNORE_OVERRUN != 0)
            .with(cq::COMPRESS, format.is_some())
            .with(cq::MINI_FORMAT, format.map_or(0, |it| it.0));
        let number = self.create(command)?;

        let format = format.map_or("none", |it| it.1);
        self.note(format!("entry={entry} compression={format}"));
        self.note(format!(
            "flags={flags:#x} padded={padded} channel={has_channel}"
        ));
        self.request.reply(ENTRIES_OUT, &(entries - 1));
        self.request.reply(DRIVER_OUT, &number);
        let index = self.index(Kind::Cq, number)?;
        let kernel = &mut self.card.interrupts;
        kernel.subscriptions.insert(index, [completions, errors]);
        self.add_by_method(Object::Cq(number))
    }
}
