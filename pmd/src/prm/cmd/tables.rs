//! Flow tables with their groups and entries, and the objects by which those edit frames.

layout! {
    /// The input of the commands that make or change a table. Those for its groups and entries
    /// name it in the same way.
    flow_table_in, 64 {
        MODIFY_FIELD_SELECT = 0x70: 16,
        TABLE_TYPE = 0x80: 8,
        TABLE_ID = 0xa8: 24,
        REFORMAT_EN = 0xc0: 1,
        DECAP_EN = 0xc1: 1,
        MISS_ACTION = 0xc4: 4,
        LEVEL = 0xc8: 8,
        LOG_SIZE = 0xd8: 8,
        MISS_ID = 0xe8: 24,
    }
}

/// In `MODIFY_FIELD_SELECT`.
pub(crate) const MODIFY_MISS: u32 = 1;

layout! {
    create_flow_group_in, 1024 {
        START_FLOW_INDEX = 0xe0: 32,
        END_FLOW_INDEX = 0x120: 32,
        MATCH_CRITERIA_ENABLE = 0x1f8: 8,
        MATCH_CRITERIA = 0x200: 4096,
    }
}

layout! {
    /// Eight bytes for each destination follow it, and then eight for each counter.
    set_fte_in, 832 {
        IGNORE_FLOW_LEVEL = 0xc0: 1,
        MODIFY_ENABLE_MASK = 0xd8: 8,
        FLOW_INDEX = 0x100: 32,
        PUSH_VLAN = 0x200: 32,
        GROUP_ID = 0x220: 32,
        FLOW_TAG = 0x248: 24,
        ACTION = 0x270: 16,
        ENCRYPT_DECRYPT_TYPE = 0x284: 4,
        DESTINATION_LIST_SIZE = 0x288: 24,
        FLOW_COUNTER_LIST_SIZE = 0x2a8: 24,
        PACKET_REFORMAT_ID = 0x2c0: 32,
        MODIFY_HEADER_ID = 0x2e0: 32,
        PUSH_VLAN_2 = 0x300: 32,
        ENCRYPT_DECRYPT_OBJ_ID = 0x320: 32,
        MATCH_VALUE = 0x400: 4096,
    }
}

/// In `MODIFY_ENABLE_MASK`: the actions, the tag, the destinations and the counters.
pub(crate) const MODIFY_WHOLE_ENTRY: u32 = 0xf;

/// The bits of an entry's `ACTION`. Those for VLAN tags are for the first and for the second.
pub(crate) mod flow_action {
    pub(crate) const ALLOW: u32 = 0x1;
    pub(crate) const DROP: u32 = 0x2;
    pub(crate) const FWD_DEST: u32 = 0x4;
    pub(crate) const COUNT: u32 = 0x8;
    pub(crate) const PACKET_REFORMAT: u32 = 0x10;
    pub(crate) const DECAP: u32 = 0x20;
    pub(crate) const MOD_HDR: u32 = 0x40;
    pub(crate) const VLAN_POP: [u32; 2] = [0x80, 0x400];
    pub(crate) const VLAN_PUSH: [u32; 2] = [0x100, 0x800];
    /// For received frames, and for sent ones.
    pub(crate) const CRYPTO: [u32; 2] = [0x1000, 0x2000];
}

/// The top byte of a destination, whose other three are its number.
pub(crate) mod destination_type {
    pub(crate) const FLOW_TABLE: u32 = 1;
    pub(crate) const TIR: u32 = 2;
}

layout! {
    /// The output of the commands that make a counter, a reformat or a list of rewrites.
    alloc_out, 16 {
        ID = 0x40: 32,
    }
}

layout! {
    /// The actions follow it.
    alloc_modify_header_in, 16 {
        TABLE_TYPE = 0x60: 8,
        NUM_OF_ACTIONS = 0x78: 8,
    }
}

layout! {
    /// To set or add, the second word is the value. A length of zero is 32.
    modify_action, 8 {
        ACTION_TYPE = 0x0: 4,
        FIELD = 0x4: 12,
        OFFSET = 0x13: 5,
        LENGTH = 0x1b: 5,
        DST_FIELD = 0x24: 12,
        DST_OFFSET = 0x33: 5,
    }
}

pub(crate) mod modify_type {
    pub(crate) const SET: u32 = 1;
    pub(crate) const ADD: u32 = 2;
    pub(crate) const COPY: u32 = 3;
}

/// What an action can name. A long field has a number for each part, its highest bits first.
pub(crate) mod modify_field {
    pub(crate) const SMAC_47_16: u32 = 0x1;
    pub(crate) const ETHERTYPE: u32 = 0x3;
    pub(crate) const DMAC_47_16: u32 = 0x4;
    pub(crate) const IP_DSCP: u32 = 0x6;
    pub(crate) const TCP_FLAGS: u32 = 0x7;
    pub(crate) const TCP_SPORT: u32 = 0x8;
    pub(crate) const TCP_DPORT: u32 = 0x9;
    pub(crate) const IP_TTL: u32 = 0xa;
    pub(crate) const UDP_SPORT: u32 = 0xb;
    pub(crate) const UDP_DPORT: u32 = 0xc;
    pub(crate) const SIPV6_127_96: u32 = 0xd;
    pub(crate) const DIPV6_127_96: u32 = 0x11;
    pub(crate) const SIPV4: u32 = 0x15;
    pub(crate) const DIPV4: u32 = 0x16;
    pub(crate) const FIRST_VID: u32 = 0x17;
    pub(crate) const IPV6_HOPLIMIT: u32 = 0x47;
    pub(crate) const METADATA_REG_A: u32 = 0x49;
    pub(crate) const METADATA_REG_B: u32 = 0x50;
    pub(crate) const METADATA_REG_C_0: u32 = 0x51;
    pub(crate) const TCP_SEQ_NUM: u32 = 0x59;
    pub(crate) const TCP_ACK_NUM: u32 = 0x5b;
    pub(crate) const IPSEC_SYNDROME: u32 = 0x5d;
}

layout! {
    /// The headers follow it, padded to a whole word.
    alloc_packet_reformat_in, 34 {
        REFORMAT_TYPE = 0xe0: 8,
        REFORMAT_DATA_SIZE = 0xf6: 10,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum ReformatType {
    L2ToL2Tunnel = 2,
    L3TunnelToL2 = 3,
    L2ToL3Tunnel = 4,
    AddMacsec = 0x11,
    DelMacsec = 0x12,
}
