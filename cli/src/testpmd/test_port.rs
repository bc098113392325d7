//! A port, with its queues and all that commands have set on it.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use pollux_ethdev::flow::{Count, CounterId, RssId, RuleId};
use pollux_ethdev::{
    HairpinLink, HairpinQueue, MacAddress, Pool, Port, PortConfig, PortStats, QueueInfo, Rss,
    RxConfig, RxOffloads, RxQueue, Simd, TxConfig, TxOffloads, TxQueue,
};

use super::offloads::{Offloads, Rx, Tx};
use super::options::Application;
use super::settings::Settings;
use crate::ports::{TakeOver, pool_for};

/// What testpmd adds to the MTU to get the longest frame: an Ethernet header and the FCS.
pub const ETHERNET_OVERHEAD: u16 = 18;
const TWO_TAGS: usize = 8;
const HEADROOM: usize = 128;
const USUAL_DATA_ROOM: usize = 2048;

/// How frames that leave by a port are treated.
#[derive(Clone, Copy, Debug)]
pub struct Sending {
    pub offloads: Tx,
    /// The address that they are sent to.
    pub peer: MacAddress,
    pub vlan: u16,
    /// Given once, even as zero, it has received packets report theirs too.
    pub metadata: Option<u32>,
    pub tso: u16,
    pub tunnel_tso: u16,
    pub parse_tunnel: bool,
    /// Whether csum mode rewrites the MAC addresses.
    pub csum_rewrites_macs: bool,
}

impl Sending {
    /// The payload of each TCP segment, or 0 if the card is not to cut any.
    pub fn segment_size(&self, in_tunnel: bool) -> u16 {
        match in_tunnel {
            false if self.offloads.contains(Tx::TCP_TSO) => self.tso,
            true if self.offloads.intersects(Tx::tunnel_tso()) => self.tunnel_tso,
            _ => 0,
        }
    }
}

pub struct Flow {
    pub id: RuleId,
    /// As `flow list` shows it.
    pub summary: String,
    pub count_at_reset: Count,
}

/// What rules share.
#[derive(Clone, Copy)]
pub enum Indirect {
    Counter(CounterId),
    Rss(RssId),
}

impl Indirect {
    pub fn find(all: &BTreeMap<u32, Self>, number: u32) -> Result<Self> {
        let missing = || {
            format!(
                "Indirect action #{number} not found; make it with `flow indirect_action PORT create`"
            )
        };
        all.get(&number).copied().with_context(missing)
    }
}

pub struct TestPort {
    /// A started port's queues. While forwarding, the streams have those that they use.
    pub rx: BTreeMap<u16, RxQueue>,
    pub tx: BTreeMap<u16, TxQueue>,
    /// By whether the queue receives, and its index. These stay while the queues are away.
    pub queue_infos: BTreeMap<(bool, u16), QueueInfo>,
    /// A started port's, and the links of the first so many.
    pub hairpins: Vec<HairpinQueue>,
    pub hairpin_links: Vec<HairpinLink>,
    /// In kilobits a second, by transmit queue.
    pub rate_limits: BTreeMap<u16, Option<u32>>,
    pub pool: Option<Pool>,
    pub port: Port,
    pub rx_offloads: Rx,
    /// The receive queues that `vlan set stripq` has set apart from the port.
    pub queue_strips: BTreeMap<u16, bool>,
    /// As asked for, so with no table unless one was given.
    pub rss: Rss,
    pub sending: Sending,
    pub flows: BTreeMap<u32, Flow>,
    pub indirect: BTreeMap<u32, Indirect>,
    /// The statistics when forwarding began, and when they were last shown.
    pub baseline: PortStats,
    pub last_shown: Option<(Instant, PortStats)>,
    /// The counters of `--display-xstats`, when they were last shown.
    pub last_xstats: BTreeMap<String, u64>,
    simd: Option<Simd>,
    always_hashes: bool,
    keeps_flows: bool,
}

