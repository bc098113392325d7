//! The card behind its lock, and the loop of its thread.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use crate::card::Card;
use crate::host::Plugged;

/// How long the thread stays awake after its last work, and how long it then naps.
const ALERT: Duration = Duration::from_micros(100);
const NAP: Duration = Duration::from_micros(50);
/// After this much quiet, the files are brought up to date and the naps get longer.
const QUIET: Duration = Duration::from_millis(20);
const LONG_NAP: Duration = Duration::from_micros(500);

pub(crate) struct Engine {
    card: Mutex<Card>,
    /// Callers that want the lock. It is not fair, so the thread stands back for them.
    waiting: AtomicUsize,
    process: u32,
    /// What the host shows of each function.
    pub devices: OnceLock<Vec<Weak<Plugged>>>,
}

impl Engine {
    pub fn new(card: Card) -> Self {
        Self {
            card: Mutex::new(card),
            waiting: AtomicUsize::new(0),
            process: std::process::id(),
            devices: OnceLock::new(),
        }
    }

    pub fn is_inherited(&self) -> bool {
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
        let unplugged = std::mem::take(&mut card.unplugged);
        drop(card);
        for function in unplugged {
            if let Some(device) = self.devices.get().and_then(|all| all[function].upgrade()) {
                device.remove();
            }
        }
        result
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
}
