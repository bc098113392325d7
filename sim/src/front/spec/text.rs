//! A [`Spec`] as text: `key=value` items between commas, where `\,` is a comma within a value.

use std::fmt::{self, Display};
use std::mem;
use std::str::FromStr;

use super::error::SpecError;
use super::keys::{KEYS, Spec};

fn split_items(text: &str) -> Vec<String> {
    let (mut items, mut item) = (Vec::new(), String::new());
    let mut chars = text.chars().peekable();
    while let Some(char) = chars.next() {
        match char {
            ',' => items.push(mem::take(&mut item)),
            '\\' => item.push(chars.next_if(|it| [',', '\\'].contains(it)).unwrap_or(char)),
            _ => item.push(char),
        }
    }
    items.push(item);
    items.retain(|item| !item.trim().is_empty());
    items
}

impl FromStr for Spec {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        let (mut spec, mut seen) = (Self::default(), Vec::new());
        for item in split_items(text) {
            let (name, value) = item.split_once('=').unwrap_or((&item, ""));
            let name = name.trim();
            let Some(key) = KEYS.iter().find(|key| key.eq_ignore_ascii_case(name)) else {
                let keys = KEYS.join(", ");
                return Err(SpecError(format!(
                    "unknown key `{name}`; the keys are {keys}"
                )));
            };
            if seen.contains(&key) {
                return Err(SpecError(format!("`{key}=` is given twice; keep one")));
            }
            seen.push(key);
            spec.set(key, value.trim())?;
        }
        spec.validate()?;
        Ok(spec)
    }
}

/// Writes the keys that differ from their defaults, in a form that parses back.
impl Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escaped = |value: String| value.replace('\\', "\\\\").replace(',', "\\,");
        let item = |(key, value)| format!("{key}={}", escaped(value));
        f.write_str(&self.given().map(item).collect::<Vec<_>>().join(","))
    }
}
