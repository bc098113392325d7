//! MACsec with GCM-AES (IEEE 802.1AE). The card adds and takes off the SecTAG, and numbers the frames.

use std::collections::BTreeSet;

use super::{Gcm, ICV_LEN};
use crate::frame::{MACS_LEN, be16, be32};

pub(crate) const ETHERTYPE: u16 = 0x88e5;
/// The lengths of a SecTAG, without an SCI and with one.
pub(crate) const TAG_LENS: [usize; 2] = [8, 16];

const TCI: usize = 14;
const HAS_SCI: u8 = 1 << 5;
const SHORT_LENGTH: usize = 15;
const PACKET_NUMBER: usize = 16;
/// Less data than this has its length in the tag.
const SHORT: usize = 48;

/// What an association's ASO context does with packet numbers.
pub(crate) enum Numbering {
    Ignored,
    /// The next to send. Zero means that they have run out.
    Counted(u32),
    Checked {
        window: u32,
        /// One more than the highest so far.
        next: u64,
        seen: BTreeSet<u32>,
    },
}

pub(crate) struct Association {
    pub cipher: Gcm,
    pub sci: [u8; 8],
    pub is_confidential: bool,
    pub numbering: Numbering,
    /// The register C that gets the ASO context's verdict.
    pub verdict_register: usize,
}

pub(crate) struct Outcome {
    pub frame: Vec<u8>,
    pub is_authentic: bool,
    /// Its number, unless the ASO context objects to that.
    pub number: Option<u32>,
}

/// Leaves room for the ICV.
pub(crate) fn add_tag(frame: &[u8], tag: &[u8]) -> Option<Vec<u8>> {
    let (macs, data) = frame.split_at_checked(MACS_LEN)?;
    Some([macs, tag, data, &[0; ICV_LEN]].concat())
}

/// Takes off the ICV too.
pub(crate) fn remove_tag(frame: &[u8], length: usize) -> Option<Vec<u8>> {
    let end = data_end(frame, MACS_LEN + length)?;
    Some([&frame[..MACS_LEN], &frame[MACS_LEN + length..end]].concat())
}

fn data_start(frame: &[u8]) -> Option<usize> {
    let tci = frame
        .get(TCI)
        .filter(|_| be16(frame, MACS_LEN) == Some(ETHERTYPE))?;
    Some(MACS_LEN + TAG_LENS[usize::from(tci & HAS_SCI != 0)])
}

/// A short frame may have been padded after its ICV.
fn data_end(frame: &[u8], start: usize) -> Option<usize> {
    let room = frame.len().checked_sub(start + ICV_LEN)?;
    match usize::from(frame[SHORT_LENGTH] & 0x3f) {
        0 => Some(start + room),
        short => (short <= room).then_some(start + short),
    }
}

impl Association {
    fn nonce(&self, number: u32) -> Option<[u8; 12]> {
        [&self.sci[..], &number.to_be_bytes()]
            .concat()
            .try_into()
            .ok()
    }

    /// What is only authenticated, what is encrypted too, and the ICV.
    fn parts<'a>(
        &self,
        frame: &'a mut [u8],
    ) -> Option<(&'a [u8], &'a mut [u8], &'a mut [u8; ICV_LEN])> {
        let start = data_start(frame)?;
        let end = data_end(frame, start)?;
        let (covered, rest) = frame.split_at_mut(end);
        let (aad, text) = covered.split_at_mut(if self.is_confidential { start } else { end });
        Some((aad, text, rest.first_chunk_mut()?))
    }

    /// With no number left, the frame stays as it is, for a later table to drop.
    pub fn encrypt(&self, frame: &[u8]) -> Option<Outcome> {
        let length = frame.len().checked_sub(data_start(frame)? + ICV_LEN)?;
        let mut outcome = Outcome {
            frame: frame.to_vec(),
            is_authentic: true,
            number: None,
        };
        if let Numbering::Counted(number @ 1..) = self.numbering {
            let frame = &mut outcome.frame;
            frame[SHORT_LENGTH] = if length < SHORT { length as u8 } else { 0 };
            frame[PACKET_NUMBER..PACKET_NUMBER + 4].copy_from_slice(&number.to_be_bytes());
            let (aad, text, icv) = self.parts(frame)?;
            *icv = self.cipher.seal(self.nonce(number)?, aad, text)?;
            outcome.number = Some(number);
        }
        Some(outcome)
    }

    pub fn decrypt(&self, frame: &[u8]) -> Option<Outcome> {
        let (number, mut frame) = (be32(frame, PACKET_NUMBER)?, frame.to_vec());
        let nonce = self.nonce(number)?;
        let is_authentic = (self.parts(&mut frame))
            .is_some_and(|(aad, text, icv)| self.cipher.open(nonce, aad, text, *icv));
        let is_fresh = match &self.numbering {
            Numbering::Checked { window, next, seen } => {
                u64::from(number) + u64::from(*window) >= *next && !seen.contains(&number)
            }
            _ => true,
        };
        Some(Outcome {
            frame,
            is_authentic,
            number: is_fresh.then_some(number),
        })
    }

    /// An authentic frame with this number has passed.
    pub fn advance(&mut self, number: u32) {
        match &mut self.numbering {
            Numbering::Ignored => {}
            Numbering::Counted(next) => *next = number.wrapping_add(1),
            Numbering::Checked { window, next, seen } => {
                *next = (*next).max(u64::from(number) + 1);
                seen.insert(number);
                seen.retain(|&it| u64::from(it) + u64::from(*window) >= *next);
            }
        }
    }
}
