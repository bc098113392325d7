//! Runs a fuzz target from inside a unit test, where it can reach private code.
//!
//! `scripts/fuzz` builds the tests with coverage counters and `--cfg fuzzing`, and libFuzzer then
//! chooses the inputs. In any other build a target gets a few seeded ones.

#[cfg(fuzzing)]
mod guided;

pub use arbitrary::{Result, Unstructured};

/// Makes its choices from the input, and panics on a fault. An error only discards the input.
pub type Target = fn(&mut Unstructured) -> Result<()>;

/// The longest input.
const MAX_LEN: usize = 1024;

/// Runs `target` under libFuzzer, or else on `cases` inputs that are the same in every run.
pub fn run(cases: u32, target: Target) {
    #[cfg(fuzzing)]
    guided::run(target);
    let (mut random, mut bytes) = (fastrand::Rng::with_seed(1), [0; MAX_LEN]);
    let completed = (0..cases).filter(|_| {
        random.fill(&mut bytes);
        target(&mut Unstructured::new(&bytes)).is_ok()
    });
    assert!(
        completed.count() > cases as usize / 2,
        "most inputs were discarded"
    );
}

/// Up to `most` items.
pub fn list<T>(
    input: &mut Unstructured,
    most: usize,
    item: impl Fn(&mut Unstructured) -> Result<T>,
) -> Result<Vec<T>> {
    let count = input.int_in_range(0..=most)?;
    (0..count).map(|_| item(input)).collect()
}

/// Up to `most` characters of any kind.
pub fn text(input: &mut Unstructured, most: usize) -> Result<String> {
    let character = |input: &mut Unstructured| match input.ratio(7, 8)? {
        true => Ok(char::from(input.int_in_range(0..=127u8)?)),
        false => input.arbitrary(),
    };
    Ok(list(input, most, character)?.into_iter().collect())
}
