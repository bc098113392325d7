//! The one error of a running or starting simulator.

use std::io;
use std::sync::Arc;

use crate::wire::WireError;

/// Why a simulator could not start, or could not carry its frames: an invalid description, a
/// capture or TAP interface that cannot be used, or a failed system call. The message names it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) Arc<dyn std::error::Error + Send + Sync>);

impl From<WireError> for Error {
    fn from(error: WireError) -> Self {
        Self(Arc::new(error))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let message = format!("cannot set up the simulator: {error}");
        Self(Arc::new(io::Error::new(error.kind(), message)))
    }
}
