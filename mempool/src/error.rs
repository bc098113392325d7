use std::io;

/// Why a pool could not be made, or a packet could not be changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is outside its limits.
    #[error("{setting} is {value}; choose from {min} to {max}")]
    #[non_exhaustive]
    OutOfRange {
        /// What was set.
        setting: &'static str,
        /// The value given.
        value: usize,
        /// The least that works.
        min: usize,
        /// The most that works.
        max: usize,
    },
    /// The system gave no memory.
    #[error("cannot map {bytes} bytes of packet memory: {cause}; use fewer or smaller buffers")]
    #[non_exhaustive]
    NoMemory {
        /// The size asked for.
        bytes: usize,
        /// The system's answer.
        cause: io::Error,
    },
    /// Every buffer is in use.
    #[error("the pool is empty; drop or send some packets, or give the pool more buffers")]
    Exhausted,
    /// A segment lacks the room or the bytes for a change.
    #[error("{wanted} bytes are needed, but the packet's {place} has {available}")]
    #[non_exhaustive]
    NoRoom {
        /// The part of the packet that is too small.
        place: &'static str,
        /// The bytes needed.
        wanted: usize,
        /// The bytes there.
        available: usize,
    },
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::OutOfRange { .. } | Error::NoRoom { .. } => io::ErrorKind::InvalidInput,
            Error::NoMemory { .. } | Error::Exhausted => io::ErrorKind::OutOfMemory,
        };
        Self::new(kind, error)
    }
}

impl Error {
    pub(crate) fn check_range(
        setting: &'static str,
        value: usize,
        min: usize,
        max: usize,
    ) -> Result<(), Self> {
        if (min..=max).contains(&value) {
            Ok(())
        } else {
            Err(Self::OutOfRange {
                setting,
                value,
                min,
                max,
            })
        }
    }

    #[inline(always)]
    pub(crate) fn check_room(
        place: &'static str,
        wanted: usize,
        available: usize,
    ) -> Result<(), Self> {
        if wanted <= available {
            Ok(())
        } else {
            Err(Self::NoRoom {
                place,
                wanted,
                available,
            })
        }
    }
}
