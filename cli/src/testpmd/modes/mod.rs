//! What each forwarding mode does to a burst.

mod checksum;
mod csum;
mod echo;
mod generate;
mod headers;

use anyhow::{Context, Result, ensure};
use csum::Csum;
pub use generate::Generator;
use headers::{Ip, swap_halves};
use pollux_ethdev::{Burst, Packet, Pool, TxOffloads};

use super::offloads::Tx;
use super::settings::{Mode, Settings};
use super::test_port::TestPort;

pub enum Work {
    /// Receives, and changes the frames before they are sent on.
    Forward(Change),
    /// Sends frames of its own, and discards any that it receives.
    Generate(Generator),
}

pub enum Change {
    Nothing,
    Discard,
    SetMacs([u8; 12]),
    SwapMacs,
    SwapTuple,
    Csum(Option<[u8; 12]>, Csum),
    Answer([u8; 6]),
}

impl Work {
    /// The work of a stream that sends by the port `to`.
    pub fn new(mode: Mode, settings: &Settings, to: &TestPort, core: usize) -> Result<Self> {
        let (own, sending) = (to.port.mac_address().0, to.sending);
        let mut macs = [0; 12];
        macs.copy_from_slice([sending.peer.0, own].as_flattened());
        let pool = || -> Result<&Pool> { to.pool.as_ref().context("the port is stopped") };
        let most = usize::from(to.port.capabilities().max_tx_segments);
        ensure!(
            mode != Mode::TxOnly || settings.txpkts.0.len() <= most,
            "the card sends at most {most} segments in a frame; give txpkts fewer"
        );
        Ok(match mode {
            Mode::TxOnly => Self::Generate(Generator::txonly(settings, pool()?, macs, core)?),
            Mode::FlowGen => Self::Generate(Generator::flowgen(settings, pool()?)?),
            Mode::Io => Self::Forward(Change::Nothing),
            Mode::RxOnly => Self::Forward(Change::Discard),
            Mode::Mac => Self::Forward(Change::SetMacs(macs)),
            Mode::MacSwap => Self::Forward(Change::SwapMacs),
            Mode::TupleSwap => Self::Forward(Change::SwapTuple),
            Mode::IcmpEcho => Self::Forward(Change::Answer(own)),
            Mode::Csum => {
                let offloads = to.port.config().tx_offloads;
                let csum = Csum {
                    sending,
                    card_knows_tunnels: offloads.contains(TxOffloads::TUNNEL_CHECKSUM),
                };
                Self::Forward(Change::Csum(
                    sending.csum_rewrites_macs.then_some(macs),
                    csum,
                ))
            }
        })
    }
}

/// The VLAN tag that the card inserts for a stream. As in testpmd, not every mode asks for it.
pub fn tag(mode: Mode, to: &TestPort) -> Option<u16> {
    let asks = !matches!(mode, Mode::Io | Mode::Csum | Mode::IcmpEcho);
    (asks && to.sending.offloads.contains(Tx::VLAN_INSERT)).then_some(to.sending.vlan)
}

impl Change {
    #[inline]
    pub fn apply(&self, burst: &mut Burst) {
        match self {
            Self::Nothing => {}
            Self::Discard => burst.clear(),
            Self::SetMacs(new) => macs(burst).for_each(|macs| *macs = *new),
            Self::SwapMacs => macs(burst).for_each(|macs| swap_halves(macs)),
            Self::SwapTuple => burst.frames_mut().for_each(swap_tuple),
            Self::Answer(own) => burst.retain(|frame, _| echo::answer(frame, *own)),
            Self::Csum(new, csum) => {
                if let Some(new) = new {
                    macs(burst).for_each(|macs| *macs = *new);
                }
                (0..burst.len()).for_each(|index| burst.edit(index, |packet| csum.apply(packet)));
            }
        }
    }
}

#[inline]
fn macs(burst: &mut Burst) -> impl Iterator<Item = &mut [u8; 12]> {
    burst.frames_mut().filter_map(<[u8]>::first_chunk_mut)
}

fn swap_tuple(frame: &mut [u8]) {
    if let Some(macs) = frame.get_mut(..12) {
        swap_halves(macs);
    }
    if let Some(ip) = Ip::of(frame) {
        swap_halves(&mut frame[ip.addresses()]);
        if ip.transport.is_some() {
            swap_halves(&mut frame[ip.payload..ip.payload + 4]);
        }
    }
}

/// Writes `bytes` over the start of a packet, across its segments.
fn scatter(mut bytes: &[u8], packet: &mut Packet) {
    for segment in packet.segments_mut() {
        let (here, rest) = bytes.split_at(segment.len().min(bytes.len()));
        segment[..here.len()].copy_from_slice(here);
        bytes = rest;
    }
}
