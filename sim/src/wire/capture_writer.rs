//! Writes sent frames to a pcap file.

use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::time::Duration;

use pcap_file::pcap::{PcapHeader, PcapPacket, PcapTsResolution, PcapWriter};

use super::error::{Problem, WireError};

/// libpcap's own limit, and more than any frame.
const SNAP_LEN: u32 = 262_144;
const BUFFER_LEN: usize = 1 << 18;

/// An existing file keeps its contents until the first frame, or until [`Self::finish`].
pub(crate) struct CaptureWriter {
    path: PathBuf,
    file: File,
    pcap: Option<PcapWriter<BufWriter<File>>>,
}

impl CaptureWriter {
    pub fn create(path: &Path) -> Result<Self, WireError> {
        let file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .open(path);
        let file = file.map_err(|error| Problem::Write(error).with(path))?;
        let is_empty = file.metadata().is_ok_and(|metadata| metadata.len() == 0);
        let mut writer = Self {
            path: path.to_owned(),
            file,
            pcap: None,
        };
        if is_empty {
            writer.finish()?;
        }
        Ok(writer)
    }

    pub fn write(&mut self, frame: &[u8], since_epoch: Duration) -> Result<(), WireError> {
        self.attempt(|pcap| {
            pcap.write_packet(&PcapPacket::new(since_epoch, frame.len() as u32, frame)?)?;
            Ok(())
        })
    }

    /// Hands the frames written so far to the file.
    pub fn flush(&mut self) -> Result<(), WireError> {
        if self.pcap.is_some() {
            self.finish()
        } else {
            Ok(())
        }
    }

    /// Ends a run that went well: if nothing was sent, the file becomes an empty capture.
    pub fn finish(&mut self) -> Result<(), WireError> {
        self.attempt(|pcap| Ok(pcap.flush()?))
    }

    fn attempt(
        &mut self,
        action: impl FnOnce(&mut PcapWriter<BufWriter<File>>) -> Result<(), Failure>,
    ) -> Result<(), WireError> {
        self.started().and_then(action).map_err(|failure| {
            let cause = failure
                .source()
                .map_or_else(|| failure.to_string(), ToString::to_string);
            Problem::Write(io::Error::other(cause)).with(&self.path)
        })
    }

    fn started(&mut self) -> Result<&mut PcapWriter<BufWriter<File>>, Failure> {
        let pcap = match self.pcap.take() {
            Some(pcap) => pcap,
            None => {
                if self.file.metadata()?.is_file() {
                    self.file.set_len(0)?;
                }
                let header = PcapHeader {
                    snaplen: SNAP_LEN,
                    ts_resolution: PcapTsResolution::MicroSecond,
                    endianness: pcap_file::Endianness::Little,
                    ..PcapHeader::default()
                };
                let file = BufWriter::with_capacity(BUFFER_LEN, self.file.try_clone()?);
                PcapWriter::with_header(file, header)?
            }
        };
        Ok(self.pcap.insert(pcap))
    }
}

type Failure = Box<dyn std::error::Error>;
