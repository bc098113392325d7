//! A burst routine on rings in plain memory, with the test in the card's place.

use std::collections::VecDeque;

use fastrand::Rng;
use pollux_ethdev::{RxStats, Simd};

use super::ledger::{GUARD, KEY, Ledger, Row};
use crate::cq::{CqMemory, Cursor};
use crate::hw::{CqOptions, RqOptions};
use crate::prm::{MiniFormat, Striding};
use crate::report::Reporter;
use crate::rx::engine::Engine;
use crate::rx::inbox::Inbox;
use crate::rx::plan::Plan;
use crate::rx::reader::{Reader, Reading};
use crate::rx::ring::RqMemory;
use crate::rx::status::StatusRule;
use crate::rx::striding::Slab;

const DATA_ROOM: u32 = 100;
const STRIDING: Striding = Striding {
    log_stride_size: 6,
    log_strides: 4,
};
const SLAB_GUARD: usize = 4096;

/// The shape of the queue under test.
#[derive(Debug, Clone, Copy)]
pub(super) struct Shape {
    pub(super) depth: u32,
    /// The completion ring's index at the start.
    pub(super) start: u32,
    pub(super) segments: u32,
    pub(super) trim: u32,
    pub(super) wide: bool,
    pub(super) timestamps: bool,
    pub(super) striding: bool,
    pub(super) uniform: bool,
}

/// What a poll must deliver: the first buffer (unless striding), the length and the hash.
pub(super) type Expected = (Option<usize>, u32, u32);

pub(super) struct Bench {
    engine: Engine<Ledger>,
    pub(super) ledger: Ledger,
    pub(super) expected: VecDeque<Expected>,
    shape: Shape,
    cq: CqMemory,
    rq: RqMemory,
    /// The card's place in the completion ring, and in the descriptors or strides.
    produced: u32,
    taken: u32,
    _memory: [Vec<u64>; 4],
}

impl Bench {
    pub(super) fn new(shape: Shape, simd: Simd) -> Self {
        let (count, size) = match shape.striding {
            true => ((shape.depth >> STRIDING.log_strides).max(2), 32),
            false => (shape.depth, 16 * shape.segments),
        };
        let entries = count << (u32::from(shape.striding) * STRIDING.log_strides);
        let entry_size = 64 << u32::from(shape.wide);
        let slab_size = usize::from(shape.striding) * (count * STRIDING.buffer_size()) as usize;
        let mut memory = [
            (entries as usize * entry_size + 64, 0xf0),
            ((count * size) as usize, 0),
            (16, 0),
            (slab_size + 2 * SLAB_GUARD, GUARD),
        ]
        .map(|(bytes, fill)| vec![u64::from_ne_bytes([fill; 8]); bytes / 8]);
        let [cqes, descriptors, records, slab] = memory.each_mut().map(|it| it.as_mut_ptr());
        let cq = CqMemory {
            entries: cqes.cast(),
            count: entries,
            entry_size: entry_size as u32,
            record: records.cast(),
        };
        let rq = RqMemory {
            descriptors: descriptors.cast(),
            count,
            size,
            record: records.wrapping_add(1).cast(),
        };
        let slab = Slab {
            start: slab.wrapping_byte_add(SLAB_GUARD).cast(),
            key: KEY,
            striding: STRIDING,
        };
        let buffers = (shape.depth * shape.segments) as usize + 80;
        let ledger = Ledger::new(buffers, DATA_ROOM, shape.uniform);
        let plan = shape.plan(simd);
        // SAFETY: the memory has these shapes, and is dropped after the engine.
        let engine = unsafe {
            slab.start.write_bytes(1, slab_size);
            let mut cursor = Cursor::new(cq);
            cursor.advance(shape.start);
            cursor.publish();
            let inbox = Inbox {
                reader: Reader::new(cursor, plan.reading),
                fault: None,
                trim: plan.trim,
                counters: Default::default(),
                reporter: Reporter::new("bench"),
            };
            let slab = shape.striding.then_some(slab);
            let mut engine = Engine::new(&plan, inbox, rq, slab, ledger.clone());
            engine.parts().1.restart(rq);
            assert!(engine.parts().1.fill());
            engine
        };
        Self {
            engine,
            ledger,
            expected: VecDeque::new(),
            shape,
            cq,
            rq,
            produced: shape.start,
            taken: 0,
            _memory: memory,
        }
    }

