//! The ports of one check. They are opened anew each time, since devargs choose the routines.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pollux_ethdev::flow::{Action, Ethernet, Rule, RuleId};
use pollux_ethdev::{Error, Pool, Port, Rss, RxConfig, RxOffloads, RxQueue, TxQueue};

use super::checks::{Check, PLAIN};
use super::frames::{ETHERNET, Ends};
use super::judge::MARK;
use crate::ports::pool_for;

const RX_DESCRIPTORS: u32 = 512;
/// Room after the MTU for the Ethernet header, two tags and the FCS.
const OVERHEAD: usize = 26;
const LINK_PATIENCE: Duration = Duration::from_secs(15);

/// A port, by its interface, with the device arguments that the user gave it.
pub struct Target {
    pub name: String,
    pub interface: String,
    pub devargs: String,
}

impl Target {
    /// Of two values for an argument, the check's wins over the user's.
    fn open(&self, check: &Check) -> Result<Port> {
        let mut arguments = std::collections::BTreeMap::new();
        let lists = [&self.devargs, PLAIN, &check.devargs];
        for argument in lists
            .iter()
            .flat_map(|list| list.split(','))
            .filter(|it| !it.is_empty())
        {
            arguments.insert(argument.split('=').next(), argument);
        }
        let arguments: Vec<_> = arguments.into_values().collect();
        let mut port = pollux_pmd::open(&format!("{},{}", self.interface, arguments.join(",")))?;
        // Only the test's own frames are taken, so the kernel keeps its traffic.
        port.set_isolated(true)?;
        Ok(port)
    }
}

pub struct Rig {
    pub rx: Vec<RxQueue>,
    pub tx: TxQueue,
    /// For frames to send.
    pub pool: Pool,
    pub ends: Ends,
    pub rule: RuleId,
    pub receiver: Port,
    /// None if the receiver sends to itself.
    sender: Option<Port>,
}

impl Rig {
    pub fn new(check: &Check, from: &Target, to: &Target) -> Result<Self> {
        let mut receiver = to.open(check)?;
        let mut sender = (from.name != to.name)
            .then(|| from.open(check))
            .transpose()?;
        let config = check.port.clone();
        match &mut sender {
            None => receiver.configure(&config.loopback(true))?,
            Some(sender) => {
                sender.configure(&config.clone().rx_queues(0).rx_offloads(RxOffloads::empty()))?;
                receiver.configure(&config.tx_queues(0).tx_offloads(Default::default()))?;
            }
        }
        let sending = sender.as_mut().unwrap_or(&mut receiver);
        let tx = sending.tx_queue(0, &check.tx)?;
        let pool = pool_for(sending, 1, RX_DESCRIPTORS, check.tx.descriptors);
        let (source, sender_mtu) = (sending.mac_address(), sending.mtu()?);
        let pool = pool.data_room(data_room(sender_mtu)).build()?;
        let rx = receive_queues(&mut receiver)?;
        for (path, wanted) in [rx[0].info().path, tx.info().path].iter().zip(&check.paths) {
            let has = |word| path.split([' ', ',']).any(|part| part == word);
            if !wanted
                .split([' ', ','])
                .filter(|word| !word.is_empty())
                .all(has)
            {
                Err(Error::unsupported(format!(
                    "this card and CPU have no routine for \"{wanted}\""
                )))?;
            }
        }

        let (destination, offloads) = (receiver.mac_address(), check.port.rx_offloads);
        let action = match offloads.contains(RxOffloads::RSS_HASH) {
            true => Action::Rss(Rss::new()),
            false => Action::Queue(0),
        };
        let mut rule =
            Rule::new(action).matching(Ethernet::new().source(source).destination(destination));
        rule.mark = offloads.contains(RxOffloads::FLOW_MARK).then_some(MARK);
        rule.counted = check.counts_frames;
        let rule = receiver.add_flow(&rule)?;
        receiver.start()?;
        if let Some(sender) = &mut sender {
            sender.start()?;
            for port in [&*sender, &receiver] {
                let name = &port.info().name;
                ensure!(
                    port.link()?.up,
                    "the link of {name} is down; check the cable"
                );
            }
        }
        let ends = Ends {
            source: source.0,
            destination: destination.0,
            longest: ETHERNET + usize::from(sender_mtu.min(receiver.mtu()?)),
        };
        Ok(Self {
            rx,
            tx,
            pool,
            ends,
            rule,
            receiver,
            sender,
        })
    }

    pub fn sender(&self) -> &Port {
        self.sender.as_ref().unwrap_or(&self.receiver)
    }

    /// Fails if the queues have counted any mishap on the way.
    pub fn check_counters(&self) -> Result<()> {
        let rx = self.rx.iter().flat_map(|queue| queue.stats().named());
        let counts = rx
            .map(|it| ("receive", it))
            .chain(self.tx.stats().named().map(|it| ("transmit", it)));
        let mishaps: Vec<_> = counts
            .filter(|&(_, (name, count))| count > 0 && !["packets", "bytes"].contains(&name))
            .map(|(side, (name, count))| format!("{side} {name} {count}"))
            .collect();
        ensure!(
            mishaps.is_empty(),
            "the queues counted: {}",
            mishaps.join(", ")
        );
        Ok(())
    }
}

fn data_room(mtu: u16) -> usize {
    (usize::from(mtu) + OVERHEAD).max(2048)
}

fn receive_queues(port: &mut Port) -> Result<Vec<RxQueue>> {
    let (queues, mtu) = (port.config().rx_queues, port.mtu()?);
    let (room, descriptors) = match port.config().rx_offloads.contains(RxOffloads::SCATTER) {
        true => (data_room(mtu) / 4, RX_DESCRIPTORS * 4),
        false => (data_room(mtu), RX_DESCRIPTORS),
    };
    let pool = pool_for(port, queues, descriptors, 1)
        .data_room(room)
        .build()?;
    let config = RxConfig::new().descriptors(descriptors);
    (0..queues)
        .map(|queue| Ok(port.rx_queue(queue, &pool, &config)?))
        .collect()
}

/// Waits for a link that may still be training.
pub fn link_comes_up(port: &Port, gives_up: impl Fn() -> bool) -> Result<bool> {
    let began = Instant::now();
    while !port.link()?.up {
        if began.elapsed() > LINK_PATIENCE || gives_up() {
            return Ok(false);
        }
        thread::sleep(Duration::from_millis(50));
    }
    Ok(true)
}
