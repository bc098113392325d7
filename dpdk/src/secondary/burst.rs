//! The calls of a secondary process's polling threads.
//!
//! DPDK's table of a port's queues moves whenever the primary configures the port, and is freed when it
//! closes it. So the fast path here has a table of its own, whose entries find the primary's slots, which
//! never go. No message from the primary is needed, and none can come late.

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use dpdk_sys::*;
use pollux_ethdev::{Error, Result};
use pollux_pmd::adapter::{Direction, Queue, Receiving, Remote, Sending};
use pollux_pmd::datapath::{Reporter, Rows};

use crate::boundary::{contain, lock};
use crate::burst::{QueueSlot, rx_status, tx_status};
use crate::mbuf::{Portable, RxMbufs, TxMbufs};
use crate::memory::{self, KeySource, Region};
use crate::messages::{Answer, Call, Question, ask, try_ask};
use crate::processes::Directory;
use crate::release::QueueCount;

/// After a call to the primary has not helped, bursts do nothing for so long.
const REST: Duration = Duration::from_millis(1);

type Rx = Receiving<RxMbufs>;
type Tx = Sending<TxMbufs>;

/// The keys of a port, which only the primary can make.
struct PrimaryKeys(u16);

impl KeySource for PrimaryKeys {
    unsafe fn region(&self, address: usize, len: usize, pool: *mut rte_mempool) -> Option<Region> {
        match ask(Question::Of(self.0, Call::Region(address, len, pool))) {
            Ok(Answer::Region(region)) => region,
            _ => None,
        }
    }
}

/// This process's half of a queue, as it was at one version of its slot.
struct View<D: Direction<Buffers: Portable>> {
    slot: &'static QueueSlot<Queue<D>>,
    version: u32,
    memory_generation: u32,
    queue: Remote<D>,
}

/// An entry of our table.
#[repr(C, align(128))]
struct Poller<D: Direction<Buffers: Portable>> {
    view: UnsafeCell<Option<Box<View<D>>>>,
    directory: &'static Directory,
    process: u32,
    port: u16,
    index: u16,
    slot: &'static AtomicPtr<u8>,
    /// When it last called the primary, and its voice.
    trouble: Mutex<(Option<Instant>, Reporter)>,
}

// SAFETY: DPDK gives a queue to one poller at a time, and only that one touches the view.
unsafe impl<D: Direction<Buffers: Portable>> Sync for Poller<D> {}

impl<D: Direction<Buffers: Portable>> Poller<D> {
    /// Runs `call`, which gives `None` for a queue that needs mending. Otherwise as `burst::on_queue`.
    ///
    /// # Safety
    ///
    /// No other thread, of any process, polls the queue.
    #[inline(always)]
    unsafe fn poll(
        &self,
        broken: usize,
        call: impl FnOnce(&mut Remote<D>) -> Option<usize>,
    ) -> usize {
        // SAFETY: this thread is the poller.
        let view = unsafe { &mut *self.view.get() };
        let Some(view) = view else {
            return self.catch_up(view, false);
        };
        let generation = self.directory.memory_generation.load(Ordering::Acquire);
        if std::mem::replace(&mut view.memory_generation, generation) != generation {
            memory::forget_cached_keys();
        }
        let outcome = view.slot.enter(
            self.process,
            #[inline(always)]
            |version| {
                let call = AssertUnwindSafe(
                    #[inline(always)]
                    || call(&mut view.queue),
                );
                (version == view.version).then(|| catch_unwind(call).unwrap_or(Some(broken)))
            },
        );
        match outcome {
            None => 0,
            Some(Some(Some(count))) => count,
            // SAFETY: this thread is the poller, and has done with the view.
            Some(current) => self.catch_up(unsafe { &mut *self.view.get() }, current.is_some()),
        }
    }

