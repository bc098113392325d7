//! Firmware on a bench: no front, and a user who has one object of each kind.

mod fuzz;
mod refusals;

use std::ops::Range;
use std::sync::atomic::AtomicU64;

use super::memory::{PAGE_LIST, WRITABLE};
use super::objects::KERNEL;
use super::{
    Card, Firmware, Host, Kind, Message, Verdict, cq, execute, header, keys, pacing, rq, sq, tir,
    users, wq,
};
use crate::card::bus::{Event, Interrupts, Memory};
use crate::card::caps::Caps;
use crate::card::clock::Timer;
use crate::card::random::Random;
use crate::card::{Function, PortState};

const BUS_BYTES: u64 = 1 << 20;
const UMEM_PAGES: u64 = 16;
const EQ: u32 = 1;
const RATE: u32 = 1;

/// Memory that reads as zeros and forgets what is written. An access out of bounds panics.
#[derive(Default)]
struct Blank(usize, AtomicU64);

impl Blank {
    fn reach(&self, offset: usize, length: usize) {
        assert!(offset + length <= self.0, "the card left its memory");
    }
}

impl Memory for Blank {
    fn len(&self) -> usize {
        self.0
    }

    fn read<const N: usize>(&self, offset: usize) -> [u8; N] {
        self.reach(offset, N);
        [0; N]
    }

    fn append(&self, offset: usize, length: usize, bytes: &mut Vec<u8>) {
        self.reach(offset, length);
        bytes.resize(bytes.len() + length, 0);
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        self.reach(offset, bytes.len());
    }

    fn load_be32(&self, offset: usize) -> u32 {
        u32::from_be_bytes(self.read(offset))
    }

    fn publish_line(&self, offset: usize, _: [u64; 8]) {
        self.reach(offset, 64);
    }

    fn register(&self, offset: usize) -> &AtomicU64 {
        self.reach(offset, 8);
        self.1.store(0, std::sync::atomic::Ordering::Relaxed);
        &self.1
    }
}

#[derive(Default)]
struct Bare(Firmware);

impl Interrupts for Bare {
    fn raise(&mut self, _: Event) {}
}

impl Host for Bare {
    type Memory = Blank;

    fn firmware(&mut self, _: usize) -> &mut Firmware {
        &mut self.0
    }

    fn memory(&mut self, ranges: &[Range<u64>]) -> Option<Blank> {
        let length = |it: &Range<u64>| (it.end <= BUS_BYTES).then(|| (it.end - it.start) as usize);
        let length = ranges.iter().map(length).sum::<Option<_>>()?;
        Some(Blank(length, AtomicU64::new(0)))
    }

    fn all_memory(&mut self) -> Option<Blank> {
        Some(Blank(BUS_BYTES as usize, AtomicU64::new(0)))
    }

    fn uar_page(&mut self, _: usize, _: u32) -> Option<Blank> {
        Some(Blank(4096, AtomicU64::new(0)))
    }
}

/// Each kind with the opcode that destroys one, users before what they use.
const TEARDOWN: [(Kind, u16); 13] = [
    (Kind::Tir, tir::DESTROY_TIR),
    (Kind::Rqt, tir::DESTROY_RQT),
    (Kind::Rq, rq::DESTROY_RQ),
    (Kind::Sq, sq::DESTROY_SQ),
    (Kind::Tis, sq::DESTROY_TIS),
    (Kind::Cq, cq::DESTROY_CQ),
    (Kind::Mkey, keys::DESTROY_MKEY),
    (Kind::QueueCounter, rq::DEALLOC_Q_COUNTER),
    (Kind::TransportDomain, users::DEALLOC_TRANSPORT_DOMAIN),
    (Kind::Uar, users::DEALLOC_UAR),
    (Kind::Pd, users::DEALLOC_PD),
    (Kind::Umem, keys::DESTROY_UMEM),
    (Kind::Uctx, users::DESTROY_UCTX),
];

