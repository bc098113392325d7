//! The state of a port's kernel interface, shared with the card.

use std::sync::atomic::{
    AtomicBool, AtomicU32, AtomicU64,
    Ordering::{Relaxed, Release},
};
use std::sync::{Mutex, MutexGuard};

use super::process::lock;

/// Far above any index that the real kernel hands out, so the two never meet.
pub(super) const FIRST_INDEX: u32 = 0x7f00_0001;
pub(super) const NAME_PREFIX: &str = "simeth";

static NEXT_INDEX: AtomicU32 = AtomicU32::new(FIRST_INDEX);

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
    carrier_changes: AtomicU32,
    rx_pause: AtomicBool,
    tx_pause: AtomicBool,
    speed: u32,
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
            carrier_changes: AtomicU32::new(0),
            rx_pause: AtomicBool::new(false),
            tx_pause: AtomicBool::new(false),
            speed,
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
    pub(crate) fn extra_macs(&self) -> MutexGuard<'_, Vec<[u8; 6]>> {
        lock(&self.extra_macs)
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
        self.speed
    }

    /// Plugs or pulls the cable, and tells netlink's listeners.
    pub(crate) fn set_carrier(&self, carrier: bool) {
        if self.carrier.load(Relaxed) == carrier {
            return;
        }
        // As in the kernel, the count moves before the flags show the change.
        self.carrier_changes
            .fetch_add(self.admin_up().into(), Relaxed);
        self.carrier.store(carrier, Release);
        if let Some(interface) = super::interface::Interface::by_index(self.index) {
            interface.announce();
        }
    }

    /// How often the link has come or gone.
    pub(super) fn carrier_changes(&self) -> u32 {
        self.carrier_changes.load(Relaxed)
    }

    /// The flags as the kernel reports them, with those that follow from the carrier.
    pub(super) fn flags(&self) -> u32 {
        let running = (libc::IFF_RUNNING | libc::IFF_LOWER_UP) as u32;
        self.flags.load(Relaxed) | if self.link_up() { running } else { 0 }
    }

    /// Sets those flags in `mask` that a program may change.
    pub(super) fn set_flags(&self, flags: u32, mask: u32) {
        let settable = libc::IFF_UP
            | libc::IFF_PROMISC
            | libc::IFF_ALLMULTI
            | libc::IFF_NOARP
            | libc::IFF_MULTICAST;
        let mask = mask & settable as u32;
        let was_up = self.link_up();
        self.flags.fetch_or(flags & mask, Relaxed);
        self.flags.fetch_and(flags | !mask, Relaxed);
        self.carrier_changes
            .fetch_add((self.link_up() != was_up).into(), Relaxed);
    }

    pub(super) fn set_mtu(&self, mtu: u32) {
        self.mtu.store(mtu, Relaxed);
    }

    pub(super) fn set_mac(&self, mac: [u8; 6]) {
        self.mac.store(pack(mac), Relaxed);
    }

    pub(super) fn set_pause(&self, rx: bool, tx: bool) {
        self.rx_pause.store(rx, Relaxed);
        self.tx_pause.store(tx, Relaxed);
    }

    fn has(&self, flag: libc::c_int) -> bool {
        self.flags.load(Relaxed) & flag as u32 != 0
    }
}

fn pack([a, b, c, d, e, f]: [u8; 6]) -> u64 {
    u64::from_le_bytes([a, b, c, d, e, f, 0, 0])
}
