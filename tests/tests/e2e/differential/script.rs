//! Scripts for `tests/c/scripted`, and the traffic in them.

use std::fmt::{Display, Write};

use pollux_tests::flows::{self, Flow};
use pollux_tests::frames::{self, STRANGER_MAC};

pub const CHECKSUMS: &str = "IPV4_CKSUM|UDP_CKSUM|TCP_CKSUM";
/// DPDK's hash types for IPv4 and IPv6, and for TCP and UDP over both.
pub const HASH_IP: u64 = 1 << 2 | 1 << 3 | 1 << 7 | 1 << 8 | 1 << 9 | 1 << 13 | 1 << 15;
pub const HASH_ALL: u64 = HASH_IP | 1 << 4 | 1 << 5 | 1 << 10 | 1 << 11;

#[derive(Default)]
pub struct Script(String);

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        write!(text, "{byte:02x}").unwrap();
        text
    })
}

impl Script {
    pub fn text(&self) -> &str {
        &self.0
    }

    /// Adds commands, separated by semicolons.
    pub fn then(&mut self, commands: impl Display) -> &mut Self {
        self.0 += &format!("{commands}\n").replace("; ", "\n");
        self
    }

    /// Starts the port anew, taking all traffic.
    pub fn restart(&mut self, settings: impl Display) -> &mut Self {
        self.then(format!(
            "# {settings}; configure {settings}; start; promiscuous"
        ))
    }

    /// Receives the frames in lots, in bursts of several sizes.
    pub fn receive(&mut self, frames: &[Vec<u8>]) -> &mut Self {
        for (lot, burst) in frames.chunks(48).zip([32, 4, 64, 12].into_iter().cycle()) {
            for frame in lot {
                self.then(format!("inject frame={}", hex(frame)));
            }
            self.then(format!("receive burst={burst}"));
        }
        self.then("stats")
    }

    /// Sends the frames in bursts of several sizes, each with these words.
    pub fn send(&mut self, frames: &[Vec<u8>], words: impl Display) -> &mut Self {
        let mut rest = frames;
        for size in [32, 1, 7, 2, 50].into_iter().cycle() {
            if rest.is_empty() {
                break;
            }
            for frame in rest.split_off(..size.min(rest.len())).unwrap() {
                self.then(format!("packet frame={} {words}", hex(frame)));
            }
            self.then("send");
        }
        self.then("stats")
    }
}

/// Every kind of frame that the card tells apart, each in a short run.
pub fn every_kind() -> Vec<Vec<u8>> {
    let plain: Vec<_> = Flow::assorted(6).map(|it| it.frame(STRANGER_MAC)).collect();
    let damaged = |frame: &Vec<u8>, at: usize, bits: u8| {
        let mut frame = frame.clone();
        frame[at] ^= bits;
        frame
    };
    let mut kinds = vec![flows::not_ip(STRANGER_MAC), damaged(&plain[0], 20, 0x60)];
    for frame in &plain {
        let variants = [
            frame.clone(),
            damaged(frame, 25, 1),
            damaged(frame, frame.len() - 1, 1),
        ];
        kinds.extend(variants.iter().map(|it| flows::in_vxlan(it, 5)));
        kinds.extend(variants);
        kinds.extend([flows::in_gre(frame, 9), flows::tagged(frame, 0x6123)]);
    }
    let runs = kinds.iter().zip([1, 5, 2].into_iter().cycle());
    let runs = runs.flat_map(|(frame, length)| vec![frame.clone(); length]);
    runs.chain(frames::mixed(600, 3)).collect()
}

/// UDP frames whose lengths lie around the edges of buffers, up to `longest`.
pub fn long_frames(longest: usize) -> Vec<Vec<u8>> {
    let edges = [60, 512, 1152, 2048, 4224, 6400, longest - 1];
    let lengths = edges.into_iter().flat_map(|edge| [edge, edge + 1, 64]);
    let frame = |length: usize| {
        let payload: Vec<_> = (42..length).map(|n| (n % 251) as u8).collect();
        frames::udp(STRANGER_MAC, 1, &payload)
    };
    lengths
        .filter(|&length| length <= longest)
        .map(frame)
        .collect()
}
