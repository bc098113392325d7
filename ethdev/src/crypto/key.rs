//! Secret keys, and the record of those that have been sent with.

use std::collections::BTreeSet;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::{LazyLock, Mutex, PoisonError};

use zeroize::Zeroizing;

use crate::{Error, Result};

/// A secret. It is wiped when dropped, and its `Debug` output gives only its length.
#[derive(Clone)]
pub struct Key(Zeroizing<Box<[u8]>>);

impl Key {
    /// Copies the bytes, which stay the caller's to wipe. AES-GCM takes 16 or 32. AES-XTS takes 32 or
    /// 64: the key for the data, and then that for the tweak.
    pub fn new(bytes: &[u8]) -> Self {
        Self(Zeroizing::new(bytes.into()))
    }

    /// For the driver.
    #[doc(hidden)]
    pub fn expose(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn check_length(&self, cipher: &str, [short, long]: [usize; 2]) -> Result<()> {
        match self.0.len() {
            length if length == short || length == long => Ok(()),
            length => Err(Error::invalid(format!(
                "the key has {length} bytes; {cipher} takes {short} or {long}"
            ))),
        }
    }

    /// Runs `make`, unless this process has sent with the key and this start of the nonce before. With GCM,
    /// a number that is used twice gives the key's protection away.
    pub(crate) fn spend<T>(&self, nonce: &[u8], make: impl FnOnce() -> Result<T>) -> Result<T> {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        static SPENT: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

        let fingerprint = HASHER.hash_one((self.expose(), nonce));
        let mut spent = SPENT.lock().unwrap_or_else(PoisonError::into_inner);
        if spent.contains(&fingerprint) {
            return Err(Error::invalid(
                "another association has sent with this key, and the numbers would repeat; negotiate a new key",
            ));
        }
        make().inspect(|_| _ = spent.insert(fingerprint))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({} bytes)", self.0.len())
    }
}