struct Bench {
    card: Card<Bare>,
    uid: u16,
}

fn new_user(rights: u32) -> Message {
    Message::new(users::CREATE_UCTX, users::UCTX_BYTES).with(users::RIGHTS, rights)
}

fn new_umem(flags: u64) -> Message {
    // Its pages are apart.
    let pages = (0..UMEM_PAGES).map(|page| (page << 13 | flags).to_be_bytes());
    let command = Message::new(keys::CREATE_UMEM, keys::umem::BYTES);
    command.with(keys::umem::PAGES, UMEM_PAGES).and_list(pages)
}

fn set_rate(index: u32, kilobits: u32) -> Message {
    let command = Message::new(pacing::SET_PP_RATE_LIMIT, pacing::BYTES);
    command
        .with(pacing::INDEX, index)
        .with(pacing::KILOBITS, kilobits)
}

impl Bench {
    fn new(caps: Caps) -> Self {
        let mut card = Card::<Bare>::default();
        card.ports.push(PortState::new(0, [2; 6]));
        card.clock.timers.push(Timer::new(caps.clock_khz, None));
        card.functions.push(Function {
            caps,
            quirks: Default::default(),
            random: Random::new(1),
            permanent_mac: [2; 6],
            local_loopback: false,
            loopback_users: 0,
            delay_drop: Default::default(),
            removed: false,
        });
        card.interrupts
            .0
            .objects
            .insert((Kind::Eq, EQ), KERNEL, 0, Vec::new());
        let mut bench = Self { card, uid: KERNEL };
        bench.uid = bench.run(new_user(users::RAW_TX)).unwrap() as u16;
        for &(kind, _) in TEARDOWN.iter().rev().skip(1) {
            bench.run(bench.maker(kind)).unwrap();
        }
        bench
    }

    fn reply(&mut self, command: Message) -> Verdict<[u8; 512]> {
        let (command, mut reply) = (command.with(header::UID, self.uid), [0; _]);
        execute(&mut self.card, 0, &command, &mut reply).map(|_| reply)
    }

    /// Gives a command under the bench's uid, and returns the number in its reply.
    fn run(&mut self, command: Message) -> Verdict<u32> {
        self.reply(command).map(|it| header::NUMBER.get(&it))
    }

    fn numbers(&self, kind: Kind) -> Vec<u32> {
        self.card
            .interrupts
            .0
            .objects
            .of_kind(kind)
            .map(|it| it.0)
            .collect()
    }

    /// The number of the first object of a kind.
    fn the(&self, kind: Kind) -> u32 {
        self.numbers(kind).first().copied().unwrap_or(0)
    }

    fn queue(&self, opcode: u16, log_wqe_bytes: u32) -> Message {
        Message::new(opcode, PAGE_LIST)
            .with(wq::TYPE, wq::CYCLIC)
            .with(wq::PD, self.the(Kind::Pd))
            .with(wq::CQN, self.the(Kind::Cq))
            .with(wq::LOG_DEPTH, 7u32)
            .with(wq::LOG_WQE_BYTES, log_wqe_bytes)
            .with(wq::UMEM_VALID, true)
            .with(wq::UMEM, self.the(Kind::Umem))
            .with(wq::RECORD_UMEM_VALID, true)
            .with(wq::RECORD_UMEM, self.the(Kind::Umem))
    }

