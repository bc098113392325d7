//! A pair of queues as a device of the smoltcp TCP/IP stack.

use std::time::Duration;

use smoltcp::phy::{self, DeviceCapabilities, Medium};
use smoltcp::time::Instant;

use crate::{Burst, Error, Packet, Pool, Result, RxQueue, TxQueue};

const ETHERNET_HEADER: usize = 14;
const BURST: usize = 32;
/// A finished send raises no interrupt, so a frame that waits for ring room is retried this often.
const RETRY_INTERVAL: Duration = Duration::from_millis(1);

/// A [`phy::Device`] for smoltcp 0.14, which reads and writes frames in the card's own buffers.
#[derive(Debug)]
pub struct SmoltcpDevice {
    rx: RxQueue,
    tx: TxQueue,
    pool: Pool,
    frame_limit: usize,
    burst: Burst,
    /// Frames not yet handed to the stack, the oldest last.
    received: Vec<Packet>,
    /// The frame, if any, that did not fit in the transmit ring.
    unsent: Burst,
}

impl SmoltcpDevice {
    /// Sends from buffers of `pool`, which must hold a whole frame of this MTU.
    ///
    /// # Errors
    /// `InvalidInput` if the pool's buffers are too small.
    pub fn new(rx: RxQueue, tx: TxQueue, pool: &Pool, mtu: u16) -> Result<Self> {
        let (frame_limit, room) = (usize::from(mtu) + ETHERNET_HEADER, pool.data_room());
        if frame_limit > room {
            return Err(Error::invalid(format!(
                "an MTU of {mtu} needs buffers of {frame_limit} bytes, and the pool's have {room}; \
                 raise its data room, or lower the MTU"
            )));
        }
        Ok(Self {
            rx,
            tx,
            pool: pool.clone(),
            frame_limit,
            burst: Burst::new(BURST),
            received: Vec::with_capacity(BURST),
            unsent: Burst::new(1),
        })
    }

    /// Sleeps until the stack may have work, or for `timeout`. The port needs
    /// [`interrupts`](crate::PortConfig::interrupts).
    ///
    /// # Errors
    /// As [`RxQueue::wait`].
    pub fn wait(&mut self, timeout: Duration) -> Result<()> {
        if !self.flush() {
            std::thread::sleep(timeout.min(RETRY_INTERVAL));
        } else if self.received.is_empty() {
            self.tx.reclaim();
            self.rx.wait(timeout)?;
        }
        Ok(())
    }

    /// Says whether there is room for another frame.
    fn flush(&mut self) -> bool {
        self.unsent.is_empty() || self.tx.send(&mut self.unsent) > 0
    }

    /// A token's `consume` cannot fail, so its buffer and its room are found first.
    fn reserve(&mut self) -> Option<Packet> {
        self.flush().then_some(())?;
        self.pool
            .alloc()
            .inspect_err(|_| _ = self.tx.reclaim())
            .ok()
    }
}

impl phy::Device for SmoltcpDevice {
    type RxToken<'a> = RxToken;
    type TxToken<'a> = TxToken<'a>;

    fn receive(&mut self, _: Instant) -> Option<(RxToken, TxToken<'_>)> {
        if self.received.is_empty() {
            if self.rx.receive(&mut self.burst) == 0 {
                self.flush();
                return None;
            }
            self.received.extend(self.burst.drain());
            self.received.reverse();
        }
        let packet = self.reserve()?;
        Some((
            RxToken(self.received.pop()?),
            TxToken {
                packet,
                device: self,
            },
        ))
    }

    fn transmit(&mut self, _: Instant) -> Option<TxToken<'_>> {
        Some(TxToken {
            packet: self.reserve()?,
            device: self,
        })
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ethernet;
        capabilities.max_transmission_unit = self.frame_limit;
        capabilities
    }
}

/// A received frame.
#[derive(Debug)]
pub struct RxToken(Packet);

impl phy::RxToken for RxToken {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        if self.0.data().len() == self.0.len() {
            read(self.0.data())
        } else {
            read(&self.0.to_vec())
        }
    }
}

/// The right to send one frame.
#[derive(Debug)]
pub struct TxToken<'a> {
    packet: Packet,
    device: &'a mut SmoltcpDevice,
}

impl phy::TxToken for TxToken<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(mut self, len: usize, write: F) -> R {
        let result = write(self.packet.append(len).expect("the stack keeps to the MTU"));
        self.device
            .unsent
            .push(self.packet)
            .expect("room was reserved");
        self.device.flush();
        result
    }
}
