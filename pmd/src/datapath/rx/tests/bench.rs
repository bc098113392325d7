//! A burst routine on rings in plain memory, with the test in the card's place.

use std::collections::VecDeque;
use std::sync::Arc;

use fastrand::Rng;
use pollux_ethdev::driver::RxCounters;
use pollux_ethdev::{RxStats, Simd};
use pollux_mempool::DmaMemory;
use pollux_mempool::driver::SharedRef;

use super::ledger::{GUARD, KEY, Ledger, Row};
use crate::datapath::rx::{Reading, Receiver, RxSettings, Slab, SlabShape, StatusRule};
use crate::datapath::{Datapath, Isa, Local, Quiet, Reporter, Rows, SlabMemory};
use crate::memory::{Rings, Site, Window};
use crate::prm::{CqLayout, MiniFormat, Striding};

const DATA_ROOM: u32 = 100;
const STRIDING: Striding = Striding {
    log_stride_size: 6,
    log_strides: 4,
};

/// The shape of the queue under test.
#[derive(Debug, Clone, Copy)]
pub(super) struct QueueShape {
    pub(super) depth: u32,
    /// The completion ring's index at the start.
    pub(super) start: u32,
    pub(super) segments: u32,
    pub(super) trim: u32,
    pub(super) wide: bool,
    pub(super) timestamps: bool,
    pub(super) striding: bool,
    pub(super) uniform: bool,
    pub(super) format: MiniFormat,
    pub(super) layout: CqLayout,
}

/// What a poll must deliver: the first buffer (unless striding), the length, the hash (if every
/// format in use has it) and the mark.
pub(super) type Expected = (Option<usize>, u32, Option<u32>, Option<u32>);

pub(super) struct Bench {
    receiver: Receiver<Ledger>,
    pub(super) ledger: Ledger,
    pub(super) expected: VecDeque<Expected>,
    counters: SharedRef<RxCounters>,
    shape: QueueShape,
    rings: Rings,
    /// The card's place in the CQ, and in the WQEs or strides.
    produced: u32,
    taken: u32,
    quiet: Quiet,
    _site: Site,
}

impl Bench {
    pub(super) fn new(shape: QueueShape, simd: Simd) -> Self {
        let (count, size) = match shape.striding {
            true => ((shape.depth >> STRIDING.log_strides).max(2), 32),
            false => (shape.depth, 16 * shape.segments),
        };
        let entries = count << (u32::from(shape.striding) * STRIDING.log_strides);
        // SAFETY: the site is dropped after the receiver, and no card writes a buffer.
        let (mut site, quiet) = unsafe { (Site::new(Arc::default(), None), Quiet::new()) };
        let rings = Rings::in_memory(
            &mut site,
            (entries, 64 << u32::from(shape.wide)),
            (count, size),
        );
        let slab = shape.striding.then(|| {
            let used = (count * STRIDING.buffer_size()) as usize;
            let memory = Arc::new(DmaMemory::new(used + 4096, None).unwrap());
            // SAFETY: the memory is new, and is this long.
            unsafe { memory.start().add(used).write_bytes(GUARD, 4096) };
            Slab {
                memory: SlabMemory {
                    start: memory.start().expose_provenance().get(),
                    owner: memory,
                },
                lkey: KEY,
                shape: SlabShape::copying(STRIDING),
            }
        });
        let settings = RxSettings {
            reading: Reading {
                rule: StatusRule::new(shape.uniform, !shape.wide),
                trim: shape.trim,
                format: shape.format,
                layout: shape.layout,
                log_stride_size: shape.striding.then_some(STRIDING.log_stride_size as u8),
                timestamps: shape.timestamps,
                real_time: false,
                metadata: false,
                lro: false,
            },
            segments: shape.segments,
            isa: Isa::widest(Some(simd)),
            slab,
            shared: false,
        };
        let ledger = Ledger::new(
            (shape.depth * shape.segments) as usize + 80,
            DATA_ROOM,
            shape.uniform,
        );
        let counters = SharedRef::<RxCounters>::default();
        let local = Local {
            counters: counters.clone(),
            buffers: ledger.clone(),
            rings,
            reporter: Reporter::new("bench"),
        };
        let mut receiver = Receiver::new(&mut site, &settings, local).unwrap();
        receiver.start_at(shape.start);
        assert!(receiver.acquire());
        assert_eq!(rings.wq.record.read(), 0, "a queue in reset was posted to");
        receiver.restart(quiet);
        Self {
            receiver,
            ledger,
            expected: VecDeque::new(),
            counters,
            shape,
            rings,
            produced: shape.start,
            taken: 0,
            quiet,
            _site: site,
        }
    }