    /// Has the primary mend the queue if need be, and takes a new view of it. This burst moves nothing.
    #[cold]
    fn catch_up(&self, view: &mut Option<Box<View<D>>>, is_faulty: bool) -> usize {
        // SAFETY: the entry is null, or a slot for such a queue, which is never freed.
        let slot = unsafe {
            self.slot
                .load(Ordering::Acquire)
                .cast::<QueueSlot<Queue<D>>>()
                .as_ref()
        };
        let (last_call, reporter) = &mut *lock(&self.trouble);
        let Some(slot) = slot.filter(|_| last_call.is_none_or(|it| it.elapsed() > REST)) else {
            return 0;
        };
        let outcome = contain(|| {
            *view = None;
            if is_faulty {
                ask(Question::Of(
                    self.port,
                    Call::Mend(D::Buffers::SENDS, self.index),
                ))?;
            }
            *view = self.look_at(slot)?;
            Ok(())
        });
        *last_call = (is_faulty || outcome.is_err()).then(Instant::now);
        outcome.unwrap_or_else(|error| reporter.warn(error));
        0
    }

    fn look_at(&self, slot: &'static QueueSlot<Queue<D>>) -> Result<Option<Box<View<D>>>> {
        let Some((version, loan)) = slot.borrow(self.process) else {
            return Ok(None);
        };
        let refusal = || {
            Error::unsupported(
                "a secondary process cannot poll a striding or a shared queue; leave out mprq_en and share_group",
            )
        };
        let (export, settings) = loan.ok_or_else(refusal)?;
        let device =
            D::Buffers::SENDS.then(|| try_ask(Question::Of(self.port, Call::Device), None)?);
        let device = device.transpose()?.and_then(|letter| letter.1);
        let name = name(self.port, self.index, D::Buffers::SENDS);
        let buffers = D::Buffers::from_settings(settings, Arc::new(PrimaryKeys(self.port)), &name);
        // SAFETY: the directory is of this build, and the primary's arena is in DPDK's heap. The view is
        // used only inside the slot, at this version.
        let queue =
            unsafe { Remote::new(export, buffers, &name, device.as_ref().map(AsFd::as_fd)) }?;
        let memory_generation = self.directory.memory_generation.load(Ordering::Acquire);
        Ok(Some(Box::new(View {
            slot,
            version,
            memory_generation,
            queue,
        })))
    }

    fn gauge(&self) -> Option<[usize; 2]> {
        match contain(|| {
            ask(Question::Of(
                self.port,
                Call::Gauge(D::Buffers::SENDS, self.index),
            ))
        }) {
            Ok(Answer::Gauge(gauge)) => gauge,
            _ => None,
        }
    }
}

fn name(port: u16, index: u16, sends: bool) -> String {
    format!(
        "port {port} {} queue {index}",
        if sends { "transmit" } else { "receive" }
    )
}

/// A port's two tables. They are never freed, as a thread may come to them at any later time.
#[derive(Clone, Copy)]
pub struct Pollers {
    rx: &'static [&'static Poller<Rx>],
    tx: &'static [&'static Poller<Tx>],
}

static PORTS: Mutex<BTreeMap<u16, Pollers>> = Mutex::new(BTreeMap::new());

impl Pollers {
    pub fn of(port: u16, process: u32, directory: &'static Directory) -> Result<Self> {
        fn table<D: Direction<Buffers: Portable>>(
            (port, process, directory): (u16, u32, &'static Directory),
            slots: &'static [AtomicPtr<u8>],
        ) -> &'static [&'static Poller<D>] {
            let poller = |(index, slot)| Poller {
                view: UnsafeCell::new(None),
                directory,
                process,
                port,
                index,
                slot,
                trouble: Mutex::new((None, Reporter::new(name(port, index, D::Buffers::SENDS)))),
            };
            Vec::from_iter(Vec::from_iter((0..).zip(slots).map(poller)).leak().iter()).leak()
        }

        let ([rx, tx], of) = (directory.slots(port)?, (port, process, directory));
        let make = || Self {
            rx: table(of, rx),
            tx: table(of, tx),
        };
        Ok(*lock(&PORTS).entry(port).or_insert_with(make))
    }

    /// # Safety
    ///
    /// The port has just been probed, so no thread uses it yet.
    pub unsafe fn take_fast_path(self, port: u16) {
        // SAFETY: DPDK's table is static, and only reads ours.
        let fast = unsafe {
            &mut *(&raw mut rte_eth_fp_ops)
                .cast::<rte_eth_fp_ops>()
                .add(port.into())
        };
        fast.rxq.data = self.rx.as_ptr().cast_mut().cast();
        fast.txq.data = self.tx.as_ptr().cast_mut().cast();
        fast.rx_pkt_burst = Some(receive::<false>);
        fast.tx_pkt_burst = Some(send::<false>);
        fast.rx_queue_count = Some(waiting::<false>);
        fast.rx_descriptor_status = Some(rx_descriptor::<false>);
        fast.tx_descriptor_status = Some(tx_descriptor::<false>);
    }
}