    /// Completes up to `count` frames, as one run or singly. Those that are `too_long` fail.
    pub(super) fn arrive(&mut self, count: u32, run: bool, too_long: bool, random: &mut Rng) {
        let longest = match random.bool() {
            true => DATA_ROOM,
            false => self.ledger.shape.room(self.shape.segments),
        };
        let (mut cqes, tagged) = (Vec::new(), random.u8(..4) == 0);
        while cqes.len() < count as usize {
            let len = random.u32(..=longest);
            let hash = random.u32(..) * u32::from(random.u8(..20) != 0);
            let Some((head, byte_count, counter)) = self.take(len + self.shape.trim) else {
                break;
            };
            let mut cqe = [0; 64];
            random.fill(&mut cqe);
            cqe[12..16].copy_from_slice(&hash.to_be_bytes());
            cqe[16] *= u8::from(random.bool());
            cqe[44..48].copy_from_slice(&byte_count.to_be_bytes());
            cqe[60..62].copy_from_slice(&counter.to_be_bytes());
            cqe[57..60]
                .iter_mut()
                .for_each(|it| *it *= u8::from(tagged));
            (cqe[55], cqe[63]) = if too_long { (1, 0xe0) } else { (0, 0x20) };
            cqes.push(cqe);
            if !too_long {
                let len = (byte_count & 0xffff) - self.shape.trim;
                self.expected.push_back((head, len, hash));
            }
        }
        let mut slots = cqes.clone();
        let run = run && cqes.len() > 1;
        if run {
            slots[1..].iter_mut().for_each(|hole| random.fill(hole));
            for (i, cqe) in cqes.iter().enumerate() {
                let mini = [&cqe[12..16], &cqe[44..48]].concat();
                slots[(i / 8 * 8).max(1)][i % 8 * 8..][..8].copy_from_slice(&mini);
            }
            slots[0][44..48].copy_from_slice(&(cqes.len() as u32).to_be_bytes());
            slots[0][63] |= 0x0c;
        }
        for (i, mut slot) in slots.into_iter().enumerate() {
            if i == 0 || !run {
                slot[63] |= u8::from(self.produced & self.cq.count != 0);
            }
            *self.slot(self.produced) = slot;
            self.produced = self.produced.wrapping_add(1);
        }
    }

    /// Takes the room for a frame, and gives its first buffer, byte count and counter.
    fn take(&mut self, len: u32) -> Option<(Option<usize>, u32, u16)> {
        // SAFETY: the record is ours, and no burst is running.
        let posted = u32::from_be(unsafe { *self.rq.record });
        let at = self.taken;
        if self.shape.striding {
            let (first, wqe) = (at % 16, at / 16);
            let len = len.min((16 - first) * 64);
            let strides = len.div_ceil(64).max(1);
            self.taken += strides * u32::from(wqe & 0xffff != posted);
            return (self.taken != at).then_some((None, strides << 16 | len, first as u16));
        }
        if at & 0xffff == posted {
            return None;
        }
        self.taken += 1;
        let offset = (at % self.rq.count * self.rq.size) as usize;
        // SAFETY: the descriptor is in the ring.
        let [room_and_key, address] =
            unsafe { *self.rq.descriptors.add(offset).cast::<[u64; 2]>() };
        let expected = u64::from(DATA_ROOM) << 32 | u64::from(KEY);
        assert_eq!(u64::from_be(room_and_key), expected);
        let head = self.ledger.number(u64::from_be(address) as usize);
        Some((Some(head), len, at as u16))
    }

    /// The completion slot with this index.
    fn slot(&mut self, index: u32) -> &mut [u8; 64] {
        let end = (index % self.cq.count + 1) * self.cq.entry_size;
        // SAFETY: it is in the ring, and no burst is running.
        unsafe { &mut *self.cq.entries.add(end as usize - 64).cast() }
    }

    /// Changes one byte of a slot, counting back from the next that the card will write.
    pub(super) fn corrupt(&mut self, back: u32, byte: usize, flip: u8) {
        self.slot(self.produced.wrapping_sub(back))[byte] ^= flip;
    }

    /// One burst, or none once the queue has a fault. The test owns the packets' buffers.
    pub(super) fn poll(&mut self, limit: usize) -> Option<Vec<Row>> {
        if self.engine.inbox().fault.is_some() {
            return None;
        }
        self.ledger.books().rows = vec![None; limit];
        // SAFETY: the ledger has that many rows.
        let count = unsafe { self.engine.receive((), limit) };
        let rows = std::mem::take(&mut self.ledger.books().rows);
        let rows: Vec<_> = rows.into_iter().flatten().collect();
        assert_eq!(rows.len(), count);
        for row in &rows {
            assert_eq!(row.buffers.len(), 1 + self.ledger.shape.tails_for(row.len));
        }
        let index = self.engine.inbox().reader.cursor.index();
        // SAFETY: as in `take`.
        assert_eq!(u32::from_be(unsafe { *self.cq.record }), index & 0xff_ffff);
        Some(rows)
    }

    pub(super) fn pending(&self) -> u32 {
        self.engine.inbox().reader.pending()
    }

    /// Closes the queue, which must give back every buffer that it has.
    pub(super) fn finish(mut self) -> RxStats {
        let inbox = self.engine.parts().0;
        _ = inbox.reader.drain(|_| ());
        let stats = inbox.counters.read();
        drop(self.engine);
        assert!(!self.ledger.books().queued.contains(&true));
        self.ledger.check_guards();
        stats
    }
}

impl Shape {
    fn plan(self, simd: Simd) -> Plan {
        Plan {
            cq: CqOptions {
                wide_entries: self.wide,
                ..CqOptions::default()
            },
            wq: RqOptions::default(),
            segments: self.segments,
            descriptors: self.depth,
            largest_mtu: 0,
            reading: Reading {
                rule: StatusRule::new(self.uniform, !self.wide),
                format: MiniFormat::Hash,
                timestamps: self.timestamps,
            },
            trim: self.trim,
            simd,
        }
    }
}
