//! AES-XTS through the Rust API.

use pollux_pmd::crypto::XtsDirection::{Decrypt, Encrypt};
use pollux_pmd::crypto::{Key, Refusal, XtsQueue};
use pollux_pmd::{Packet, Pool};
use pollux_sim::Fault;
use pollux_tests::rig::Card;

use super::{CX6, CX7, fresh_key};

pub fn finished(card: &Card, queue: &mut XtsQueue) -> Vec<Result<Vec<u8>, Refusal>> {
    queue.flush();
    card.0.settle();
    Vec::from_iter(
        std::iter::from_fn(|| queue.take()).map(|it| it.map(|it| it.to_vec()).map_err(|it| it.1)),
    )
}

fn scattered(pool: &Pool, bytes: &[u8], parts: usize) -> Packet {
    let parts = bytes
        .chunks(bytes.len().div_ceil(parts))
        .map(|it| pool.packet(it).unwrap());
    let join = |mut all: Packet, part| {
        all.chain(part);
        all
    };
    parts.reduce(join).unwrap()
}

#[test]
fn any_scattering_gives_the_same_and_decrypts_again() {
    for spec in [CX6, CX7] {
        let card = Card::new(spec);
        let (port, mut random) = (card.open().unwrap(), fastrand::Rng::with_seed(1));
        let pool = Pool::builder()
            .buffers(300)
            .data_room(60_000)
            .build()
            .unwrap();
        let (key, mut queue) = (
            port.xts_key(&Key::new(&fresh_key(64))).unwrap(),
            port.xts_queue(8).unwrap(),
        );
        for length in [512, 520, 4048, 4096, 4160]
            .repeat(8)
            .into_iter()
            .chain([1 << 20])
        {
            let (clear, tweak) = (
                Vec::from_iter((0..length).map(|_| random.u8(..))),
                random.u128(..),
            );
            let mut unit = scattered(&pool, &clear, 1);
            let clone = unit.share().unwrap();
            queue.submit(unit, &key, Encrypt, tweak).unwrap();
            queue
                .submit(
                    scattered(&pool, &clear, random.usize(20..=40)),
                    &key,
                    Encrypt,
                    tweak,
                )
                .unwrap();
            let [Ok(one), Ok(other)] = &finished(&card, &mut queue)[..] else {
                panic!("{length}")
            };
            assert!(one == other && *one != clear && clone.to_vec() == clear);
            queue
                .submit(
                    scattered(&pool, one, random.usize(1..9)),
                    &key,
                    Decrypt,
                    tweak,
                )
                .unwrap();
            assert!(finished(&card, &mut queue) == [Ok(clear)]);
        }
    }
}

#[test]
fn every_unit_comes_back_once_whatever_happens() {
    let (card, other) = (Card::new(CX6), Card::new(CX6));
    let (port, pool) = (
        card.open().unwrap(),
        Pool::builder().buffers(256).build().unwrap(),
    );
    let secret = Key::new(&fresh_key(32));
    let (key, mut queue) = (port.xts_key(&secret).unwrap(), port.xts_queue(4).unwrap());
    let submit = |queue: &mut XtsQueue, key, length, parts| {
        queue
            .submit(scattered(&pool, &vec![1; length], parts), key, Encrypt, 0)
            .map_err(|it| it.1)
    };
    let foreign = other.open().unwrap().xts_key(&secret).unwrap();
    assert_eq!(submit(&mut queue, &foreign, 512, 1), Err(Refusal::Failed));
    assert_eq!(submit(&mut queue, &key, 1024, 1), Err(Refusal::Malformed));
    assert_eq!(submit(&mut queue, &key, 4096, 41), Err(Refusal::Malformed));

    let outcomes =
        |queue: &mut XtsQueue| Vec::from_iter(finished(&card, queue).iter().map(Result::is_ok));
    for _ in 0..3 {
        submit(&mut queue, &key, 512, 1).unwrap();
        queue.flush();
        card.0.settle();
        card.cable().fault(Fault::TxFatal);
        let later = [(); 4].map(|()| submit(&mut queue, &key, 512, 2));
        assert_eq!(later, [Ok(()), Ok(()), Ok(()), Err(Refusal::Full)]);
        assert_eq!(outcomes(&mut queue), [true, false, false, false]);
    }

    let mut dropped = port.xts_queue(4).unwrap();
    submit(&mut dropped, &key, 512, 1).unwrap();
    dropped.flush();
    drop(dropped);
    submit(&mut queue, &key, 512, 1).unwrap();
    card.cable().fault(Fault::Removal);
    while !port.is_removed() {
        card.0.step();
    }
    assert_eq!(outcomes(&mut queue), [false]);
    assert_eq!(submit(&mut queue, &key, 512, 1), Err(Refusal::Failed));
}
