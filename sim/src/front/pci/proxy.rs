//! QEMU's `x-pci-proxy-dev`, which passes accesses over a socket, and its qtest socket. The proxy
//! cannot deliver MSI-X, so each interrupt is written to its address through qtest.

use std::fs::File;
use std::io::{self, ErrorKind, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use super::config::BAR_BYTES;
use super::device::{Devices, Space};
use super::memory::{GuestMemory, Region};
use super::msix::Message;

/// Card N is `0000:00:1N.0`.
const FIRST_SLOT: usize = 0x10;

/// The kinds of message.
const MEMORY_MAP: u32 = 0;
const REPLY: u64 = 1;
const CONFIG_WRITE: u32 = 2;
const CONFIG_READ: u32 = 3;
const BAR_WRITE: u32 = 4;
const BAR_READ: u32 = 5;
const INTERRUPT_FILES: u32 = 6;

const MOST_REGIONS: usize = 8;
/// The memory map's: each region's address, then each one's length, then each one's offset.
const LONGEST_BODY: usize = 3 * MOST_REGIONS * 8;

pub(super) struct Proxy {
    /// One for each function.
    links: Vec<UnixStream>,
    qtest: UnixStream,
}

impl Proxy {
    /// Adds the devices to QEMU's arguments, and the sockets that it must inherit to `lent`.
    pub fn new(functions: usize, qemu: &mut Command, lent: &mut Vec<OwnedFd>) -> io::Result<Self> {
        let mut connect = |option: &str, value: &str| {
            let (ours, theirs) = UnixStream::pair()?;
            qemu.args([option, &format!("{value},fd={}", theirs.as_raw_fd())]);
            lent.push(theirs.into());
            io::Result::Ok(ours)
        };
        let qtest = connect("-chardev", "socket,id=qtest")?;
        let device = |it| format!("x-pci-proxy-dev,id=card{it},addr={:x}", FIRST_SLOT + it);
        let links = (0..functions).map(|it| connect("-device", &device(it)));
        let links = links.collect::<io::Result<_>>()?;
        qemu.args(["-qtest", "chardev:qtest", "-qtest-log", "none"]);
        Ok(Self { links, qtest })
    }

    /// Waits for at most `patience`, serves what has come, and says whether there was a write.
    /// Fails once QEMU has gone.
    pub fn serve(&self, devices: &mut Devices, patience: Duration) -> io::Result<bool> {
        let sockets = self.links.iter().chain([&self.qtest]);
        let mut watched = Vec::from_iter(sockets.map(|it| PollFd::new(it, PollFlags::IN)));
        let patience = Timespec::try_from(patience).map_err(io::Error::other)?;
        rustix::io::retry_on_intr(|| poll(&mut watched, Some(&patience)))?;
        let mut was_written = false;
        for ready in (0..watched.len()).filter(|&it| !watched[it].revents().is_empty()) {
            match self.links.get(ready) {
                Some(link) => was_written |= serve_one(link, devices, ready)?,
                None => _ = (&self.qtest).read(&mut [0; 4096])?,
            }
        }
        Ok(was_written)
    }

    /// QEMU does not answer while a processor waits for a card, so the answer is not awaited.
    pub fn interrupt(&self, Message { address, data }: Message) -> io::Result<()> {
        (&self.qtest).write_all(format!("writel {address:#x} {data:#x}\n").as_bytes())
    }
}

/// A message's kind, the length of its body, and the files that came with it.
fn receive_header(link: &UnixStream) -> io::Result<(u32, usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_REGIONS))];
    let (mut header, mut control) = ([0; 16], RecvAncillaryBuffer::new(&mut space));
    let flags = RecvFlags::WAITALL | RecvFlags::CMSG_CLOEXEC;
    let receive = || {
        recvmsg(
            link,
            &mut [IoSliceMut::new(&mut header)],
            &mut control,
            flags,
        )
    };
    if rustix::io::retry_on_intr(receive)?.bytes < 16 {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    let mut files = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            files.extend(received);
        }
    }
    let header = u128::from_le_bytes(header);
    Ok((header as u32, (header >> 64) as usize, files))
}

fn serve_one(mut link: &UnixStream, devices: &mut Devices, function: usize) -> io::Result<bool> {
    let (kind, length, files) = receive_header(link)?;
    let mut body = [0; LONGEST_BODY];
    link.read_exact(body.get_mut(..length).ok_or(ErrorKind::InvalidData)?)?;
    let word = |at: usize| u64::from_le_bytes(body.as_chunks().0[at]);
    let mut reply = |value: [u8; 8]| {
        link.write_all([REPLY.to_le_bytes(), 8_u64.to_le_bytes(), value].as_flattened())
    };
    let (space, offset, value, width) = match kind {
        CONFIG_READ | CONFIG_WRITE => {
            (Space::Config, word(0) & 0xffff_ffff, word(0) >> 32, word(1))
        }
        BAR_READ | BAR_WRITE => (Space::Bar, word(0) % BAR_BYTES, word(1), word(2)),
        MEMORY_MAP => {
            let region = |(at, file): (usize, OwnedFd)| Region {
                address: word(at) as usize,
                length: word(MOST_REGIONS + at) as usize,
                offset: word(2 * MOST_REGIONS + at) as i64,
                file: File::from(file),
            };
            let regions = files.into_iter().enumerate().map(region).collect();
            devices.card.interrupts.bus = GuestMemory::map(regions)?;
            return Ok(false);
        }
        INTERRUPT_FILES => return Ok(false),
        // A reset. It comes only at the start, since a guest that reboots is ended.
        _ => return reply([0; 8]).map(|()| false),
    };
    let (offset, width, mut read) = (offset as usize, (width as u32).min(8) as usize, [0; 8]);
    if let CONFIG_READ | BAR_READ = kind {
        devices.read(function, space, offset, &mut read[..width]);
        return reply(read).map(|()| false);
    }
    // As on PCI, the processor goes on while a write takes effect.
    reply(read)?;
    devices.write(function, space, offset, &value.to_le_bytes()[..width]);
    Ok(true)
}
