//! A queue's burst in another process than its own.
//!
//! The state, the rings, the counters and the signal are in memory that both map at one address. All
//! that needs the kernel, such as recovery, stays with the owner.

use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::Arc;

use pollux_ethdev::Result;
use pollux_mempool::driver::SharedRef;

use super::life_cycle::{Direction, Queue, RowsOf};
use super::tx::Sending;
use crate::datapath::{Datapath, Local, Reporter, TxBuffers};
use crate::device::{Signal, SignalWord};
use crate::memory::{Rings, UarPage};

/// Where a queue's shared half is. It holds until the owner next does more than a burst.
pub struct Export<D: Direction> {
    state: NonNull<u8>,
    rings: Rings,
    counters: NonNull<D::Counters>,
    signal: NonNull<SignalWord>,
    /// Where the page with its doorbell is in the device's file.
    uar_offset: i64,
}

impl<D: Direction> Clone for Export<D> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<D: Direction> Copy for Export<D> {}

impl<D: Direction> Queue<D> {
    /// What another process needs, if one can run the queue, and its buffers' adapter.
    pub fn export(&self) -> Option<(Export<D>, &D::Buffers)> {
        let (state, local) = D::halves(&self.resident.0)?;
        let export = Export {
            state,
            rings: local.rings,
            counters: local.counters.as_ptr(),
            signal: self.word.as_ptr(),
            uar_offset: self.wq.layouts()[1].uar_offset,
        };
        Some((export, &local.buffers))
    }
}

/// Another process's view of a [`Queue`].
#[repr(C)]
pub struct Remote<D: Direction> {
    signal: SharedRef<SignalWord>,
    datapath: D::Datapath,
    _doorbell: Option<UarPage>,
}

impl<D: Direction> Remote<D> {
    /// `device` is the owner's descriptor of the card, which a transmit queue needs.
    ///
    /// # Errors
    /// If the doorbell cannot be mapped.
    ///
    /// # Safety
    /// Both processes run one build, and map the owner's arena at one address. This is used only while
    /// the export holds, and by one thread of all processes at a time.
    pub unsafe fn new(
        mut export: Export<D>,
        buffers: D::Buffers,
        name: &str,
        device: Option<BorrowedFd>,
    ) -> Result<Self> {
        let page = device
            .map(|it| UarPage::map(it, export.uar_offset))
            .transpose()?;
        // SAFETY: the page is kept below. All else is the owner's, who keeps it while this is used.
        unsafe {
            if let Some(page) = &page {
                export.rings.register.move_to(page);
            }
            let local = Local {
                counters: SharedRef::from_parts(export.counters, Arc::new(())),
                buffers,
                rings: export.rings,
                reporter: Reporter::new(name),
            };
            Ok(Self {
                signal: SharedRef::from_parts(export.signal, Arc::new(())),
                datapath: D::join_halves(export.state, local),
                _doorbell: page,
            })
        }
    }

    /// As the queue's own, or `None` if its owner must [mend](Queue::mend) it first.
    #[inline(always)]
    pub fn burst(&mut self, mut rows: RowsOf<D>) -> Option<usize> {
        let offered = rows.left();
        match self.signal.load() {
            0 => self
                .datapath
                .burst(&mut rows)
                .then(|| offered - rows.left()),
            Signal::CHECK => None,
            _ => Some(0),
        }
    }
}

impl<B: TxBuffers> Remote<Sending<B>> {
    /// Frees what has been sent, and returns how many buffers that was.
    pub fn reclaim(&mut self) -> usize {
        let before = self.datapath.in_flight();
        _ = self.signal.load() == 0 && self.datapath.reclaim();
        before - self.datapath.in_flight()
    }
}
