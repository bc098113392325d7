//! Creating CQs.

use libc::{EINVAL, EOPNOTSUPP};

use super::abi::{CreateCq, DRIVER_IN, DRIVER_OUT};
use super::call::Call;
use super::events::EventFiles;
use super::kernel::Object;
use crate::card::caps::{Caps, MAX_CQ_ENTRIES};
use crate::card::cq::{Cq, CqContext};
use crate::card::cqe::MiniFormat;
use crate::front::host::{Outcome, require};

pub(super) const VECTORS: u32 = 8;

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

fn compression(wish: &CreateCq, caps: Caps) -> Outcome<Option<MiniFormat>> {
    if wish.compress == 0 {
        return Ok(None);
    }
    require(wish.entry_bytes == 64 || caps.wide_completions, EOPNOTSUPP)?;
    match wish.mini_format {
        1 => Ok(Some(MiniFormat::Hash)),
        2 => Ok(Some(MiniFormat::Checksum)),
        4 if caps.min_log_strides.is_some() => Ok(Some(MiniFormat::StrideIndex)),
        4 => Err(EOPNOTSUPP),
        _ => Err(EINVAL),
    }
}

impl Call<'_> {
    pub fn create_cq(&mut self) -> Outcome {
        let wish: CreateCq = self.request.input(DRIVER_IN)?;
        let (asked, flags): (u32, _) = (self.request.input(ENTRIES)?, self.request.flags(FLAGS)?);
        require(asked < MAX_CQ_ENTRIES, EINVAL)?;
        require(self.request.input::<u32>(VECTOR)? < VECTORS, EINVAL)?;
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
        let (entries, has_eq) = ((asked + 1).next_power_of_two(), completions.is_some());
        let context = CqContext {
            ring: self.pin_ring(wish.ring, u64::from(entries * entry))?,
            record: self.record(wish.record)?,
            compression: compression(&wish, self.caps())?,
            uar: self.uar(wish.uar.into())?,
            number: self.card.next_number(),
            function: self.function,
            entries,
            entry_bytes: entry as usize,
            padded,
            ignore_overrun: flags & IGNORE_OVERRUN != 0,
            has_eq,
        };
        let format = context.compression.map(|it| format!("{it:?}"));
        let format = format.map_or("none".into(), |it| it.to_lowercase());
        self.note(format!("entry={entry} compression={format}"));
        self.note(format!("flags={flags:#x} padded={padded} channel={has_eq}"));
        self.request.reply(ENTRIES_OUT, &(entries - 1));
        self.request.reply(DRIVER_OUT, &context.number);
        let (quirks, seed) = (self.card.functions[self.function].quirks, self.seed());
        let cq = self.card.cqs.insert(Cq::new(context, quirks, seed));
        let kernel = &mut self.card.interrupts;
        kernel.subscriptions.insert(cq, [completions, errors]);
        self.add_by_method(Object::Cq(cq))
    }
}
