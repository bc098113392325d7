//! What cannot work is refused at set-up, with its reason and the ways out.

use pollux_pmd::{
    ErrorKind, Pool, PortConfig, Result, Rss, RxConfig, RxOffloads, TxConfig, TxOffloads,
};
use pollux_tests::rig::Card;

/// Takes a port as far as a start, on a pool of 1024 buffers.
fn start(
    spec: &str,
    devargs: &str,
    config: &PortConfig,
    rx: &RxConfig,
    tx: &TxConfig,
) -> Result<()> {
    let (card, pool) = (Card::new(spec), Pool::builder().buffers(1024).build()?);
    let mut port = pollux_pmd::open(&format!("{},{devargs}", card.cable().pci_address()))?;
    port.configure(config)?;
    let _queues = (port.rx_queue(0, &pool, rx)?, port.tx_queue(0, tx)?);
    port.start()
}

fn with_port(spec: &str, devargs: &str, config: PortConfig) -> Result<()> {
    start(spec, devargs, &config, &RxConfig::new(), &TxConfig::new())
}

#[track_caller]
fn refused(outcome: Result<()>, kind: ErrorKind, words: &[&str]) {
    let error = outcome.expect_err(words[0]);
    let message = error.to_string();
    assert!(
        error.kind() == kind && words.iter().all(|it| message.contains(it)),
        "{error:?}"
    );
    assert!(
        message.starts_with("0000:7f:"),
        "no port is named in: {message}"
    );
}

#[test]
fn a_buffer_too_small_for_the_mtu_gets_the_sum_and_three_ways_out_that_work() {
    refused(
        with_port("mtu=9000", "", PortConfig::new()),
        ErrorKind::InvalidInput,
        &[
            "9146 bytes (MTU 9000 + 18 of framing + 128 of headroom)",
            "buffers have 2176",
            "turn on scatter",
            "a data room of 9018",
            "an MTU of at most 2030",
        ],
    );
    with_port(
        "mtu=9000",
        "",
        PortConfig::new().rx_offloads(RxOffloads::SCATTER),
    )
    .unwrap();
    with_port("mtu=9000", "", PortConfig::new().mtu(2030)).unwrap();
    with_port("mtu=9000", "", PortConfig::new().mtu(2031)).unwrap_err();

    let card = Card::new("mtu=9000");
    let mut port = card.open().unwrap();
    port.configure(&PortConfig::new()).unwrap();
    let pool = Pool::builder()
        .buffers(512)
        .data_room(9018)
        .build()
        .unwrap();
    port.rx_queue(0, &pool, &RxConfig::new()).unwrap();
}

#[test]
fn what_an_older_card_lacks_is_refused_by_name() {
    let (old, plain) = ("model=cx4", PortConfig::new);
    let paced = TxConfig::new().rate_limit_kbps(1_000_000);
    for (outcome, words) in [
        (with_port(old, "mprq_en=1", plain()), "leave out mprq_en"),
        (
            with_port(old, "rxq_cqe_comp_en=stride", plain()),
            "use rxq_cqe_comp_en=1",
        ),
        (
            with_port(old, "", plain().tx_offloads(TxOffloads::DESCRIBED_TUNNELS)),
            "no transmit offload DESCRIBED_TUNNELS",
        ),
        (
            start("vf=1", "", &plain(), &RxConfig::new(), &paced),
            "leave the rate limit out",
        ),
        (
            with_port("", "tx_pp=500", plain()),
            "ConnectX-6 Dx or later",
        ),
    ] {
        refused(outcome, ErrorKind::Unsupported, &[words]);
    }
}

#[test]
fn numbers_past_a_limit_are_refused_with_the_limit() {
    let (plain, rx, tx) = (PortConfig::new, RxConfig::new, TxConfig::new);
    for (outcome, words) in [
        (with_port("", "", plain().mtu(67)), "from 68 to 9978"),
        (
            with_port("", "", plain().tx_queues(u16::MAX)),
            "from 0 to 1024",
        ),
        (
            start("", "", &plain(), &rx().descriptors(0), &tx()),
            "from 1 to 32768",
        ),
        (
            start("", "", &plain(), &rx().descriptors(1025), &tx()),
            "needs 2048 buffers, and the pool has 1024",
        ),
        (
            start("", "", &plain(), &rx(), &tx().descriptors(u32::MAX)),
            "from 1 to 32768",
        ),
        (
            start("", "", &plain(), &rx(), &tx().rate_limit_kbps(u32::MAX)),
            "the rate limit",
        ),
    ] {
        refused(outcome, ErrorKind::InvalidInput, &[words]);
    }
}

#[test]
fn every_advertised_offload_is_accepted_at_once_on_every_model() {
    for model in ["cx4", "cx4lx", "cx5", "cx6dx"] {
        for spec in [0, 1].map(|vf| format!("model={model},vf={vf}")) {
            let offer = Card::new(&spec).open().unwrap().capabilities().clone();
            assert!(offer.rx_offloads.contains(RxOffloads::KEEP_FCS), "{spec}");
            let config = PortConfig::new()
                .rx_offloads(offer.rx_offloads)
                .tx_offloads(offer.tx_offloads);
            with_port(&spec, "", config.rss(Rss::new().inner(offer.inner_rss))).unwrap();
        }
    }
}
