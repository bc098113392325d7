//! Putting messages of our own among the real kernel's, on one socket.
//!
//! The program holds a real routing socket. To deliver a message we keep it here, and ask the
//! kernel to acknowledge a no-op. That acknowledgement wakes any `poll`, keeps its place among real
//! replies, and is swapped for our message as the program receives it.

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use netlink_packet_core::{
    NLM_F_ACK, NLM_F_REQUEST, NLMSG_ERROR, NLMSG_NOOP, NetlinkBuffer, NetlinkHeader,
};
use nix::sys::socket::{self, MsgFlags, NetlinkAddr};

use super::message::Reply;
use crate::front::host::{Outcome, descriptors, errno, lock, process};

/// Tells our no-ops from any that the program sends.
const TOKEN_PORT: u32 = u32::from_be_bytes(*b"PLLX");
/// An acknowledgement is a header, an error number, and then the request's header.
const ECHO_AT: usize = 20;

pub(crate) struct Socket {
    /// On an RDMA socket nothing passes to or from the real kernel, so real cards stay hidden.
    pub(super) is_rdma: bool,
    waiting: Mutex<BTreeMap<u32, Vec<u8>>>,
}

impl Socket {
    pub fn new(is_rdma: bool) -> Self {
        let waiting = Mutex::default();
        Self { is_rdma, waiting }
    }

    pub(super) fn deliver(&self, fd: RawFd, datagram: Vec<u8>) -> Outcome {
        static NEXT_TOKEN: AtomicU32 = AtomicU32::new(0);
        let (mut waiting, mut token) = (lock(&self.waiting), NetlinkHeader::default());
        (token.sequence_number, token.port_number) = (NEXT_TOKEN.fetch_add(1, Relaxed), TOKEN_PORT);
        let no_op = Reply(NLMSG_NOOP, Vec::new());
        send_to_kernel(fd, &no_op.encode(token, NLM_F_REQUEST | NLM_F_ACK))?;
        waiting.insert(token.sequence_number, datagram);
        Ok(())
    }

    /// Waits as `flags` say, and returns the next datagram if it is ours. `None` means that it is
    /// the real kernel's, and still unread.
    pub fn receive(&self, fd: RawFd, flags: i32) -> Option<Outcome<Vec<u8>>> {
        let flags = MsgFlags::from_bits_truncate(flags);
        let peek = MsgFlags::MSG_PEEK | flags & MsgFlags::MSG_DONTWAIT;
        loop {
            let mut head = [0; ECHO_AT + 16];
            if let Err(error) = socket::recv(fd, &mut head, peek) {
                return Some(Err(errno(error)));
            }
            let [outer, echo] = [0, ECHO_AT].map(|at| NetlinkBuffer::new(&head[at..]));
            let is_token = outer.message_type() == NLMSG_ERROR && echo.port_number() == TOKEN_PORT;
            if !is_token && !self.is_rdma {
                return None;
            }
            let (mut waiting, token) = (lock(&self.waiting), outer.sequence_number());
            let datagram = waiting.get(&token).filter(|_| is_token).cloned();
            if datagram.is_none() || !flags.contains(MsgFlags::MSG_PEEK) {
                _ = socket::recv(fd, &mut head, MsgFlags::MSG_DONTWAIT);
                // Earlier ones lost their tokens to a full socket.
                waiting.retain(|&other, _| !is_token || other > token);
            }
            if let Some(datagram) = datagram {
                return Some(Ok(datagram));
            }
        }
    }
}

/// Sends a link event to every socket that listens for them.
pub(super) fn broadcast(event: &Reply) {
    let offer = |fd, socket: &Socket| {
        if address(fd).groups() & libc::RTMGRP_LINK as u32 != 0 && !socket.is_rdma {
            // Events are lossy on a real kernel too.
            _ = socket.deliver(fd, event.encode(NetlinkHeader::default(), 0));
        }
    };
    process::unhooked(|| descriptors::each(offer));
}

fn address(fd: RawFd) -> NetlinkAddr {
    socket::getsockname(fd).unwrap_or(NetlinkAddr::new(0, 0))
}

/// The socket's port, once it has been given one as a first send would.
pub(super) fn bound_port(fd: RawFd) -> u32 {
    if address(fd).pid() == 0 {
        _ = socket::bind(fd, &address(fd));
    }
    address(fd).pid()
}

pub(super) fn send_to_kernel(fd: RawFd, bytes: &[u8]) -> Outcome {
    socket::send(fd, bytes, MsgFlags::empty()).map_err(errno)?;
    Ok(())
}
