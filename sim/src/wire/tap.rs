//! A TAP interface as the far end of the cable.

use std::io;

use tun_rs::{DeviceBuilder, Layer, SyncDevice};

use super::error::{Flaw, WireError};

/// Holds a frame of the largest MTU that a TAP interface can have.
const BUFFER_LEN: usize = 1 << 16;

pub(crate) struct Tap {
    name: String,
    device: SyncDevice,
    buffer: Box<[u8]>,
    held: Option<usize>,
}

impl Tap {
    /// Makes the interface and brings it up, or attaches to an existing one as it is.
    pub fn open(name: &str, mtu: u16) -> Result<Self, WireError> {
        let builder = DeviceBuilder::new().name(name).layer(Layer::L2);
        let builder = if nix::net::if_::if_nametoindex(name).is_ok() {
            builder.inherit_enable_state()
        } else {
            builder.mtu(mtu)
        };
        let device = builder
            .build_sync()
            .and_then(|device| device.set_nonblocking(true).map(|()| device))
            .map_err(|error| Flaw::TapOpen(error).with(name))?;
        Ok(Self {
            name: name.to_owned(),
            device,
            buffer: vec![0; BUFFER_LEN].into(),
            held: None,
        })
    }

    /// The next frame that the kernel has sent, which stays until [`Self::advance`].
    pub fn peek(&mut self) -> Result<Option<&[u8]>, WireError> {
        if self.held.is_none() {
            match self.device.recv(&mut self.buffer) {
                Ok(length) => self.held = Some(length.min(BUFFER_LEN)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(Flaw::Tap(error).with(&self.name)),
            }
        }
        Ok(self.held.map(|length| &self.buffer[..length]))
    }

    pub fn advance(&mut self) {
        self.held = None;
    }

    /// Says whether the far end took the frame. While its interface is down it takes none.
    pub fn send(&self, frame: &[u8]) -> bool {
        self.device.send(frame).is_ok()
    }
}
