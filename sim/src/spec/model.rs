//! The generations of card that can be simulated.

use std::fmt;
use std::str::FromStr;

use super::{SpecError, text};

/// A generation of ConnectX.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Model {
    /// ConnectX-4.
    Cx4,
    /// ConnectX-4 Lx.
    Cx4Lx,
    /// ConnectX-5.
    #[default]
    Cx5,
    /// ConnectX-6 Dx.
    Cx6Dx,
}

impl Model {
    /// Every model, oldest first.
    pub const ALL: &[Self] = &[Self::Cx4, Self::Cx4Lx, Self::Cx5, Self::Cx6Dx];

    fn key(self) -> &'static str {
        match self {
            Self::Cx4 => "cx4",
            Self::Cx4Lx => "cx4lx",
            Self::Cx5 => "cx5",
            Self::Cx6Dx => "cx6dx",
        }
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.key())
    }
}

impl FromStr for Model {
    type Err = SpecError;

    fn from_str(name: &str) -> Result<Self, SpecError> {
        let known = Self::ALL
            .iter()
            .find(|model| model.key().eq_ignore_ascii_case(name));
        known.copied().ok_or_else(|| text::bad_value("model", name))
    }
}
