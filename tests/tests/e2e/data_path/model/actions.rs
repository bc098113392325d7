//! The things that an application and its card do, each entered in the books.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;
use pollux_pmd::{Burst, Packet, RxOffloads, TxOffload};
use pollux_sim::Loss;
use pollux_tests::flows::{Flow, tagged};
use pollux_tests::frames::STRANGER_MAC;
use pollux_tests::numbered::{chain, frame, number};
use pollux_tests::rig::Rig;
use pollux_tests::setup::Setup;

use super::books::{Inbound, Outbound};
use super::choices::{self, one_of};

/// Queues are sized for an MTU of 1500, and the port's is then raised so that frames overflow.
const LONGEST: usize = 2400;

pub struct World<'a> {
    rig: &'a mut Rig,
    setup: &'a Setup,
    random: Rng,
    inbound: Vec<Inbound>,
    outbound: Vec<Outbound>,
    /// The application's packets, each with the bytes that it must keep.
    held: Vec<(Packet, Vec<u8>)>,
    hoard: Vec<Packet>,
    numbered: u32,
    /// The buffers of each receive descriptor.
    segments: u32,
    /// Whether any packet may have gone wholly into its WQE.
    may_have_inlined: bool,
}

impl<'a> World<'a> {
    pub fn new(rig: &'a mut Rig, setup: &'a Setup, random: Rng) -> Self {
        rig.card.set_mtu(LONGEST as u16);
        // Has the driver hear of it now.
        rig.port.next_event();
        let fcs = 4 * usize::from(setup.port.rx_offloads.contains(RxOffloads::KEEP_FCS));
        let (head, tail) = (rig.pool.data_room(), rig.pool.data_room() + 128);
        let rooms = (0..).map(|log| head + ((1 << log) - 1) * tail - fcs);
        let (log, room) = rooms.enumerate().find(|it| it.1 >= 1518).unwrap();
        let inbound = |_| {
            let mut queue = Inbound::default();
            (queue.room, queue.fcs) = (room, fcs);
            queue
        };
        Self {
            may_have_inlined: rig.tx.iter().any(|it| it.info().path.contains("inline")),
            inbound: rig.rx.iter().map(inbound).collect(),
            outbound: rig.tx.iter().map(|_| Outbound::default()).collect(),
            rig,
            setup,
            random,
            held: Vec::new(),
            hoard: Vec::new(),
            numbered: 0,
            segments: 1 << log,
        }
    }

    pub fn act(&mut self) {
        let (random, rig) = (&mut self.random, &mut *self.rig);
        let (rx, tx) = (random.usize(..rig.rx.len()), random.usize(..rig.tx.len()));
        let most = one_of(random, &[1, 9, 40, 130]);
        let (count, stop) = (random.usize(1..=most), random.u8(..4) == 0);
        // A command may fail, and then must change nothing.
        match random.u8(..100) {
            0..22 => self.arrive(count),
            22..47 => self.poll(rx, count),
            47..62 => self.send(tx, count),
            62..68 => _ = rig.tx[tx].reclaim(),
            68..74 => _ = rig.card.0.step(),
            74..82 => self.free(count * 3),
            82 => self.hoard.extend(rig.starve(count / 4)),
            83..86 => self.hoard.clear(),
            86..89 => choices::fault(rig.card.cable(), random),
            89 => choices::habit(rig.card.cable(), random),
            90 => _ = rig.rx[rx].pending(),
            91..94 => {
                _ = if stop {
                    rig.rx[rx].stop()
                } else {
                    rig.rx[rx].start()
                }
            }
            94..97 => {
                self.outbound[tx].interrupted |= stop;
                _ = if stop {
                    rig.tx[tx].stop()
                } else {
                    rig.tx[tx].start()
                };
            }
            97..99 => {
                _ = if stop {
                    rig.port.stop()
                } else {
                    rig.port.start()
                }
            }
            _ => self.replace_queues(rx, tx),
        }
    }

    fn next_number(&mut self) -> u32 {
        self.numbered += 1;
        self.numbered
    }

