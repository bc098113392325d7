//! A plain classifier, which tries every entry in turn on a key of its own making, judges the tables.

use std::collections::BTreeMap;

use super::*;
use crate::card::Vport;
use crate::card::random::Random;
use crate::frame::{self, FlexParser};

const TABLES: usize = 3;
const GROUPS: u32 = 6;
const GROUP_SIZE: u32 = 8;
const ORIGIN: Origin = Origin {
    vport: 3,
    sq: 0x123,
    parser: FlexParser(0),
};

/// `fte_match_param`, with the bit offsets of Linux's `mlx5_ifc.h`.
#[derive(Clone)]
struct PlainKey([u8; 448]);

impl PlainKey {
    const CLEAR: Self = Self([0; 448]);

    fn put(&mut self, at: usize, width: usize, value: impl Into<u128>) {
        let value = value.into();
        for bit in (0..width).filter(|bit| value >> (width - 1 - bit) & 1 == 1) {
            self.0[(at + bit) / 8] |= 0x80 >> ((at + bit) % 8);
        }
    }

    fn and(&self, mask: &Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at] & mask.0[at]))
    }

    fn param(&self) -> MatchParam {
        MatchParam::from_bytes(&self.0)
    }
}

/// Offsets and widths, in the outer or inner headers and in misc.
#[rustfmt::skip]
const HEADER_FIELDS: &[(usize, usize)] = &[
    (0, 48), (0x30, 16), (0x40, 48), (0x70, 3), (0x74, 12), (0x80, 8), (0x88, 6), (0x8e, 2),
    (0x90, 1), (0x91, 1), (0x92, 1), (0x93, 4), (0x97, 9), (0xa0, 16), (0xb0, 16), (0xd8, 8),
    (0xe0, 16), (0xf0, 16), (0x100, 128), (0x180, 128),
];
#[rustfmt::skip]
const MISC_FIELDS: &[(usize, usize)] = &[
    (0, 1), (2, 1), (3, 1), (8, 24), (0x30, 16), (0x40, 16), (0x50, 16), (0x60, 4), (0x70, 16),
    (0x80, 32), (0xa0, 24), (0xec, 20), (0x10c, 20), (0x180, 32),
];
const MISC: usize = 0x200;
const INNER: usize = 0x400;
const MISC3: usize = 0x800;

