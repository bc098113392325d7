//! DPDK's lcores: threads with numbers of their own, each on a core.

use std::str::FromStr;

use anyhow::{Result, ensure};

use crate::cores::CoreList;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lcore {
    pub id: usize,
    pub core: usize,
}

/// A list such as `2,4-7` or `0@2,(1-3)@(4,5)`.
#[derive(Clone, Debug)]
pub struct Lcores(pub Vec<Lcore>);

impl Lcores {
    /// An lcore on each of these cores, with its number.
    pub fn on(cores: Vec<usize>) -> Self {
        let lcore = |core| Lcore { id: core, core };
        Self(cores.into_iter().map(lcore).collect())
    }
}

impl FromStr for Lcores {
    type Err = anyhow::Error;

    /// Lcores that may float over several cores are dealt out to them.
    fn from_str(text: &str) -> Result<Self> {
        let mut in_group = false;
        let items = text.split(|letter| {
            in_group = letter == '(' || in_group && letter != ')';
            letter == ',' && !in_group
        });
        let set = |text: &str| text.trim_matches(['(', ')', ' ']).parse::<CoreList>();
        let mut lcores: Vec<Lcore> = Vec::new();
        for item in items {
            let (ids, cores) = match item.split_once('@') {
                Some((ids, cores)) => (ids, Some(set(cores)?.0)),
                None => (item, None),
            };
            for id in set(ids)?.0 {
                let is_new = lcores.iter().all(|earlier| earlier.id != id);
                ensure!(is_new, "core {id} is listed twice");
                let core = cores.as_ref().map_or(id, |it| it[lcores.len() % it.len()]);
                lcores.push(Lcore { id, core });
            }
        }
        Ok(Self(lcores))
    }
}
