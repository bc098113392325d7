//! MACsec through the Rust API.

use pollux_pmd::TxOffload;
use pollux_pmd::crypto::{Key, MacsecConfig, MacsecSender, Refusal};
use pollux_tests::rig::{Fate, Rig};

use super::{CX7, NOTHING, V4, frame, fresh_key, send, started};

fn sealed(rig: &mut Rig, sender: &MacsecSender, frame: &[u8], offload: TxOffload) -> Vec<Vec<u8>> {
    let mut packet = rig.pool.packet(frame).unwrap();
    packet.set_tx_offload(offload);
    sender.protect(&mut packet).unwrap();
    send(rig, [packet])
}

#[test]
fn only_authentic_new_frames_arrive() {
    let mut rig = started(CX7);
    let (config, key) = (
        MacsecConfig::new(0x0200_0000_0001_0007, 2),
        Key::new(&fresh_key(32)),
    );
    let (sender, receiver) = (
        rig.port.macsec_sender(&config, &key).unwrap(),
        rig.port.macsec_receiver(&config, &key).unwrap(),
    );
    let clear = frame(rig.mac(), V4, false, b"the secret");
    let sent =
        Vec::from_iter((0..40).flat_map(|_| sealed(&mut rig, &sender, &clear, TxOffload::new())));
    for at in 14..sent[0].len() {
        let mut forged = sent[0].clone();
        forged[at] ^= 0x02;
        assert_eq!(rig.fate(&forged), Fate::Lost, "{at}");
    }
    let short = [&sent[10][..], &[0; 3]].concat();
    for (frame, arrives) in [
        (&sent[39], true),
        (&sent[39], false),
        (&short, true),
        (&sent[0], false),
    ] {
        rig.card.cable().inject(frame);
        let arrived = rig
            .receive()
            .pop()
            .map(|it| (it.1.to_vec(), receiver.has_verified(it.1.rx_info())));
        assert_eq!(arrived, arrives.then(|| (clear.clone(), true)));
    }
    assert!(!receiver.has_verified(rig.deliver(&clear).1.rx_info()));

    let long = frame(rig.mac(), V4, true, &[5; 4000]);
    let segments = sealed(
        &mut rig,
        &sender,
        &long,
        TxOffload::new().headers(14, 20, 20).segment(1000),
    );
    assert_eq!(
        Vec::from_iter(
            segments
                .iter()
                .flat_map(|it| rig.deliver(it).1.to_vec().split_off(54))
        ),
        [5; 4000]
    );

    // The frames stay the port's for as long as it has any association.
    let next = rig
        .port
        .macsec_receiver(&MacsecConfig::new(config.sci, 3), &key)
        .unwrap();
    drop(receiver);
    assert_eq!(rig.fate(&sent[38]), Fate::Lost);
    drop(next);
    assert_eq!(rig.fate(&sent[38]), Fate::Queue(0));
}

#[test]
fn nothing_leaves_after_the_last_number_or_beyond_the_mtu() {
    let mut rig = started(CX7);
    let config = MacsecConfig::new(7, 0).first_packet(u32::MAX);
    let sender = rig
        .port
        .macsec_sender(&config, &Key::new(&fresh_key(16)))
        .unwrap();
    let mut packet = rig.pool.packet(&[2; 1487]).unwrap();
    assert_eq!(sender.protect(&mut packet), Err(Refusal::TooLong));
    assert_eq!(send(&mut rig, [packet]), NOTHING);
    assert_eq!(
        sealed(&mut rig, &sender, &[2; 1486], TxOffload::new())[0][16..20],
        [0xff; 4]
    );
    assert_eq!(
        sealed(&mut rig, &sender, &[2; 60], TxOffload::new()),
        NOTHING
    );
}
