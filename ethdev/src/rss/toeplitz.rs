//! The Toeplitz hash: each set bit of the input adds the 32 bits of the key that start there.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};
use std::{array, fmt};

/// Two IPv6 addresses and two ports.
const LONGEST_INPUT: usize = 36;
/// As much of a key as that reaches.
const KEY_BYTES: usize = LONGEST_INPUT + 4;

/// A key, in some form.
pub(super) trait Key {
    /// What `bytes` add to the hash at offset `at` of the input, which is then moved past them.
    fn hash<const N: usize>(&self, at: &mut usize, bytes: [u8; N]) -> u32;
}

impl Key for [u8] {
    fn hash<const N: usize>(&self, at: &mut usize, bytes: [u8; N]) -> u32 {
        let key_byte = |index: usize| u64::from(self.get(index).copied().unwrap_or(0));
        let mut hash = 0;
        for byte in bytes {
            let window = (*at..*at + 5).fold(0, |window, at| window << 8 | key_byte(at));
            for bit in (0..8).filter(|bit| byte & (0x80 >> bit) != 0) {
                hash ^= (window >> (8 - bit)) as u32;
            }
            *at += 1;
        }
        hash
    }
}

/// What each value of each input byte adds.
pub(super) struct Table {
    key: [u8; KEY_BYTES],
    terms: [[u32; 256]; LONGEST_INPUT],
}

impl Key for Table {
    #[inline(always)]
    fn hash<const N: usize>(&self, at: &mut usize, bytes: [u8; N]) -> u32 {
        let terms = &self.terms[*at..*at + N];
        *at += N;
        (0..N).fold(0, |hash, n| hash ^ terms[n][usize::from(bytes[n])])
    }
}

/// A key's table, made at its first use. It is no part of the value that holds it.
#[derive(Clone, Default)]
pub(super) struct LazyTable(OnceLock<Arc<Table>>);

impl LazyTable {
    /// There is none for a short key, or one that was changed in place after its first use.
    #[inline(always)]
    pub(super) fn of(&self, key: &[u8]) -> Option<&Table> {
        let key: &[u8; KEY_BYTES] = key.first_chunk()?;
        let table = self.0.get_or_init(|| {
            let term = |mut at, byte: usize| Key::hash(&key[..], &mut at, [byte as u8]);
            let terms = array::from_fn(|at| array::from_fn(|byte| term(at, byte)));
            Arc::new(Table { key: *key, terms })
        });
        (table.key == *key).then_some(table)
    }
}

impl PartialEq for LazyTable {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for LazyTable {}

impl Hash for LazyTable {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl fmt::Debug for LazyTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, SocketAddr};

    use proptest::prelude::*;

    use crate::rss::{FlowTuple, Rss, RssTypes};

    proptest! {
        #[test]
        fn a_key_changed_in_place_hashes_bit_by_bit_as_its_table_would(
            key in prop::collection::vec(any::<u8>(), 40),
            ends in any::<[(IpAddr, u16); 2]>(),
            only in 0..16_u32,
        ) {
            let flow = FlowTuple::udp(SocketAddr::from(ends[0]), SocketAddr::from(ends[1]));
            let rss = Rss::new().types(RssTypes::UDP | RssTypes::from_bits_retain(only << 16));
            let mut changed = rss.clone().key([0; 40]);
            prop_assert_eq!(changed.hash(&flow), Some(0));
            changed.key.clone_from(&key);
            let fresh = rss.key(key);
            prop_assert_eq!(changed.hash(&flow), fresh.hash(&flow));
            prop_assert_eq!(changed, fresh);
        }
    }
}
