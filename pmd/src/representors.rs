//! The names of representors, as the kernel gives them and as `representor=` lists them.

use std::ops::RangeInclusive;
use std::str::FromStr;

use pollux_ethdev::{Error, Represented, Result};

/// In the order in which a name has them.
const KINDS: [&str; 4] = ["c", "pf", "vf", "sf"];
const VF: usize = 2;
const SF: usize = 3;
/// What DPDK calls the host's physical function, on a BlueField.
const HOST: u32 = 65535;

/// The numbers of each kind, as in `pf0vf[1,4-7]`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Representors([Vec<RangeInclusive<u32>>; 4]);

impl Representors {
    /// The function of a port whose `phys_port_name` this is.
    pub(crate) fn function(&self) -> Represented {
        match (self.0[VF].first(), self.0[SF].first()) {
            (_, Some(it)) => Represented::SubFunction(*it.start()),
            (it, None) => Represented::VirtualFunction(it.map_or(HOST, |it| *it.start())),
        }
    }

    pub(crate) fn include(&self, port: &Self) -> bool {
        let has = |kind: usize, number| self.0[kind].iter().any(|it| it.contains(&number));
        let has_owner = |kind: usize| {
            self.0[kind].is_empty() || port.0[kind].iter().all(|it| has(kind, *it.start()))
        };
        let has_function = match port.function() {
            Represented::VirtualFunction(HOST) if self.0[VF..].iter().all(Vec::is_empty) => true,
            Represented::VirtualFunction(number) => has(VF, number),
            Represented::SubFunction(number) => has(SF, number),
            _ => false,
        };
        has_function && (0..VF).all(has_owner)
    }

    fn read(text: &str) -> Option<Self> {
        let (mut all, mut rest) = (Self::default(), text);
        for (kind, prefix) in KINDS.iter().enumerate() {
            // Bare numbers are those of virtual functions.
            let bare = (kind == VF && rest == text && !rest.starts_with('s')).then_some(rest);
            if let Some(after) = rest.strip_prefix(prefix).or(bare) {
                (all.0[kind], rest) = numbers(after)?;
            }
        }
        (rest.is_empty() && (all.0[VF].is_empty() || all.0[SF].is_empty())).then_some(all)
    }
}

/// A number, a range, or a list of them in brackets, and what follows.
fn numbers(text: &str) -> Option<(Vec<RangeInclusive<u32>>, &str)> {
    let (list, rest) = match text.strip_prefix('[') {
        Some(inside) => inside.split_once(']')?,
        None => text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len())),
    };
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|it| !it.is_empty())
    };
    Some((list.split(',').map(range).collect::<Option<_>>()?, rest))
}

impl FromStr for Representors {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::read(text).ok_or_else(|| {
            Error::invalid(format!(
                "'{text}' names no functions; write it like vf[0,2-5] or sf88"
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_takes_the_ports_that_it_names() {
        let ports = ["pf0vf0", "pf0vf3", "c1pf1vf3", "7", "pf0sf3", "pf0"];
        for (list, expected) in [
            ("3", "pf0vf3 c1pf1vf3"),
            ("[0, 4-9]", "pf0vf0 7"),
            ("vf0-3", "pf0vf0 pf0vf3 c1pf1vf3"),
            ("pf1vf[0-9]", "c1pf1vf3 7"),
            ("c[1,2]pf[1]vf3", "c1pf1vf3"),
            ("sf[3]", "pf0sf3"),
            ("[0,65535]", "pf0vf0 pf0"),
            ("pf0", "pf0"),
        ] {
            let list: Representors = list.parse().unwrap();
            let taken = ports
                .into_iter()
                .filter(|it| list.include(&it.parse().unwrap()));
            assert_eq!(Vec::from_iter(taken).join(" "), expected);
        }
        for text in [
            "",
            "p0",
            "vf",
            "[1",
            "[]",
            "3-1",
            "vf1sf1",
            "vf1pf0",
            "4294967296",
            "é",
        ] {
            assert!(text.parse::<Representors>().is_err(), "{text}");
        }
    }
}
