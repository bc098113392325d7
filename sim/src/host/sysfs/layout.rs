//! The files that the kernel shows for one device.

use std::sync::Arc;

use crate::host::interface::Interface;
use crate::host::registry::Entry;
use crate::host::{Counter, Device, Problem, node};

const CONNECTX_4_LX: u16 = 0x1015;
const CONNECTX_6: u16 = 0x101b;

pub(super) enum Node {
    Text(String),
    /// The target, relative to `/sys`.
    Link(String),
}

/// Where a file that changes lies.
pub(super) enum Place {
    Interface,
    Port,
    PortCounters,
}

type Read = fn(&Interface) -> String;

/// The files that change. Their names differ, so a name alone finds the row.
pub(super) const LIVE: [(Place, &str, Read); 9] = [
    (Place::Interface, "address", |it| {
        it.netdev()
            .mac()
            .map(|byte| format!("{byte:02x}"))
            .join(":")
    }),
    (Place::Interface, "mtu", |it| it.netdev().mtu().to_string()),
    (Place::Interface, "flags", |it| {
        format!(
            "{:#x}",
            it.netdev().flags() & 0xffff & !(libc::IFF_RUNNING as u32)
        )
    }),
    (Place::Interface, "carrier", |it| by_link(it, "1", "0")),
    (Place::Interface, "operstate", |it| {
        by_link(it, "up", "down")
    }),
    (Place::Interface, "speed", |it| {
        by_link(it, &it.netdev().speed().to_string(), "-1")
    }),
    (Place::Port, "state", |it| {
        by_link(it, "4: ACTIVE", "1: DOWN")
    }),
    (Place::Port, "phys_state", |it| {
        by_link(it, "5: LinkUp", "3: Disabled")
    }),
    (Place::PortCounters, "out_of_buffer", |it| {
        it.counter(Counter::OutOfBuffer).to_string()
    }),
];

fn by_link(interface: &Interface, up: &str, down: &str) -> String {
    if interface.netdev().link_up() {
        up
    } else {
        down
    }
    .to_owned()
}

fn function(device: &Device) -> String {
    format!("sys/devices/pci0000:7f/{}", device.slot.pci_address())
}

fn verbs(device: &Device) -> String {
    format!(
        "{}/infiniband/{}",
        function(device),
        device.slot.verbs_name()
    )
}

/// The directories that are this device's alone: its own, its physical function's, and those of
/// a bond and a synthetic interface above it.
pub(super) fn directories(device: &Device) -> [String; 4] {
    let number = device.slot.number();
    [
        function(device),
        format!(
            "sys/devices/pci0000:7f/0000:7e:{:02x}.{}",
            number / 8,
            number % 8
        ),
        format!("sys/devices/virtual/net/simbond{number}"),
        format!("sys/devices/virtual/net/simvsc{number}"),
    ]
}

impl Place {
    pub(super) fn directory(&self, interface: &Interface) -> String {
        let device = interface.device();
        let number = device.port_number(interface.port);
        match self {
            Self::Interface => format!("{}/net/{}", function(device), interface.netdev().name()),
            Self::Port => format!("{}/ports/{number}", verbs(device)),
            Self::PortCounters if interface.is_uplink() => format!("{}/hw_counters", verbs(device)),
            Self::PortCounters => format!("{}/ports/{number}/hw_counters", verbs(device)),
        }
    }
}

#[derive(Default)]
struct Layout {
    nodes: Vec<(String, Node)>,
    /// The links from buses and classes, made last so that a scan never finds half a device.
    listings: Vec<(String, Node)>,
}

impl Layout {
    fn texts(&mut self, directory: &str, files: &[(&str, &dyn ToString)]) {
        let file = |(name, text): &(&str, &dyn ToString)| {
            (format!("{directory}/{name}"), Node::Text(text.to_string()))
        };
        self.nodes.extend(files.iter().map(file));
    }

    fn link(&mut self, directory: &str, name: &str, target: &str) {
        self.nodes
            .push((format!("{directory}/{name}"), link_to(target)));
    }

