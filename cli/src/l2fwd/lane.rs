//! The path from one receive queue to one transmit queue.

use pollux_ethdev::{Burst, RxQueue, TxQueue};

use crate::workers::Lane;

pub struct Forward {
    pub rx: RxQueue,
    pub tx: TxQueue,
    pub burst: Burst,
    /// The destination and source addresses to write.
    pub addresses: Option<[u8; 12]>,
}

impl Lane for Forward {
    /// While the transmit ring is full, frames wait in the receive ring.
    #[inline]
    fn turn(&mut self) -> usize {
        let mut received = 0;
        if self.burst.is_empty() {
            received = self.rx.receive(&mut self.burst);
            if received == 0 {
                return 0;
            }
            if let Some(addresses) = self.addresses {
                let headers = self.burst.frames_mut().filter_map(<[u8]>::first_chunk_mut);
                headers.for_each(|header| *header = addresses);
            }
        }
        received + self.tx.send(&mut self.burst)
    }

    fn flush(&mut self) -> bool {
        self.tx.send(&mut self.burst);
        self.tx.reclaim();
        self.tx.in_flight() > 0 || !self.burst.is_empty()
    }

    fn awaited(&mut self) -> Option<&mut RxQueue> {
        self.burst.is_empty().then_some(&mut self.rx)
    }
}
