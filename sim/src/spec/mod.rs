//! The description of one simulated port: the card, the process's privilege, and the cable.

mod model;
#[cfg(test)]
mod tests;
mod text;

use std::path::PathBuf;
use std::time::Duration;

use crate::Problem;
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

/// One simulated port. Parse it from text such as `model=cx6dx,gen=64`, or build it.
///
/// ```
/// use pollux_sim::{Model, Spec};
///
/// let spec: Spec = "model=cx6dx,mtu=9000".parse()?;
/// assert_eq!(spec, Spec::new().model(Model::Cx6Dx).mtu(9000));
/// # Ok::<(), pollux_sim::SpecError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Spec {
    /// `model=`: the card's generation.
    pub model: Model,
    /// `vf=`: whether the port is a virtual function.
    pub vf: bool,
    /// `min_inline=`: 0 or 18, the bytes of a frame that its descriptor must hold, in place of the
    /// model's own minimum.
    pub min_inline: Option<u8>,
    /// `ports=`: how many ports the verbs device has. Only the first has this cable.
    pub ports: u8,
    /// `switchdev=`: whether the further ports are representors.
    pub switchdev: bool,
    /// `mtu=`: the interface's MTU at start.
    pub mtu: u16,
    /// `net_raw=`: whether the process holds `CAP_NET_RAW`.
    pub net_raw: bool,
    /// `memlock=`: the limit on pinned memory, in bytes.
    pub memlock: Option<u64>,
    /// `rx=`: a capture to receive once, losing nothing.
    pub rx: Option<PathBuf>,
    /// `tx=`: a pcap file that takes what is sent.
    pub tx: Option<PathBuf>,
    /// `gen=`: generated UDP frames to receive without end.
    pub generate: Option<Traffic>,
    /// `flows=`: how many flows `gen=` takes in turn.
    pub flows: u32,
    /// `tap=`: the TAP interface at the far end of the cable.
    pub tap: Option<String>,
    /// `peer=`: the simulated port at the far end of the cable.
    pub peer: Option<usize>,
    /// `delay=`: how long the steering rules must stand before `rx=` or `gen=` begins.
    pub delay: Option<Duration>,
    /// `faults=`: the seed of randomly injected, recoverable faults.
    pub faults: Option<u64>,
    /// `seed=`: the seed of whatever a card is free to vary, such as run lengths.
    pub seed: u64,
    /// `report=`: a file that takes the port's counters, the breaches and the recording at the end.
    pub report: Option<PathBuf>,
    /// `problem=`: what is wrong with the machine around the card, joined by `+`.
    pub problems: Vec<Problem>,
}

/// Why a [`Spec`] was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SpecError {
    /// No such key.
    #[error("unknown key `{0}`; the keys are {keys}", keys = text::KEYS.join(", "))]
    UnknownKey(String),
    /// A key was given twice.
    #[error("`{0}=` is given twice; keep one")]
    DuplicateKey(&'static str),
    /// A value is missing, malformed or out of range.
    #[error("`{key}={value}` is not valid: expected {expected}")]
    BadValue {
        /// The key.
        key: &'static str,
        /// The value as given.
        value: String,
        /// What the key takes.
        expected: &'static str,
    },
    /// Two keys both claim the same end of the cable.
    #[error("`{0}=` and `{1}=` both claim this port's cable; keep one, or add another port")]
    Conflict(&'static str, &'static str),
    /// A `peer=` names a port that is missing, or whose cable goes elsewhere.
    #[error("port {0} has `peer={1}`, but {2}")]
    Peer(usize, usize, &'static str),
    /// A key has no meaning without another.
    #[error("`{0}=` does nothing without {1}")]
    Needs(&'static str, &'static str),
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            model: Model::default(),
            vf: false,
            min_inline: None,
            ports: 1,
            switchdev: false,
            report: None,
            mtu: 1500,
            net_raw: true,
            memlock: None,
            rx: None,
            tx: None,
            generate: None,
            flows: 1,
            tap: None,
            peer: None,
            delay: None,
            faults: None,
            seed: 0,
            problems: Vec::new(),
        }
    }
}

macro_rules! setters {
    ($($field:ident($value:ident: $type:ty) = $stored:expr;)*) => {$(
        #[doc = concat!("Sets [`", stringify!($field), "`](field@Self::", stringify!($field), ").")]
        #[must_use]
        pub fn $field(mut self, $value: $type) -> Self {
            self.$field = $stored;
            self
        }
    )*};
}

impl Spec {
    /// A privileged ConnectX-5 port with nothing at the far end of its cable.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        model(model: Model) = model;
        vf(on: bool) = on;
        min_inline(bytes: u8) = Some(bytes);
        ports(count: u8) = count;
        switchdev(on: bool) = on;
        mtu(mtu: u16) = mtu;
        net_raw(granted: bool) = granted;
        memlock(bytes: u64) = Some(bytes);
        rx(capture: impl Into<PathBuf>) = Some(capture.into());
        tx(capture: impl Into<PathBuf>) = Some(capture.into());
        generate(traffic: Traffic) = Some(traffic);
        flows(count: u32) = count;
        tap(name: impl Into<String>) = Some(name.into());
        peer(port: usize) = Some(port);
        delay(delay: Duration) = Some(delay);
        faults(seed: u64) = Some(seed);
        seed(seed: u64) = seed;
        report(file: impl Into<PathBuf>) = Some(file.into());
        problems(problems: &[Problem]) = problems.to_vec();
    }

    /// Checks ranges and combinations. Parsing does this already.
    pub fn validate(&self) -> Result<(), SpecError> {
        self.check_ranges()?;
        let (rx, generate) = (("rx", self.rx.is_some()), ("gen", self.generate.is_some()));
        let (tap, peer) = (("tap", self.tap.is_some()), ("peer", self.peer.is_some()));
        let tx = ("tx", self.tx.is_some());
        for claims in [&[rx, generate, tap, peer][..], &[tx, tap, peer]] {
            let mut given = claims.iter().filter(|claim| claim.1);
            if let (Some(first), Some(second)) = (given.next(), given.next()) {
                return Err(SpecError::Conflict(first.0, second.0));
            }
        }
        if self.flows != 1 && !generate.1 {
            return Err(SpecError::Needs("flows", "`gen=`"));
        }
        if self.delay.is_some() && !rx.1 && !generate.1 {
            return Err(SpecError::Needs("delay", "`rx=` or `gen=`"));
        }
        Ok(())
    }

    /// Checks each description, and that every `peer=` names a port whose cable is free.
    pub(crate) fn validate_all(specs: &[Self]) -> Result<(), SpecError> {
        for (index, spec) in specs.iter().enumerate() {
            spec.validate()?;
            let Some(peer) = spec.peer else { continue };
            let refuse = |reason| Err(SpecError::Peer(index, peer, reason));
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
