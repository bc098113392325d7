//! The keys, and the engines that steering hands frames to.

pub(crate) mod esp;
pub(crate) mod macsec;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use aes_gcm::{AeadInOut, Aes128Gcm, Aes256Gcm, KeyInit};

/// The only length of ICV that the card has.
pub(crate) const ICV_LEN: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Ipsec,
    Xts,
    Macsec,
}

/// A data encryption key. For XTS it is two keys in a row.
pub(crate) struct Dek {
    pub purpose: Purpose,
    pub pd: u32,
    pub key: Vec<u8>,
    /// What a BSF must repeat to use it.
    pub tag: Option<[u8; 8]>,
}

pub(crate) enum Gcm {
    Aes128(Box<Aes128Gcm>),
    Aes256(Box<Aes256Gcm>),
}

impl Gcm {
    pub fn new(key: &[u8]) -> Option<Self> {
        let short = Aes128Gcm::new_from_slice(key).map(|it| Self::Aes128(it.into()));
        let long = || Aes256Gcm::new_from_slice(key).map(|it| Self::Aes256(it.into()));
        short.or_else(|_| long()).ok()
    }

    fn seal(&self, nonce: [u8; 12], aad: &[u8], text: &mut [u8]) -> Option<[u8; ICV_LEN]> {
        let sealed = match self {
            Self::Aes128(it) => it.encrypt_inout_detached(&nonce.into(), aad, text.into()),
            Self::Aes256(it) => it.encrypt_inout_detached(&nonce.into(), aad, text.into()),
        };
        sealed.ok().map(Into::into)
    }

    /// Leaves `text` as it is unless the ICV is right.
    fn open(&self, nonce: [u8; 12], aad: &[u8], text: &mut [u8], icv: [u8; ICV_LEN]) -> bool {
        let (nonce, icv) = (&nonce.into(), &icv.into());
        let opened = match self {
            Self::Aes128(it) => it.decrypt_inout_detached(nonce, aad, text.into(), icv),
            Self::Aes256(it) => it.decrypt_inout_detached(nonce, aad, text.into(), icv),
        };
        opened.is_ok()
    }
}

/// An association, which firmware and the entries that name it have in common.
pub(crate) struct Shared<T>(Arc<Mutex<T>>);

impl<T> Shared<T> {
    pub fn new(association: T) -> Self {
        Self(Arc::new(Mutex::new(association)))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for Shared<T> {}

impl<T> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("association")
    }
}
