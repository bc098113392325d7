//! The values that keys take, and their text.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use super::error::{SpecError, bad_value};
use super::problem::Problem;
use crate::card::caps::Model;
use crate::named::Named;
use crate::wire::Traffic;

pub(super) const MODELS: &str = "cx4, cx4lx, cx5, cx6dx or cx7";

impl FromStr for Model {
    type Err = SpecError;

    fn from_str(name: &str) -> Result<Self, SpecError> {
        Self::named(name).ok_or_else(|| bad_value("model", name, MODELS))
    }
}

/// A size, which may end in K, M or G.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bytes(pub u64);

/// A count of frames, where the highest is `never`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Moment(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Nanoseconds(pub Duration);

/// Given in parts per million, and kept in parts per billion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Drift {
    pub ppb: i64,
}

impl Drift {
    pub(super) fn of(ppm: f64) -> Self {
        // What is not a number must be out of range, and would otherwise become 0.
        let ppb = (ppm.min(f64::INFINITY) * 1000.0).round() as i64;
        Self { ppb }
    }
}

pub(super) trait Value: Sized {
    fn parse(text: &str) -> Option<Self>;
    /// Text that parses back.
    fn show(&self) -> String;
}

macro_rules! values {
    ($($($type:ty),+: |$text:ident| $parse:expr, |$it:ident| $show:expr;)*) => {$($(
        impl Value for $type {
            fn parse($text: &str) -> Option<Self> {
                $parse
            }

            fn show(&self) -> String {
                let $it = self;
                $show.to_string()
            }
        }
    )+)*};
}

values! {
    u8, u16, u32, u64, usize, String, Model: |text| text.parse().ok(), |it| it;
    bool: |text| matches!(text, "0" | "1").then_some(text == "1"), |it| u8::from(*it);
    PathBuf: |text| Some(text.into()), |it| it.display();
    Duration: |text| Self::try_from_secs_f64(text.parse().ok()?).ok(), |it| it.as_secs_f64();
    Nanoseconds: |text| Some(Self(Duration::from_nanos(text.parse().ok()?))), |it| it.0.as_nanos();
    Drift: |text| text.parse().ok().map(Self::of), |it| it.ppb as f64 / 1000.0;
    Bytes: |text| bytes(text).map(Self), |it| it.0;
    Traffic: |text| word_or(text, "imix", Self::Imix, Self::Fixed), |it| it;
    Moment: |text| word_or(text, "never", Self(u64::MAX), Self),
        |it| if it.0 == u64::MAX { "never".into() } else { it.0.to_string() };
    Vec<Problem>: |text| text.split('+').map(|name| Problem::named(name.trim())).collect(),
        |it| it.iter().map(|problem| problem.key()).collect::<Vec<_>>().join("+");
}

impl<T: Value> Value for Option<T> {
    fn parse(text: &str) -> Option<Self> {
        T::parse(text).map(Some)
    }

    fn show(&self) -> String {
        self.as_ref().map(T::show).unwrap_or_default()
    }
}

fn word_or<T, N: FromStr>(text: &str, word: &str, meaning: T, number: fn(N) -> T) -> Option<T> {
    let is_word = text.eq_ignore_ascii_case(word);
    is_word.then_some(meaning).or(text.parse().ok().map(number))
}

fn bytes(text: &str) -> Option<u64> {
    let shift = match text.bytes().last()?.to_ascii_uppercase() {
        b'K' => 10,
        b'M' => 20,
        b'G' => 30,
        _ => return text.parse().ok(),
    };
    let number: u64 = text[..text.len() - 1].parse().ok()?;
    number.checked_mul(1 << shift)
}
