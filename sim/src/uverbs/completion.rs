//! Creating completion queues.

use libc::{EINVAL, EOPNOTSUPP};

use super::abi::{CreateCq, DRIVER_IN, DRIVER_OUT};
use super::objects::Object;
use super::{Call, Outcome, require};
use crate::card::caps::{Caps, MAX_CQ_ENTRIES};
use crate::card::cq::{Cq, CqShape};
use crate::card::cqe::MiniFormat;

pub(super) const VECTORS: u32 = 8;

const HANDLE: u16 = 0;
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
        let (asked, flags) = (
            self.request.input::<u32>(ENTRIES)?,
            self.request.flags(FLAGS)?,
        );
        require(
            asked < MAX_CQ_ENTRIES && self.request.input::<u32>(VECTOR)? < VECTORS,
            EINVAL,
        )?;
        require(flags & !(TIMESTAMPS | IGNORE_OVERRUN) == 0, EINVAL)?;
        require(
            matches!(wish.entry_bytes, 64 | 128) && wish.flags & !PADDED == NAMES_UAR,
            EINVAL,
        )?;
        let padded = wish.flags & PADDED != 0;
        require(
            !padded || (wish.entry_bytes == 128 && self.caps().wide_completions),
            EOPNOTSUPP,
        )?;

        let events = self.subscriptions([CHANNEL, EVENT_FILE], self.request.input(USER_HANDLE)?)?;
        let (entries, mut pages) = ((asked + 1).next_power_of_two(), 0);
        let shape = CqShape {
            ring: self.pin_ring(wish.ring, u64::from(entries * wish.entry_bytes), &mut pages)?,
            record: self.record(wish.record)?,
            compression: compression(&wish, self.caps())?,
            uar: self.uar(wish.uar.into())?,
            number: self.card.next_number(),
            device: self.function,
            entries,
            entry_bytes: wish.entry_bytes as usize,
            padded,
            ignore_overrun: flags & IGNORE_OVERRUN != 0,
        };
        let format = shape
            .compression
            .map_or("none".into(), |it| format!("{it:?}").to_lowercase());
        self.note(format_args!(
            "entry={} compression={format} flags={flags:#x}",
            wish.entry_bytes
        ));
        self.note(format_args!(
            "padded={padded} channel={}",
            events[0].is_connected()
        ));
        self.request.reply(ENTRIES_OUT, &(entries - 1));
        self.request.reply(DRIVER_OUT, &shape.number);
        let device = self.device();
        let cq = Cq::new(shape, device.habits, device.random.next(), events);
        let cq = self.card.cqs.insert(cq);
        let handle = self.add(Object::Cq(cq), &[], pages);
        self.request.set_handle(HANDLE, handle);
        Ok(())
    }
}
