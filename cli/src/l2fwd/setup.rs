//! From the options to queues, and from queues to threads.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use pollux_ethdev::{Burst, Port, PortConfig, RxConfig, TxConfig};

use super::Options;
use super::lane::Forward;
use super::report::Route;
use crate::cores;
use crate::ports::pool_for;
use crate::workers::Assignment;

/// An Ethernet header, two VLAN tags and the FCS.
const FRAME_OVERHEAD: usize = 26;
const USUAL_DATA_ROOM: usize = 2048;

/// Configures the ports, and joins each receive queue to the like-numbered queue that sends for it.
pub fn connect(
    options: &Options,
    ports: &mut [Port],
    routes: &BTreeMap<usize, usize>,
) -> Result<(Vec<Forward>, Vec<Route>)> {
    let (queues, descriptors) = (options.queues, options.descriptors);
    let config = PortConfig::new().rx_queues(queues).tx_queues(queues);
    let config = config.interrupts(options.sleep).simd(options.simd);
    for &number in routes.keys() {
        ports[number].configure(&config)?;
        ports[number].set_promiscuous(options.promiscuous)?;
    }
    let (mut lanes, mut described) = (Vec::new(), Vec::new());
    for (&from, &to) in routes {
        let (mtu, sender_mtu) = (ports[from].mtu()?, ports[to].mtu()?);
        if mtu > sender_mtu {
            log::warn!(
                "port {from} has an MTU of {mtu} and port {to} of {sender_mtu}, so the longer \
                 frames will be rejected; give both the same"
            );
        }
        let room = USUAL_DATA_ROOM.max(usize::from(mtu) + FRAME_OVERHEAD);
        let pool = pool_for(&ports[from], queues, descriptors, descriptors)
            .data_room(room)
            .build()?;
        let mut addresses = [2, 0, 0, 0, 0, to as u8, 0, 0, 0, 0, 0, 0];
        addresses[6..].copy_from_slice(&ports[to].mac_address().0);
        for queue in 0..queues {
            lanes.push(Forward {
                rx: ports[from].rx_queue(
                    queue,
                    &pool,
                    &RxConfig::new().descriptors(descriptors),
                )?,
                tx: ports[to].tx_queue(queue, &TxConfig::new().descriptors(descriptors))?,
                burst: Burst::new(options.burst.into()),
                addresses: (!options.no_mac_updating).then_some(addresses),
            });
        }
        let lane = &lanes[lanes.len() - 1];
        let (rx_path, tx_path) = (lane.rx.info().path, lane.tx.info().path);
        described.push(Route {
            from,
            to,
            rx_path,
            tx_path,
            pages: pool.pages().to_string(),
        });
    }
    Ok((lanes, described))
}

/// Unasked, a simulated run pins nothing, and leaves a core for its card.
pub fn share_out(
    options: &Options,
    lanes: Vec<Forward>,
    simulated: bool,
    node: Option<u32>,
) -> Result<Vec<Assignment<Forward>>> {
    let usable = cores::choose(options.cores.as_ref(), node)?;
    let pinned = options.cores.is_some() || !simulated;
    let queues = lanes.len();
    let fewest = queues.div_ceil((usable.len() - usize::from(!pinned)).max(1));
    let each = options.queues_per_core.map_or(fewest, usize::from);
    let threads = queues.div_ceil(each);
    ensure!(
        threads <= usable.len(),
        "{queues} receive queues at {each} a core need {threads} cores, and there are {}; raise \
         -q, or leave it out",
        usable.len()
    );
    let mut lanes = lanes.into_iter();
    let assignment = |&core| Assignment {
        core: pinned.then_some(core),
        lanes: lanes.by_ref().take(each).collect(),
    };
    Ok(usable[..threads].iter().map(assignment).collect())
}
