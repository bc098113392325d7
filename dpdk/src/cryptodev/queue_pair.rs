//! The bursts of a cryptodev's queue pair, which take no lock.

use std::ffi::c_void;
use std::mem::offset_of;
use std::ptr::null_mut;
use std::slice;
use std::sync::Arc;

use dpdk_sys::*;
use pollux_ethdev::crypto::{Refusal, XtsDirection};
use pollux_ethdev::driver::Counter;
use pollux_pmd::adapter::Xts;
use pollux_pmd::datapath::{MAX_SEGMENTS, Piece, XtsWork};

use crate::boundary::contain;
use crate::mbuf::Keys;
use crate::memory::Registry;

/// Our part of a session. The key itself is only in the card.
pub struct Session {
    pub dek: u32,
    pub direction: XtsDirection,
    /// In the operation.
    pub tweak_at: u16,
    /// Or zero, for whatever length an operation has.
    pub data_unit: u32,
}

impl Session {
    pub fn of(session: *mut rte_cryptodev_sym_session) -> *mut Self {
        session
            .wrapping_byte_add(offset_of!(rte_cryptodev_sym_session, driver_priv_data))
            .cast()
    }
}

#[derive(Default)]
pub struct Counters {
    enqueued: Counter,
    dequeued: Counter,
    refused: Counter,
    failed: Counter,
}

impl Counters {
    pub fn read(&self) -> [u64; 4] {
        [&self.enqueued, &self.dequeued, &self.refused, &self.failed].map(Counter::get)
    }
}

pub struct QueuePair {
    queue: Xts,
    /// A ring of those in the queue, and the counts of those that have entered and left it.
    operations: Box<[*mut rte_crypto_op]>,
    entered: usize,
    left: usize,
    keys: Keys,
    /// For chains.
    lists: [Vec<Piece>; 2],
    pub counters: Arc<Counters>,
}

impl QueuePair {
    pub fn new(queue: Xts, registry: Arc<Registry>) -> Self {
        queue.keep_until_destroyed(registry.clone());
        Self {
            operations: vec![null_mut(); queue.capacity()].into(),
            queue,
            entered: 0,
            left: 0,
            keys: Keys::new(registry),
            lists: [(); 2].map(|()| Vec::with_capacity(MAX_SEGMENTS)),
            counters: Arc::default(),
        }
    }

    /// # Safety
    ///
    /// Here and below: the application has given up the operation and its mbufs until it is dequeued.
    #[inline(always)]
    unsafe fn post(&mut self, operation: *mut rte_crypto_op) -> Result<(), Refusal> {
        // SAFETY: a symmetric operation is followed by its own part, has a session of ours, and has
        // its tweak where that says. The registry keeps a pool's key for as long as the pool.
        unsafe {
            let head = &(*operation).__bindgen_anon_1.__bindgen_anon_1;
            if (head.type_.into(), head.sess_type.into())
                != (RTE_CRYPTO_OP_TYPE_SYMMETRIC, RTE_CRYPTO_OP_WITH_SESSION)
            {
                return Err(Refusal::Malformed);
            }
            let own = &*operation.add(1).cast::<rte_crypto_sym_op>();
            let session = &*Session::of(own.__bindgen_anon_1.session.cast());
            let data = own.__bindgen_anon_2.__bindgen_anon_1.cipher.data;
            if ![0, data.length].contains(&session.data_unit) || data.length == 0 {
                return Err(Refusal::Malformed);
            }
            let work = XtsWork {
                dek: session.dek,
                direction: session.direction,
                tweak: u128::from_le_bytes(
                    operation
                        .byte_add(session.tweak_at.into())
                        .cast::<[u8; 16]>()
                        .read(),
                ),
                len: data.length,
            };
            let ends = [
                own.m_src,
                if own.m_dst.is_null() {
                    own.m_src
                } else {
                    own.m_dst
                },
            ];
            let holds_it = |it: *mut rte_mbuf| {
                u64::from(data.offset) + u64::from(data.length) <= (*it).data_len.into()
            };
            if !(holds_it(ends[0]) && holds_it(ends[1])) {
                return self.post_chains(&work, ends, data.offset);
            }
            let from = piece(&mut self.keys, ends[0], data.offset, data.length)?;
            let to = if ends[0] == ends[1] {
                from
            } else {
                piece(&mut self.keys, ends[1], data.offset, data.length)?
            };
            self.queue.post(&work, &[from], &[to])
        }
    }