struct Dice(Random);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        (self.0.next() >> 32) as usize % limit
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Writes a frame, and what the card should make of it at `base`.
    fn ethernet(&mut self, key: &mut PlainKey, base: usize) -> Vec<u8> {
        let macs = [0x0200_0000_0001_u64, 0x0100_5e00_0102, 0xfe11_2233_4455];
        let (to, from) = (self.pick(&macs), self.pick(&macs));
        key.put(base + 0x40, 48, to);
        key.put(base, 48, from);
        let mut frame = [&to.to_be_bytes()[2..], &from.to_be_bytes()[2..]].concat();
        for depth in 0..self.pick(&[0, 0, 1, 2]) {
            let (is_services, tci) = (self.below(2), self.pick(&[0_u16, 7, 0xb123]));
            let side = usize::from(base == INNER);
            let (tci_at, kind_at) = match depth {
                0 => (base + 0x70, base + 0x90 + is_services),
                _ => (
                    MISC + 0x40 + side * 16,
                    MISC + 0x60 + side + is_services * 2,
                ),
            };
            key.put(tci_at, 16, tci);
            key.put(kind_at, 1, true);
            frame.extend(
                [[0x8100, 0x88a8][is_services], tci]
                    .map(u16::to_be_bytes)
                    .concat(),
            );
        }
        let ethertype = self.pick(&[0x0800_u16, 0x0800, 0x86dd, 0x86dd, 0x0806]);
        frame.extend(ethertype.to_be_bytes());
        frame.extend(self.network(key, base, ethertype));
        frame
    }

    fn network(&mut self, key: &mut PlainKey, base: usize, ethertype: u16) -> Vec<u8> {
        key.put(base + 0x30, 16, ethertype);
        if ethertype == 0x0806 {
            return vec![0x45; 46];
        }
        let (class, ttl) = (self.pick(&[0_u8, 0xb9, 0x46]), self.pick(&[1_u8, 64]));
        let (protocol, is_fragment) = (self.pick(&[6_u8, 17, 17, 47, 50, 132]), self.below(8) == 0);
        let ends =
            [(); 2].map(|()| self.pick(&[0x0a00_0001, 0x2001 << 112 | 0xdead_beef_c0a8_0102]));
        key.put(base + 0x80, 16, u16::from_be_bytes([protocol, class]));
        key.put(base + 0x92, 1, is_fragment);
        key.put(base + 0xd8, 8, ttl);
        let mut packet;
        if ethertype == 0x0800 {
            packet = vec![
                0x45,
                class,
                0,
                0,
                9,
                9,
                0x20 * u8::from(is_fragment),
                0,
                ttl,
                protocol,
                0,
                0,
            ];
            key.put(base + 0x93, 4, 4_u8);
            for (at, address) in [0x160, 0x1e0].into_iter().zip(ends) {
                key.put(base + at, 32, address);
                packet.extend((address as u32).to_be_bytes());
            }
        } else {
            let label = self.pick(&[0_u32, 0xf_1234]);
            packet = (6 << 28 | u32::from(class) << 20 | label)
                .to_be_bytes()
                .to_vec();
            packet.extend([0, 0, if is_fragment { 44 } else { protocol }, ttl]);
            key.put(base + 0x93, 4, 6_u8);
            key.put(MISC + if base == INNER { 0x10c } else { 0xec }, 20, label);
            for (at, address) in [0x100, 0x180].into_iter().zip(ends) {
                key.put(base + at, 128, address);
                packet.extend(u128::to_be_bytes(address));
            }
            packet.extend(
                [protocol, 0, 0, 1, 0, 0, 0, 9]
                    .iter()
                    .filter(|_| is_fragment),
            );
        }
        // A fragment's payload is not read, whatever it looks like.
        let mut unread = PlainKey::CLEAR;
        packet.extend(self.transport(if is_fragment { &mut unread } else { key }, base, protocol));
        packet
    }

    fn transport(&mut self, key: &mut PlainKey, base: usize, protocol: u8) -> Vec<u8> {
        let ports = self.pick(&[7_u32, 0xc001]) << 16 | self.pick(&[80, 4789]);
        let mut bytes = ports.to_be_bytes().to_vec();
        match (protocol, base) {
            (6, _) => {
                let flags = self.pick(&[0x002_u16, 0x118]);
                key.put(base + 0xa0, 32, ports);
                key.put(base + 0x97, 9, flags);
                let numbers = MISC3 + if base == INNER { 0 } else { 0x20 };
                key.put(numbers, 32, 0x0102_0304_u32);
                key.put(numbers + 0x40, 32, 0x0506_0708_u32);
                bytes.extend((1..=8).chain((0x5000 | flags).to_be_bytes()));
            }
            (17, _) => {
                key.put(base + 0xe0, 32, ports);
                if (ports as u16, base) == (4789, 0) {
                    let vni = self.pick(&[5_u32, 0xab_cdef]);
                    key.put(MISC + 0xa0, 24, vni);
                    bytes.extend([0, 8 << 24, vni << 8].map(u32::to_be_bytes).concat());
                    bytes.extend(self.ethernet(key, INNER));
                }
            }
            (47, 0) => {
                let (flags, ethertype) =
                    (self.pick(&[0_u8, 2, 9, 11]), self.pick(&[0x0800, 0x86dd]));
                key.put(MISC, 4, flags);
                key.put(MISC + 0x70, 16, ethertype);
                key.put(MISC + 0x80, 32, if flags & 2 == 0 { 0 } else { ports });
                bytes = [u16::from(flags) << 12, ethertype]
                    .map(u16::to_be_bytes)
                    .concat();
                for (_, word) in [(8, 1), (2, ports), (1, 2)]
                    .iter()
                    .filter(|it| flags & it.0 != 0)
                {
                    bytes.extend(word.to_be_bytes());
                }
                bytes.extend(self.network(key, INNER, ethertype));
            }
            (50, 0) => key.put(MISC + 0x180, 32, ports),
            _ => {}
        }
        bytes.extend([0; 20]);
        bytes
    }

    fn frame(&mut self) -> (Vec<u8>, PlainKey) {
        let mut key = PlainKey::CLEAR;
        key.put(MISC + 8, 24, ORIGIN.sq);
        key.put(MISC + 0x30, 16, ORIGIN.vport);
        (self.ethernet(&mut key, 0), key)
    }

    fn mask(&mut self) -> PlainKey {
        let mut mask = PlainKey::CLEAR;
        for _ in 0..self.pick(&[0, 1, 2, 2, 3, 3, 4, 5]) {
            let base = self.pick(&[0, 0, MISC, INNER]);
            let (at, width) = self.pick(if base == MISC {
                MISC_FIELDS
            } else {
                HEADER_FIELDS
            });
            let some = u128::from(self.0.next()) << 64 | u128::from(self.0.next());
            mask.put(base + at, width, self.pick(&[u128::MAX, u128::MAX, some]));
        }
        mask
    }

    /// Table numbers rise with the levels.
    fn next(&mut self, table: usize) -> Next {
        match table + 1 + self.below(TABLES) {
            later @ ..TABLES => Next::Table(later),
            _ => self.pick(&[Next::Default, Next::Drop]),
        }
    }

    fn actions(&mut self, table: usize) -> Actions {
        let next = self.next(table);
        let copies = if next == Next::Drop { 0 } else { self.below(3) };
        Actions {
            tag: self.pick(&[0, 1, 2]),
            counters: (0..self.below(2)).map(|_| self.below(1000)).collect(),
            tirs: (0..copies).map(|_| self.below(1000)).collect(),
            edits: Vec::new(),
            next,
            ignores_level: false,
        }
    }
}

