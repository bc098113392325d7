//! Finds the packets in a pcapng file.
//!
//! `pcap-file` refuses a whole file for one flaw in a comment or another option, where Wireshark
//! reads on. So this looks only at what a frame depends on.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};

use pcap_file::DataLink;

const SECTION_HEADER: u32 = 0x0a0d_0d0a;
const INTERFACE: u32 = 1;
const OBSOLETE_PACKET: u32 = 2;
const SIMPLE_PACKET: u32 = 3;
const ENHANCED_PACKET: u32 = 6;
const BYTE_ORDER_MAGIC: u32 = 0x1a2b_3c4d;
const END_OF_OPTIONS: u32 = 0;
const PACKET_FLAGS: u32 = 2;
const IF_FCSLEN: u32 = 13;
/// Of a block's body, only this much is kept. libpcap writes no packet over 256 KiB.
const LONGEST_KEPT: u64 = 1 << 20;

struct Interface {
    link: DataLink,
    snap_len: usize,
    fcs_len: usize,
}

pub(super) struct Packet<'a> {
    pub link: DataLink,
    pub data: &'a [u8],
    pub original_len: u32,
    pub fcs_len: usize,
}

pub(super) struct PcapNg<R> {
    stream: BufReader<R>,
    big_endian: bool,
    interfaces: Vec<Interface>,
    body: Vec<u8>,
}

fn damaged(cause: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
}

impl<R: Read> PcapNg<R> {
    pub fn new(stream: R) -> Self {
        Self {
            stream: BufReader::with_capacity(1 << 16, stream),
            big_endian: false,
            interfaces: Vec::new(),
            body: Vec::new(),
        }
    }