    #[inline(never)]
    unsafe fn post_chains(
        &mut self,
        work: &XtsWork,
        ends: [*mut rte_mbuf; 2],
        offset: u32,
    ) -> Result<(), Refusal> {
        // SAFETY: each link of a chain is null or an mbuf, and each list gets all the unit's bytes.
        unsafe {
            for (list, mut mbuf) in self.lists.iter_mut().zip(ends) {
                let (mut skip, mut wanted) = (offset, work.len);
                list.clear();
                while wanted > 0 {
                    let segment = mbuf
                        .as_ref()
                        .filter(|_| list.len() < MAX_SEGMENTS)
                        .ok_or(Refusal::Malformed)?;
                    let start = skip.min(segment.data_len.into());
                    let len = wanted.min(u32::from(segment.data_len) - start);
                    list.extend(
                        (len > 0)
                            .then(|| piece(&mut self.keys, mbuf, start, len))
                            .transpose()?,
                    );
                    (skip, wanted, mbuf) = (skip - start, wanted - len, segment.next);
                }
            }
            self.queue.post(work, &self.lists[0], &self.lists[1])
        }
    }
}

/// # Safety
///
/// The mbuf is live, and has these bytes.
#[inline(always)]
unsafe fn piece(
    keys: &mut Keys,
    mbuf: *mut rte_mbuf,
    offset: u32,
    len: u32,
) -> Result<Piece, Refusal> {
    // SAFETY: a live mbuf has a live pool.
    unsafe {
        let data = (*mbuf)
            .buf_addr
            .byte_add(usize::from((*mbuf).data_off) + offset as usize)
            .cast();
        Ok(Piece::new(
            data,
            len,
            keys.key(data, len, (*mbuf).pool).ok_or(Refusal::Failed)?,
        ))
    }
}

/// # Safety
///
/// The operation is ours to write.
#[inline(always)]
unsafe fn set_status(operation: *mut rte_crypto_op, status: rte_crypto_op_status) {
    // SAFETY: the field is a plain byte.
    unsafe { (*operation).__bindgen_anon_1.__bindgen_anon_1.status = status as u8 };
}

/// It stops at an operation that it can never take, and gives that its status.
pub unsafe extern "C" fn enqueue(
    queue: *mut c_void,
    operations: *mut *mut rte_crypto_op,
    count: u16,
) -> u16 {
    // SAFETY: DPDK passes a queue pair of ours that one thread uses, and so many operations.
    let taken = contain(|| unsafe {
        let (queue, mut taken) = (&mut *queue.cast::<QueuePair>(), 0);
        for &operation in crate::boundary::array(operations, count.into()) {
            let status = match queue.post(operation) {
                Ok(()) => {
                    queue.operations[queue.entered & (queue.operations.len() - 1)] = operation;
                    (queue.entered, taken) = (queue.entered.wrapping_add(1), taken + 1);
                    continue;
                }
                Err(Refusal::Full) => break,
                Err(Refusal::Malformed) => RTE_CRYPTO_OP_STATUS_INVALID_ARGS,
                Err(_) => RTE_CRYPTO_OP_STATUS_ERROR,
            };
            set_status(operation, status);
            queue.counters.refused.add(1);
            break;
        }
        queue.queue.flush();
        queue.counters.enqueued.add(taken.into());
        Ok(taken)
    });
    taken.unwrap_or(0u16)
}

pub unsafe extern "C" fn dequeue(
    queue: *mut c_void,
    out: *mut *mut rte_crypto_op,
    room: u16,
) -> u16 {
    // SAFETY: DPDK passes a queue pair of ours that one thread uses, and room for so many operations.
    let given = contain(|| unsafe {
        let queue = &mut *queue.cast::<QueuePair>();
        let (count, succeeded) = queue.queue.finished(room.into());
        if count == 0 {
            return Ok(0);
        }
        let status = if succeeded {
            RTE_CRYPTO_OP_STATUS_SUCCESS
        } else {
            RTE_CRYPTO_OP_STATUS_ERROR
        };
        for place in slice::from_raw_parts_mut(out, count as usize) {
            *place = queue.operations[queue.left & (queue.operations.len() - 1)];
            queue.left = queue.left.wrapping_add(1);
            set_status(*place, status);
        }
        queue.counters.dequeued.add(count.into());
        queue
            .counters
            .failed
            .add(if succeeded { 0 } else { count.into() });
        Ok(count as u16)
    });
    given.unwrap_or(0)
}
