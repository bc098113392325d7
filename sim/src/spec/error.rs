//! Why a description is refused.

use super::text::KEYS;

/// Why a [`Spec`](super::Spec) was refused. The message names the key, and what it takes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct SpecError(#[from] Refusal);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Refusal {
    #[error("unknown key `{0}`; the keys are {keys}", keys = KEYS.join(", "))]
    UnknownKey(String),
    #[error("`{0}=` is given twice; keep one")]
    DuplicateKey(&'static str),
    #[error("`{key}={value}` is not valid: expected {expected}")]
    BadValue {
        key: &'static str,
        value: String,
        expected: &'static str,
    },
    #[error("`{0}=` and `{1}=` both claim this port's cable; keep one, or add another port")]
    Conflict(&'static str, &'static str),
    #[error("port {0} has `peer={1}`, but {2}")]
    Peer(usize, usize, &'static str),
    #[error("`{0}=` does nothing without {1}")]
    Needs(&'static str, &'static str),
}
