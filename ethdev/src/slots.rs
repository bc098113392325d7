//! Which queue indices are in use, and their counters.

use std::sync::{Arc, Weak};

use pollux_mempool::driver::SharedRef;

use crate::{Error, ErrorKind, Result};

/// The right to be the queue with some index. Dropping it frees the index.
#[derive(Debug)]
pub struct Claim<C> {
    index: u16,
    counters: SharedRef<C>,
    _held: Arc<()>,
}

impl<C> Claim<C> {
    /// The queue's index.
    pub fn index(&self) -> u16 {
        self.index
    }

    /// The counters that the queue alone may raise.
    pub fn counters(&self) -> &SharedRef<C> {
        &self.counters
    }
}

/// The queues of one direction. Counters outlive their queues, so a port's totals never fall.
#[derive(Debug)]
pub(crate) struct Slots<C> {
    direction: &'static str,
    configured: u16,
    slots: Vec<(SharedRef<C>, Weak<()>)>,
}

impl<C> Slots<C> {
    pub fn new(direction: &'static str) -> Self {
        Self {
            direction,
            configured: 0,
            slots: Vec::new(),
        }
    }

    /// Makes sure of the counters for so many queues.
    pub fn reserve(&mut self, count: u16, make: impl Fn() -> Result<SharedRef<C>>) -> Result<()> {
        while self.slots.len() < count.into() {
            self.slots.push((make()?, Weak::new()));
        }
        Ok(())
    }

    /// They have been reserved.
    pub fn configure(&mut self, count: u16) {
        self.configured = count;
    }

    pub fn claim(&mut self, index: u16) -> Result<Claim<C>> {
        let (direction, count) = (self.direction, self.configured);
        if index >= count {
            return Err(Error::invalid(format!(
                "there is no {direction} queue {index}: the port is configured with {count}"
            )));
        }
        let (counters, holder) = &mut self.slots[usize::from(index)];
        if holder.strong_count() > 0 {
            let message =
                format!("{direction} queue {index} exists; drop it before setting it up again");
            return Err(Error::new(ErrorKind::WrongState, message));
        }
        let held = Arc::new(());
        *holder = Arc::downgrade(&held);
        Ok(Claim {
            index,
            counters: counters.clone(),
            _held: held,
        })
    }

    /// The first configured index that is claimed, or the first that is not.
    pub fn first(&self, claimed: bool) -> Option<usize> {
        let mut configured = self.slots.iter().take(self.configured.into());
        configured.position(|(_, holder)| (holder.strong_count() > 0) == claimed)
    }

    /// The indices that are claimed.
    pub fn claimed(&self) -> impl Iterator<Item = u16> {
        let slots = (0..self.configured).zip(&self.slots);
        slots.filter_map(|(index, (_, holder))| (holder.strong_count() > 0).then_some(index))
    }

    /// The counters of every queue that the port has ever had.
    pub fn counters(&self) -> impl Iterator<Item = &C> {
        self.slots.iter().map(|(counters, _)| &**counters)
    }

    pub fn configured(&self) -> usize {
        self.configured.into()
    }
}
