//! Random configuration, traffic, starvation, restarts and faults, against a reference model.
//!
//! `POLLUX_SEEDS=FIRST..END` chooses other seeds than the first sixty.

mod actions;
mod books;
pub mod choices;

use std::ops::Range;
use std::panic::catch_unwind;

use fastrand::Rng;
use pollux_tests::alone::{alone, resources};

use actions::World;

const STEPS: usize = 300;

pub fn seeds() -> Range<u64> {
    let parse = |text: String| {
        let (first, end) = text.split_once("..")?;
        Some(first.parse().ok()?..end.parse().ok()?).filter(|seeds| !seeds.is_empty())
    };
    let text = std::env::var("POLLUX_SEEDS").unwrap_or("0..60".into());
    parse(text).expect("POLLUX_SEEDS should read like 0..10000")
}

fn play(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let setup = choices::setup(seed, &mut random);
    setup.run(|rig| {
        let mut world = World::new(rig, &setup, random);
        for _ in 0..STEPS {
            world.act();
            world.audit();
        }
        world.finish();
    });
}

#[test]
fn random_histories_agree_with_the_model() {
    alone(|| {
        let mut before = None;
        for seed in seeds() {
            let repeat = format!("repeat it with POLLUX_SEEDS={seed}..{}", seed + 1);
            assert!(catch_unwind(|| play(seed)).is_ok(), "{repeat}");
            let now = resources();
            assert_eq!(*before.get_or_insert(now), now, "a leak; {repeat}");
        }
    });
}
