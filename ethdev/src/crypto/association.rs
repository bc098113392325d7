//! What ESP and MACsec have in common, and what a driver is told of an association.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pollux_mempool::{Packet, RxInfo, TxFlags, TxOffload};

use super::{Key, MacsecConfig};
use crate::flow::Header;
use crate::{Error, ErrorKind, Result};

/// Tells a process's associations apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AssociationId(u32);

impl AssociationId {
    /// The association that the card tried on a packet, whether or not that passed.
    #[inline]
    pub fn of(info: RxInfo) -> Option<Self> {
        let word = info.metadata().filter(|it| it & verdict::PRESENT != 0)?;
        Some(Self(word & Self::MASK))
    }
}

#[doc(hidden)]
impl AssociationId {
    pub const MASK: u32 = (1 << 20) - 1;
    /// For the associations that their patterns alone tell apart.
    pub const BY_PATTERN: Self = Self(1);

    #[inline]
    pub fn to_bits(self) -> u32 {
        self.0
    }
}

/// What a received packet's metadata holds above its association's id.
pub mod verdict {
    /// An engine has had the packet.
    pub const PRESENT: u32 = 1 << 31;
    /// Seven bits that are zero if it is authentic.
    pub const FAILURE: u32 = 0x7f << 24;
}

/// Holds an id. Ids come round again only after all others, so a packet that has waited cannot take
/// its association's successor for its own.
#[derive(Debug)]
pub struct IdLease(AssociationId);

/// The last that was given out, and those that are held.
fn leases() -> MutexGuard<'static, (u32, BTreeSet<u32>)> {
    static LEASES: Mutex<(u32, BTreeSet<u32>)> = Mutex::new((1, BTreeSet::new()));
    LEASES.lock().unwrap_or_else(PoisonError::into_inner)
}

impl IdLease {
    /// Takes the next that is free.
    ///
    /// # Errors
    /// `Exhausted` if every id is in use.
    pub fn new() -> Result<Self> {
        let (last, held) = &mut *leases();
        let mut ids = (*last + 1..=AssociationId::MASK).chain(2..=*last);
        let words = "a process has at most a million associations; drop some";
        *last = (ids.find(|&it| held.insert(it))).ok_or(Error::new(ErrorKind::Exhausted, words))?;
        Ok(Self(AssociationId(*last)))
    }

    /// The id.
    #[inline]
    pub fn id(&self) -> AssociationId {
        self.0
    }
}

impl Drop for IdLease {
    fn drop(&mut self) {
        leases().1.remove(&self.0.0);
    }
}

/// What an association does to frames.
#[derive(Debug, Clone, Copy)]
pub enum Transform {
    /// ESP with AES-GCM. The frames have their headers and their numbers.
    Esp {
        /// The SPI.
        spi: u32,
        /// The first bytes of the nonce.
        salt: [u8; 4],
        /// With extended sequence numbers, where they start.
        epoch: Option<Epoch>,
    },
    /// MACsec.
    Macsec(MacsecConfig),
}

/// What the card needs to tell the high half of a received sequence number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Epoch {
    /// That of the oldest number in the window.
    pub high: u32,
    /// Whether that number is in the upper half of its 2^32, so that low ones belong to the next.
    pub overlaps: bool,
}

/// An association, for the driver to add.
#[derive(Debug)]
pub struct Association<'a> {
    /// What sent packets ask for it by, and what received ones report.
    pub id: AssociationId,
    /// Whether it is for sent frames.
    pub egress: bool,
    /// What it does.
    pub transform: Transform,
    /// The headers that its frames must have besides.
    pub pattern: &'a [Header],
    /// Among associations that could have one frame, the lowest has it.
    pub priority: u8,
    /// Of a length that the cipher takes.
    pub key: &'a Key,
}

/// An association in the card. Dropping it takes its frames away, and its last holder takes it out.
pub trait AssociationDriver: Send + Sync {
    /// Moves on one that receives extended sequence numbers.
    ///
    /// # Errors
    /// The card's refusal.
    fn set_epoch(&self, epoch: Epoch) -> Result<()>;
    /// Another holder of its key, numbers and window in the card. It has the frames of `association`,
    /// which is valid and differs from the first only in its pattern and priority, or else has none.
    ///
    /// # Errors
    /// The card's refusal, or `InvalidInput` if another has those frames.
    fn share(&self, association: Option<&Association>) -> Result<Box<dyn AssociationDriver>>;
    /// The longest frame that the port sends at present.
    fn longest_frame(&self) -> usize;
}

/// Has the card drop a packet that could not be protected, should it be sent even so.
#[cold]
pub(super) fn condemn(packet: &mut Packet) {
    packet.set_tx_offload(TxOffload::new().with(TxFlags::PROTECT));
}
