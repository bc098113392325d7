//! Changes to the interface. The kernel shares it, so each is made only if needed, and undone.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::process;

use pollux_ethdev::{ErrorKind, MacAddress, Pause, Result};

use super::groups::Groups;
use super::{LinkFlags, Netdev, ethtool, route};

/// The frames that the kernel is asked to fetch for us: groups from the network, and the rest from
/// the card's switch, for a virtual function.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Listening {
    pub promiscuous: bool,
    pub all_multicast: bool,
    pub addresses: BTreeSet<MacAddress>,
    pub groups: BTreeSet<IpAddr>,
}

/// Makes changes, and remembers what was there before. Dropping it puts that back.
#[derive(Debug)]
pub(crate) struct Changes {
    netdev: Netdev,
    process: u32,
    /// The flags that have been changed.
    changed: LinkFlags,
    /// Those of them that were on.
    were_on: LinkFlags,
    mtu: Option<u16>,
    pause: Option<Pause>,
    listening: Listening,
    /// Those of its addresses that nobody else had added.
    added: BTreeSet<MacAddress>,
    groups: Groups,
}

impl Changes {
    pub fn new(netdev: Netdev) -> Self {
        Self {
            netdev,
            process: process::id(),
            changed: LinkFlags::empty(),
            were_on: LinkFlags::empty(),
            listening: Listening::default(),
            mtu: None,
            pause: None,
            added: BTreeSet::new(),
            groups: Groups::default(),
        }
    }

    pub fn set_up(&mut self, up: bool) -> Result<()> {
        self.set_flag(LinkFlags::Up, up)
    }

    pub fn set_mtu(&mut self, mtu: u16) -> Result<()> {
        let Netdev { index, name, .. } = &self.netdev;
        let before = self.netdev.state()?.mtu;
        if before != mtu {
            self.netdev
                .judge("set its MTU", route::set_mtu(*index, mtu))?;
            log::info!("{name}: the MTU changes from {before} to {mtu}");
            self.mtu.get_or_insert(before);
        }
        Ok(())
    }

    pub fn set_pause(&mut self, pause: Pause) -> Result<()> {
        let before = self.netdev.pause()?;
        if before != pause {
            let set = |name: &str| ethtool::set_pause(name, pause);
            self.netdev.by_name("change its pause settings", set)?;
            self.pause.get_or_insert(before);
        }
        Ok(())
    }

    /// Replaces what was asked for before, and returns that. What others have asked for stays.
    pub fn listen(&mut self, wanted: Listening) -> Result<Listening> {
        let before = self.listening.clone();
        self.ask_for(&wanted)
            .inspect_err(|_| _ = self.ask_for(&before))?;
        self.listening = wanted;
        Ok(before)
    }

    /// Asks for nothing but the groups any more, as far as that can be done.
    pub fn stop_listening(&mut self) -> Result<()> {
        self.listening = Listening {
            groups: self.groups.joined(),
            ..Listening::default()
        };
        self.ask_for(&self.listening.clone())
    }

    fn set_groups(&mut self, wanted: &BTreeSet<IpAddr>) -> Result<()> {
        let (index, joined) = (self.netdev.index, self.groups.joined());
        for &group in wanted.difference(&joined) {
            let outcome = self.groups.join(index, group);
            self.netdev.judge(&format!("join {group}"), outcome)?;
        }
        for &group in joined.difference(wanted) {
            self.groups.leave(index, group);
        }
        Ok(())
    }

    fn ask_for(&mut self, wanted: &Listening) -> Result<()> {
        self.set_groups(&wanted.groups)?;
        for (flag, on) in [
            (LinkFlags::Promisc, wanted.promiscuous),
            (LinkFlags::Allmulti, wanted.all_multicast),
        ] {
            if on {
                self.set_flag(flag, true)?;
            } else {
                self.restore_flag(flag)?;
            }
        }
        for address in &wanted.addresses ^ &self.added {
            let on = wanted.addresses.contains(&address);
            let outcome = route::set_listening(self.netdev.index, address, on);
            match self.netdev.judge("change its address filter", outcome) {
                Ok(()) if on => _ = self.added.insert(address),
                Err(error) if ![libc::EEXIST, libc::ENOENT].contains(&error.errno()) => {
                    return Err(error);
                }
                _ => _ = self.added.remove(&address),
            }
        }
        Ok(())
    }

    fn set_flag(&mut self, flag: LinkFlags, on: bool) -> Result<()> {
        let before = self.netdev.state()?.flags.contains(flag);
        if before != on {
            let outcome = route::set_flag(self.netdev.index, flag, on);
            let action = match flag {
                LinkFlags::Up if on => "bring it up",
                LinkFlags::Up => "take it down",
                _ => "change which frames it takes",
            };
            self.netdev.judge(action, outcome)?;
            if !self.changed.contains(flag) {
                self.were_on.set(flag, before);
            }
            self.changed |= flag;
        }
        Ok(())
    }

    fn restore_flag(&mut self, flag: LinkFlags) -> Result<()> {
        if self.changed.contains(flag) {
            self.set_flag(flag, self.were_on.contains(flag))?;
            self.changed -= flag;
        }
        Ok(())
    }
}

impl Drop for Changes {
    fn drop(&mut self) {
        if self.process != process::id() {
            return;
        }
        let outcomes = [
            self.ask_for(&Listening::default()),
            self.pause.map_or(Ok(()), |pause| self.set_pause(pause)),
            self.mtu.map_or(Ok(()), |mtu| self.set_mtu(mtu)),
            self.restore_flag(LinkFlags::Up),
        ];
        for error in outcomes.into_iter().filter_map(Result::err) {
            if error.kind() != ErrorKind::NotFound {
                log::warn!("the interface is not as it was found: {error}");
            }
        }
    }
}
