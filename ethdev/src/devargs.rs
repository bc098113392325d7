//! The `key=value` list that follows a device's name.

use std::str::FromStr;

use crate::{Error, Result};

const MAX_LENGTH: usize = 4096;

/// Arguments for a driver, in the order given. A key without a value has the value `1`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Arguments(Vec<(String, String)>);

impl Arguments {
    /// Each key, in lower case, with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

impl FromStr for Arguments {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > MAX_LENGTH {
            return Err(Error::invalid(format!(
                "device arguments are limited to {MAX_LENGTH} bytes"
            )));
        }
        // As in DPDK, a comma inside brackets belongs to the value.
        let mut depth = 0_u32;
        let separates = |c| {
            match c {
                '[' => depth += 1,
                ']' => depth = depth.saturating_sub(1),
                _ => {}
            }
            c == ',' && depth == 0
        };
        let mut pairs: Vec<(String, String)> = Vec::new();
        for item in text
            .split(separates)
            .map(str::trim)
            .filter(|item| !item.is_empty())
        {
            let (key, value) = item.split_once('=').unwrap_or((item, "1"));
            let (key, value) = (key.trim().to_ascii_lowercase(), value.trim());
            if key.is_empty() || value.is_empty() {
                return Err(Error::invalid(format!(
                    "the device argument '{item}' should read key=value"
                )));
            }
            if pairs.iter().any(|(earlier, _)| *earlier == key) {
                return Err(Error::invalid(format!(
                    "the device argument {key} is given twice; keep one"
                )));
            }
            pairs.push((key, value.to_owned()));
        }
        Ok(Self(pairs))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spaces_case_flags_and_lists_are_understood() {
        let arguments: Arguments = " A = 2,,flag, list=[1,2],".parse().unwrap();
        let pairs: Vec<_> = arguments.iter().collect();
        assert_eq!(pairs, [("a", "2"), ("flag", "1"), ("list", "[1,2]")]);
    }

    #[test]
    fn malformed_lists_are_refused_with_their_cause() {
        let long = "a".repeat(5000);
        for (text, cause) in [
            ("a=", "key=value"),
            ("=1", "key=value"),
            ("a=1,A=2", "twice"),
            (&long, "4096"),
        ] {
            let error = text.parse::<Arguments>().unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
