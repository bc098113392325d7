//! What the streams have counted. It outlasts them, for `show fwd stats`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::lane::{Counters, Stream};
use super::settings::Mode;
use super::streams::Route;

#[derive(Default)]
pub struct ForwardingStats {
    pub mode: Option<Mode>,
    pub streams: Vec<StreamStats>,
    /// The simulator's losses by cause, when the statistics were cleared.
    pub unseen_at_reset: BTreeMap<&'static str, u64>,
    pub cycles_at_stop: u64,
    pub cycles_at_reset: u64,
}

impl ForwardingStats {
    pub fn new(mode: Mode, streams: &[&mut Stream]) -> Self {
        let of_stream = |stream: &&mut Stream| StreamStats {
            route: stream.route,
            live: stream.counters.clone(),
            at_reset: [0; 5],
        };
        Self {
            mode: Some(mode),
            streams: streams.iter().map(of_stream).collect(),
            ..Self::default()
        }
    }

    /// The frames that the streams dropped, with the cause.
    pub fn unsent(&self) -> (&'static str, u64) {
        let dropped = self.streams.iter().map(|it| it.counts()[2]).sum();
        ("transmit ring full", dropped)
    }
}

pub struct StreamStats {
    pub route: Route,
    live: Arc<Counters>,
    at_reset: [u64; 5],
}

impl StreamStats {
    pub fn clear(&mut self) {
        let counts = self.counts();
        self.at_reset = std::array::from_fn(|it| self.at_reset[it] + counts[it]);
    }

    /// Received, sent, dropped, and with a bad IP or transport checksum.
    pub fn counts(&self) -> [u64; 5] {
        let it = &*self.live;
        let live = [&it.received, &it.sent, &it.dropped, &it.bad_ip, &it.bad_l4];
        std::array::from_fn(|index| live[index].get() - self.at_reset[index])
    }
}