impl TestPort {
    pub fn new(
        number: usize,
        mut port: Port,
        options: &Application,
        simd: Option<Simd>,
        take_over: TakeOver,
    ) -> Result<Self> {
        options.rx_offloads().check(port.capabilities())?;
        options.tx_offloads().check(port.capabilities())?;
        if let Some(length) = options.max_pkt_len {
            take_over.permit_mtu(&port, length - ETHERNET_OVERHEAD)?;
            port.set_mtu(length - ETHERNET_OVERHEAD)?;
        }
        port.set_isolated(options.flow_isolate_all)?;
        port.set_promiscuous(true)?;
        Ok(Self {
            rx: BTreeMap::new(),
            tx: BTreeMap::new(),
            queue_infos: BTreeMap::new(),
            hairpins: Vec::new(),
            hairpin_links: Vec::new(),
            rate_limits: BTreeMap::new(),
            pool: None,
            port,
            rx_offloads: options.rx_offloads(),
            queue_strips: BTreeMap::new(),
            rss: options.rss(),
            sending: Sending {
                offloads: options.tx_offloads(),
                peer: MacAddress([2, 0, 0, 0, 0, number as u8]),
                vlan: 0,
                metadata: None,
                tso: 0,
                tunnel_tso: 0,
                parse_tunnel: false,
                csum_rewrites_macs: true,
            },
            flows: BTreeMap::new(),
            indirect: BTreeMap::new(),
            baseline: PortStats::default(),
            last_shown: None,
            last_xstats: BTreeMap::new(),
            simd,
            always_hashes: options.enable_rss,
            keeps_flows: options.disable_flow_flush,
        })
    }

    pub fn socket(&self) -> u32 {
        self.port.info().numa_node.unwrap_or(0)
    }

    /// Refuses queues that the card cannot have.
    pub fn check(&self, settings: &Settings) -> Result<()> {
        let card = self.port.capabilities();
        for (name, value, range) in [
            ("rxq", settings.rxq.into(), 0..=card.max_rx_queues.into()),
            ("txq", settings.txq.into(), 0..=card.max_tx_queues.into()),
            ("rxd", settings.rxd, 1..=card.max_rx_descriptors),
            ("txd", settings.txd, 1..=card.max_tx_descriptors),
        ] {
            let (port, least, most) = (&self.port.info().name, range.start(), range.end());
            ensure!(
                range.contains(&value),
                "{name} is {value}, and {port} takes {least} to {most}"
            );
        }
        ensure!(
            settings.rxq > 0 || settings.txq > 0,
            "rxq and txq are both 0; give the ports a queue"
        );
        Ok(())
    }

    /// The bytes of the longest frame that the card may deliver.
    fn longest_frame(&self) -> Result<usize> {
        Ok(usize::from(self.port.mtu()?) + usize::from(ETHERNET_OVERHEAD) + TWO_TAGS)
    }

    /// Applies the settings to a stopped port, and returns the data room that its buffers need.
    pub fn configure(&mut self, settings: &Settings) -> Result<usize> {
        let longest = self.longest_frame()?;
        let room = match settings.mbuf_size {
            Some(size) => usize::from(size) - HEADROOM,
            None if self.rx_offloads.contains(Rx::SCATTER) => USUAL_DATA_ROOM,
            None => USUAL_DATA_ROOM.max(longest),
        };
        // Rules, chained frames and tunnels may come at any time, with no restart to prepare them.
        let card = self.port.capabilities();
        let mut rx = self.rx_offloads.native() | card.rx_offloads & RxOffloads::FLOW_MARK;
        let mut tx = self.sending.offloads.native() | TxOffloads::CHAINS;
        if self.sending.metadata.is_some() {
            rx |= card.rx_offloads & RxOffloads::METADATA;
            tx |= TxOffloads::METADATA;
        }
        if tx.contains(TxOffloads::CHECKSUM) {
            tx |= card.tx_offloads & TxOffloads::TUNNEL_CHECKSUM;
        }
        if room < longest {
            rx |= RxOffloads::SCATTER;
        }
        if settings.rxq > 1 || self.always_hashes {
            rx |= RxOffloads::RSS_HASH;
        }
        let queues = settings.rxq.saturating_add(settings.hairpinq);
        if queues != self.port.config().rx_queues {
            self.rss.table.clear();
        }
        let config = PortConfig::new()
            .rx_queues(queues)
            .max_lro_bytes(settings.max_lro_pkt_size)
            .tx_queues(settings.txq)
            .rx_offloads(rx)
            .tx_offloads(tx)
            .rss(self.rss.clone())
            .simd(self.simd);
        self.port.configure(&config)?;
        Ok(room)
    }

