//! Puts right the headers of TCP segments that the card has merged. It leaves those of the first.

use crate::datapath::buffers::{Rows, RxBuffers};
use crate::prm::Cqe;

const IPV4_LEN: usize = 20;
const IPV6_LEN: usize = 40;
const TCP: u8 = 6;
/// Two tags, IPv6, and TCP with all its options.
pub(crate) const LRO_HEADERS: u32 = 122;

/// The one's-complement sum of whole 32-bit words, in the host's order, which makes no difference.
#[inline(always)]
fn sum(bytes: &[u8]) -> u64 {
    let words = bytes.as_chunks().0.iter();
    words.map(|&it| u64::from(u32::from_ne_bytes(it))).sum()
}

#[inline(always)]
fn checksum(sum: u64) -> [u8; 2] {
    let (low, carry) = (sum as u32).overflowing_add((sum >> 32) as u32);
    let sum = low + u32::from(carry);
    (!(sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16).to_ne_bytes()
}

/// Where the IP header is, behind any VLAN tags and MPLS labels.
#[inline(always)]
fn ip_offset(frame: &[u8]) -> Option<usize> {
    let mut at = 12;
    loop {
        match u16::from_be_bytes(*frame.get(at..)?.first_chunk()?) {
            0x8100 | 0x88a8 => at += 4,
            0x8847 | 0x8848 => {
                let mut labels = frame[at + 2..].as_chunks::<4>().0.iter();
                return Some(at + 6 + 4 * labels.position(|it| it[2] & 1 != 0)?);
            }
            _ => return Some(at + 2),
        }
    }
}

/// `first` is the start of a frame of `len` bytes. Returns nothing, and changes nothing, unless all
/// its headers are there.
#[inline(always)]
fn mend_headers(first: &mut [u8], len: u32, cqe: &Cqe) -> Option<()> {
    let ip_at = ip_offset(first)?;
    let is_ipv4 = first.get(ip_at)? >> 4 == 4;
    let ip_len = if is_ipv4 { IPV4_LEN } else { IPV6_LEN };
    let (ip, tcp) = first[ip_at..].split_at_mut_checked(ip_len)?;
    let tcp_len = usize::from(tcp.get(12)? >> 4).max(5) * 4;
    let tcp = tcp.get_mut(..tcp_len)?;
    let segment = (len as usize - ip_at - ip_len) as u16;
    // Each word is summed before it is stored to, as a load across fresh stores would stall.
    let addresses = if let Ok(ip) = <&mut [u8; IPV4_LEN]>::try_from(&mut *ip) {
        let [high, low] = segment.wrapping_add(IPV4_LEN as u16).to_be_bytes();
        let (start, ttl) = ([ip[0], ip[1], high, low], [cqe.lro_min_ttl, TCP, 0, 0]);
        let addresses = sum(&ip[12..]);
        let [high, low] = checksum(sum(&start) + sum(&ip[4..8]) + sum(&ttl) + addresses);
        ip[..4].copy_from_slice(&start);
        ip[8..12].copy_from_slice(&[cqe.lro_min_ttl, TCP, high, low]);
        addresses
    } else {
        ip[4..6].copy_from_slice(&segment.to_be_bytes());
        ip[7] = cqe.lro_min_ttl;
        sum(&ip[8..])
    };
    let mut changing: [u8; 8] = *tcp[8..].first_chunk()?;
    changing[5] |= u8::from(cqe.has_push()) << 3;
    if cqe.has_ack() {
        let ([a, b, c, d], [e, f]) = (cqe.lro_ack.to_bytes(), cqe.lro_window.to_bytes());
        changing = [a, b, c, d, changing[4], changing[5] | 1 << 4, e, f];
    }
    let ([high, low], [e, f]) = (segment.to_be_bytes(), cqe.checksum.to_bytes());
    let rest = sum(&[0, TCP, high, low]) + sum(&[e, f, tcp[18], tcp[19]]);
    let total = addresses + sum(&tcp[..8]) + sum(&changing) + rest + sum(&tcp[20..]);
    tcp[8..16].copy_from_slice(&changing);
    tcp[16..18].copy_from_slice(&checksum(total));
    Some(())
}

impl<Burst: Copy> Rows<Burst> {
    /// Finishes the packet that was delivered `back` rows ago, if its CQE is of merged segments.
    #[inline(always)]
    pub(super) fn finish_merged<B: RxBuffers<Burst = Burst>>(
        &self,
        buffers: &B,
        back: usize,
        cqe: &Cqe,
    ) {
        if cqe.lro_segments > 1 {
            assert!((1..=self.next).contains(&back));
            // SAFETY: the rows before `next` hold packets, which nobody else has seen yet.
            unsafe {
                let (first, len) =
                    buffers.mark_merged(self.burst, self.next - back, cqe.lro_segments);
                mend_headers(&mut *first, len, cqe);
            }
        }
    }
}
