//! Streams Ethernet frames out of a pcap or pcapng file, plain or gzip.

use std::error::Error;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;
use pcap_file::DataLink;
use pcap_file::pcap::PcapReader;

use super::error::{Flaw, WireError};
use super::names::is_stream;
use super::pcapng::PcapNg;
use crate::frame::MTU_RANGE;
use crate::frame::{ETHERNET_LEN, longest_frame};

/// Holds the largest record; libpcap writes none over 256 KiB.
const BUFFER_LEN: usize = 1 << 20;

type Stream = Box<dyn Read + Send>;

enum Format {
    Pcap {
        reader: PcapReader<Stream>,
        fcs_len: usize,
    },
    PcapNg(PcapNg<Stream>),
}

pub(crate) struct CaptureReader {
    path: PathBuf,
    mtu: u16,
    format: Format,
    frame: Vec<u8>,
    frames_read: u64,
    holding: bool,
    ended: bool,
}

impl CaptureReader {
    pub fn open(path: &Path, mtu: u16) -> Result<Self, WireError> {
        let file = File::open(path).map_err(|error| Flaw::Read(error).with(path))?;
        Self::new(Box::new(file), path, mtu)
    }

    pub(super) fn new(stream: Stream, path: &Path, mtu: u16) -> Result<Self, WireError> {
        let format = Format::open(stream).map_err(|problem| problem.with(path))?;
        let (path, frame) = (path.to_owned(), Vec::new());
        Ok(Self {
            path,
            mtu,
            format,
            frame,
            frames_read: 0,
            holding: false,
            ended: false,
        })
    }

    /// The next frame, which stays until [`Self::advance`]. An error ends the capture.
    pub fn peek(&mut self) -> Result<Option<&[u8]>, WireError> {
        if !self.holding && !self.ended {
            self.ended = true;
            self.holding = self
                .read_checked()
                .map_err(|problem| problem.with(&self.path))?;
            self.ended = !self.holding;
        }
        Ok(self.holding.then_some(&self.frame))
    }

    pub fn advance(&mut self) {
        self.holding = false;
    }

    fn read_checked(&mut self) -> Result<bool, Flaw> {
        if !self.format.read(&mut self.frame, self.frames_read)? {
            return Ok(false);
        }
        self.frames_read += 1;
        let (number, length, mtu) = (self.frames_read, self.frame.len(), self.mtu);
        if length < ETHERNET_LEN {
            return Err(Flaw::Runt { number, length });
        }
        if length > longest_frame(mtu) {
            return Err(Flaw::OverMtu {
                number,
                length,
                mtu,
                remedy: self.mtu_remedy(),
            });
        }
        Ok(true)
    }

    /// Reads a file on to its end, so that the advice suits every frame.
    fn mtu_remedy(&mut self) -> String {
        let mut longest = self.frame.len();
        let has_end = !is_stream(&self.path);
        while has_end && let Ok(true) = self.format.read(&mut self.frame, 0) {
            longest = longest.max(self.frame.len());
        }
        if longest <= longest_frame(*MTU_RANGE.end()) {
            let mtu = (longest - ETHERNET_LEN).min((*MTU_RANGE.end()).into());
            format!("add `mtu={mtu}` to every port that carries it")
        } else {
            format!("no port takes {longest} bytes, so capture again with GRO and TSO off")
        }
    }
}

impl Format {
    fn open(stream: Stream) -> Result<Self, Flaw> {
        let (mut magic, mut stream) = sniff(stream)?;
        if magic.starts_with(&[0x1f, 0x8b]) {
            (magic, stream) = sniff(Box::new(MultiGzDecoder::new(stream)))?;
        }
        match magic[..] {
            [] => Err(Flaw::Empty),
            [0x0a, 0x0d, 0x0d, 0x0a] => Ok(Self::PcapNg(PcapNg::new(stream))),
            [0xa1, 0xb2, 0xc3, 0xd4]
            | [0xd4, 0xc3, 0xb2, 0xa1]
            | [0xa1, 0xb2, 0x3c, 0x4d]
            | [0x4d, 0x3c, 0xb2, 0xa1] => {
                let reader = PcapReader::with_capacity(stream, BUFFER_LEN)
                    .map_err(|error| explain(&error, 0))?;
                // The top of the link type can say how many 16-bit words of FCS were kept.
                let link = u32::from(reader.header().datalink);
                let fcs_len = if link & 1 << 26 == 0 {
                    0
                } else {
                    (link >> 28) as usize * 2
                };
                require_ethernet(DataLink::from(link & 0xffff))?;
                Ok(Self::Pcap { reader, fcs_len })
            }
            _ => Err(Flaw::NotACapture),
        }
    }

    /// Reads the next frame into `frame`, without any FCS, and says whether there was one.
    fn read(&mut self, frame: &mut Vec<u8>, frames: u64) -> Result<bool, Flaw> {
        let mut take = |data: &[u8], original: u32, fcs_len: usize| {
            if data.len() < original as usize {
                return Err(Flaw::Clipped {
                    number: frames + 1,
                    original,
                    kept: data.len(),
                });
            }
            frame.clear();
            frame.extend_from_slice(&data[..data.len().saturating_sub(fcs_len)]);
            Ok(true)
        };
        match self {
            Self::Pcap { reader, fcs_len } => {
                let Some(record) = reader.next_raw_packet() else {
                    return Ok(false);
                };
                let record = record.map_err(|error| explain(&error, frames))?;
                take(&record.data, record.orig_len, *fcs_len)
            }
            Self::PcapNg(reader) => {
                let packet = reader.next_packet();
                let Some(packet) = packet.map_err(|error| explain(&error, frames))? else {
                    return Ok(false);
                };
                require_ethernet(packet.link)?;
                take(packet.data, packet.original_len, packet.fcs_len)
            }
        }
    }
}

/// Returns the first four bytes, and a stream that still begins with them.
fn sniff(mut stream: Stream) -> Result<(Vec<u8>, Stream), Flaw> {
    let mut magic = Vec::new();
    stream
        .by_ref()
        .take(4)
        .read_to_end(&mut magic)
        .map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => Flaw::CutOff(0),
            _ => Flaw::Read(error),
        })?;
    Ok((magic.clone(), Box::new(Cursor::new(magic).chain(stream))))
}

fn require_ethernet(link: DataLink) -> Result<(), Flaw> {
    let name = match (link, u32::from(link)) {
        (DataLink::ETHERNET, _) => return Ok(()),
        (_, 113) => "LINUX_SLL, a Linux cooked capture".to_owned(),
        (_, 276) => "LINUX_SLL2, a Linux cooked capture".to_owned(),
        (DataLink::Unknown(_), _) => "unknown".to_owned(),
        _ => format!("{link:?}"),
    };
    Err(Flaw::LinkType {
        name,
        number: link.into(),
    })
}

fn explain(mut error: &(dyn Error + 'static), frames: u64) -> Flaw {
    while let Some(source) = error.source() {
        error = source;
    }
    match error.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(io::ErrorKind::UnexpectedEof) => Flaw::CutOff(frames),
        _ => Flaw::Damaged {
            frames,
            cause: error.to_string(),
        },
    }
}
