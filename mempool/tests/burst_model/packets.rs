//! Random changes to one packet, and to the plain values that stand for it.

use std::io::{IoSlice, Read};

use bytes::Buf;
use fastrand::Rng;
use pollux_mempool::{Packet, Pool, RxInfo, TxFlags, TxOffload};

/// All that a packet shows.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Model {
    pub bytes: Vec<u8>,
    pub tx: TxOffload,
    pub rx: RxInfo,
}

impl Model {
    pub fn new(bytes: &[u8]) -> Self {
        Self {
            bytes: bytes.to_vec(),
            ..Self::default()
        }
    }

    pub fn of(packet: &Packet) -> Self {
        assert_eq!(packet.to_vec().len(), packet.len());
        Self {
            bytes: packet.to_vec(),
            tx: packet.tx_offload(),
            rx: packet.rx_info(),
        }
    }
}

/// What the changes draw on.
pub struct Bench<'a> {
    pub random: Rng,
    pub pools: &'a [Pool; 2],
    /// Packets outside any burst.
    pub held: Vec<(Packet, Model)>,
}

impl<'a> Bench<'a> {
    pub fn noise(&mut self, longest: usize) -> Vec<u8> {
        let mut bytes = vec![0; self.random.usize(..=longest)];
        self.random.fill(&mut bytes);
        bytes
    }

    /// Mostly one pool, as a burst takes short cuts while its packets are alike.
    pub fn pool(&mut self) -> &'a Pool {
        &self.pools[usize::from(self.random.u8(..8) == 0)]
    }

    pub fn hold(&mut self, packet: Packet, model: Model) {
        self.held.push((packet, model));
        if self.held.len() > 6 {
            self.held.swap_remove(self.random.usize(..6));
        }
    }

    /// A held packet, or a new one.
    pub fn packet(&mut self) -> Option<(Packet, Model)> {
        if !self.held.is_empty() && self.random.bool() {
            return Some(self.held.swap_remove(self.random.usize(..self.held.len())));
        }
        let bytes = self.noise(140);
        Some((self.pool().packet(&bytes).ok()?, Model::new(&bytes)))
    }

    fn request(&mut self) -> TxOffload {
        let random = &mut self.random;
        let hint = TxFlags::IPV6.bits();
        let checksums =
            TxOffload::new().with(TxFlags::from_bits_retain(random.u16(..) & (0xf | hint)));
        let (l2, l3) = (random.choice([0, 14, 18, 22]), 20 * random.u16(..4));
        match random.u8(..9) {
            0 => TxOffload::new(),
            1 | 2 => checksums,
            3 | 4 => checksums.headers(l2.unwrap(), l3, 4 * random.u16(..16)),
            5 => checksums.headers(random.u16(..30), random.u16(..90), random.u16(..70)),
            6 => checksums.outer_headers(random.u16(..2), random.u16(..2)),
            7 => checksums.with(TxFlags::from_bits_truncate(1 << random.u8(..12))),
            _ => [
                checksums.vlan(5),
                checksums.segment(9),
                checksums.metadata(1),
            ][random.usize(..3)],
        }
    }

    /// Makes one change to both. One that the packet refuses must change nothing.
    pub fn change(&mut self, packet: &mut Packet, model: &mut Model) {
        let (more, count) = (self.noise(70), self.random.usize(..150));
        let bytes = &mut model.bytes;
        match self.random.u8(..17) {
            0 => {
                let fits = more.len() <= packet.headroom();
                assert_eq!(packet.push_header(&more).is_ok(), fits);
                bytes.splice(..0, more.into_iter().filter(|_| fits));
            }
            1 => {
                let fits = more.len() <= packet.tailroom();
                let appended = packet
                    .append(more.len())
                    .map(|it| it.copy_from_slice(&more));
                assert_eq!(appended.is_ok(), fits);
                bytes.extend(more.into_iter().filter(|_| fits));
            }
            2 if packet.extend_from_slice(&more).is_ok() => bytes.extend(more),
            3 => match packet.trim_front(count) {
                Ok(()) => _ = bytes.drain(..count),
                Err(_) => assert!(count > bytes.len()),
            },
            4 => match packet.pull_header::<14>() {
                Ok(header) => assert!(bytes.drain(..14).eq(*header)),
                Err(_) => assert!(packet.data().len() < 14),
            },
            5 => {
                packet.truncate(count);
                bytes.truncate(count);
            }
            6 => {
                if let Some((tail, theirs)) = self.packet() {
                    packet.chain(tail);
                    bytes.extend(theirs.bytes);
                }
            }
            7 | 8 => {
                model.tx = self.request();
                packet.set_tx_offload(model.tx);
            }
            9 => scramble(packet.data_mut(), bytes),
            10 => {
                packet
                    .segments_mut()
                    .flatten()
                    .for_each(|byte| *byte ^= 0x33);
                bytes.iter_mut().for_each(|byte| *byte ^= 0x33);
            }
            11 | 12 => {
                if let Ok(clone) = packet.share() {
                    let place = |it: &Packet| it.segments().map(<[u8]>::as_ptr).collect::<Vec<_>>();
                    assert_eq!(place(&clone), place(packet));
                    self.hold(clone, model.clone());
                }
            }
            13 => {
                let pool = self.pool();
                let can = !packet.is_chained()
                    || packet.len() <= pool.data_room() && pool.available() > 0;
                assert_eq!(packet.linearize(pool).is_ok(), can);
                assert_eq!(packet.segments().count() == 1, can);
            }
            14 => {
                if let Some((other, theirs)) = self.packet() {
                    let old = std::mem::replace(packet, other);
                    self.hold(old, std::mem::replace(model, theirs));
                }
            }
            15 => {
                let count = count.min(bytes.len());
                assert!(bytes.drain(..count).eq(packet.copy_to_bytes(count)));
            }
            _ => read(packet, bytes, count, more),
        }
        assert_eq!(Model::of(packet), *model);
    }
}

/// Changes a first segment, and the same bytes of its model.
pub fn scramble(first: &mut [u8], whole: &mut [u8]) {
    for (byte, same) in first.iter_mut().zip(whole) {
        *byte = byte.wrapping_add(1);
        *same = same.wrapping_add(1);
    }
}

fn read(packet: &Packet, bytes: &[u8], offset: usize, mut room: Vec<u8>) {
    let expected = bytes.get(offset..offset + room.len());
    assert_eq!(
        packet.read_at(offset, &mut room).ok().map(|()| &room[..]),
        expected
    );

    let (mut cursor, offset, mut rest) = (packet.cursor(), offset.min(bytes.len()), Vec::new());
    cursor.advance(offset);
    let mut slices = [IoSlice::new(&[]); 64];
    let filled = cursor.chunks_vectored(&mut slices);
    assert!(
        slices[..filled]
            .iter()
            .flat_map(|it| it.iter())
            .eq(&bytes[offset..])
    );
    cursor.read_to_end(&mut rest).unwrap();
    assert_eq!(rest, bytes[offset..]);
}
