//! The random choices of a history: its card, its port and its faults.

use fastrand::Rng;
use pollux_pmd::{Completions, RxOffloads, TxOffloads};
use pollux_sim::{Fault, Port, Quirk, Runs};
use pollux_tests::setup::{STRIDING, Setup, TX_ROUTINES};

pub fn one_of<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    random.choice(choices).unwrap().clone()
}

pub fn setup(seed: u64, random: &mut Rng) -> Setup {
    let (spec, sending) = one_of(random, &TX_ROUTINES);
    let (spec, sending) = one_of(
        random,
        &[("", ""), ("vf=1", ""), (spec, sending), (spec, sending)],
    );
    let receiving = match one_of(
        random,
        &[STRIDING, "rxq_cqe_size=128", "rxq_pkt_pad_en=1", "", ""],
    ) {
        STRIDING if spec == "model=cx4" => "",
        other => other,
    };
    let format = one_of(random, &["0", "1", "1", "1", "hash", "checksum"]);
    let format = if receiving.contains("128") {
        "1"
    } else {
        format
    };
    let (devx, backend) = [(1, "devx"), (1, "verbs"), (1, "devx"), (0, "verbs")][seed as usize % 4];
    let devargs = format!("{sending},{receiving},rxq_cqe_comp_en={format},backend={backend}");
    let mut setup = Setup::new(&format!("{spec},devx={devx},seed={seed}"), &devargs)
        .sending(TxOffloads::CHAINS | TxOffloads::VLAN_INSERT);

    let port = &mut setup.port;
    (port.rx_queues, port.tx_queues) = (random.u16(1..=3), random.u16(1..=3));
    port.simd = Some(one_of(random, &pollux_tests::setup::levels()));
    for offload in [
        RxOffloads::SCATTER,
        RxOffloads::KEEP_FCS,
        RxOffloads::TIMESTAMP,
    ] {
        port.rx_offloads.set(offload, random.u8(..4) == 0);
    }
    let data_room = match port.rx_offloads.contains(RxOffloads::SCATTER) {
        true => one_of(random, &[128, 400, 1000]),
        false => 1536,
    };
    setup.rx.descriptors = one_of(random, &[1, 8, 20, 64, 128]);
    setup.tx.descriptors = one_of(random, &[1, 128, 256]);
    setup.tx.completion_group = one_of(random, &[None, None, Some(0)]);
    setup.tx.completions = one_of(
        random,
        &[
            Completions::Batched,
            Completions::Batched,
            Completions::EveryDescriptor,
            Completions::LastOfBurst,
        ],
    );
    let posted = usize::from(port.rx_queues) * setup.rx.descriptors.max(64) as usize;
    setup.pool = setup.pool.cache(one_of(random, &[0, 1, 16, 64]));
    setup.buffers(posted + random.usize(100..300), data_room)
}

/// Changes one of the card's habits.
pub fn habit(cable: &Port, random: &mut Rng) {
    let quirks = [
        Quirk::RunsCrossRingEnd,
        Quirk::Garbage,
        Quirk::PauseBeforeTitle,
    ];
    cable.set_quirk(one_of(random, &quirks), random.bool());
    let exact = Runs::Of(random.u8(2..=20));
    cable.set_runs(one_of(
        random,
        &[Runs::Random, Runs::None, Runs::Long, exact],
    ));
}

/// Makes something go wrong that a driver can get over.
pub fn fault(cable: &Port, random: &mut Rng) {
    let (steps, skip, errno) = (random.u32(1..20), random.u32(..6), libc::ENOMEM);
    let faults = [
        Fault::RxLength,
        Fault::RxFatal,
        Fault::TxFatal,
        Fault::CqOverrun,
        Fault::Stall { steps },
        Fault::Slow { steps },
        Fault::LinkFlap { steps: steps / 4 },
        Fault::Command { skip, errno },
    ];
    let fault = one_of(random, &faults);
    let times = if fault == Fault::RxLength { steps } else { 1 };
    (0..times).for_each(|_| cable.fault(fault));
}
