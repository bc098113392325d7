//! The settings of a MACsec association.

use crate::{Error, Result};

/// One secure association of a MACsec channel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct MacsecConfig {
    /// The sender's channel: its MAC address in the high 48 bits, and then its port.
    pub sci: u64,
    /// The association number, from 0 to 3.
    pub number: u8,
    /// Whether the data is encrypted, and not only authenticated.
    pub encrypt: bool,
    /// Whether sent frames carry the SCI. Without it they say that they come from an end station,
    /// so the SCI is their source address and port 1. Both kinds are received.
    pub send_sci: bool,
    /// The first packet number to send, or the next to expect.
    pub first_packet: u32,
    /// How far behind a received number may be: 32, 64, 128 or 256. Without one, replays pass.
    pub replay_window: Option<u16>,
}

impl MacsecConfig {
    /// Encrypts, sends the SCI, starts at packet 1, and has a window of 32.
    pub fn new(sci: u64, number: u8) -> Self {
        Self {
            sci,
            number,
            encrypt: true,
            send_sci: true,
            first_packet: 1,
            replay_window: Some(32),
        }
    }

    /// Chooses whether the data is encrypted.
    pub fn encrypt(self, encrypt: bool) -> Self {
        Self { encrypt, ..self }
    }

    /// Chooses whether sent frames carry the SCI.
    pub fn send_sci(self, send_sci: bool) -> Self {
        Self { send_sci, ..self }
    }

    /// Sets the first packet number.
    pub fn first_packet(self, first_packet: u32) -> Self {
        Self {
            first_packet,
            ..self
        }
    }

    /// Sets the window against replays.
    pub fn replay_window(self, replay_window: Option<u16>) -> Self {
        Self {
            replay_window,
            ..self
        }
    }

    /// The bytes of a sent frame's SecTAG.
    #[doc(hidden)]
    pub fn tag_len(&self) -> usize {
        if self.send_sci { 16 } else { 8 }
    }

    /// Whether a frame that lacks the SCI can be of this channel.
    #[doc(hidden)]
    pub fn is_of_end_station(&self) -> bool {
        self.sci as u16 == 1
    }

    pub(crate) fn check(&self) -> Result<()> {
        Err(Error::invalid(match self.replay_window {
            _ if self.number > 3 => "an association's number is from 0 to 3",
            _ if self.first_packet == 0 => "packet numbers start at 1",
            _ if !self.send_sci && !self.is_of_end_station() => {
                "only a channel with port 1 can leave out its SCI"
            }
            None | Some(32 | 64 | 128 | 256) => return Ok(()),
            Some(_) => "the window against replays holds 32, 64, 128 or 256 numbers",
        }))
    }
}
