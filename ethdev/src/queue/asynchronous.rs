//! A receive queue for tokio's tasks.

use std::io;
use std::os::fd::OwnedFd;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::coop;

use super::rx::{RxQueue, no_interrupts};
use crate::{Burst, Error, Result};

/// A receive queue whose task sleeps on the card's interrupt while no packet comes. It needs the
/// `tokio` feature.
///
/// Sending never waits, so a task uses a [`TxQueue`](crate::TxQueue) as it is.
///
/// ```
/// use pollux_ethdev::{AsyncRxQueue, Burst, Result, RxQueue, TxQueue};
///
/// async fn reflect(rx: RxQueue, mut tx: TxQueue) -> Result<()> {
///     let (mut rx, mut burst) = (AsyncRxQueue::new(rx)?, Burst::new(32));
///     loop {
///         rx.receive(&mut burst).await?;
///         tx.send(&mut burst);
///         burst.clear();
///     }
/// }
/// ```
#[derive(Debug)]
pub struct AsyncRxQueue {
    interrupt: AsyncFd<OwnedFd>,
    queue: RxQueue,
}

impl AsyncRxQueue {
    /// Hands the queue's interrupt to the current runtime.
    ///
    /// # Errors
    /// `InvalidInput` if the port lacks [`interrupts`](crate::PortConfig::interrupts). The
    /// system's refusal, if the runtime cannot watch one more descriptor.
    ///
    /// # Panics
    /// Outside a runtime that has I/O enabled, as tokio's own sockets do.
    pub fn new(queue: RxQueue) -> Result<Self> {
        let descriptor = queue.interrupt_fd().ok_or_else(no_interrupts)?;
        let own = descriptor.try_clone_to_owned().map_err(cannot_wait)?;
        #[allow(
            deprecated,
            reason = "it is sound with an owned descriptor that is never lent"
        )]
        let interrupt = AsyncFd::with_interest(own, Interest::READABLE).map_err(cannot_wait)?;
        Ok(Self { interrupt, queue })
    }

    /// Waits for packets, appends them to `burst`, and returns how many. That is zero only if the
    /// burst is full. Other tasks get their turn under steady traffic too.
    ///
    /// It may be cancelled, as by `select!`, and no packet is lost.
    ///
    /// # Errors
    /// `Removed` once the card has gone, and `System` if the runtime is shutting down.
    pub async fn receive(&mut self, burst: &mut Burst) -> Result<usize> {
        loop {
            coop::consume_budget().await;
            let count = self.queue.receive(burst);
            if count > 0 || burst.is_full() {
                return Ok(count);
            }
            if self.queue.arm()? {
                // Cleared first, so that an interrupt after the acknowledgement wakes the task.
                let ready = self.interrupt.readable().await;
                ready.map_err(cannot_wait)?.clear_ready();
                self.queue.acknowledge();
            }
        }
    }

    /// The queue, for its statistics and the like.
    pub fn get_ref(&self) -> &RxQueue {
        &self.queue
    }

    /// The queue, to stop, start or poll it. Do not put another in its place.
    pub fn get_mut(&mut self) -> &mut RxQueue {
        &mut self.queue
    }

    /// Takes the queue back from the runtime.
    pub fn into_inner(self) -> RxQueue {
        self.queue
    }
}

fn cannot_wait(cause: io::Error) -> Error {
    Error::system("cannot wait for packets", &cause)
}
