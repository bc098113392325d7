//! Hairpin queues. A transmit one is only a wish, until it is bound to its peer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dpdk_sys::*;
use pollux_ethdev::{Error, ErrorKind, HairpinLink, HairpinQueue, Result};

use super::{Adapter, Direction};
use crate::boundary::dev_of;
use crate::burst::QueueSlot;
use crate::port::with;

#[derive(Clone, Copy)]
pub struct Peer {
    port: u16,
    queue: u16,
    is_manual: bool,
}

#[derive(Default)]
pub struct Hairpins {
    /// Of receive queues, and of transmit queues.
    peers: [BTreeMap<u16, Peer>; 2],
    /// While the port is started, by the index of the transmit queue, and of the receive queue.
    links: BTreeMap<u16, HairpinLink>,
    queues: BTreeMap<u16, Arc<HairpinQueue>>,
}

impl Hairpins {
    pub(super) fn forget(&mut self, sends: bool, index: u16) {
        self.peers[usize::from(sends)].remove(&index);
    }

    fn indices(&self, sends: bool) -> Vec<u16> {
        self.peers[usize::from(sends)].keys().copied().collect()
    }

    pub(in crate::port) fn take_down(&mut self) {
        self.links.clear();
        self.queues.clear();
    }

    /// The transmit queues whose peers are on a port, or with `RTE_MAX_ETHPORTS`, on any.
    fn senders_from(&self, port: u16) -> Vec<(u16, Peer)> {
        let all = self.peers[1].iter().map(|(index, peer)| (*index, *peer));
        all.filter(|it| [it.1.port, RTE_MAX_ETHPORTS].contains(&port))
            .collect()
    }

    /// The receive queue that a transmit queue names, which must name it in turn.
    fn queue_for(&self, port: u16, index: u16, peer: Peer) -> Result<Arc<HairpinQueue>> {
        let named = self.peers[0].get(&peer.queue).map(|it| (it.port, it.queue));
        if named != Some((port, index)) {
            return Err(Error::invalid(format!(
                "receive queue {} of port {} is no hairpin to transmit queue {index} of port {port}; give each the other as its peer",
                peer.queue, peer.port
            )));
        }
        let stopped = || {
            Error::new(
                ErrorKind::WrongState,
                "start both ports before binding their hairpins",
            )
        };
        self.queues.get(&peer.queue).cloned().ok_or_else(stopped)
    }
}

impl Adapter {
    pub fn describe_hairpins(&self, out: &mut rte_eth_hairpin_cap) -> Result<()> {
        if !self.port.capabilities().hairpin {
            return Err(Error::unsupported(
                "hairpin queues need DevX, and ConnectX-5 or later",
            ));
        }
        (out.max_nb_queues, out.max_nb_desc) = (u16::MAX, 8192);
        (out.max_rx_2_tx, out.max_tx_2_rx) = (1, 1);
        Ok(())
    }

    pub fn set_up_hairpin<D: Direction>(
        &mut self,
        index: u16,
        conf: &rte_eth_hairpin_conf,
    ) -> Result<()> {
        let (own, rte_eth_hairpin_peer { port, queue }) = (self.data().port_id, conf.peers[0]);
        let is_manual = conf.manual_bind() != 0;
        if port >= RTE_MAX_ETHPORTS || port != own && !is_manual {
            return Err(Error::invalid(
                "a hairpin to another port needs a valid peer, and manual_bind",
            ));
        }
        // Its slot is never open, so a burst on it moves nothing.
        self.show_slot::<D>(index, QueueSlot::of(own, index)?);
        self.hairpins.peers[usize::from(D::SENDS)].insert(
            index,
            Peer {
                port,
                queue,
                is_manual,
            },
        );
        Ok(())
    }

    pub(in crate::port) fn create_hairpins(&mut self) -> Result<()> {
        for index in self.hairpins.indices(false) {
            let queue = self.port.hairpin_queue(index)?;
            self.hairpins.queues.insert(index, Arc::new(queue));
        }
        let own = self.data().port_id;
        for (index, peer) in self
            .hairpins
            .senders_from(own)
            .into_iter()
            .filter(|it| !it.1.is_manual)
        {
            self.link(index, &*self.hairpins.queue_for(own, index, peer)?)?;
        }
        Ok(())
    }

    pub(super) fn note_hairpins<D: Direction>(&mut self) {
        for index in self.hairpins.indices(D::SENDS) {
            D::entries(self.data_mut()).1[usize::from(index)] = RTE_ETH_QUEUE_STATE_HAIRPIN;
        }
    }

    fn link(&mut self, index: u16, queue: &HairpinQueue) -> Result<()> {
        self.hairpins.links.remove(&index);
        self.hairpins
            .links
            .insert(index, self.port.link_hairpin(queue)?);
        Ok(())
    }

    pub fn unbind_hairpins(&mut self, rx_port: u16) -> Result<()> {
        for (index, _) in self.hairpins.senders_from(rx_port) {
            self.hairpins.links.remove(&index);
        }
        Ok(())
    }

    /// Fills `out` with the ports of the other ends, and returns how many.
    pub fn hairpin_peers(&self, out: &mut [u16], sends: bool) -> Result<usize> {
        let ports = BTreeSet::from_iter(
            self.hairpins.peers[usize::from(sends)]
                .values()
                .map(|it| it.port),
        );
        let short = || Error::invalid(format!("the list needs room for {} ports", ports.len()));
        out.get_mut(..ports.len())
            .ok_or_else(short)?
            .copy_from_slice(&Vec::from_iter(ports.clone()));
        Ok(ports.len())
    }
}

/// Binds all that `dev` sends for a port, or none. It never has two ports locked.
pub fn bind_hairpins(dev: *mut rte_eth_dev, rx_port: u16) -> Result<()> {
    let (own, senders) = with(dev, |it| {
        Ok((it.data().port_id, it.hairpins.senders_from(rx_port)))
    })?;
    let bind = |(index, peer): (u16, Peer)| {
        let queue = with(dev_of(peer.port), |it| {
            it.hairpins.queue_for(own, index, peer)
        })?;
        with(dev, |it| it.link(index, &queue))
    };
    senders
        .into_iter()
        .try_for_each(bind)
        .inspect_err(|_| _ = with(dev, |it| it.unbind_hairpins(rx_port)))
}
