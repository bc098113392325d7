//! RDMA netlink: which port of a verbs device an interface is, and that port's counters.

use netlink_packet_core::{DefaultNla, NLM_F_DUMP};
use nix::sys::socket::SockProtocol;
use zerocopy::FromBytes;

use super::netlink::{self, attributes};

// From `rdma/rdma_netlink.h`.
const RDMA_NL_NLDEV: u16 = 5;
const CMD_GET: u16 = 1;
const CMD_PORT_GET: u16 = 5;
const CMD_STAT_GET: u16 = 17;
const ATTR_DEV_INDEX: u16 = 1;
const ATTR_DEV_NAME: u16 = 2;
const ATTR_PORT_INDEX: u16 = 3;
const ATTR_NDEV_INDEX: u16 = 50;
const ATTR_STAT_HWCOUNTERS: u16 = 80;
const ATTR_STAT_HWCOUNTER_ENTRY_NAME: u16 = 82;
const ATTR_STAT_HWCOUNTER_ENTRY_VALUE: u16 = 83;

/// A verbs device. Every answer is `None` where the kernel is too old to give it, or refuses.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RdmaDevice {
    index: u32,
}

impl RdmaDevice {
    pub fn named(name: &str) -> Option<Self> {
        let devices = request(CMD_GET, NLM_F_DUMP, &[])?;
        let device = devices
            .iter()
            .find(|it| has_text(it, ATTR_DEV_NAME, name))?;
        number(device, ATTR_DEV_INDEX).map(|index| Self { index })
    }

    /// The number of the port whose interface has this index.
    pub fn port_of(self, interface: u32) -> Option<u32> {
        let ports = request(CMD_PORT_GET, NLM_F_DUMP, &[(ATTR_DEV_INDEX, self.index)])?;
        let is_it = |port: &&Vec<u8>| number(port, ATTR_NDEV_INDEX) == Some(interface);
        number(ports.iter().find(is_it)?, ATTR_PORT_INDEX)
    }

    /// One of a port's `hw_counters`.
    pub fn counter(self, port: u8, name: &str) -> Option<u64> {
        let subject = [(ATTR_DEV_INDEX, self.index), (ATTR_PORT_INDEX, port.into())];
        let reply = request(CMD_STAT_GET, 0, &subject)?.pop()?;
        let entries = value(&reply, ATTR_STAT_HWCOUNTERS)?;
        let entry = attributes(&entries)
            .find(|entry| has_text(entry.value(), ATTR_STAT_HWCOUNTER_ENTRY_NAME, name))?;
        number(entry.value(), ATTR_STAT_HWCOUNTER_ENTRY_VALUE)
    }
}

fn request(command: u16, flags: u16, subject: &[(u16, u32)]) -> Option<Vec<Vec<u8>>> {
    let attribute = |&(kind, value): &(u16, u32)| DefaultNla::new(kind, value.to_ne_bytes().into());
    let body: Vec<_> = subject.iter().map(attribute).collect();
    let kind = RDMA_NL_NLDEV << 10 | command;
    netlink::request(SockProtocol::NetlinkRDMA, kind, flags, &&body[..]).ok()
}

fn value(body: &[u8], kind: u16) -> Option<Vec<u8>> {
    Some(
        attributes(body)
            .find(|it| it.kind() == kind)?
            .value()
            .into(),
    )
}

fn number<T: FromBytes>(body: &[u8], kind: u16) -> Option<T> {
    T::read_from_bytes(&value(body, kind)?).ok()
}

fn has_text(body: &[u8], kind: u16, text: &str) -> bool {
    value(body, kind).is_some_and(|value| value.strip_suffix(&[0]) == Some(text.as_bytes()))
}
