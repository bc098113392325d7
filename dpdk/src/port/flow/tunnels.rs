//! The card says that a frame is tunnelled, but not how. Where all of a queue's tunnel rules are of
//! one kind, its packets are given that type.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use dpdk_sys::*;
use pollux_ethdev::flow::{Action, Header, Rule};

#[derive(Default)]
pub struct Tunnels {
    /// By handle: a rule's packet type, and its queues, of which none means all.
    rules: BTreeMap<usize, (u32, Vec<u16>)>,
    queues: BTreeMap<u16, Arc<AtomicU32>>,
}

impl Tunnels {
    /// The word that a queue's bursts read.
    pub fn of_queue(&mut self, queue: u16) -> Arc<AtomicU32> {
        let word = self.queues.entry(queue).or_default().clone();
        self.publish();
        word
    }

    pub(super) fn add(&mut self, handle: usize, rule: &Rule) {
        let kind = rule.pattern.iter().find_map(|header| match header {
            Header::Vxlan(_) => Some(RTE_PTYPE_TUNNEL_VXLAN | RTE_PTYPE_L4_UDP),
            Header::Gre(_) => Some(RTE_PTYPE_TUNNEL_GRE),
            _ => None,
        });
        let queues = match &rule.action {
            Action::Queue(queue) => vec![*queue],
            Action::Rss(rss) => rss.table.clone(),
            _ => return,
        };
        if let Some(kind) = kind {
            self.rules.insert(handle, (kind, queues));
            self.publish();
        }
    }

    pub(super) fn remove(&mut self, handle: usize) {
        if self.rules.remove(&handle).is_some() {
            self.publish();
        }
    }

    fn publish(&self) {
        for (queue, word) in &self.queues {
            let reaching = self
                .rules
                .values()
                .filter(|(_, to)| to.is_empty() || to.contains(queue));
            let kinds: BTreeSet<_> = reaching.map(|&(kind, _)| kind).collect();
            let only = kinds.first().filter(|_| kinds.len() == 1);
            word.store(only.copied().unwrap_or(0), Ordering::Relaxed);
        }
    }
}
