//! Why a description is refused.

/// Why a [`Spec`](crate::Spec) was refused. The message names the key, and what it takes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SpecError(pub(super) String);

pub(super) fn bad_value(key: &str, value: &str, expected: &str) -> SpecError {
    SpecError(format!("`{key}={value}` is not valid: expected {expected}"))
}

impl From<SpecError> for crate::Error {
    fn from(error: SpecError) -> Self {
        Self(std::sync::Arc::new(error))
    }
}
