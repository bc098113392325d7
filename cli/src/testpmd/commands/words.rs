//! The words of a command, read one at a time. A failed reading says what could have stood there,
//! which serves both error messages and completion.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow};

/// What a command needed at some word.
#[derive(Debug)]
pub struct Expected {
    pub choices: Vec<String>,
    pub found: Option<String>,
}

impl fmt::Display for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let one_of = if self.choices.len() > 1 {
            "one of "
        } else {
            ""
        };
        write!(
            f,
            "Bad arguments: expected {one_of}{}",
            self.choices.join(", ")
        )?;
        match &self.found {
            Some(word) => write!(f, ", not `{word:.60}`"),
            None => write!(f, " next"),
        }
    }
}

impl std::error::Error for Expected {}

pub const END: &str = "<end of line>";

pub struct Words<'a> {
    rest: &'a [&'a str],
    /// The keywords that were looked for at this word, in vain.
    tried: Vec<String>,
}

impl<'a> Words<'a> {
    pub fn new(rest: &'a [&'a str]) -> Self {
        let tried = Vec::new();
        Self { rest, tried }
    }

    /// An error that names all that was tried here.
    pub fn refusal(&mut self) -> anyhow::Error {
        anyhow!(Expected {
            choices: std::mem::take(&mut self.tried),
            found: self.rest.first().map(|&word| word.into()),
        })
    }

    /// Takes the next word if `read` makes something of it.
    pub fn accept_with<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&'a str) -> Option<T>,
    ) -> Option<T> {
        let value = self.rest.first().and_then(|word| read(word));
        if value.is_some() {
            self.rest = &self.rest[1..];
            self.tried.clear();
        } else {
            self.tried.push(name.into());
        }
        value
    }

    pub fn read<T>(&mut self, name: &str, read: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        self.accept_with(name, read).ok_or_else(|| self.refusal())
    }

    pub fn accept(&mut self, keyword: &str) -> bool {
        let is_it = |word: &str| word.eq_ignore_ascii_case(keyword).then_some(());
        self.accept_with(keyword, is_it).is_some()
    }

    pub fn require(&mut self, keyword: &str) -> Result<()> {
        self.choose([(keyword, ())])
    }

    pub fn choose<'k, T>(&mut self, choices: impl IntoIterator<Item = (&'k str, T)>) -> Result<T> {
        let chosen = choices.into_iter().find(|choice| self.accept(choice.0));
        chosen.map(|choice| choice.1).ok_or_else(|| self.refusal())
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn end(&mut self) -> Result<()> {
        self.tried.push(END.into());
        self.is_empty().then_some(()).ok_or_else(|| self.refusal())
    }

    pub fn word(&mut self) -> Result<&'a str> {
        self.read("<word>", Some)
    }

    /// Takes the next word, and says whether it is `keyword`.
    pub fn is(&mut self, keyword: &str) -> Result<bool> {
        Ok(self.word()?.eq_ignore_ascii_case(keyword))
    }

    pub fn number<T: Number>(&mut self) -> Result<T> {
        self.read(&format!("<number up to {}>", T::MAX), number)
    }

    pub fn parse<T: FromStr<Err: Into<anyhow::Error>>>(&mut self) -> Result<T> {
        let value = self.word()?.parse().map_err(Into::into);
        value.context("Bad arguments")
    }
}

pub trait Number: TryFrom<u64> {
    const MAX: u64;
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            const MAX: u64 = <$type>::MAX as u64;
        }
    )*};
}

numbers!(u8, u16, u32, u64);

/// Reads decimal, or hexadecimal after `0x`.
pub fn number<T: Number>(word: &str) -> Option<T> {
    let value = match word.strip_prefix("0x").or(word.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => word.parse(),
    };
    value.ok()?.try_into().ok()
}

/// Reads pairs of hexadecimal digits.
pub fn bytes(word: &str) -> Option<Vec<u8>> {
    let bytes = hex::decode(word.trim_start_matches("0x")).ok();
    bytes.filter(|bytes| !bytes.is_empty())
}
