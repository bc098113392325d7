//! The simulated ports, and one checked measurement on them.

use std::time::Instant;

use anyhow::{Result, ensure};
use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use pollux_ethdev::{Pages, Port, PortConfig, RxConfig, TxConfig, TxOffloads};
use pollux_sim::{Runs, Simulator, Spec, Traffic};

use super::options::{Compression, Options};
use super::work::{Lane, Loops, Tally, Work};

/// Enough to spread evenly over the queues.
const FLOWS: u32 = 1024;
/// A driver that moves nothing in this many turns never will.
const PATIENCE: u64 = 100_000_000;

pub struct Slice {
    pub cycles: f64,
    pub mpps: f64,
    pub burst: f64,
}

pub struct Rig<'a> {
    options: &'a Options,
    loops: Loops,
    pub pages: Pages,
    _ports: Vec<Port>,
    card: Simulator,
}

impl<'a> Rig<'a> {
    /// Ports that can do all of `works`.
    pub fn new(options: &'a Options, works: &[Work]) -> Result<Self> {
        let specs = vec![Spec::new(); works.iter().map(|it| it.ports()).max().unwrap_or(1)];
        let card = match options.free_running {
            true => Simulator::start(&specs)?,
            false => Simulator::stepped(&specs)?,
        };
        let (queues, size) = (options.queues, options.descriptors);
        let mut config = PortConfig::new().tx_queues(queues).simd(options.simd);
        if works.iter().any(|it| it.needs_checksums()) {
            config = config.tx_offloads(TxOffloads::CHECKSUM);
        }
        let (compression, runs) = match options.runs {
            Compression::Off => ("rxq_cqe_comp_en=0", Runs::Long),
            Compression::Short => ("", Runs::Short),
            Compression::Long => ("", Runs::Long),
        };
        let mut ports = Vec::new();
        for index in 0..specs.len() {
            let address = card.port(index).pci_address();
            let mut port =
                pollux_pmd::open(&format!("{address},{compression},{}", options.devargs))?;
            port.configure(
                &config
                    .clone()
                    .rx_queues(if index == 0 { queues } else { 0 }),
            )?;
            ports.push(port);
        }
        let pool =
            crate::ports::pool_for(&ports[0], queues, size, 256 * ports.len() as u32).build()?;
        let mut lanes = Vec::new();
        for index in 0..queues {
            let rx = ports[0].rx_queue(index, &pool, &RxConfig::new().descriptors(size))?;
            let tx = |port: &mut Port| port.tx_queue(index, &TxConfig::new().descriptors(size));
            let tx = ports.iter_mut().map(tx).collect::<Result<_, _>>()?;
            lanes.push(Lane { rx, tx });
        }
        ports.iter_mut().try_for_each(Port::start)?;
        card.port(0).set_runs(runs);
        card.port(0).set_batch(usize::from(options.burst * queues));
        card.hold();
        let addresses: Vec<_> = ports.iter().map(|port| port.mac_address().0).collect();
        let (burst, rss) = (options.burst.into(), ports[0].rss().clone());
        Ok(Self {
            options,
            pages: pool.pages(),
            loops: Loops::new(lanes, pool, burst, &addresses, rss),
            _ports: ports,
            card,
        })
    }

    /// The name of the receive routine.
    pub fn path(&self) -> String {
        self.loops.lanes[0].rx.info().path
    }

    /// Warms the caches, times one slice, and checks what was sent.
    ///
    /// The simulator compares every forwarded frame with what it generated. Rewritten and new
    /// frames it cannot judge: the first of each slice are checked here, and all are counted.
    pub fn measure(&mut self, work: Work, traffic: Traffic) -> Result<Slice> {
        let is_new = work.is_routing() || work == Work::Generator;
        let cables: Vec<_> = self.card.ports().to_vec();
        let good = || -> u64 {
            let counters = cables.iter().map(|cable| cable.counters());
            counters
                .map(|it| if is_new { it.sent } else { it.verified })
                .sum()
        };
        let before = good();
        for cable in &cables {
            cable.keep(1 << 16);
            match is_new {
                true => cable.stop_verifying(),
                false => cable.verify(traffic, FLOWS)?,
            }
        }
        if work.receives() {
            cables[0].generate(traffic, FLOWS)?;
            self.card.release();
        }
        let Options {
            packets,
            descriptors,
            queues,
            ..
        } = *self.options;
        let rings = 2 * descriptors * u32::from(queues);
        let warming = self.run(work, rings.max(packets / 4))?;
        let start = Instant::now();
        let tally = self.run(work, packets)?;
        let seconds = start.elapsed().as_secs_f64();
        self.card.hold();
        let frames = (warming.units + tally.units + self.drain(work)?) * work.frames();

        let (good, breaches) = (good() - before, self.card.breaches());
        ensure!(
            good == frames && breaches.is_empty(),
            "only {good} of {frames} frames came out right; please report this. {}",
            breaches.join("; ")
        );
        for (port, cable) in cables.iter().enumerate() {
            let sample = cable.take_sent();
            let is_right = |frame: &Vec<u8>| is_right(frame, work, port) == Some(true);
            let is_used = is_new && port < work.ports();
            ensure!(
                cable.counters().mismatched == 0
                    && sample.is_empty() != is_used
                    && sample.iter().all(is_right),
                "port {port} sent wrong frames; please report this"
            );
        }
        Ok(Slice {
            cycles: tally.watch.cycles() / tally.units as f64,
            mpps: tally.units as f64 / seconds / 1e6,
            burst: tally.units as f64 / tally.bursts.max(1) as f64,
        })
    }

    fn run(&mut self, work: Work, units: u32) -> Result<Tally> {
        let (mut tally, mut turns) = (Tally::default(), 0);
        let stepped = (!self.options.free_running).then_some(&self.card);
        while tally.units < units.into() {
            turns += 1;
            ensure!(tally.units > 0 || turns < PATIENCE, "no packet arrives");
            stepped.map(Simulator::step);
            self.loops.turn(work, stepped, &mut tally)?;
        }
        Ok(tally)
    }

    /// Works off what is left in the rings, and returns how many packets that was.
    fn drain(&mut self, work: Work) -> Result<u64> {
        let mut tally = Tally::default();
        let stepped = (!self.options.free_running).then_some(&self.card);
        loop {
            let before = tally.units;
            self.card.settle();
            if work.receives() {
                self.loops.turn(work, stepped, &mut tally)?;
            }
            if tally.units == before {
                return Ok(before);
            }
        }
    }
}

/// Whether a frame has what the router or the generator should give it, and good checksums.
fn is_right(frame: &[u8], work: Work, port: usize) -> Option<bool> {
    let sliced = SlicedPacket::from_ethernet(frame).ok()?;
    let (NetSlice::Ipv4(ip), TransportSlice::Udp(udp)) = (sliced.net?, sliced.transport?) else {
        return None;
    };
    let (ip, header) = (ip.header().to_header(), udp.to_header());
    let expected = match work {
        Work::Generator => (64, [198, 18]),
        _ => (63, [100, 64 + port as u8]),
    };
    Some(
        (ip.time_to_live, [ip.source[0], ip.source[1]]) == expected
            && ip.header_checksum == ip.calc_header_checksum()
            && header.checksum == header.calc_checksum_ipv4(&ip, udp.payload()).ok()?,
    )
}
