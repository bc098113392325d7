//! The general objects of the crypto engines, and the QP and the memory keys of AES-XTS.

layout! {
    /// The input of the commands for general objects.
    general_obj_in, 272 {
        OBJ_TYPE = 0x30: 16,
        OBJ_ID = 0x40: 32,
        OBJECT = 0x80: 2048,
    }
}

/// Each is also a bit of the card's `GENERAL_OBJ_TYPES`.
pub(crate) mod obj_type {
    pub(crate) const DEK: u32 = 0xc;
    pub(crate) const IPSEC: u32 = 0x13;
    pub(crate) const MACSEC: u32 = 0x27;
}

layout! {
    /// A data encryption key. `KEY_SIZE` is 1 for AES-256.
    dek, 256 {
        KEY_SIZE = 0x54: 4,
        KEY_PURPOSE = 0x5c: 4,
        PD = 0x68: 24,
        KEY = 0x200: 1024,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyPurpose {
    Ipsec = 2,
    Xts = 3,
    Macsec = 4,
}

layout! {
    ipsec_obj, 64 {
        MODIFY_FIELD_SELECT = 0x0: 64,
        ESN_EN = 0x42: 1,
        ESN_OVERLAP = 0x43: 1,
        ESN_MSB = 0x60: 32,
        DEKN = 0x88: 24,
        SALT = 0xa0: 32,
    }
}

/// In `MODIFY_FIELD_SELECT`.
pub(crate) const MODIFY_ESN_OVERLAP_AND_MSB: u32 = 0b11;

layout! {
    /// From `ASO_VALID` on it is the context that numbers packets. `WINDOW_SIZE` is log2 of 32s.
    macsec_obj, 128 {
        CONFIDENTIALITY_EN = 0x40: 1,
        ASO_RETURN_REG = 0x4c: 4,
        DEKN = 0x88: 24,
        SCI_HIGH = 0xc0: 32,
        SCI_LOW = 0xe0: 32,
        ASO_ACCESS_PD = 0x108: 24,
        ASO_VALID = 0x200: 1,
        MODE = 0x202: 2,
        WINDOW_SIZE = 0x204: 2,
        MODE_PARAMETER = 0x2e0: 32,
    }
}

pub(crate) mod aso_mode {
    pub(crate) const REPLAY_PROTECTION: u32 = 1;
    pub(crate) const INC_SN: u32 = 2;
}

/// The register C that is not zero if a packet's number was refused. It is the first of a pair.
pub(crate) const ASO_VERDICT_REGISTER: u8 = 4;

layout! {
    /// The input of the commands that make a QP or change its state.
    qp_in, 272 {
        QPC = 0xc0: 1856,
        WQ_UMEM_ID = 0x840: 32,
        WQ_UMEM_VALID = 0x860: 1,
    }
}

layout! {
    /// Its transport is zero for a reliable connection. Three fields are of its primary path.
    qpc, 232 {
        PM_STATE = 0x13: 2,
        PD = 0x28: 24,
        MTU = 0x40: 3,
        LOG_MSG_MAX = 0x43: 5,
        LOG_SQ_SIZE = 0x51: 4,
        TS_FORMAT = 0x58: 2,
        UAR_PAGE = 0x68: 24,
        LOG_PAGE_SIZE = 0xa3: 5,
        REMOTE_QPN = 0xa8: 24,
        FORCE_LOOPBACK = 0xc0: 1,
        ACK_TIMEOUT = 0x100: 5,
        VHCA_PORT_NUM = 0x1e8: 8,
        RETRY_COUNT = 0x38d: 3,
        RNR_RETRY = 0x390: 3,
        CQN_SND = 0x3e8: 24,
        RRE = 0x490: 1,
        RWE = 0x491: 1,
        DBR_ADDR = 0x500: 64,
        RQ_TYPE = 0x565: 3,
        DBR_UMEM_VALID = 0x683: 1,
        DBR_UMEM_ID = 0x720: 32,
    }
}

pub(crate) const PM_MIGRATED: u32 = 3;
pub(crate) const ZERO_LEN_RQ: u32 = 3;

layout! {
    /// The list of buffers follows it. `ACCESS` has remote and local reads and writes.
    create_mkey_in, 272 {
        UMR_EN = 0x90: 1,
        ACCESS = 0x92: 4,
        ACCESS_MODE = 0x96: 2,
        QPN = 0xa0: 24,
        BSF_EN = 0xe1: 1,
        PD = 0xe8: 24,
        BSF_OCTWORD_SIZE = 0x180: 32,
        TRANSLATIONS_OCTWORD_SIZE = 0x220: 32,
        CRYPTO_EN = 0x263: 2,
        TRANSLATIONS_OCTWORD_ACTUAL_SIZE = 0x300: 32,
    }
}

/// A list of other keys' buffers.
pub(crate) const ACCESS_MODE_KLM: u32 = 2;
