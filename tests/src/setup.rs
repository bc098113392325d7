//! Rigs for tests of the data path: any burst routine, ring and pool, and traffic in bulk.

use std::iter;

use pollux_pmd::{
    Burst, Packet, Pool, PoolBuilder, PortConfig, Result, RxConfig, RxInfo, RxOffloads, TxConfig,
    TxOffloads,
};

use pollux_pmd::Simd;

use crate::rig::{Card, Rig};

/// The SPEC of each generation of card.
pub const MODELS: [&str; 4] = ["model=cx4", "model=cx4lx", "model=cx5", "model=cx6dx"];
/// The device arguments for a striding queue with small buffers.
pub const STRIDING: &str = "mprq_en=1,rxqs_min_mprq=1,mprq_log_stride_size=9,mprq_log_stride_num=5";
/// A SPEC and device arguments for each way of writing send descriptors, beside those of [`levels`].
pub const TX_ROUTINES: [(&str, &str); 5] = [
    ("model=cx6dx", "txqs_min_inline=0"),
    ("", "txq_mpw_en=0"),
    ("", "txq_mpw_en=0,txqs_min_inline=0,txq_inline_max=900"),
    ("model=cx4", ""),
    ("model=cx4lx,min_inline=0", "txq_mpw_en=1,txq_inline_min=0"),
];

/// The instruction sets that this processor has, narrowest first. One at least has vectors.
pub fn levels() -> Vec<Simd> {
    #[cfg(target_arch = "x86_64")]
    let count = 2
        + usize::from(is_x86_feature_detected!("avx2"))
        + usize::from(is_x86_feature_detected!("avx512bw"));
    #[cfg(target_arch = "aarch64")]
    let count = 2;
    Simd::ALL[..count].to_vec()
}

/// The last of them, which is the default.
pub fn widest() -> Simd {
    *levels().last().unwrap()
}

/// How to make a promiscuous, started [`Rig`].
#[derive(Debug, Clone)]
pub struct Setup {
    /// The card.
    pub spec: String,
    /// The device arguments.
    pub devargs: String,
    /// The port's settings.
    pub port: PortConfig,
    /// Each receive queue's.
    pub rx: RxConfig,
    /// Each transmit queue's.
    pub tx: TxConfig,
    /// The pool.
    pub pool: PoolBuilder,
}

impl Setup {
    /// The defaults, with 900 buffers.
    pub fn new(spec: &str, devargs: &str) -> Self {
        Self {
            spec: spec.into(),
            devargs: devargs.into(),
            port: PortConfig::new(),
            rx: RxConfig::new(),
            tx: TxConfig::new(),
            pool: Pool::builder().buffers(900),
        }
    }

    /// One for each generation of card.
    pub fn models() -> impl Iterator<Item = Self> {
        MODELS.iter().map(|model| Self::new(model, ""))
    }

    fn at_each_level() -> impl Iterator<Item = Self> {
        levels()
            .into_iter()
            .map(|level| Self::new("", &format!("simd={level}")))
    }

    /// One for each routine that receives into a ring of ordinary descriptors.
    pub fn ring_routines() -> impl Iterator<Item = Self> {
        Self::at_each_level()
            .chain(["rxq_cqe_comp_en=0", "rxq_cqe_size=128"].map(|devargs| Self::new("", devargs)))
    }

    /// One for each receive routine.
    pub fn rx_routines() -> impl Iterator<Item = Self> {
        Self::ring_routines().chain([Self::new("", STRIDING)])
    }

    /// One for each send routine.
    pub fn tx_routines() -> impl Iterator<Item = Self> {
        let setup = |&(spec, devargs)| Self::new(spec, devargs);
        Self::at_each_level().chain(TX_ROUTINES.iter().map(setup))
    }

    /// Adds receive offloads.
    pub fn receiving(mut self, offloads: RxOffloads) -> Self {
        self.port.rx_offloads |= offloads;
        self
    }

    /// Adds transmit offloads.
    pub fn sending(mut self, offloads: TxOffloads) -> Self {
        self.port.tx_offloads |= offloads;
        self
    }

    /// Sets the descriptors of every queue.
    pub fn rings(mut self, descriptors: u32) -> Self {
        (self.rx.descriptors, self.tx.descriptors) = (descriptors, descriptors);
        self
    }

    /// Changes anything else.
    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// Sets the pool's dimensions.
    pub fn buffers(mut self, count: usize, data_room: usize) -> Self {
        self.pool = self.pool.buffers(count).data_room(data_room);
        self
    }

    /// The rig, or the driver's refusal.
    pub fn try_start(&self) -> Result<Rig> {
        // Shown only if the test fails, to say which of several set-ups it was.
        println!("card '{}' with '{}'", self.spec, self.devargs);
        let card = Card::new(&self.spec);
        card.cable().keep(1 << 26);
        let name = format!("{},{}", card.cable().pci_address(), self.devargs);
        let (mut port, pool) = (pollux_pmd::open(&name)?, self.pool.clone().build()?);
        port.configure(&self.port)?;
        port.set_promiscuous(true)?;
        let rx = (0..self.port.rx_queues).map(|index| port.rx_queue(index, &pool, &self.rx));
        let rx = rx.collect::<Result<_>>()?;
        let tx = (0..self.port.tx_queues).map(|index| port.tx_queue(index, &self.tx));
        let tx = tx.collect::<Result<_>>()?;
        port.start()?;
        let rig = Rig {
            rx,
            tx,
            port,
            pool,
            card,
        };
        self.assert_named_routines_run(&rig);
        Ok(rig)
    }

