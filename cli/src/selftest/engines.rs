//! The checks of the crypto engines. Each gives the number of frames or data units that came back.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use etherparse::PacketBuilder;
use pollux_ethdev::crypto::{DECRYPTED_GROUP, EspConfig, Key, MacsecConfig, Refusal, XtsDirection};
use pollux_ethdev::{Burst, Packet, TxFlags, TxOffload};
use rustix::rand::{GetRandomFlags, getrandom};

use super::checks::Engine;
use super::rig::Rig;

const PATIENCE: Duration = Duration::from_secs(2);
const FRAMES: usize = 64;
/// From a range for benchmarks, which no real association has.
const ENDS: [[u8; 4]; 2] = [[198, 18, 0, 1], [198, 18, 0, 2]];
const UDP_CHECKSUM: usize = 40;

/// Called whenever there is nothing to do but wait.
type Meanwhile<'a> = &'a dyn Fn();

pub fn check(engine: Engine, rig: &mut Rig, meanwhile: Meanwhile) -> Result<usize> {
    match engine {
        Engine::Esp => esp(rig, meanwhile, false),
        Engine::EspWithChecksums => esp(rig, meanwhile, true),
        Engine::Macsec => macsec(rig, meanwhile),
        Engine::Xts => xts(rig, meanwhile),
    }
}

fn wait_for<T>(meanwhile: Meanwhile, mut find: impl FnMut() -> Option<T>) -> Result<T> {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        meanwhile();
        if let Some(found) = find() {
            return Ok(found);
        }
    }
    bail!("nothing came back from the engine")
}

fn random_key(len: usize) -> Result<Key> {
    let mut bytes = vec![0; len];
    getrandom(&mut bytes[..], GetRandomFlags::empty())?;
    Ok(Key::new(&bytes))
}

/// Has the rig take decrypted frames as it does the others.
fn take_decrypted(rig: &mut Rig) -> Result<()> {
    let rule = rig.receiver.flow(rig.rule)?.group(DECRYPTED_GROUP);
    Ok(rig.receiver.add_flow(&rule).map(drop)?)
}

fn frame(rig: &Rig, number: usize) -> Result<Vec<u8>> {
    let (link, mut frame) = (
        PacketBuilder::ethernet2(rig.ends.source, rig.ends.destination),
        Vec::new(),
    );
    link.ipv4(ENDS[0], ENDS[1], 64)
        .udp(9, 9)
        .write(&mut frame, &vec![number as u8; 18 + number])?;
    Ok(frame)
}

/// Sends the packets together, and gives the first that arrives.
fn pass(
    rig: &mut Rig,
    packets: impl IntoIterator<Item = Packet>,
    meanwhile: Meanwhile,
) -> Result<Packet> {
    let (mut outgoing, mut incoming) = (Burst::new(2), Burst::new(1));
    outgoing.extend(packets);
    wait_for(meanwhile, || {
        rig.tx.send(&mut outgoing);
        rig.rx[0].receive(&mut incoming);
        incoming.pop()
    })
}

/// With `by_card`, the card fills in a checksum inside and adds the trailer.
fn esp(rig: &mut Rig, meanwhile: Meanwhile, by_card: bool) -> Result<usize> {
    take_decrypted(rig)?;
    for (spi, key_len, keys_agree) in [(256, 16, true), (257, 32, true), (258, 16, false)] {
        let config = EspConfig::tunnel(spi, ENDS[0], ENDS[1])
            .salt([1, 2, 3, 4])
            .extended(key_len == 32);
        let (key, other) = (random_key(key_len)?, random_key(key_len)?);
        let mut sender = rig.sender().esp_sender(&config, &key)?;
        let mut receiver = rig
            .receiver
            .esp_receiver(&config, if keys_agree { &key } else { &other })?;
        for number in 0..FRAMES {
            let frame = frame(rig, number)?;
            let mut packet = rig.pool.packet(&frame)?;
            if by_card {
                packet.data_mut()[UDP_CHECKSUM..][..2].fill(0);
                packet.set_tx_offload(TxOffload::new().with(TxFlags::UDP_CHECKSUM));
            }
            sender.protect(&mut packet)?;
            let mut packet = pass(rig, [packet], meanwhile)?;
            match (receiver.open(&mut packet), keys_agree) {
                (Ok(()), true) => ensure!(packet.to_vec() == frame, "frame {number} has changed"),
                (Err(Refusal::Forged), false) => {}
                (Ok(()), false) => bail!("frame {number} passed with the wrong key"),
                (Err(refusal), _) => bail!("frame {number}: {refusal}"),
            }
        }
    }
    Ok(3 * FRAMES)
}

/// A frame with the wrong key goes before each good one, and must not arrive.
fn macsec(rig: &mut Rig, meanwhile: Meanwhile) -> Result<usize> {
    take_decrypted(rig)?;
    for key_len in [16, 32] {
        let (config, key) = (MacsecConfig::new(0xffff, 1), random_key(key_len)?);
        let senders = [
            rig.sender().macsec_sender(&config, &random_key(key_len)?)?,
            rig.sender().macsec_sender(&config, &key)?,
        ];
        let receiver = rig.receiver.macsec_receiver(&config, &key)?;
        for number in 0..FRAMES {
            let frames = [frame(rig, FRAMES)?, frame(rig, number)?];
            let mut packets = [rig.pool.packet(&frames[0])?, rig.pool.packet(&frames[1])?];
            senders
                .iter()
                .zip(&mut packets)
                .try_for_each(|(sender, packet)| sender.protect(packet))?;
            let packet = pass(rig, packets, meanwhile)?;
            ensure!(
                receiver.has_verified(packet.rx_info()),
                "frame {number} came without protection"
            );
            ensure!(
                packet.to_vec() == frames[1],
                "frame {number} has changed, or the wrong key passed"
            );
        }
    }
    Ok(2 * FRAMES)
}

/// Vector 10 of IEEE 1619, by its keys and the start of its ciphertext. Its tweak shows the byte order.
fn xts(rig: &mut Rig, meanwhile: Meanwhile) -> Result<usize> {
    const KEYS: &str = "2718281828459045235360287471352662497757247093699959574966967627\
                        3141592653589793238462643383279502884197169399375105820974944592";
    const START: &str = "1c3b3a102f770386e4836c99e370cf9bea00803f5e482357a4ae12d414a3e63b";
    let (key, mut queue) = (
        rig.receiver.xts_key(&Key::new(&hex::decode(KEYS)?))?,
        rig.receiver.xts_queue(1)?,
    );
    let half = Vec::from_iter(0..=u8::MAX);
    let mut unit = rig.pool.packet(&half)?;
    unit.chain(rig.pool.packet(&half)?);
    for (direction, expected) in [
        (XtsDirection::Encrypt, hex::decode(START)?),
        (XtsDirection::Decrypt, half.repeat(2)),
    ] {
        queue
            .submit(unit, &key, direction, 0xff)
            .map_err(|it| it.1)?;
        unit = wait_for(meanwhile, || queue.take())?
            .map_err(|it| it.1)
            .context("the data unit failed")?;
        ensure!(
            unit.to_vec().starts_with(&expected),
            "the result of {direction:?} is not the standard's"
        );
    }
    Ok(2)
}
