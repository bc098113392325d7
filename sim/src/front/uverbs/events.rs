//! The descriptors on which a program waits for completions and asynchronous events.

use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use libc::EBADF;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType};

use crate::front::host::Outcome;
use crate::front::host::descriptors::{Inode, inode};

/// `enum ibv_event_type`.
pub(super) const CQ_ERROR: u64 = 0;
pub(super) const DEVICE_FATAL: u64 = 8;
pub(super) const PORT_ACTIVE: u64 = 9;
pub(super) const PORT_ERROR: u64 = 10;

/// A DevX event, with its cookie and an EQE.
pub(super) const LONGEST_EVENT: usize = 72;

/// A socket pair: one message is one event. The program owns the reading end.
pub(super) struct EventFile {
    sender: OwnedFd,
    reader: RawFd,
    inode: Option<Inode>,
}

impl EventFile {
    /// Whether the program still has the file under the number that it was given.
    pub fn is_open(&self) -> bool {
        inode(self.reader) == self.inode
    }

    pub fn send(&self, message: &[u8]) -> bool {
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        socket::send(self.sender.as_raw_fd(), message, flags).is_ok()
    }

    /// Takes back the unread events of an object that is going away, and counts them.
    pub fn withdraw(&self, element: u64) -> u32 {
        let (mut message, mut unread) = ([0; LONGEST_EVENT], Vec::new());
        while self.is_open()
            && let Ok(length @ 1..) =
                socket::recv(self.reader, &mut message, MsgFlags::MSG_DONTWAIT)
        {
            unread.push(message[..length].to_vec());
        }
        let all = unread.len();
        unread.retain(|message| !message.starts_with(&element.to_le_bytes()));
        unread.iter().for_each(|message| _ = self.send(message));
        (all - unread.len()) as u32
    }
}

/// A context's event files of one kind.
#[derive(Default)]
pub(super) struct EventFiles(Vec<Arc<EventFile>>);

impl EventFiles {
    /// Adds one and returns its descriptor. Those that the program has closed are forgotten.
    pub fn open(&mut self) -> Outcome<u32> {
        self.0.retain(|file| file.is_open());
        let (kind, flags) = (SockType::SeqPacket, SockFlag::SOCK_CLOEXEC);
        let pair = socket::socketpair(AddressFamily::Unix, kind, None, flags);
        let (sender, reader) = pair.map_err(|errno| errno as i32)?;
        let (inode, reader) = (inode(reader.as_raw_fd()), reader.into_raw_fd());
        self.0.push(Arc::new(EventFile {
            sender,
            reader,
            inode,
        }));
        Ok(reader as u32)
    }

    pub fn count_open(&self) -> usize {
        self.0.iter().filter(|file| file.is_open()).count()
    }

    pub fn broadcast(&self, element: u64, event: u64) {
        let message = [element, event].map(u64::to_le_bytes);
        for file in &self.0 {
            file.send(message.as_flattened());
        }
    }

    pub fn find(&self, fd: u32) -> Outcome<Arc<EventFile>> {
        let is_it = |file: &&Arc<EventFile>| file.reader as u32 == fd && file.is_open();
        self.0.iter().find(is_it).cloned().ok_or(EBADF)
    }

    pub fn subscribe(&self, fd: u32, element: u64) -> Outcome<Subscription> {
        Ok(Subscription {
            file: self.find(fd)?,
            element,
            sent: 0,
        })
    }
}

/// One object's events on one file. libibverbs waits, on destroying the object, until the program
/// has acknowledged as many as the kernel says were read.
pub(super) struct Subscription {
    file: Arc<EventFile>,
    element: u64,
    sent: u32,
}

impl Subscription {
    /// A completion has no `event` number.
    pub fn raise(&mut self, event: Option<u64>) {
        let words = [self.element].into_iter().chain(event);
        let message: Vec<_> = words.flat_map(u64::to_le_bytes).collect();
        self.sent += u32::from(self.file.send(&message));
    }

    /// Ends the subscription, and returns how many events the program read.
    pub fn cancel(self) -> u32 {
        match self.sent {
            0 => 0,
            sent => sent.saturating_sub(self.file.withdraw(self.element)),
        }
    }
}
