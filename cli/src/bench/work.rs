//! The timed loops. Each is compiled alone, as it would be in a program of its own.

use std::hint::black_box;
use std::net::SocketAddr;

use anyhow::Result;
use clap::ValueEnum;
use pollux_ethdev::{Burst, FlowTuple, Pool, Rss, RxQueue, TxFlags, TxOffload, TxQueue};
use pollux_sim::Simulator;

use super::generator::Generator;
use super::router::Router;
use super::stopwatch::{Stopwatch, stamp};

const CALLS_PER_SPAN: u64 = 256;
/// The most ports that any work sends on.
pub const PORTS: usize = 3;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Work {
    /// Receiving, reading each length, and sending
    Io,
    /// Only the receiving and reading
    Rx,
    /// Only the sending
    Tx,
    /// As io, and swapping the MAC addresses
    Macswap,
    /// The same by rotate_left
    Rotate,
    /// As io, with an edit that does nothing
    Edit,
    /// As io, with an edit that asks for each packet's checksums
    Checksum,
    /// As io, asking for the checksums of one packet in each burst
    OneChecksum,
    /// As io, with drain and push into three ports' bursts
    Drain,
    /// The router of the examples, to three ports
    Router,
    /// The same with checksums in software
    RouterSoftware,
    /// As router, with drain and push in place of sort_into
    RouterDrain,
    /// The same with checksums in software
    RouterDrainSoftware,
    /// Each frame to two ports, by copying it
    Copy,
    /// Each frame to two ports, by sharing its buffer
    Share,
    /// The generator of the examples
    Generator,
    /// Predicting a flow's queue with Rss::queue
    Rss,
    /// Polling a queue that has nothing
    Empty,
}

impl Work {
    pub fn is_routing(self) -> bool {
        use Work::*;
        matches!(
            self,
            Router | RouterSoftware | RouterDrain | RouterDrainSoftware
        )
    }

    /// The ports that it sends on.
    pub fn ports(self) -> usize {
        match self {
            Self::Copy | Self::Share => 2,
            _ if self == Self::Drain || self.is_routing() => PORTS,
            _ => 1,
        }
    }

    pub fn needs_checksums(self) -> bool {
        use Work::*;
        matches!(
            self,
            Checksum | OneChecksum | Router | RouterDrain | Generator
        )
    }

    pub fn receives(self) -> bool {
        !matches!(self, Self::Generator | Self::Rss | Self::Empty)
    }

    /// The frames that leave for each unit.
    pub fn frames(self) -> u64 {
        match self {
            Self::Copy | Self::Share => 2,
            Self::Rss | Self::Empty => 0,
            _ => 1,
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Rss => "call",
            Self::Empty => "poll",
            _ => "packet",
        }
    }
}

#[derive(Default)]
pub struct Tally {
    pub watch: Stopwatch,
    /// Packets, calls or empty polls.
    pub units: u64,
    pub bursts: u64,
}

/// One receive queue of the first port, and a transmit queue of each port.
pub struct Lane {
    pub rx: RxQueue,
    pub tx: Vec<TxQueue>,
}

/// The card, if it must be stepped for a full ring to empty.
type Stepped<'a> = Option<&'a Simulator>;

/// What the loops work with.
pub struct Loops {
    pub lanes: Vec<Lane>,
    pool: Pool,
    burst: Burst,
    sorted: [Burst; PORTS],
    /// With the card's checksums, and with its own.
    routers: [Router; 2],
    generator: Generator,
    rss: Rss,
    flows: Vec<FlowTuple>,
}