/// For callers that go by DPDK's table, as the failsafe driver does.
pub fn install(dev: &mut rte_eth_dev) {
    dev.rx_pkt_burst = Some(receive::<true>);
    dev.tx_pkt_burst = Some(send::<true>);
    dev.rx_queue_count = Some(waiting::<true>);
    dev.rx_descriptor_status = Some(rx_descriptor::<true>);
    dev.tx_descriptor_status = Some(tx_descriptor::<true>);
}

/// # Safety
///
/// Here and below: `entry` is one of our table, or with `SLOT`, one of DPDK's.
#[inline(always)]
unsafe fn poller<D: Direction<Buffers: Portable>, const SLOT: bool>(
    entry: *mut c_void,
    table: fn(Pollers) -> &'static [&'static Poller<D>],
) -> Option<&'static Poller<D>> {
    // SAFETY: neither pollers nor slots are ever freed.
    unsafe {
        if !SLOT {
            return Some(&*entry.cast());
        }
        let (port, index) = entry.cast::<QueueSlot<Queue<D>>>().as_ref()?.place;
        table(*lock(&PORTS).get(&port)?)
            .get(usize::from(index))
            .copied()
    }
}

unsafe extern "C" fn receive<const SLOT: bool>(
    entry: *mut c_void,
    packets: *mut *mut rte_mbuf,
    room: u16,
) -> u16 {
    // SAFETY: the application gives that much room, and the queue to one thread.
    unsafe {
        let Some(poller) = poller::<Rx, SLOT>(entry, |it| it.rx) else {
            return 0;
        };
        poller.poll(
            0,
            #[inline(always)]
            |rx| rx.burst(Rows::new(packets, 0..room.into())),
        ) as u16
    }
}

unsafe extern "C" fn send<const SLOT: bool>(
    entry: *mut c_void,
    packets: *mut *mut rte_mbuf,
    count: u16,
) -> u16 {
    // SAFETY: the application gives that many packets, and the queue to one thread.
    unsafe {
        let Some(poller) = poller::<Tx, SLOT>(entry, |it| it.tx) else {
            return 0;
        };
        let send = || {
            poller.poll(
                count.into(),
                #[inline(always)]
                |tx| tx.burst(Rows::new(packets, 0..count.into())),
            )
        };
        // Many applications free what is refused, so the burst that takes a new view must not count.
        match send() {
            0 => send() as u16,
            taken => taken as u16,
        }
    }
}

pub unsafe extern "C" fn reclaim(slot: *mut c_void, _limit: u32) -> c_int {
    // SAFETY: DPDK passes an entry of its own table, on the queue's thread.
    unsafe {
        let poller = poller::<Tx, true>(slot, |it| it.tx);
        poller.map_or(-libc::EINVAL, |it| {
            it.poll(0, |tx| Some(tx.reclaim())) as c_int
        })
    }
}

unsafe extern "C" fn waiting<const SLOT: bool>(entry: *mut c_void) -> QueueCount {
    // SAFETY: DPDK passes an entry of the table.
    let gauge = unsafe { poller::<Rx, SLOT>(entry, |it| it.rx) }.and_then(Poller::gauge);
    gauge.map_or(0, |[_, used]| used as QueueCount)
}

unsafe extern "C" fn rx_descriptor<const SLOT: bool>(entry: *mut c_void, offset: u16) -> c_int {
    // SAFETY: DPDK passes an entry of the table.
    rx_status(
        unsafe { poller::<Rx, SLOT>(entry, |it| it.rx) }.and_then(Poller::gauge),
        offset,
    )
}

unsafe extern "C" fn tx_descriptor<const SLOT: bool>(entry: *mut c_void, offset: u16) -> c_int {
    // SAFETY: DPDK passes an entry of the table.
    tx_status(
        unsafe { poller::<Tx, SLOT>(entry, |it| it.tx) }.and_then(Poller::gauge),
        offset,
    )
}
