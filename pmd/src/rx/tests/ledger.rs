//! Buffers that check every use made of them.

use std::sync::{Arc, Mutex, MutexGuard};

use crate::buffers::{Arrival, Extras, Handle, KeepAlive, RxBuffers, Shape, Uniform};
use crate::simd::Lanes;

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
    pub(super) shape: Shape,
    books: Arc<Mutex<Books>>,
}

impl Ledger {
    pub(super) fn new(count: usize, data_room: u32, uniform: bool) -> Self {
        let headroom = 16;
        let shape = Shape {
            headroom,
            data_room,
            count,
            uniform: uniform.then_some(Uniform {
                offset: headroom,
                key: KEY,
            }),
            counts_fcs: true,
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

    fn hand_over(&self, buffer: Handle) -> usize {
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

    fn shape(&self) -> Shape {
        self.shape
    }

    fn keep_alive(&self) -> KeepAlive {
        self.books.clone()
    }

    unsafe fn take(&mut self, into: *mut Handle, count: usize) -> bool {
        let mut books = self.books();
        let Some(rest) = books.free.len().checked_sub(count) else {
            return false;
        };
        for (i, number) in books.free.split_off(rest).into_iter().enumerate() {
            books.queued[number] = true;
            // SAFETY: the caller's promise, and the buffer is in the memory.
            unsafe { *into.add(i) = books.memory.as_mut_ptr().add(number * self.stride()) };
        }
        true
    }

    unsafe fn give(&mut self, buffers: &[Handle]) {
        for &buffer in buffers {
            let number = self.hand_over(buffer);
            self.books().free.push(number);
        }
    }

    unsafe fn locate(&mut self, buffer: Handle) -> (*mut u8, u32) {
        let number = self.number(buffer.addr());
        assert!(self.books().queued[number]);
        (buffer.wrapping_add(self.shape.headroom as usize), KEY)
    }

    unsafe fn deliver(&self, (): (), row: usize, buffer: Handle, frame: Arrival<u32>) {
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
    unsafe fn deliver_lanes<V: Lanes>(
        &self,
        (): (),
        row: usize,
        buffers: *const Handle,
        frames: Arrival<V>,
    ) {
        let mut fields = [[0u32; 16]; 3];
        // SAFETY: the caller's promise; no vector has more than 16 words.
        unsafe {
            frames.len.store(fields[0].as_mut_ptr().cast());
            frames.status.store(fields[1].as_mut_ptr().cast());
            frames.hash.store(fields[2].as_mut_ptr().cast());
            for i in 0..V::WORDS {
                let [len, status, hash] = fields.map(|field| field[i]);
                self.deliver((), row + i, *buffers.add(i), Arrival { len, status, hash });
            }
        }
    }

    unsafe fn annotate(&self, (): (), row: usize, extras: Extras) {
        let mut books = self.books();
        let packet = books.rows[row].as_mut().unwrap();
        (packet.mark, packet.timestamp) = (extras.mark, extras.timestamp);
    }

    unsafe fn chain(&self, (): (), row: usize, tails: &[Handle]) {
        for &tail in tails {
            let number = self.hand_over(tail);
            let mut books = self.books();
            books.rows[row].as_mut().unwrap().buffers.push(number);
        }
    }
}
