//! What a device and its ports say about themselves.

use libc::{EINVAL, ENOSPC};
use zerocopy::{FromZeros, IntoBytes};

use super::abi::{
    CORE_IN, CORE_OUT, DRIVER_OUT, DeviceReply, DriverDeviceReply, PortReply, RAW_PACKET,
};
use super::call::Call;
use super::qp::hash_fields;
use crate::card::caps::{self, Caps, MultiPacket};
use crate::firmware::Kind;
use crate::frame::FlexParser;
use crate::front::host::{Outcome, require};

const MOST: u32 = 1 << Kind::LOG_MOST;
const RAW_ONLY: u32 = 1 << RAW_PACKET;

/// An ability that the device lacks reads as zero.
fn if_so<T: Default>(has_it: bool, value: T) -> T {
    if has_it { value } else { T::default() }
}

/// What `struct mlx5_ib_query_device_resp` says of an Ethernet device.
fn ethernet_abilities(caps: Caps) -> DriverDeviceReply {
    let (rates, strides) = (caps::RATE_LIMITS, caps::LOG_STRIDE_BYTES);
    let mprq = |fewest| [*strides.start(), *strides.end(), fewest, 16, RAW_ONLY, 0];
    DriverDeviceReply {
        max_tso: caps::MAX_TSO_BYTES,
        tso_qp_types: RAW_ONLY,
        // The kernel takes the SPI, but does not say so.
        hash_fields: hash_fields::ALL & !hash_fields::SPI,
        hash_functions: [1, 0, 0, 0, 0, 0, 0, 0], // Toeplitz.
        longest_run: caps::LONGEST_RUN,
        mini_formats: 0b011 | if_so(caps.min_log_strides.is_some(), 0b100),
        rates: if_so(caps.rate_limit, [*rates.start(), *rates.end(), RAW_ONLY, 0]),
        multi_packet: match caps.multi_packet {
            MultiPacket::None => 0,
            MultiPacket::Legacy => 0b010,
            MultiPacket::Enhanced => 0b110,
        },
        flags: if caps.wide_completions { 0b11 } else { 0 },
        // The parser itself, then checksums and segmentation through it.
        parser: if_so(caps.software_parser, [0b111, RAW_ONLY]),
        mprq: caps.min_log_strides.map_or([0; 6], mprq),
        // VXLAN and GRE, then Geneve, then MPLS over GRE and over UDP.
        tunnels: 0b11
            | if_so(caps.flex_parser.has(FlexParser::GENEVE), 0b100)
            | if_so(caps.flex_parser.has(FlexParser::MPLS), 0b11000),
        ..DriverDeviceReply::new_zeroed()
    }
}