    /// A sound command that makes an object, out of the first of each kind that it needs.
    fn maker(&self, kind: Kind) -> Message {
        let (umem, domain) = (self.the(Kind::Umem), self.the(Kind::TransportDomain));
        match kind {
            Kind::Uctx => new_user(0),
            Kind::Umem => new_umem(WRITABLE),
            Kind::Pd => Message::about(users::ALLOC_PD, 0),
            Kind::Uar => Message::about(users::ALLOC_UAR, 0),
            Kind::TransportDomain => Message::about(users::ALLOC_TRANSPORT_DOMAIN, 0),
            Kind::QueueCounter => Message::about(rq::ALLOC_Q_COUNTER, 0),
            Kind::Mkey => Message::new(keys::CREATE_MKEY, PAGE_LIST)
                .with(keys::MODE, keys::PAGED)
                .with(keys::PD, self.the(Kind::Pd))
                .with(keys::LOCAL_WRITE, true)
                .with(keys::LENGTH, UMEM_PAGES << 12)
                .with(keys::UMEM_VALID, true)
                .with(keys::UMEM, umem),
            Kind::Cq => Message::new(cq::CREATE_CQ, PAGE_LIST)
                .with(cq::EQN, EQ)
                .with(cq::UAR, self.the(Kind::Uar))
                .with(cq::LOG_SIZE, 7u32)
                .with(cq::UMEM_VALID, true)
                .with(cq::UMEM, umem)
                .with(cq::RECORD_UMEM_VALID, true)
                .with(cq::RECORD_UMEM, umem),
            Kind::Tis => Message::new(sq::CREATE_TIS, sq::tis::BYTES).with(sq::tis::DOMAIN, domain),
            Kind::Sq => (self.queue(sq::CREATE_SQ, 6))
                .with(wq::UAR, self.the(Kind::Uar))
                .with(sq::TIS_COUNT, 1u32)
                .with(sq::TIS, self.the(Kind::Tis)),
            Kind::Rq => {
                (self.queue(rq::CREATE_RQ, 5)).with(rq::COUNTER, self.the(Kind::QueueCounter))
            }
            Kind::Rqt => Message::new(tir::CREATE_RQT, tir::BYTES)
                .with(tir::MAX_SIZE, 4u32)
                .with(tir::SIZE, 2u32)
                .and_list([self.the(Kind::Rq).to_be_bytes(); 2]),
            Kind::Tir => Message::new(tir::CREATE_TIR, tir::BYTES)
                .with(tir::DOMAIN, domain)
                .with(tir::INDIRECT, true)
                .with(tir::RQTN, self.the(Kind::Rqt))
                .with(tir::FUNCTION, tir::TOEPLITZ)
                .with(tir::OUTER, tir::select::ADDRESSES),
            _ => set_rate(RATE, 1000),
        }
    }

    /// A modify command for the first object of a kind, with this mask.
    fn change(&self, opcode: u16, kind: Kind, mask: u32) -> Message {
        let command = Message::new(opcode, PAGE_LIST).with(header::NUMBER, self.the(kind));
        command.with(wq::CHANGES, mask)
    }

    /// Takes the first RQ or SQ between states, as firmware numbers them.
    fn movement(&self, kind: Kind, from: u32, to: u32) -> Message {
        let opcode = if kind == Kind::Rq {
            rq::MODIFY_RQ
        } else {
            sq::MODIFY_SQ
        };
        self.change(opcode, kind, 0)
            .with(wq::CURRENT_STATE, from)
            .with(wq::STATE, to)
    }

    /// How many things firmware and the card hold.
    fn holdings(&self) -> [usize; 10] {
        let (card, firmware) = (&self.card, &self.card.interrupts.0);
        [
            firmware.objects.count(),
            firmware.umems.len(),
            firmware.rqts.len(),
            card.uars.len(),
            card.cqs.len(),
            card.rqs.len(),
            card.sqs.len(),
            card.tirs.len(),
            card.queue_counters.len(),
            card.functions[0].loopback_users,
        ]
    }

    /// Destroys everything, and requires that only the EQ is left.
    fn clear(mut self) {
        self.uid = KERNEL;
        for index in self.numbers(Kind::Rate) {
            self.run(set_rate(index, 0)).unwrap();
        }
        for (kind, opcode) in TEARDOWN {
            for number in self.numbers(kind) {
                self.run(Message::about(opcode, number)).unwrap();
            }
        }
        assert_eq!(self.holdings(), [1, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
    }
}
