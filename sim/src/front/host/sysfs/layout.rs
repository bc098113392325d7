//! The files that the kernel shows for one device.

use std::sync::Arc;

use crate::front::host::device::Device;
use crate::front::host::interface::Interface;
use crate::front::host::node;
use crate::front::host::registry::Entry;
use crate::{Model, Problem};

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
        let bytes = it.state().vport.mac.map(|byte| format!("{byte:02x}"));
        bytes.join(":")
    }),
    (Place::Interface, "mtu", |it| {
        it.state().vport.mtu.to_string()
    }),
    (Place::Interface, "flags", |it| {
        let shown = 0xffff & !(libc::IFF_RUNNING as u32);
        format!("{:#x}", it.state().flags() & shown)
    }),
    (Place::Interface, "carrier", |it| while_up(it, "1", "0")),
    (Place::Interface, "operstate", |it| {
        by_link(it, "up", "down")
    }),
    (Place::Interface, "speed", |it| {
        while_up(it, &it.device().caps.megabits.to_string(), "-1")
    }),
    (Place::Port, "state", |it| {
        by_link(it, "4: ACTIVE", "1: DOWN")
    }),
    (Place::Port, "phys_state", |it| {
        by_link(it, "5: LinkUp", "3: Disabled")
    }),
    (Place::PortCounters, "out_of_buffer", |it| {
        it.counters().out_of_buffer.to_string()
    }),
];

fn by_link(it: &Interface, up: &str, down: &str) -> String {
    String::from(if it.state().link_up() { up } else { down })
}

/// Linux fails the read for an interface that is down. A plain file can only have nothing to read.
fn while_up(it: &Interface, linked: &str, unlinked: &str) -> String {
    match it.state().flags() & libc::IFF_UP as u32 {
        0 => String::new(),
        _ => by_link(it, linked, unlinked),
    }
}

fn pci_function(device: &Device) -> String {
    format!("sys/devices/pci0000:7f/{}", device.slot.pci_address())
}

/// The directory that holds its interfaces and its verbs device.
fn function(device: &Device) -> String {
    match device.spec.sf {
        true => format!("{}/{}", pci_function(device), device.name()),
        false => pci_function(device),
    }
}

fn verbs(device: &Device) -> String {
    function(device) + "/infiniband/" + &device.slot.verbs_name()
}

/// The directories that are this device's alone: its own, its physical function's, and those of
/// a bond and a synthetic interface above it.
pub(super) fn directories(device: &Device) -> [String; 4] {
    let n = device.slot.number;
    [
        pci_function(device),
        format!("sys/devices/pci0000:7f/0000:7e:{:02x}.{}", n / 8, n % 8),
        format!("sys/devices/virtual/net/simbond{n}"),
        format!("sys/devices/virtual/net/simvsc{n}"),
    ]
}

impl Place {
    pub(super) fn directory(&self, interface: &Interface) -> String {
        let (device, number) = (interface.device(), interface.netdev().number);
        match self {
            Self::Interface => format!("{}/net/{}", function(device), interface.netdev().name),
            Self::Port => format!("{}/ports/{number}", verbs(device)),
            Self::PortCounters if interface.is_uplink() => format!("{}/hw_counters", verbs(device)),
            Self::PortCounters => format!("{}/ports/{number}/hw_counters", verbs(device)),
        }
    }
}

/// Collects files, one directory at a time.
#[derive(Default)]
struct Layout {
    directory: String,
    nodes: Vec<(String, Node)>,
    /// The links from buses and classes, made last so that a scan never finds half a device.
    listings: Vec<(String, Node)>,
}

impl Layout {
    fn enter(&mut self, directory: &str) {
        self.directory = directory.into();
    }

    fn text(&mut self, name: &str, text: impl ToString) {
        let path = format!("{}/{name}", self.directory);
        self.nodes.push((path, Node::Text(text.to_string())));
    }

    fn link(&mut self, name: &str, target: &str) {
        let path = format!("{}/{name}", self.directory);
        self.nodes.push((path, link_to(target)));
    }

