//! The description of one simulated port: the card, the process's privilege, and the cable.

mod error;
mod files;
mod keys;
mod problem;
#[cfg(test)]
mod tests;
mod text;
mod value;

use std::path::PathBuf;

pub use error::SpecError;
pub(crate) use files::{check_files, expand_dashes};
pub use keys::Spec;
pub use problem::Problem;

use crate::Model;
use crate::card::caps::Caps;
use crate::frame::FlexParser;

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

    pub(crate) fn caps(&self) -> Caps {
        let caps = Caps::of(self.model, self.vf || self.sf, self.min_inline);
        Caps {
            pci_id: caps.pci_id - u16::from(self.sf),
            marks_sources: self.switchdev && caps.edits_frames,
            devx: self.devx,
            real_time: self.real_time,
            crypto: self.crypto,
            macsec: self.crypto && self.model == Model::Cx7,
            flex_parser: match self.flex {
                0 => caps.flex_parser,
                profile => FlexParser::profile(profile),
            },
            ..caps
        }
    }

    pub(crate) fn has(&self, problem: Problem) -> bool {
        self.problems.contains(&problem)
    }

    /// The `tx=` and `report=` files.
    pub(crate) fn outputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.tx.iter().chain(&self.report)
    }

    /// Those of `keys` that are given.
    fn given_of(&self, keys: &[&'static str]) -> Vec<&'static str> {
        let is_given = |key: &&str| self.given().any(|given| given.0 == *key);
        keys.iter().copied().filter(is_given).collect()
    }

    /// Checks ranges and combinations. Parsing does this already.
    pub(crate) fn validate(&self) -> Result<(), SpecError> {
        self.check_ranges()?;
        if self.flex != 0 && matches!(self.model, Model::Cx4 | Model::Cx4Lx) {
            return Err(SpecError(format!(
                "`model={}` has no flex parser; leave out `flex=`, or take `cx5` or `cx6dx`",
                self.model
            )));
        }
        let model = self.model;
        if let [key, ..] = self.given_of(&["real_time", "crypto"])[..]
            && !matches!(model, Model::Cx6Dx | Model::Cx7)
        {
            let part = if key == "crypto" {
                "crypto engines"
            } else {
                "real-time clock"
            };
            return Err(SpecError(format!(
                "`model={model}` has no {part}; leave out `{key}=`, or take `cx6dx` or `cx7`"
            )));
        }
        if self.sf && (self.vf || self.ports > 1 || self.switchdev) {
            return Err(SpecError("a sub-function has one port, and is no virtual function; leave out `vf=`, `ports=` and `switchdev=`".into()));
        }
        for claims in [&["rx", "gen", "tap", "peer"][..], &["tx", "tap", "peer"]] {
            if let [first, second, ..] = self.given_of(claims)[..] {
                return Err(SpecError(format!(
                    "`{first}=` and `{second}=` both claim this port's cable; keep one, or add \
                     another port"
                )));
            }
        }
        let (needy, needed) = match self.given_of(&["flows", "delay", "release"])[..] {
            ["flows", ..] if self.generate.is_none() => ("flows", "`gen=`"),
            [key, ..] if self.given_of(&["rx", "gen"]).is_empty() => (key, "`rx=` or `gen=`"),
            _ => return Ok(()),
        };
        Err(SpecError(format!(
            "`{needy}=` does nothing without {needed}"
        )))
    }

    /// Refuses what only the stand-in for the kernel can show.
    pub(crate) fn validate_for_guest(specs: &[Self]) -> Result<(), SpecError> {
        const REMEDIES: [(&[&str], &str); 4] = [
            (&["ports", "switchdev", "sf"], "a card there has one port"),
            (&["net_raw"], "drop the capability there, with setpriv"),
            (&["memlock"], "set the limit there, with prlimit"),
            (&["problem"], "make the problem there"),
        ];
        if specs.len() > 8 {
            return Err(SpecError("a guest takes at most 8 cards".into()));
        }
        for (keys, remedy) in REMEDIES {
            if let Some(key) = specs.iter().flat_map(|it| it.given_of(keys)).next() {
                return Err(SpecError(format!("`{key}=` is not for a guest; {remedy}")));
            }
        }
        Ok(())
    }

    /// Checks each description, and that every `peer=` names a port whose cable is free.
    pub(crate) fn validate_all(specs: &[Self]) -> Result<(), SpecError> {
        for (index, spec) in specs.iter().enumerate() {
            spec.validate()?;
            let Some(peer) = spec.peer else { continue };
            let refuse = |why| SpecError(format!("port {index} has `peer={peer}`, but {why}"));
            let Some(other) = specs.get(peer) else {
                return Err(refuse("there is no such port; they are numbered from 0"));
            };
            let has_wire = !other.given_of(&["rx", "tx", "gen", "tap"]).is_empty();
            let claims = specs.iter().filter(|spec| spec.peer == Some(peer)).count();
            if has_wire || claims > 1 || other.peer.is_some_and(|back| back != index) {
                return Err(refuse("that port's cable already goes elsewhere"));
            }
        }
        Ok(())
    }
}