impl Call<'_> {
    pub fn query_device(&mut self) -> Outcome {
        // Port events, a system image GUID and flow steering.
        const COMMON: u64 = 1 << 10 | 1 << 11 | 1 << 29;
        // Checksums, keeping the FCS, and padding writes to the cache line's end.
        const ETHERNET: u64 = 1 << 26 | 1 << 34 | 1 << 36;

        require(!self.request.bytes(CORE_IN).is_empty(), ENOSPC)?;
        let caps = self.caps();
        let ethernet = self.is_ethernet();
        let flags = if ethernet { COMMON | ETHERNET } else { COMMON };
        let [major, minor, patch] = caps.firmware.map(u64::from);
        let guid = self.device().node_guid.to_be();
        let reply = DeviceReply {
            firmware: major << 32 | minor << 16 | patch,
            node_guid: guid,
            image_guid: guid,
            max_region: u64::MAX,
            page_sizes: !0xfff,
            vendor: 0x02c9,
            part: caps.pci_id.into(),
            max_qps: 1 << 18,
            max_qp_depth: caps::MAX_QUEUE_DEPTH,
            flags: flags as u32,
            max_sge: 30,
            max_cqs: MOST,
            max_cq_entries: caps::MAX_CQ_ENTRIES - 1,
            max_regions: MOST,
            max_domains: MOST,
            max_pkeys: 128,
            ports: self.device().ports.len() as u8,
            length: size_of::<DeviceReply>().min(self.request.room(CORE_OUT)) as u32,
            timestamp_mask: crate::card::clock::TIMER_MASK,
            clock_khz: caps.clock_khz,
            all_flags: flags,
            rss_qp_types: if ethernet { RAW_ONLY } else { 0 },
            max_tables: MOST,
            max_table_size: caps::MAX_TABLE_SIZE,
            max_wqs: MOST,
            // VLAN stripping, keeping the FCS, and checksums.
            raw_packet: if ethernet {
                0b111 | u32::from(caps.delay_drop) << 3
            } else {
                0
            },
            ..DeviceReply::new_zeroed()
        };
        self.request.reply(CORE_OUT, &reply);
        let mut driver = match ethernet {
            true => ethernet_abilities(caps),
            false => FromZeros::new_zeroed(),
        };
        driver.length = size_of_val(&driver).min(self.request.room(DRIVER_OUT)) as u32;
        self.request.reply(DRIVER_OUT, &driver);
        Ok(())
    }

    /// Each port has one address, the link-local one that comes from its MAC.
    pub fn query_gid(&mut self) -> Outcome {
        let number: u64 = self.request.input(0)?;
        require(self.request.input::<u64>(1)? == 0, EINVAL)?;
        let kind = u32::from(self.is_ethernet());
        let port = self.port(number)?;
        let [a, b, c, d, e, f] = self.card.ports[port].vport.mac;
        let prefix = [0xfe, 0x80, 0, 0, 0, 0, 0, 0];
        let id = [a ^ 2, b, c, 0xff, 0xfe, d, e, f];
        let rest = [
            0,
            number as u32,
            kind,
            self.card.interrupts.netdevs[&port].index,
        ];
        self.request
            .reply(3, &[&prefix, &id, rest.as_bytes()].concat()[..]);
        Ok(())
    }

    /// What `mlx5dv_query_port` tells of a port's place in the card's switch.
    pub fn query_switch_port(&mut self) -> Outcome {
        const VPORT: u64 = 1 << 0;
        const REGISTER_C0: u64 = 1 << 4;
        let (port, mut reply) = (
            self.port(self.request.input::<u32>(0x1000)?.into())?,
            [0u64; 5],
        );
        if self.device().spec.switchdev {
            (reply[0], reply[1]) = (VPORT, self.card.vport_number(port).into());
        }
        if let Some([value, mask]) = self.card.source_mark(port) {
            (reply[0], reply[4]) = (
                VPORT | REGISTER_C0,
                u64::from(mask) << 32 | u64::from(value),
            );
        }
        self.request.reply(0x1001, &reply);
        Ok(())
    }

    pub fn query_port(&mut self) -> Outcome {
        let ethernet = self.is_ethernet();
        let port = self.port(self.request.input(0)?)?;
        let port = &self.card.ports[port];
        // The MTUs of verbs are 256 to 4096, numbered from 1, and leave room for RoCE's headers.
        let mtu = port.vport.mtu.saturating_sub(96).clamp(256, 4096).ilog2() as u8 - 7;
        let reply = PortReply {
            capabilities: 1 << 16 | u32::from(ethernet) << 26,
            max_message: 1 << 30,
            gids: 1,
            pkeys: 1,
            state: if port.link_up { 4 } else { 1 },
            max_mtu: 5,
            mtu,
            width: if self.caps().megabits > 25_000 { 2 } else { 1 }, // Four lanes or one,
            speed: 32,                                                // of 25 Gb/s each.
            physical_state: if port.link_up { 5 } else { 3 },
            link_layer: if ethernet { 2 } else { 1 },
            flags: ethernet.into(),
            ..PortReply::new_zeroed()
        };
        self.request.reply(1, &reply);
        Ok(())
    }
}
