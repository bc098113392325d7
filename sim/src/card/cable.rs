//! The far end of a port's cable: where frames come from, and where they go.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Duration;

use super::frames::{Frames, Kept};
use crate::Traffic;
use crate::wire::{
    CaptureReader, CaptureStream, CaptureWriter, Generator, Tap, Verifier, WireError,
};

/// What a frame will wait for, rather than be lost.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    None,
    /// For a buffer, as on a link with flow control.
    Buffers,
    /// For the link, the driver and a queue's recovery too.
    Everything,
}

#[derive(Default)]
pub(crate) enum Source {
    #[default]
    None,
    Capture(Box<CaptureReader>),
    /// A capture in a pipe.
    Stream(Box<CaptureStream>),
    /// A capture that has been read to its end.
    Finished,
    Generator(Box<Generator>),
    Tap(Tap),
}

impl Source {
    pub fn generator(traffic: Traffic, flows: u32, mac: [u8; 6]) -> Self {
        Self::Generator(Box::new(Generator::new(traffic, flows, mac)))
    }

    pub fn is_unfinished_capture(&self) -> bool {
        matches!(self, Self::Capture(_) | Self::Stream(_))
    }

    pub fn patience(&self) -> Patience {
        match self.is_unfinished_capture() {
            true => Patience::Everything,
            false => Patience::Buffers,
        }
    }

    /// Whether it is a capture that will give no more, once [`Self::peek`] has given nothing.
    pub fn has_ended(&self) -> bool {
        match self {
            Self::Stream(stream) => stream.ended,
            source => matches!(source, Self::Capture(_)),
        }
    }

    #[inline(always)]
    pub fn peek(&mut self) -> Result<Option<&[u8]>, WireError> {
        match self {
            Self::Generator(generator) => Ok(Some(generator.peek())),
            Self::Capture(reader) => reader.peek(),
            Self::Stream(stream) => stream.peek(),
            Self::Tap(tap) => tap.peek(),
            Self::None | Self::Finished => Ok(None),
        }
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        match self {
            Self::Generator(generator) => generator.advance(),
            Self::Capture(reader) => reader.advance(),
            Self::Stream(stream) => stream.advance(),
            Self::Tap(tap) => tap.advance(),
            Self::None | Self::Finished => {}
        }
    }
}

/// When `rx=` and `gen=` flow.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Start {
    #[default]
    Held,
    /// Once the port has a ready queue, and has had steering rules, unchanged, for this long.
    After(Duration),
    Released,
}

#[derive(Default)]
pub(crate) struct Cable {
    pub source: Source,
    /// The `release=` file, until it has been seen.
    pub awaited_file: Option<PathBuf>,
    /// Frames that arrive in this step or the next, whatever becomes of them.
    pub arrivals: Frames,
    /// The same, from the card's own loopback.
    pub looped: Frames,
    /// The transport domain that sent each of those.
    pub looped_from: Vec<u32>,
    pub fed: VecDeque<Vec<u8>>,
    pub capture: Option<CaptureWriter>,
    pub peer: Option<usize>,
    /// Frames on their way to the peer.
    pub outbound: Frames,
    pub verifier: Option<Verifier>,
    pub sent: Kept,
}
