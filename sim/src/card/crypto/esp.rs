//! ESP with AES-GCM (RFC 4106), as crypto offload: the host writes the headers and numbers the packets.

use std::ops::Range;

use super::{Gcm, ICV_LEN};
use crate::frame::{self, Headers, L3, L4, be16, be32, be64};

/// The SPI, the sequence number and the IV.
const HEADER_LEN: usize = 16;
/// The length of the padding, and the next header.
const TRAILER_LEN: usize = 2;
const HALFWAY: u32 = 1 << 31;

/// What decryption leaves for a later table to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syndrome {
    Decrypted = 0,
    AuthenticationFailed = 1,
    BadTrailer = 2,
}

/// What the host has said of the high half of extended sequence numbers.
#[derive(Clone, Copy)]
pub(crate) struct Epoch {
    pub high: u32,
    /// The window is in the upper half of `high`, so low numbers belong to the next.
    pub overlaps: bool,
}

pub(crate) struct Association {
    pub cipher: Gcm,
    pub salt: [u8; 4],
    /// Mixed into the IV of each sent packet.
    pub implicit_iv: u64,
    pub epoch: Option<Epoch>,
}

/// Where a whole ESP packet lies in its frame.
fn extent(frame: &[u8], outer: &Headers) -> Option<Range<usize>> {
    let extent = usize::from(outer.l4_at)..outer.ip_end(frame).filter(|_| outer.l4 == L4::Esp)?;
    (extent.len() >= HEADER_LEN + TRAILER_LEN + ICV_LEN).then_some(extent)
}

fn parts(packet: &mut [u8]) -> Option<(&mut [u8; HEADER_LEN], &mut [u8], &mut [u8; ICV_LEN])> {
    let (header, rest) = packet.split_first_chunk_mut()?;
    let (text, icv) = rest.split_last_chunk_mut()?;
    Some((header, text, icv))
}

impl Association {
    fn nonce_and_aad(&self, header: &[u8; HEADER_LEN], high: u32) -> Option<([u8; 12], Vec<u8>)> {
        let high = high.to_be_bytes();
        let high = self.epoch.map_or(&[][..], |_| &high);
        let nonce = [&self.salt, &header[8..]].concat().try_into().ok()?;
        Some((nonce, [&header[..4], high, &header[4..8]].concat()))
    }

    /// The IV's field comes with the whole sequence number. Gives nothing for what is not ESP.
    pub fn encrypt(&self, frame: &[u8], outer: &Headers) -> Option<Vec<u8>> {
        let (extent, mut frame) = (extent(frame, outer)?, frame.to_vec());
        let (header, text, icv) = parts(&mut frame[extent])?;
        let number = be64(header, 8)?;
        header[8..].copy_from_slice(&(number ^ self.implicit_iv).to_be_bytes());
        let (nonce, aad) = self.nonce_and_aad(header, (number >> 32) as u32)?;
        *icv = self.cipher.seal(nonce, &aad, text)?;
        Some(frame)
    }

    /// The frame keeps its ESP header, its trailer and its ICV.
    pub fn decrypt(&self, frame: &[u8], outer: &Headers) -> (Vec<u8>, Syndrome) {
        let (extent, mut frame) = (extent(frame, outer), frame.to_vec());
        let syndrome = extent.and_then(|it| self.open(&mut frame[it]));
        (frame, syndrome.unwrap_or(Syndrome::AuthenticationFailed))
    }

    fn open(&self, packet: &mut [u8]) -> Option<Syndrome> {
        let (header, text, icv) = parts(packet)?;
        let has_wrapped = be32(header, 4)? < HALFWAY;
        let high = |it: Epoch| it.high.wrapping_add((it.overlaps && has_wrapped).into());
        let (nonce, aad) = self.nonce_and_aad(header, self.epoch.map_or(0, high))?;
        self.cipher.open(nonce, &aad, text, *icv).then(|| {
            let room = text.len() - TRAILER_LEN;
            match usize::from(text[room]) <= room {
                true => Syndrome::Decrypted,
                false => Syndrome::BadTrailer,
            }
        })
    }
}

/// The next header in a WQE's trailer, which has padding before that and room for the ICV after.
pub(crate) fn next_header(trailer: &[u8]) -> Option<u8> {
    let (rest, _) = trailer.split_last_chunk::<ICV_LEN>()?;
    let (padding, &[length, next]) = rest.split_last_chunk()?;
    (padding.len() == usize::from(length)).then_some(next)
}

/// Completes the frame that is so many on among those of one WQE. Linux gives one trailer for segments
/// of any length, so the card must pad each by itself.
pub(crate) fn with_trailer(frame: &[u8], next_header: u8, index: u32) -> Option<Vec<u8>> {
    let outer = Some(frame::parse(frame).outer).filter(|it| it.l4 == L4::Esp)?;
    let (at, mut frame) = (usize::from(outer.l4_at), frame.to_vec());
    let (low, whole) = (be32(&frame, at + 4)?, be64(&frame, at + 8)?);
    frame[at + 4..at + 8].copy_from_slice(&low.wrapping_add(index).to_be_bytes());
    frame[at + 8..at + 16].copy_from_slice(&whole.wrapping_add(index.into()).to_be_bytes());

    let padding = (frame.len() - at + TRAILER_LEN).wrapping_neg() % 4;
    frame.extend(1..=padding as u8);
    frame.extend([padding as u8, next_header]);
    frame.extend([0; ICV_LEN]);
    let field = usize::from(outer.l3_at) + if outer.l3 == L3::Ipv4 { 2 } else { 4 };
    let length = be16(&frame, field)?.checked_add((padding + TRAILER_LEN + ICV_LEN) as u16)?;
    frame[field..field + 2].copy_from_slice(&length.to_be_bytes());
    outer.fill_l3(&mut frame);
    Some(frame)
}
