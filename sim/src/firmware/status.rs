//! How firmware refuses a command.

/// The status byte of a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    BadOperation = 0x02,
    BadParameter = 0x03,
    BadSystemState = 0x04,
    BadResource = 0x05,
    LimitExceeded = 0x08,
    BadResourceState = 0x09,
    NoResources = 0x0f,
    BadInputLength = 0x50,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason} (status {:#x}, syndrome {:#x})", *status as u8, self.syndrome())]
pub(crate) struct Refusal {
    pub status: Status,
    pub reason: &'static str,
}

pub(crate) type Verdict<T = ()> = Result<T, Refusal>;

impl Status {
    pub fn because(self, reason: &'static str) -> Refusal {
        let status = self;
        Refusal { status, reason }
    }

    /// Refuses with this status unless all is well.
    pub fn unless(self, is_well: bool, reason: &'static str) -> Verdict {
        is_well.then_some(()).ok_or(self.because(reason))
    }
}

impl Refusal {
    /// As on a card, it tells one check from another and has no other meaning.
    pub fn syndrome(&self) -> u32 {
        crc32fast::hash(self.reason.as_bytes()) & 0xff_ffff
    }
}
