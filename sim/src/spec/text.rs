//! A [`Spec`] as text: `key=value` items between commas, where `\,` is a comma within a value.

use std::fmt::{self, Display};
use std::mem;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use super::{Refusal, Spec, SpecError, Traffic};
use crate::Problem;

pub(super) const KEYS: &[&str] = &[
    "model",
    "vf",
    "mtu",
    "net_raw",
    "memlock",
    "rx",
    "tx",
    "gen",
    "flows",
    "tap",
    "peer",
    "delay",
    "release",
    "faults",
    "removal",
    "seed",
    "problem",
    "min_inline",
    "ports",
    "switchdev",
    "report",
];

pub(super) fn bad_value(key: &'static str, value: impl Display) -> SpecError {
    let expected = match key {
        "model" => "cx4, cx4lx, cx5 or cx6dx",
        "vf" | "net_raw" | "switchdev" => "0 or 1",
        "min_inline" => "0 or 18",
        "ports" => "a number from 1 to 8",
        "mtu" => "a number from 68 to 9978",
        "memlock" => "a number of bytes, which may end in K, M or G",
        "rx" | "tx" | "report" | "release" => "the name of a file",
        "gen" => "imix, or a frame length from 64 to 9996 that counts the FCS",
        "flows" => "a number from 1 to 1048576",
        "tap" => "an interface name of 1 to 15 characters, without spaces, `/`, `:` or `%`",
        "peer" => "the number of a simulated port, from 0 to 7",
        "delay" => "seconds, from 0 to 3600",
        "removal" => "a number of frames, or never",
        "problem" => Problem::CHOICES,
        _ => "a whole number below 2^64",
    };
    let value = value.to_string();
    Refusal::BadValue {
        key,
        value,
        expected,
    }
    .into()
}

fn split_items(text: &str) -> Vec<String> {
    let (mut items, mut item) = (Vec::new(), String::new());
    let mut chars = text.chars().peekable();
    while let Some(char) = chars.next() {
        match char {
            ',' => items.push(mem::take(&mut item)),
            '\\' => item.push(
                chars
                    .next_if(|&next| next == ',' || next == '\\')
                    .unwrap_or('\\'),
            ),
            _ => item.push(char),
        }
    }
    items.push(item);
    items
}

fn switch(value: &str) -> Option<bool> {
    match value {
        "0" => Some(false),
        "1" => Some(true),
        _ => None,
    }
}

fn bytes(value: &str) -> Option<u64> {
    let shift = match value.bytes().last()?.to_ascii_uppercase() {
        b'K' => 10,
        b'M' => 20,
        b'G' => 30,
        _ => return value.parse().ok(),
    };
    value[..value.len() - 1]
        .parse::<u64>()
        .ok()?
        .checked_mul(1 << shift)
}

fn set(spec: &mut Spec, key: &str, value: &str) -> Option<()> {
    match key {
        _ if value.is_empty() => return None,
        "model" => spec.model = value.parse().ok()?,
        "vf" => spec.vf = switch(value)?,
        "min_inline" => spec.min_inline = Some(value.parse().ok()?),
        "ports" => spec.ports = value.parse().ok()?,
        "switchdev" => spec.switchdev = switch(value)?,
        "report" => spec.report = Some(value.into()),
        "mtu" => spec.mtu = value.parse().ok()?,
        "net_raw" => spec.net_raw = switch(value)?,
        "memlock" => spec.memlock = Some(bytes(value)?),
        "rx" => spec.rx = Some(value.into()),
        "tx" => spec.tx = Some(value.into()),
        "gen" if value.eq_ignore_ascii_case("imix") => spec.generate = Some(Traffic::Imix),
        "gen" => spec.generate = Some(Traffic::Fixed(value.parse().ok()?)),
        "flows" => spec.flows = value.parse().ok()?,
        "tap" => spec.tap = Some(value.into()),
        "peer" => spec.peer = Some(value.parse().ok()?),
        "delay" => spec.delay = Some(Duration::try_from_secs_f64(value.parse().ok()?).ok()?),
        "release" => spec.release = Some(value.into()),
        "faults" => spec.faults = Some(value.parse().ok()?),
        "removal" if value.eq_ignore_ascii_case("never") => spec.removal = Some(u64::MAX),
        "removal" => spec.removal = Some(value.parse().ok()?),
        "seed" => spec.seed = value.parse().ok()?,
        "problem" => {
            spec.problems = value
                .split('+')
                .map(Problem::named)
                .collect::<Option<_>>()?
        }
        _ => return None,
    }
    Some(())
}

impl FromStr for Spec {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        let mut spec = Self::default();
        let mut seen = Vec::new();
        for item in split_items(text)
            .iter()
            .filter(|item| !item.trim().is_empty())
        {
            let (name, value) = item.split_once('=').unwrap_or((item, ""));
            let (name, value) = (name.trim(), value.trim());
            let key = *KEYS
                .iter()
                .find(|key| key.eq_ignore_ascii_case(name))
                .ok_or_else(|| Refusal::UnknownKey(name.to_owned()))?;
            if seen.contains(&key) {
                return Err(Refusal::DuplicateKey(key).into());
            }
            seen.push(key);
            set(&mut spec, key, value).ok_or_else(|| bad_value(key, value))?;
        }
        spec.validate()?;
        Ok(spec)
    }
}

impl Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(length) => length.fmt(f),
            Self::Imix => f.pad("imix"),
        }
    }
}

/// Writes the keys that differ from their defaults, in a form that parses back.
impl Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn shown(value: Option<impl Display>) -> Option<String> {
            value.map(|value| value.to_string().replace('\\', "\\\\").replace(',', "\\,"))
        }
        fn changed<T: Display + PartialEq>(value: T, default: T) -> Option<String> {
            shown((value != default).then_some(value))
        }
        let file = |path: &Option<PathBuf>| shown(path.as_ref().map(|path| path.display()));
        let frames = |count| match count {
            u64::MAX => "never".to_owned(),
            _ => count.to_string(),
        };
        let default = Self::default();
        let problems: Vec<_> = self.problems.iter().map(|problem| problem.name()).collect();
        let items = [
            ("model", changed(self.model, default.model)),
            ("vf", shown(self.vf.then_some(1))),
            ("min_inline", shown(self.min_inline)),
            ("ports", changed(self.ports, default.ports)),
            ("switchdev", shown(self.switchdev.then_some(1))),
            ("report", file(&self.report)),
            ("mtu", changed(self.mtu, default.mtu)),
            ("net_raw", shown((!self.net_raw).then_some(0))),
            ("memlock", shown(self.memlock)),
            ("rx", file(&self.rx)),
            ("tx", file(&self.tx)),
            ("gen", shown(self.generate)),
            ("flows", changed(self.flows, default.flows)),
            ("tap", shown(self.tap.as_ref())),
            ("peer", shown(self.peer)),
            ("delay", shown(self.delay.map(|delay| delay.as_secs_f64()))),
            ("release", file(&self.release)),
            ("faults", shown(self.faults)),
            ("removal", shown(self.removal.map(frames))),
            ("seed", changed(self.seed, default.seed)),
            ("problem", changed(problems.join("+"), String::new())),
        ];
        let given: Vec<_> = items
            .into_iter()
            .filter_map(|(key, value)| Some(format!("{key}={}", value?)))
            .collect();
        f.write_str(&given.join(","))
    }
}
