//! A frame's walk through the flow tables.

use slab::Slab;

use super::edit::Numbers;
use super::key::Key;
use super::rewrite::{REGISTER_B, Registers};
use super::{Actions, FlowCounter, Next, Steering};
use crate::card::Vport;
use crate::frame::{FCS_LEN, Parsed};

/// How many edits a frame has had.
type Version = usize;

/// More tables than there are levels.
const MOST_VISITS: usize = 256;

/// A copy of the frame for a TIR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Delivery {
    pub tir: usize,
    pub tag: u32,
    pub metadata: u32,
    pub version: Version,
}

/// Where a walk ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum End {
    /// A sent frame leaves, and a received one goes no further.
    #[default]
    Default,
    Drop,
    Interface,
}

/// All that is to happen to a frame. Finding it changes nothing, so the frame may still wait.
#[derive(Default)]
pub(crate) struct Route {
    pub deliveries: Vec<Delivery>,
    /// Each counts the frame as it came to the entry.
    pub counters: Vec<(usize, Version)>,
    pub end: End,
    /// Whether it holds for every frame with the same summary and origin.
    pub is_general: bool,
    /// The frame after each edit.
    edited: Vec<(Vec<u8>, Parsed)>,
    numbers: Numbers,
    words: Vec<u64>,
}

impl Route {
    /// Gives nothing for the frame as it came.
    pub fn edited(&self, version: Version) -> Option<(&[u8], &Parsed)> {
        let (frame, parsed) = self.edited.get(version.checked_sub(1)?)?;
        Some((frame, parsed))
    }

    /// The frame at the end of its walk.
    pub fn last<'a>(&'a self, frame: &'a [u8]) -> &'a [u8] {
        self.edited.last().map_or(frame, |it| &it.0)
    }

    /// The frame has gone this way.
    pub fn count(&self, frame: &[u8], counters: &mut Slab<FlowCounter>) {
        for (association, number) in &self.numbers {
            association.lock().advance(*number);
        }
        for &(index, version) in &self.counters {
            let frame = self.edited(version).map_or(frame, |it| it.0);
            counters[index].packets += 1;
            counters[index].bytes += (frame.len() + FCS_LEN) as u64;
        }
    }

    /// Does an entry's actions, and says where the frame goes on to.
    #[inline]
    fn act(&mut self, actions: &Actions, key: &Key, state: &mut State) -> Next {
        let version = self.edited.len();
        let counters = actions.counters.iter().map(|&index| (index, version));
        self.counters.extend(counters);
        for edit in &actions.edits {
            self.is_general = false;
            let now = self.edited.last().map(|it| (&it.0[..], &it.1));
            let (frame, parsed) = now.unwrap_or((key.frame, key.parsed));
            let Some(frame) = edit.apply(frame, parsed, &mut state.registers, &mut self.numbers)
            else {
                return Next::Drop;
            };
            let parsed = key.origin.parser.parse(&frame);
            self.edited.push((frame, parsed));
        }
        if actions.tag != 0 {
            state.tag = actions.tag;
        }
        let delivery = |&tir| Delivery {
            tir,
            tag: state.tag,
            metadata: state.registers[REGISTER_B],
            version: self.edited.len(),
        };
        self.deliveries.extend(actions.tirs.iter().map(delivery));
        actions.next
    }
}

/// What a frame carries from table to table.
struct State {
    tag: u32,
    registers: Registers,
}

impl Steering {
    /// Finds a frame's route from `next` on. One that goes round in a circle is dropped.
    pub fn route(
        &self,
        function: usize,
        mut next: Next,
        key: Key,
        vport: &Vport,
        route: &mut Route,
    ) {
        route.deliveries.clear();
        route.counters.clear();
        route.edited.clear();
        route.numbers.clear();
        route.is_general = true;
        let (mut miss, mut leftovers) = (Next::Default, self.roots(function).leftovers);
        let mut state = State {
            tag: 0,
            registers: *key.registers,
        };
        let mut visits = 0;
        route.end = loop {
            next = match next {
                Next::Default => break End::Default,
                Next::Drop => break End::Drop,
                Next::Interface if vport.accepts(route.last(key.frame)) => break End::Interface,
                Next::Interface => leftovers.take().map_or(Next::Default, Next::Table),
                Next::Miss => std::mem::take(&mut miss),
                Next::Table(_) if visits == MOST_VISITS => break End::Drop,
                Next::Table(table) => {
                    visits += 1;
                    let (table, mut now) = (&self.tables[table], key);
                    if let Some((frame, parsed)) = route.edited.last() {
                        (now.frame, now.parsed, now.registers) = (frame, parsed, &state.registers);
                    }
                    miss = table.miss;
                    let found = table.look_up(&now, &mut route.words, &mut route.is_general);
                    found.map_or(miss, |actions| route.act(actions, &key, &mut state))
                }
            };
        };
    }
}
