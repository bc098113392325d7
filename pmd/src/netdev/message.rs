//! Netlink's messages and attributes, and asking the kernel.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, send,
    socket,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const LARGEST_REPLY: usize = 32 << 10;

/// `struct nlmsghdr`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    length: u32,
    kind: u16,
    flags: u16,
    sequence: u32,
    sender: u32,
}

pub(super) fn open(protocol: SockProtocol, groups: u32) -> io::Result<OwnedFd> {
    let family = AddressFamily::Netlink;
    let socket = socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
    bind(socket.as_raw_fd(), &NetlinkAddr::new(0, groups))?;
    Ok(socket)
}

/// Returns the body of the one reply, or of each part of a dump.
pub(crate) fn request(
    protocol: SockProtocol,
    kind: u16,
    flags: i32,
    body: &[u8],
) -> io::Result<Vec<Vec<u8>>> {
    let header = Header {
        length: (size_of::<Header>() + body.len()) as u32,
        kind,
        flags: (flags | libc::NLM_F_REQUEST) as u16,
        sequence: 1,
        sender: 0,
    };
    let socket = open(protocol, 0)?;
    let message = [header.as_bytes(), body].concat();
    send(socket.as_raw_fd(), &message, MsgFlags::empty())?;
    let (mut datagram, mut bodies) = (vec![0; LARGEST_REPLY], Vec::new());
    loop {
        // The kernel answers within the call that sends or receives, so this never waits.
        let length = recv(socket.as_raw_fd(), &mut datagram, MsgFlags::empty())?;
        let mut rest = &datagram[..length];
        while !rest.is_empty() {
            let (header, _) = Header::read_from_prefix(rest).map_err(|_| Errno::EBADMSG)?;
            let end = header.length as usize;
            let body = rest.get(size_of::<Header>()..end).ok_or(Errno::EBADMSG)?;
            if [libc::NLMSG_ERROR, libc::NLMSG_DONE].contains(&header.kind.into()) {
                return match i32::read_from_prefix(body) {
                    Ok((status @ ..0, _)) => Err(io::Error::from_raw_os_error(-status)),
                    _ => Ok(bodies),
                };
            }
            bodies.push(body.to_vec());
            if flags & libc::NLM_F_DUMP != libc::NLM_F_DUMP {
                return Ok(bodies);
            }
            rest = rest.get(end.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

/// The kind and the value of each attribute.
pub(crate) fn attributes(mut rest: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let ([length, kind], _) = <[u16; 2]>::read_from_prefix(rest).ok()?;
        let length = usize::from(length);
        let value = rest.get(4..length)?;
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((kind & libc::NLA_TYPE_MASK as u16, value))
    })
}

pub(super) fn with_attribute(fixed: &[u8], kind: u16, value: &[u8]) -> Vec<u8> {
    let mut body = [fixed, [4 + value.len() as u16, kind].as_bytes(), value].concat();
    body.resize(body.len().next_multiple_of(4), 0);
    body
}
