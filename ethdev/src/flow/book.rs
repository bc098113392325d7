//! A port's rules, kept small: many differ only in their values, and share all the rest.

use std::num::NonZeroU64;
use std::sync::Arc;

use foldhash::HashSet;
use slab::Slab;
use smallvec::SmallVec;

use super::{Rule, RuleId, next_serial};
use crate::{Error, ErrorKind, Result};

/// The low bits of an id are the rule's place in the book.
const SLOT_BITS: u32 = 24;

#[derive(Debug)]
struct Packed {
    id: RuleId,
    /// The rule with zero for each value, and for its mark.
    shape: Arc<Rule>,
    /// The bytes that each field's mask reaches, and then the mark's.
    values: SmallVec<[u8; 16]>,
}

#[derive(Debug, Default)]
pub(crate) struct RuleBook {
    rules: Slab<Packed>,
    shapes: HashSet<Arc<Rule>>,
}

fn bytes_under(mask: u128) -> usize {
    (u128::BITS - mask.leading_zeros()).div_ceil(8) as usize
}

impl RuleBook {
    pub fn insert(&mut self, rule: &Rule) -> Result<RuleId> {
        let slot = self.rules.vacant_key() as u64;
        if slot >> SLOT_BITS != 0 {
            let message = format!("a port has at most {slot} rules; remove some");
            return Err(Error::new(ErrorKind::Exhausted, message));
        }
        let (mut shape, mut values) = (rule.clone(), SmallVec::new());
        for header in &mut shape.pattern {
            header.for_each_field(|field| {
                let [value, mask] = field.bits();
                if mask != 0 {
                    values.extend_from_slice(&value.to_le_bytes()[..bytes_under(mask)]);
                    field.set_value(0);
                }
            });
        }
        if let Some(mark) = &mut shape.mark {
            values.extend_from_slice(&std::mem::take(mark).to_le_bytes());
        }
        let shape = self.shapes.get(&shape).cloned().unwrap_or_else(|| {
            let shape = Arc::new(shape);
            self.shapes.insert(shape.clone());
            shape
        });
        let bits = next_serial().get() << SLOT_BITS | slot;
        let id = RuleId(NonZeroU64::new(bits).unwrap_or(NonZeroU64::MAX));
        self.rules.insert(Packed { id, shape, values });
        Ok(id)
    }

    fn slot(&self, id: RuleId) -> Option<usize> {
        let slot = (id.to_bits() % (1 << SLOT_BITS)) as usize;
        (self.rules.get(slot)?.id == id).then_some(slot)
    }

    pub fn get(&self, id: RuleId) -> Option<Rule> {
        Some(self.rules[self.slot(id)?].unpack())
    }

    pub fn remove(&mut self, id: RuleId) {
        if let Some(Packed { shape, .. }) = self.slot(id).map(|slot| self.rules.remove(slot))
            && Arc::strong_count(&shape) == 2
        {
            self.shapes.remove(&shape);
        }
        if self.rules.is_empty() {
            *self = Self::default();
        }
    }

    /// Oldest first. `wanted` sees each without its values.
    pub fn select(
        &self,
        wanted: impl Fn(&Rule) -> bool,
    ) -> impl ExactSizeIterator<Item = (RuleId, Rule)> {
        let all = self.rules.iter().map(|(_, packed)| packed);
        let mut chosen = Vec::from_iter(all.filter(|it| wanted(&it.shape)));
        chosen.sort_unstable_by_key(|it| it.id);
        chosen.into_iter().map(|it| (it.id, it.unpack()))
    }

    /// The rules without their values, each once.
    pub fn shapes(&self) -> impl Iterator<Item = &Rule> {
        self.shapes.iter().map(|shape| &**shape)
    }
}

impl Packed {
    fn unpack(&self) -> Rule {
        let (mut rule, mut bytes) = (Rule::clone(&self.shape), self.values.iter());
        let mut next = |count| {
            let taken = bytes.by_ref().take(count).zip((0..).step_by(8));
            taken.fold(0, |value, (&byte, shift)| value | u128::from(byte) << shift)
        };
        for header in &mut rule.pattern {
            header.for_each_field(|field| field.set_value(next(bytes_under(field.bits()[1]))));
        }
        rule.mark = rule.mark.map(|_| next(4) as u32);
        rule
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use proptest::prelude::*;

    use super::*;
    use crate::flow::{Action, Ipv6, Masked, Tcp};

    proptest! {
        #[test]
        fn a_rule_comes_back_as_it_was_given(
            addresses in any::<[u128; 2]>(),
            ports in any::<[u16; 3]>(),
            mark in any::<Option<u32>>(),
        ) {
            let source = Masked::<Ipv6Addr>::from_bits(addresses);
            let tcp = |port| Tcp::new().source(port).destination(Masked::new(ports[0], ports[1]));
            let mut book = RuleBook::default();
            let rules = [ports[2], !ports[2]].map(|port| {
                let ip = Ipv6::new().source(source).fragment(port % 2 == 0);
                let mut rule = Rule::new(Action::Drop).matching(ip).matching(tcp(port));
                rule.mark = mark;
                (book.insert(&rule).unwrap(), rule)
            });
            prop_assert_eq!(Vec::from_iter(book.select(|_| true)), &rules);
            prop_assert_eq!(book.shapes().count(), 1);
            book.remove(rules[0].0);
            let successor = book.insert(&Rule::new(Action::Drop)).unwrap();
            prop_assert_eq!(book.get(rules[0].0), None);
            book.remove(successor);
            prop_assert_eq!(book.shapes().count(), 1);
        }
    }
}