    fn list(&mut self, listing: &str, directory: &str) {
        let name = directory.rsplit('/').next().unwrap_or(directory);
        self.listings
            .push((format!("sys/{listing}/{name}"), link_to(directory)));
    }
}

fn link_to(target: &str) -> Node {
    Node::Link(target.trim_start_matches("sys/").to_owned())
}

/// Every file of a device, by its path from the root.
pub(super) fn of(entry: &Arc<Entry>) -> Vec<(String, Node)> {
    let device = &entry.device;
    let mut layout = Layout::default();
    Interface::of(entry).for_each(|interface| add_port(&mut layout, &interface));
    if device.has_verbs() {
        add_verbs(&mut layout, device);
    }
    add_function(&mut layout, device);
    add_pcie_link(&mut layout, device);
    layout.nodes.into_iter().chain(layout.listings).collect()
}

fn add_function(layout: &mut Layout, device: &Device) {
    let [directory, physical, ..] = directories(device);
    let (id, address) = (device.pci_id, device.slot.pci_address());
    let modalias = format!("pci:v000015B3d{id:08X}sv000015B3sd00000001bc02sc00i00");
    let driver = if device.has(Problem::Vfio) {
        Some("vfio-pci")
    } else {
        device.has_driver().then_some("mlx5_core")
    };
    let uevent = format!(
        "{}PCI_CLASS=20000\nPCI_ID=15B3:{id:04X}\nPCI_SUBSYS_ID=15B3:0001\n\
         PCI_SLOT_NAME={address}\nMODALIAS={modalias}",
        driver
            .map(|driver| format!("DRIVER={driver}\n"))
            .unwrap_or_default(),
    );
    let start = 0x38_0000_0000 + ((device.slot.number() as u64) << 25);
    let region =
        |start: u64, end: u64, flags: u64| format!("{start:#018x} {end:#018x} {flags:#018x}");
    let mut regions = vec![region(0, 0, 0); 13];
    regions[0] = region(start, start + (1 << 25) - 1, 0x14_220c);
    let (numa_node, cpus) = if device.has(Problem::RemoteNuma) {
        (1, "1016-1023")
    } else {
        (0, "0-1015")
    };
    layout.texts(
        &directory,
        &[
            ("vendor", &"0x15b3"),
            ("device", &format!("{id:#06x}")),
            ("subsystem_vendor", &"0x15b3"),
            ("subsystem_device", &"0x0001"),
            (
                "class",
                &if device.has(Problem::Infiniband) {
                    "0x020700"
                } else {
                    "0x020000"
                },
            ),
            ("revision", &"0x00"),
            ("irq", &0),
            ("modalias", &modalias),
            ("uevent", &uevent),
            ("resource", &regions.join("\n")),
            ("numa_node", &numa_node),
            ("local_cpulist", &cpus),
            ("local_cpus", &"ffffffff"),
        ],
    );
    layout.link(&directory, "subsystem", "bus/pci");
    if device.is_vf() {
        layout.texts(
            &physical,
            &[
                ("vendor", &"0x15b3"),
                ("device", &format!("{:#06x}", id - 1)),
            ],
        );
        layout.link(&directory, "physfn", &physical);
        layout.link(&physical, "virtfn0", &directory);
    } else {
        let functions = if device.switchdev {
            device.ports.len() - 1
        } else {
            0
        };
        layout.texts(&directory, &[("sriov_numvfs", &functions)]);
    }
    if let Some(driver) = driver {
        let driver = format!("bus/pci/drivers/{driver}");
        layout.link(&directory, "driver", &driver);
        layout.list(&driver, &directory);
    }
    layout.list("bus/pci/devices", &directory);
}

fn add_pcie_link(layout: &mut Layout, device: &Device) {
    let (speed, lanes) = match device.pci_id {
        _ if device.is_vf() => ("Unknown", 0),
        CONNECTX_4_LX => ("8.0 GT/s PCIe", 8),
        ..CONNECTX_6 => ("8.0 GT/s PCIe", 16),
        _ => ("16.0 GT/s PCIe", 16),
    };
    let trained = if device.has(Problem::NarrowSlot) {
        lanes / 4
    } else {
        lanes
    };
    layout.texts(
        &function(device),
        &[
            ("max_link_speed", &speed),
            ("max_link_width", &lanes),
            ("current_link_speed", &speed),
            ("current_link_width", &trained),
        ],
    );
}

