//! Why a capture or a TAP interface cannot serve as a cable.

use std::io;
use std::path::{Path, PathBuf};

/// A capture file or TAP interface that cannot be used. The message names the cause.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", name.display())]
pub(crate) struct WireError {
    name: PathBuf,
    problem: Flaw,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Flaw {
    #[error("cannot read the capture: {0}")]
    Read(io::Error),
    #[error("cannot write: {0}")]
    Write(io::Error),
    #[error(
        "a capture is not text, and this is a terminal; pipe it into `tshark -r -`, or name a file"
    )]
    Terminal,
    #[error("another `rx=` reads this stream, and each would get only parts; save it to a file")]
    SharedStream,
    #[error("the file is empty, so it is not a capture")]
    Empty,
    #[error("not a pcap or pcapng capture, plain or gzip; `editcap` converts other formats")]
    NotACapture,
    #[error(
        "the link type is {name} ({number}), not Ethernet; capture on one Ethernet interface, \
         as `tcpdump -i eth0` does"
    )]
    LinkType { name: String, number: u32 },
    #[error("the file is cut off after {0} whole frames; `editcap IN OUT` keeps those")]
    CutOff(u64),
    #[error("the file is damaged after {frames} whole frames: {cause}")]
    Damaged { frames: u64, cause: String },
    #[error(
        "frame {number} was clipped from {original} to {kept} bytes by the capture's snap \
         length; capture again with `tcpdump -s 0`"
    )]
    Clipped {
        number: u64,
        original: u32,
        kept: usize,
    },
    #[error("frame {number} has {length} bytes, too few for an Ethernet header")]
    Runt { number: u64, length: usize },
    #[error("frame {number} has {length} bytes, over the port's MTU of {mtu}; {remedy}")]
    OverMtu {
        number: u64,
        length: usize,
        mtu: u16,
        remedy: String,
    },
    #[error("it is the same file as {0}, and writing would overwrite it; choose another name")]
    SameFile(&'static str),
    #[error(
        "it exists, and `rx=` is a stream that cannot be checked before this file is replaced; \
         remove it or choose another name"
    )]
    ReplacedOnTrust,
    #[error(
        "cannot open this TAP interface: {0}; `tap=` needs /dev/net/tun, and either \
         CAP_NET_ADMIN or an unused interface made with `ip tuntap add NAME mode tap user $USER`"
    )]
    TapOpen(io::Error),
    #[error("the TAP interface failed, as it does once deleted: {0}")]
    Tap(io::Error),
}

impl Flaw {
    pub(crate) fn with(self, name: impl AsRef<Path>) -> WireError {
        WireError {
            name: name.as_ref().to_owned(),
            problem: self,
        }
    }
}
