//! The one descriptor that a receive queue's thread sleeps on.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use pollux_ethdev::{Error, Result};

use crate::device::Alarm;
use crate::hw::{Backend, CompChannel};

/// It is readable for the card's interrupt, and for the driver's own alarm: a completion queue that
/// has overrun, a card that has gone and a ring with no buffers never interrupt.
pub(super) struct Interrupt {
    either: Epoll,
    pub(super) channel: CompChannel,
    pub(super) alarm: Arc<Alarm>,
    /// The present CQ's interrupts so far, which each request to arm it must quote.
    pub(super) sequence: u32,
}

impl Interrupt {
    pub(super) fn new(backend: &Backend) -> Result<Self> {
        let channel = CompChannel::new(backend)?;
        let join = || -> nix::Result<Self> {
            let (either, alarm) = (Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?, Alarm::new()?);
            for source in [channel.as_fd(), alarm.as_fd()] {
                either.add(source, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
            }
            Ok(Self {
                either,
                channel,
                alarm: Arc::new(alarm),
                sequence: 0,
            })
        };
        join().map_err(|errno| Error::system("cannot make a queue's interrupt", &errno.into()))
    }
}

impl AsFd for Interrupt {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.either.0.as_fd()
    }
}
