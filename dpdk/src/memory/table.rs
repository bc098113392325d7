//! The registered regions of one port. They may overlap.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::{Region, Registration, Terms};

/// What a region goes away with, besides its memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// The mempool at this address.
    Pool(usize),
    Nobody,
}

/// What is left of a registration. Unmapping its middle leaves two pieces, and its key stays valid
/// until the last has gone, since the card may still be reading from them.
#[derive(Clone)]
struct Piece {
    registration: Arc<Registration>,
    owner: Owner,
    terms: Terms,
    whole: bool,
}

impl Piece {
    fn region(&self, (start, end, lkey): (usize, usize, u32)) -> Region {
        Region {
            start,
            end,
            lkey,
            ends_with_pool: self.whole && self.owner != Owner::Nobody,
            terms: self.terms,
        }
    }

    fn has_lapsed(&self) -> bool {
        matches!(self.terms, Terms::While(stamp) if !stamp.is_intact())
    }
}

#[derive(Default)]
pub struct Table {
    /// By start, end and key.
    pieces: BTreeMap<(usize, usize, u32), Piece>,
}

impl Table {
    fn serving(&self, bytes: &Range<usize>) -> impl Iterator<Item = Region> {
        let earlier = self.pieces.range(..=(bytes.start, usize::MAX, u32::MAX));
        let regions = earlier.rev().map(|(&place, piece)| piece.region(place));
        regions.filter(|region| region.serves(bytes.start, bytes.len()))
    }

    /// A region whose key may be used for `bytes`.
    pub fn find(&self, bytes: &Range<usize>) -> Option<Region> {
        self.serving(bytes).next()
    }

    pub fn find_unconditional(&self, bytes: &Range<usize>) -> Option<Region> {
        self.serving(bytes).find(Region::is_unconditional)
    }

    /// How far `bytes` can grow without entering another region that is for memory at large.
    pub fn gap_around(&self, bytes: &Range<usize>) -> Range<usize> {
        let mut gap = 0..usize::MAX;
        for (&(start, end, _), piece) in &self.pieces {
            if piece.owner == Owner::Nobody && start < bytes.start {
                gap.start = gap.start.max(end.min(bytes.start));
            }
            if piece.owner == Owner::Nobody && end > bytes.end {
                gap.end = gap.end.min(start.max(bytes.end));
            }
        }
        gap
    }

    pub fn insert(
        &mut self,
        bytes: Range<usize>,
        owner: Owner,
        terms: Terms,
        key: Registration,
    ) -> Region {
        let (start, end, lkey) = (bytes.start, bytes.end, key.0);
        let piece = Piece {
            registration: Arc::new(key),
            owner,
            terms,
            whole: true,
        };
        let region = piece.region((start, end, lkey));
        self.pieces.insert((start, end, lkey), piece);
        region
    }

    /// Cuts `gone` out of every region, and returns whether it touched one. A region that spans
    /// pages goes whole, with any of them.
    pub fn remove_range(&mut self, gone: &Range<usize>) -> bool {
        let touches = |&(&(start, end, _), piece): &(&(usize, usize, u32), &Piece)| {
            let overlap = end.min(gone.end).saturating_sub(start.max(gone.start));
            match piece.terms {
                Terms::Spanning { page_size } => overlap >= page_size,
                _ => overlap > 0,
            }
        };
        let touched: Vec<_> = self.pieces.iter().filter(touches).map(|it| *it.0).collect();
        for (key, mut piece) in touched.iter().zip(self.take(&touched)) {
            if matches!(piece.terms, Terms::Spanning { .. }) {
                continue;
            }
            piece.whole = false;
            for (start, end) in [(key.0, gone.start), (gone.end, key.1)] {
                if start < end {
                    let lkey = piece.registration.0;
                    self.pieces.insert((start, end, lkey), piece.clone());
                }
            }
        }
        !touched.is_empty()
    }

    fn take(&mut self, keys: &[(usize, usize, u32)]) -> Vec<Piece> {
        let pieces = keys.iter().filter_map(|key| self.pieces.remove(key));
        pieces.collect()
    }

    pub fn remove_pool(&mut self, pool: usize) {
        let owner = Owner::Pool(pool);
        self.pieces.retain(|_, piece| piece.owner != owner);
    }

    pub fn has_lapsed(&self) -> bool {
        self.pieces.values().any(Piece::has_lapsed)
    }

    pub fn remove_lapsed(&mut self) {
        self.pieces.retain(|_, piece| !piece.has_lapsed());
    }

    pub fn remove_partial(&mut self) {
        self.pieces.retain(|_, piece| piece.whole);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns something that is shared for as long as the key is registered.
    fn add(table: &mut Table, bytes: Range<usize>, owner: Owner, lkey: u32) -> Arc<()> {
        let witness = Arc::new(());
        table.insert(bytes, owner, Terms::None, (lkey, Box::new(witness.clone())));
        witness
    }

    fn key(table: &Table, bytes: Range<usize>) -> Option<u32> {
        table.find(&bytes).map(|region| region.lkey)
    }

    #[test]
    fn regions_that_touch_are_told_apart() {
        let mut table = Table::default();
        add(&mut table, 100..200, Owner::Nobody, 1);
        add(&mut table, 200..300, Owner::Nobody, 2);
        assert_eq!(key(&table, 99..100), None);
        assert_eq!(key(&table, 199..200), Some(1));
        assert_eq!(key(&table, 200..201), Some(2));
        assert_eq!(key(&table, 199..201), None);
        assert_eq!(key(&table, 300..301), None);
        assert_eq!(table.gap_around(&(400..410)), 300..usize::MAX);
        assert_eq!(table.gap_around(&(190..210)), 190..210);
    }

    #[test]
    fn a_region_is_found_behind_one_that_lies_within_it() {
        let mut table = Table::default();
        add(&mut table, 0..1000, Owner::Nobody, 1);
        let pool = add(&mut table, 100..200, Owner::Pool(7), 2);
        assert_eq!(key(&table, 500..600), Some(1));
        table.remove_pool(7);
        assert_eq!(Arc::strong_count(&pool), 1);
        assert_eq!(key(&table, 100..200), Some(1));
    }

    #[test]
    fn a_key_lasts_until_all_its_memory_is_freed() {
        let mut table = Table::default();
        let witness = add(&mut table, 0..300, Owner::Nobody, 1);
        assert!(table.remove_range(&(100..200)));
        assert!(!table.remove_range(&(100..200)));
        assert_eq!(key(&table, 100..101), None);
        assert!(table.remove_range(&(0..100)));
        assert_eq!(key(&table, 200..300), Some(1));
        assert_eq!(Arc::strong_count(&witness), 2);
        assert!(table.remove_range(&(200..300)));
        assert_eq!(Arc::strong_count(&witness), 1);
    }
}
