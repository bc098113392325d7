//! RDMA netlink: the list of verbs devices, their ports, counters and device nodes.

use netlink_packet_core::{DefaultNla, NLA_F_NESTED, NLM_F_DUMP};

use super::message::{Answer, Reply, Request, attribute, emit};
use crate::front::host::device::Device;
use crate::front::host::interface::Interface;
use crate::front::host::{Outcome, node, registry};

const NLDEV: u16 = 5 << 10;
const GET: u16 = NLDEV | 1;
const PORT_GET: u16 = NLDEV | 5;
const SYS_GET: u16 = NLDEV | 6;
const GET_CHARDEV: u16 = NLDEV | 15;
const STAT_GET: u16 = NLDEV | 17;

const DEV_INDEX: u16 = 1;
const DEV_NAME: u16 = 2;
const PORT_INDEX: u16 = 3;
const FW_VERSION: u16 = 5;
const NODE_GUID: u16 = 6;
const PORT_STATE: u16 = 12;
const PORT_PHYS_STATE: u16 = 13;
const NODE_TYPE: u16 = 14;
const NDEV_INDEX: u16 = 50;
const NDEV_NAME: u16 = 51;
const CHARDEV_TYPE: u16 = 69;
const CHARDEV_NAME: u16 = 70;
const CHARDEV_ABI: u16 = 71;
const CHARDEV: u16 = 72;
const DRIVER_ID: u16 = 73;
const COUNTERS: u16 = 80 | NLA_F_NESTED;
const COUNTER: u16 = 81 | NLA_F_NESTED;
const COUNTER_NAME: u16 = 82;
const COUNTER_VALUE: u16 = 83;
const COPY_ON_FORK: u16 = 93;

const CHANNEL_ADAPTER: u8 = 1;
const DRIVER_MLX5: u32 = 1;

pub(super) fn answer(request: &Request) -> Outcome<Answer> {
    let mut entries = registry::present();
    entries.retain(|entry| entry.device.has_verbs());
    let is_named = |device: &Device| request.value(0, DEV_INDEX) == Some(device.rdma_index());
    let named = entries.iter().find(|entry| is_named(&entry.device));
    let named = named.ok_or(libc::EINVAL);
    let mut ports: Vec<_> = named.into_iter().flat_map(Interface::ports).collect();
    ports.sort_by_key(|port| port.netdev().number);
    let number = request.value::<u32>(0, PORT_INDEX).unwrap_or(0) as usize;
    let numbered = ports.get(number.wrapping_sub(1)).ok_or(libc::EINVAL);
    let reply = match (request.header.message_type, request.has(NLM_F_DUMP)) {
        (GET, true) => {
            let devices = entries.iter().map(|entry| describe(&entry.device));
            return Ok(Answer::Dump(devices.collect()));
        }
        (GET, false) => describe(&named?.device),
        (PORT_GET, true) => return named.map(|_| Answer::Dump(ports.iter().map(port).collect())),
        (PORT_GET, false) => port(numbered?),
        (STAT_GET, false) if numbered?.device().has_interfaces() => counters(numbered?),
        (SYS_GET, _) => Reply(SYS_GET, emit(&attribute(COPY_ON_FORK, 1u8))),
        (GET_CHARDEV, _) if request.text(0, CHARDEV_TYPE) == Some(b"uverbs".into()) => {
            character_device(&named?.device).ok_or(libc::ENOENT)?
        }
        _ => return Err(libc::EINVAL),
    };
    Ok(Answer::Done(Some(reply)))
}

fn text(kind: u16, text: &str) -> DefaultNla {
    DefaultNla::new(kind, format!("{text}\0").into())
}

fn about(device: &Device, kind: u16, facts: &[DefaultNla]) -> Reply {
    let index = attribute(DEV_INDEX, device.rdma_index());
    let name = text(DEV_NAME, &device.slot.verbs_name());
    Reply(kind, [emit(&index), emit(&name), emit(&facts)].concat())
}

fn describe(device: &Device) -> Reply {
    let facts = [
        attribute(PORT_INDEX, device.ports.len() as u32),
        text(FW_VERSION, &device.firmware()),
        attribute(NODE_GUID, device.node_guid()),
        attribute(NODE_TYPE, CHANNEL_ADAPTER),
    ];
    about(device, GET, &facts)
}

fn port(port: &Interface) -> Reply {
    let (netdev, is_up) = (port.netdev(), port.state().link_up());
    let facts = [
        attribute(PORT_INDEX, u32::from(netdev.number)),
        attribute(PORT_STATE, if is_up { 4u8 } else { 1 }),
        attribute(PORT_PHYS_STATE, if is_up { 5u8 } else { 3 }),
        attribute(NDEV_INDEX, netdev.index),
        text(NDEV_NAME, &netdev.name),
    ];
    about(port.device(), PORT_GET, &facts)
}

fn counters(port: &Interface) -> Reply {
    let entry = |name, value: u32| {
        let pair = [
            text(COUNTER_NAME, name),
            attribute(COUNTER_VALUE, u64::from(value)),
        ];
        DefaultNla::new(COUNTER, emit(&&pair[..]))
    };
    let dropped = port.counters().out_of_buffer * u32::from(!port.is_uplink());
    let list = [
        entry("rx_write_requests", 0),
        entry("out_of_buffer", dropped),
    ];
    let number = attribute(PORT_INDEX, u32::from(port.netdev().number));
    let facts = [number, DefaultNla::new(COUNTERS, emit(&&list[..]))];
    about(port.device(), STAT_GET, &facts)
}

fn character_device(device: &Device) -> Option<Reply> {
    let number = libc::makedev(node::MAJOR, node::status(device).minor);
    let facts = [
        attribute(CHARDEV, number),
        attribute(CHARDEV_ABI, 1u64),
        text(CHARDEV_NAME, &node::name(device)),
        attribute(DRIVER_ID, DRIVER_MLX5),
    ];
    device
        .has_uverbs()
        .then(|| Reply(GET_CHARDEV, emit(&&facts[..])))
}
