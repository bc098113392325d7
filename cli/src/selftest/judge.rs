//! Compares what arrives with what should.

use std::collections::VecDeque;
use std::net::SocketAddr;

use anyhow::{Context, Result, bail, ensure};
use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use pollux_ethdev::{Checksum, FlowTuple, L3, L4, Port, RxInfo, RxOffloads};

use super::frames;
use super::traffic::Arrival;

pub const MARK: u32 = 0x00a5_c3e1;

/// The frames on their way, each with its number.
#[derive(Default)]
pub struct Ledger {
    awaited: VecDeque<(usize, Arrival)>,
    pub arrived: usize,
}

impl Ledger {
    pub fn expect(&mut self, arrivals: Vec<Arrival>) {
        let first = self.arrived + self.awaited.len();
        self.awaited.extend((first..).zip(arrivals));
    }

    pub fn outstanding(&self) -> usize {
        self.awaited.len()
    }

    /// Strikes a frame off, and returns its entry unless it is other traffic.
    pub fn strike(&mut self, frame: &[u8], in_order: bool) -> Result<Option<(usize, Arrival)>> {
        let place = self.awaited.iter().position(|it| it.1.frame == frame);
        let Some(place) = place else {
            if !frames::is_ours(frame) {
                return Ok(None);
            }
            let (number, due) = self.awaited.front().context("a frame arrived twice")?;
            bail!("frame {number} is wrong: {}", difference(frame, &due.frame));
        };
        let (due, came) = (self.awaited[0].0, self.awaited[place].0);
        ensure!(
            place == 0 || !in_order,
            "frame {came} arrived, but frame {due} has not"
        );
        self.arrived += 1;
        Ok(self.awaited.remove(place))
    }
}

fn difference(actual: &[u8], expected: &[u8]) -> String {
    let at = actual
        .iter()
        .zip(expected)
        .take_while(|(a, b)| a == b)
        .count();
    let shown = |frame: &[u8]| hex::encode(&frame[at..frame.len().min(at + 16)]);
    format!(
        "it has {} bytes of {}, and from byte {at} reads [{}] for [{}]",
        actual.len(),
        expected.len(),
        shown(actual),
        shown(expected)
    )
}

fn same<T: PartialEq + std::fmt::Debug>(what: &str, actual: T, expected: T) -> Result<()> {
    ensure!(
        actual == expected,
        "its {what} is {actual:x?}, not {expected:x?}"
    );
    Ok(())
}

/// Checks all that the port's offloads make the card say of a frame. `clock` is the card's
/// reading at the frame before, and becomes that of this one.
pub fn metadata(
    port: &Port,
    queue: u16,
    info: RxInfo,
    due: &Arrival,
    clock: &mut u64,
) -> Result<()> {
    let (config, kind) = (port.config(), due.kind);
    let has = |offload| config.rx_offloads.contains(offload);
    same("stripped tag", info.stripped_vlan(), due.stripped_tag)?;
    if has(RxOffloads::CHECKSUM) {
        same(
            "IP version",
            info.l3(),
            Some(if kind.v6 { L3::Ipv6 } else { L3::Ipv4 }),
        )?;
        same("IP checksum", info.l3_checksum(), due.checksums[0])?;
        // A card need not look past a damaged IP header.
        if due.checksums[0] == Checksum::Good {
            same(
                "transport",
                info.l4(),
                Some(if kind.tcp { L4::Tcp } else { L4::Udp }),
            )?;
            same("transport checksum", info.l4_checksum(), due.checksums[1])?;
        }
    }
    if has(RxOffloads::RSS_HASH) {
        let flow = flow_of(&due.frame).context("the test frame has no ports")?;
        same("RSS hash", info.rss_hash(), port.rss().hash(&flow))?;
        same("queue", Some(queue), port.rss().queue(&flow))?;
    }
    if has(RxOffloads::FLOW_MARK) {
        same("mark", info.mark(), Some(MARK))?;
    }
    if has(RxOffloads::TIMESTAMP) {
        let (stamp, span) = (
            info.timestamp().context("it has no timestamp")?,
            *clock..=port.clock()?,
        );
        ensure!(
            span.contains(&stamp),
            "its timestamp {stamp} is outside {span:?}"
        );
        *clock = stamp;
    }
    Ok(())
}

fn flow_of(frame: &[u8]) -> Option<FlowTuple> {
    let packet = SlicedPacket::from_ethernet(frame).ok()?;
    let (from, to) = match packet.net? {
        NetSlice::Ipv4(ip) => (
            ip.header().source_addr().into(),
            ip.header().destination_addr().into(),
        ),
        NetSlice::Ipv6(ip) => (
            ip.header().source_addr().into(),
            ip.header().destination_addr().into(),
        ),
        _ => return None,
    };
    let end = SocketAddr::new;
    Some(match packet.transport? {
        TransportSlice::Tcp(it) => {
            FlowTuple::tcp(end(from, it.source_port()), end(to, it.destination_port()))
        }
        TransportSlice::Udp(it) => {
            FlowTuple::udp(end(from, it.source_port()), end(to, it.destination_port()))
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::selftest::frames::Ends;
    use crate::selftest::traffic;

    fn three_on_their_way() -> (Ledger, Vec<Vec<u8>>) {
        let ends = Ends {
            source: [2; 6],
            destination: [4; 6],
            longest: 62,
        };
        let (mut ledger, mut frames) = (Ledger::default(), Vec::new());
        for probe in traffic::every_length(ends) {
            frames.push(probe.frame);
            ledger.expect(probe.arrivals);
        }
        (ledger, frames)
    }

    fn complaint(ledger: &mut Ledger, frame: &[u8]) -> String {
        ledger.strike(frame, true).err().unwrap().to_string()
    }

    #[test]
    fn damage_loss_and_repeats_are_named() {
        let (mut ledger, frames) = three_on_their_way();
        let mut damaged = frames[0].clone();
        damaged[59] ^= 1;
        assert!(complaint(&mut ledger, &damaged).contains("from byte 59"));
        assert!(complaint(&mut ledger, &frames[0][..58]).contains("58 bytes of 60"));
        assert_eq!(
            complaint(&mut ledger, &frames[1]),
            "frame 1 arrived, but frame 0 has not"
        );
        for frame in frames.iter().rev() {
            assert!(ledger.strike(frame, false).unwrap().is_some());
        }
        assert_eq!(complaint(&mut ledger, &frames[2]), "a frame arrived twice");
    }

    #[test]
    fn other_traffic_counts_for_nothing() {
        let (mut ledger, _) = three_on_their_way();
        assert!(ledger.strike(&[0xff; 60], true).unwrap().is_none());
        assert_eq!((ledger.arrived, ledger.outstanding()), (0, 3));
    }
}
