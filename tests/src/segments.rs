//! TCP segments in a row, as LRO merges them.

use etherparse::{PacketBuilder, TcpHeader, TcpOptionElement};

use crate::frames::STRANGER_MAC;

/// One direction of a connection. Each byte of its stream follows from its sequence number.
#[derive(Clone)]
pub struct Stream {
    /// Or else IPv4.
    pub ipv6: bool,
    /// The next segment's.
    pub ttl: u8,
    /// The next segment's.
    pub tcp: TcpHeader,
}

impl Stream {
    /// One that is about to wrap its sequence numbers. An odd port has timestamps.
    pub fn new(ipv6: bool, port: u16) -> Self {
        let mut tcp = TcpHeader::new(port, 80, u32::MAX - 5000, 500);
        tcp.ack = true;
        if port % 2 == 1 {
            tcp.set_options(&[TcpOptionElement::Timestamp(7, 9)])
                .unwrap();
        }
        Self { ipv6, ttl: 64, tcp }
    }

    /// The bytes from a sequence number on.
    pub fn payload(sequence: u32, len: usize) -> Vec<u8> {
        let byte = |at| (sequence.wrapping_add(at).wrapping_mul(0x9e37_79b1) >> 24) as u8;
        (0..len as u32).map(byte).collect()
    }

    /// The frame of the next so many bytes.
    pub fn segment(&mut self, len: usize) -> Vec<u8> {
        let (link, mut frame) = (PacketBuilder::ethernet2([2; 6], STRANGER_MAC), Vec::new());
        let network = match self.ipv6 {
            true => link.ipv6([0x20; 16], [0xfd; 16], self.ttl),
            false => link.ipv4([10, 0, 0, 1], [250, 0, 0, 2], self.ttl),
        };
        let payload = Self::payload(self.tcp.sequence_number, len);
        network
            .tcp_header(self.tcp.clone())
            .write(&mut frame, &payload)
            .unwrap();
        self.tcp.sequence_number = self.tcp.sequence_number.wrapping_add(len as u32);
        frame
    }

    /// So many segments whose acknowledgement, window and TTL change, and the one frame that stands
    /// for them. The last has PSH.
    pub fn train(&mut self, count: u8, len: usize) -> (Vec<Vec<u8>>, Vec<u8>) {
        let first = self.tcp.sequence_number;
        let segments = Vec::from_iter((1..=count).map(|number| {
            self.tcp.acknowledgment_number += 0x0101_0101 % u32::from(count) + 3;
            (self.tcp.window_size, self.tcp.psh) = (u16::from(number) * 257, number == count);
            self.ttl = 61 - number % 2;
            self.segment(len)
        }));
        (self.tcp.sequence_number, self.ttl) = (first, 60);
        let merged = self.segment(usize::from(count) * len);
        self.tcp.psh = false;
        (segments, merged)
    }
}
