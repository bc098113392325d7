//! What passes between the host and the guest's process 1: a kind, a length and that many bytes.

use std::io::{self, ErrorKind, Read, Write};

/// The virtio ports. Standard input has its own, so that a command that reads none of it still
/// gets its signals.
pub const CONTROL_PORT: &str = "pollux.control";
pub const INPUT_PORT: &str = "pollux.input";

/// How much of a stream goes in one message.
pub const CHUNK: usize = 32 << 10;

macro_rules! kinds {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind { $($(#[$doc])* $name,)* }
        const KINDS: &[Kind] = &[$(Kind::$name,)*];
    };
}

kinds! {
    // The parts of a job.
    Argument,
    Variable,
    Value,
    Directory,
    Share,
    Mtu,
    /// The last of them.
    Streams,
    // To the guest.
    /// An empty one is the end of the input.
    Input,
    Signal,
    /// Rows and columns.
    Window,
    /// The output of this kind has lost its reader.
    Closed,
    // From the guest.
    /// Process 1 waits for its job.
    Booted,
    Started,
    Stdout,
    Stderr,
    Exited,
    Failed,
}

impl Kind {
    pub fn from_byte(byte: u8) -> Option<Self> {
        KINDS.get(usize::from(byte)).copied()
    }
}

/// Writes once, so that a short message is never mixed with another thread's.
pub fn send(mut port: impl Write, kind: Kind, body: &[u8]) -> io::Result<()> {
    port.write_all(&[&[kind as u8][..], &(body.len() as u32).to_be_bytes(), body].concat())
}

pub fn receive(mut port: impl Read) -> io::Result<(Kind, Vec<u8>)> {
    let mut head = [0; 5];
    port.read_exact(&mut head)?;
    let [kind, length @ ..] = head;
    let kind = Kind::from_byte(kind).ok_or(ErrorKind::InvalidData)?;
    let mut body = vec![0; u32::from_be_bytes(length) as usize];
    port.read_exact(&mut body)?;
    Ok((kind, body))
}
