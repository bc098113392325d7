//! Netlink, for simulated and real interfaces on the same socket.
//!
//! The program holds a real routing socket. To deliver a message of our own we keep it here, and
//! ask the kernel to acknowledge a no-op. That acknowledgement wakes any `poll`, keeps its place
//! among real replies, and is swapped for our message as the program receives it.

mod message;
mod rdma;
mod route;

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::io;
use std::os::fd::RawFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::interface::Interface;
use super::process::{self, errno, lock};
use super::{Errno, descriptors};
use message::{Answer, Header, Reply, Request};

/// Tells our no-ops from any that the program sends.
const TOKEN_PORT: u32 = u32::from_be_bytes(*b"PLLX");

/// The body of an `NLMSG_ERROR` message, which with no error is an acknowledgement.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Outcome {
    error: i32,
    request: Header,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Acknowledgement {
    header: Header,
    outcome: Outcome,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Route,
    /// Nothing passes to or from the real kernel, so real cards stay hidden.
    Rdma,
}

pub(super) struct Socket {
    protocol: Protocol,
    waiting: Mutex<BTreeMap<u32, Vec<u8>>>,
}

impl Socket {
    pub(super) fn new(protocol: Protocol) -> Self {
        Self {
            protocol,
            waiting: Mutex::default(),
        }
    }

    /// Takes a datagram from the program. `None` leaves all of it to the real kernel.
    pub(super) fn send(&self, fd: RawFd, datagram: &[u8]) -> Option<Result<usize, Errno>> {
        let answer = |request| {
            let answer = match self.protocol {
                Protocol::Route => route::answer(&request),
                Protocol::Rdma => rdma::answer(&request),
            };
            (request, answer)
        };
        let answers: Vec<_> = Request::split(datagram).map(answer).collect();
        let all_real = answers
            .iter()
            .all(|(_, answer)| matches!(answer, Ok(Answer::Pass)));
        if all_real && self.protocol == Protocol::Route {
            return None;
        }
        let sent = answers
            .into_iter()
            .try_for_each(|(request, answer)| self.reply(fd, &request, answer));
        Some(sent.map(|()| datagram.len()))
    }

    fn reply(
        &self,
        fd: RawFd,
        request: &Request,
        answer: Result<Answer, Errno>,
    ) -> Result<(), Errno> {
        let single = Header {
            flags: 0,
            port: bound_address(fd).nl_pid,
            ..request.header
        };
        let part = Header {
            flags: libc::NLM_F_MULTI as u16,
            ..single
        };
        let dump = |replies: &[Reply]| {
            // Eight at a time fit the one-page buffer that the humblest reader has.
            replies.chunks(8).try_for_each(|chunk| {
                self.deliver(
                    fd,
                    chunk.iter().flat_map(|reply| reply.encode(part)).collect(),
                )
            })
        };
        let conclude = |error: Errno| {
            let outcome = Outcome {
                error: -error,
                request: request.header,
            };
            let capped = Header {
                flags: libc::NLM_F_CAPPED as u16,
                ..single
            };
            self.deliver(
                fd,
                Reply::new(libc::NLMSG_ERROR as u16, outcome).encode(capped),
            )
        };
        match answer {
            Err(error) => conclude(error),
            Ok(Answer::Pass) => send_to_kernel(fd, request.bytes),
            Ok(Answer::Done(reply)) => {
                reply.map_or(Ok(()), |reply| self.deliver(fd, reply.encode(single)))?;
                if request.has(libc::NLM_F_ACK) {
                    conclude(0)
                } else {
                    Ok(())
                }
            }
            Ok(Answer::Dump(mut replies)) => {
                replies.push(Reply::new(libc::NLMSG_DONE as u16, 0i32));
                dump(&replies)
            }
            Ok(Answer::DumpAndPass(replies)) => {
                dump(&replies).and(send_to_kernel(fd, request.bytes))
            }
        }
    }

