//! A frame's walk through the flow tables.

use slab::Slab;

use super::key::Key;
use super::{FlowCounter, Next, Steering};
use crate::card::Vport;
use crate::frame::FCS_LEN;

/// More tables than there are levels.
const MOST_VISITS: usize = 256;

/// A copy of the frame for a TIR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Delivery {
    pub tir: usize,
    pub tag: u32,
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
    pub counters: Vec<usize>,
    pub end: End,
    /// Whether it holds for every frame with the same summary and origin.
    pub is_general: bool,
    words: Vec<u64>,
}

impl Route {
    pub fn count(&self, frame: &[u8], counters: &mut Slab<FlowCounter>) {
        for &index in &self.counters {
            counters[index].packets += 1;
            counters[index].bytes += (frame.len() + FCS_LEN) as u64;
        }
    }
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
        route.is_general = true;
        let (mut tag, mut miss) = (0, Next::Default);
        let mut leftovers = self.roots(function).leftovers;
        let mut visits = 0;
        route.end = loop {
            next = match next {
                Next::Default => break End::Default,
                Next::Drop => break End::Drop,
                Next::Interface if vport.accepts(key.frame) => break End::Interface,
                Next::Interface => leftovers.take().map_or(Next::Default, Next::Table),
                Next::Miss => std::mem::take(&mut miss),
                Next::Table(_) if visits == MOST_VISITS => break End::Drop,
                Next::Table(table) => {
                    visits += 1;
                    let table = &self.tables[table];
                    miss = table.miss;
                    let found = table.look_up(&key, &mut route.words, &mut route.is_general);
                    found.map_or(miss, |actions| {
                        if actions.tag != 0 {
                            tag = actions.tag;
                        }
                        let tirs = actions.tirs.iter();
                        route
                            .deliveries
                            .extend(tirs.map(|&tir| Delivery { tir, tag }));
                        route.counters.extend(&actions.counters);
                        actions.next
                    })
                }
            };
        };
    }
}
