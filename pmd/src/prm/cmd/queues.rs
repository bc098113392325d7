//! CQs, RQs and SQs, and what they name.

layout! {
    create_cq_in, 272 {
        CONTEXT = 0x80: 512,
        CQ_UMEM_ID = 0x2c0: 32,
        CQ_UMEM_VALID = 0x2e0: 1,
    }
}

layout! {
    cqc, 64 {
        DBR_UMEM_VALID = 0x6: 1,
        CQE_SZ = 0x8: 3,
        CC = 0xb: 1,
        OI = 0xe: 1,
        CQE_COMP_EN = 0x11: 1,
        MINI_CQE_RES_FORMAT = 0x12: 2,
        CQE_COMP_LAYOUT = 0x1e: 2,
        DBR_UMEM_ID = 0x20: 32,
        MINI_CQE_RES_FORMAT_EXT = 0x5c: 2,
        LOG_CQ_SIZE = 0x63: 5,
        UAR_PAGE = 0x68: 24,
        C_EQN = 0xa0: 32,
        LOG_PAGE_SIZE = 0xc3: 5,
        DBR_ADDR = 0x1c0: 64,
    }
}

/// The values of `CQE_SZ`.
pub(crate) mod cqe_sz {
    pub(crate) const NARROW: u32 = 0;
    pub(crate) const WIDE: u32 = 1;
    pub(crate) const WIDE_AND_PADDED: u32 = 2;
}

layout! {
    rqc, 240 {
        DELAY_DROP_EN = 0x1: 1,
        SCATTER_FCS = 0x2: 1,
        VSD = 0x3: 1,
        MEM_RQ_TYPE = 0x4: 4,
        FLUSH_IN_ERROR_EN = 0xd: 1,
        TS_FORMAT = 0x1a: 2,
        USER_INDEX = 0x28: 24,
        CQN = 0x48: 24,
        COUNTER_SET_ID = 0x60: 8,
        RMPN = 0x88: 24,
        HAIRPIN_PEER_SQ = 0xa8: 24,
        HAIRPIN_PEER_VHCA = 0xd0: 16,
        WQ = 0x180: 1536,
    }
}

layout! {
    /// Its state and its ring are where an RQ has them.
    rmpc, 240 {
        BASIC_CYCLIC_RCV_WQE = 0x20: 1,
    }
}

layout! {
    sqc, 240 {
        CD_MASTER = 0x1: 1,
        FLUSH_IN_ERROR_EN = 0x3: 1,
        ALLOW_MULTI_PKT_SEND_WQE = 0x4: 1,
        MIN_WQE_INLINE_MODE = 0x5: 3,
        ALLOW_SWP = 0xd: 1,
        NON_WIRE = 0xf: 1,
        STATIC_SQ_WQ = 0x10: 1,
        TS_FORMAT = 0x1a: 2,
        CQN = 0x48: 24,
        HAIRPIN_PEER_RQ = 0x68: 24,
        HAIRPIN_PEER_VHCA = 0x90: 16,
        PACKET_PACING_RATE_LIMIT_INDEX = 0xf0: 16,
        TIS_LST_SZ = 0x100: 16,
        TIS_NUM_0 = 0x168: 24,
        WQ = 0x180: 1536,
    }
}

/// In `rqc` and `sqc` alike.
pub(crate) const WQ_STATE: super::Field = super::Field {
    offset: 0x8,
    width: 4,
};

pub(crate) const WQ_HAIRPIN: super::Field = super::Field {
    offset: 0xe,
    width: 1,
};

/// The states of an RQ or an SQ, but for ERR, which only the card chooses.
pub(crate) mod state {
    pub(crate) const RST: u32 = 0;
    pub(crate) const RDY: u32 = 1;
}

/// The values of `TS_FORMAT`.
pub(crate) mod ts_format {
    pub(crate) const FREE_RUNNING: u32 = 0;
    pub(crate) const REAL_TIME: u32 = 2;
}

/// MODIFY_RQ's bit for `LWM`, the number of WQEs below which the card raises one event.
pub(crate) const MODIFY_LWM: u32 = 1 << 0;
/// MODIFY_RQ's bit for `VSD`, which *disables* the stripping of VLAN tags.
pub(crate) const MODIFY_VSD: u32 = 1 << 1;
/// MODIFY_SQ's bit for `PACKET_PACING_RATE_LIMIT_INDEX`.
pub(crate) const MODIFY_RATE_LIMIT: u32 = 1 << 0;

layout! {
    /// The ring of an RQ or an SQ.
    wq, 192 {
        WQ_TYPE = 0x0: 4,
        END_PADDING_MODE = 0x5: 2,
        CD_SLAVE = 0x7: 1,
        LWM = 0x30: 16,
        PD = 0x48: 24,
        UAR_PAGE = 0x68: 24,
        DBR_ADDR = 0x80: 64,
        LOG_WQ_STRIDE = 0x10c: 4,
        LOG_WQ_PG_SZ = 0x113: 5,
        LOG_WQ_SZ = 0x11b: 5,
        DBR_UMEM_VALID = 0x120: 1,
        WQ_UMEM_VALID = 0x121: 1,
        LOG_HAIRPIN_NUM_PACKETS = 0x123: 5,
        LOG_HAIRPIN_DATA_SZ = 0x12b: 5,
        LOG_WQE_NUM_OF_STRIDES = 0x134: 4,
        LOG_WQE_STRIDE_SIZE = 0x13d: 3,
        DBR_UMEM_ID = 0x140: 32,
        WQ_UMEM_ID = 0x160: 32,
    }
}

/// The values of `WQ_TYPE`.
pub(crate) mod wq_type {
    pub(crate) const CYCLIC: u32 = 1;
    pub(crate) const CYCLIC_STRIDING: u32 = 3;
}

/// What a zero means in `LOG_WQE_NUM_OF_STRIDES`, which is signed.
pub(crate) const BASE_LOG_STRIDES: u32 = 9;
/// What a zero means in `LOG_WQE_STRIDE_SIZE`.
pub(crate) const BASE_LOG_STRIDE_SIZE: u32 = 6;
/// The card's own page, which is a UAR's size and what a zero means in a page size.
pub(crate) const ADAPTER_PAGE: usize = 4096;

layout! {
    tisc, 160 {
        TRANSPORT_DOMAIN = 0x128: 24,
    }
}

layout! {
    /// A rate for SQs, in kilobits a second, or with a mode of 1 in WQEs.
    rate_limit_context, 48 {
        RATE_LIMIT = 0x0: 32,
        RATE_MODE = 0x4c: 4,
    }
}

/// The bytes of a `rate_limit_context`.
pub(crate) const RATE_LIMIT_CONTEXT_SIZE: usize = 48;

layout! {
    query_q_counter_in, 32 {
        COUNTER_SET_ID = 0xf8: 8,
    }
}

layout! {
    query_q_counter_out, 256 {
        OUT_OF_BUFFER = 0x180: 32,
    }
}

/// The events that a queue can be subscribed to.
pub(crate) mod event {
    pub(crate) const COMPLETION: u16 = 0x00;
    pub(crate) const CQ_ERROR: u16 = 0x04;
    pub(crate) const WQ_CATASTROPHIC_ERROR: u16 = 0x05;
    pub(crate) const RQ_LIMIT: u16 = 0x14;
}
