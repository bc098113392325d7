//! Internet checksums and the frame check sequence.
//!
//! A ones-complement sum is the same in either byte order, so words are added as they lie in
//! memory and only the result is put in order.

use super::{Headers, IPV4_LEN, IPV6_LEN, L3, L4, Parsed, TCP_LEN, UDP_LEN, array, be16, put};

/// Which checksums a send descriptor asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Fill {
    pub l3: bool,
    pub l4: bool,
    pub inner_l3: bool,
    pub inner_l4: bool,
}

/// The ones-complement sum of `bytes` as big-endian words, not inverted.
#[inline(always)]
pub(crate) fn raw_sum(bytes: &[u8]) -> u16 {
    u16::from_be(fold(add(bytes)))
}

/// The four bytes that follow `frame` on the wire.
pub(crate) fn fcs(frame: &[u8]) -> [u8; 4] {
    crc32fast::hash(frame).to_le_bytes()
}

#[inline(always)]
fn add(bytes: &[u8]) -> u64 {
    let (words, tail) = bytes.as_chunks::<8>();
    let last = match bytes.last_chunk() {
        Some(&last) => (u128::from(u64::from_le_bytes(last)) >> (64 - 8 * tail.len())) as u64,
        None => tail.iter().rfold(0, |all, &it| all << 8 | u64::from(it)),
    };
    let word = |bytes: &[u8; 8]| u128::from(u64::from_ne_bytes(*bytes));
    let sum = words.iter().map(word).sum::<u128>() + word(&last.to_le_bytes());
    (sum >> 64) as u64 + (sum as u64 >> 32) + u64::from(sum as u32)
}

#[inline(always)]
fn fold(sum: u64) -> u16 {
    // Adding a number to itself, rotated by half, leaves the end-around sum in its top half.
    let half = (sum.wrapping_add(sum.rotate_left(32)) >> 32) as u32;
    (half.wrapping_add(half.rotate_left(16)) >> 16) as u16
}

impl Headers {
    /// Whether this is IPv6, or IPv4 with a good header checksum.
    #[inline(always)]
    pub fn l3_ok(&self, frame: &[u8]) -> bool {
        match self.l3 {
            L3::None => false,
            L3::Ipv4 => self.ipv4_sum(frame) == Some(0xffff),
            L3::Ipv6 => true,
        }
    }

    /// Whether this is a whole TCP or UDP packet with a good checksum. UDP over IPv4 may
    /// leave its checksum out.
    #[inline(always)]
    pub fn l4_ok(&self, frame: &[u8]) -> bool {
        let Some(field) = self.l4_checksum_at() else {
            return false;
        };
        if self.l4 == L4::Udp && be16(frame, field) == Some(0) {
            return self.l3 == L3::Ipv4;
        }
        let sum = match self.ip_end(frame) {
            // Apart, because the compiler may know this length.
            Some(end) if end == frame.len() => self.l4_sum(frame),
            end => end.and_then(|end| self.padded_l4_sum(frame, end)),
        };
        sum == Some(0xffff)
    }

    #[inline]
    pub fn fill_l3(&self, frame: &mut [u8]) {
        if self.l3 == L3::Ipv4 {
            let field = usize::from(self.l3_at) + 10;
            put(frame, field, [0; 2]);
            let checksum = !self.ipv4_sum(frame).unwrap_or(0xffff);
            put(frame, field, checksum.to_ne_bytes());
        }
    }

    /// Whatever the field held is ignored: the card works out the pseudo-header itself.
    #[inline]
    pub fn fill_l4(&self, frame: &mut [u8]) {
        let Some(field) = self.l4_checksum_at() else {
            return;
        };
        put(frame, field, [0; 2]);
        let end = self.ip_end(frame).unwrap_or(frame.len());
        let checksum = match !self.l4_sum(&frame[..end]).unwrap_or(0) {
            0 if self.l4 == L4::Udp => 0xffff,
            checksum => checksum,
        };
        put(frame, field, checksum.to_ne_bytes());
    }

    #[inline(always)]
    fn l4_checksum_at(&self) -> Option<usize> {
        match self.l4 {
            L4::Tcp => Some(usize::from(self.l4_at) + 16),
            L4::Udp => Some(usize::from(self.l4_at) + 6),
            _ => None,
        }
    }

    #[inline(always)]
    fn ipv4_sum(&self, frame: &[u8]) -> Option<u16> {
        let at = usize::from(self.l3_at);
        let fixed = array::<IPV4_LEN>(frame, at)?;
        let options = match usize::from(fixed[0] & 0xf) * 4 {
            ..=IPV4_LEN => 0,
            length => add(frame.get(at + IPV4_LEN..at + length)?),
        };
        Some(fold(add(fixed) + options))
    }

    /// Where the IP header says that the packet ends, if that can be true.
    #[inline(always)]
    pub fn ip_end(&self, frame: &[u8]) -> Option<usize> {
        let at = usize::from(self.l3_at);
        let end = match self.l3 {
            L3::Ipv4 => at + usize::from(be16(frame, at + 2)?),
            _ => at + IPV6_LEN + usize::from(be16(frame, at + 4)?),
        };
        let shortest = usize::from(self.l4_at) + if self.l4 == L4::Tcp { TCP_LEN } else { UDP_LEN };
        (shortest..=frame.len()).contains(&end).then_some(end)
    }

    #[inline(never)]
    fn padded_l4_sum(&self, frame: &[u8], end: usize) -> Option<u16> {
        self.l4_sum(&frame[..end])
    }

    #[inline(always)]
    fn l4_sum(&self, frame: &[u8]) -> Option<u16> {
        let packet = frame.get(self.l4_at.into()..)?;
        let addresses = match self.l3 {
            L3::Ipv4 => add(array::<8>(frame, usize::from(self.l3_at) + 12)?),
            _ => add(array::<32>(frame, usize::from(self.l3_at) + 8)?),
        };
        let protocol_and_length = (u32::from(self.protocol) + packet.len() as u32).to_be();
        Some(fold(
            addresses + u64::from(protocol_and_length) + add(packet),
        ))
    }
}

impl Parsed {
    /// Inner checksums come first, as the outer UDP checksum covers them.
    #[inline]
    pub fn fill_checksums(&self, frame: &mut [u8], fill: Fill) {
        let inner = self
            .inner
            .map(|inner| (inner, fill.inner_l3, fill.inner_l4));
        for (headers, l3, l4) in inner.into_iter().chain([(self.outer, fill.l3, fill.l4)]) {
            if l3 {
                headers.fill_l3(frame);
            }
            if l4 {
                headers.fill_l4(frame);
            }
        }
    }
}
