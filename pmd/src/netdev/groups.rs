//! The multicast groups that the kernel reports for us, by IGMP and MLD.
//!
//! It does so while some socket has joined. These are never bound, so they receive nothing, and
//! they close with the process however that ends.

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;

use socket2::InterfaceIndexOrAddress::Index;
use socket2::{Domain, Socket, Type};

/// The groups of one interface. A socket holds only so many: by default 20 of IPv4.
#[derive(Debug, Default)]
pub(super) struct Groups(Vec<Member>);

/// A socket, and its groups. It has at least one, and all are of its family.
#[derive(Debug)]
struct Member(Socket, BTreeSet<IpAddr>);

impl Groups {
    pub fn joined(&self) -> BTreeSet<IpAddr> {
        self.0.iter().flat_map(|it| &it.1).copied().collect()
    }

    pub fn join(&mut self, interface: u32, group: IpAddr) -> io::Result<()> {
        let is_akin = |it: &&mut Member| it.1.first().map(IpAddr::is_ipv4) == Some(group.is_ipv4());
        let mut akin = self.0.iter_mut().rev().filter(is_akin);
        // Only the refusal of a new socket is known not to mean that it is full.
        if !akin.any(|member| member.join(interface, group).is_ok()) {
            let family = if group.is_ipv4() {
                Domain::IPV4
            } else {
                Domain::IPV6
            };
            let mut member = Member(Socket::new(family, Type::DGRAM, None)?, BTreeSet::new());
            member.join(interface, group)?;
            self.0.push(member);
        }
        Ok(())
    }

    /// Closing the socket would not do, as a forked child may have it too.
    pub fn leave(&mut self, interface: u32, group: IpAddr) {
        self.0.retain_mut(|Member(socket, groups)| {
            if groups.remove(&group) {
                // This fails only if the membership has gone with its interface.
                _ = match group {
                    IpAddr::V4(it) => socket.leave_multicast_v4_n(&it, &Index(interface)),
                    IpAddr::V6(it) => socket.leave_multicast_v6(&it, interface),
                };
            }
            !groups.is_empty()
        });
    }
}

impl Member {
    fn join(&mut self, interface: u32, group: IpAddr) -> io::Result<()> {
        match group {
            IpAddr::V4(it) => self.0.join_multicast_v4_n(&it, &Index(interface)),
            IpAddr::V6(it) => self.0.join_multicast_v6(&it, interface),
        }?;
        self.1.insert(group);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::{env, fs, thread};

    use super::*;

    const LOOPBACK: u32 = 1;

    #[test]
    fn linux_holds_more_groups_than_a_socket_can_until_they_are_left_or_dropped() {
        const MARKER: &str = "POLLUX_TEST_IS_ISOLATED";
        if env::var_os(MARKER).is_none() {
            let mut again = Command::new("unshare");
            again.args(["--map-root-user", "--net"]).env(MARKER, "1");
            again.arg(env::current_exe().unwrap());
            let output = again
                .args(["--exact", thread::current().name().unwrap()])
                .output();
            let output = output.unwrap();
            let passed = String::from_utf8_lossy(&output.stdout).contains(" 1 passed");
            return assert!(passed, "{output:?}");
        }
        // The kernel prints an IPv4 group as a word in the host's order.
        let pairs = [("igmp", "EF"), ("igmp6", "ff3e")];
        let in_kernel = || {
            pairs.map(|(file, mark)| {
                let text = fs::read_to_string(format!("/proc/net/{file}")).unwrap();
                text.lines().filter(|line| line.contains(mark)).count()
            })
        };
        let ipv4 = |n| IpAddr::from([239, 0, 1, n]);
        let mut groups = Groups::default();
        for n in 0..70 {
            let ipv6 = IpAddr::from([0xff3e, 0, 0, 0, 0, 0, 1, n.into()]);
            groups.join(LOOPBACK, ipv4(n)).unwrap();
            groups.join(LOOPBACK, ipv6).unwrap();
        }
        assert_eq!((in_kernel(), groups.0.len()), ([70, 70], 5));
        (0..25).for_each(|n| groups.leave(LOOPBACK, ipv4(n)));
        assert_eq!((in_kernel(), groups.0.len()), ([45, 70], 4));
        let refusal = groups.join(LOOPBACK + 1000, ipv4(0)).unwrap_err();
        assert_eq!(
            (refusal.raw_os_error(), groups.0.len()),
            (Some(libc::ENODEV), 4)
        );
        drop(groups);
        assert_eq!(in_kernel(), [0, 0]);
    }
}
