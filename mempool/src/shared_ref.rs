//! A counted reference to a value that need not be on the heap.

use std::any::Any;
use std::fmt;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;

/// Like an `Arc`, but the value may lie in memory that other processes map too.
pub struct SharedRef<T> {
    value: NonNull<T>,
    _owner: Arc<dyn Any + Send + Sync>,
}

// SAFETY: it only ever gives a `&T`.
unsafe impl<T: Sync> Send for SharedRef<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for SharedRef<T> {}

impl<T> SharedRef<T> {
    /// # Safety
    /// The value is valid, and only shared, whenever this or a clone is dereferenced.
    pub unsafe fn from_parts(value: NonNull<T>, owner: Arc<dyn Any + Send + Sync>) -> Self {
        Self {
            value,
            _owner: owner,
        }
    }

    /// The value's address.
    #[inline(always)]
    pub fn as_ptr(&self) -> NonNull<T> {
        self.value
    }
}

impl<T: Send + Sync + 'static> From<T> for SharedRef<T> {
    fn from(value: T) -> Self {
        let owner = Arc::new(value);
        // SAFETY: the `Arc` keeps the value, and gives it to nobody else.
        unsafe { Self::from_parts(NonNull::from(&*owner), owner) }
    }
}

impl<T: Default + Send + Sync + 'static> Default for SharedRef<T> {
    fn default() -> Self {
        T::default().into()
    }
}

impl<T> Clone for SharedRef<T> {
    fn clone(&self) -> Self {
        Self {
            value: self.value,
            _owner: self._owner.clone(),
        }
    }
}

impl<T> Deref for SharedRef<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: `from_parts` was promised that.
        unsafe { self.value.as_ref() }
    }
}

impl<T: fmt::Debug> fmt::Debug for SharedRef<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}
