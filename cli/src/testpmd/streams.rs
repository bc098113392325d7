//! Which queue forwards to which, and on what core.

use super::settings::{Mode, Settings, Topology};

/// From a receive queue to the like-numbered transmit queue of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub from: usize,
    pub to: usize,
    pub queue: u16,
}

/// The routes of each forwarding core.
pub fn plan(settings: &Settings, ports: &[usize]) -> Vec<Vec<Route>> {
    let queues = match settings.mode {
        Mode::RxOnly => settings.rxq,
        Mode::TxOnly => settings.txq,
        _ => settings.rxq.min(settings.txq),
    };
    let partner = |place: usize| match settings.topology {
        _ if settings.mode == Mode::IcmpEcho => place,
        Topology::Paired => (place ^ 1).min(ports.len() - 1),
        Topology::Chained => (place + 1) % ports.len(),
        Topology::Loop => place,
    };
    let count = usize::from(queues) * ports.len();
    let mut routes = (0..count).map(|index| Route {
        from: ports[index % ports.len()],
        to: ports[partner(index % ports.len())],
        queue: (index / ports.len()) as u16,
    });
    let cores = settings.cores.min(count);
    // Where the routes do not divide evenly, the last cores take one more.
    let share = |core| routes.by_ref().take((count + core) / cores).collect();
    (0..cores).map(share).collect()
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::testpmd::options::Application;

    fn planned(options: &str, ports: &[usize]) -> Vec<Vec<(usize, usize, u16)>> {
        let settings = Application::parse_from(options.split_whitespace()).settings;
        let flat = |core: Vec<Route>| core.iter().map(|it| (it.from, it.to, it.queue)).collect();
        plan(&settings, ports).into_iter().map(flat).collect()
    }

    #[test]
    fn an_odd_port_pairs_with_itself_and_the_last_core_takes_more() {
        assert_eq!(
            planned("--nb-cores=2", &[3, 1, 0]),
            [vec![(3, 1, 0)], vec![(1, 3, 0), (0, 0, 0)]]
        );
    }

    #[test]
    fn a_chain_closes_and_spare_cores_rest() {
        assert_eq!(
            planned("--port-topology=chained --nb-cores=9", &[0, 1, 2]),
            [[(0, 1, 0)], [(1, 2, 0)], [(2, 0, 0)]]
        );
    }

    #[test]
    fn a_one_way_mode_uses_all_of_its_queues() {
        assert_eq!(
            planned("--forward-mode=rxonly --rxq=2 --txq=0", &[0]),
            [[(0, 0, 0), (0, 0, 1)]]
        );
        assert!(planned("--rxq=2 --txq=0", &[0]).is_empty());
    }
}
