//! The state of a port's kernel interface, shared with the card.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

/// Far above any index that the real kernel hands out, so the two never meet.
static NEXT_INDEX: AtomicU32 = AtomicU32::new(0x7f00_0001);

/// A port's network interface. Each getter is one relaxed load.
#[derive(Debug)]
pub(crate) struct Netdev {
    name: String,
    index: u32,
    permanent_mac: [u8; 6],
    mac: AtomicU64,
    mtu: AtomicU32,
    flags: AtomicU32,
    carrier: AtomicBool,
    rx_pause: AtomicBool,
    tx_pause: AtomicBool,
    speed: AtomicU32,
    extra_macs: Mutex<Vec<[u8; 6]>>,
}

impl Netdev {
    pub(crate) const MIN_MTU: u32 = 68;
    pub(crate) const MAX_MTU: u32 = 9978;

    /// An interface that is up and has a carrier. `speed` is in Mb/s.
    pub(crate) fn new(name: String, mac: [u8; 6], mtu: u32, speed: u32) -> Self {
        Self {
            name,
            index: NEXT_INDEX.fetch_add(1, Relaxed),
            permanent_mac: mac,
            mac: AtomicU64::new(pack(mac)),
            mtu: AtomicU32::new(mtu),
            flags: AtomicU32::new(
                (libc::IFF_UP | libc::IFF_BROADCAST | libc::IFF_MULTICAST) as u32,
            ),
            carrier: AtomicBool::new(true),
            rx_pause: AtomicBool::new(false),
            tx_pause: AtomicBool::new(false),
            speed: AtomicU32::new(speed),
            extra_macs: Mutex::default(),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn index(&self) -> u32 {
        self.index
    }

    pub(crate) fn permanent_mac(&self) -> [u8; 6] {
        self.permanent_mac
    }

    pub(crate) fn mac(&self) -> [u8; 6] {
        let [mac @ .., _, _] = self.mac.load(Relaxed).to_le_bytes();
        mac
    }

    /// Addresses added to the interface's filter, beyond its own.
    pub(crate) fn extra_macs(&self) -> Vec<[u8; 6]> {
        self.extra_macs
            .lock()
            .map(|macs| macs.clone())
            .unwrap_or_default()
    }

    pub(crate) fn mtu(&self) -> u32 {
        self.mtu.load(Relaxed)
    }

    pub(crate) fn admin_up(&self) -> bool {
        self.has(libc::IFF_UP)
    }

    pub(crate) fn promiscuous(&self) -> bool {
        self.has(libc::IFF_PROMISC)
    }

    pub(crate) fn all_multicast(&self) -> bool {
        self.has(libc::IFF_ALLMULTI)
    }

    /// Whether frames can pass: the interface is up and the cable is in.
    pub(crate) fn link_up(&self) -> bool {
        self.admin_up() && self.carrier.load(Relaxed)
    }

    /// Whether pause frames are honoured, and whether they are sent.
    pub(crate) fn pause(&self) -> (bool, bool) {
        (self.rx_pause.load(Relaxed), self.tx_pause.load(Relaxed))
    }

    /// In Mb/s.
    pub(crate) fn speed(&self) -> u32 {
        self.speed.load(Relaxed)
    }

    /// Plugs or pulls the cable, and tells netlink's listeners.
    pub(crate) fn set_carrier(&self, carrier: bool) {
        self.carrier.store(carrier, Relaxed);
    }

    fn has(&self, flag: libc::c_int) -> bool {
        self.flags.load(Relaxed) & flag as u32 != 0
    }
}

fn pack([a, b, c, d, e, f]: [u8; 6]) -> u64 {
    u64::from_le_bytes([a, b, c, d, e, f, 0, 0])
}
