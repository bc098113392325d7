//! Flow counters. They come singly or in bulks, and a bulk is one object.

use super::Flows;
use crate::card::bus::Memory;
use crate::card::mkey::DataSeg;
use crate::card::steering::FlowCounter;
use crate::firmware::Status::{BadParameter, BadResource, LimitExceeded};
use crate::firmware::commands::commands;
use crate::firmware::field::fields;
use crate::firmware::objects::KERNEL;
use crate::firmware::{Command, Host, Kind, Verdict, header, keys};

commands! {
    pub(in crate::firmware) fn find;
    ALLOC_FLOW_COUNTER = 0x939, alloc_flow_counter, 16;
    DEALLOC_FLOW_COUNTER = 0x93a, dealloc_flow_counter, 16;
    QUERY_FLOW_COUNTER = 0x93b, query_flow_counter, 32;
}

pub(super) const MOST: u32 = 1 << 22;
/// The most that one query reads.
pub(super) const LOG_MOST_QUERIED: u32 = 15;
/// A bulk's size is this, times a power of two up to 128.
const BULK_UNIT: u32 = 128;

fields! { NUMBER = 0x40:32, LOG_BULK = 0x73:5, BULK = 0x78:8 }
fields! {
    KEY = 0x60:32, ADDRESS = 0x80:64, CLEAR = 0xc0:1, TO_MEMORY = 0xc1:1, COUNT = 0xc2:30,
    pub FIRST = 0xe0:32,
}

impl Flows {
    /// The first number of a counter's bulk, and the counter's place in the card.
    pub fn counter(&self, number: u32) -> Option<(u32, usize)> {
        let (&first, bulk) = self.counters.range(..=number).next_back()?;
        Some((first, *bulk.get((number - first) as usize)?))
    }

    /// Numbers are not reused until all have had their turn, so that a stale one names nothing.
    fn vacant_counters(&self, size: u32) -> Option<u32> {
        let from = |start: u32| (start.next_multiple_of(size)..MOST).step_by(size as usize);
        from(self.next_counter.max(1))
            .chain(from(1))
            .find(|&first| {
                let before = self.counters.range(..first + size).next_back();
                before.is_none_or(|(other, bulk)| other + bulk.len() as u32 <= first)
            })
    }
}

impl<H: Host> Command<'_, H> {
    /// As [`need`](Self::need), for a counter that may lie within a bulk.
    pub(super) fn need_flow_counter(&mut self, number: u32) -> Verdict<usize> {
        let found = self.firmware().flows.counter(number);
        let (first, index) = found.ok_or(BadResource.because("there is no such flow counter"))?;
        self.need(Kind::FlowCounter, first)?;
        Ok(index)
    }

    fn alloc_flow_counter(&mut self) -> Verdict {
        self.forbid(&[LOG_BULK], "this card takes a bulk's size only as a bit")?;
        let size = (self.get(BULK) * BULK_UNIT).max(1);
        let is_offered = size == 1 || size.is_power_of_two() && self.caps().counter_bulks;
        BadParameter.unless(is_offered, "this card has no bulk of that size")?;
        let first = self.firmware().flows.vacant_counters(size);
        let first = first.ok_or(LimitExceeded.because("the function has no flow counters left"))?;
        let counters = &mut self.card.flow_counters;
        let bulk = (0..size).map(|_| counters.insert(FlowCounter::default()));
        let bulk = bulk.collect();
        let flows = &mut self.firmware().flows;
        flows.counters.insert(first, bulk);
        flows.next_counter = first + size;
        self.note(format!("count={size}"));
        self.add((Kind::FlowCounter, first), 0, 0);
        Ok(())
    }

    fn dealloc_flow_counter(&mut self) -> Verdict {
        let first = self.get(NUMBER);
        self.remove((Kind::FlowCounter, first))?;
        let bulk = self.firmware().flows.counters.remove(&first);
        for index in bulk.unwrap_or_default() {
            self.card.flow_counters.remove(index);
        }
        Ok(())
    }

    /// Linux reads runs of numbers with gaps in them, which count nothing.
    fn queried_counters(&mut self) -> Verdict<Vec<Option<usize>>> {
        let (first, count) = (self.get(FIRST), self.get(COUNT));
        if count == 0 {
            return Ok(vec![Some(self.need_flow_counter(first)?)]);
        }
        let is_sound = (first | count) % 4 == 0 && count <= 1 << LOG_MOST_QUERIED && first < MOST;
        BadParameter.unless(is_sound, "its run of counters is too long, or not in fours")?;
        let find = |number| match self.uid {
            KERNEL => Ok(self.firmware().flows.counter(number).map(|it| it.1)),
            _ => self.need_flow_counter(number).map(Some),
        };
        (first..first + count).map(find).collect()
    }

    fn query_flow_counter(&mut self) -> Verdict {
        let queried = self.queried_counters()?;
        let values = |index: &Option<usize>| {
            let counter = index.map(|index| &self.card.flow_counters[index]);
            counter.map_or([0; 2], |it| [it.packets, it.bytes])
        };
        let bytes = queried.iter().flat_map(values).flat_map(u64::to_be_bytes);
        let bytes: Vec<u8> = bytes.collect();
        if self.is_set(TO_MEMORY) {
            self.dump_counters(&bytes)?;
        } else {
            let places = self.output.iter_mut().skip(header::BYTES);
            places.zip(bytes).for_each(|(place, byte)| *place = byte);
        }
        if self.is_set(CLEAR) {
            for index in queried.into_iter().flatten() {
                self.card.flow_counters[index] = FlowCounter::default();
            }
        }
        Ok(())
    }

    fn dump_counters(&mut self, bytes: &[u8]) -> Verdict {
        let reason = "this card cannot write counters to memory";
        BadParameter.unless(self.caps().counter_bulks, reason)?;
        let target = DataSeg {
            length: bytes.len() as u32,
            key: self.get(KEY),
            address: self.get64(ADDRESS),
        };
        let (uid, key) = (self.uid, (Kind::Mkey, target.key >> 8));
        let pd = keys::PD.get(&self.objects().usable(uid, key)?.context);
        let found = self.card.mkeys.resolve(pd, target, true);
        let refusal = BadParameter.because("its key does not let the card write there");
        let (memory, offset) = found.or(Err(refusal))?;
        memory.write(offset, bytes);
        self.note("to_memory");
        Ok(())
    }
}
