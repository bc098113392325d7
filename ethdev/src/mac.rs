//! Ethernet addresses, and the filters that decide which frames a port takes.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use crate::Error;

/// An Ethernet address.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MacAddress(pub [u8; 6]);

impl MacAddress {
    /// The address of everyone on the link.
    pub const BROADCAST: Self = Self([0xff; 6]);

    /// The address that frames for an IP multicast group go to. Many groups share each.
    ///
    /// ```
    /// # use pollux_ethdev::MacAddress;
    /// let [a, b] = [[239, 1, 2, 3], [224, 129, 2, 3]].map(MacAddress::of_group);
    /// assert_eq!((a.to_string().as_str(), a), ("01:00:5e:01:02:03", b));
    /// ```
    pub fn of_group(group: impl Into<IpAddr>) -> Self {
        match group.into() {
            IpAddr::V4(group) => {
                let [_, b, c, d] = group.octets();
                Self([0x01, 0x00, 0x5e, b & 0x7f, c, d])
            }
            IpAddr::V6(group) => {
                let [.., a, b, c, d] = group.octets();
                Self([0x33, 0x33, a, b, c, d])
            }
        }
    }

    /// Whether it names a group. The broadcast address does.
    pub fn is_multicast(self) -> bool {
        self.0[0] & 1 != 0
    }
}

impl From<[u8; 6]> for MacAddress {
    fn from(bytes: [u8; 6]) -> Self {
        Self(bytes)
    }
}

impl fmt::Display for MacAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

impl fmt::Debug for MacAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for MacAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let byte = |part| crate::pci::hex(part, 2).map(|value| value as u8);
        let bytes: Option<Vec<u8>> = text.trim().split([':', '-']).map(byte).collect();
        bytes
            .and_then(|bytes| bytes.try_into().ok())
            .map(Self)
            .ok_or_else(|| {
                Error::invalid(format!(
                    "'{text}' is no MAC address; write it like 02:00:00:00:00:01"
                ))
            })
    }
}

/// Which frames a started port takes from the kernel, apart from those of its flow rules.
///
/// It always takes broadcasts and IPv6 multicast (`33:33:*`), unless it is isolated; while it
/// is in an IPv6 group, only the UDP and the neighbour solicitations among the latter. A virtual
/// function sees only the groups that it or the kernel has added, unless it takes all multicast.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Filters {
    /// The port's own address.
    pub address: MacAddress,
    /// Further addresses, unicast or multicast.
    pub addresses: BTreeSet<MacAddress>,
    /// The IP multicast groups that the port has [joined](crate::Port::join).
    pub groups: BTreeSet<IpAddr>,
    /// If there are any, the addresses and groups match only in frames with one of these VLAN ids.
    /// The id 0 admits untagged frames, and with them every VLAN on a card that cannot tell them
    /// apart.
    pub vlans: BTreeSet<u16>,
    /// Take every frame.
    pub promiscuous: bool,
    /// Take every multicast and broadcast frame, whatever its VLAN.
    pub all_multicast: bool,
    /// Take nothing but what flow rules match. On a virtual function, the other settings still
    /// say which frames the rules see.
    pub isolated: bool,
}
