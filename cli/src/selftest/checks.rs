//! The checks, plainest descriptor first. Each adds one thing to those before it, so the first
//! that fails points at its cause.

use pollux_ethdev::{Completions, PortConfig, RxOffloads as Rx, Simd, TxConfig, TxOffloads as Tx};

use super::frames::Ends;
use super::traffic::{self, Probe, Wrapping};

/// The check that all others need.
pub const FIRST: &str = "one frame";
/// Turns off all that a check does not ask for.
pub const PLAIN: &str = "txq_mpw_en=0,rxq_cqe_comp_en=0";
const COMPRESSED: &str = "rxq_cqe_comp_en=1";
const STRIDING: &str = "mprq_en=1,rxqs_min_mprq=1";

#[derive(Clone, Copy)]
pub enum Engine {
    Esp,
    EspWithChecksums,
    Macsec,
    Xts,
}

pub struct Check {
    pub name: String,
    pub devargs: String,
    pub port: PortConfig,
    pub tx: TxConfig,
    /// What the receive and the transmit routine must have in their names. A card that gives
    /// others lacks what the check is for.
    pub paths: [String; 2],
    pub traffic: fn(Ends) -> Vec<Probe>,
    pub counts_frames: bool,
    /// Takes the place of the traffic.
    pub engine: Option<Engine>,
}

fn check(name: &str, traffic: fn(Ends) -> Vec<Probe>) -> Check {
    Check {
        name: name.into(),
        devargs: String::new(),
        port: PortConfig::new()
            .rx_offloads(Rx::empty())
            .simd(Simd::Scalar),
        tx: TxConfig::new(),
        paths: Default::default(),
        traffic,
        counts_frames: false,
        engine: None,
    }
}

impl Check {
    fn with(mut self, devargs: &str) -> Self {
        self.devargs = format!("{},{devargs}", self.devargs);
        self
    }

    fn rx(mut self, offloads: Rx) -> Self {
        self.port.rx_offloads |= offloads;
        self
    }

    fn tx(mut self, offloads: Tx) -> Self {
        self.port.tx_offloads |= offloads;
        self
    }

    fn rx_path(mut self, name: &str) -> Self {
        self.paths[0] = name.into();
        self
    }

    fn tx_path(mut self, name: &str) -> Self {
        self.paths[1] = name.into();
        self
    }

    fn and(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }
}

pub fn all() -> Vec<Check> {
    let groups = [
        descriptors(),
        receive_paths(),
        offloads(),
        vectors(),
        crypto(),
    ];
    groups.into_iter().flatten().collect()
}

fn mixed(name: &str) -> Check {
    check(name, traffic::mixed)
}

#[rustfmt::skip]
fn descriptors() -> Vec<Check> {
    let completions = |name, policy| mixed(name).and(|it| it.tx.completions = policy);
    vec![
        check(FIRST, traffic::one_frame).and(|it| it.tx.completions = Completions::EveryDescriptor),
        completions("a completion for each send", Completions::EveryDescriptor),
        completions("a completion for each burst", Completions::LastOfBurst),
        check("frames of every length", traffic::every_length),
        check("chained buffers", traffic::chained).tx(Tx::CHAINS),
        check("inline send", traffic::every_length).with("txqs_min_inline=0").tx_path("inline"),
        mixed("multi-packet send").with("txq_mpw_en=1").tx_path("multi-packet"),
        mixed("inline multi-packet send").with("txq_mpw_en=1,txqs_min_inline=0").tx_path("enhanced multi-packet, inline"),
    ]
}

#[rustfmt::skip]
fn receive_paths() -> Vec<Check> {
    vec![
        check("scattered receive", traffic::every_length).rx(Rx::SCATTER).rx_path("scatter"),
        mixed("compressed completions").with(COMPRESSED).rx_path("compressed"),
        mixed("compression with checksums").with("rxq_cqe_comp_en=checksum").rx_path("compressed"),
        mixed("128-byte completions").with("rxq_cqe_size=128"),
        mixed("padded receive").with("rxq_pkt_pad_en=1"),
        mixed("striding receive").with(STRIDING).rx_path("striding"),
        mixed("compressed striding receive").with(STRIDING).with(COMPRESSED).rx_path("striding, compressed"),
        check("receive interrupt", traffic::one_frame).and(|it| it.port.interrupts = true),
    ]
}

#[rustfmt::skip]
fn offloads() -> Vec<Check> {
    let segmenting = Tx::CHECKSUM | Tx::CHAINS | Tx::TSO;
    vec![
        check("checksum verdicts", traffic::some_damaged).rx(Rx::CHECKSUM),
        mixed("RSS").rx(Rx::RSS_HASH).and(|it| it.port.rx_queues = 4),
        check("VLAN stripping", traffic::tagged).rx(Rx::VLAN_STRIP),
        check("kept FCS", traffic::with_fcs).rx(Rx::KEEP_FCS),
        mixed("timestamps").rx(Rx::TIMESTAMP),
        mixed("flow mark").rx(Rx::FLOW_MARK),
        mixed("flow counter").and(|it| it.counts_frames = true),
        check("checksums", |ends| traffic::without_checksums(ends, Wrapping::None)).tx(Tx::CHECKSUM),
        check("VLAN insertion", traffic::to_be_tagged).tx(Tx::VLAN_INSERT),
        check("send with metadata", traffic::with_metadata).tx(Tx::METADATA),
        check("TSO", |ends| traffic::to_be_segmented(ends, Wrapping::None)).tx(segmenting),
        check("checksums in VXLAN", |ends| traffic::without_checksums(ends, Wrapping::Vxlan)).tx(Tx::CHECKSUM | Tx::TUNNEL_CHECKSUM),
        check("TSO in VXLAN", |ends| traffic::to_be_segmented(ends, Wrapping::Vxlan)).tx(segmenting | Tx::TUNNEL_TSO),
        check("checksums in a described tunnel", |ends| traffic::without_checksums(ends, Wrapping::Described)).tx(Tx::CHECKSUM | Tx::DESCRIBED_TUNNELS),
        check("TSO in a described tunnel", |ends| traffic::to_be_segmented(ends, Wrapping::Described)).tx(segmenting | Tx::DESCRIBED_TUNNELS),
    ]
}

#[rustfmt::skip]
fn crypto() -> Vec<Check> {
    let engine = |name, engine: Engine| check(name, |_| Vec::new()).and(|it| it.engine = Some(engine));
    vec![
        engine("ESP with checksums", Engine::EspWithChecksums).rx(Rx::IPSEC).tx(Tx::IPSEC | Tx::CHECKSUM),
        engine("ESP", Engine::Esp).with("txq_mpw_en=1").rx(Rx::IPSEC).tx(Tx::IPSEC),
        engine("MACsec", Engine::Macsec).with("txq_mpw_en=1").rx(Rx::MACSEC).tx(Tx::MACSEC),
        engine("AES-XTS", Engine::Xts),
    ]
}

/// Each vector routine, first alone and then with all that is on by default.
fn vectors() -> Vec<Check> {
    let pair = |&simd: &Simd| {
        let alone = |name: String| {
            let check = mixed(&name).rx_path(&simd.to_string());
            check.and(|it| it.port.simd = Some(simd))
        };
        let full = alone(format!("{simd} with everything"))
            .with(COMPRESSED)
            .with("txq_mpw_en=1")
            .rx(Rx::CHECKSUM | Rx::RSS_HASH | Rx::FLOW_MARK);
        [alone(format!("{simd} receive")), full]
    };
    Simd::ALL[1..].iter().flat_map(pair).collect()
}
