//! The driver on a stepped simulated card, in the test's own process.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::{mem, thread};

use pollux_pmd::{
    Burst, Packet, Pool, Port, PortConfig, Result, RxConfig, RxQueue, TxConfig, TxQueue,
};
use pollux_sim::Simulator;

/// A simulator that fails the test, when dropped, if the driver broke a rule or left an object.
pub struct Card(pub Simulator);

impl Card {
    /// A card with this SPEC.
    pub fn new(spec: &str) -> Self {
        Self(Simulator::stepped(&[spec.parse().unwrap()]).unwrap())
    }

    /// The far end of its first port.
    pub fn cable(&self) -> &pollux_sim::Port {
        self.0.port(0)
    }

    /// Opens its first port.
    pub fn open(&self) -> Result<Port> {
        pollux_pmd::open(self.cable().pci_address())
    }

    /// A file of its interface in sysfs, such as `mtu`.
    pub fn interface(&self, file: &str) -> String {
        let device = pollux_pmd::registry()
            .find(self.cable().pci_address())
            .unwrap();
        device
            .attribute(format!("net/{}/{file}", self.cable().interface()))
            .unwrap()
    }

    /// Changes its interface's MTU as `ip link` would, without asking the driver.
    pub fn set_mtu(&self, mtu: u16) {
        let socket = UnixDatagram::unbound().unwrap();
        // SAFETY: all zeros is a valid request, which outlives the call.
        unsafe {
            let mut request: libc::ifreq = mem::zeroed();
            for (to, from) in request
                .ifr_name
                .iter_mut()
                .zip(self.cable().interface().bytes())
            {
                *to = from as _;
            }
            request.ifr_ifru.ifru_mtu = mtu.into();
            assert_eq!(
                libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFMTU, &request),
                0
            );
        }
    }

    /// Whether its interface has a flag, such as `libc::IFF_UP`.
    pub fn has_flag(&self, flag: i32) -> bool {
        i32::from_str_radix(self.interface("flags").trim_start_matches("0x"), 16).unwrap() & flag
            != 0
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        if !thread::panicking() {
            assert_eq!(self.0.breaches(), [""; 0]);
            assert_eq!(self.0.live_objects(), 0, "verbs objects were left behind");
        }
    }
}

/// Where a frame went.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// To this receive queue.
    Queue(u16),
    /// To the kernel's interface.
    Kernel,
    /// Nowhere.
    Lost,
}

/// A port with all its queues.
pub struct Rig {
    /// The receive queues.
    pub rx: Vec<RxQueue>,
    /// The transmit queues.
    pub tx: Vec<TxQueue>,
    /// The port.
    pub port: Port,
    /// The receive queues' pool.
    pub pool: Pool,
    /// The card, which goes last.
    pub card: Card,
}

impl Rig {
    /// A port that is ready to start, with rings of 256.
    pub fn stopped(spec: &str, config: &PortConfig) -> Self {
        let card = Card::new(spec);
        let mut port = card.open().unwrap();
        port.configure(config).unwrap();
        let buffers = 1024 + 512 * usize::from(config.rx_queues);
        let pool = Pool::builder().buffers(buffers).build().unwrap();
        let rx = (0..config.rx_queues).map(|index| port.rx_queue(index, &pool, &RxConfig::new()));
        let rx = rx.collect::<Result<_>>().unwrap();
        let tx = (0..config.tx_queues).map(|index| port.tx_queue(index, &TxConfig::new()));
        let tx = tx.collect::<Result<_>>().unwrap();
        Self {
            rx,
            tx,
            port,
            pool,
            card,
        }
    }

    /// A started port.
    pub fn started(spec: &str, config: &PortConfig) -> Self {
        let mut rig = Self::stopped(spec, config);
        rig.port.start().unwrap();
        rig
    }

    /// The interface's address.
    pub fn mac(&self) -> [u8; 6] {
        self.card.cable().mac()
    }

    /// Lets the card work, then takes every waiting packet, with its queue's index.
    pub fn receive(&mut self) -> Vec<(u16, Packet)> {
        self.card.0.settle();
        let (mut packets, mut burst) = (Vec::new(), Burst::new(64));
        for queue in &mut self.rx {
            while queue.receive(&mut burst) > 0 {
                packets.extend(burst.drain().map(|packet| (queue.index(), packet)));
            }
        }
        packets
    }

    /// Makes a frame arrive, which must come out of exactly one queue.
    #[track_caller]
    pub fn deliver(&mut self, frame: &[u8]) -> (u16, Packet) {
        self.card.cable().inject(frame);
        let mut packets = self.receive();
        assert_eq!(packets.len(), 1, "the copies received");
        packets.remove(0)
    }

    /// Makes a frame arrive, and says where it went. It may not be changed or doubled.
    #[track_caller]
    pub fn fate(&mut self, frame: &[u8]) -> Fate {
        self.card.cable().inject(frame);
        let queued = self.receive().into_iter();
        let queued = queued.map(|(queue, packet)| (Fate::Queue(queue), packet.to_vec()));
        let kernel = self
            .card
            .cable()
            .take_kernel()
            .into_iter()
            .map(|it| (Fate::Kernel, it));
        match &queued.chain(kernel).collect::<Vec<_>>()[..] {
            [] => Fate::Lost,
            [(fate, copy)] if copy == frame => *fate,
            copies => panic!("{frame:02x?} came out as {copies:02x?}"),
        }
    }

    /// Sends a frame on the first transmit queue, and lets the card work.
    pub fn send(&mut self, frame: &[u8]) {
        let mut burst = Burst::new(1);
        burst.push(self.pool.packet(frame).unwrap()).unwrap();
        assert_eq!(self.tx[0].send(&mut burst), 1);
        self.card.0.settle();
    }
}