fn add_verbs(layout: &mut Layout, device: &Device) {
    let directory = verbs(device);
    let guid = [48, 32, 16, 0].map(|shift| format!("{:04x}", (device.node_guid >> shift) as u16));
    layout.texts(
        &directory,
        &[
            ("node_type", &"1: CA"),
            ("node_guid", &guid.join(":")),
            ("sys_image_guid", &guid.join(":")),
            ("fw_ver", &device.firmware),
            ("hca_type", &format!("MT{}", device.pci_id)),
            ("board_id", &"SIMULATED"),
        ],
    );
    layout.link(&directory, "device", &function(device));
    layout.list("class/infiniband", &directory);
    if device.has_uverbs() {
        let uverbs = format!(
            "{}/infiniband_verbs/{}",
            function(device),
            node::name(device)
        );
        layout.texts(
            &uverbs,
            &[
                ("ibdev", &device.slot.verbs_name()),
                (
                    "dev",
                    &format!("{}:{}", node::MAJOR, node::status(device).minor),
                ),
                ("abi_version", &1),
            ],
        );
        layout.link(&uverbs, "device", &function(device));
        layout.list("class/infiniband_verbs", &uverbs);
    }
    if node::exists(device) {
        layout.texts("dev/infiniband", &[(&node::name(device), &"")]);
    }
}

fn add_port(layout: &mut Layout, interface: &Interface) {
    let (device, netdev) = (interface.device(), interface.netdev());
    let [net, port] = [Place::Interface, Place::Port].map(|place| place.directory(interface));
    layout.texts(
        &net,
        &[
            ("ifindex", &netdev.index()),
            ("type", &interface.hardware_type()),
            ("addr_len", &6),
            ("dev_id", &"0x0"),
            (
                "dev_port",
                &if device.switchdev { 0 } else { interface.port },
            ),
        ],
    );
    if let Some((name, switch)) = interface.switch_port() {
        layout.texts(
            &net,
            &[
                ("phys_port_name", &name),
                ("phys_switch_id", &format!("{switch:016x}")),
            ],
        );
    }
    layout.link(&net, "device", &function(device));
    layout.list("class/net", &net);
    if interface.port == 0 {
        add_master(layout, interface, &net);
    }
    // Only the network namespace that owns the verbs device has its counters in sysfs.
    let has_counters = device.has_verbs() && !device.has(Problem::Container);
    for (place, name, read) in &LIVE {
        let exists = match place {
            Place::Interface => true,
            Place::Port => device.has_verbs(),
            Place::PortCounters => has_counters,
        };
        if exists {
            layout.texts(&place.directory(interface), &[(name, &read(interface))]);
        }
    }
    if has_counters && interface.is_uplink() {
        // A port of a switch counts for the function that it represents, and an uplink has none.
        layout.texts(&format!("{port}/hw_counters"), &[("out_of_buffer", &0)]);
    }
    if device.has_verbs() {
        layout.texts(
            &port,
            &[
                (
                    "link_layer",
                    &if device.has(Problem::Infiniband) {
                        "InfiniBand"
                    } else {
                        "Ethernet"
                    },
                ),
                ("rate", &format!("{} Gb/sec", netdev.speed() / 1000)),
                ("gid_attrs/ndevs/0", &netdev.name()),
            ],
        );
    }
}

fn add_master(layout: &mut Layout, interface: &Interface, net: &str) {
    let [.., bond, synthetic] = directories(interface.device());
    let master = if interface.device().has(Problem::Bond) {
        layout.texts(&bond, &[("bonding/slaves", &interface.netdev().name())]);
        bond
    } else if interface.device().has(Problem::Netvsc) {
        layout.link(&synthetic, "device/driver", "bus/vmbus/drivers/hv_netvsc");
        synthetic
    } else {
        return;
    };
    let name = master.rsplit('/').next().unwrap_or_default();
    layout.link(net, &format!("upper_{name}"), &master);
    layout.link(net, "master", &master);
    layout.list("class/net", &master);
}