    /// Lists the present directory in a bus or class.
    fn list_in(&mut self, listing: &str) {
        let path = format!("sys/{listing}/{}", last_part(&self.directory));
        self.listings.push((path, link_to(&self.directory)));
    }
}

fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn link_to(target: &str) -> Node {
    Node::Link(target.trim_start_matches("sys/").to_owned())
}

/// Every file of a device, by its path from the root.
pub(super) fn of(entry: &Arc<Entry>) -> Vec<(String, Node)> {
    let (device, mut layout) = (&entry.device, Layout::default());
    Interface::of(entry).for_each(|interface| add_port(&mut layout, &interface));
    if device.has_verbs() {
        add_verbs(&mut layout, device);
    }
    add_function(&mut layout, device);
    if device.spec.sf {
        add_sub_function(&mut layout, device);
    }
    layout.nodes.into_iter().chain(layout.listings).collect()
}

fn add_function(files: &mut Layout, device: &Device) {
    let [directory, physical, ..] = directories(device);
    let (id, address) = (device.caps.pci_id, device.slot.pci_address());
    let modalias = format!("pci:v000015B3d{id:08X}sv000015B3sd00000001bc02sc00i00");
    let usual_driver = device.has_driver().then_some("mlx5_core");
    let driver = device.if_has(Problem::Vfio, Some("vfio-pci"), usual_driver);
    let uevent = format!(
        "{}PCI_CLASS=20000\nPCI_ID=15B3:{id:04X}\nPCI_SUBSYS_ID=15B3:0001\n\
         PCI_SLOT_NAME={address}\nMODALIAS={modalias}",
        driver.map_or(String::new(), |driver| format!("DRIVER={driver}\n")),
    );
    let start = 0x38_0000_0000 + ((device.slot.number as u64) << 25);
    let region = |words: [u64; 3]| words.map(|word| format!("{word:#018x}")).join(" ");
    let mut regions = vec![region([0; 3]); 13];
    regions[0] = region([start, start + (1 << 25) - 1, 0x14_220c]);
    let class = device.if_has(Problem::Infiniband, "0x020700", "0x020000");
    let (numa_node, cpus) = device.if_has(Problem::RemoteNuma, (1, "1016-1023"), (0, "0-1015"));
    files.enter(&directory);
    files.text("vendor", "0x15b3");
    files.text("device", format!("{id:#06x}"));
    files.text("subsystem_vendor", "0x15b3");
    files.text("subsystem_device", "0x0001");
    files.text("class", class);
    files.text("revision", "0x00");
    files.text("irq", 0);
    files.text("modalias", modalias);
    files.text("uevent", uevent);
    files.text("resource", regions.join("\n"));
    files.text("numa_node", numa_node);
    files.text("local_cpulist", cpus);
    files.text("local_cpus", "ffffffff");
    files.link("subsystem", "bus/pci");
    add_pcie_link(files, device);
    if let Some(driver) = driver.map(|driver| format!("bus/pci/drivers/{driver}")) {
        files.link("driver", &driver);
        files.list_in(&driver);
    }
    files.list_in("bus/pci/devices");
    if !device.spec.vf {
        let functions = (device.spec.ports - 1) * u8::from(device.spec.switchdev);
        return files.text("sriov_numvfs", functions);
    }
    files.link("physfn", &physical);
    files.enter(&physical);
    files.text("vendor", "0x15b3");
    files.text("device", format!("{:#06x}", id - 1));
    files.link("virtfn0", &directory);
}

fn add_sub_function(files: &mut Layout, device: &Device) {
    const DRIVER: &str = "bus/auxiliary/drivers/mlx5_core.sf";
    files.enter(&function(device));
    files.text("sfnum", device.slot.number + 88);
    files.text(
        "uevent",
        "DRIVER=mlx5_core.sf\nMODALIAS=auxiliary:mlx5_core.sf",
    );
    files.link("subsystem", "bus/auxiliary");
    files.link("driver", DRIVER);
    files.list_in(DRIVER);
    files.list_in("bus/auxiliary/devices");
}

