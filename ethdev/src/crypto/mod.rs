//! The card's crypto engines: inline ESP and MACsec, and AES-XTS.
//!
//! An association is an object that a [`Port`](crate::Port) makes, and that is in the card until it
//! is dropped. It moves to the thread that uses it. Keys are negotiated elsewhere.
//!
//! ```
//! use pollux_ethdev::crypto::{EspConfig, Key};
//! use pollux_ethdev::{Burst, Port, Result, TxQueue};
//!
//! /// The port has been configured with the `IPSEC` offload.
//! fn tunnel(port: &mut Port, tx: &mut TxQueue, burst: &mut Burst, key: &Key) -> Result<()> {
//!     let config = EspConfig::tunnel(0x1001, [192, 0, 2, 1], [192, 0, 2, 2]).salt([1, 2, 3, 4]);
//!     let mut sender = port.esp_sender(&config, key)?;
//!     burst.retain_packets(|packet| sender.protect(packet).is_ok());
//!     tx.send(burst);
//!     Ok(())
//! }
//! ```

pub(crate) mod association;
mod esp;
mod ip;
mod key;
mod macsec;
mod macsec_config;
mod replay;
pub(crate) mod xts;

use std::fmt;

pub use association::AssociationId;
pub use esp::{EspConfig, EspMode, EspReceiver, EspSender};
pub use key::Key;
pub use macsec::{MacsecReceiver, MacsecSender};
pub use macsec_config::MacsecConfig;
pub use xts::{XtsDirection, XtsKey, XtsQueue};

/// The group of flow rules in which decrypted frames go on. Behind its priorities 0 to 2, the port's
/// filters and RSS apply to them as to any frame.
pub const DECRYPTED_GROUP: u32 = u32::MAX - 4;

/// Why one packet was refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Refusal {
    /// Its first segment lacks the headers that the work needs, or it has the wrong length.
    Malformed,
    /// Its buffer has no room for the headers or the trailer.
    NoRoom,
    /// With them it would be longer than the MTU allows.
    TooLong,
    /// It asks for an offload that does not go with protection, or is protected already.
    Offload,
    /// The association has used all its sequence numbers.
    Exhausted,
    /// The card did not decrypt it with this association.
    NotDecrypted,
    /// It failed authentication.
    Forged,
    /// Its sequence number has been seen, or is outside the window.
    Replayed,
    /// The queue holds all that it can.
    Full,
    /// The card could not do the work, or has gone.
    Failed,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Malformed => "the packet's headers or length do not suit the work",
            Self::NoRoom => "the buffer has no room for the protection; use a pool with more",
            Self::TooLong => "the protected frame would exceed the MTU; send less, or raise that",
            Self::Offload => "the packet asks for an offload that does not go with protection",
            Self::Exhausted => "the association has no sequence number left; negotiate a new key",
            Self::NotDecrypted => "the card did not decrypt the packet with this association",
            Self::Forged => "the packet failed authentication",
            Self::Replayed => "the packet's sequence number is old, or outside the window",
            Self::Full => "the queue is full; take what it has finished",
            Self::Failed => "the card could not do the work",
        })
    }
}

impl std::error::Error for Refusal {}
