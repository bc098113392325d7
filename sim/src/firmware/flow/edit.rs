//! The objects by which entries edit frames: lists of modify-header actions, and reformats.

use std::sync::Arc;

use super::table::direction_of;
use crate::card::caps::Caps;
use crate::card::crypto::macsec;
use crate::card::steering::{Bits, Direction, Edit, Rewrite};
use crate::firmware::Status::{BadInputLength, BadOperation, BadParameter};
use crate::firmware::commands::commands;
use crate::firmware::field::fields;
use crate::firmware::{Command, Host, Kind, Verdict};
use crate::frame::{ETHERNET_LEN, VLAN_LEN};

commands! {
    pub(in crate::firmware) fn find;
    ALLOC_PACKET_REFORMAT_CONTEXT = 0x93d, alloc_packet_reformat_context, REFORMAT_DATA;
    DEALLOC_PACKET_REFORMAT_CONTEXT = 0x93e, dealloc_packet_reformat_context, 16;
    ALLOC_MODIFY_HEADER_CONTEXT = 0x940, alloc_modify_header_context, 16;
    DEALLOC_MODIFY_HEADER_CONTEXT = 0x941, dealloc_modify_header_context, 16;
}

pub(crate) const MOST_REWRITES: usize = 16;
pub(crate) const LONGEST_ENCAP: usize = 128;
/// Where a reformat's bytes begin.
const REFORMAT_DATA: usize = 34;

fields! { NUMBER = 0x40:32, TABLE_TYPE = 0x60:8, ACTIONS = 0x78:8 }
fields! { at 0xe0; REFORMAT_TYPE = 0x0:8, REFORMAT_BYTES = 0x16:10 }
// Of one modify-header action.
fields! {
    OPERATION = 0x0:4, FIELD = 0x4:12, OFFSET = 0x13:5, LENGTH = 0x1b:5, DATA = 0x20:32,
    TARGET_FIELD = 0x24:12, TARGET_OFFSET = 0x33:5,
}

fn is_offered(caps: Caps) -> Verdict {
    BadOperation.unless(caps.edits_frames, "this card cannot edit frames")
}

fn rewrite(action: &[u8; 8]) -> Verdict<Rewrite> {
    let bits = |field: u32, offset| Bits {
        field: field as u16,
        offset,
        // Zero stands for 32.
        length: (LENGTH.get(action) + 31) % 32 + 1,
    };
    let (first, data) = (
        bits(FIELD.get(action), OFFSET.get(action)),
        DATA.get(action),
    );
    match OPERATION.get(action) {
        1 => Ok(Rewrite::Set(first, data)),
        2 => Ok(Rewrite::Add(first.field, data)),
        3 => Ok(Rewrite::Copy {
            from: first,
            to: bits(TARGET_FIELD.get(action), TARGET_OFFSET.get(action)),
        }),
        _ => Err(BadParameter.because("an action neither sets, adds nor copies")),
    }
}

/// Reads a list of modify-header actions.
pub(crate) fn modify_header(caps: Caps, direction: Direction, list: &[[u8; 8]]) -> Verdict<Edit> {
    is_offered(caps)?;
    let fits = (1..=MOST_REWRITES).contains(&list.len());
    BadParameter.unless(fits, "it has no actions, or too many")?;
    let edit = Edit::Rewrite(list.iter().map(rewrite).collect::<Verdict<_>>()?);
    let reason = "an action names bits that this type of table cannot change so";
    BadParameter.unless(edit.is_possible(direction), reason)?;
    Ok(edit)
}

/// The numbers are Linux's `MLX5_REFORMAT_TYPE_*`.
pub(crate) fn reformat(caps: Caps, kind: u32, headers: &[u8]) -> Verdict<Edit> {
    is_offered(caps)?;
    match kind {
        0x11 | 0x12 if !caps.macsec || !macsec::TAG_LENS.contains(&headers.len()) => {
            return Err(BadParameter.because("this card has no such SecTAG"));
        }
        0x11 => return Ok(Edit::AddSecTag(Arc::from(headers))),
        0x12 => return Ok(Edit::RemoveSecTag(headers.len())),
        _ => {}
    }
    let fits = (ETHERNET_LEN..=LONGEST_ENCAP).contains(&headers.len());
    BadParameter.unless(fits, "its headers are too short or too long")?;
    let is_ethernet = [ETHERNET_LEN, ETHERNET_LEN + VLAN_LEN].contains(&headers.len());
    match kind {
        0..=2 => Ok(Edit::Encap(Arc::from(headers))),
        3 if is_ethernet => Ok(Edit::DecapL3(Arc::from(headers))),
        3 => Err(BadParameter.because("it needs an Ethernet header, with one tag at most")),
        4 => Ok(Edit::EncapL3(Arc::from(headers))),
        _ => Err(BadParameter.because("this card has no such reformat")),
    }
}

impl<H: Host> Command<'_, H> {
    /// As [`need`](Self::need), for either kind of object.
    pub(super) fn need_edit(&mut self, kind: Kind, number: u32) -> Verdict<Edit> {
        let index = self.need(kind, number)?;
        Ok(self.firmware().flows.edits[index].clone())
    }

    fn add_edit(&mut self, kind: Kind, edit: Edit) -> Verdict {
        let id = self.vacant(kind)?;
        let index = self.firmware().flows.edits.insert(edit);
        self.add(id, index, 0);
        Ok(())
    }

    fn remove_edit(&mut self, kind: Kind) -> Verdict {
        let index = self.remove((kind, self.get(NUMBER)))?.index;
        self.firmware().flows.edits.remove(index);
        Ok(())
    }

    fn alloc_modify_header_context(&mut self) -> Verdict {
        let list = self.input[16..].as_chunks().0;
        let list = list.get(..self.get(ACTIONS) as usize);
        let list = list.ok_or(BadInputLength.because("its actions are cut short"))?;
        let edit = modify_header(self.caps(), direction_of(self.get(TABLE_TYPE))?, list)?;
        self.add_edit(Kind::ModifyHeader, edit)
    }

    fn dealloc_modify_header_context(&mut self) -> Verdict {
        self.remove_edit(Kind::ModifyHeader)
    }

    fn alloc_packet_reformat_context(&mut self) -> Verdict {
        let headers = self.input[REFORMAT_DATA..].get(..self.get(REFORMAT_BYTES) as usize);
        let headers = headers.ok_or(BadInputLength.because("its headers are cut short"))?;
        let edit = reformat(self.caps(), self.get(REFORMAT_TYPE), headers)?;
        self.add_edit(Kind::Reformat, edit)
    }

    fn dealloc_packet_reformat_context(&mut self) -> Verdict {
        self.remove_edit(Kind::Reformat)
    }
}