    /// Frames of two flows arrive in one step of the card.
    fn arrive(&mut self, count: usize) {
        let flows = [(); 2].map(|()| Flow::udp_to(self.random.u16(1..1000)));
        let longest = one_of(&mut self.random, &[100, 100, 1514, LONGEST]);
        let mut frames = Vec::new();
        for _ in 0..count {
            let flow = flows[usize::from(self.random.u8(..16) == 0)];
            let mut bytes = frame(self.next_number(), self.random.usize(74..=longest));
            bytes[12..74].copy_from_slice(&flow.frame(STRANGER_MAC)[12..]);
            self.rig.card.cable().inject(&bytes);
            frames.push((self.rig.port.rss().queue(&flow.tuple()).unwrap(), bytes));
        }
        self.rig.card.0.step();
        let (lost, kernel) = (self.hear_card(), self.rig.card.cable().take_kernel());
        assert!(kernel.is_empty() || !self.rig.port.is_started());
        for (queue, frame) in frames.into_iter().filter(|it| !kernel.contains(&it.1)) {
            let loss = lost.get(&number(&frame)).copied();
            self.inbound[usize::from(queue)].arrived(frame, loss);
        }
        // An overrun is an event, which would otherwise be heard at a time of its own.
        if lost.values().any(|&loss| loss == Loss::RxCqOverrun) {
            self.rig.port.next_event();
        }
    }

    /// Books the frames that the card has sent or failed to, and returns the other losses.
    fn hear_card(&mut self) -> HashMap<u32, Loss> {
        let cable = self.rig.card.cable();
        let sent = cable.take_sent().into_iter().map(|frame| (None, frame));
        let lost = cable
            .take_lost()
            .into_iter()
            .map(|(loss, frame)| (Some(loss), frame));
        let inbound = |(loss, frame): (Option<Loss>, Vec<u8>)| {
            if loss.is_some_and(|loss| !loss.name().starts_with("tx_")) {
                return Some((number(&frame), loss?));
            }
            let known = self.outbound.iter_mut().any(|it| it.left(&frame, loss));
            assert!(known, "nobody sent {frame:02x?}, or it went twice");
            None
        };
        sent.chain(lost).filter_map(inbound).collect()
    }

    fn poll(&mut self, queue: usize, count: usize) {
        let (mut burst, rx) = (Burst::new(count), &mut self.rig.rx[queue]);
        assert_eq!(rx.receive(&mut burst), burst.len());
        let packets: Vec<_> = burst.drain().collect();
        self.inbound[queue].polled(&packets, rx.stats());
        let with_bytes = |packet: Packet| {
            let bytes = packet.to_vec();
            (packet, bytes)
        };
        self.held.extend(packets.into_iter().map(with_bytes));
    }

    fn free(&mut self, count: usize) {
        for (packet, bytes) in self.held.drain(..count.min(self.held.len())) {
            assert_eq!(packet.to_vec(), bytes, "a held packet has changed");
        }
    }

    /// Sends held packets and new ones, of which a few in some bursts are unusual.
    fn send(&mut self, queue: usize, count: usize) {
        let (mut burst, mut frames) = (Burst::new(count), Vec::new());
        let (unusual, forwards) = (self.random.bool(), self.random.bool());
        while !burst.is_full() {
            let fits = |it: &mut (Packet, Vec<u8>)| forwards && it.1.len() <= LONGEST;
            let Some((packet, bytes)) = self.held.pop_if(fits).or_else(|| self.make(unusual))
            else {
                break;
            };
            burst.push(packet).unwrap();
            frames.push(bytes);
        }
        let offered = frames.len();
        let rejected = self.rig.tx[queue].stats().rejected;
        let taken = self.rig.tx[queue].send(&mut burst);
        assert_eq!(taken + burst.len(), offered);
        frames.truncate(taken);
        let runts = frames.iter().filter(|frame| frame.len() < 14).count();
        assert_eq!(self.rig.tx[queue].stats().rejected, rejected + runts as u64);
        frames
            .into_iter()
            .for_each(|it| self.outbound[queue].accepted(it));
    }

    /// A new packet, and what it should look like on the cable, if the pool is not short.
    fn make(&mut self, unusual: bool) -> Option<(Packet, Vec<u8>)> {
        let longest = one_of(&mut self.random, &[64, 300, 1500]);
        let mut bytes = frame(self.next_number(), self.random.usize(14..=longest));
        let kind = self.random.u8(..if unusual { 10 } else { 1 });
        let cuts = if kind == 1 {
            self.random.usize(1..25)
        } else {
            0
        };
        let cuts: Vec<_> = (0..cuts).map(|_| self.random.usize(..40)).collect();
        bytes.truncate(if kind == 2 { 13 } else { usize::MAX });
        if self.rig.pool.available() < cuts.len() + 13 {
            return None;
        }
        let mut packet = chain(&self.rig.pool, &bytes, &cuts);
        if kind == 3 {
            // The header that takes the tag is always inlined.
            self.may_have_inlined |= bytes.len() == 14;
            packet.set_tx_offload(TxOffload::new().vlan(9));
            bytes = tagged(&bytes, 9);
        }
        Some((packet, bytes))
    }

