//! Writes sent frames in the pcap format.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use byteorder_slice::LittleEndian;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapTsResolution};

use super::error::{Flaw, WireError};
use super::output::Output;
use super::{Backlog, Run};

/// libpcap's own limit, and more than any frame.
const SNAP_LEN: u32 = 262_144;
const RESOLUTION: PcapTsResolution = PcapTsResolution::MicroSecond;
const CHUNK_LEN: usize = 1 << 16;
/// A live reader sees a trickle of frames this soon.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// The start of every capture.
pub(crate) fn capture_header() -> Vec<u8> {
    let header = PcapHeader {
        snaplen: SNAP_LEN,
        ts_resolution: RESOLUTION,
        endianness: pcap_file::Endianness::Little,
        ..PcapHeader::default()
    };
    let mut bytes = Vec::new();
    header
        .write_to(&mut bytes)
        .expect("a vector takes any write");
    bytes
}

/// An existing file keeps its contents until the first frame, or until [`Self::finish`].
pub(crate) struct CaptureWriter {
    output: Output,
    header: Vec<u8>,
    /// Whole records, so that those of several processes can lie between each other.
    records: Vec<u8>,
    last_chunk: Duration,
}

impl CaptureWriter {
    pub fn create(path: &Path, run: &Run) -> Result<Self, WireError> {
        let mut writer = Self {
            output: Output::open(path, run)?,
            header: capture_header(),
            records: Vec::new(),
            last_chunk: Duration::ZERO,
        };
        // Among several processes, a pipe is left to the one that sends.
        if writer.output.old_len() == 0 && !run.is_shared() {
            writer.finish()?;
        }
        Ok(writer)
    }

    pub fn path(&self) -> &Path {
        &self.output.path
    }

    /// What a pipe's reader has yet to take.
    pub fn backlog(&self) -> Option<&Arc<Backlog>> {
        self.output.backlog()
    }

    /// Whether the file still holds the frames of an earlier run.
    pub fn is_old(&self) -> bool {
        self.output.old_len() > 0 && !self.is_empty_capture()
    }

    fn is_empty_capture(&self) -> bool {
        self.output.old_len() == self.header.len() as u64
            && std::fs::read(self.path()).is_ok_and(|bytes| bytes == self.header)
    }

    pub fn write(&mut self, frame: &[u8], since_epoch: Duration) -> Result<(), WireError> {
        let packet = PcapPacket::new(since_epoch, frame.len() as u32, frame)
            .map_err(|error| Flaw::Write(io::Error::other(error)).with(self.path()))?;
        let record = packet.as_raw_packet(RESOLUTION);
        let written = record.write_to::<_, LittleEndian>(&mut self.records);
        written.expect("a vector takes any write");
        if self.records.len() < CHUNK_LEN && since_epoch < self.last_chunk + LONGEST_WAIT {
            return Ok(());
        }
        self.last_chunk = since_epoch;
        self.finish()
    }

    /// Hands the frames written so far to the file.
    pub fn flush(&mut self) -> Result<(), WireError> {
        match self.records.is_empty() {
            true => Ok(()),
            false => self.finish(),
        }
    }

    /// As [`Self::flush`], but if nothing was sent, the file becomes an empty capture.
    pub fn finish(&mut self) -> Result<(), WireError> {
        self.output
            .append(&self.header, std::mem::take(&mut self.records))
    }
}
