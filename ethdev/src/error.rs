//! The one error type of ports and queues.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::{error, fmt, io};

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
///
/// If the system or a pool refused, that refusal is its [`source`](error::Error::source). The
/// message includes it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    errno: i32,
    syndrome: Option<u32>,
    message: String,
    source: Option<Source>,
}

/// Nothing changes it, so a panic cannot leave it half changed.
#[derive(Debug)]
struct Source(AssertUnwindSafe<Arc<dyn error::Error + Send + Sync>>);

impl Clone for Source {
    fn clone(&self) -> Self {
        Self(AssertUnwindSafe(self.0.clone()))
    }
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_string() == other.0.to_string()
    }
}

impl Eq for Source {}

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The system's error number, or the nearest one. It is positive.
    pub fn errno(&self) -> i32 {
        self.errno
    }

    /// The card's own code for the failure, if it gave one: the syndrome of an error completion.
    pub fn syndrome(&self) -> Option<u32> {
        self.syndrome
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
            syndrome: None,
            message: message.into(),
            source: None,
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
        let copy = match cause.raw_os_error() {
            Some(code) => io::Error::from_raw_os_error(code),
            None => io::Error::new(cause.kind(), cause.to_string()),
        };
        let error = Self::new(kind, format!("{action}: {cause}")).caused_by(copy);
        Self { errno, ..error }
    }

    fn caused_by(mut self, source: impl error::Error + Send + Sync + 'static) -> Self {
        self.source = Some(Source(AssertUnwindSafe(Arc::new(source))));
        self
    }

    /// Adds the card's own code for the failure.
    #[must_use]
    pub fn with_syndrome(mut self, syndrome: u32) -> Self {
        self.syndrome = Some(syndrome);
        self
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

impl error::Error for Error {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        Some(&**self.source.as_ref()?.0)
    }
}

/// It keeps the message, and holds the whole error for `downcast`.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind {
            ErrorKind::InvalidInput => io::ErrorKind::InvalidInput,
            ErrorKind::Unsupported => io::ErrorKind::Unsupported,
            ErrorKind::NotFound => io::ErrorKind::NotFound,
            ErrorKind::PermissionDenied => io::ErrorKind::PermissionDenied,
            ErrorKind::WrongState => io::ErrorKind::ResourceBusy,
            ErrorKind::Exhausted => io::ErrorKind::OutOfMemory,
            ErrorKind::Removed => io::ErrorKind::NotConnected,
            ErrorKind::System => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

impl From<pollux_mempool::Error> for Error {
    fn from(error: pollux_mempool::Error) -> Self {
        use pollux_mempool::Error::{Exhausted, NoMemory};
        let kind = match error {
            Exhausted | NoMemory { .. } => ErrorKind::Exhausted,
            _ => ErrorKind::InvalidInput,
        };
        Self::new(kind, error.to_string()).caused_by(error)
    }
}

pub(crate) fn check_range<T: PartialOrd + fmt::Display>(
    setting: &str,
    value: T,
    least: T,
    most: T,
) -> Result<()> {
    if least <= value && value <= most {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{setting} is {value}; choose from {least} to {most}"
    )))
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    #[test]
    fn the_source_and_the_syndrome_outlast_more_words_and_a_clone() {
        let refusal = io::Error::from_raw_os_error(libc::EPERM);
        let plain = Error::system("cannot", &refusal);
        let error = plain
            .clone()
            .with_syndrome(4)
            .about("port")
            .with_remedy("ask");
        let copy = std::panic::catch_unwind(|| error.clone()).unwrap();
        let source = copy.source().unwrap().downcast_ref::<io::Error>().unwrap();
        assert_eq!(source.raw_os_error(), Some(libc::EPERM));
        assert_eq!((copy.syndrome(), plain.syndrome()), (Some(4), None));
        assert_eq!(plain, Error::system("cannot", &refusal));

        let empty = Error::from(pollux_mempool::Error::Exhausted);
        assert!(empty.source().unwrap().is::<pollux_mempool::Error>());
        assert!(Error::invalid("no").source().is_none());
    }

    #[test]
    fn an_io_error_keeps_the_kind_the_words_and_the_original() {
        let error = Error::unsupported("no such offload");
        let io = io::Error::from(error.clone());
        assert_eq!(io.kind(), io::ErrorKind::Unsupported);
        assert_eq!(io.to_string(), "no such offload");
        assert_eq!(io.downcast::<Error>().unwrap(), error);
    }
}
