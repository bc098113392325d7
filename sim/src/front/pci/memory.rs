//! The guest's memory, which QEMU shares as files.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use crate::card::bus::Memory;
use crate::front::pinned::Mapping;

const INSIDE: &str = "the card stays inside lent memory";

/// Part of a mapping, or with none a hole in the bus, which reads as ones and takes no writes.
#[derive(Clone)]
struct Piece {
    /// Where it lies in its [`GuestMemory`].
    place: Range<usize>,
    mapping: Option<Arc<Mapping>>,
    offset: usize,
}

/// Pieces that follow each other, from offset 0.
#[derive(Clone, Default)]
pub(crate) struct GuestMemory(Vec<Piece>);

/// Where a part of a file lies on the guest's bus.
pub(super) struct Region {
    pub address: usize,
    pub length: usize,
    pub file: File,
    pub offset: i64,
}

impl GuestMemory {
    /// The whole bus, up to the end of the last region.
    pub(super) fn map(mut regions: Vec<Region>) -> io::Result<Self> {
        regions.sort_by_key(|it| it.address);
        let mut bus = Self::default();
        for region in regions {
            let hole = region.address.checked_sub(bus.len());
            bus.push(None, 0, hole.ok_or(io::ErrorKind::InvalidData)?);
            let mapping = Mapping::new(Some((&region.file, region.offset)), region.length)?;
            bus.push(Some(Arc::new(mapping)), 0, region.length);
        }
        Ok(bus)
    }

    /// Memory of the card's own, which the guest cannot see.
    pub(super) fn private(length: usize) -> Option<Self> {
        let mut memory = Self::default();
        memory.push(Some(Arc::new(Mapping::new(None, length).ok()?)), 0, length);
        Some(memory)
    }

    fn push(&mut self, mapping: Option<Arc<Mapping>>, offset: usize, length: usize) {
        let place = self.len()..self.len() + length;
        self.0.extend((length > 0).then_some(Piece {
            place,
            mapping,
            offset,
        }));
    }

    /// These ranges, joined in order; or nothing if one of them is not all memory.
    pub(super) fn select(&self, ranges: &[Range<u64>]) -> Option<Self> {
        let mut selected = Self::default();
        for range in ranges {
            let (start, end) = (range.start.try_into().ok()?, range.end.try_into().ok()?);
            for (piece, offset, part) in
                self.parts(start..Some(end).filter(|&it| it <= self.len())?)
            {
                selected.push(Some(piece.mapping.clone()?), offset, part.len());
            }
        }
        Some(selected)
    }

    pub(super) fn at(&self, address: u64, length: usize) -> Option<Self> {
        self.select(std::slice::from_ref(
            &(address..address.checked_add(length as u64)?),
        ))
    }

    /// Each piece that `range` touches, with the offset in its mapping and the part of the range.
    fn parts(&self, range: Range<usize>) -> impl Iterator<Item = (&Piece, usize, Range<usize>)> {
        assert!(range.end <= self.len(), "{INSIDE}");
        let first = self.0.partition_point(|it| it.place.end <= range.start);
        self.0[first..].iter().map_while(move |piece| {
            let (start, end) = (
                piece.place.start.max(range.start),
                piece.place.end.min(range.end),
            );
            let offset = piece.offset + (start - piece.place.start);
            (start < end).then(|| (piece, offset, start - range.start..end - range.start))
        })
    }

    /// Where a word lies. Rings and records have no holes, and no word spans two of their pieces.
    fn word(&self, offset: usize) -> (&Mapping, usize) {
        let first = self.parts(offset..offset + 1).next();
        first
            .and_then(|it| Some((it.0.mapping.as_deref()?, it.1)))
            .expect(INSIDE)
    }
}

impl Memory for GuestMemory {
    fn len(&self) -> usize {
        self.0.last().map_or(0, |piece| piece.place.end)
    }

    fn read<const N: usize>(&self, offset: usize) -> [u8; N] {
        let mut bytes = Vec::with_capacity(N);
        self.append(offset, N, &mut bytes);
        *bytes.first_chunk().expect(INSIDE)
    }

    fn append(&self, offset: usize, length: usize, bytes: &mut Vec<u8>) {
        for (piece, offset, part) in self.parts(offset..offset + length) {
            match &piece.mapping {
                Some(mapping) => mapping.append(offset, part.len(), bytes),
                None => bytes.resize(bytes.len() + part.len(), 0xff),
            }
        }
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        for (piece, offset, part) in self.parts(offset..offset + bytes.len()) {
            if let Some(mapping) = &piece.mapping {
                mapping.write(offset, &bytes[part]);
            }
        }
    }

    fn load_be32(&self, offset: usize) -> u32 {
        let (mapping, offset) = self.word(offset);
        mapping.load_be32(offset)
    }

    fn publish_line(&self, offset: usize, words: [u64; 8]) {
        let (mapping, offset) = self.word(offset);
        mapping.publish_line(offset, words);
    }

    fn register(&self, offset: usize) -> &AtomicU64 {
        let (mapping, offset) = self.word(offset);
        mapping.register(offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two pages of one file, with a hole of a page between them.
    fn bus() -> GuestMemory {
        let file = tempfile::tempfile().unwrap();
        file.set_len(0x2000).unwrap();
        let region = |address, offset| Region {
            address,
            length: 0x1000,
            file: file.try_clone().unwrap(),
            offset,
        };
        GuestMemory::map(vec![region(0x2000, 0x1000), region(0, 0)]).unwrap()
    }

    #[test]
    fn scattered_pages_read_and_write_as_one_run() {
        let bus = bus();
        let joined = bus.select(&[0x2ffe..0x3000, 0x10..0x14]).unwrap();
        joined.write(1, &[1, 2, 3]);
        assert_eq!((bus.read(0x2ffe), bus.read(0x10)), ([0, 1], [2, 3, 0]));
        assert_eq!((joined.len(), joined.read(0)), (6, [0, 1, 2, 3, 0, 0]));
    }

    #[test]
    fn a_hole_cannot_be_lent_and_reads_as_ones() {
        let bus = bus();
        assert!(bus.at(0xfff, 2).is_none() && bus.at(0x2fff, 2).is_none());
        assert!(bus.at(u64::MAX, 2).is_none());
        bus.write(0xfff, &[7, 7]);
        assert_eq!(bus.read(0xfff), [7, 0xff]);
    }
}
