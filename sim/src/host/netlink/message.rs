//! Reading and writing netlink messages.

use zerocopy::{FromBytes, Immutable, IntoBytes};

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Header {
    pub length: u32,
    pub kind: u16,
    pub flags: u16,
    pub sequence: u32,
    pub port: u32,
}

const HEADER: usize = size_of::<Header>();

/// One message from the program.
pub(super) struct Request<'a> {
    pub header: Header,
    /// The whole message, with its header.
    pub bytes: &'a [u8],
}

impl<'a> Request<'a> {
    /// The well-formed messages at the start of a datagram.
    pub(super) fn split(mut datagram: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let (header, _) = Header::read_from_prefix(datagram).ok()?;
            let bytes = datagram
                .get(..header.length as usize)
                .filter(|all| all.len() >= HEADER)?;
            datagram = datagram
                .get(bytes.len().next_multiple_of(4)..)
                .unwrap_or_default();
            Some(Self { header, bytes })
        })
    }

    pub(super) fn has(&self, flags: libc::c_int) -> bool {
        self.header.flags & flags as u16 != 0
    }

    /// The family's fixed part, and the attributes after it.
    pub(super) fn body<T: FromBytes>(&self) -> Option<(T, Attributes<'a>)> {
        let (fixed, rest) = T::read_from_prefix(&self.bytes[HEADER..]).ok()?;
        Some((fixed, Attributes(rest)))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Attributes<'a>(&'a [u8]);

impl<'a> Iterator for Attributes<'a> {
    type Item = (u16, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        let ([length, kind], _) = <[u16; 2]>::read_from_prefix(self.0).ok()?;
        let value = self.0.get(4..length.into())?;
        self.0 = self
            .0
            .get(usize::from(length).next_multiple_of(4)..)
            .unwrap_or_default();
        Some((kind & libc::NLA_TYPE_MASK as u16, value))
    }
}

impl<'a> Attributes<'a> {
    pub(super) fn bytes(mut self, kind: u16) -> Option<&'a [u8]> {
        self.find(|(found, _)| *found == kind)
            .map(|(_, value)| value)
    }

    pub(super) fn value<T: FromBytes>(self, kind: u16) -> Option<T> {
        T::read_from_bytes(self.bytes(kind)?).ok()
    }

    pub(super) fn text(self, kind: u16) -> Option<&'a [u8]> {
        self.bytes(kind)?.split(|&byte| byte == 0).next()
    }
}

/// One message to the program.
pub(super) struct Reply {
    kind: u16,
    body: Vec<u8>,
}

impl Reply {
    pub(super) fn new(kind: u16, fixed: impl IntoBytes + Immutable) -> Self {
        Self {
            kind,
            body: fixed.as_bytes().to_vec(),
        }
    }

    pub(super) fn with(self, kind: u16, value: impl IntoBytes + Immutable) -> Self {
        self.with_bytes(kind, value.as_bytes())
    }

    pub(super) fn with_text(self, kind: u16, text: &str) -> Self {
        self.with_bytes(kind, &[text.as_bytes(), &[0]].concat())
    }

    /// Adds an attribute that has the kind and the attributes of `inner`.
    pub(super) fn with_nested(self, inner: Self) -> Self {
        self.with_bytes(inner.kind, &inner.body)
    }

    fn with_bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.body.extend([4 + value.len() as u16, kind].as_bytes());
        self.body.extend(value);
        self.body.resize(self.body.len().next_multiple_of(4), 0);
        self
    }

    /// The message, with the flags, sequence number and port of `header`.
    pub(super) fn encode(&self, header: Header) -> Vec<u8> {
        let length = (HEADER + self.body.len()) as u32;
        [
            Header {
                length,
                kind: self.kind,
                ..header
            }
            .as_bytes(),
            &self.body,
        ]
        .concat()
    }
}

/// What the simulated kernel makes of a request.
pub(super) enum Answer {
    /// It concerns nothing simulated.
    Pass,
    /// Success, with a reply or without.
    Done(Option<Reply>),
    Dump(Vec<Reply>),
    /// The start of a dump that the real kernel continues.
    DumpAndPass(Vec<Reply>),
}
