//! Random changes to a burst and its packets, against plain vectors.

use fastrand::Rng;
use pollux_mempool::{Burst, Packet, Pool, TxOffload};

const BUFFERS: usize = 200;

/// A packet's bytes, and the tag that it asks for.
type Expected = (Vec<u8>, u16);

fn noise(random: &mut Rng, longest: usize) -> Vec<u8> {
    (0..random.usize(..=longest))
        .map(|_| random.u8(..))
        .collect()
}

/// Makes one change to both. One that the packet refuses must change nothing.
fn change(packet: &mut Packet, (bytes, tag): &mut Expected, pool: &Pool, random: &mut Rng) {
    let (more, count) = (noise(random, 150), random.usize(..150));
    match random.u8(..7) {
        0 => {
            if let Ok(front) = packet.prepend(more.len()) {
                front.copy_from_slice(&more);
                bytes.splice(..0, more);
            }
        }
        1 => {
            if let Ok(back) = packet.append(more.len()) {
                back.copy_from_slice(&more);
                bytes.extend(more);
            }
        }
        2 if packet.extend_from_slice(&more).is_ok() => bytes.extend(more),
        3 if packet.trim_front(count).is_ok() => _ = bytes.drain(..count),
        4 => {
            packet.truncate(count);
            bytes.truncate(count);
        }
        5 => {
            if let Ok(tail) = pool.packet(&more) {
                packet.chain(tail);
                bytes.extend(more);
            }
        }
        6 => {
            *tag = random.u16(..2);
            let tagged = TxOffload::new().vlan(1);
            packet.set_tx_offload([TxOffload::new(), tagged][usize::from(*tag)]);
        }
        _ => {}
    }
}

fn contents(packet: &Packet) -> Expected {
    (packet.to_vec(), packet.tx_offload().vlan_tci)
}

fn step(burst: &mut Burst, model: &mut Vec<Expected>, pool: &Pool, random: &mut Rng) {
    match random.u8(..12) {
        0..3 => {
            let bytes = noise(random, 140);
            if pool.packet(&bytes).is_ok_and(|it| burst.push(it).is_ok()) {
                model.push((bytes, 0));
            }
        }
        3 => {
            if burst.fill(pool, random.usize(..80)).is_ok() {
                let new = burst.frames().skip(model.len());
                model.extend(new.map(|frame| (frame.to_vec(), 0)));
            }
        }
        4 => assert_eq!(burst.pop().as_ref().map(contents), model.pop()),
        5 => {
            let keep: Vec<_> = model.iter().map(|_| random.bool()).collect();
            let (mut first, mut second) = (keep.iter(), keep.iter());
            burst.retain(|_, _| *first.next().unwrap());
            model.retain(|_| *second.next().unwrap());
        }
        6 => {
            let count = random.usize(..=model.len());
            let taken = burst.drain().take(count).map(|it| contents(&it));
            assert!(taken.eq(model.drain(..).take(count)));
        }
        _ if model.is_empty() => {}
        _ => {
            let row = random.usize(..model.len());
            burst.edit(row, |packet| {
                change(packet, &mut model[row], pool, random);
                assert_eq!(contents(packet), model[row]);
            });
        }
    }
}

#[test]
fn a_burst_of_two_pools_behaves_as_a_vector_of_vectors() {
    let pool = |(room, headroom, cache)| {
        let builder = Pool::builder().buffers(BUFFERS).cache(cache);
        builder.data_room(room).headroom(headroom).build().unwrap()
    };
    let pools = [(128, 128, 16), (64, 3, 1)].map(pool);
    for seed in 0..500 {
        let (mut random, mut model) = (Rng::with_seed(seed), Vec::new());
        let mut burst = Burst::new(random.usize(..20));
        for _ in 0..200 {
            // Mostly one pool, as a burst takes short cuts while its packets are alike.
            let pool = &pools[usize::from(random.u8(..8) == 0)];
            step(&mut burst, &mut model, pool, &mut random);
            let lengths = model.iter().map(|it| it.0.len() as u32);
            assert!(lengths.eq(burst.lengths().iter().copied()), "seed {seed}");
            let mut pairs = burst.frames().zip(&model);
            assert!(
                pairs.all(|(first, it)| it.0.starts_with(first)),
                "seed {seed}"
            );
        }
        drop(burst);
        assert_eq!(
            pools.each_ref().map(Pool::available),
            [BUFFERS; 2],
            "seed {seed}"
        );
    }
}
