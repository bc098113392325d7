//! The multicast groups that a program's sockets join on simulated interfaces.

use std::net::IpAddr;
use std::os::fd::RawFd;
use std::sync::{Arc, Mutex};

use libc::{EADDRINUSE, EADDRNOTAVAIL, EINVAL, ENOBUFS, ENOMEM};

use super::interface::{self, Interface};
use super::{Outcome, descriptors, lock, require};

/// `igmp_max_memberships` by default, and what fits the `optmem_max` of older kernels.
const MOST_IPV4: usize = 20;
const MOST_IPV6: usize = 365;

/// One socket's groups, each with its interface's index. They end when the socket is closed.
#[derive(Default)]
struct Memberships(Mutex<Vec<(IpAddr, u32)>>);

impl Drop for Memberships {
    fn drop(&mut self) {
        lock(&self.0).drain(..).for_each(tell_of_leaving);
    }
}

fn tell_of_leaving((group, index): (IpAddr, u32)) {
    Interface::by_index(index).inspect(|interface| interface.count_member(group, false));
}

/// Joins or leaves a group. `None` leaves an interface that is not simulated to the real kernel.
pub(crate) fn change(fd: RawFd, group: IpAddr, index: u32, joins: bool) -> Option<Outcome> {
    let interface = interface::indexed(index)?;
    let known = descriptors::get_as::<Memberships>(fd);
    Some(match joins {
        true => {
            require(group.is_multicast(), EINVAL).and_then(|()| join(fd, known, group, &interface?))
        }
        false => leave(known, (group, index)).ok_or(EADDRNOTAVAIL),
    })
}

fn join(
    fd: RawFd,
    known: Option<Arc<Memberships>>,
    group: IpAddr,
    interface: &Interface,
) -> Outcome {
    let (socket, member) = (known.unwrap_or_default(), (group, interface.netdev().index));
    descriptors::insert(fd, socket.clone())?;
    let mut joined = lock(&socket.0);
    require(!joined.contains(&member), EADDRINUSE)?;
    let alike = joined.iter().filter(|it| it.0.is_ipv4() == group.is_ipv4());
    match group {
        IpAddr::V4(_) => require(alike.count() < MOST_IPV4, ENOBUFS)?,
        IpAddr::V6(_) => require(alike.count() < MOST_IPV6, ENOMEM)?,
    }
    joined.push(member);
    interface.count_member(group, true);
    Ok(())
}

fn leave(socket: Option<Arc<Memberships>>, member: (IpAddr, u32)) -> Option<()> {
    let mut joined = lock(&socket.as_ref()?.0);
    let position = joined.iter().position(|it| *it == member)?;
    tell_of_leaving(joined.remove(position));
    Some(())
}
