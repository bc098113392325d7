//! The descriptors on which a program waits for completions and asynchronous events.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Arc;

/// `enum ibv_event_type`.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    CqError = 0,
    DeviceFatal = 8,
    PortActive = 9,
    PortError = 10,
}

/// A socket pair: one message is one event. The program owns the reading end.
pub(crate) struct EventFile {
    sender: OwnedFd,
    reader: RawFd,
    inode: libc::ino_t,
}

impl EventFile {
    pub fn open() -> io::Result<Arc<Self>> {
        let mut ends = [0; 2];
        let kind = libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC;
        // SAFETY: `ends` has room for two descriptors.
        if unsafe { libc::socketpair(libc::AF_UNIX, kind, 0, ends.as_mut_ptr()) } != 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and nobody else knows it.
        let sender = unsafe { OwnedFd::from_raw_fd(ends[0]) };
        let inode = inode_of(ends[1]).unwrap_or_default();
        Ok(Arc::new(Self {
            sender,
            reader: ends[1],
            inode,
        }))
    }

    pub fn reader(&self) -> RawFd {
        self.reader
    }

    /// Whether the program still has the file under the number that it was given.
    pub fn is_open(&self) -> bool {
        inode_of(self.reader) == Some(self.inode)
    }

    pub fn send_async(&self, element: u64, event: Event) -> bool {
        self.send([element, event as u64].map(u64::to_le_bytes).as_flattened())
    }

    pub fn send(&self, message: &[u8]) -> bool {
        let (fd, flags) = (
            self.sender.as_raw_fd(),
            libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL,
        );
        // SAFETY: `message` is valid for its length.
        unsafe { libc::send(fd, message.as_ptr().cast(), message.len(), flags) > 0 }
    }

    /// Takes back the unread events of an object that is going away, and counts them.
    fn withdraw(&self, element: u64) -> u32 {
        if !self.is_open() {
            return 0;
        }
        let unread: Vec<_> = std::iter::from_fn(|| self.take_unread()).collect();
        let (withdrawn, others): (Vec<_>, Vec<_>) = unread
            .iter()
            .partition(|message| message.starts_with(&element.to_le_bytes()));
        for message in others {
            self.send(message);
        }
        withdrawn.len() as u32
    }

    fn take_unread(&self) -> Option<Vec<u8>> {
        let mut message = [0u8; 16];
        // SAFETY: `message` is valid for its length.
        let length = unsafe {
            libc::recv(
                self.reader,
                message.as_mut_ptr().cast(),
                message.len(),
                libc::MSG_DONTWAIT,
            )
        };
        (length > 0).then(|| message[..length as usize].to_vec())
    }
}

fn inode_of(fd: RawFd) -> Option<libc::ino_t> {
    let mut status = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: fstat fills `status` when it succeeds.
    unsafe { (libc::fstat(fd, status.as_mut_ptr()) == 0).then(|| status.assume_init().st_ino) }
}

/// One object's events on one file. libibverbs waits, on destroying the object, until the program
/// has acknowledged as many as the kernel says were read.
pub(crate) struct Subscription {
    file: Option<Arc<EventFile>>,
    element: u64,
    sent: u32,
}

impl Subscription {
    pub fn new(file: Option<Arc<EventFile>>, element: u64) -> Self {
        Self {
            file,
            element,
            sent: 0,
        }
    }

    pub fn is_connected(&self) -> bool {
        self.file.is_some()
    }

    pub fn completion(&mut self) {
        if let Some(file) = &self.file {
            self.sent += u32::from(file.send(&self.element.to_le_bytes()));
        }
    }

    pub fn raise(&mut self, event: Event) {
        if let Some(file) = &self.file {
            self.sent += u32::from(file.send_async(self.element, event));
        }
    }

    /// Ends the subscription, and returns how many events the program read.
    pub fn cancel(self) -> u32 {
        match self.file {
            Some(file) if self.sent > 0 => self.sent.saturating_sub(file.withdraw(self.element)),
            _ => 0,
        }
    }
}