    fn deliver(&self, fd: RawFd, datagram: Vec<u8>) -> Result<(), Errno> {
        static NEXT_TOKEN: AtomicU32 = AtomicU32::new(0);
        let mut waiting = lock(&self.waiting);
        let token = Header {
            length: size_of::<Header>() as u32,
            kind: libc::NLMSG_NOOP as u16,
            flags: (libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16,
            sequence: NEXT_TOKEN.fetch_add(1, Relaxed),
            port: TOKEN_PORT,
        };
        send_to_kernel(fd, token.as_bytes())?;
        waiting.insert(token.sequence, datagram);
        Ok(())
    }

    /// Waits as `flags` say, and returns the next datagram if it is ours. `None` means that it is
    /// the real kernel's, and still unread.
    pub(super) fn receive(&self, fd: RawFd, flags: c_int) -> Option<Result<Vec<u8>, Errno>> {
        loop {
            let Acknowledgement { header, outcome } =
                match read_head(fd, libc::MSG_PEEK | flags & libc::MSG_DONTWAIT) {
                    Ok(head) => head,
                    Err(error) => return Some(Err(error)),
                };
            let is_token =
                header.kind == libc::NLMSG_ERROR as u16 && outcome.request.port == TOKEN_PORT;
            if !is_token && self.protocol == Protocol::Route {
                return None;
            }
            let mut waiting = lock(&self.waiting);
            let datagram = waiting.get(&header.sequence).filter(|_| is_token).cloned();
            if datagram.is_none() || flags & libc::MSG_PEEK == 0 {
                let _ = read_head(fd, libc::MSG_DONTWAIT);
                // Earlier ones lost their tokens to a full socket.
                waiting.retain(|&token, _| !is_token || token > header.sequence);
            }
            if let Some(datagram) = datagram {
                return Some(Ok(datagram));
            }
        }
    }
}

/// Sends a link event to every socket that listens for them.
pub(super) fn announce(kind: u16, interface: &Interface) {
    let event = route::link(kind, interface).encode(Header::default());
    process::unhooked(|| {
        descriptors::each_netlink(|fd, socket| {
            let listens = address(fd).nl_groups & libc::RTMGRP_LINK as u32 != 0;
            if listens && socket.protocol == Protocol::Route {
                // Events are lossy on a real kernel too.
                let _ = socket.deliver(fd, event.clone());
            }
        });
    });
}

pub(super) const ADDRESS_LENGTH: libc::socklen_t = size_of::<libc::sockaddr_nl>() as _;

/// The kernel's own address; to `bind`, it means any free port.
pub(super) fn kernel_address() -> libc::sockaddr_nl {
    // SAFETY: all zeros is a valid `sockaddr_nl`.
    let mut address: libc::sockaddr_nl = unsafe { std::mem::zeroed() };
    address.nl_family = libc::AF_NETLINK as u16;
    address
}

fn address(fd: RawFd) -> libc::sockaddr_nl {
    let (mut address, mut length) = (kernel_address(), ADDRESS_LENGTH);
    // SAFETY: `length` is the size of `address`.
    unsafe { libc::getsockname(fd, (&raw mut address).cast(), &mut length) };
    address
}

/// The socket's address, once it has been given a port as a first send would.
fn bound_address(fd: RawFd) -> libc::sockaddr_nl {
    let current = address(fd);
    if current.nl_pid != 0 {
        return current;
    }
    // SAFETY: the length is the size of `current`.
    unsafe { libc::bind(fd, (&raw const current).cast(), ADDRESS_LENGTH) };
    address(fd)
}

fn send_to_kernel(fd: RawFd, bytes: &[u8]) -> Result<(), Errno> {
    // SAFETY: the pointer and length are those of a slice.
    let sent = unsafe { libc::send(fd, bytes.as_ptr().cast(), bytes.len(), 0) };
    if sent < 0 {
        Err(errno(io::Error::last_os_error()))
    } else {
        Ok(())
    }
}

fn read_head(fd: RawFd, flags: c_int) -> Result<Acknowledgement, Errno> {
    let mut head = Acknowledgement::new_zeroed();
    let bytes = head.as_mut_bytes();
    // SAFETY: the pointer and length are those of a slice.
    let received = unsafe { libc::recv(fd, bytes.as_mut_ptr().cast(), bytes.len(), flags) };
    if received < 0 {
        Err(errno(io::Error::last_os_error()))
    } else {
        Ok(head)
    }
}
