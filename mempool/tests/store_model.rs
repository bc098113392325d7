//! Model-checks the shared store with loom.

#[path = "../src/store.rs"]
mod store;

mod sync {
    pub use loom::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

    pub fn pause(_: &mut u32) {
        loom::thread::yield_now();
    }
}

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use store::Store;

struct World {
    store: Store<u8>,
    /// Loom fails a run in which two owners' writes to a buffer are not ordered.
    buffers: Vec<UnsafeCell<()>>,
}

// SAFETY: only a buffer's owner touches its cell, which is what the model checks.
unsafe impl Sync for World {}

impl World {
    fn borrow_and_return(&self, most: usize) {
        let mut held = vec![std::ptr::null_mut(); most];
        let count = self.store.take(1, &mut held);
        for buffer in &held[..count] {
            self.buffers[buffer.addr()].with_mut(|_| ());
        }
        if count > 0 {
            self.store.put(&held[..count]);
        }
    }
}

fn check(population: usize, threads: &'static [&'static [usize]]) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let all: Vec<*mut u8> = (0..population)
            .map(std::ptr::without_provenance_mut)
            .collect();
        let buffers = all.iter().map(|_| UnsafeCell::new(())).collect();
        let world = Arc::new(World {
            store: Store::new(population),
            buffers,
        });
        world.store.put(&all);
        let spawn = |&takes: &&'static [usize]| {
            let world = world.clone();
            loom::thread::spawn(move || {
                takes.iter().for_each(|&most| world.borrow_and_return(most))
            })
        };
        for thread in threads.iter().map(spawn).collect::<Vec<_>>() {
            thread.join().unwrap();
        }
        assert_eq!(world.store.len(), population);
        let mut left = vec![std::ptr::null_mut(); population];
        assert_eq!(world.store.take(population, &mut left), population);
        left.sort();
        assert_eq!(left, all);
    });
}

#[test]
fn each_buffer_has_one_owner_while_a_full_ring_wraps() {
    check(2, &[&[1, 2], &[1, 1]]);
}

#[test]
fn each_buffer_has_one_owner_in_bulk_moves() {
    check(4, &[&[3], &[2, 2]]);
}
