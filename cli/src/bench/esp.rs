//! `pollux bench --esp`: one burst goes round through the card's loopback, plain on one port and in
//! ESP tunnels on others.

use anyhow::{Result, ensure};
use etherparse::PacketBuilder;
use pollux_ethdev::crypto::{EspConfig, EspReceiver, EspSender, Key};
use pollux_ethdev::{
    Burst, Port, PortConfig, RxConfig, RxOffloads, RxQueue, TxConfig, TxOffloads, TxQueue,
};
use pollux_sim::{Model, Runs, Simulator, Spec};

use super::options::Options;
use super::stopwatch::{Stopwatch, stamp};

const ENDS: [[u8; 4]; 2] = [[198, 18, 0, 1], [198, 19, 0, 1]];

/// The cycles a packet for receiving, for `open` and `protect`, and for sending.
pub type Costs = [f64; 3];

pub struct Circuit {
    burst: Burst,
    frame: Vec<u8>,
    /// They take turns from the start of each burst.
    tunnels: Vec<(EspReceiver, EspSender)>,
    rx: RxQueue,
    tx: TxQueue,
    _port: Port,
    card: Simulator,
}

impl Circuit {
    pub fn new(options: &Options, tunnels: u32) -> Result<Self> {
        let with_esp = tunnels > 0;
        let card = Simulator::stepped(&[Spec::new().model(Model::Cx6Dx).crypto(true)])?;
        card.port(0).set_runs(Runs::Long);
        let mut port = pollux_pmd::open(&format!(
            "{},{}",
            card.port(0).pci_address(),
            options.devargs
        ))?;
        let mut config = PortConfig::new().loopback(true).simd(options.simd);
        config.rx_offloads.set(RxOffloads::IPSEC, with_esp);
        config.tx_offloads.set(TxOffloads::IPSEC, with_esp);
        port.configure(&config)?;
        let size = options.descriptors;
        let pool = crate::ports::pool_for(&port, 1, size, size).build()?;
        let rx = port.rx_queue(0, &pool, &RxConfig::new().descriptors(size))?;
        let mut tx = port.tx_queue(0, &TxConfig::new().descriptors(size))?;
        port.start()?;
        let ends = |number| {
            let config = EspConfig::tunnel(256 + number, ENDS[0], ENDS[1]).extended(true);
            let key = Key::new([tunnels, number, 0, 0].map(u32::to_be_bytes).as_flattened());
            Ok((
                port.esp_receiver(&config, &key)?,
                port.esp_sender(&config, &key)?,
            ))
        };
        let mut tunnels: Vec<_> = (0..tunnels).map(ends).collect::<Result<_>>()?;

        let (mac, mut frame) = (port.mac_address().0, Vec::new());
        PacketBuilder::ethernet2(mac, mac)
            .ipv4(ENDS[0], ENDS[1], 64)
            .udp(9, 9)
            .write(&mut frame, &[0; 18])?;
        let mut burst = Burst::new(options.burst.into());
        while !burst.is_full() {
            let mut packet = pool.packet(&frame)?;
            if let Some(turn) = burst.len().checked_rem(tunnels.len()) {
                tunnels[turn].1.protect(&mut packet)?;
            }
            burst.extend([packet]);
        }
        tx.send(&mut burst);
        Ok(Self {
            burst,
            frame,
            tunnels,
            rx,
            tx,
            _port: port,
            card,
        })
    }

    /// Every packet must come round each time, and in the tunnel pass `open` with its length.
    #[inline(never)]
    pub fn measure(&mut self, packets: u32) -> Result<Costs> {
        let (burst, mut watches) = (&mut self.burst, <[Stopwatch; 3]>::default());
        let rounds = (packets as usize).div_ceil(burst.capacity());
        for _ in 0..rounds {
            self.card.step();
            let start = stamp();
            self.rx.receive(burst);
            let received = stamp();
            if !self.tunnels.is_empty() {
                let (length, tunnels, mut turn) = (self.frame.len(), &mut self.tunnels[..], 0);
                burst.retain_packets(|it| {
                    turn = if turn == tunnels.len() { 1 } else { turn + 1 };
                    let (receiver, sender) = &mut tunnels[turn - 1];
                    receiver.open(it).is_ok() && it.len() == length && sender.protect(it).is_ok()
                });
            }
            let protected = stamp();
            let sent = self.tx.send(burst);
            let stamps = [start, received, protected, stamp()];
            watches
                .iter_mut()
                .zip(stamps.windows(2))
                .for_each(|(watch, it)| watch.add(it[0], it[1]));
            ensure!(
                sent == burst.capacity(),
                "only {sent} packets came round; please report this"
            );
        }
        ensure!(
            self.card.breaches().is_empty(),
            "the driver broke a rule of the card; please report this"
        );
        Ok(watches.map(|it| it.cycles() / (rounds * burst.capacity()) as f64))
    }
}
