//! Making DevX event channels, and subscribing to events on them.

use std::fs::{self, File};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use libc::{EBADF, EINVAL};

use super::call::Call;
use super::events::EventFile;
use super::kernel::Object;
use super::listeners::{COMPLETION, CQ_ERROR, Listener, PORT_CHANGE, RQ_LIMIT, Sink};
use crate::firmware::{Kind, cq, rq};
use crate::front::host::{Outcome, require};

/// The types of event about an object, of which the card raises three.
const ABOUT_OBJECTS: [u16; 15] = [
    COMPLETION, 0x01, 0x02, 0x03, CQ_ERROR, 0x05, 0x07, 0x10, 0x11, 0x12, 0x13, RQ_LIMIT, 0x18,
    0x1c, 0x1d,
];
const MOST_TYPES: usize = 16;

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
        let mut types: Vec<_> = types.map(|&it| u16::from_ne_bytes(it)).collect();
        let handle = self.request.optional_handle(object);
        let allowed = if handle.is_some() {
            &ABOUT_OBJECTS[..]
        } else {
            &[PORT_CHANGE]
        };
        require((1..=MOST_TYPES).contains(&types.len()), EINVAL)?;
        require(types.iter().all(|it| allowed.contains(it)), EINVAL)?;
        self.note(format!("events={types:x?}"));
        let mut queue = None;
        if let Some(handle) = handle {
            let Object::Devx(object) = &self.entry(handle)?.object else {
                return Err(EINVAL);
            };
            let numbers = [cq::CREATE_CQ, rq::CREATE_RQ].map(|it| object.number_if(it));
            let (kind, number) = match numbers {
                [Some(number), _] => (Kind::Cq, number),
                [_, Some(number)] => (Kind::Rq, number),
                // The card raises no event about any other object.
                _ => return Ok(()),
            };
            types.retain(|&it| (it == RQ_LIMIT) == (kind == Kind::Rq));
            queue = Some((handle, self.index(kind, number)?, number));
        }
        let all = &mut self.context().listeners.all;
        all.retain(|it| it.channel.is_open());
        all.extend(types.into_iter().map(|event| Listener {
            event,
            queue,
            channel: channel.clone(),
            sink: sink.clone(),
        }));
        Ok(())
    }
}
