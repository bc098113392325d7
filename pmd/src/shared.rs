//! Objects that are shared by a key, and last only while they have a user.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, Weak};

use pollux_ethdev::Result;

pub(crate) fn find_or_make<K: Hash + Eq, T: ?Sized>(
    known: &mut HashMap<K, Weak<T>, impl BuildHasher>,
    key: K,
    make: impl FnOnce() -> Result<Arc<T>>,
) -> Result<Arc<T>> {
    if let Some(found) = known.get(&key).and_then(Weak::upgrade) {
        return Ok(found);
    }
    let made = make()?;
    // Forgetting the dead only when the map is full keeps each call's cost constant.
    if known.len() == known.capacity() {
        known.retain(|_, other| other.strong_count() > 0);
        known.reserve(known.len());
    }
    known.insert(key, Arc::downgrade(&made));
    Ok(made)
}
