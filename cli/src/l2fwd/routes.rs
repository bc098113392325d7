//! Which ports forward, and to where: `-p` and `--portmap`.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};

use crate::values::Mask;

/// Pairs of ports, as in `(0,2),(1,3)`.
#[derive(Clone, Debug)]
pub struct PortMap(Vec<[usize; 2]>);

impl FromStr for PortMap {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let pair = |item: &str| {
            let inside = item
                .trim_start_matches(',')
                .strip_prefix('(')?
                .strip_suffix(')')?;
            let (first, second) = inside.split_once(',')?;
            Some([first.parse().ok()?, second.parse().ok()?])
        };
        let compact: String = text.split_whitespace().collect();
        let pairs: Option<Vec<_>> = compact.split_inclusive(')').map(pair).collect();
        let pairs = pairs.filter(|pairs| !pairs.is_empty());
        pairs
            .map(Self)
            .context("expected pairs of port numbers, such as (0,2),(1,3)")
    }
}

/// Maps each forwarding port to the one that sends its frames. Without a map, neighbours pair up
/// and an odd port out sends back what it receives.
pub fn plan(
    port_count: usize,
    mask: Option<Mask>,
    map: Option<&PortMap>,
) -> Result<BTreeMap<usize, usize>> {
    let enabled: Vec<usize> = match mask {
        Some(mask) => mask.members(),
        None => (0..port_count).collect(),
    };
    let neighbours = || {
        enabled
            .chunks(2)
            .map(|pair| [pair[0], pair[pair.len() - 1]])
            .collect()
    };
    let pairs: Vec<_> = map.map_or_else(neighbours, |map| map.0.clone());
    let mut routes = BTreeMap::new();
    for &port in enabled.iter().chain(pairs.iter().flatten()) {
        ensure!(
            port < port_count,
            "there is no port {port}: only {port_count} chosen, from 0"
        );
        ensure!(
            enabled.contains(&port),
            "--portmap names port {port}, which -p leaves out"
        );
    }
    for [first, second] in pairs {
        let used = [first, second]
            .into_iter()
            .find(|port| routes.contains_key(port));
        ensure!(
            used.is_none(),
            "--portmap names port {} twice",
            used.unwrap_or(first)
        );
        routes.extend([(first, second), (second, first)]);
    }
    Ok(routes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn routes(ports: usize, mask: Option<&str>, map: Option<&str>) -> Result<Vec<(usize, usize)>> {
        let map = map.map(str::parse).transpose()?;
        let plan = plan(ports, mask.map(str::parse).transpose()?, map.as_ref())?;
        Ok(plan.into_iter().collect())
    }

    #[test]
    fn neighbours_pair_up_unless_mapped() {
        assert_eq!(routes(3, None, None).unwrap(), [(0, 1), (1, 0), (2, 2)]);
        assert_eq!(routes(4, Some("0XA"), None).unwrap(), [(1, 3), (3, 1)]);
        for map in ["(0,2),(1,3)", "(0, 2) (3, 1)"] {
            assert_eq!(
                routes(4, None, Some(map)).unwrap(),
                [(0, 2), (1, 3), (2, 0), (3, 1)]
            );
        }
    }

    #[test]
    fn a_refusal_names_its_cause() {
        for (mask, map, cause) in [
            (Some("0"), None, "a bit set"),
            (Some("1f"), None, "no port 4"),
            (None, Some("(0,4)"), "no port 4"),
            (None, Some("(0,1"), "pairs of port numbers"),
            (None, Some("(0,1),(2,1)"), "port 1 twice"),
            (Some("3"), Some("(0,2)"), "leaves out"),
        ] {
            let message = routes(4, mask, map).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
