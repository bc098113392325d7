//! Lends a striding queue's large buffers to mbufs, as external buffers.
//!
//! A loan starts with a count that covers every mbuf it can have, so attaching one takes no atomic
//! step. Each loan holds the slab, which therefore outlives its port if packets do.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::ptr::{NonNull, null};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering};

use dpdk_sys::*;
use pollux_pmd::datapath::{MAX_LOG_ATTACHED, SlabMemory};

/// More references than a loan gives out. DPDK's 16 bits leave the rest to clones.
const ADVANCE: u16 = (1 << MAX_LOG_ATTACHED) + 1;
const BAD_IOVA: u64 = u64::MAX;

/// One large buffer's books.
#[repr(C, align(64))]
struct Account {
    /// Its opaque pointer is to this account.
    shared: UnsafeCell<rte_mbuf_ext_shared_info>,
    /// Held while the buffer is lent.
    slab: UnsafeCell<Option<Arc<Slab>>>,
    lent: AtomicBool,
    iova: u64,
}

struct Slab {
    start: NonNull<u8>,
    pitch: usize,
    accounts: Box<[Account]>,
}

// SAFETY: DPDK's heap may be used from any thread. An account is written only while it is not lent,
// by the one lender, but for its atomic count and flag.
unsafe impl Send for Slab {}
// SAFETY: as for `Send`.
unsafe impl Sync for Slab {}

impl Drop for Slab {
    fn drop(&mut self) {
        // SAFETY: it came from DPDK's heap, and the card's region and every loan held the slab.
        unsafe { rte_free(self.start.as_ptr().cast()) }
    }
}

/// Ends a loan. DPDK calls this as the last mbuf lets go of a large buffer.
unsafe extern "C" fn repay(_: *mut c_void, account: *mut c_void) {
    let account = account.cast::<Account>().cast_const();
    // SAFETY: the loan holds the slab, and so the account, which is ours alone until the flag falls.
    unsafe {
        let slab = (*(*account).slab.get()).take();
        (*account).lent.store(false, Ordering::Release);
        drop(slab);
    }
}

pub struct Lender {
    slab: Arc<Slab>,
    /// The open loan, its buffer's IOVA less its address, and the references it has left to give.
    open: *const Account,
    to_iova: u64,
    left: u16,
}

impl Lender {
    /// Nothing if DPDK's heap has too little.
    pub fn new(buffers: u32, pitch: usize, socket: i32) -> Option<(Self, SlabMemory)> {
        let size = buffers as usize * pitch;
        // SAFETY: the name is optional, and the alignment is a power of two.
        let start = unsafe { rte_malloc_socket(null(), size, 4096, socket) };
        let start = NonNull::new(start.cast::<u8>())?;
        let account = |buffer: usize| Account {
            // SAFETY: zero is a valid callback, pointer and count.
            shared: UnsafeCell::new(unsafe { std::mem::zeroed() }),
            slab: UnsafeCell::new(None),
            lent: AtomicBool::new(false),
            // SAFETY: the buffer lies in the memory that was just allocated.
            iova: unsafe { shim_contiguous_iova(start.add(buffer * pitch).as_ptr().cast(), pitch) },
        };
        let accounts = (0..buffers as usize).map(account).collect();
        let slab = Arc::new(Slab {
            start,
            pitch,
            accounts,
        });
        let memory = SlabMemory {
            start: start.expose_provenance().get(),
            owner: slab.clone(),
        };
        let lender = Self {
            slab,
            open: null(),
            to_iova: 0,
            left: 0,
        };
        Some((lender, memory))
    }

    /// A buffer that other devices would find in pieces always is.
    pub fn is_lent(&self, buffer: u32) -> bool {
        let account = self.slab.accounts.get(buffer as usize);
        account.is_none_or(|it| it.iova == BAD_IOVA || it.lent.load(Ordering::Acquire))
    }

    /// False if a loan is open, or the buffer is lent.
    pub fn begin(&mut self, buffer: u32) -> bool {
        let account = &self.slab.accounts[buffer as usize];
        if !self.open.is_null() || self.is_lent(buffer) {
            return false;
        }
        account.lent.store(true, Ordering::Relaxed);
        // SAFETY: the buffer was not lent, so no mbuf points to its account.
        let (shared, slab) = unsafe { (&mut *account.shared.get(), &mut *account.slab.get()) };
        *slab = Some(self.slab.clone());
        shared.free_cb = Some(repay);
        shared.fcb_opaque = std::ptr::from_ref(account).cast_mut().cast();
        shared.refcnt = ADVANCE;
        let start = self.slab.start.addr().get() + buffer as usize * self.slab.pitch;
        (self.open, self.left) = (account, ADVANCE);
        self.to_iova = account.iova.wrapping_sub(start as u64);
        true
    }

    /// # Safety
    ///
    /// A loan is open, and has under `1 << MAX_LOG_ATTACHED` mbufs. The mbuf is direct and ours, and
    /// the bytes are in the loan's buffer.
    #[inline(always)]
    pub unsafe fn attach(&mut self, mbuf: *mut rte_mbuf, start: *mut u8, room: u16) {
        self.left -= 1;
        // SAFETY: the mbuf is ours, and the account lives as long as the slab.
        unsafe {
            (*mbuf).buf_addr = start.cast();
            (*mbuf).buf_iova = self.to_iova.wrapping_add(start.addr() as u64);
            (*mbuf).buf_len = room;
            (*mbuf).shinfo = (*self.open).shared.get();
            (*mbuf).ol_flags |= RTE_MBUF_F_EXTERNAL;
        }
    }

    /// Gives up the references that no mbuf has taken.
    pub fn end(&mut self) {
        // SAFETY: the account lives as long as the slab.
        let Some(account) = (unsafe { std::mem::replace(&mut self.open, null()).as_ref() }) else {
            return;
        };
        let shared = account.shared.get();
        // SAFETY: DPDK changes the count atomically, and our references have kept it above zero. If
        // they were the last, DPDK will not end the loan.
        unsafe {
            let count = AtomicU16::from_ptr(&raw mut (*shared).refcnt);
            if count.fetch_sub(self.left, Ordering::AcqRel) == self.left {
                repay(std::ptr::null_mut(), (*shared).fcb_opaque);
            }
        }
    }
}
