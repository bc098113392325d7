//! The card says that a frame is tunnelled, but not how. Where all of a queue's tunnel rules are of
//! one kind, its packets are given that type.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use dpdk_sys::*;
use pollux_ethdev::flow::{Header, Rule};

#[derive(Default)]
pub struct Tunnels(BTreeMap<u16, Queue>);

#[derive(Default)]
struct Queue {
    /// How many rules send it each packet type.
    kinds: BTreeMap<u32, usize>,
    word: Arc<AtomicU32>,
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
    /// The word that a queue's bursts read.
    pub fn of_queue(&mut self, queue: u16) -> Arc<AtomicU32> {
        self.0.entry(queue).or_default().word.clone()
    }

    /// Counts a rule that sends to these queues in, with a `change` of 1, or out, with -1.
    pub(super) fn count(&mut self, rule: &Rule, queues: &[u16], change: isize) {
        let Some(kind) = packet_type(&rule.pattern) else {
            return;
        };
        for &index in queues {
            let Queue { kinds, word } = self.0.entry(index).or_default();
            let rules = kinds.entry(kind).or_default();
            *rules = rules.wrapping_add_signed(change);
            kinds.retain(|_, rules| *rules != 0);
            let only = kinds.keys().next().filter(|_| kinds.len() == 1);
            word.store(only.copied().unwrap_or(0), Ordering::Relaxed);
        }
    }
}
