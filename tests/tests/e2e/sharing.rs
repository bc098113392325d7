//! Clones that share a buffer, through every send routine.

use pollux_pmd::{Burst, TxOffload, TxOffloads};
use pollux_tests::capture::assert_same;
use pollux_tests::numbered::frames;
use pollux_tests::setup::Setup;

const HEADER: [u8; 20] = [9; 20];

#[test]
fn the_card_sends_each_clone_as_it_was_when_sent() {
    for setup in Setup::tx_routines() {
        let setup = setup.sending(TxOffloads::VLAN_INSERT | TxOffloads::CHAINS);
        setup.run(|rig| {
            let frames = frames(0..20, 1400);
            let (mut originals, mut clones) = (rig.burst(&frames), Burst::new(100));
            originals.share_into(&mut clones);
            let mut expected = frames.clone();
            originals.edit_each(|packet| {
                let frame = packet.to_vec();
                let (mut tagged, mut cut) = (packet.share().unwrap(), packet.share().unwrap());
                tagged.set_tx_offload(TxOffload::new().vlan(5));
                cut.trim_front(1000).unwrap();
                let mut wrapped = rig.pool.packet(&HEADER).unwrap();
                wrapped.chain(packet.share().unwrap());
                clones.extend([tagged, cut, wrapped]);
                expected.extend([
                    [&frame[..12], &[0x81, 0, 0, 5], &frame[12..]].concat(),
                    frame[1000..].to_vec(),
                    [&HEADER[..], &frame].concat(),
                ]);
            });
            assert_eq!(rig.tx[0].send(&mut clones), 80);

            // The card has read nothing yet, and the pool has nothing to copy into.
            let hoard = rig.starve(0);
            originals.frames_mut().for_each(|frame| frame.fill(7));
            drop(hoard);
            assert_eq!(rig.tx[0].send(&mut originals), 20);
            expected.extend(vec![vec![7; 1400]; 20]);
            assert_same(&rig.flush(), &expected);
        });
    }
}
