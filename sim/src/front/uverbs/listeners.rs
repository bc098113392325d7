//! Who has subscribed to a DevX event, and what they are told.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use super::events::{EventFile, EventFiles, LONGEST_EVENT};
use crate::card::bus::Event;
use crate::firmware::field::{Field, fields};

/// Types of event.
pub(super) const COMPLETION: u16 = 0x00;
pub(super) const CQ_ERROR: u16 = 0x04;
pub(super) const PORT_CHANGE: u16 = 0x09;
pub(super) const RQ_LIMIT: u16 = 0x14;

// An EQE, after the cookie.
fields! {
    at 0x40;
    TYPE = 0x8:8, SUBTYPE = 0x18:8, FAILED_CQ = 0x108:24, PORT = 0x140:4, SYNDROME = 0x158:8,
    QUEUE = 0x1c8:24,
}
const OVERRUN: u32 = 1;

#[derive(Clone)]
pub(super) enum Sink {
    /// It gets the cookie and the EQE.
    Channel(Arc<EventFile>, u64),
    /// It gets only the cookie, and holds each once.
    BareChannel(Arc<EventFile>, u64),
    Eventfd(Arc<File>),
}

impl Sink {
    fn deliver(&self, mut message: [u8; LONGEST_EVENT]) {
        match self {
            Self::Channel(file, cookie) => {
                message[..8].copy_from_slice(&cookie.to_le_bytes());
                file.send(&message);
            }
            Self::BareChannel(file, cookie) => {
                file.withdraw(*cookie);
                file.send(&cookie.to_le_bytes());
            }
            Self::Eventfd(file) => _ = (&**file).write(&1u64.to_ne_bytes()),
        }
    }
}

pub(super) struct Listener {
    pub event: u16,
    /// The handle of the CQ or RQ that it is about, its place in the card, and its number.
    pub queue: Option<(u32, usize, u32)>,
    /// The subscription ends with this.
    pub channel: Arc<EventFile>,
    pub sink: Sink,
}

/// A context's DevX files.
#[derive(Default)]
pub(super) struct Listeners {
    /// Channels that carry EQEs, and those that do not.
    pub channels: [EventFiles; 2],
    pub reply_files: EventFiles,
    pub all: Vec<Listener>,
}

impl Listeners {
    pub fn count_open(&self) -> usize {
        let kinds = self.channels.iter().chain([&self.reply_files]);
        kinds.map(EventFiles::count_open).sum()
    }

    /// An object has gone.
    pub fn forget(&mut self, handle: u32) {
        self.all
            .retain(|it| it.queue.is_none_or(|it| it.0 != handle));
    }

    /// `port_number` gives a port's number in verbs, if it is of this context's device.
    pub fn hear(&self, event: Event, port_number: impl Fn(usize) -> Option<u8>) {
        for listener in &self.all {
            let mut message = [0; LONGEST_EVENT];
            let mut set = |field: Field, value: u32| field.set(&mut message, value);
            match (event, listener.event, listener.queue) {
                (Event::Completion { cq }, COMPLETION, Some((_, own, number))) if cq == own => {
                    set(QUEUE, number);
                }
                (Event::CqError { cq }, CQ_ERROR, Some((_, own, number))) if cq == own => {
                    set(FAILED_CQ, number);
                    set(SYNDROME, OVERRUN);
                }
                (Event::RqLimit { rq }, RQ_LIMIT, Some((_, own, number))) if rq == own => {
                    set(QUEUE, number);
                }
                (Event::Link { port, up }, PORT_CHANGE, _) => {
                    let Some(number) = port_number(port) else {
                        continue;
                    };
                    set(PORT, number.into());
                    set(SUBTYPE, if up { 4 } else { 1 });
                }
                _ => continue,
            }
            set(TYPE, listener.event.into());
            if listener.channel.is_open() {
                listener.sink.deliver(message);
            }
        }
    }
}
