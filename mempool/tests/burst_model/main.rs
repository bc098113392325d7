//! Random work on bursts, their packets and clones of those, against plain vectors.

mod card;
mod packets;

use card::Card;
use fastrand::Rng;
use packets::{Bench, Model, scramble};
use pollux_mempool::{Burst, Pool};

/// Few enough to run out now and then.
const BUFFERS: usize = 70;

/// Works on the first burst, and moves packets to the others.
fn step(bursts: &mut [Burst], models: &mut [Vec<Model>], card: &mut Card, bench: &mut Bench) {
    let (burst, others) = bursts.split_first_mut().unwrap();
    let (model, their_models) = models.split_first_mut().unwrap();
    let mut rows = 0..;
    match bench.random.u8(..24) {
        0..3 => {
            if let Some((packet, expected)) = bench.packet() {
                assert_eq!(burst.push(packet).is_ok(), model.len() < burst.capacity());
                model.push(expected);
                model.truncate(burst.capacity());
            }
        }
        3..6 => Card::receive(burst, model, bench),
        6 => {
            if burst.fill(bench.pool(), bench.random.usize(..80)).is_ok() {
                model.extend(burst.frames().skip(model.len()).map(Model::new));
            }
        }
        7 => {
            let template = bench.noise(130);
            _ = burst.fill_from(bench.pool(), &template, |packet| {
                model.push(Model::new(&template));
                bench.change(packet, model.last_mut().unwrap());
            });
        }
        8 => {
            if let Some(packet) = burst.pop() {
                bench.hold(packet, model.pop().unwrap());
            }
        }
        9 => {
            let mut before = std::mem::take(model).into_iter();
            burst.retain(|first, rx| {
                let (mut expected, keep) = (before.next().unwrap(), bench.random.bool());
                assert_eq!(rx, expected.rx);
                scramble(first, &mut expected.bytes);
                model.extend(keep.then_some(expected));
                keep
            });
        }
        10 => {
            let mut before = std::mem::take(model).into_iter();
            burst.retain_packets(|packet| {
                let (mut expected, keep) = (before.next().unwrap(), bench.random.bool());
                bench.change(packet, &mut expected);
                model.extend(keep.then_some(expected));
                keep
            });
        }
        11 => {
            let count = bench
                .random
                .usize(..=model.len().min(others[0].capacity() - others[0].len()));
            others[0].extend(burst.drain().take(count));
            their_models[0].extend(model.drain(..).take(count));
        }
        12 => {
            let capacities = [others[0].capacity(), others[1].capacity()];
            let (mut before, mut expected_overflow) = (model.drain(..), 0);
            let overflow = burst.sort_into(others, |packet| {
                let mut expected = before.next().unwrap();
                bench.change(packet, &mut expected);
                let index = Some(bench.random.usize(..3)).filter(|&index| index < 2)?;
                match their_models[index].len() < capacities[index] {
                    true => their_models[index].push(expected),
                    false => expected_overflow += 1,
                }
                Some(index)
            });
            assert_eq!(overflow, expected_overflow);
        }
        13 | 14 => {
            let count = burst.share_into(&mut others[0]);
            let is_short = || bench.pools.iter().any(|pool| pool.available() < 20);
            assert!(count == burst.len() || others[0].is_full() || is_short());
            their_models[0].extend_from_slice(&model[..count]);
        }
        15 => {
            // All at once, so that two that overlapped would show.
            let frames: Vec<_> = burst.frames_mut().collect();
            for (first, expected) in frames.into_iter().zip(model) {
                scramble(first, &mut expected.bytes);
            }
        }
        16 => burst.edit_each(|packet| bench.change(packet, &mut model[rows.next().unwrap()])),
        17 | 18 => card.send(burst, model, bench.random.usize(..=burst.len())),
        19 => card.complete(bench.random.usize(..4)),
        _ if model.is_empty() => {}
        _ => {
            let row = bench.random.usize(..model.len());
            burst.edit(row, |packet| bench.change(packet, &mut model[row]));
        }
    }
}

fn check(burst: &mut Burst, model: &[Model]) {
    let lengths = model.iter().map(|it| it.bytes.len() as u32);
    assert!(lengths.eq(burst.lengths().iter().copied()));
    assert!(burst.rx_infos().eq(model.iter().map(|it| it.rx)));
    assert!(
        burst
            .frames()
            .zip(model)
            .all(|(first, it)| it.bytes.starts_with(first))
    );
    for (row, expected) in model.iter().enumerate() {
        assert_eq!(burst.edit(row, |packet| Model::of(packet)), *expected);
    }
}

#[test]
fn bursts_of_two_pools_behave_as_vectors_of_vectors() {
    let pool = |(room, headroom, cache)| {
        let builder = Pool::builder().buffers(BUFFERS).cache(cache);
        builder.data_room(room).headroom(headroom).build().unwrap()
    };
    let pools = [(128, 128, 16), (64, 3, 1)].map(pool);
    for seed in 0..1000 {
        println!("seed {seed}");
        let mut bench = Bench {
            random: Rng::with_seed(seed),
            pools: &pools,
            held: Vec::new(),
        };
        let mut bursts = [(); 3].map(|()| Burst::new(bench.random.usize(..16)));
        let (mut models, mut card) = ([const { Vec::new() }; 3], Card::default());
        for _ in 0..200 {
            let other = bench.random.usize(..3);
            bursts.swap(0, other);
            models.swap(0, other);
            step(&mut bursts, &mut models, &mut card, &mut bench);
            for (burst, model) in bursts.iter_mut().zip(&models) {
                check(burst, model);
            }
            for (packet, expected) in &bench.held {
                assert_eq!(Model::of(packet), *expected);
            }
        }
        drop((bursts, bench));
        card.complete(0);
        assert_eq!(pools.each_ref().map(Pool::available), [BUFFERS; 2]);
    }
}
