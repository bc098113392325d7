//! Functions that make sockets, send and receive.

use std::ffi::{c_int, c_void};
use std::net::IpAddr;
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::slice;
use std::sync::Arc;

use libc::{iovec, msghdr, sockaddr, socklen_t};
use nix::sys::socket::{NetlinkAddr, SockaddrLike};

use super::either;
use crate::front::host::descriptors::{self, is_marked};
use crate::front::host::netlink::Socket;
use crate::front::host::node::Opened;
use crate::front::host::{Outcome, errno, multicast, process};
use crate::front::preload;

fn adopt(protocol: c_int, make_routing_socket: impl FnOnce() -> c_int) -> Option<Outcome<c_int>> {
    let is_rdma = match protocol {
        libc::NETLINK_RDMA if process::ensure_started() => true,
        libc::NETLINK_ROUTE if preload::is_expected() && !process::is_forked() => false,
        _ => return None,
    };
    if process::is_forked() {
        return Some(Err(libc::EPROTONOSUPPORT));
    }
    process::claim();
    let fd = make_routing_socket();
    if fd < 0 {
        return Some(Err(errno(std::io::Error::last_os_error())));
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    let owned = unsafe { OwnedFd::from_raw_fd(fd) };
    let socket = Arc::new(Socket::new(is_rdma));
    Some(descriptors::insert(fd, socket).map(|()| owned.into_raw_fd()))
}

fn part(base: *const c_void, length: usize) -> [iovec; 1] {
    [iovec {
        iov_base: base.cast_mut(),
        iov_len: length,
    }]
}

unsafe fn parts_of<'a>(message: *const msghdr) -> Option<&'a [iovec]> {
    // SAFETY: a message argument is null or a `msghdr`, whose list is null or as long as it says.
    unsafe {
        let message = message.as_ref()?;
        let list = || slice::from_raw_parts(message.msg_iov, message.msg_iovlen);
        Some(if message.msg_iov.is_null() {
            &[]
        } else {
            list()
        })
    }
}

unsafe fn sending(fd: c_int, parts: &[iovec]) -> Option<Outcome<isize>> {
    let Some(socket) = descriptors::get_as::<Socket>(fd) else {
        // libibverbs writes commands only to kernels that lack `INVOKE_WRITE`.
        return descriptors::get_as::<Opened>(fd).map(|_| Err(libc::EOPNOTSUPP));
    };
    let mut bytes = Vec::new();
    for part in parts.iter().filter(|part| part.iov_len > 0) {
        if part.iov_base.is_null() {
            return Some(Err(libc::EFAULT));
        }
        // SAFETY: each part of what is sent has as many bytes as it says.
        bytes.extend(unsafe { slice::from_raw_parts(part.iov_base.cast::<u8>(), part.iov_len) });
    }
    Some(socket.send(fd, &bytes)?.map(|()| bytes.len() as isize))
}

/// Where a received datagram's sender and flags go. Any of them may be null.
struct Envelope {
    sender: *mut c_void,
    sender_length: *mut socklen_t,
    flags: *mut c_int,
}

impl Envelope {
    const NONE: Self = Self::from(std::ptr::null_mut(), std::ptr::null_mut());

    const fn from(sender: *mut sockaddr, sender_length: *mut socklen_t) -> Self {
        Self {
            sender: sender.cast(),
            sender_length,
            flags: std::ptr::null_mut(),
        }
    }
}

unsafe fn receiving(
    fd: c_int,
    parts: &[iovec],
    flags: c_int,
    envelope: Envelope,
) -> Option<Outcome<isize>> {
    let Some(socket) = descriptors::get_as::<Socket>(fd) else {
        return descriptors::get_as::<Opened>(fd).map(|_| Err(libc::EINVAL));
    };
    // SAFETY: each buffer has room for its stated length, and no copy exceeds that.
    let copy_out = |datagram: Vec<u8>| unsafe {
        let mut rest = &datagram[..];
        for part in parts.iter().filter(|part| part.iov_len > 0) {
            let (now, later) = rest.split_at(part.iov_len.min(rest.len()));
            part.iov_base.copy_from(now.as_ptr().cast(), now.len());
            rest = later;
        }
        if let Some(length) = envelope.sender_length.as_mut()
            && !envelope.sender.is_null()
        {
            let kernel = NetlinkAddr::new(0, 0);
            let fitting = kernel.len().min(*length) as usize;
            envelope.sender.copy_from(kernel.as_ptr().cast(), fitting);
            *length = kernel.len();
        }
        if let Some(flags) = envelope.flags.as_mut() {
            *flags = if rest.is_empty() { 0 } else { libc::MSG_TRUNC };
        }
        let unreported = rest.len() * usize::from(flags & libc::MSG_TRUNC == 0);
        (datagram.len() - unreported) as isize
    };
    Some(socket.receive(fd, flags)?.map(copy_out))
}

/// The group and the interface index in an `ip_mreqn` or an `ipv6_mreq`.
fn membership(level: c_int, value: &[u8]) -> Option<(IpAddr, u32)> {
    let (group, index_at) = match level {
        libc::IPPROTO_IP => (IpAddr::from(*value.first_chunk::<4>()?), 8),
        _ => (IpAddr::from(*value.first_chunk::<16>()?), 16),
    };
    Some((
        group,
        u32::from_ne_bytes(*value.get(index_at..)?.first_chunk()?),
    ))
}

hooks! {
    setsockopt(fd: c_int, level: c_int, name: c_int, value: *const u8, length: socklen_t) -> c_int, |next| {
        let joins = match (level, name) {
            (libc::IPPROTO_IP, libc::IP_ADD_MEMBERSHIP) | (libc::IPPROTO_IPV6, libc::IPV6_ADD_MEMBERSHIP) => true,
            (libc::IPPROTO_IP, libc::IP_DROP_MEMBERSHIP) | (libc::IPPROTO_IPV6, libc::IPV6_DROP_MEMBERSHIP) => false,
            _ => return next(fd, level, name, value, length),
        };
        let ours = || {
            let (group, index) = membership(level, slice::from_raw_parts(value, length.min(20) as usize))?;
            Some(multicast::change(fd, group, index, joins)?.map(|()| 0))
        };
        either(!value.is_null(), ours, || next(fd, level, name, value, length))
    }
    socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int, |next| {
        either(
            domain == libc::AF_NETLINK,
            || adopt(protocol, || next(domain, kind, libc::NETLINK_ROUTE)),
            || next(domain, kind, protocol),
        )
    }
    write(fd: c_int, data: *const c_void, size: usize) -> isize, |next| {
        either(is_marked(fd), || sending(fd, &part(data, size)), || next(fd, data, size))
    }
    send(fd: c_int, data: *const c_void, size: usize, flags: c_int) -> isize, |next| {
        either(is_marked(fd), || sending(fd, &part(data, size)), || next(fd, data, size, flags))
    }
    sendto(fd: c_int, data: *const c_void, size: usize, flags: c_int, to: *const sockaddr, length: socklen_t) -> isize, |next| {
        either(is_marked(fd), || sending(fd, &part(data, size)), || next(fd, data, size, flags, to, length))
    }
    sendmsg(fd: c_int, message: *const msghdr, flags: c_int) -> isize, |next| {
        either(is_marked(fd), || sending(fd, parts_of(message)?), || next(fd, message, flags))
    }
    read(fd: c_int, data: *mut c_void, size: usize) -> isize, |next| {
        let ours = || receiving(fd, &part(data, size), 0, Envelope::NONE);
        either(is_marked(fd), ours, || next(fd, data, size))
    }
    __read_chk(fd: c_int, data: *mut c_void, size: usize, room: usize) -> isize, |next| {
        let ours = || receiving(fd, &part(data, size), 0, Envelope::NONE);
        either(is_marked(fd) && size <= room, ours, || next(fd, data, size, room))
    }
    recv(fd: c_int, data: *mut c_void, size: usize, flags: c_int) -> isize, |next| {
        let ours = || receiving(fd, &part(data, size), flags, Envelope::NONE);
        either(is_marked(fd), ours, || next(fd, data, size, flags))
    }
    __recv_chk(fd: c_int, data: *mut c_void, size: usize, room: usize, flags: c_int) -> isize, |next| {
        let ours = || receiving(fd, &part(data, size), flags, Envelope::NONE);
        either(is_marked(fd) && size <= room, ours, || next(fd, data, size, room, flags))
    }
    recvfrom(fd: c_int, data: *mut c_void, size: usize, flags: c_int, from: *mut sockaddr, length: *mut socklen_t) -> isize, |next| {
        let ours = || receiving(fd, &part(data, size), flags, Envelope::from(from, length));
        either(is_marked(fd), ours, || next(fd, data, size, flags, from, length))
    }
    __recvfrom_chk(fd: c_int, data: *mut c_void, size: usize, room: usize, flags: c_int, from: *mut sockaddr, length: *mut socklen_t) -> isize, |next| {
        let ours = || receiving(fd, &part(data, size), flags, Envelope::from(from, length));
        either(is_marked(fd) && size <= room, ours, || next(fd, data, size, room, flags, from, length))
    }
    recvmsg(fd: c_int, message: *mut msghdr, flags: c_int) -> isize, |next| {
        let ours = || {
            let parts = parts_of(message)?;
            let envelope = Envelope {
                sender: (*message).msg_name,
                sender_length: &raw mut (*message).msg_namelen,
                flags: &raw mut (*message).msg_flags,
            };
            let received = receiving(fd, parts, flags, envelope)?;
            Some(received.inspect(|_| (*message).msg_controllen = 0))
        };
        either(is_marked(fd), ours, || next(fd, message, flags))
    }
}
