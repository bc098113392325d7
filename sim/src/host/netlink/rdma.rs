//! RDMA netlink: the list of verbs devices, their ports, counters and device nodes.

use super::message::{Answer, Reply, Request};
use crate::host::interface::Interface;
use crate::host::{Counter, Device, Errno, node, registry};

const NLDEV: u16 = 5 << 10;
const GET: u16 = NLDEV | 1;
const PORT_GET: u16 = NLDEV | 5;
const SYS_GET: u16 = NLDEV | 6;
const GET_CHARDEV: u16 = NLDEV | 15;
const STAT_GET: u16 = NLDEV | 17;

const NESTED: u16 = libc::NLA_F_NESTED as u16;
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
const COUNTERS: u16 = 80 | NESTED;
const COUNTER: u16 = 81 | NESTED;
const COUNTER_NAME: u16 = 82;
const COUNTER_VALUE: u16 = 83;
const COPY_ON_FORK: u16 = 93;

const CHANNEL_ADAPTER: u8 = 1;
const DRIVER_MLX5: u32 = 1;

pub(super) fn answer(request: &Request) -> Result<Answer, Errno> {
    let ((), attributes) = request.body().ok_or(libc::EINVAL)?;
    let entries = registry::present();
    let devices = || {
        entries
            .iter()
            .map(|entry| &entry.device)
            .filter(|device| device.has_verbs())
    };
    let chosen = || {
        let wanted = attributes.value::<u32>(DEV_INDEX);
        devices()
            .find(|device| Some(device.slot.number() as u32) == wanted)
            .ok_or(libc::EINVAL)
    };
    let reply = match (request.header.kind, request.has(libc::NLM_F_DUMP)) {
        (GET, true) => return Ok(Answer::Dump(devices().map(describe).collect())),
        (GET, false) => describe(chosen()?),
        (PORT_GET, true) => {
            let device = chosen()?;
            return Ok(Answer::Dump(
                (1..).map_while(|number| port(device, number)).collect(),
            ));
        }
        (PORT_GET, false) => {
            let number = attributes.value(PORT_INDEX).ok_or(libc::EINVAL)?;
            port(chosen()?, number).ok_or(libc::EINVAL)?
        }
        (STAT_GET, false) => {
            let number = attributes.value(PORT_INDEX).ok_or(libc::EINVAL)?;
            counters(chosen()?, number).ok_or(libc::EINVAL)?
        }
        (SYS_GET, _) => Reply::new(SYS_GET, ()).with(COPY_ON_FORK, 1u8),
        (GET_CHARDEV, _) if attributes.text(CHARDEV_TYPE) == Some(b"uverbs") => {
            character_device(chosen()?).ok_or(libc::ENOENT)?
        }
        _ => return Err(libc::EINVAL),
    };
    Ok(Answer::Done(Some(reply)))
}

fn identify(kind: u16, device: &Device) -> Reply {
    Reply::new(kind, ())
        .with(DEV_INDEX, device.slot.number() as u32)
        .with_text(DEV_NAME, &device.slot.verbs_name())
}

fn describe(device: &Device) -> Reply {
    identify(GET, device)
        .with(PORT_INDEX, device.ports.len() as u32)
        .with_text(FW_VERSION, &device.firmware)
        .with(NODE_GUID, device.node_guid)
        .with(NODE_TYPE, CHANNEL_ADAPTER)
}

fn port(device: &Device, number: u32) -> Option<Reply> {
    let netdev = &device.ports[device.port_numbered(number)?];
    let (state, physical): (u8, u8) = if netdev.link_up() { (4, 5) } else { (1, 3) };
    let reply = identify(PORT_GET, device)
        .with(PORT_INDEX, number)
        .with(PORT_STATE, state)
        .with(PORT_PHYS_STATE, physical)
        .with(NDEV_INDEX, netdev.index())
        .with_text(NDEV_NAME, netdev.name());
    Some(reply)
}

fn counters(device: &Device, number: u32) -> Option<Reply> {
    let interface = Interface::by_index(device.ports[device.port_numbered(number)?].index())?;
    let out_of_buffer = match interface.is_uplink() {
        true => 0,
        false => interface.counter(Counter::OutOfBuffer),
    };
    let entries = [("rx_write_requests", 0), ("out_of_buffer", out_of_buffer)];
    let list = entries
        .iter()
        .fold(Reply::new(COUNTERS, ()), |list, (name, value)| {
            let entry = Reply::new(COUNTER, ()).with_text(COUNTER_NAME, name);
            list.with_nested(entry.with(COUNTER_VALUE, *value))
        });
    Some(
        identify(STAT_GET, device)
            .with(PORT_INDEX, number)
            .with_nested(list),
    )
}

fn character_device(device: &Device) -> Option<Reply> {
    device.has_uverbs().then(|| {
        Reply::new(GET_CHARDEV, ())
            .with(
                CHARDEV,
                libc::makedev(node::MAJOR, node::status(device).minor),
            )
            .with(CHARDEV_ABI, 1u64)
            .with_text(CHARDEV_NAME, &node::name(device))
            .with(DRIVER_ID, DRIVER_MLX5)
    })
}
