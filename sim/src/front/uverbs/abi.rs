//! The kernel's structures, from `rdma/ib_user_verbs.h` and `rdma/mlx5-abi.h`. An array stands for
//! a run of fields that the simulator leaves alone.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The driver's own part of a command, and of its reply.
pub const DRIVER_IN: u16 = 0x1000;
pub const DRIVER_OUT: u16 = 0x1001;
/// The common part of a command that comes through `INVOKE_WRITE`, and of its reply.
pub const CORE_IN: u16 = 0;
pub const CORE_OUT: u16 = 1;
pub const RELIABLE: u32 = 2;
pub const RAW_PACKET: u32 = 8;

macro_rules! layouts {
    ($($name:ident = $size:literal { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type),* }
        const _: () = assert!(size_of::<$name>() == $size);
    )*};
}

layouts! {
    Header = 24 {
        length: u16, object: u16, method: u16, attributes: u16, reserved: u64, driver: u32,
        reserved2: u32,
    }
    Attribute = 16 { id: u16, length: u16, flags: u16, reserved: u16, data: u64 }

    ContextRequest = 32 { registers: [u32; 2], flags: u32, mask: u32, rest: u64, library: u64 }
    ContextReply = 72 {
        qp_table_size: u32, register_bytes: u32, static_registers: u32, cache_line: u32,
        max_send_wqe: u16, max_receive_wqe: u16, max_send_blocks: u32, max_receives: u32,
        max_shared_receives: u32, ports: u16, flow_actions: u16, mask: u32, length: u32,
        cqe_version: u8, driver_commands: u8, min_inline: u8, clock_info_versions: u8,
        clock_offset: u64, log_uar_bytes: u32, uars_per_page: u32, rest: [u32; 2],
    }
    DeviceReply = 304 {
        firmware: u64, node_guid: u64, image_guid: u64, max_region: u64, page_sizes: u64,
        vendor: u32, part: u32, hardware: u32, max_qps: u32, max_qp_depth: u32, flags: u32,
        max_sge: u32, max_read_sge: u32, max_cqs: u32, max_cq_entries: u32, max_regions: u32,
        max_domains: u32, rdma: [u32; 20], max_pkeys: u16, ack_delay: u8, ports: u8, reserved: u32,
        mask: u32, length: u32, on_demand: [u64; 3], timestamp_mask: u64, clock_khz: u64,
        all_flags: u64, rss_qp_types: u32, max_tables: u32, max_table_size: u32, reserved2: u32,
        max_wqs: u32, raw_packet: u32, rest: [u64; 6],
    }
    DriverDeviceReply = 104 {
        mask: u32, length: u32, max_tso: u32, tso_qp_types: u32, hash_fields: u64,
        hash_functions: [u8; 8], longest_run: u32, mini_formats: u32, rates: [u32; 4],
        multi_packet: u32, flags: u32, parser: [u32; 2], mprq: [u32; 6],
        tunnels: u32, rest: u32,
    }
    PortReply = 48 {
        capabilities: u32, max_message: u32, violations: [u32; 2], gids: u32, pkeys: u16,
        lids: [u16; 2], state: u8, max_mtu: u8, mtu: u8, subnet: [u8; 5], width: u8, speed: u8,
        physical_state: u8, link_layer: u8, flags: u8, rest: [u8; 9],
    }

    ClockInfo = 48 {
        nanoseconds: u64, cycles: u64, fraction: u64, mult: u32, shift: u32, mask: u64, period: u64,
    }

    Register = 40 { reply: u64, start: u64, length: u64, iova: u64, domain: u32, access: u32 }
    CreateCq = 32 {
        ring: u64, record: u64, entry_bytes: u32, compress: u8, mini_format: u8, flags: u16,
        uar: u16, reserved: [u16; 3],
    }
    CreateWq = 48 {
        ring: u64, record: u64, depth: u32, log_wqe_bytes: u32, user_index: u32, flags: u32,
        mask: u32, log_stride_bytes: u32, log_strides: u32, shift: u32,
    }
    ModifyWq = 24 { mask: u32, wq: u32, state: u32, current: u32, flags: u32, flags_mask: u32 }
    CreateQp = 56 {
        ring: u64, record: u64, send_blocks: u32, depth: u32, log_wqe_bytes: u32, flags: u32,
        user_index: u32, uar: u32, send_ring: u64, rest: u64,
    }
    CreateRssQp = 152 {
        fields: u64, function: u8, key_length: u8, reserved: [u8; 6], key: [u8; 128], mask: u32,
        flags: u32,
    }
    ModifyQp = 120 {
        paths: [u64; 8], qp: u32, mask: u32, keys: [u32; 6], state: u8, current: u8,
        rdma: [u8; 6], port: u8, retries: [u8; 7], rate_limit: u32, reserved: u32,
    }
    QpReply = 128 {
        paths: [u64; 8], sizes: [u32; 5], keys: [u32; 6], state: u8, current: u8, rdma: [u8; 6],
        port: u8, rest: [u8; 11],
    }
    CreateFlow = 24 {
        mask: u32, qp: u32, kind: u32, size: u16, priority: u16, specs: u8, reserved: [u8; 2],
        port: u8, flags: u32,
    }
    FlowCounters = 24 { sets: u32, reserved: u32, address: u64, count: u32, reserved2: u32 }
}
