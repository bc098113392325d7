//! A function's MSI-X table.

use std::mem;

/// One for firmware's events, and one for each processor that a guest can have.
pub(super) const VECTORS: usize = 9;
/// Places in the BAR.
pub(super) const TABLE: usize = 0x2000;
pub(super) const PENDING: usize = 0x3000;
const ENTRY_BYTES: usize = 16;
const CONTROL: usize = 12;

/// An interrupt is a write to the guest's bus.
#[derive(Debug, PartialEq)]
pub(super) struct Message {
    pub address: u64,
    pub data: u32,
}

pub(super) struct Msix {
    pub table: [u8; VECTORS * ENTRY_BYTES],
    /// A bit for each vector that has been raised and not yet sent.
    pub pending: u64,
}

impl Default for Msix {
    /// Every vector is masked.
    fn default() -> Self {
        let table = std::array::from_fn(|at| u8::from(at % ENTRY_BYTES == CONTROL));
        Self { table, pending: 0 }
    }
}

impl Msix {
    pub fn raise(&mut self, vector: u32) {
        self.pending |= 1_u64.checked_shl(vector).unwrap_or(0);
    }

    /// Takes the pending vectors that are not masked.
    pub fn take_due(&mut self, messages: &mut Vec<Message>) {
        let pending = mem::take(&mut self.pending);
        let entries = self.table.as_chunks::<ENTRY_BYTES>().0.iter().enumerate();
        for (vector, entry) in entries.filter(|it| pending >> it.0 & 1 == 1) {
            let all = u128::from_le_bytes(*entry);
            let (address, data) = (all as u64, (all >> 64) as u32);
            match entry[CONTROL] & 1 {
                0 => messages.push(Message { address, data }),
                _ => self.pending |= 1 << vector,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_masked_vector_waits_and_is_then_sent_once() {
        let (mut msix, mut sent) = (Msix::default(), Vec::new());
        (msix.table[16], msix.table[24]) = (0xee, 0x21);
        msix.raise(1);
        msix.take_due(&mut sent);
        assert_eq!((sent.len(), msix.pending), (0, 0b10));
        msix.table[16 + CONTROL] = 0;
        (0..2).for_each(|_| msix.take_due(&mut sent));
        assert_eq!(
            sent,
            [Message {
                address: 0xee,
                data: 0x21
            }]
        );
    }
}