    fn replace_queues(&mut self, rx: usize, tx: usize) {
        self.heal();
        let (port, pool) = (&mut self.rig.port, &self.rig.pool);
        self.outbound[tx].interrupted = true;
        drop(self.rig.tx.remove(tx));
        let queue = port.tx_queue(tx as u16, &self.setup.tx).unwrap();
        self.rig.tx.insert(tx, queue);
        // Other queues may have taken its buffers' place, so it needs the pool to be rich.
        if pool.available() >= 128 {
            drop(self.rig.rx.remove(rx));
            self.rig.card.set_mtu(1500);
            let queue = port.rx_queue(rx as u16, pool, &self.setup.rx).unwrap();
            self.rig.card.set_mtu(LONGEST as u16);
            port.next_event();
            self.rig.rx.insert(rx, queue);
        }
    }

    fn heal(&mut self) {
        self.rig.card.cable().clear_faults();
        self.hoard.clear();
        self.free(usize::MAX);
    }

    /// Checks the counters, and that no buffer has two owners or none.
    pub fn audit(&mut self) {
        assert!(self.hear_card().is_empty());
        for (books, queue) in self.inbound.iter_mut().zip(&self.rig.rx) {
            books.polled(&[], queue.stats());
        }
        for (books, queue) in self.outbound.iter().zip(&self.rig.tx) {
            books.check(queue.stats());
        }
        // If a queue also has one of these, its frame is now spoiled, which the books will show.
        let mut free = self.rig.starve(0);
        free.iter_mut()
            .for_each(|it| it.append(64).unwrap().fill(0));
        let mut seen = HashSet::new();
        let ours = self
            .held
            .iter()
            .map(|it| &it.0)
            .chain(&self.hoard)
            .chain(&free);
        let heads_and_tails = |at: usize| [at, at + 128, at - 128];
        for segment in ours.flat_map(Packet::segments) {
            let at = segment.as_ptr().addr();
            assert!(
                !heads_and_tails(at).iter().any(|it| seen.contains(it)),
                "two owners"
            );
            seen.insert(at);
        }
        let sending: usize = self.rig.tx.iter().map(|it| it.in_flight()).sum();
        let running = self
            .rig
            .rx
            .iter()
            .map(|it| it.info())
            .filter(|it| it.started);
        let most_posted: u32 = running
            .map(|it| (it.descriptors * self.segments).max(64))
            .sum();
        // An inlined packet is in flight with no buffer, so `sending` may then be too many.
        let rest = self.rig.pool.capacity() - seen.len();
        assert!(
            self.may_have_inlined || sending <= rest,
            "{sending} in flight of {rest}"
        );
        assert!(
            rest <= most_posted as usize + sending,
            "{rest} buffers posted or being sent"
        );
    }

    /// With the faults gone, everything must come out, and every queue must work again.
    pub fn finish(mut self) {
        self.heal();
        self.rig.port.start().unwrap();
        self.rig.tx.iter_mut().for_each(|it| it.start().unwrap());
        self.drain();
        self.rig.rx.iter_mut().for_each(|it| it.start().unwrap());
        self.drain();

        let before = self.rig.card.cable().counters();
        for round in 0..12 {
            self.arrive(2);
            self.send(round % self.outbound.len(), 30);
            self.drain();
        }
        let (truth, stats) = (self.rig.card.cable().counters(), self.rig.port.stats());
        let too_long = truth.lost(Loss::LongerThanBuffer) - before.lost(Loss::LongerThanBuffer);
        assert_eq!(truth.total_lost() - before.total_lost(), too_long);
        assert!(truth.sent > before.sent);
        assert_eq!(stats.dropped.ring_empty, truth.lost(Loss::OutOfBuffer));
        assert_eq!(self.rig.card.0.breaches(), [""; 0]);
    }

    fn drain(&mut self) {
        // Enough for a recovery that has failed a few times, and is spacing out its attempts.
        for round in 0..400 {
            self.rig.card.0.step();
            self.rig.tx.iter_mut().for_each(|it| _ = it.reclaim());
            (0..self.inbound.len()).for_each(|queue| self.poll(queue, 8));
            self.free(usize::MAX);
            let sending = self.rig.tx.iter().any(|it| it.in_flight() > 0);
            if round > 8 && !sending && self.inbound.iter().all(Inbound::is_empty) {
                break;
            }
        }
        self.audit();
        assert!(
            self.inbound.iter().all(Inbound::is_empty),
            "frames are stuck"
        );
        for (books, queue) in self.outbound.iter().zip(&self.rig.tx) {
            books.check_at_rest(queue.stats());
        }
    }
}