impl Loops {
    pub fn new(lanes: Vec<Lane>, pool: Pool, burst: usize, ports: &[[u8; 6]], rss: Rss) -> Self {
        let flow = |n: u32| {
            let [a, b, c, d] = n.wrapping_mul(0x9e37_79b1).to_be_bytes();
            let source = SocketAddr::from(([10, a, b, c], 1024 + 200 * u16::from(d)));
            FlowTuple::tcp(source, ([198, 19, d, a], 443).into())
        };
        Self {
            lanes,
            pool,
            burst: Burst::new(burst),
            sorted: [(); PORTS].map(|()| Burst::new(burst)),
            routers: [false, true].map(|software| Router::new(ports, software)),
            generator: Generator::new(ports[0]),
            rss,
            flows: (0..CALLS_PER_SPAN as u32).map(flow).collect(),
        }
    }

    /// Times one turn over every lane.
    pub fn turn(&mut self, work: Work, card: Stepped, tally: &mut Tally) -> Result<()> {
        let (pool, sorted) = (&self.pool, &mut self.sorted);
        let software = matches!(work, Work::RouterSoftware | Work::RouterDrainSoftware);
        let router = &self.routers[usize::from(software)];
        let checksums = || TxOffload::new().with(TxFlags::IP_CHECKSUM | TxFlags::UDP_CHECKSUM);
        let turn = Turn {
            lanes: &mut self.lanes,
            burst: &mut self.burst,
            card,
            tally,
        };
        match work {
            Work::Io => turn.forward(|_| {}),
            Work::Rx | Work::Tx => turn.half(work),
            Work::Macswap => turn.forward(|burst| burst.frames_mut().for_each(swap_addresses)),
            Work::Rotate => turn.forward(|burst| {
                for frame in burst.frames_mut() {
                    frame[..12].rotate_left(6);
                }
            }),
            Work::Edit => turn.forward(|burst| {
                for index in 0..burst.len() {
                    burst.edit(index, |_| {});
                }
            }),
            Work::Checksum => turn.forward(|burst| {
                for index in 0..burst.len() {
                    burst.edit(index, |packet| packet.set_tx_offload(checksums()));
                }
            }),
            Work::OneChecksum => turn.forward(|burst| {
                if !burst.is_empty() {
                    burst.edit(burst.len() / 2, |packet| packet.set_tx_offload(checksums()));
                }
            }),
            Work::Drain => turn.fan_out(sorted, |burst, sorted| {
                for (packet, port) in burst.drain().zip((0..PORTS).cycle()) {
                    _ = sorted[port].push(packet);
                }
            }),
            Work::Router | Work::RouterSoftware => turn.fan_out(sorted, |burst, sorted| {
                burst.sort_into(sorted, |packet| router.route(packet));
            }),
            Work::RouterDrain | Work::RouterDrainSoftware => {
                turn.fan_out(sorted, |burst, sorted| {
                    for mut packet in burst.drain() {
                        if let Some(port) = router.route(&mut packet) {
                            _ = sorted[port].push(packet);
                        }
                    }
                });
            }
            Work::Copy => turn.mirror(&mut sorted[0], |burst, copies| {
                copies.extend(burst.frames().filter_map(|frame| pool.packet(frame).ok()));
            }),
            Work::Share => turn.mirror(&mut sorted[0], |burst, clones| {
                burst.share_into(clones);
            }),
            Work::Generator => turn.generate(&mut self.generator, pool)?,
            Work::Rss => predict(&self.rss, &self.flows, tally),
            Work::Empty => turn.poll_empty(),
        }
        Ok(())
    }
}

struct Turn<'a> {
    lanes: &'a mut [Lane],
    burst: &'a mut Burst,
    card: Stepped<'a>,
    tally: &'a mut Tally,
}

