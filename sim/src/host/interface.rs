//! A port's network interface as a program finds and changes it, and the `ioctl`s that do so.

use std::ffi::c_char;
use std::net::Ipv4Addr;
use std::sync::Arc;

use super::netdev::{FIRST_INDEX, NAME_PREFIX};
use super::registry::{self, Entry};
use super::{Counter, Device, Errno, Netdev, Problem, ethtool, netlink, preload};

pub(super) const TX_QUEUE_LENGTH: u32 = 1000;

#[derive(Clone)]
pub(super) struct Interface {
    entry: Arc<Entry>,
    pub port: usize,
}

/// Whether a name is the simulator's to answer for, even if no such interface exists now.
pub(super) fn owns_name(name: &[u8]) -> bool {
    name.starts_with(NAME_PREFIX.as_bytes()) && preload::ensure_started()
}

pub(super) fn owns_index(index: u32) -> bool {
    (FIRST_INDEX..=i32::MAX as u32).contains(&index) && preload::ensure_started()
}

impl Interface {
    pub(super) fn of(entry: &Arc<Entry>) -> impl Iterator<Item = Self> + use<> {
        let entry = Arc::clone(entry);
        let count = if entry.device.has_interfaces() {
            entry.device.ports.len()
        } else {
            0
        };
        (0..count).map(move |port| Self {
            entry: Arc::clone(&entry),
            port,
        })
    }

    pub(super) fn all() -> impl Iterator<Item = Self> {
        registry::present()
            .into_iter()
            .flat_map(|entry| Self::of(&entry))
    }

    pub(super) fn by_index(index: u32) -> Option<Self> {
        Self::all().find(|interface| interface.netdev().index() == index)
    }

    pub(super) fn by_name(name: &[u8]) -> Option<Self> {
        Self::all().find(|interface| interface.netdev().name().as_bytes() == name)
    }

    pub(super) fn device(&self) -> &Device {
        &self.entry.device
    }

    pub(super) fn netdev(&self) -> &Netdev {
        &self.device().ports[self.port]
    }

    fn verbs_index(&self) -> usize {
        usize::from(self.device().port_number(self.port)) - 1
    }

    pub(super) fn counter(&self, counter: Counter) -> u64 {
        let value = self.entry.hardware.counter(self.verbs_index(), counter);
        if counter == Counter::OutOfBuffer {
            value & u64::from(u32::MAX)
        } else {
            value
        }
    }

    pub(super) fn is_uplink(&self) -> bool {
        self.device().switchdev && self.port == 0
    }

    pub(super) fn is_representor(&self) -> bool {
        self.device().switchdev && self.port > 0
    }

    pub(super) fn hardware_type(&self) -> u16 {
        if self.device().has(Problem::Infiniband) {
            libc::ARPHRD_INFINIBAND
        } else {
            libc::ARPHRD_ETHER
        }
    }

    /// The port's name on its embedded switch, and that switch's id, in switchdev mode.
    pub(super) fn switch_port(&self) -> Option<(String, u64)> {
        let name = match self.port {
            0 => "p0".to_owned(),
            port => format!("pf0vf{}", port - 1),
        };
        self.device()
            .switchdev
            .then_some((name, self.device().node_guid))
    }

    pub(super) fn address(&self) -> Option<Ipv4Addr> {
        let staged =
            self.device().has(Problem::Address) || self.device().has(Problem::DefaultRoute);
        staged.then(|| Ipv4Addr::new(192, 0, 2, 2 + (self.device().slot.number() % 250) as u8))
    }

    pub(super) fn require_admin(&self) -> Result<(), Errno> {
        if self.device().net_admin() {
            Ok(())
        } else {
            Err(libc::EPERM)
        }
    }

    pub(super) fn announce(&self) {
        netlink::announce(libc::RTM_NEWLINK, self);
    }

    /// Applies a change that needs CAP_NET_ADMIN, and tells the card and netlink if it had effect.
    fn change(&self, valid: Result<(), Errno>, apply: impl FnOnce(&Netdev)) -> Result<(), Errno> {
        self.require_admin().and(valid)?;
        let netdev = self.netdev();
        let state = || (netdev.flags(), netdev.mtu(), netdev.mac());
        let before = state();
        apply(netdev);
        if state() != before {
            self.entry.hardware.netdev_changed(self.verbs_index());
            self.announce();
        }
        Ok(())
    }

    pub(super) fn set_flags(&self, flags: u32, mask: u32) -> Result<(), Errno> {
        self.change(Ok(()), |netdev| netdev.set_flags(flags, mask))
    }

