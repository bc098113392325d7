//! A driver's part: it fills and empties bursts through their columns, as far as those promise.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::{iter, slice};

use pollux_mempool::driver::{Buffer, PoolInner, Segment, head};
use pollux_mempool::{Burst, TxFlags, TxOffload};

use crate::packets::{Bench, Model};

/// A packet that is being sent.
struct InFlight {
    segments: Vec<Segment>,
    bytes: Vec<u8>,
    /// The pool that takes it back unread.
    plain: Option<NonNull<PoolInner>>,
}

#[derive(Default)]
pub struct Card(VecDeque<InFlight>);

impl Card {
    /// Receives one frame, with random words about it.
    pub fn receive(burst: &mut Burst, models: &mut Vec<Model>, bench: &mut Bench) {
        let (pool, mut bytes) = (bench.pool(), bench.noise(250));
        if bench.random.bool() {
            bytes.truncate(60);
        }
        let tail_room = pool.headroom() + pool.data_room();
        let (first, rest) = bytes.split_at(bytes.len().min(pool.data_room()));
        let (offset, mut buffers) = (pool.inner().data_offset(), [std::ptr::null_mut::<u8>(); 5]);
        let buffers = &mut buffers[..1 + rest.len().div_ceil(tail_room)];
        // SAFETY: fresh buffers are filled within their room, and become the row after the last.
        unsafe {
            if burst.is_full()
                || !pool
                    .inner()
                    .take(buffers.as_mut_ptr().cast(), buffers.len())
            {
                return;
            }
            let (buffers, columns) = (Buffer::slice_from_raw(buffers), burst.columns());
            buffers[0].at(offset).copy_from(first.as_ptr(), first.len());
            for (tail, part) in buffers[1..].iter().zip(rest.chunks(tail_room)) {
                tail.at(offset - pool.headroom())
                    .copy_from(part.as_ptr(), part.len());
            }
            columns.admit(pool.inner().as_ptr());
            let (row, random) = (columns.count, &mut bench.random);
            (columns.buffers[row], columns.heads[row]) = (buffers[0], offset as u32);
            (columns.lengths[row], columns.status[row]) = (bytes.len() as u32, random.u32(..));
            (columns.hashes[row], columns.marks[row]) = (random.u32(..), random.u32(..));
            columns.timestamps[row] = random.u64(..);
            if buffers.len() > 1 {
                let (first, room) = (
                    pool.data_room() as u32,
                    (pool.headroom() + pool.data_room()) as u32,
                );
                columns.chain(row, first, &buffers[1..], |_| room);
            }
            columns.count += 1;
        }
        let (tx, rx) = (TxOffload::new(), burst.rx_infos().last().unwrap());
        models.push(Model { bytes, tx, rx });
    }

    /// Takes the first `count` packets.
    pub fn send(&mut self, burst: &mut Burst, models: &mut Vec<Model>, count: usize) {
        // SAFETY: the rows hold packets, which are forgotten once they are in flight.
        unsafe {
            let columns = burst.columns();
            for (row, model) in models.drain(..count).enumerate() {
                let (word, first, chained) = (
                    columns.heads[row],
                    columns.segment(row),
                    columns.is_chained(row),
                );
                let next = |it: &Segment| chained.then(|| it.buffer.next_segment()).flatten();
                let segments: Vec<_> = iter::successors(Some(first), next).collect();
                assert_eq!(columns.tx_offload(row), model.tx);
                let is_odd = word & head::ODD != 0;
                if !is_odd {
                    let data = columns.buffers[row].at((word & head::OFFSET) as usize);
                    assert_eq!(
                        (first.data, first.len),
                        (data.cast_const(), columns.lengths[row])
                    );
                    assert_eq!((Some(first.pool), chained), (columns.pool, false));
                    let asked = (word & head::CHECKSUMS) >> head::CHECKSUM_SHIFT;
                    assert_eq!(asked, (model.tx.flags - TxFlags::IPV6).bits().into());
                    assert_eq!(model.tx.metadata, 0);
                }
                self.0.push_back(InFlight {
                    segments,
                    bytes: model.bytes,
                    plain: columns.pool.filter(|_| !is_odd && !columns.shared),
                });
            }
            columns.forget_front(count);
        }
    }

    /// Reads the oldest packets, which nobody may have changed meanwhile, and frees them.
    pub fn complete(&mut self, keeping: usize) {
        for packet in self.0.drain(..self.0.len().saturating_sub(keeping)) {
            // SAFETY: the card has owned the segments since `send`, and frees each once.
            unsafe {
                let mut bytes = Vec::new();
                for it in &packet.segments {
                    let memory = it.pool.as_ref().memory();
                    assert!(it.data.addr() - memory.start().addr().get() <= memory.size());
                    bytes.extend_from_slice(slice::from_raw_parts(it.data, it.len as usize));
                }
                assert_eq!(bytes, packet.bytes);
                let buffers: Vec<_> = packet.segments.iter().map(|it| it.buffer).collect();
                match packet.plain {
                    Some(pool) => PoolInner::give(pool, &buffers),
                    None => Buffer::free_segments(&buffers),
                }
            }
        }
    }
}
