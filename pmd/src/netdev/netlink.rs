//! Asking the kernel over netlink, and hearing its news.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use netlink_packet_core::{
    DoneBuffer, Emitable, NLM_F_DUMP, NLM_F_REQUEST, NetlinkBuffer, NetlinkHeader, NlaBuffer,
    NlasIterator,
};
use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, send,
    socket,
};

const LARGEST_REPLY: usize = 32 << 10;

fn open(protocol: SockProtocol, groups: u32) -> io::Result<OwnedFd> {
    let family = AddressFamily::Netlink;
    let socket = socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
    bind(socket.as_raw_fd(), &NetlinkAddr::new(0, groups))?;
    Ok(socket)
}

/// Returns the body of the one reply, or of each part of a dump.
pub(super) fn request(
    protocol: SockProtocol,
    kind: u16,
    flags: u16,
    body: &impl Emitable,
) -> io::Result<Vec<Vec<u8>>> {
    let mut header = NetlinkHeader::default();
    let mut message = vec![0; header.buffer_len() + body.buffer_len()];
    (header.message_type, header.flags) = (kind, flags | NLM_F_REQUEST);
    header.length = message.len() as u32;
    header.emit(&mut message);
    body.emit(&mut message[header.buffer_len()..]);
    let socket = open(protocol, 0)?;
    send(socket.as_raw_fd(), &message, MsgFlags::empty())?;
    let (mut datagram, mut bodies) = (vec![0; LARGEST_REPLY], Vec::new());
    loop {
        // The kernel answers within the call that sends or receives, so this never waits.
        let length = recv(socket.as_raw_fd(), &mut datagram, MsgFlags::empty())?;
        let mut rest = &datagram[..length];
        while !rest.is_empty() {
            let reply = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
            // Both start with a status.
            if [libc::NLMSG_ERROR, libc::NLMSG_DONE].contains(&reply.message_type().into()) {
                return match DoneBuffer::new_checked(reply.payload()).map(|it| it.code()) {
                    Ok(status @ ..0) => Err(io::Error::from_raw_os_error(-status)),
                    _ => Ok(bodies),
                };
            }
            bodies.push(reply.payload().to_vec());
            if flags & NLM_F_DUMP != NLM_F_DUMP {
                return Ok(bodies);
            }
            let end = (reply.length() as usize).next_multiple_of(4);
            rest = rest.get(end..).unwrap_or_default();
        }
    }
}

/// The attributes one by one. Parsed all at once, one that a newer kernel has extended would hide
/// the rest.
pub(super) fn attributes(bytes: &[u8]) -> impl Iterator<Item = NlaBuffer<&[u8]>> {
    NlasIterator::new(bytes).flatten()
}

/// A descriptor that is readable after any interface has changed.
#[derive(Debug)]
pub(crate) struct LinkNews(OwnedFd);

impl LinkNews {
    pub fn subscribe() -> io::Result<Self> {
        open(SockProtocol::NetlinkRoute, libc::RTMGRP_LINK as u32).map(Self)
    }

    /// Says whether there was news, and forgets it. The state is read afresh, so that an
    /// overflow of the socket loses nothing.
    pub fn take(&self) -> bool {
        let next = || recv(self.0.as_raw_fd(), &mut [0; 64], MsgFlags::MSG_DONTWAIT);
        let mut any = false;
        while matches!(next(), Ok(1..) | Err(Errno::ENOBUFS)) {
            any = true;
        }
        any
    }
}

impl AsFd for LinkNews {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