impl Turn<'_> {
    /// Changes each burst in place, and sends it back.
    fn forward(self, mut change: impl FnMut(&mut Burst)) {
        let card = self.card;
        self.time(|burst, tx| {
            change(burst);
            send_all(&mut tx[0], burst, card);
        });
    }

    /// Sorts each burst by port, and sends the parts.
    fn fan_out(self, sorted: &mut [Burst], mut sort: impl FnMut(&mut Burst, &mut [Burst])) {
        let card = self.card;
        self.time(|burst, tx| {
            sort(burst, sorted);
            for (tx, burst) in tx.iter_mut().zip(&mut *sorted) {
                send_all(tx, burst, card);
            }
        });
    }

    /// Sends each burst back, and its double to the second port.
    fn mirror(self, double: &mut Burst, mut fill: impl FnMut(&mut Burst, &mut Burst)) {
        let card = self.card;
        self.time(|burst, tx| {
            fill(burst, double);
            send_all(&mut tx[0], burst, card);
            send_all(&mut tx[1], double, card);
        });
    }

    #[inline(never)]
    fn time(self, mut send: impl FnMut(&mut Burst, &mut [TxQueue])) {
        // The books are kept in registers, and settled outside the span.
        let (lanes, burst, mut units, mut bursts) = (self.lanes, self.burst, 0, 0);
        let start = stamp();
        for lane in lanes {
            let count = receive(&mut lane.rx, burst);
            send(burst, &mut lane.tx);
            (units, bursts) = (units + count, bursts + u64::from(count > 0));
        }
        let end = stamp();
        if units > 0 || self.card.is_some() {
            self.tally.watch.add(start, end);
        }
        self.tally.units += units;
        self.tally.bursts += bursts;
    }

    /// Forwards, and times only the receiving or only the sending.
    #[inline(never)]
    fn half(self, work: Work) {
        let (burst, card) = (self.burst, self.card);
        for lane in self.lanes {
            let (tx, start) = (&mut lane.tx[0], stamp());
            let (count, middle) = (receive(&mut lane.rx, burst), stamp());
            send_all(tx, burst, card);
            match (work, stamp()) {
                _ if count == 0 && card.is_none() => {}
                (Work::Rx, _) => self.tally.watch.add(start, middle),
                (_, end) => self.tally.watch.add(middle, end),
            }
            self.tally.units += count;
            self.tally.bursts += u64::from(count > 0);
        }
    }

    #[inline(never)]
    fn generate(self, generator: &mut Generator, pool: &Pool) -> Result<()> {
        let start = stamp();
        for lane in self.lanes {
            generator.fill(self.burst, pool)?;
            self.tally.units += self.burst.len() as u64;
            self.tally.bursts += 1;
            send_all(&mut lane.tx[0], self.burst, self.card);
        }
        self.tally.watch.add(start, stamp());
        Ok(())
    }

    #[inline(never)]
    fn poll_empty(self) {
        let (rx, start) = (&mut self.lanes[0].rx, stamp());
        for _ in 0..CALLS_PER_SPAN {
            rx.receive(self.burst);
        }
        self.tally.watch.add(start, stamp());
        self.tally.units += CALLS_PER_SPAN;
    }
}

#[inline(always)]
fn receive(rx: &mut RxQueue, burst: &mut Burst) -> u64 {
    let count = rx.receive(burst) as u64;
    black_box(burst.lengths().iter().sum::<u32>());
    count
}

/// No packet is dropped: a full ring waits for the card.
#[inline(always)]
fn send_all(tx: &mut TxQueue, burst: &mut Burst, card: Stepped) {
    while !burst.is_empty() {
        if let (0, Some(card)) = (tx.send(burst), card) {
            card.step();
        }
    }
}

#[inline(never)]
fn predict(rss: &Rss, flows: &[FlowTuple], tally: &mut Tally) {
    let start = stamp();
    for flow in flows {
        // Each call checks the settings anew, as one between other work would.
        black_box(black_box(rss).queue(flow));
    }
    tally.watch.add(start, stamp());
    tally.units += flows.len() as u64;
}

#[inline(always)]
fn swap_addresses(frame: &mut [u8]) {
    if let Some((addresses, _)) = frame.split_first_chunk_mut::<12>() {
        let (destination, source) = addresses.split_at_mut(6);
        destination.swap_with_slice(source);
    }
}
