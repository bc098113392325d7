//! A hint to the compiler.

/// Marks the branch that calls it as rare, so that registers go to the other.
#[cold]
#[inline(always)]
pub(crate) fn rare() {}
