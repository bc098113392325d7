//! Routing netlink: an interface's state, changes to it, and news of changes.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, SockProtocol, recv};
use pollux_ethdev::MacAddress;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::message::{attributes, open, request, with_attribute};

const IFLA_MIN_MTU: u16 = 50;
const IFLA_MAX_MTU: u16 = 51;
const ROUTE: SockProtocol = SockProtocol::NetlinkRoute;

/// `struct ifinfomsg`.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct LinkMessage {
    family_and_type: [u8; 4],
    index: u32,
    flags: u32,
    change: u32,
}

/// `struct ndmsg`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct NeighbourMessage {
    family: [u8; 4],
    index: u32,
    state: u16,
    flags: u8,
    kind: u8,
}

/// What the kernel says of an interface.
#[derive(Debug, Default)]
pub(crate) struct State {
    pub name: String,
    pub flags: u32,
    pub address: MacAddress,
    pub mtu: u16,
    pub min_mtu: Option<u16>,
    pub max_mtu: Option<u16>,
    /// How often the carrier has come or gone.
    pub carrier_changes: u32,
}

pub(super) fn state(index: u32) -> io::Result<State> {
    let reply = request(ROUTE, libc::RTM_GETLINK, 0, link(index, 0, 0).as_bytes())?.concat();
    let (link, rest) = LinkMessage::read_from_prefix(&reply).map_err(|_| Errno::EBADMSG)?;
    let mut state = State {
        flags: link.flags,
        ..State::default()
    };
    for (kind, value) in attributes(rest) {
        let number = u32::read_from_bytes(value).ok();
        let mtu = number.map(|mtu| u16::try_from(mtu).unwrap_or(u16::MAX));
        match kind {
            libc::IFLA_IFNAME => state.name = String::from_utf8_lossy(value).replace('\0', ""),
            libc::IFLA_ADDRESS => state.address.0 = value.try_into().unwrap_or_default(),
            libc::IFLA_MTU => state.mtu = mtu.unwrap_or_default(),
            libc::IFLA_CARRIER_CHANGES => state.carrier_changes = number.unwrap_or_default(),
            IFLA_MIN_MTU => state.min_mtu = mtu,
            IFLA_MAX_MTU => state.max_mtu = mtu,
            _ => {}
        }
    }
    Ok(state)
}

pub(super) fn set_flag(index: u32, flag: u32, on: bool) -> io::Result<()> {
    let message = link(index, if on { flag } else { 0 }, flag);
    change(libc::RTM_SETLINK, 0, message.as_bytes())
}

pub(super) fn set_mtu(index: u32, mtu: u16) -> io::Result<()> {
    let mtu = u32::from(mtu).to_ne_bytes();
    let body = with_attribute(link(index, 0, 0).as_bytes(), libc::IFLA_MTU, &mtu);
    change(libc::RTM_SETLINK, 0, &body)
}

/// Adds an address to the interface's filter, or takes it out. Adding one twice is `EEXIST`.
pub(super) fn set_listening(index: u32, address: MacAddress, on: bool) -> io::Result<()> {
    let entry = NeighbourMessage {
        family: [libc::AF_BRIDGE as u8, 0, 0, 0],
        index,
        state: libc::NUD_NOARP | libc::NUD_PERMANENT,
        flags: libc::NTF_SELF,
        kind: 0,
    };
    let body = with_attribute(entry.as_bytes(), libc::NDA_LLADDR, &address.0);
    if on {
        change(
            libc::RTM_NEWNEIGH,
            libc::NLM_F_CREATE | libc::NLM_F_EXCL,
            &body,
        )
    } else {
        change(libc::RTM_DELNEIGH, 0, &body)
    }
}

/// A descriptor that is readable after any interface has changed.
#[derive(Debug)]
pub(crate) struct LinkNews(OwnedFd);

impl LinkNews {
    pub fn subscribe() -> io::Result<Self> {
        open(ROUTE, libc::RTMGRP_LINK as u32).map(Self)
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

fn link(index: u32, flags: u32, change: u32) -> LinkMessage {
    LinkMessage {
        index,
        flags,
        change,
        ..LinkMessage::default()
    }
}

fn change(kind: u16, flags: i32, body: &[u8]) -> io::Result<()> {
    request(ROUTE, kind, flags | libc::NLM_F_ACK, body).map(drop)
}
