//! A send descriptor in words, for error reports.

use std::fmt;

use super::descriptor::{self, INLINE, INLINE_LEN, Operation, UNIT};

/// Shows the bytes of a descriptor, which are at least one block.
pub(super) struct Words<'a>(pub(super) &'a [u8]);

impl Words<'_> {
    fn number(&self, at: usize, size: usize) -> u64 {
        self.0
            .iter()
            .skip(at)
            .take(size)
            .fold(0, |value, &byte| value << 8 | u64::from(byte))
    }
}

impl fmt::Display for Words<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = [
            (Operation::Nothing, "no operation"),
            (Operation::Send, "send"),
            (Operation::Segment, "TCP segmentation"),
            (Operation::LegacyMulti, "multi-packet send"),
            (Operation::EnhancedMulti, "enhanced multi-packet send"),
        ];
        let (operation, units) = (
            self.number(0, 4) & 0xff00_00ff,
            self.number(7, 1) as usize & 0x3f,
        );
        let name = names
            .iter()
            .find(|(known, _)| *known as u64 == operation)
            .map_or("unknown operation", |it| it.1);
        write!(
            f,
            "descriptor {} of queue {:#x}: {name}, {units} units",
            self.number(1, 2),
            self.number(4, 3)
        )?;
        if units < descriptor::HEADER_UNITS {
            return Ok(());
        }
        let fields = [
            ("parser offsets", 16, 4),
            ("checksum flags", 20, 1),
            ("parser flags", 21, 1),
            ("metadata", 24, 4),
        ];
        for (name, at, size) in fields
            .into_iter()
            .filter(|&(_, at, size)| self.number(at, size) != 0)
        {
            write!(f, ", {name} {:#x}", self.number(at, size))?;
        }
        for (name, at) in [("segment size", 22), ("inline header", INLINE_LEN)] {
            match self.number(at, 2) {
                0 => {}
                bytes => write!(f, ", {name} {bytes}")?,
            }
        }
        let mut unit = descriptor::header_units(self.number(INLINE_LEN, 2) as usize);
        while unit < units {
            let at = unit * UNIT;
            let len = self.number(at, 4) as u32;
            if len & INLINE == 0 {
                write!(
                    f,
                    "; {len} bytes at {:#x}, key {:#x}",
                    self.number(at + 8, 8),
                    self.number(at + 4, 4)
                )?;
                unit += 1;
            } else {
                write!(f, "; {} bytes inline", len & !INLINE)?;
                unit += descriptor::packet_units(len & !INLINE);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_descriptor_is_spelled_out() {
        let mut bytes = [0; 80];
        bytes[..8].copy_from_slice(&[0, 0, 7, 0x29, 0, 1, 0x2c, 5]);
        bytes[20] = 0xc0;
        bytes[32..36].copy_from_slice(&[0x80, 0, 0, 20]);
        bytes[64..].copy_from_slice(&[0, 0, 0, 60, 0, 0, 0xab, 0xcd, 0, 0, 0, 0, 0, 0, 0x10, 0]);
        assert_eq!(
            Words(&bytes).to_string(),
            "descriptor 7 of queue 0x12c: enhanced multi-packet send, 5 units, checksum flags 0xc0; \
             20 bytes inline; 60 bytes at 0x1000, key 0xabcd"
        );
    }
}
