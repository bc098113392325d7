//! An application's own test, run on a simulated card. It needs no privilege.

#![forbid(unsafe_code)]

use std::error::Error;

use pollux_pmd::{Burst, Pool, PortConfig, RxConfig, RxQueue, TxConfig, TxQueue};
use pollux_sim::{Simulator, Spec};

/// The code under test: it sends each frame back to where it came from.
fn reflect(rx: &mut RxQueue, tx: &mut TxQueue, burst: &mut Burst) {
    rx.receive(burst);
    for frame in burst.frames_mut() {
        frame[..12].rotate_left(6);
    }
    tx.send(burst);
}

#[test]
fn a_frame_comes_back_with_its_addresses_swapped() -> Result<(), Box<dyn Error>> {
    let simulator = Simulator::stepped(&[Spec::new()])?;
    let cable = simulator.port(0);

    let mut port = pollux_pmd::open(cable.pci_address())?;
    let pool = Pool::builder().buffers(1024).build()?;
    port.configure(&PortConfig::new())?;
    let mut rx = port.rx_queue(0, &pool, &RxConfig::new())?;
    let mut tx = port.tx_queue(0, &TxConfig::new())?;
    port.start()?;

    let (ours, theirs, rest) = (cable.mac(), [2, 0, 0, 0, 0, 7], [0x88; 48]);
    cable.inject(&[&ours[..], &theirs, &rest].concat());
    simulator.settle();
    reflect(&mut rx, &mut tx, &mut Burst::new(32));
    simulator.settle();

    assert_eq!(cable.take_sent(), [[&theirs[..], &ours, &rest].concat()]);
    assert_eq!(simulator.breaches(), [""; 0]);
    Ok(())
}
