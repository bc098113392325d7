//! Faults of a machine's set-up that can be staged around a card.

use crate::named::named_enum;

named_enum! {
    /// Something wrong with the machine around a card, as a program would find it in `/sys`,
    /// `/proc` and `/dev`. Those that concern the whole machine last while the card exists.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    Problem {
        /// The function is bound to `vfio-pci`.
        Vfio = "vfio",
        /// The function is bound to no driver.
        Unbound = "unbound",
        /// The `mlx5_ib` module is not loaded.
        NoMlx5Ib = "no-mlx5-ib",
        /// The function has no verbs device, although `mlx5_ib` is loaded.
        NoVerbsDevice = "no-verbs-device",
        /// The `ib_uverbs` module is not loaded.
        NoUverbs = "no-uverbs",
        /// The device node is missing.
        NoNode = "no-node",
        /// The device node's mode forbids opening it.
        NodeMode = "node-mode",
        /// A security module forbids opening the device node.
        SecurityPolicy = "security-policy",
        /// A device cgroup forbids opening the device node.
        DeviceCgroup = "device-cgroup",
        /// The interface is in another network namespace.
        NoInterface = "no-interface",
        /// The cable is out.
        LinkDown = "link-down",
        /// The interface has not been brought up.
        InterfaceDown = "interface-down",
        /// The port is in InfiniBand mode.
        Infiniband = "infiniband",
        /// The process lacks CAP_NET_ADMIN.
        NoNetAdmin = "no-net-admin",
        /// The process runs in a container.
        Container = "container",
        /// The interface is part of a bond.
        Bond = "bond",
        /// The interface, or its bond, is in a VRF, whose table has its routes.
        Vrf = "vrf",
        /// The interface, or its bond, is a port of Open vSwitch, whose bridge has its routes.
        OpenVswitch = "openvswitch",
        /// The interface is under a Hyper-V synthetic one.
        Netvsc = "netvsc",
        /// The PCIe link has a quarter of its lanes.
        NarrowSlot = "narrow-slot",
        /// The card is on a NUMA node where the process may not run.
        RemoteNuma = "remote-numa",
        /// Pause frames are on.
        Pause = "pause",
        /// The machine reports no huge pages.
        NoHugePages = "no-huge-pages",
        /// The interface has an IPv4 address.
        Address = "address",
        /// The interface holds the IPv4 default route.
        DefaultRoute = "default-route",
        /// The interface holds the IPv6 default route.
        DefaultRoute6 = "default-route6",
    }
}
