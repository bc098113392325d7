//! What RQs, SQs, TIRs and flows are made with.

use std::sync::Arc;

use pollux_ethdev::flow::Layers;

use crate::prm::Striding;

/// How to make an RQ.
#[derive(Debug, Clone, Default)]
pub struct RqOptions {
    /// The WQEs, at least.
    pub entries: u32,
    /// The buffers in each WQE. Zero means one.
    pub segments: u32,
    /// Makes it a striding queue.
    pub striding: Option<Striding>,
    /// Strips the outer VLAN tag.
    pub vlan_strip: bool,
    /// Leaves the FCS in the frame.
    pub keep_fcs: bool,
    /// Lets the card write on to the end of the cache line.
    pub end_padding: bool,
    /// Where the ring goes.
    pub numa_node: Option<u32>,
}

/// How to make an SQ.
#[derive(Debug, Clone, Default)]
pub struct SqOptions {
    /// The port's number on its device.
    pub port: u8,
    /// The WQEBBs, at least.
    pub entries: u32,
    /// Asks for a BlueFlame register that no other queue has.
    pub blue_flame: bool,
    /// Has the card pace the queue.
    pub rate_limit_kbps: Option<u32>,
    /// Where the ring goes.
    pub numa_node: Option<u32>,
}

bitflags::bitflags! {
    /// The fields that a TIR hashes.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
    pub(crate) struct HashFields: u8 {
        const SOURCE_IP = 1 << 0;
        const DESTINATION_IP = 1 << 1;
        const SOURCE_PORT = 1 << 2;
        const DESTINATION_PORT = 1 << 3;
        /// The addresses are IPv6's, not IPv4's.
        const IPV6 = 1 << 4;
        /// The ports are UDP's, not TCP's.
        const UDP = 1 << 5;
        /// All are those inside a tunnel.
        const INNER = 1 << 6;
    }
}

/// How a TIR treats frames.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct TirOptions {
    pub key: Arc<[u8]>,
    /// With none, the RQT must have one entry.
    pub fields: HashFields,
    /// Reports the types and checksums of inner headers, and allows hashing them.
    pub tunnels: bool,
}

/// What a flow matches, and what it does.
#[derive(Debug)]
pub(crate) struct FlowOptions<'a> {
    pub port: u8,
    /// The lowest that matches wins.
    pub level: u16,
    /// Without this, the kernel moves a flow for a multicast address behind all levels.
    pub keep_level: bool,
    pub layers: &'a Layers,
    pub drops: bool,
    pub tag: Option<u32>,
}
