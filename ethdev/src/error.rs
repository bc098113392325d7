//! The one error type of ports and queues.

use std::{fmt, io};

/// The result of a call on a port or a queue.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting or an argument is wrong.
    InvalidInput,
    /// The card, or this driver, cannot do that.
    Unsupported,
    /// There is no such device, queue or rule.
    NotFound,
    /// The process lacks a privilege.
    PermissionDenied,
    /// The call does not fit the state of the port or the queue.
    WrongState,
    /// Memory, or a table of the card, is full.
    Exhausted,
    /// The card has been removed. Drop its port and queues.
    Removed,
    /// The system or the card failed in some other way.
    System,
}

/// A failure, with a message that names its cause and, where there is one, the remedy.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    errno: i32,
    message: String,
}

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The system's error number, or the nearest one. It is positive.
    pub fn errno(&self) -> i32 {
        self.errno
    }
}

/// For drivers.
#[doc(hidden)]
impl Error {
    /// An error with the errno that is usual for its kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let errno = match kind {
            ErrorKind::InvalidInput => libc::EINVAL,
            ErrorKind::Unsupported => libc::EOPNOTSUPP,
            ErrorKind::NotFound | ErrorKind::Removed => libc::ENODEV,
            ErrorKind::PermissionDenied => libc::EPERM,
            ErrorKind::WrongState => libc::EBUSY,
            ErrorKind::Exhausted => libc::ENOMEM,
            ErrorKind::System => libc::EIO,
        };
        Self {
            kind,
            errno,
            message: message.into(),
        }
    }

    /// The system refused `action`.
    pub fn system(action: impl fmt::Display, cause: &io::Error) -> Self {
        let errno = cause.raw_os_error().filter(|&n| n > 0).unwrap_or(libc::EIO);
        let kind = match errno {
            libc::EINVAL | libc::ERANGE => ErrorKind::InvalidInput,
            libc::EOPNOTSUPP | libc::ENOSYS | libc::EPROTONOSUPPORT => ErrorKind::Unsupported,
            libc::ENOENT | libc::ENODEV => ErrorKind::NotFound,
            libc::EPERM | libc::EACCES => ErrorKind::PermissionDenied,
            libc::ENOMEM | libc::ENOSPC => ErrorKind::Exhausted,
            _ => ErrorKind::System,
        };
        Self {
            kind,
            errno,
            message: format!("{action}: {cause}"),
        }
    }

    /// Short for an error of kind [`ErrorKind::InvalidInput`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// Short for an error of kind [`ErrorKind::Unsupported`].
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// The error of every call on a card that has gone.
    pub fn removed(port: impl fmt::Display) -> Self {
        let message =
            format!("{port} has been removed; close the port, and open it when it is back");
        Self::new(ErrorKind::Removed, message)
    }

    /// Says what the user can do about it.
    #[must_use]
    pub fn with_remedy(mut self, remedy: impl fmt::Display) -> Self {
        self.message = format!("{}; {remedy}", self.message);
        self
    }

    /// Says what the error is about, such as a port's name.
    #[must_use]
    pub fn about(mut self, subject: impl fmt::Display) -> Self {
        self.message = format!("{subject}: {}", self.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<pollux_mempool::Error> for Error {
    fn from(error: pollux_mempool::Error) -> Self {
        use pollux_mempool::Error::{Exhausted, NoMemory};
        let kind = match error {
            Exhausted | NoMemory { .. } => ErrorKind::Exhausted,
            _ => ErrorKind::InvalidInput,
        };
        Self::new(kind, error.to_string())
    }
}