    pub fn next_packet(&mut self) -> io::Result<Option<Packet<'_>>> {
        while !self.stream.fill_buf()?.is_empty() {
            match self.read_block()? {
                SECTION_HEADER => self.interfaces.clear(),
                INTERFACE => self.interfaces.push(self.interface()?),
                kind @ (ENHANCED_PACKET | SIMPLE_PACKET | OBSOLETE_PACKET) => {
                    return self.packet(kind).map(Some);
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// Reads a block into `body`, and returns its type.
    fn read_block(&mut self) -> io::Result<u32> {
        let (kind, length) = (self.read_word()?, self.read_word()?);
        let (kind, mut framing) = (self.number(&kind), 12);
        if kind == SECTION_HEADER {
            let magic = self.read_word()?;
            (self.big_endian, framing) = (magic == BYTE_ORDER_MAGIC.to_be_bytes(), 16);
            if self.number(&magic) != BYTE_ORDER_MAGIC {
                return Err(damaged("a section has no byte order"));
            }
        }
        // Some writers leave the padding out of the length.
        let padded = |length: u32| u64::from(length).next_multiple_of(4);
        let length = padded(self.number(&length));
        let body_len = length
            .checked_sub(framing)
            .ok_or_else(|| damaged("a block is too short"))?;
        let mut body = self.stream.by_ref().take(body_len);
        self.body.clear();
        body.by_ref()
            .take(LONGEST_KEPT)
            .read_to_end(&mut self.body)?;
        io::copy(&mut body, &mut io::sink())?;
        let trailer = self.read_word()?;
        match padded(self.number(&trailer)) == length {
            true => Ok(kind),
            false => Err(damaged("a block's two lengths differ")),
        }
    }

    fn read_word(&mut self) -> io::Result<[u8; 4]> {
        let mut word = [0; 4];
        self.stream.read_exact(&mut word).map(|()| word)
    }

    fn number(&self, bytes: &[u8]) -> u32 {
        let shift_in = |number, byte: &u8| number << 8 | u32::from(*byte);
        match self.big_endian {
            true => bytes.iter().fold(0, shift_in),
            false => bytes.iter().rfold(0, shift_in),
        }
    }

    fn bytes(&self, at: usize, length: usize) -> io::Result<&[u8]> {
        let bytes = self.body.get(at..at + length);
        bytes.ok_or_else(|| damaged("a block is shorter than its contents"))
    }

    fn field(&self, at: usize, length: usize) -> io::Result<u32> {
        Ok(self.number(self.bytes(at, length)?))
    }

    /// The value of an option in the list that starts at `at`, if it has the right length.
    fn option(&self, mut at: usize, wanted: u32, wanted_len: usize) -> Option<u32> {
        loop {
            let (code, length) = (
                self.field(at, 2).ok()?,
                self.field(at + 2, 2).ok()? as usize,
            );
            match code {
                END_OF_OPTIONS => return None,
                _ if (code, length) == (wanted, wanted_len) => {
                    return self.field(at + 4, length).ok();
                }
                _ => at += 4 + length.next_multiple_of(4),
            }
        }
    }

    fn interface(&self) -> io::Result<Interface> {
        // Writers disagree on whether this option counts bytes or bits.
        let has_fcs = matches!(self.option(8, IF_FCSLEN, 1), Some(4 | 32));
        Ok(Interface {
            link: self.field(0, 2)?.into(),
            snap_len: match self.field(4, 4)? {
                0 => usize::MAX,
                limit => limit as usize,
            },
            fcs_len: if has_fcs { 4 } else { 0 },
        })
    }

    fn packet(&self, kind: u32) -> io::Result<Packet<'_>> {
        let interface = match kind {
            SIMPLE_PACKET => 0,
            OBSOLETE_PACKET => self.field(0, 2)?,
            _ => self.field(0, 4)?,
        };
        let interface = self.interfaces.get(interface as usize);
        let interface =
            interface.ok_or_else(|| damaged("a packet's interface is not described"))?;
        let (data, original_len, flags) = if kind == SIMPLE_PACKET {
            let original_len = self.field(0, 4)?;
            let kept = interface.snap_len.min(original_len as usize);
            (self.bytes(4, kept)?, original_len, None)
        } else {
            let kept = self.field(12, 4)? as usize;
            let flags = self.option(20 + kept.next_multiple_of(4), PACKET_FLAGS, 4);
            (self.bytes(20, kept)?, self.field(16, 4)?, flags)
        };
        let own_fcs_len = flags.map(|flags| flags as usize >> 5 & 0xf);
        Ok(Packet {
            link: interface.link,
            data,
            original_len,
            fcs_len: own_fcs_len
                .filter(|&bytes| bytes != 0)
                .unwrap_or(interface.fcs_len),
        })
    }
}

#[cfg(test)]
mod tests {
    use pollux_fuzz::{Result, Unstructured, list};

    use super::*;

    /// A block whose framing is right, and whose body is mostly small numbers.
    fn block(input: &mut Unstructured) -> Result<Vec<u32>> {
        let kinds = [
            INTERFACE,
            ENHANCED_PACKET,
            SIMPLE_PACKET,
            OBSOLETE_PACKET,
            9,
        ];
        let word = |input: &mut Unstructured| {
            let most = *input.choose(&[0, 16, 0x4_0010, u32::MAX])?;
            input.int_in_range(0..=most)
        };
        let (kind, body) = (*input.choose(&kinds)?, list(input, 16, word)?);
        let length = 12 + 4 * body.len() as u32;
        Ok([&[kind, length], &body[..], &[length]].concat())
    }

    #[test]
    fn fuzz_pcapng_blocks() {
        pollux_fuzz::run(3000, |input| {
            let section = [SECTION_HEADER, 16, BYTE_ORDER_MAGIC, 16];
            let interface = [INTERFACE, 20, 1, 0, 20];
            let words = [&section[..], &interface, &list(input, 6, block)?.concat()].concat();
            let order = *input.choose(&[u32::to_le_bytes as fn(_) -> _, u32::to_be_bytes])?;
            let mut file: Vec<u8> = words.into_iter().flat_map(order).collect();
            for (at, byte) in list(input, 2, |input| input.arbitrary::<(u16, u8)>())? {
                let at = usize::from(at) % file.len();
                file[at] = byte;
            }
            let (mut reader, mut read) = (PcapNg::new(&file[..]), 0);
            while let Ok(Some(packet)) = reader.next_packet() {
                read += 12 + packet.data.len();
                assert!(read <= file.len(), "more was read than the file holds");
            }
            Ok(())
        });
    }
}