#[derive(Default)]
struct PlainTable {
    miss: Next,
    masks: Vec<PlainKey>,
    entries: BTreeMap<u32, (PlainKey, Actions)>,
}

type Fate = (Vec<(usize, u32)>, Vec<usize>, End);

fn classify(tables: &[PlainTable], key: &PlainKey) -> Fate {
    let (mut next, mut tag, mut copies, mut counters) = (Next::Table(0), 0, vec![], vec![]);
    while let Next::Table(table) = next {
        let table = &tables[table];
        let mask = |index: u32| &table.masks[(index / GROUP_SIZE) as usize];
        let mut entries = table.entries.iter();
        next = table.miss;
        if let Some((_, (_, actions))) = entries.find(|it| key.and(mask(*it.0)).0 == it.1.0.0) {
            tag = if actions.tag == 0 { tag } else { actions.tag };
            copies.extend(actions.tirs.iter().map(|&tir| (tir, tag)));
            counters.extend(&actions.counters);
            next = actions.next;
        }
    }
    let end = [End::Default, End::Drop][usize::from(next == Next::Drop)];
    (copies, counters, end)
}

fn build(dice: &mut Dice) -> (Steering, Vec<PlainTable>) {
    let (mut steering, mut tables) = (Steering::default(), Vec::new());
    let caps = crate::Spec::default().caps();
    for level in 0..TABLES {
        let table = FlowTable::new(0, caps, Direction::Rx, level as u8, GROUPS * GROUP_SIZE);
        assert_eq!(steering.create_table(table, Next::Default), Ok(level));
    }
    for table in 0..TABLES {
        // Groups with one mask lie on both sides of others, and are made in no order.
        let kinds = [(); 4].map(|()| dice.mask());
        let masks: Vec<_> = (0..GROUPS).map(|_| kinds[dice.below(4)].clone()).collect();
        for group in (0..GROUPS).map(|it| (it * 5 + 2) % GROUPS) {
            let (first, mask) = (group * GROUP_SIZE, masks[group as usize].param());
            let indexes = (first, first + GROUP_SIZE - 1);
            steering.create_group(table, indexes, 7, &mask).unwrap();
        }
        let (miss, entries) = (dice.next(table), BTreeMap::new());
        steering.set_miss(table, miss).unwrap();
        tables.push(PlainTable {
            miss,
            masks,
            entries,
        });
    }
    (steering, tables)
}