fn add_pcie_link(files: &mut Layout, device: &Device) {
    let (speed, lanes) = match device.spec.model {
        _ if device.spec.vf => ("Unknown", 0),
        Model::Cx4Lx => ("8.0 GT/s PCIe", 8),
        Model::Cx4 | Model::Cx5 => ("8.0 GT/s PCIe", 16),
        Model::Cx6Dx | Model::Cx7 => ("16.0 GT/s PCIe", 16),
    };
    let trained = device.if_has(Problem::NarrowSlot, lanes / 4, lanes);
    files.text("max_link_speed", speed);
    files.text("max_link_width", lanes);
    files.text("current_link_speed", speed);
    files.text("current_link_width", trained);
}

fn add_verbs(files: &mut Layout, device: &Device) {
    let guid = [48, 32, 16, 0].map(|shift| format!("{:04x}", (device.node_guid() >> shift) as u16));
    files.enter(&verbs(device));
    files.text("node_type", "1: CA");
    files.text("node_guid", guid.join(":"));
    files.text("sys_image_guid", guid.join(":"));
    files.text("fw_ver", device.firmware());
    files.text("hca_type", format!("MT{}", device.caps.pci_id));
    files.text("board_id", "SIMULATED");
    files.link("device", &function(device));
    files.list_in("class/infiniband");
    let (name, minor) = (node::name(device), node::status(device).minor);
    if device.has_uverbs() {
        files.enter(&format!("{}/infiniband_verbs/{name}", function(device)));
        files.text("ibdev", device.slot.verbs_name());
        files.text("dev", format!("{}:{minor}", node::MAJOR));
        files.text("abi_version", 1);
        files.link("device", &function(device));
        files.list_in("class/infiniband_verbs");
    }
    if node::exists(device) {
        files.enter("dev/infiniband");
        files.text(&name, "");
    }
}

fn add_port(files: &mut Layout, interface: &Interface) {
    let (device, netdev) = (interface.device(), interface.netdev());
    let dev_port = interface.port * usize::from(!device.spec.switchdev);
    files.enter(&Place::Interface.directory(interface));
    files.text("ifindex", netdev.index);
    files.text("type", interface.hardware_type());
    files.text("addr_len", 6);
    files.text("dev_id", "0x0");
    files.text("dev_port", dev_port);
    if let Some((name, switch)) = interface.switch_port() {
        files.text("phys_port_name", name);
        files.text("phys_switch_id", format!("{switch:016x}"));
    }
    files.link("device", &function(device));
    files.list_in("class/net");
    if interface.port == 0 {
        add_master(files, device, &netdev.name);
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
            files.enter(&place.directory(interface));
            files.text(name, read(interface));
        }
    }
    files.enter(&Place::Port.directory(interface));
    if has_counters && interface.is_uplink() {
        // A port of a switch counts for the function that it represents, and an uplink has none.
        files.text("hw_counters/out_of_buffer", 0);
    }
    if device.has_verbs() {
        let link_layer = device.if_has(Problem::Infiniband, "InfiniBand", "Ethernet");
        let (gigabits, lanes) = (device.caps.megabits / 1000, device.caps.lanes());
        files.text("link_layer", link_layer);
        files.text("rate", format!("{gigabits} Gb/sec ({lanes}X EDR)"));
        files.text("gid_attrs/ndevs/0", &netdev.name);
    }
}

/// Adds what is above the interface whose directory is the present one.
fn add_master(files: &mut Layout, device: &Device, name: &str) {
    let [.., bond, synthetic] = directories(device);
    if !device.has(Problem::Bond) && !device.has(Problem::Netvsc) {
        return;
    }
    let master = device.if_has(Problem::Bond, bond, synthetic);
    files.link(&format!("upper_{}", last_part(&master)), &master);
    files.link("master", &master);
    files.enter(&master);
    match device.has(Problem::Bond) {
        true => files.text("bonding/slaves", name),
        false => files.link("device/driver", "bus/vmbus/drivers/hv_netvsc"),
    }
    files.list_in("class/net");
}
