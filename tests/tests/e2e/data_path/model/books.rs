//! The reference model: where every frame is, and so what the counters must say.

use std::collections::{BTreeMap, VecDeque};

use pollux_pmd::{Packet, RxStats, TxStats};
use pollux_sim::Loss;
use pollux_tests::numbered::number;

/// A completion that waits in a receive queue.
#[derive(Debug)]
enum Waiting {
    Frame(Vec<u8>),
    /// A striding queue has the frame, and cannot copy it out.
    TooLongToCopy,
    TooLong,
    Fatal,
}

/// One receive queue.
#[derive(Debug, Default)]
pub struct Inbound {
    waiting: VecDeque<Waiting>,
    counted: RxStats,
    /// The longest frame that it can deliver.
    pub room: usize,
    /// The bytes that follow each frame.
    pub fcs: usize,
}

impl Inbound {
    /// Notes what the card did with a frame for this queue.
    pub fn arrived(&mut self, frame: Vec<u8>, loss: Option<Loss>) {
        self.waiting.extend(match loss {
            None if frame.len() > self.room => Some(Waiting::TooLongToCopy),
            None => Some(Waiting::Frame(frame)),
            Some(Loss::LongerThanBuffer) => Some(Waiting::TooLong),
            Some(Loss::RxFatalError) => Some(Waiting::Fatal),
            Some(_) => None,
        });
    }

    /// Checks what a call delivered and counted. It must be the oldest completions, in order.
    pub fn polled(&mut self, packets: &[Packet], stats: RxStats) {
        let total = |it: RxStats| it.packets + it.oversize + it.errors + it.discarded;
        let discards = stats.discarded != self.counted.discarded;
        let mut packets = packets.iter();
        for _ in total(self.counted)..total(stats) {
            let counted = &mut self.counted;
            match self
                .waiting
                .pop_front()
                .expect("more was counted than came")
            {
                Waiting::Frame(_) | Waiting::TooLongToCopy if discards => counted.discarded += 1,
                Waiting::Frame(frame) => {
                    let packet = packets.next().expect("a frame is missing").to_vec();
                    assert_eq!(packet[..packet.len() - self.fcs], frame);
                    counted.packets += 1;
                    counted.bytes += packet.len() as u64;
                }
                Waiting::TooLong | Waiting::TooLongToCopy => counted.oversize += 1,
                Waiting::Fatal => counted.errors += 1,
            }
        }
        assert!(packets.next().is_none(), "a packet was not counted");
        assert!(!discards || self.waiting.is_empty(), "a reset left frames");
        (self.counted.no_buffer, self.counted.recoveries) = (stats.no_buffer, stats.recoveries);
        assert_eq!(stats, self.counted);
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }
}

/// One transmit queue.
#[derive(Debug, Default)]
pub struct Outbound {
    /// The frames accepted that the card has neither sent nor lost, each with its place in line.
    unsent: BTreeMap<u32, (u64, Vec<u8>)>,
    last_sent: u64,
    counted: TxStats,
    /// The frames lost to an error, or to a reset.
    flushed: u64,
    /// Whether it has been stopped, and so may not know what became of some frames.
    pub interrupted: bool,
}

impl Outbound {
    /// Notes a packet that the queue took, as it should look on the cable.
    pub fn accepted(&mut self, frame: Vec<u8>) {
        if frame.len() < 14 {
            self.counted.rejected += 1;
            return;
        }
        self.counted.packets += 1;
        self.counted.bytes += frame.len() as u64;
        let place = self.counted.packets;
        assert!(self.unsent.insert(number(&frame), (place, frame)).is_none());
    }

    /// Notes what the card did with a frame. Returns false if it is not this queue's.
    pub fn left(&mut self, frame: &[u8], loss: Option<Loss>) -> bool {
        let Some((place, expected)) = self.unsent.remove(&number(frame)) else {
            return false;
        };
        // A card that inserts tags itself has not done so for a WQE that failed.
        let failed = matches!(loss, Some(Loss::TxFatalError | Loss::TxFlushed));
        if failed && expected[12..].starts_with(&[0x81, 0]) && frame.len() < expected.len() {
            assert_eq!(frame, [&expected[..12], &expected[16..]].concat());
        } else {
            assert_eq!(frame, expected);
        }
        match loss {
            None => assert!(std::mem::replace(&mut self.last_sent, place) < place),
            Some(Loss::TxFatalError | Loss::TxFlushed) => self.flushed += 1,
            Some(other) => assert_eq!(other, Loss::TxLinkDown),
        }
        true
    }

    pub fn check(&self, stats: TxStats) {
        let known = |it: TxStats| (it.packets, it.bytes, it.rejected);
        assert_eq!(known(stats), known(self.counted));
    }

    /// As `check`, once nothing is in flight.
    pub fn check_at_rest(&self, stats: TxStats) {
        self.check(stats);
        assert!(
            self.unsent.is_empty(),
            "frames vanished: {:?}",
            self.unsent.keys()
        );
        let bounds = stats.failed..=stats.failed + stats.unconfirmed;
        assert!(
            bounds.contains(&self.flushed),
            "{} lost, {stats:?}",
            self.flushed
        );
        assert!(self.interrupted || stats.unconfirmed == 0);
    }
}
