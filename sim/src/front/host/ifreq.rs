//! The `ioctl`s on a network interface.

use std::ffi::c_char;

use super::interface::{self, Change, Interface, TX_QUEUE_LENGTH};
use super::{Outcome, ethtool, netlink, require};

/// Whether the argument of this `ioctl` is an `ifreq`.
pub(crate) fn takes_ifreq(request: u32) -> bool {
    matches!(request, 0x8910 | 0x8913..=0x8939 | 0x8942..=0x894a | 0x8970 | 0x8971 | 0x89b0 | 0x89b1)
}

/// Answers an interface `ioctl`, if it concerns a simulated interface.
///
/// # Safety
/// `ifreq` must be filled in as `request` demands, with any address in it valid.
pub(crate) unsafe fn ioctl(request: u32, ifreq: &mut libc::ifreq) -> Option<Outcome> {
    let found = if u64::from(request) == libc::SIOCGIFNAME {
        // SAFETY: this request carries an index.
        interface::indexed(unsafe { ifreq.ifr_ifru.ifru_ifindex } as u32)?
    } else {
        let name = ifreq.ifr_name.map(|byte| byte.to_ne_bytes()[0]);
        interface::named(name.split(|&byte| byte == 0).next()?)?
    };
    // SAFETY: `ifreq` is still as the program filled it in for `request`.
    Some(found.and_then(|found| unsafe { answer(&found, request, ifreq) }))
}

/// # Safety
/// `ifreq` must be filled in as `request` demands, with any address in it valid.
unsafe fn answer(interface: &Interface, request: u32, ifreq: &mut libc::ifreq) -> Outcome {
    let (netdev, state, data) = (interface.netdev(), interface.state(), &mut ifreq.ifr_ifru);
    let change = |change| netlink::change(interface, change);
    let address = |sa_family, bytes: &[u8]| libc::sockaddr {
        sa_family,
        sa_data: padded(bytes),
    };
    let ipv4 = |[a, b, c, d]: [u8; 4]| address(libc::AF_INET as u16, &[0, 0, a, b, c, d]);
    let own = interface.address().ok_or(libc::EADDRNOTAVAIL);
    match u64::from(request) {
        libc::SIOCGIFNAME => ifreq.ifr_name = padded(netdev.name.as_bytes()),
        libc::SIOCGIFINDEX => data.ifru_ifindex = netdev.index as i32,
        libc::SIOCGIFFLAGS => data.ifru_flags = state.flags() as i16,
        libc::SIOCGIFMTU => data.ifru_mtu = state.vport.mtu.into(),
        libc::SIOCGIFMETRIC => data.ifru_metric = 0,
        libc::SIOCGIFTXQLEN => data.ifru_metric = TX_QUEUE_LENGTH as i32,
        libc::SIOCGIFHWADDR => {
            data.ifru_addr = address(interface.hardware_type(), &state.vport.mac)
        }
        libc::SIOCGIFADDR => data.ifru_addr = ipv4(own?.octets()),
        libc::SIOCGIFNETMASK => data.ifru_addr = ipv4(own.and(Ok([255, 255, 255, 0]))?),
        // SAFETY: this request carries flags.
        libc::SIOCSIFFLAGS => change(Change::Flags(unsafe { data.ifru_flags } as u32, 0xffff))?,
        // SAFETY: this request carries an MTU.
        libc::SIOCSIFMTU => change(Change::Mtu(unsafe { data.ifru_mtu } as u32))?,
        libc::SIOCSIFHWADDR => {
            // SAFETY: this request carries a hardware address.
            let new = unsafe { data.ifru_hwaddr };
            interface.require_admin()?;
            require(new.sa_family == interface.hardware_type(), libc::EINVAL)?;
            change(Change::Mac(std::array::from_fn(|at| {
                new.sa_data[at].to_ne_bytes()[0]
            })))?;
        }
        // SAFETY: this request carries the address of an ethtool command.
        libc::SIOCETHTOOL => unsafe { ethtool::run(interface, data.ifru_data.cast())? },
        _ => return Err(libc::EOPNOTSUPP),
    }
    Ok(())
}

pub(crate) fn padded<const N: usize>(bytes: &[u8]) -> [c_char; N] {
    std::array::from_fn(|at| bytes.get(at).map_or(0, |&byte| byte as c_char))
}