    /// It joins the `shared` receive queues in place of making its own.
    pub fn start(
        &mut self,
        settings: &Settings,
        mut shared: Option<&mut BTreeMap<u16, RxQueue>>,
    ) -> Result<()> {
        let room = self.configure(settings)?;
        let queues = settings.rxq.max(settings.txq);
        // A ring with scatter takes at most a quarter of its pool.
        let buffers_each = match self.rx_offloads.contains(Rx::TCP_LRO | Rx::SCATTER) {
            true => {
                4 * usize::from(settings.max_lro_pkt_size)
                    .div_ceil(room)
                    .min(32)
            }
            false if settings.rxpkts.is_empty() => 1,
            false => settings.rxpkts.len() + self.longest_frame()?.div_ceil(room),
        };
        let pool = pool_for(
            &self.port,
            queues,
            settings.rxd * buffers_each as u32,
            settings.txd,
        );
        let pool = pool.data_room(room).headroom(HEADROOM).build()?;
        let (mut rx, mut tx) = (BTreeMap::new(), BTreeMap::new());
        for queue in 0..settings.rxq {
            let config = RxConfig::new()
                .descriptors(settings.rxd)
                .shared(settings.rxq_share > 0);
            let part = |&len: &u16| (&pool, if len == 0 { room } else { len.into() });
            let parts = Vec::from_iter(settings.rxpkts.iter().map(part));
            if let Some(shared) = shared.as_mut().and_then(|it| it.get_mut(&queue)) {
                self.port.join_rx_queue(queue, shared)?;
            } else if parts.is_empty() {
                rx.insert(queue, self.port.rx_queue(queue, &pool, &config)?);
            } else {
                rx.insert(queue, self.port.split_rx_queue(queue, &parts, &config)?);
            }
            if let Some(&strip) = self.queue_strips.get(&queue) {
                self.port.set_queue_vlan_strip(queue, strip)?;
            }
        }
        for queue in 0..settings.txq {
            let config = TxConfig::new().descriptors(settings.txd);
            tx.insert(queue, self.port.tx_queue(queue, &config)?);
        }
        let hairpins = (settings.rxq..).take(settings.hairpinq.into());
        let hairpins = hairpins
            .map(|queue| self.port.hairpin_queue(queue))
            .collect::<Result<_, _>>()?;
        self.port.start()?;
        self.hairpins = hairpins;
        let rx_infos = rx.values().map(|it| ((true, it.index()), it.info()));
        let tx_infos = tx.values().map(|it| ((false, it.index()), it.info()));
        self.queue_infos = rx_infos.chain(tx_infos).collect();
        (self.rx, self.tx, self.pool) = (rx, tx, Some(pool));
        Ok(())
    }

    /// As in testpmd, the flow rules go too, unless an option keeps them.
    pub fn stop(&mut self) -> Result<()> {
        let stopped = self.stop_keeping_flows();
        if !self.keeps_flows {
            for flow in std::mem::take(&mut self.flows).into_values() {
                self.port.remove_flow(flow.id)?;
            }
        }
        Ok(stopped?)
    }

    fn stop_keeping_flows(&mut self) -> pollux_ethdev::Result<()> {
        let stopped = self.port.stop();
        self.hairpin_links.clear();
        self.hairpins.clear();
        self.rx.clear();
        self.tx.clear();
        self.queue_infos.clear();
        self.pool = None;
        stopped
    }

    /// Gives a started port an MTU that needs new queues.
    pub fn restart_with_mtu(&mut self, mtu: u16, settings: &Settings) -> Result<()> {
        ensure!(
            settings.rxq_share == 0,
            "the shared receive queues cannot hold such frames; stop the ports first"
        );
        self.stop_keeping_flows()?;
        let changed = self.port.set_mtu(mtu);
        self.start(settings, None)?;
        Ok(changed?)
    }

    pub fn change_rss(&mut self, change: impl FnOnce(Rss) -> Rss) -> Result<()> {
        let rss = change(self.rss.clone());
        self.port.set_rss(&rss)?;
        self.rss = rss;
        Ok(())
    }

    pub fn clear_stats(&mut self) {
        self.port.reset_stats();
        (self.baseline, self.last_shown) = (PortStats::default(), None);
    }
}

/// An address as testpmd writes it.
pub fn upper(address: MacAddress) -> String {
    address.to_string().to_uppercase()
}
