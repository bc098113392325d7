//! The card behind its lock, and the loop of its thread.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crate::card::Card;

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
}

impl Engine {
    pub fn new(card: Card) -> Self {
        Self {
            card: Mutex::new(card),
            waiting: AtomicUsize::new(0),
            process: std::process::id(),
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

    /// Steps the card until it is halted.
    pub fn run(&self) {
        let mut idle_since = None;
        loop {
            while self.waiting.load(Relaxed) != 0 {
                thread::yield_now();
            }
            let mut card = self.lock();
            if card.halted {
                return;
            }
            if card.step() != 0 {
                idle_since = None;
                continue;
            }
            let idle = idle_since.get_or_insert_with(Instant::now).elapsed();
            if idle > QUIET {
                card.flush_files();
            }
            drop(card);
            if idle < ALERT {
                std::hint::spin_loop();
            } else {
                thread::sleep(if idle < QUIET { NAP } else { LONG_NAP });
            }
        }
    }
}
