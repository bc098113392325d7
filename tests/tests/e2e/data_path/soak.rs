//! Generated traffic through a faulty card, with every frame accounted for.
//!
//! `POLLUX_SOAK` sets the number of frames.

use pollux_pmd::{Burst, Event};
use pollux_sim::{Loss, Traffic};
use pollux_tests::rig::Rig;
use pollux_tests::setup::Setup;

fn soak(rig: &mut Rig, traffic: Traffic, frames: u64) {
    let cable = rig.card.cable().clone();
    cable.keep(0);
    cable
        .generate(traffic, 16)
        .and(cable.verify(traffic, 16))
        .unwrap();
    rig.card.0.release();
    let (mut burst, mut taken, mut stuck) = (Burst::new(64), 0, 0);
    while stuck < 200 {
        if taken >= frames {
            rig.card.0.hold();
        }
        rig.card.0.step();
        rig.rx[0].receive(&mut burst);
        let sent = rig.tx[0].send(&mut burst) as u64;
        (taken, stuck) = (taken + sent, if sent == 0 { stuck + 1 } else { 0 });
        // An overrun is an event, which would otherwise be heard at a time of its own.
        if stuck > 0 {
            rig.port.next_event();
        }
    }
    assert!(taken >= frames, "it stopped after {taken} frames");
    cable.clear_faults();
    rig.flush();

    let (truth, stats) = (cable.counters(), rig.port.stats());
    let (rx, tx, lost) = (stats.rx, stats.tx, |cause| truth.lost(cause));
    println!("{} faults, {rx:?}, {tx:?}", truth.faults);
    assert!(rx.recoveries > 0 && tx.recoveries > 0 && rx.oversize > 0);
    assert_eq!(truth.delivered, rx.packets + rx.discarded);
    assert_eq!(rx.oversize, lost(Loss::LongerThanBuffer));
    assert_eq!(rx.errors, lost(Loss::RxFatalError));
    assert_eq!((rx.packets, tx.packets, tx.unconfirmed), (taken, taken, 0));
    assert_eq!(tx.failed, lost(Loss::TxFatalError) + lost(Loss::TxFlushed));
    assert_eq!(truth.verified, taken - tx.failed - lost(Loss::TxLinkDown));
    assert_eq!(
        truth.arrived,
        truth.verified + truth.total_lost() + rx.discarded
    );
}

#[test]
fn a_soak_with_faults_accounts_for_every_frame() {
    let frames = std::env::var("POLLUX_SOAK").map_or(Ok(900_000), |text| text.parse::<u64>());
    let frames = frames.expect("POLLUX_SOAK should be a number of frames");
    let receiving = [
        "",
        "",
        "",
        "",
        "mprq_en=1,rxqs_min_mprq=1",
        "rxq_cqe_comp_en=0",
        "rxq_cqe_size=128",
    ];
    for (
        seed,
        Setup {
            spec,
            devargs: sending,
            ..
        },
    ) in Setup::tx_routines().enumerate()
    {
        let backend = ["devx", "devx", "verbs"][seed % 3];
        let receiving = receiving.get(seed).unwrap_or(&"");
        let devargs = format!("{sending},{receiving},backend={backend}");
        let traffic = [Traffic::Fixed(64), Traffic::Imix][seed % 2];
        let share = frames
            .div_ceil(Setup::tx_routines().count() as u64)
            .max(100_000);
        Setup::new(&format!("{spec},faults={seed},removal=never"), &devargs)
            .run(|rig| soak(rig, traffic, share));
    }
}

#[test]
fn random_faults_fail_commands() {
    let mut rig = Setup::new("gen=64,faults=1", "").try_start().unwrap();
    rig.card.0.release();
    let mut burst = Burst::new(64);
    let refusal = (0..20_000).find_map(|_| {
        rig.card.0.step();
        rig.rx[0].receive(&mut burst);
        burst.clear();
        rig.port.next_event();
        let promiscuous = rig.port.filters().promiscuous;
        rig.port.set_promiscuous(!promiscuous).err()
    });
    let refusal = refusal.expect("no command failed").to_string();
    let causes = ["allocate memory", "temporarily unavailable", "Input/output"];
    assert!(causes.iter().any(|it| refusal.contains(it)), "{refusal}");
    assert!(!rig.port.is_removed());
    rig.card.cable().clear_faults();
}

#[test]
fn a_removal_in_the_midst_of_faults_damages_no_frame_and_loses_no_buffer() {
    for (seed, Setup { spec, devargs, .. }) in Setup::tx_routines().enumerate() {
        let spec = format!(
            "{spec},devx={},gen=64,faults={seed},removal={}",
            seed % 2,
            20_000 + 777 * seed
        );
        Setup::new(&spec, &devargs).run(|rig| {
            let cable = rig.card.cable().clone();
            cable.verify(Traffic::Fixed(64), 1).unwrap();
            rig.card.0.release();
            let mut burst = Burst::new(64);
            let removed = (0..100_000).any(|_| {
                rig.card.0.step();
                rig.rx[0].receive(&mut burst);
                rig.tx[0].send(&mut burst);
                rig.port.next_event() == Some(Event::Removed)
            });
            let truth = cable.counters();
            assert!(removed && truth.verified > 5000 && truth.mismatched == 0);
            assert!(pollux_pmd::registry().find(cable.pci_address()).is_err());
        });
    }
}
