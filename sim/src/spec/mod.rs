//! The description of one simulated port: the card, the process's privilege, and the cable.

mod error;
mod model;
#[cfg(test)]
mod tests;
mod text;

use std::path::PathBuf;
use std::time::Duration;

use crate::Problem;
use error::Refusal;
pub use error::SpecError;
pub use model::Model;

/// The MTUs that the kernel's mlx5 interface accepts.
pub(crate) const MTU_RANGE: std::ops::RangeInclusive<u16> = 68..=9978;
/// Generated lengths count the FCS; the longest fills the largest MTU.
const GENERATED_RANGE: std::ops::RangeInclusive<u16> = 64..=9996;
const MAX_FLOWS: u32 = 1 << 20;
const MAX_DELAY: Duration = Duration::from_secs(3600);
/// A PCI device has eight functions, and each simulated port is one.
const MAX_PEER: usize = 7;

/// What `gen=` receives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Traffic {
    /// Frames of one length, counting the 4-byte FCS.
    Fixed(u16),
    /// Frames of 64, 594 and 1518 bytes in the ratio 7:4:1.
    Imix,
}

/// Declares each key once: its field, its default and its setter.
macro_rules! keys {
    ($(
        $(#[$doc:meta])*
        $field:ident: $stored:ty = $default:expr, set $value:ident: $given:ty => $new:expr;
    )*) => {
        /// One simulated port. Parse it from text such as `model=cx6dx,gen=64`, or build it.
        /// A built one is checked when the simulator starts.
        ///
        /// ```
        /// use pollux_sim::{Model, Spec};
        ///
        /// let spec: Spec = "model=cx6dx,mtu=9000".parse()?;
        /// assert_eq!(spec, Spec::new().model(Model::Cx6Dx).mtu(9000));
        /// # Ok::<(), pollux_sim::SpecError>(())
        /// ```
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct Spec {
            $(pub(crate) $field: $stored,)*
        }

        impl Default for Spec {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl Spec {$(
            $(#[$doc])*
            #[must_use]
            pub fn $field(mut self, $value: $given) -> Self {
                self.$field = $new;
                self
            }
        )*}
    };
}

keys! {
    /// `model=`: the card's generation.
    model: Model = Model::default(), set model: Model => model;
    /// `vf=`: whether the port is a virtual function.
    vf: bool = false, set on: bool => on;
    /// `min_inline=`: 0 or 18, the bytes of a frame that its descriptor must hold, in place of the
    /// model's own minimum.
    min_inline: Option<u8> = None, set bytes: u8 => Some(bytes);
    /// `ports=`: how many ports the verbs device has. Only the first has this cable.
    ports: u8 = 1, set count: u8 => count;
    /// `switchdev=`: whether the further ports are representors.
    switchdev: bool = false, set on: bool => on;
    /// `mtu=`: the interface's MTU at start.
    mtu: u16 = 1500, set mtu: u16 => mtu;
    /// `net_raw=`: whether the process holds `CAP_NET_RAW`.
    net_raw: bool = true, set granted: bool => granted;
    /// `memlock=`: the limit on pinned memory.
    memlock: Option<u64> = None, set bytes: u64 => Some(bytes);
    /// `rx=`: a capture to receive once, no faster than the program takes it.
    rx: Option<PathBuf> = None, set capture: impl Into<PathBuf> => Some(capture.into());
    /// `tx=`: a pcap file that takes what is sent.
    tx: Option<PathBuf> = None, set capture: impl Into<PathBuf> => Some(capture.into());
    /// `gen=`: generated UDP frames to receive without end.
    generate: Option<Traffic> = None, set traffic: Traffic => Some(traffic);
    /// `flows=`: how many flows `gen=` takes in turn.
    flows: u32 = 1, set count: u32 => count;
    /// `tap=`: the TAP interface at the far end of the cable.
    tap: Option<String> = None, set name: impl Into<String> => Some(name.into());
    /// `peer=`: the simulated port at the far end of the cable.
    peer: Option<usize> = None, set port: usize => Some(port);
    /// `delay=`: how long the steering rules must stand before `rx=` or `gen=` begins.
    delay: Option<Duration> = None, set delay: Duration => Some(delay);
    /// `release=`: a file that must exist before `rx=` or `gen=` begins.
    release: Option<PathBuf> = None, set file: impl Into<PathBuf> => Some(file.into());
    /// `faults=`: the seed of randomly injected faults, the last of which is the device's removal.
    faults: Option<u64> = None, set seed: u64 => Some(seed);
    /// `removal=`: how many frames arrive or are sent before the device is removed, in place of
    /// the number that `faults=` draws. `u64::MAX` is `never`.
    removal: Option<u64> = None, set frames: u64 => Some(frames);
    /// `seed=`: the seed of whatever a card is free to vary, such as run lengths.
    seed: u64 = 0, set seed: u64 => seed;
    /// `report=`: a file that takes the port's counters, the breaches and the recording at the end.
    report: Option<PathBuf> = None, set file: impl Into<PathBuf> => Some(file.into());
    /// `problem=`: what is wrong with the machine around the card.
    problems: Vec<Problem> = Vec::new(), set problems: &[Problem] => problems.to_vec();
}

impl Spec {
    /// A privileged ConnectX-5 port with nothing at the far end of its cable.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether the port has `rx=`.
    #[doc(hidden)]
    pub fn reads_capture(&self) -> bool {
        self.rx.is_some()
    }

    /// Whether the port has `tap=` or `peer=`, whose frames [`hold`](crate::Simulator::hold)
    /// cannot pause.
    #[doc(hidden)]
    pub fn has_live_cable(&self) -> bool {
        self.tap.is_some() || self.peer.is_some()
    }

    /// Checks ranges and combinations. Parsing does this already.
    pub(crate) fn validate(&self) -> Result<(), SpecError> {
        self.check_ranges()?;
        let (rx, generate) = (("rx", self.rx.is_some()), ("gen", self.generate.is_some()));
        let (tap, peer) = (("tap", self.tap.is_some()), ("peer", self.peer.is_some()));
        let tx = ("tx", self.tx.is_some());
        for claims in [&[rx, generate, tap, peer][..], &[tx, tap, peer]] {
            let mut given = claims.iter().filter(|claim| claim.1);
            if let (Some(first), Some(second)) = (given.next(), given.next()) {
                return Err(Refusal::Conflict(first.0, second.0).into());
            }
        }
        if self.flows != 1 && !generate.1 {
            return Err(Refusal::Needs("flows", "`gen=`").into());
        }
        for (key, given) in [
            ("delay", self.delay.is_some()),
            ("release", self.release.is_some()),
        ] {
            if given && !rx.1 && !generate.1 {
                return Err(Refusal::Needs(key, "`rx=` or `gen=`").into());
            }
        }
        Ok(())
    }

    /// Checks each description, and that every `peer=` names a port whose cable is free.
    pub(crate) fn validate_all(specs: &[Self]) -> Result<(), SpecError> {
        for (index, spec) in specs.iter().enumerate() {
            spec.validate()?;
            let Some(peer) = spec.peer else { continue };
            let refuse = |reason| Err(Refusal::Peer(index, peer, reason).into());
            let Some(other) = specs.get(peer) else {
                return refuse("there is no such port; they are numbered from 0");
            };
            let has_wire = other.rx.is_some()
                || other.tx.is_some()
                || other.generate.is_some()
                || other.tap.is_some();
            let claims = specs.iter().filter(|spec| spec.peer == Some(peer)).count();
            if has_wire || claims > 1 || other.peer.is_some_and(|back| back != index) {
                return refuse("that port's cable already goes elsewhere");
            }
        }
        Ok(())
    }

    fn check_ranges(&self) -> Result<(), SpecError> {
        if let Some(bytes) = self.min_inline.filter(|bytes| ![0, 18].contains(bytes)) {
            return Err(text::bad_value("min_inline", bytes));
        }
        if !(1..=8).contains(&self.ports) {
            return Err(text::bad_value("ports", self.ports));
        }
        if !MTU_RANGE.contains(&self.mtu) {
            return Err(text::bad_value("mtu", self.mtu));
        }
        if !(1..=MAX_FLOWS).contains(&self.flows) {
            return Err(text::bad_value("flows", self.flows));
        }
        if let Some(Traffic::Fixed(length)) = self.generate
            && !GENERATED_RANGE.contains(&length)
        {
            return Err(text::bad_value("gen", length));
        }
        if let Some(peer) = self.peer.filter(|&peer| peer > MAX_PEER) {
            return Err(text::bad_value("peer", peer));
        }
        if let Some(delay) = self.delay.filter(|&delay| delay > MAX_DELAY) {
            return Err(text::bad_value("delay", delay.as_secs_f64()));
        }
        match &self.tap {
            Some(name) if !is_interface_name(name) => Err(text::bad_value("tap", name)),
            _ => Ok(()),
        }
    }
}

fn is_interface_name(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_graphic() && !b"/:%".contains(&byte);
    (1..libc::IFNAMSIZ).contains(&name.len()) && name.bytes().all(allowed)
}
