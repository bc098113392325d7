//! A send WQE in words, for error reports.

use std::fmt;

use zerocopy::{transmute, transmute_ref};

use crate::prm::{self, CtrlSeg, DS_SIZE, DataSeg, EthSeg, HEADER_DS, MAX_DS, Opcode};

pub(super) struct Dump<'a>(pub(super) &'a [u8; MAX_DS * DS_SIZE]);

impl fmt::Display for Dump<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let segments: &[[u8; DS_SIZE]; MAX_DS] = transmute_ref!(self.0);
        let (control, eth): (CtrlSeg, EthSeg) = (transmute!(segments[0]), transmute!(segments[1]));
        let doorbell = u64::from_be(control.doorbell);
        let names = [
            (Opcode::Nop, "no operation"),
            (Opcode::Send, "send"),
            (Opcode::Lso, "TCP segmentation"),
            (Opcode::Mpw, "multi-packet send"),
            (Opcode::Empw, "enhanced multi-packet send"),
        ];
        let known = names
            .iter()
            .find(|it| it.0 as u64 == doorbell >> 32 & 0xff00_00ff);
        let (name, ds) = (
            known.map_or("unknown operation", |it| it.1),
            doorbell as usize & 0x3f,
        );
        let (index, sqn) = ((doorbell >> 40) as u16, doorbell as u32 >> 8);
        write!(
            f,
            "descriptor {index} of queue {sqn:#x}: {name}, {ds} units"
        )?;
        if ds < HEADER_DS {
            return Ok(());
        }
        let flags = [
            ("parser offsets", u32::from_be(eth.swp_offsets)),
            ("checksum flags", eth.cs_flags.into()),
            ("parser flags", eth.swp_flags.into()),
            ("metadata", u32::from_be(eth.metadata)),
        ];
        for (name, value) in flags.into_iter().filter(|it| it.1 != 0) {
            write!(f, ", {name} {value:#x}")?;
        }
        let mut inline_len = u16::from_be(eth.inline_len);
        if inline_len & EthSeg::INSERT_VLAN != 0 {
            write!(f, ", VLAN tag {:#x}", u16::from_be(eth.inline_start))?;
            inline_len = 0;
        }
        let sizes = [
            ("segment size", u16::from_be(eth.mss)),
            ("inline header", inline_len),
        ];
        for (name, bytes) in sizes.into_iter().filter(|it| it.1 != 0) {
            write!(f, ", {name} {bytes}")?;
        }
        let mut next = prm::inline_header_ds(inline_len.into());
        while next < ds.min(MAX_DS) {
            let data: DataSeg = transmute!(segments[next]);
            let len = u32::from_be(data.byte_count);
            if len & DataSeg::INLINE == 0 {
                let (address, lkey) = (u64::from_be(data.address), u32::from_be(data.lkey));
                write!(f, "; {len} bytes at {address:#x}, key {lkey:#x}")?;
                next += 1;
            } else {
                write!(f, "; {} bytes inline", len & !DataSeg::INLINE)?;
                next += prm::inline_packet_ds(len & !DataSeg::INLINE);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wqe_is_spelled_out() {
        let mut bytes = [0; MAX_DS * DS_SIZE];
        bytes[..8].copy_from_slice(&[0, 0, 7, 0x29, 0, 1, 0x2c, 5]);
        bytes[20] = 0xc0;
        bytes[32..36].copy_from_slice(&[0x80, 0, 0, 20]);
        bytes[64..80].copy_from_slice(&[0, 0, 0, 60, 0, 0, 0xab, 0xcd, 0, 0, 0, 0, 0, 0, 0x10, 0]);
        assert_eq!(
            Dump(&bytes).to_string(),
            "descriptor 7 of queue 0x12c: enhanced multi-packet send, 5 units, checksum flags 0xc0; \
             20 bytes inline; 60 bytes at 0x1000, key 0xabcd"
        );
        bytes[28..32].copy_from_slice(&[0x80, 0, 0x20, 5]);
        assert!(
            Dump(&bytes)
                .to_string()
                .contains("0xc0, VLAN tag 0x2005; 20 bytes inline")
        );
    }
}
