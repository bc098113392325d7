//! Changes to the interface. The kernel shares it, so each is made only if needed, and undone.

use std::collections::{BTreeMap, BTreeSet};
use std::process;

use pollux_ethdev::{ErrorKind, MacAddress, Pause, Result};

use super::{Netdev, ethtool, netlink};

/// The frames that a virtual function asks its card's switch for, beyond its own.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Listening {
    pub promiscuous: bool,
    pub all_multicast: bool,
    pub addresses: BTreeSet<MacAddress>,
}

/// Makes changes, and remembers what was there before. Dropping it puts that back.
#[derive(Debug)]
pub(crate) struct Changes {
    netdev: Netdev,
    process: u32,
    flags: BTreeMap<i32, bool>,
    mtu: Option<u16>,
    pause: Option<Pause>,
    added: BTreeSet<MacAddress>,
}

impl Changes {
    pub fn new(netdev: Netdev) -> Self {
        Self {
            netdev,
            process: process::id(),
            flags: BTreeMap::new(),
            mtu: None,
            pause: None,
            added: BTreeSet::new(),
        }
    }

    pub fn set_up(&mut self, up: bool) -> Result<()> {
        self.set_flag(libc::IFF_UP, up)
    }

    pub fn set_mtu(&mut self, mtu: u16) -> Result<()> {
        let Netdev { index, name } = &self.netdev;
        let before = self.netdev.state()?.mtu;
        if before != mtu {
            self.netdev
                .judge("set its MTU", netlink::set_mtu(*index, mtu))?;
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

    /// Replaces what was asked for before. What others have asked for stays.
    pub fn listen(&mut self, wanted: &Listening) -> Result<()> {
        for (flag, on) in [
            (libc::IFF_PROMISC, wanted.promiscuous),
            (libc::IFF_ALLMULTI, wanted.all_multicast),
        ] {
            if on {
                self.set_flag(flag, true)?;
            } else {
                self.restore_flag(flag)?;
            }
        }
        for address in &wanted.addresses ^ &self.added {
            let on = wanted.addresses.contains(&address);
            let outcome = netlink::set_listening(self.netdev.index, address, on);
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

    fn set_flag(&mut self, flag: i32, on: bool) -> Result<()> {
        let before = self.netdev.state()?.flags & flag as u32 != 0;
        if before != on {
            let outcome = netlink::set_flag(self.netdev.index, flag as u32, on);
            let action = match flag {
                libc::IFF_UP if on => "bring it up",
                libc::IFF_UP => "take it down",
                _ => "change which frames it takes",
            };
            self.netdev.judge(action, outcome)?;
            self.flags.entry(flag).or_insert(before);
        }
        Ok(())
    }

    fn restore_flag(&mut self, flag: i32) -> Result<()> {
        if let Some(&before) = self.flags.get(&flag) {
            self.set_flag(flag, before)?;
            self.flags.remove(&flag);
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
            self.listen(&Listening::default()),
            self.pause.map_or(Ok(()), |pause| self.set_pause(pause)),
            self.mtu.map_or(Ok(()), |mtu| self.set_mtu(mtu)),
            self.restore_flag(libc::IFF_UP),
        ];
        for error in outcomes.into_iter().filter_map(Result::err) {
            if error.kind() != ErrorKind::NotFound {
                log::warn!("the interface is not as it was found: {error}");
            }
        }
    }
}