/// Adds, changes or removes an entry.
fn change(dice: &mut Dice, steering: &mut Steering, tables: &mut [PlainTable], key: &PlainKey) {
    let (table, index) = (
        dice.below(TABLES),
        dice.below((GROUPS * GROUP_SIZE) as usize) as u32,
    );
    let (plain, actions, group) = (&mut tables[table], dice.actions(table), index / GROUP_SIZE);
    let outcome = match plain.entries.remove(&index) {
        None => {
            let value = key.and(&plain.masks[group as usize]);
            plain
                .entries
                .insert(index, (value.clone(), actions.clone()));
            steering.add_entry(table, group * GROUP_SIZE, index, &value.param(), actions)
        }
        Some((value, _)) if dice.below(3) == 0 => {
            assert_eq!(steering.table(table).value_at(index), Some(value.param()));
            plain.entries.insert(index, (value, actions.clone()));
            steering.modify_entry(table, index, actions)
        }
        Some(_) => steering.remove_entry(table, index),
    };
    assert_eq!(outcome, Ok(()));
}

fn key_of<'a>(frame: &'a [u8], parsed: &'a frame::Parsed) -> Key<'a> {
    Key {
        frame,
        parsed,
        origin: ORIGIN,
        registers: &[0; _],
    }
}

#[test]
fn every_field_is_read_from_its_place() {
    let mut dice = Dice(Random::new(1));
    for _ in 0..3000 {
        let (frame, expected) = dice.frame();
        let parsed = frame::parse(&frame);
        let read = MatchParam(std::array::from_fn(|at| key_of(&frame, &parsed).word(at)));
        assert_eq!(read, expected.param(), "{}", hex::encode(frame));
    }
}

#[test]
fn frames_go_where_a_plain_classifier_sends_them() {
    let (mut route, mut matched, mut reused) = (Route::default(), 0, 0);
    for seed in 1..=100 {
        let mut dice = Dice(Random::new(seed));
        let (mut steering, mut tables) = build(&mut dice);
        let frames: Vec<_> = (0..60).map(|_| dice.frame()).collect();
        for _ in 0..6 {
            for _ in 0..20 {
                let like = &frames[dice.below(frames.len())].1;
                change(&mut dice, &mut steering, &mut tables, like);
            }
            let mut general: Vec<(Summary, Fate)> = Vec::new();
            for (frame, key) in &frames {
                let (parsed, vport) = (frame::parse(frame), Vport::default());
                steering.route(
                    0,
                    Next::Table(0),
                    key_of(frame, &parsed),
                    &vport,
                    &mut route,
                );
                let copies = route.deliveries.iter().map(|it| (it.tir, it.tag)).collect();
                let fate = (
                    copies,
                    route.counters.iter().map(|it| it.0).collect(),
                    route.end,
                );
                assert_eq!(fate, classify(&tables, key), "seed {seed}");
                matched += usize::from(!fate.0.is_empty());

                let summary = Summary::of(frame, &parsed.outer);
                if let Some((_, earlier)) = general.iter().find(|it| it.0 == summary) {
                    assert_eq!(&fate, earlier, "seed {seed}");
                    reused += 1;
                } else if route.is_general {
                    general.push((summary, fate));
                }
            }
        }
    }
    assert!(matched > 10_000 && reused > 100, "{matched} and {reused}");
}
