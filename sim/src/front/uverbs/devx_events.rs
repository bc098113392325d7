//! DevX event channels, and what a program has subscribed to on them.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use libc::{EBADF, EINVAL};

use super::call::Call;
use super::events::{EventFile, EventFiles, LONGEST_EVENT};
use super::kernel::Object;
use crate::card::bus::Event;
use crate::firmware::field::fields;
use crate::firmware::{Kind, cq};
use crate::front::host::{Outcome, require};

/// Types of event.
const COMPLETION: u16 = 0x00;
const CQ_ERROR: u16 = 0x04;
const PORT_CHANGE: u16 = 0x09;
/// Those about an object, of which the card raises two.
const ABOUT_OBJECTS: [u16; 15] = [
    COMPLETION, 0x01, 0x02, 0x03, CQ_ERROR, 0x05, 0x07, 0x10, 0x11, 0x12, 0x13, 0x14, 0x18, 0x1c,
    0x1d,
];
const MOST_TYPES: usize = 16;

// An EQE, after the cookie.
fields! {
    at 0x40;
    TYPE = 0x8:8, SUBTYPE = 0x18:8, FAILED_CQ = 0x108:24, PORT = 0x140:4, SYNDROME = 0x158:8,
    COMPLETED_CQ = 0x1c8:24,
}
const OVERRUN: u32 = 1;

#[derive(Clone)]
enum Sink {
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

struct Listener {
    event: u16,
    /// The handle of the CQ that it is about, its place in the card, and its number.
    cq: Option<(u32, usize, u32)>,
    /// The subscription ends with this.
    channel: Arc<EventFile>,
    sink: Sink,
}

/// A context's DevX files.
#[derive(Default)]
pub(super) struct Listeners {
    /// Channels that carry EQEs, and those that do not.
    channels: [EventFiles; 2],
    pub reply_files: EventFiles,
    all: Vec<Listener>,
}

impl Listeners {
    pub fn count_open(&self) -> usize {
        let kinds = self.channels.iter().chain([&self.reply_files]);
        kinds.map(EventFiles::count_open).sum()
    }

    /// An object has gone.
    pub fn forget(&mut self, handle: u32) {
        self.all.retain(|it| it.cq.is_none_or(|cq| cq.0 != handle));
    }

    /// `port_number` gives a port's number in verbs, if it is of this context's device.
    pub fn hear(&self, event: Event, port_number: impl Fn(usize) -> Option<u8>) {
        for listener in &self.all {
            let mut message = [0; LONGEST_EVENT];
            let mut set =
                |field: crate::firmware::field::Field, value: u32| field.set(&mut message, value);
            match (event, listener.event, listener.cq) {
                (Event::Completion { cq }, COMPLETION, Some((_, own, number))) if cq == own => {
                    set(COMPLETED_CQ, number);
                }
                (Event::CqError { cq }, CQ_ERROR, Some((_, own, number))) if cq == own => {
                    set(FAILED_CQ, number);
                    set(SYNDROME, OVERRUN);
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

fn eventfd(fd: u32) -> Outcome<File> {
    let kind = fs::read_link(format!("/proc/self/fd/{fd}")).or(Err(EBADF))?;
    require(kind.as_os_str() == "anon_inode:[eventfd]", EINVAL)?;
    // SAFETY: the descriptor is open, and the program has lent it for the length of its call.
    let lent = unsafe { BorrowedFd::borrow_raw(fd as i32) };
    lent.try_clone_to_owned().map(File::from).or(Err(EBADF))
}

impl Call<'_> {
    pub fn create_event_channel(&mut self) -> Outcome {
        let omits_data = self.request.flags(0x1001)? as usize;
        let files = self.context().listeners.channels.get_mut(omits_data);
        let descriptor = files.ok_or(EINVAL)?.open()?;
        self.request.set_handle(0x1000, descriptor);
        self.note(format!("flags={omits_data:#x}"));
        Ok(())
    }

    pub fn create_reply_file(&mut self) -> Outcome {
        let descriptor = self.context().listeners.reply_files.open()?;
        self.request.set_handle(0x1000, descriptor);
        Ok(())
    }

    /// The channel that a subscription names, and where its events go.
    fn sink(&mut self) -> Outcome<(Arc<EventFile>, Sink)> {
        let [channel, redirect, cookie] = [0, 3, 4].map(|id| 0x1000 + id);
        let fd = self.request.handle(channel)?;
        let [full, bare] = self
            .context()
            .listeners
            .channels
            .each_ref()
            .map(|it| it.find(fd));
        let (is_bare, channel) = (bare.is_ok(), full.or(bare)?);
        let sink = match (self.request.input(redirect), self.request.input(cookie)) {
            (Ok(_), Ok(_)) => return Err(EINVAL),
            (Ok(fd), _) => Sink::Eventfd(Arc::new(eventfd(fd)?)),
            (_, cookie) if is_bare => Sink::BareChannel(channel.clone(), cookie.unwrap_or(0)),
            (_, cookie) => Sink::Channel(channel.clone(), cookie.unwrap_or(0)),
        };
        Ok((channel, sink))
    }

    pub fn subscribe(&mut self) -> Outcome {
        let [object, types] = [1, 2].map(|id| 0x1000 + id);
        self.devx_uid()?;
        let (channel, sink) = self.sink()?;
        let types = self.request.bytes(types).as_chunks().0.iter();
        let types: Vec<_> = types.map(|&it| u16::from_ne_bytes(it)).collect();
        let handle = self.request.optional_handle(object);
        let allowed = if handle.is_some() {
            &ABOUT_OBJECTS[..]
        } else {
            &[PORT_CHANGE]
        };
        require((1..=MOST_TYPES).contains(&types.len()), EINVAL)?;
        require(types.iter().all(|it| allowed.contains(it)), EINVAL)?;
        self.note(format!("events={types:x?}"));
        let mut cq = None;
        if let Some(handle) = handle {
            let Object::Devx(object) = &self.entry(handle)?.object else {
                return Err(EINVAL);
            };
            let Some(number) = object.number_if(cq::CREATE_CQ) else {
                // The card raises no event about any other object.
                return Ok(());
            };
            cq = Some((handle, self.index(Kind::Cq, number)?, number));
        }
        let all = &mut self.context().listeners.all;
        all.retain(|it| it.channel.is_open());
        all.extend(types.into_iter().map(|event| Listener {
            event,
            cq,
            channel: channel.clone(),
            sink: sink.clone(),
        }));
        Ok(())
    }
}
