//! What an entry can do to a frame's bytes.

use std::sync::Arc;

use super::Direction;
use super::rewrite::{IPSEC_SYNDROME, MACSEC_SYNDROME, REGISTER_C0, Registers, Rewrite};
use crate::card::crypto::{Shared, esp, macsec};
use crate::frame::{self, ETHERNET_LEN, L3, MACS_LEN, Parsed, VLAN_LEN};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Edit {
    /// Leaves the Ethernet frame that a tunnel carries.
    Decap,
    /// Leaves the IP packet that a tunnel carries, behind this Ethernet header.
    DecapL3(Arc<[u8]>),
    PopVlan,
    Rewrite(Arc<[Rewrite]>),
    /// The tag's type and its TCI.
    PushVlan(u32),
    /// Puts these headers before the frame.
    Encap(Arc<[u8]>),
    /// Puts these headers in the place of the frame's Ethernet header.
    EncapL3(Arc<[u8]>),
    AddSecTag(Arc<[u8]>),
    /// Of this length.
    RemoveSecTag(usize),
    /// Encrypts a sent frame, or decrypts a received one.
    Crypto(Direction, Association),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Association {
    Esp(Shared<esp::Association>),
    Macsec(Shared<macsec::Association>),
}

/// The packet numbers that a frame uses up, once it is certain to go its way.
pub(super) type Numbers = Vec<(Shared<macsec::Association>, u32)>;

impl Edit {
    /// The card does an entry's edits in this order, however they were asked for.
    pub fn stage(&self) -> u8 {
        match self {
            Self::Decap | Self::DecapL3(_) | Self::RemoveSecTag(_) => 0,
            Self::PopVlan => 1,
            Self::Rewrite(_) => 2,
            Self::PushVlan(_) => 3,
            Self::Encap(_) | Self::EncapL3(_) | Self::AddSecTag(_) => 4,
            Self::Crypto(..) => 5,
        }
    }

    pub fn is_possible(&self, direction: Direction) -> bool {
        match self {
            Self::Rewrite(rewrites) => rewrites.iter().all(|it| it.is_possible(direction)),
            Self::Decap | Self::DecapL3(_) | Self::PopVlan | Self::RemoveSecTag(_) => {
                direction == Direction::Rx
            }
            Self::PushVlan(_) | Self::EncapL3(_) | Self::AddSecTag(_) => direction == Direction::Tx,
            Self::Crypto(own, _) => direction == *own,
            Self::Encap(_) => true,
        }
    }

    /// Gives nothing for a frame that has no tunnel to take off, or nothing to encrypt.
    pub(super) fn apply(
        &self,
        frame: &[u8],
        parsed: &Parsed,
        registers: &mut Registers,
        numbers: &mut Numbers,
    ) -> Option<Vec<u8>> {
        let (macs, rest) = frame.split_at_checked(MACS_LEN)?;
        let from = |at: u16| frame.get(usize::from(at)..);
        Some(match self {
            Self::Decap => from(parsed.inner.filter(|it| it.l2 != it.l3_at)?.l2)?.to_vec(),
            Self::DecapL3(header) => [
                header,
                from(parsed.inner.filter(|it| it.l3 != L3::None)?.l3_at)?,
            ]
            .concat(),
            Self::PopVlan if parsed.outer.vlans > 0 => [macs, &rest[VLAN_LEN..]].concat(),
            Self::PopVlan => frame.to_vec(),
            Self::Rewrite(rewrites) => {
                let mut frame = frame.to_vec();
                for rewrite in rewrites.iter() {
                    rewrite.apply(&mut frame, &parsed.outer, registers);
                }
                frame
            }
            Self::PushVlan(tag) => [macs, &tag.to_be_bytes(), rest].concat(),
            Self::Encap(headers) => frame::encapsulate(headers, frame),
            Self::EncapL3(headers) => frame::encapsulate(headers, from(parsed.outer.l3_at)?),
            Self::AddSecTag(tag) => macsec::add_tag(frame, tag)?,
            Self::RemoveSecTag(length) => macsec::remove_tag(frame, *length)?,
            Self::Crypto(Direction::Tx, Association::Esp(it)) => {
                it.lock().encrypt(frame, &parsed.outer)?
            }
            Self::Crypto(Direction::Rx, Association::Esp(it)) => {
                let (frame, syndrome) = it.lock().decrypt(frame, &parsed.outer);
                registers[IPSEC_SYNDROME] = syndrome as u32;
                frame
            }
            Self::Crypto(direction, Association::Macsec(shared)) => {
                let association = shared.lock();
                let outcome = match direction {
                    Direction::Tx => association.encrypt(frame)?,
                    Direction::Rx => association.decrypt(frame)?,
                };
                registers[MACSEC_SYNDROME] = (!outcome.is_authentic).into();
                registers[REGISTER_C0 + association.verdict_register] =
                    outcome.number.is_none().into();
                let number = outcome.number.filter(|_| outcome.is_authentic);
                numbers.extend(number.map(|it| (shared.clone(), it)));
                outcome.frame
            }
        })
        .filter(|frame| frame.len() >= ETHERNET_LEN)
    }
}
