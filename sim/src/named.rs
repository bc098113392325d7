//! Enums whose variants have names in text.

/// Declares an enum, and beside each variant its name.
macro_rules! named_enum {
    ($(#[$meta:meta])* $enum:ident { $($(#[$doc:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$meta])*
        #[non_exhaustive]
        pub enum $enum {
            $($(#[$doc])* #[doc = concat!("(`", $name, "`)")] $variant,)*
        }

        impl $crate::named::Named for $enum {
            const VARIANTS: &[Self] = &[$(Self::$variant),*];
            const NAMES: &[&str] = &[$($name),*];

            fn key(self) -> &'static str {
                Self::NAMES[self as usize]
            }
        }
    };
}
pub(crate) use named_enum;

pub(crate) trait Named: Copy + 'static {
    const VARIANTS: &[Self];
    const NAMES: &[&str];

    fn key(self) -> &'static str;

    /// Letter case does not matter.
    fn named(name: &str) -> Option<Self> {
        let mut all = Self::VARIANTS.iter().copied();
        all.find(|it| it.key().eq_ignore_ascii_case(name))
    }
}