    /// Completes up to `count` frames, as one run or singly. Those that are `too_long` fail.
    pub(super) fn arrive(&mut self, count: u32, run: bool, too_long: bool, random: &mut Rng) {
        let longest = match random.bool() {
            true => DATA_ROOM,
            false => self.ledger.shape.room(self.shape.segments),
        };
        let (mut cqes, tagged) = (Vec::new(), random.u8(..4) == 0);
        let (format, mut tag) = (self.shape.format, None);
        while cqes.len() < count as usize {
            let len = random.u32(u32::from(format == MiniFormat::FlowTag)..=longest);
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
            tag = tag.filter(|_| run && format != MiniFormat::FlowTag);
            let tag = *tag.get_or_insert(random.u32(..0xff_ffff) * u32::from(tagged));
            cqe[57..60].copy_from_slice(&tag.to_be_bytes()[1..]);
            (cqe[55], cqe[63]) = if too_long { (1, 0xe0) } else { (0, 0x20) };
            cqes.push(cqe);
            if !too_long {
                let len = (byte_count & 0xffff) - self.shape.trim;
                let hash = (format == MiniFormat::Hash).then_some(hash);
                (self.expected).push_back((head, len, hash, tag.checked_sub(1)));
            }
        }
        let (mut slots, run) = (cqes.clone(), run && cqes.len() > 1);
        if run {
            slots[1..].iter_mut().for_each(|hole| random.fill(hole));
            self.compress(&cqes, &mut slots);
        }
        for (i, mut slot) in slots.into_iter().enumerate() {
            let lap = self.produced / self.rings.cq.entries;
            match self.shape.layout {
                CqLayout::Enhanced => slot[62] = lap as u8,
                CqLayout::Basic if i == 0 || !run => slot[63] |= lap as u8 & 1,
                CqLayout::Basic => {}
            }
            self.slot(self.produced).write(0, slot);
            self.produced = self.produced.wrapping_add(1);
        }
    }

    /// Lays a run out in its slots, of which the first has the title.
    fn compress(&self, cqes: &[[u8; 64]], slots: &mut [[u8; 64]]) {
        let mini = |cqe: &[u8; 64]| {
            let bytes = match self.shape.format {
                MiniFormat::Hash => [12, 13, 14, 15, 44, 45, 46, 47],
                MiniFormat::Checksum => [20, 21, 0, 1, 44, 45, 46, 47],
                MiniFormat::StrideIndex => [20, 21, 60, 61, 44, 45, 46, 47],
                MiniFormat::FlowTag => [58, 59, 60, 61, 57, 45, 46, 47],
                MiniFormat::Headers => [0, 29, 60, 61, 44, 45, 46, 47],
            };
            bytes.map(|at| cqe[at])
        };
        let minis: Vec<_> = cqes.iter().map(mini).collect();
        if self.shape.layout == CqLayout::Enhanced {
            for (block, slots) in minis[1..].chunks(7).zip(slots[1..].chunks_mut(7)) {
                slots[0][..8 * block.len()].copy_from_slice(block.as_flattened());
                slots[0][63] = (block.len() as u8 - 1) << 4 | 0x0c;
            }
            return;
        }
        for (number, array) in minis.chunks(8).enumerate() {
            slots[(8 * number).max(1)][..8 * array.len()].copy_from_slice(array.as_flattened());
        }
        slots[0][44..48].copy_from_slice(&(cqes.len() as u32).to_be_bytes());
        slots[0][63] |= 0x0c;
    }

    /// Takes the room for a frame, and gives its first buffer, byte count and counter.
    fn take(&mut self, len: u32) -> Option<(Option<usize>, u32, u16)> {
        let (posted, at) = (self.rings.wq.record.read(), self.taken);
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
        let wqe = self.rings.wq.at((at * self.rings.wq.entry_size) as usize);
        let [room_and_key, address]: [u64; 2] = wqe.read(0);
        let expected = u64::from(DATA_ROOM) << 32 | u64::from(KEY);
        assert_eq!(u64::from_be(room_and_key), expected);
        let head = self.ledger.number(u64::from_be(address) as usize);
        Some((Some(head), len, at as u16))
    }

    /// The CQE with this index.
    fn slot(&self, index: u32) -> Window {
        let cq = self.rings.cq;
        cq.at((index as usize + 1) * cq.entry_size as usize - 64)
    }

    /// Changes one byte of a slot, counting back from the next that the card will write.
    pub(super) fn corrupt(&mut self, back: u32, byte: usize, flip: u8) {
        let slot = self.slot(self.produced.wrapping_sub(back));
        slot.write(byte, slot.read::<u8>(byte) ^ flip);
    }

    /// One burst, or none once the queue has a fault. The test owns the packets' buffers.
    pub(super) fn poll(&mut self, limit: usize) -> Option<Vec<Row>> {
        self.ledger.books().rows = vec![None; limit];
        // SAFETY: the ledger has that many rows.
        let mut free = unsafe { Rows::new((), 0..limit) };
        self.receiver.burst(&mut free).then_some(())?;
        let rows = std::mem::take(&mut self.ledger.books().rows);
        let rows: Vec<_> = rows.into_iter().flatten().collect();
        assert_eq!(rows.len(), limit - free.left());
        for row in &rows {
            assert_eq!(row.buffers.len(), 1 + self.ledger.shape.tails_for(row.len));
        }
        let index = self
            .counters
            .position
            .load(std::sync::atomic::Ordering::Relaxed) as u32;
        assert_eq!(self.rings.cq.record.read(), index & 0xff_ffff);
        Some(rows)
    }

    pub(super) fn pending(&self) -> usize {
        self.receiver.watcher()()
    }

    /// Closes the queue, which must give back every buffer that it has.
    pub(super) fn finish(mut self) -> RxStats {
        self.receiver.drain(self.quiet);
        assert_eq!(self.rings.wq.record.read(), 0);
        self.receiver.release(self.quiet);
        assert!(!self.ledger.books().queued.contains(&true));
        self.ledger.check_guards();
        self.counters.read()
    }
}