    pub(super) fn set_mtu(&self, mtu: u32) -> Result<(), Errno> {
        let valid = (Netdev::MIN_MTU..=Netdev::MAX_MTU).contains(&mtu);
        self.change(valid.then_some(()).ok_or(libc::EINVAL), |netdev| {
            netdev.set_mtu(mtu)
        })
    }

    pub(super) fn set_mac(&self, mac: [u8; 6]) -> Result<(), Errno> {
        let valid = mac[0] & 1 == 0 && mac != [0; 6];
        self.change(valid.then_some(()).ok_or(libc::EADDRNOTAVAIL), |netdev| {
            netdev.set_mac(mac)
        })
    }
}

/// Whether the argument of this `ioctl` is an `ifreq`.
pub(super) fn takes_ifreq(request: u32) -> bool {
    matches!(request, 0x8910 | 0x8913..=0x8939 | 0x8942..=0x894a | 0x8970 | 0x8971 | 0x89b0 | 0x89b1)
}

/// Answers an interface `ioctl`, if it concerns a simulated interface.
///
/// # Safety
/// `ifreq` must be filled in as `request` demands, with any address in it valid.
pub(super) unsafe fn ioctl(request: u32, ifreq: &mut libc::ifreq) -> Option<Result<(), Errno>> {
    let found = if u64::from(request) == libc::SIOCGIFNAME {
        // SAFETY: this request carries an index.
        let index = unsafe { ifreq.ifr_ifru.ifru_ifindex } as u32;
        owns_index(index).then(|| Interface::by_index(index))?
    } else {
        let name = ifreq.ifr_name.map(|byte| byte as u8);
        let name = name.split(|&byte| byte == 0).next()?;
        owns_name(name).then(|| Interface::by_name(name))?
    };
    // SAFETY: the caller's promise.
    Some(
        found
            .ok_or(libc::ENODEV)
            .and_then(|found| unsafe { answer(&found, request, ifreq) }),
    )
}

/// # Safety
/// As for [`ioctl`].
unsafe fn answer(
    interface: &Interface,
    request: u32,
    ifreq: &mut libc::ifreq,
) -> Result<(), Errno> {
    let netdev = interface.netdev();
    let data = &mut ifreq.ifr_ifru;
    match u64::from(request) {
        libc::SIOCGIFNAME => ifreq.ifr_name = padded(netdev.name().as_bytes()),
        libc::SIOCGIFINDEX => data.ifru_ifindex = netdev.index() as i32,
        libc::SIOCGIFFLAGS => data.ifru_flags = netdev.flags() as i16,
        libc::SIOCGIFMTU => data.ifru_mtu = netdev.mtu() as i32,
        libc::SIOCGIFMETRIC => data.ifru_metric = 0,
        libc::SIOCGIFTXQLEN => data.ifru_metric = TX_QUEUE_LENGTH as i32,
        libc::SIOCGIFHWADDR => {
            let (sa_family, sa_data) = (interface.hardware_type(), padded(&netdev.mac()));
            data.ifru_hwaddr = libc::sockaddr { sa_family, sa_data };
        }
        request @ (libc::SIOCGIFADDR | libc::SIOCGIFNETMASK) => {
            let address = interface.address().ok_or(libc::EADDRNOTAVAIL)?.octets();
            let [a, b, c, d] = if request == libc::SIOCGIFADDR {
                address
            } else {
                [255, 255, 255, 0]
            };
            let (sa_family, sa_data) = (libc::AF_INET as u16, padded(&[0, 0, a, b, c, d]));
            data.ifru_addr = libc::sockaddr { sa_family, sa_data };
        }
        // SAFETY: this request carries flags.
        libc::SIOCSIFFLAGS => interface.set_flags(unsafe { data.ifru_flags } as u32, 0xffff)?,
        // SAFETY: this request carries an MTU.
        libc::SIOCSIFMTU => interface.set_mtu(unsafe { data.ifru_mtu } as u32)?,
        libc::SIOCSIFHWADDR => {
            // SAFETY: this request carries a hardware address.
            let address = unsafe { data.ifru_hwaddr };
            if address.sa_family != interface.hardware_type() {
                return interface.require_admin().and(Err(libc::EINVAL));
            }
            interface.set_mac(std::array::from_fn(|at| address.sa_data[at] as u8))?;
        }
        // SAFETY: this request carries the address of an ethtool command.
        libc::SIOCETHTOOL => unsafe { ethtool::run(interface, data.ifru_data.cast())? },
        _ => return Err(libc::EOPNOTSUPP),
    }
    Ok(())
}

pub(super) fn padded<const N: usize>(bytes: &[u8]) -> [c_char; N] {
    std::array::from_fn(|at| bytes.get(at).map_or(0, |&byte| byte as c_char))
}
