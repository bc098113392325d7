//! A card plugged into the host: its lock, its thread, and its end.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use nix::sys::signal::SigSet;

use super::host::{
    self, Device, DeviceFile, Hardware, Netdev, Outcome, Plugged, Slot, lock, require,
};
use super::uverbs::{self, Card, Request};
use crate::card::clock::Timer;
use crate::card::{PortCounters, Start};
use crate::wire::{Backlog, Run};
use crate::{Error, Spec};

/// How long the thread stays awake after its last work, and how long it then naps.
const ALERT: Duration = Duration::from_micros(100);
const NAP: Duration = Duration::from_micros(50);
/// After this much quiet, the files are brought up to date and the naps get longer.
const QUIET: Duration = Duration::from_millis(20);
const LONG_NAP: Duration = Duration::from_micros(500);

/// How often the clock of a card that its caller steps is brought up to date. Steps do that too, so
/// while there are many, the thread keeps out of their way.
const TICK: Duration = Duration::from_micros(250);
const SLOW_TICK: Duration = Duration::from_millis(2);
const MANY_STEPS: u64 = 50;

pub(crate) struct Engine {
    card: Mutex<Card>,
    /// Callers that want the lock. It is not fair, so the thread stands back for them.
    waiting: AtomicUsize,
    process: u32,
    /// What the host shows of each function, until [`stop`](Self::stop).
    devices: Mutex<Vec<Plugged>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Engine {
    pub fn new(specs: &[Spec], start: Start, run: Run) -> Result<Arc<Self>, Error> {
        Spec::validate_all(specs)?;
        let slots: Vec<_> = specs.iter().map(|_| Slot::reserve()).collect();
        let serials: Vec<_> = slots.iter().map(|slot| slot.number as u16).collect();
        let mut card: Card = super::build::card(specs, &serials, start, run)?;
        let mut devices = Vec::new();
        for (function, slot) in slots.into_iter().enumerate() {
            let device = Device::new(slot, &specs[function], function, &card.ports);
            uverbs::probe(&mut card, &device).map_err(io::Error::from_raw_os_error)?;
            let now = card.clock.since_epoch();
            uverbs::set_ptp_time(&mut card, function, now);
            for netdev in &device.ports {
                card.configure_port(netdev.port, netdev.state().vport.clone());
            }
            devices.push(device);
        }
        let engine = Arc::new(Self {
            card: Mutex::new(card),
            waiting: AtomicUsize::new(0),
            process: std::process::id(),
            devices: Mutex::default(),
            thread: Mutex::default(),
        });
        let plug = |device| host::plug(device, engine.clone());
        *lock(&engine.devices) = devices.into_iter().map(plug).collect::<io::Result<_>>()?;
        Ok(engine)
    }

    /// Gives the card its thread, which does [`run`](Self::run) or [`keep_time`](Self::keep_time).
    pub fn spawn(self: &Arc<Self>, work: fn(&Self)) -> io::Result<()> {
        let (engine, builder) = (self.clone(), thread::Builder::new());
        let thread = builder
            .name("pollux-sim".into())
            .spawn(move || work(&engine));
        *lock(&self.thread) = Some(thread?);
        Ok(())
    }

    /// Makes the kernel take a port's clock, as it stands after `change`, to mean `time`.
    pub fn set_ptp_time(&self, port: usize, time: SystemTime, change: impl FnOnce(&mut Timer)) {
        let mut card = self.lock();
        card.change_timer(port, change);
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH);
        let function = card.ports[port].function;
        uverbs::set_ptp_time(&mut card, function, since_epoch.unwrap_or_default());
    }

    /// The PCI address, verbs device and interface of each port.
    pub fn names(&self) -> Vec<[String; 3]> {
        let (netdevs, devices) = (self.lock().interrupts.netdevs.clone(), lock(&self.devices));
        let names = |netdev: Arc<Netdev>| {
            let slot = &devices[netdev.function].device().slot;
            [slot.pci_address(), slot.verbs_name(), netdev.name.clone()]
        };
        netdevs.into_values().map(names).collect()
    }

    fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    pub fn lock(&self) -> MutexGuard<'_, Card> {
        if let Ok(card) = self.card.try_lock() {
            return card;
        }
        self.waiting.fetch_add(1, Relaxed);
        let card = self.card.lock().unwrap_or_else(PoisonError::into_inner);
        self.waiting.fetch_sub(1, Relaxed);
        card
    }

    /// Changes the card, then takes from the host any device that this removed. The host calls
    /// the card, so that must happen without the lock.
    pub fn change<T>(&self, action: impl FnOnce(&mut Card) -> T) -> T {
        let mut card = self.lock();
        let result = action(&mut card);
        uverbs::keep_time(&mut card);
        let removed = uverbs::destroy_removed(&mut card);
        drop(card);
        for function in removed {
            lock(&self.devices).get(function).map(Plugged::remove);
        }
        result
    }

    /// Moves the clock between the caller's steps, until the card is halted.
    pub fn keep_time(&self) {
        // The program does not expect a thread here, so its signals must go elsewhere.
        _ = SigSet::all().thread_block();
        let (mut steps, mut nap) = (0, TICK);
        loop {
            thread::sleep(nap);
            let Ok(mut card) = self.card.try_lock() else {
                // A step is showing the time.
                if self.card.is_poisoned() {
                    return;
                }
                nap = SLOW_TICK;
                continue;
            };
            if card.halted {
                return;
            }
            card.tick();
            uverbs::keep_time(&mut card);
            let lately = card.clock.steps - std::mem::replace(&mut steps, card.clock.steps);
            nap = if lately < MANY_STEPS { TICK } else { SLOW_TICK };
        }
    }

    /// Steps the card until it is halted.
    pub fn run(&self) {
        let mut idle_since = None;
        loop {
            while self.waiting.load(Relaxed) != 0 {
                thread::yield_now();
            }
            let Some(work) = self.change(|card| (!card.halted).then(|| card.step())) else {
                return;
            };
            if work != 0 {
                idle_since = None;
                continue;
            }
            let idle = idle_since.get_or_insert_with(Instant::now).elapsed();
            if idle > QUIET {
                self.lock().flush_files();
            }
            if idle < ALERT {
                std::hint::spin_loop();
            } else {
                thread::sleep(if idle < QUIET { NAP } else { LONG_NAP });
            }
        }
    }

    /// Waits until the pipes have taken all, and says whether the cables have worked.
    pub fn wait_for(
        &self,
        pipes: &[Arc<Backlog>],
        cut_short: impl Fn() -> bool,
    ) -> Result<(), Error> {
        for error in pipes.iter().filter_map(|pipe| pipe.wait(&cut_short).err()) {
            self.lock().journal.fail(error);
        }
        self.lock().journal.failure.clone().map_or(Ok(()), Err)
    }

    /// Writes out the files as the process exits. Its rings may be gone, so nothing more is sent, and
    /// whether it was interrupted is unknown, so no old capture is emptied.
    pub fn finish_at_exit(&self, cut_short: impl Fn() -> bool) -> Result<(), Error> {
        let mut card = self.lock();
        card.halt();
        let pipes = card.write_out(false);
        drop(card);
        self.wait_for(&pipes, cut_short)
    }

    /// Halts the card and unplugs it. A forked child has neither the thread nor the right to the files.
    pub fn stop(&self) {
        if self.is_inherited() {
            return;
        }
        self.lock().halt();
        // A panic there has been printed already.
        _ = lock(&self.thread).take().map(JoinHandle::join);
        let pipes = self.lock().capture_pipes();
        // Whoever wants to know of a failure asks before this.
        _ = self.wait_for(&pipes, || true);
        for port in &mut self.lock().ports {
            port.cable.capture = None;
        }
        lock(&self.devices).clear();
    }
}

impl Hardware for Engine {
    fn open(self: Arc<Self>, function: usize, memory: &File) -> io::Result<Box<dyn DeviceFile>> {
        let context = uverbs::open(&mut self.lock(), function, memory)?;
        Ok(Box::new(OpenContext(self, context)))
    }

    fn counters(&self, port: usize) -> PortCounters {
        uverbs::port_counters(&mut self.lock(), port)
    }

    fn configure(&self, netdev: &Netdev) {
        let mut card = self.lock();
        let vport = netdev.state().vport.clone();
        card.configure_port(netdev.port, vport);
    }

    fn flush(&self) {
        // A foreign program has a handler of its own for this, which may run before or after.
        let card = self.lock();
        let (was_halted, is_foreign) = (card.halted, card.journal.print);
        drop(card);
        match (was_halted, is_foreign) {
            (false, false) => _ = self.finish_at_exit(|| true),
            _ => self.lock().halt(),
        }
    }
}

struct OpenContext(Arc<Engine>, usize);

impl DeviceFile for OpenContext {
    unsafe fn ioctl(&self, number: u32, argument: *mut c_void) -> Outcome {
        const RDMA_VERBS_IOCTL: u32 = 0xc018_1b01;
        require(number == RDMA_VERBS_IOCTL, libc::ENOTTY)?;
        require(!self.0.is_inherited(), libc::EACCES)?;
        // SAFETY: the argument of this `ioctl` is a verbs command.
        let request = unsafe { Request::new(argument) }?;
        uverbs::run(&mut self.0.lock(), self.1, request)
    }
}

impl Drop for OpenContext {
    fn drop(&mut self) {
        if !self.0.is_inherited() {
            uverbs::close(&mut self.0.lock(), self.1);
        }
    }
}
