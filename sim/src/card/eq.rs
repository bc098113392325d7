//! EQs: the rings in which a card tells a kernel of events, and their arming.

use super::bus::Memory;
use super::journal::Journal;

pub(crate) const EQE_BYTES: usize = 64;
const INDEX_MASK: u32 = 0xff_ffff;

/// An event. The numbers are those that the driver knows.
#[derive(Clone, Copy)]
pub(crate) enum Eqe {
    Completion {
        cq: u32,
    },
    CqOverrun {
        cq: u32,
    },
    Port {
        up: bool,
    },
    RqLimit {
        rq: u32,
    },
    DelayDropTimeout,
    /// A bit for each slot of the command queue that is done.
    Commands {
        slots: u32,
    },
}

impl Eqe {
    fn kind(self) -> u8 {
        match self {
            Self::Completion { .. } => 0x00,
            Self::CqOverrun { .. } => 0x04,
            Self::Port { .. } => 0x09,
            Self::Commands { .. } => 0x0a,
            Self::RqLimit { .. } => 0x14,
            Self::DelayDropTimeout => 0x22,
        }
    }

    fn bytes(self) -> [u8; EQE_BYTES] {
        let mut bytes = [0; EQE_BYTES];
        bytes[1] = self.kind();
        let mut put = |at: usize, word: u32| bytes[at..at + 4].copy_from_slice(&word.to_be_bytes());
        match self {
            Self::Completion { cq } => put(56, cq),
            Self::Commands { slots } => put(32, slots),
            Self::CqOverrun { cq } => {
                put(32, cq);
                bytes[43] = 1;
            }
            Self::RqLimit { rq } => {
                put(52, 1 << 24);
                put(56, rq);
            }
            Self::DelayDropTimeout => bytes[3] = 1,
            Self::Port { up } => {
                // Port 1, and the subtype: active or down.
                put(40, 1 << 28);
                bytes[3] = if up { 4 } else { 1 };
            }
        }
        bytes
    }
}

/// How a driver asked for its EQ.
#[derive(Default)]
pub(crate) struct EqContext<M> {
    pub number: u32,
    pub function: usize,
    pub ring: M,
    pub entries: u32,
    pub uar: usize,
    /// The MSI-X vector.
    pub vector: u32,
    /// A bit for each kind of event that it takes. Completions go by their CQ instead.
    pub kinds: u64,
}

#[derive(Default)]
pub(crate) struct Eq<M> {
    pub context: EqContext<M>,
    /// Whether its interrupt is due. The front clears this.
    pub has_fired: bool,
    produced: u32,
    consumed: u32,
    is_armed: bool,
}

impl<M: Memory> Eq<M> {
    pub fn new(context: EqContext<M>) -> Self {
        Self {
            context,
            ..Self::default()
        }
    }

    pub fn takes(&self, eqe: Eqe) -> bool {
        self.context.kinds >> eqe.kind() & 1 == 1
    }

    fn backlog(&self) -> u32 {
        self.produced.wrapping_sub(self.consumed) & INDEX_MASK
    }

    pub fn post(&mut self, eqe: Eqe, journal: &mut Journal) {
        let EqContext {
            number, entries, ..
        } = self.context;
        if self.backlog() >= entries {
            return journal.breach(format!(
                "event queue {number:#x} overran its {entries} entries"
            ));
        }
        let mut bytes = eqe.bytes();
        bytes[EQE_BYTES - 1] = u8::from(self.produced & entries != 0);
        let words = std::array::from_fn(|at| u64::from_le_bytes(bytes.as_chunks().0[at]));
        let slot = (self.produced & (entries - 1)) as usize;
        self.context.ring.publish_line(slot * EQE_BYTES, words);
        self.produced = self.produced.wrapping_add(1);
        self.fire();
    }

    /// A doorbell has given the consumer index.
    pub fn hear(&mut self, consumed: u32, arms: bool) {
        self.consumed = consumed;
        self.is_armed |= arms;
        self.fire();
    }

    fn fire(&mut self) {
        if self.is_armed && self.backlog() > 0 {
            (self.is_armed, self.has_fired) = (false, true);
        }
    }
}
