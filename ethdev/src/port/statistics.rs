//! A port's statistics. They stay readable after the card has gone, for a last report.

use super::Port;
use crate::driver::{PortDriver, RxCounters, TxCounters};
use crate::{CardDrops, PortStats};

impl<D: PortDriver + ?Sized> Port<D> {
    /// What the port has done. This asks the kernel, so keep it out of a polling loop.
    pub fn stats(&self) -> PortStats {
        self.stats_with(self.driver.drops())
    }

    /// As [`stats`](Self::stats), with only `ring_empty` of the card's drops. The others cost a
    /// reading of all the card's counters, under the kernel's lock of every interface.
    #[doc(hidden)]
    pub fn basic_stats(&self) -> PortStats {
        self.stats_with(CardDrops {
            ring_empty: self.driver.ring_empty_drops(),
            ..CardDrops::default()
        })
    }

    fn stats_with(&self, dropped: CardDrops) -> PortStats {
        let mut rx_queues: Vec<_> = self.rx.counters().map(RxCounters::read).collect();
        let mut tx_queues: Vec<_> = self.tx.counters().map(TxCounters::read).collect();
        let (rx, tx) = (
            rx_queues.iter().copied().sum(),
            tx_queues.iter().copied().sum(),
        );
        rx_queues.truncate(self.rx.configured());
        tx_queues.truncate(self.tx.configured());
        PortStats {
            rx,
            tx,
            dropped,
            rx_queues,
            tx_queues,
        }
    }

    /// Every counter by name: the queues', such as `rx_q0_packets`, then the card's own.
    pub fn extended_stats(&self) -> Vec<(String, u64)> {
        let mut all = Vec::new();
        for (index, queue) in self.rx.counters().take(self.rx.configured()).enumerate() {
            all.extend(
                queue
                    .read()
                    .named()
                    .map(|(name, count)| (format!("rx_q{index}_{name}"), count)),
            );
        }
        for (index, queue) in self.tx.counters().take(self.tx.configured()).enumerate() {
            all.extend(
                queue
                    .read()
                    .named()
                    .map(|(name, count)| (format!("tx_q{index}_{name}"), count)),
            );
        }
        all.extend(self.driver.card_counters());
        all
    }

    /// Makes every statistic read zero, the queues' too. They may be running.
    pub fn reset_stats(&self) {
        self.rx.counters().for_each(RxCounters::reset);
        self.tx.counters().for_each(TxCounters::reset);
        self.driver.reset_counters();
    }
}
