//! The card says that a frame is tunnelled, but not how. Where all of a queue's tunnel rules are of
//! one kind, its packets are given that type.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};

use dpdk_sys::*;
use pollux_ethdev::flow::{Header, Rule};

#[derive(Default)]
pub struct Tunnels(BTreeMap<u16, Queue>);

#[derive(Default)]
struct Queue {
    /// How many rules send it each packet type.
    kinds: BTreeMap<u32, usize>,
    word: Option<&'static AtomicU32>,
}

impl Queue {
    fn publish(&self) {
        let only = self.kinds.keys().next().filter(|_| self.kinds.len() == 1);
        self.word
            .inspect(|it| it.store(only.copied().unwrap_or(0), Ordering::Relaxed));
    }
}

fn packet_type(pattern: &[Header]) -> Option<u32> {
    let is_gre = pattern.iter().any(|it| matches!(it, Header::Gre(_)));
    pattern.iter().rev().find_map(|header| match header {
        Header::Vxlan(_) => Some(RTE_PTYPE_TUNNEL_VXLAN | RTE_PTYPE_L4_UDP),
        Header::VxlanGpe(_) => Some(RTE_PTYPE_TUNNEL_VXLAN_GPE | RTE_PTYPE_L4_UDP),
        Header::Geneve(_) => Some(RTE_PTYPE_TUNNEL_GENEVE | RTE_PTYPE_L4_UDP),
        Header::Gtpu(_) => Some(RTE_PTYPE_TUNNEL_GTPU),
        Header::Gre(_) => Some(RTE_PTYPE_TUNNEL_GRE),
        Header::Nvgre(_) => Some(RTE_PTYPE_TUNNEL_NVGRE),
        Header::Mpls(_) if is_gre => Some(RTE_PTYPE_TUNNEL_MPLS_IN_GRE),
        Header::Mpls(_) => Some(RTE_PTYPE_TUNNEL_MPLS_IN_UDP | RTE_PTYPE_L4_UDP),
        _ => None,
    })
}

impl Tunnels {
    /// Keeps the word that a queue's bursts read up to date.
    pub fn show(&mut self, queue: u16, word: &'static AtomicU32) {
        let queue = self.0.entry(queue).or_default();
        queue.word = Some(word);
        queue.publish();
    }

    /// Counts a rule that sends to these queues in, with a `change` of 1, or out, with -1.
    pub(super) fn count(&mut self, rule: &Rule, queues: &[u16], change: isize) {
        let Some(kind) = packet_type(&rule.pattern) else {
            return;
        };
        for &index in queues {
            let queue = self.0.entry(index).or_default();
            let rules = queue.kinds.entry(kind).or_default();
            *rules = rules.wrapping_add_signed(change);
            queue.kinds.retain(|_, rules| *rules != 0);
            queue.publish();
        }
    }
}