    fn assert_named_routines_run(&self, rig: &Rig) {
        let named = self
            .devargs
            .split(',')
            .find_map(|it| it.strip_prefix("simd=")?.parse().ok());
        let Some(level) = named.into_iter().chain(self.port.simd).min() else {
            return;
        };
        let receiving = rig
            .rx
            .iter()
            .map(|it| it.info().path)
            .filter(|_| !self.devargs.contains("rx_vec_en=0"));
        let sending = rig
            .tx
            .iter()
            .map(|it| it.info().path)
            .filter(|it| it.contains("enhanced"));
        for path in receiving.chain(sending) {
            assert!(
                path.starts_with(&level.to_string()),
                "the routine is {path}, not {level}"
            );
        }
    }

    /// Runs `test` on the rig. Its pool must be whole once the queues have gone.
    #[track_caller]
    pub fn run<T>(&self, test: impl FnOnce(&mut Rig) -> T) -> T {
        let mut rig = self.try_start().unwrap();
        let result = test(&mut rig);
        rig.rx.clear();
        rig.tx.clear();
        assert_eq!(rig.pool.available(), rig.pool.capacity(), "free buffers");
        result
    }

    /// The words in which the driver refuses it.
    #[track_caller]
    pub fn refusal(&self) -> String {
        let refusal = self.try_start().err().expect("the set-up was accepted");
        refusal.to_string()
    }
}

impl Rig {
    /// Makes frames arrive at once, whether or not the ring has room.
    pub fn inject(&self, frames: &[Vec<u8>]) {
        frames.iter().for_each(|it| self.card.cable().inject(it));
        self.card.0.settle();
    }

    /// Makes frames arrive as the first queue has room, and returns all that it then delivers.
    pub fn feed(&mut self, frames: &[Vec<u8>]) -> Vec<(Vec<u8>, RxInfo)> {
        frames.iter().for_each(|it| self.card.cable().feed(it));
        let (mut received, mut burst, mut idle) = (Vec::new(), Burst::new(32), 0);
        // A recovery takes one poll to find the fault and one to mend it.
        while idle < 3 {
            let work = self.card.0.step() + self.rx[0].receive(&mut burst);
            idle = if work == 0 { idle + 1 } else { 0 };
            received.extend(burst.drain().map(|it| (it.to_vec(), it.rx_info())));
        }
        received
    }

    /// As `feed`, without what the card said of them.
    pub fn feed_frames(&mut self, frames: &[Vec<u8>]) -> Vec<Vec<u8>> {
        self.feed(frames).into_iter().map(|it| it.0).collect()
    }

    /// Sends packets on the first queue in bursts of `size`, and returns what went on the cable.
    #[track_caller]
    pub fn transmit(&mut self, packets: impl Iterator<Item = Packet>, size: usize) -> Vec<Vec<u8>> {
        let (mut packets, mut burst, mut stuck) = (packets.peekable(), Burst::new(size), 0);
        while packets.peek().is_some() || !burst.is_empty() {
            for packet in packets.by_ref().take(size - burst.len()) {
                burst.push(packet).unwrap();
            }
            let taken = self.tx[0].send(&mut burst);
            self.card.0.settle();
            stuck = if taken == 0 { stuck + 1 } else { 0 };
            assert!(stuck < 5, "the queue takes no more packets");
        }
        self.flush()
    }

    /// As `transmit`, for frames that ask for nothing.
    #[track_caller]
    pub fn transmit_frames(&mut self, frames: &[Vec<u8>], size: usize) -> Vec<Vec<u8>> {
        let pool = self.pool.clone();
        self.transmit(frames.iter().map(|it| pool.packet(it).unwrap()), size)
    }

    /// Lets every transmit queue finish, and returns what has gone on the cable.
    #[track_caller]
    pub fn flush(&mut self) -> Vec<Vec<u8>> {
        for _ in 0..4 {
            self.card.0.settle();
            self.tx.iter_mut().for_each(|queue| _ = queue.reclaim());
        }
        assert!(self.tx.iter().all(|queue| queue.in_flight() == 0));
        self.card.cable().take_sent()
    }

    /// A burst that is full of these frames.
    pub fn burst(&self, frames: &[Vec<u8>]) -> Burst {
        let mut burst = Burst::new(frames.len());
        for frame in frames {
            burst.push(self.pool.packet(frame).unwrap()).unwrap();
        }
        burst
    }

    /// Takes all the pool's free buffers but `spare`.
    pub fn starve(&self, spare: usize) -> Vec<Packet> {
        let mut hoard: Vec<_> = iter::from_fn(|| self.pool.alloc().ok()).collect();
        hoard.truncate(hoard.len().saturating_sub(spare));
        hoard
    }
}
