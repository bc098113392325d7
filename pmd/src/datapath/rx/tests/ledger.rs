//! Buffers that check every use made of them.

use std::sync::{Arc, Mutex, MutexGuard};

use crate::datapath::*;

/// The byte after each buffer, and around a striding queue's slab.
pub(super) const GUARD: u8 = 0xee;
pub(super) const KEY: u32 = 0x1234_5678;

/// A delivered packet.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Row {
    pub(super) buffers: Vec<usize>,
    pub(super) len: u32,
    pub(super) status: u32,
    pub(super) hash: u32,
    pub(super) mark: Option<u32>,
    pub(super) timestamp: Option<u64>,
}

pub(super) struct Books {
    pub(super) free: Vec<usize>,
    /// The rows of the burst in progress.
    pub(super) rows: Vec<Option<Row>>,
    /// Whether the queue owns each buffer.
    pub(super) queued: Vec<bool>,
    memory: Vec<u8>,
}

#[derive(Clone)]
pub(super) struct Ledger {
    pub(super) shape: PoolShape,
    books: Arc<Mutex<Books>>,
}

impl Ledger {
    pub(super) fn new(count: usize, data_room: u32, uniform: bool) -> Self {
        let headroom = 16;
        let shape = PoolShape {
            headroom,
            data_room,
            count,
            uniform: uniform.then_some(Uniform {
                offset: headroom,
                lkey: KEY,
            }),
            counts_fcs: true,
            split: Default::default(),
            counts_frames: true,
        };
        let buffer = [vec![0; shape.tail_room() as usize], vec![GUARD]].concat();
        let books = Books {
            free: (0..count).collect(),
            rows: Vec::new(),
            queued: vec![false; count],
            memory: buffer.repeat(count),
        };
        let books = Arc::new(books.into());
        Self { shape, books }
    }

    pub(super) fn books(&self) -> MutexGuard<'_, Books> {
        crate::lock(&self.books)
    }

    /// The number of the buffer that holds this address.
    pub(super) fn number(&self, address: usize) -> usize {
        (address - self.books().memory.as_ptr().addr()) / self.stride()
    }

    /// Checks that nothing was written past a buffer, or copied from outside the slab.
    pub(super) fn check_guards(&self) {
        for buffer in self.books().memory.chunks(self.stride()) {
            let first = buffer.iter().position(|&byte| byte == GUARD);
            assert_eq!(first, Some(buffer.len() - 1));
        }
    }

    fn stride(&self) -> usize {
        self.shape.tail_room() as usize + 1
    }

    fn hand_over(&self, buffer: BufferPtr) -> usize {
        let number = self.number(buffer.addr());
        let owned = std::mem::take(&mut self.books().queued[number]);
        // A second panic, as the queue is dropped, would hide the failing case.
        assert!(
            owned || std::thread::panicking(),
            "buffer {number} was given up twice"
        );
        number
    }
}

// SAFETY: each buffer is lent once, and its memory lives as long as any clone.
unsafe impl RxBuffers for Ledger {
    type Burst = ();
    type Stamp = ();

    fn shape(&self) -> PoolShape {
        self.shape
    }

    fn keep_alive(&self) -> KeepAlive {
        self.books.clone()
    }

    fn take(&mut self, into: &mut [BufferPtr]) -> bool {
        let mut books = self.books();
        let Some(rest) = books.free.len().checked_sub(into.len()) else {
            return false;
        };
        for (i, number) in books.free.split_off(rest).into_iter().enumerate() {
            books.queued[number] = true;
            into[i] = books
                .memory
                .as_mut_ptr()
                .wrapping_add(number * self.stride());
        }
        true
    }

    unsafe fn give(&mut self, buffers: &[BufferPtr]) {
        for &buffer in buffers {
            let number = self.hand_over(buffer);
            self.books().free.push(number);
        }
    }

    unsafe fn locate(&mut self, buffer: BufferPtr) -> (*mut u8, u32) {
        let number = self.number(buffer.addr());
        assert!(self.books().queued[number]);
        (buffer.wrapping_add(self.shape.headroom as usize), KEY)
    }

    unsafe fn deliver(&self, (): (), row: usize, buffer: BufferPtr, frame: RxMeta<u32>) {
        let packet = Row {
            buffers: vec![self.hand_over(buffer)],
            len: frame.len,
            status: frame.status,
            hash: frame.hash,
            ..Row::default()
        };
        assert_eq!(self.books().rows[row].replace(packet), None);
    }

    #[inline(always)]
    fn stamp(&self, _: Option<u32>) {}

    unsafe fn deliver_lanes<V: Lanes>(
        &self,
        (): (),
        (): (),
        row: usize,
        buffers: &[BufferPtr],
        frames: RxMeta<V>,
        count: usize,
    ) {
        let numbers: Vec<_> = buffers[..V::WORDS]
            .iter()
            .map(|it| self.number(it.addr()))
            .collect();
        assert!(numbers.iter().all(|&number| self.books().queued[number]));
        let fields = [
            frames.len.to_array(),
            frames.status.to_array(),
            frames.hash.to_array(),
        ];
        for (i, &buffer) in buffers[..count].iter().enumerate() {
            let [len, status, hash] = fields.map(|field| field[i]);
            // SAFETY: the ledger checks the row and the buffer.
            unsafe { self.deliver((), row + i, buffer, RxMeta { len, status, hash }) };
        }
    }

    unsafe fn annotate(&self, (): (), rows: std::ops::Range<usize>, extras: Extras) {
        for packet in &mut self.books().rows[rows] {
            let packet = packet.as_mut().unwrap();
            (packet.mark, packet.timestamp) = (extras.mark, extras.timestamp);
        }
    }

    unsafe fn mark_merged(&self, _: Self::Burst, _: usize, _: u8) -> (*mut [u8], u32) {
        unreachable!("the bench merges nothing")
    }

    unsafe fn label(&self, _: Self::Burst, _: usize, _: u16) {
        unreachable!("the bench shares nothing")
    }

    unsafe fn chain(&self, (): (), row: usize, tails: &[BufferPtr]) {
        for &tail in tails {
            let number = self.hand_over(tail);
            let mut books = self.books();
            books.rows[row].as_mut().unwrap().buffers.push(number);
        }
    }
}
