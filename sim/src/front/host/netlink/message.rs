//! Netlink messages, on top of `netlink-packet-core`.

use netlink_packet_core::{
    DefaultNla, Emitable, NetlinkBuffer, NetlinkHeader, NlasIterator, Parseable,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// One message from the program.
pub(super) struct Request<'a> {
    pub header: NetlinkHeader,
    /// The whole message, with its header.
    pub bytes: &'a [u8],
}

impl<'a> Request<'a> {
    /// The well-formed messages at the start of a datagram.
    pub fn split(mut datagram: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let header = NetlinkHeader::parse(&NetlinkBuffer::new_checked(datagram).ok()?).ok()?;
            let bytes = &datagram[..header.length as usize];
            datagram = &datagram[bytes.len().next_multiple_of(4).min(datagram.len())..];
            Some(Self { header, bytes })
        })
    }

    pub fn has(&self, flags: u16) -> bool {
        self.header.flags & flags != 0
    }

    pub fn payload(&self) -> &'a [u8] {
        NetlinkBuffer::new(self.bytes).payload()
    }

    /// An attribute that follows `fixed` bytes. As in the kernel, a flaw in a later one is no matter.
    pub fn bytes(&self, fixed: usize, kind: u16) -> Option<Vec<u8>> {
        let mut attributes = NlasIterator::new(self.payload().get(fixed..)?).map_while(Result::ok);
        Some(attributes.find(|it| it.kind() == kind)?.value().to_vec())
    }

    pub fn value<T: FromBytes>(&self, fixed: usize, kind: u16) -> Option<T> {
        T::read_from_bytes(&self.bytes(fixed, kind)?).ok()
    }

    pub fn text(&self, fixed: usize, kind: u16) -> Option<Vec<u8>> {
        Some(
            self.bytes(fixed, kind)?
                .split(|&byte| byte == 0)
                .next()?
                .to_vec(),
        )
    }
}

pub(super) fn emit(item: &impl Emitable) -> Vec<u8> {
    let mut bytes = vec![0; item.buffer_len()];
    item.emit(&mut bytes);
    bytes
}

pub(super) fn attribute(kind: u16, value: impl IntoBytes + Immutable) -> DefaultNla {
    DefaultNla::new(kind, value.as_bytes().to_vec())
}

/// One message to the program: its type and its payload.
pub(super) struct Reply(pub u16, pub Vec<u8>);

impl Reply {
    /// The message, with the sequence number and port of `header`.
    pub fn encode(&self, mut header: NetlinkHeader, flags: u16) -> Vec<u8> {
        header.length = (header.buffer_len() + self.1.len()) as u32;
        (header.message_type, header.flags) = (self.0, flags);
        [&emit(&header)[..], &self.1].concat()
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
