//! AES-XTS (IEEE 1619), on data that stays in the host's memory.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use pollux_mempool::Packet;

use super::Refusal;

/// Which way data goes through the cipher.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum XtsDirection {
    /// To ciphertext.
    Encrypt,
    /// To plaintext.
    Decrypt,
}

/// A key in the card, for the queues of the port that made it. It stays there until it and its
/// clones are dropped, and the work that uses it has been taken.
#[derive(Clone)]
pub struct XtsKey(#[doc(hidden)] pub Arc<dyn Any + Send + Sync>);

/// What a driver's queue does. [`XtsQueue`] gives the meaning of each call.
pub trait XtsDriver: Send {
    /// Adds work.
    ///
    /// # Errors
    /// Why the unit was not taken.
    fn submit(
        &mut self,
        unit: Packet,
        key: &XtsKey,
        direction: XtsDirection,
        tweak: u128,
    ) -> Result<(), (Packet, Refusal)>;
    /// Tells the card.
    fn flush(&mut self);
    /// Takes the oldest.
    fn take(&mut self) -> Option<Result<Packet, (Packet, Refusal)>>;
}

/// Encrypts and decrypts data units in place. A unit is a [`Packet`], which may be a chain of up to 40
/// buffers, with 512, 520, 4048, 4096, 4160 or 2^20 bytes. Units come back in their order.
///
/// ```
/// use pollux_ethdev::Packet;
/// use pollux_ethdev::crypto::{Refusal, XtsDirection, XtsKey, XtsQueue};
///
/// fn encrypt(queue: &mut XtsQueue, key: &XtsKey, sector: u64, data: Packet) -> Result<Packet, Refusal> {
///     queue.submit(data, key, XtsDirection::Encrypt, sector.into()).map_err(|it| it.1)?;
///     loop {
///         if let Some(outcome) = queue.take() {
///             return outcome.map_err(|it| it.1);
///         }
///     }
/// }
/// ```
pub struct XtsQueue(pub(crate) Box<dyn XtsDriver>);

// The error gives the packet back.
#[allow(clippy::result_large_err)]
impl XtsQueue {
    /// Adds a unit. The tweak is its number, such as a sector's. The card hears of it at the next
    /// [`flush`](Self::flush) or [`take`](Self::take).
    ///
    /// # Errors
    /// With the unit, unchanged: `Full`, `Malformed` for its length or its chain, or `Failed` if the key
    /// is another port's or the card cannot be given its memory.
    pub fn submit(
        &mut self,
        unit: Packet,
        key: &XtsKey,
        direction: XtsDirection,
        tweak: u128,
    ) -> Result<(), (Packet, Refusal)> {
        self.0.submit(unit, key, direction, tweak)
    }

    /// Tells the card of what has been submitted.
    pub fn flush(&mut self) {
        self.0.flush();
    }

    /// The oldest unit, if it is finished. After `Failed` its bytes may be half done. The queue
    /// recovers by itself, and all that was in it at the failure comes back as failed.
    pub fn take(&mut self) -> Option<Result<Packet, (Packet, Refusal)>> {
        self.0.take()
    }
}

impl fmt::Debug for XtsKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("XtsKey").finish_non_exhaustive()
    }
}

impl fmt::Debug for XtsQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("XtsQueue").finish_non_exhaustive()
    }
}
