//! The keys of a [`Spec`], each declared once.

use std::path::PathBuf;
use std::time::Duration;

use super::error::{SpecError, bad_value};
use super::problem::Problem;
use super::value::{Bytes, Drift, MODELS, Moment, Nanoseconds, Value};
use crate::frame::MTU_RANGE;
use crate::named::Named;
use crate::{Model, Traffic};

const SWITCH: &str = "0 or 1";
const FILE: &str = "the name of a file";
const NUMBER: &str = "a whole number below 2^64";

/// Each key has its field and default, its setter, the values that it takes, and any check of them.
macro_rules! keys {
    ($(
        $(#[$doc:meta])*
        $key:literal $field:ident: $stored:ty = $default:expr, set $value:ident: $given:ty => $new:expr,
        takes $expected:expr $(, if $check:expr)?;
    )*) => {
        pub(super) const KEYS: &[&str] = &[$($key),*];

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

        impl Spec {
            $(
                #[doc = concat!("`", $key, "=`:")]
                $(#[$doc])*
                #[must_use]
                pub fn $field(mut self, $value: $given) -> Self {
                    self.$field = $new;
                    self
                }
            )*

            pub(super) fn set(&mut self, key: &str, text: &str) -> Result<(), SpecError> {
                $(if key == $key {
                    let value = Value::parse(text).filter(|_| !text.is_empty());
                    self.$field = value.ok_or_else(|| bad_value(key, text, &$expected))?;
                })*
                Ok(())
            }

            /// The keys that differ from their defaults, with their values.
            pub(super) fn given(&self) -> impl Iterator<Item = (&'static str, String)> {
                let default = Self::default();
                let all = [$((self.$field != default.$field).then(|| ($key, self.$field.show()))),*];
                all.into_iter().flatten()
            }

            pub(super) fn check_ranges(&self) -> Result<(), SpecError> {
                $(let _check: fn(&$stored) -> bool = |_| true;
                $(let _check: fn(&$stored) -> bool = $check;)?
                if !_check(&self.$field) {
                    return Err(bad_value($key, &self.$field.show(), &$expected));
                })*
                Ok(())
            }
        }
    };
}

keys! {
    /// the card's generation.
    "model" model: Model = Model::default(), set model: Model => model, takes MODELS;
    /// whether the port is a virtual function.
    "vf" vf: bool = false, set on: bool => on, takes SWITCH;
    /// whether the port is a sub-function, whose parent is in another network namespace.
    "sf" sf: bool = false, set on: bool => on, takes SWITCH;
    /// 0 or 18, the bytes of a frame that its descriptor must hold, in place of the model's own
    /// minimum.
    "min_inline" min_inline: Option<u8> = None, set bytes: u8 => Some(bytes),
        takes "0 or 18", if |it| matches!(it, None | Some(0 | 18));
    /// the firmware's `FLEX_PARSER_PROFILE_ENABLE`, which chooses the protocols that rules can match.
    "flex" flex: u8 = 0, set profile: u8 => profile,
        takes "a number from 0 to 3", if |it| *it <= 3;
    /// whether the firmware offers DevX.
    "devx" devx: bool = true, set on: bool => on, takes SWITCH;
    /// the firmware's `REAL_TIME_CLOCK_ENABLE`, with which timestamps can be the time of day.
    "real_time" real_time: bool = false, set on: bool => on, takes SWITCH;
    /// whether the card is of the kind with engines for IPsec and AES-XTS, and on ConnectX-7 for MACsec.
    "crypto" crypto: bool = false, set on: bool => on, takes SWITCH;
    /// how many ports the verbs device has. Only the first has this cable.
    "ports" ports: u8 = 1, set count: u8 => count,
        takes "a number from 1 to 8", if |it| (1..=8).contains(it);
    /// whether the further ports are representors.
    "switchdev" switchdev: bool = false, set on: bool => on, takes SWITCH;
    /// the interface's MTU at start.
    "mtu" mtu: u16 = 1500, set mtu: u16 => mtu,
        takes "a number from 68 to 9978", if |it| MTU_RANGE.contains(it);
    /// whether the process holds `CAP_NET_RAW`.
    "net_raw" net_raw: bool = true, set granted: bool => granted, takes SWITCH;
    /// the limit on pinned memory.
    "memlock" memlock: Option<Bytes> = None, set bytes: u64 => Some(Bytes(bytes)),
        takes "a number of bytes, which may end in K, M or G";
    /// a capture to receive once, no faster than the program takes it.
    "rx" rx: Option<PathBuf> = None, set file: impl Into<PathBuf> => Some(file.into()), takes FILE;
    /// a pcap file that takes what is sent.
    "tx" tx: Option<PathBuf> = None, set file: impl Into<PathBuf> => Some(file.into()), takes FILE;
    /// generated UDP frames to receive without end.
    "gen" generate: Option<Traffic> = None, set traffic: Traffic => Some(traffic),
        takes "imix, or a frame length from 64 to 9996 that counts the FCS",
        if |it| !matches!(it, Some(Traffic::Fixed(..64 | 9997..)));
    /// how many flows `gen=` takes in turn.
    "flows" flows: u32 = 1, set count: u32 => count,
        takes "a number from 1 to 1048576", if |it| (1..=1 << 20).contains(it);
    /// the TAP interface at the far end of the cable.
    "tap" tap: Option<String> = None, set name: impl Into<String> => Some(name.into()),
        takes "an interface name of 1 to 15 characters, without spaces, `/`, `:` or `%`",
        if |it| it.as_deref().is_none_or(is_interface_name);
    /// the simulated port at the far end of the cable.
    "peer" peer: Option<usize> = None, set port: usize => Some(port),
        takes "the number of a simulated port, from 0 to 7", if |it| *it <= Some(7);
    /// how long the steering rules must stand before `rx=` or `gen=` begins.
    "delay" delay: Option<Duration> = None, set delay: Duration => Some(delay),
        takes "seconds, from 0 to 3600", if |it| *it <= Some(Duration::from_secs(3600));
    /// a file that must exist before `rx=` or `gen=` begins.
    "release" release: Option<PathBuf> = None, set file: impl Into<PathBuf> => Some(file.into()),
        takes FILE;
    /// the seed of randomly injected faults, the last of which is the device's removal.
    "faults" faults: Option<u64> = None, set seed: u64 => Some(seed), takes NUMBER;
    /// how many frames arrive or are sent before the device is removed, in place of the number
    /// that `faults=` draws. `u64::MAX` is `never`.
    "removal" removal: Option<Moment> = None, set frames: u64 => Some(Moment(frames)),
        takes "a number of frames, or never";
    /// the seed of whatever a card is free to vary, such as run lengths.
    "seed" seed: u64 = 0, set seed: u64 => seed, takes NUMBER;
    /// what the card's clock shows at the start, in cycles.
    "clock" clock: u64 = 0, set cycles: u64 => cycles,
        takes "a number of cycles below 2^63", if |it| *it < 1 << 63;
    /// how many parts in a million the clock gains, or loses if negative.
    "drift" drift: Drift = Drift::default(), set ppm: f64 => Drift::of(ppm),
        takes "parts per million, from -100000 to 100000", if |it| it.ppb.unsigned_abs() <= 100_000_000;
    /// how far the clock moves in each step, in place of following real time. Timestamps then
    /// repeat from run to run of a stepped card.
    "clock_step" clock_step: Option<Nanoseconds> = None, set time: Duration => Some(Nanoseconds(time)),
        takes "nanoseconds, from 0 to 1000000000",
        if |it| it.is_none_or(|step| step.0 <= Duration::from_secs(1));
    /// a file that takes the port's counters, the breaches and the recording at the end.
    "report" report: Option<PathBuf> = None, set file: impl Into<PathBuf> => Some(file.into()),
        takes FILE;
    /// what is wrong with the machine around the card.
    "problem" problems: Vec<Problem> = Vec::new(), set problems: &[Problem] => problems.to_vec(),
        takes format!("any of these, joined by `+`: {}", Problem::NAMES.join(" "));
}

fn is_interface_name(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_graphic() && !b"/:%".contains(&byte);
    (1..libc::IFNAMSIZ).contains(&name.len()) && name.bytes().all(allowed)
}
