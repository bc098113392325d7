//! ESP (RFC 4303) with AES-GCM (RFC 4106). The card does the cipher, and this the headers and numbers.

use std::fmt;
use std::net::IpAddr;

use pollux_mempool::{Packet, TxFlags, TxOffload};

use super::association::{Association, AssociationDriver, IdLease, Transform, condemn, verdict};
use super::ip::{ETHERNET_LEN, Ip, Outer};
use super::replay::Window;
use super::{AssociationId, Key, Refusal};
use crate::flow::{Esp, Header, Ipv4, Ipv6};
use crate::{Error, Result};

/// The SPI, the sequence number and the IV.
const HEADER_LEN: usize = 16;
const ICV_LEN: usize = 16;
/// The length of the padding, the next header and the ICV.
const TAIL_LEN: usize = 2 + ICV_LEN;
const ESP: u8 = 50;
const IPV4: u8 = 4;
const IPV6: u8 = 41;
const TCP: u8 = 6;
const UDP: u8 = 17;
/// What the card must do to the payload before it can add the trailer.
const INSIDE: TxFlags = TxFlags::IP_CHECKSUM
    .union(TxFlags::TCP_CHECKSUM)
    .union(TxFlags::UDP_CHECKSUM)
    .union(TxFlags::SEGMENT);

/// What ESP carries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum EspMode {
    /// Whole IP packets of either version, behind a new IP header.
    Tunnel,
    /// What follows a packet's own IP header.
    Transport,
}

/// One direction of an ESP connection, with ICVs of 16 bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct EspConfig {
    /// What it carries.
    pub mode: EspMode,
    /// The security parameter index.
    pub spi: u32,
    /// Where its ESP packets come from.
    pub source: IpAddr,
    /// Where they go.
    pub destination: IpAddr,
    /// The four bytes that follow the key in the negotiated material.
    pub salt: [u8; 4],
    /// Whether sequence numbers have 64 bits.
    pub extended: bool,
    /// The first to send, or the lowest to accept.
    pub first_sequence: u64,
}

impl EspConfig {
    /// Tunnel mode, with a salt of zeros and 32-bit numbers from 1.
    pub fn tunnel(spi: u32, source: impl Into<IpAddr>, destination: impl Into<IpAddr>) -> Self {
        Self {
            mode: EspMode::Tunnel,
            spi,
            source: source.into(),
            destination: destination.into(),
            salt: [0; 4],
            extended: false,
            first_sequence: 1,
        }
    }

    /// The same in transport mode.
    pub fn transport(spi: u32, source: impl Into<IpAddr>, destination: impl Into<IpAddr>) -> Self {
        let mode = EspMode::Transport;
        Self {
            mode,
            ..Self::tunnel(spi, source, destination)
        }
    }

    /// Sets the salt.
    pub fn salt(self, salt: [u8; 4]) -> Self {
        Self { salt, ..self }
    }

    /// Chooses whether sequence numbers have 64 bits.
    pub fn extended(self, extended: bool) -> Self {
        Self { extended, ..self }
    }

    /// Sets the first sequence number.
    pub fn first_sequence(self, first_sequence: u64) -> Self {
        Self {
            first_sequence,
            ..self
        }
    }

    /// One past the last sequence number.
    fn end(&self) -> u64 {
        if self.extended { u64::MAX } else { 1 << 32 }
    }

    fn add(
        &self,
        egress: bool,
        key: &Key,
        add: Add,
    ) -> Result<(Box<dyn AssociationDriver>, IdLease)> {
        if !(1..self.end()).contains(&self.first_sequence) {
            let words =
                "the first sequence number is from 1 up, and below 2^32 unless it is extended";
            return Err(Error::invalid(words));
        }
        let ip: Header = match (self.source, self.destination) {
            (IpAddr::V4(from), IpAddr::V4(to)) => Ipv4::new().source(from).destination(to).into(),
            (IpAddr::V6(from), IpAddr::V6(to)) => Ipv6::new().source(from).destination(to).into(),
            _ => {
                return Err(Error::invalid(
                    "an association's two addresses are of one IP version",
                ));
            }
        };
        let (lease, Self { spi, salt, .. }) = (IdLease::new()?, *self);
        let epoch = Window::new(self.first_sequence, self.extended).epoch();
        let driver = add(&Association {
            id: lease.id(),
            egress,
            transform: Transform::Esp { spi, salt, epoch },
            pattern: &[ip, Esp::new().into()],
            priority: 0,
            key,
        })?;
        Ok((driver, lease))
    }
}

type Add<'a> = &'a dyn Fn(&Association) -> Result<Box<dyn AssociationDriver>>;

/// An outbound association. Once it is dropped, the card drops the packets that still wait for it.
pub struct EspSender {
    config: EspConfig,
    outer: Outer,
    next: u64,
    driver: Box<dyn AssociationDriver>,
    lease: IdLease,
}

impl EspSender {
    pub(crate) fn new(config: &EspConfig, key: &Key, add: Add) -> Result<Self> {
        let (driver, lease) = key.spend(&config.salt, || config.add(true, key, add))?;
        Ok(Self {
            config: *config,
            outer: Outer::new(config.source, config.destination, ESP),
            next: config.first_sequence,
            driver,
            lease,
        })
    }

    /// The sequence number that the next packet gets.
    pub fn next_sequence(&self) -> u64 {
        self.next
    }

    /// Makes an Ethernet frame with an IP packet into one with ESP, which the card encrypts as it
    /// leaves by this port. The Ethernet header stays, and must be in the first segment with the IP header.
    ///
    /// Checksums and segmentation that the packet asks for already are done on what is inside. Leave
    /// its [`TxOffload`] and its bytes behind the Ethernet header alone from here on.
    ///
    /// # Errors
    /// `Malformed` unless it is IP, and in transport mode unless it is whole, between the association's
    /// addresses and without IPv6 extension headers. `Offload` if it asks for a tunnel, or for a VLAN tag
    /// with other work. `NoRoom`, `TooLong` or `Exhausted`. A refused packet can no longer be sent.
    pub fn protect(&mut self, packet: &mut Packet) -> Result<(), Refusal> {
        let longest = self.driver.longest_frame();
        let is_usual = self.config.mode == EspMode::Tunnel && packet.is_bare();
        let outcome = match is_usual.then(|| Ip::untagged(packet.data())).flatten() {
            Some(ip) => self.encapsulate(packet, ip, TxOffload::new(), true, longest),
            None => self.encapsulate_any(packet, longest),
        };
        outcome.inspect_err(|_| condemn(packet))
    }

    #[inline(never)]
    fn encapsulate_any(&mut self, packet: &mut Packet, longest: usize) -> Result<(), Refusal> {
        let (asked, is_tunnel) = (packet.tx_offload(), self.config.mode == EspMode::Tunnel);
        let ip = Ip::of(packet.data()).ok_or(Refusal::Malformed)?;
        self.encapsulate(packet, ip, asked, is_tunnel, longest)
    }

    /// It is compiled twice, so that most of it falls away for the usual packet.
    #[inline(always)]
    fn encapsulate(
        &mut self,
        packet: &mut Packet,
        ip: Ip,
        asked: TxOffload,
        is_tunnel: bool,
        longest: usize,
    ) -> Result<(), Refusal> {
        let segments = asked.flags.contains(TxFlags::SEGMENT);
        let end = if segments { packet.len() } else { ip.end };
        let (payload_at, added, next_header) = match is_tunnel {
            true => (
                ip.start,
                self.outer.len() + HEADER_LEN,
                if ip.is_v6 { IPV6 } else { IPV4 },
            ),
            false if self.outer.is_like(packet.data(), &ip) => {
                (ip.payload, HEADER_LEN, ip.protocol)
            }
            false => return Err(Refusal::Malformed),
        };
        if !(ip.payload..=packet.len()).contains(&end) {
            return Err(Refusal::Malformed);
        }
        // In transport mode the IP header is the outer one, which gets its checksum here.
        let inside = asked.flags
            & if is_tunnel {
                INSIDE
            } else {
                INSIDE - TxFlags::IP_CHECKSUM
            };
        let harmless = INSIDE | TxFlags::IPV6 | TxFlags::NO_INLINE;
        let tag = if inside.is_empty() {
            TxFlags::VLAN
        } else {
            TxFlags::empty()
        };
        if !(harmless | tag).contains(asked.flags) || (segments && asked.segment_size == 0) {
            return Err(Refusal::Offload);
        }
        let (mut frame_len, mut frames) = (end, 1);
        if segments {
            let header = ip.payload + usize::from(asked.l4_len);
            frame_len = end.min(header + usize::from(asked.segment_size));
            frames = end
                .saturating_sub(header)
                .div_ceil(asked.segment_size.into())
                .max(1) as u64;
        }
        let padding = (frame_len - payload_at + 2).wrapping_neg() % 4;
        let tag_len = 4 * usize::from(asked.flags.contains(TxFlags::VLAN));
        if frame_len + tag_len + added + padding + TAIL_LEN > longest {
            return Err(Refusal::TooLong);
        }
        // Nothing says how the card numbers segments across 2^32, so those numbers are left out.
        let last = self.next.saturating_add(frames - 1);
        let number = self.next.max(last & !u64::from(u32::MAX));
        self.next = (number
            .checked_add(frames)
            .filter(|&it| it <= self.config.end()))
        .ok_or(Refusal::Exhausted)?;

        packet.truncate(end);
        let mut request = TxOffload::new()
            .with(TxFlags::PROTECT)
            .metadata(self.lease.id().to_bits());
        if inside.is_empty() {
            let trailer = packet
                .append(padding + TAIL_LEN)
                .map_err(|_| Refusal::NoRoom)?;
            trailer[..3].copy_from_slice(&[1, 2, 3]);
            let tail = &mut trailer[padding..][..TAIL_LEN];
            tail[..2].copy_from_slice(&[padding as u8, next_header]);
            tail[2..].fill(0);
            (request.flags, request.vlan_tci) =
                (request.flags | asked.flags & TxFlags::VLAN, asked.vlan_tci);
        } else {
            request = self.with_work_inside(request, &asked, &ip)?;
        }
        packet.prepend(added).map_err(|_| Refusal::NoRoom)?;
        let (length, frame) = (packet.len(), packet.data_mut());
        move_headers(frame, added, 0, payload_at);
        match is_tunnel {
            true => self.outer.write(frame, ip.start, length, number as u16),
            false => ip.set_payload(frame, ESP, length),
        }
        let header = u128::from(self.config.spi) << 96
            | u128::from(number as u32) << 64
            | u128::from(number);
        frame[payload_at + added - HEADER_LEN..][..HEADER_LEN]
            .copy_from_slice(&header.to_be_bytes());
        packet.set_tx_offload(request);
        Ok(())
    }

    /// Describes the packet to the card, which then adds the trailer.
    fn with_work_inside(
        &self,
        mut request: TxOffload,
        asked: &TxOffload,
        ip: &Ip,
    ) -> Result<TxOffload, Refusal> {
        let (l2, l3) = (ip.start as u16, (ip.payload - ip.start) as u16);
        request.flags |= asked.flags & INSIDE | TxFlags::ESP_TRAILER;
        request.flags.set(TxFlags::IPV6, ip.is_v6);
        request.segment_size = asked.segment_size;
        if self.config.mode == EspMode::Tunnel {
            let request = request.with(TxFlags::IP_TUNNEL | TxFlags::OUTER_IP_CHECKSUM);
            return Ok(request.outer_headers(l2, self.outer.len() as u16).headers(
                HEADER_LEN as u16,
                l3,
                asked.l4_len,
            ));
        }
        request.flags -= TxFlags::TCP_CHECKSUM | TxFlags::UDP_CHECKSUM;
        request.flags |= TxFlags::IP_CHECKSUM
            | match ip.protocol {
                TCP => TxFlags::TCP_CHECKSUM,
                UDP => TxFlags::UDP_CHECKSUM,
                _ => return Err(Refusal::Offload),
            };
        Ok(request.headers(l2, l3 + HEADER_LEN as u16, asked.l4_len))
    }
}

/// Moves `length` bytes, but for the EtherType of a lone Ethernet header, which the caller then writes.
#[inline(always)]
fn move_headers(frame: &mut [u8], from: usize, to: usize, length: usize) {
    match length {
        ETHERNET_LEN => {
            let mut addresses = [0; ETHERNET_LEN - 2];
            addresses.copy_from_slice(&frame[from..from + ETHERNET_LEN - 2]);
            frame[to..to + ETHERNET_LEN - 2].copy_from_slice(&addresses);
        }
        _ => frame.copy_within(from..from + length, to),
    }
}

/// An inbound association. While it lives, the port takes its ESP packets and the card decrypts them.
pub struct EspReceiver {
    mode: EspMode,
    window: Window,
    /// What the card was told, which lags the window's after a failed command.
    half: u64,
    driver: Box<dyn AssociationDriver>,
    lease: IdLease,
}

impl EspReceiver {
    pub(crate) fn new(config: &EspConfig, key: &Key, add: Add) -> Result<Self> {
        let (driver, lease) = config.add(false, key, add)?;
        let window = Window::new(config.first_sequence, config.extended);
        Ok(Self {
            mode: config.mode,
            half: window.half(),
            window,
            driver,
            lease,
        })
    }

    /// What [`AssociationId::of`] gives for its packets.
    pub fn id(&self) -> AssociationId {
        self.lease.id()
    }

    /// Checks a received packet, and takes ESP off it. It is then an Ethernet frame with the IP packet
    /// that was protected. The caller decides whether the peer may send from those addresses.
    /// Its [`rx_info`](Packet::rx_info) loses the association, and otherwise describes the packet as it came.
    ///
    /// The window against replays holds 128 numbers. With extended ones, a call in every 2^31 gives the card
    /// a command.
    ///
    /// # Errors
    /// `NotDecrypted`, `Forged` or `Replayed`. `Malformed` if it is authentic and its trailer is
    /// wrong, or in a tunnel if it carries no IP. `Failed` if the card refuses the command.
    pub fn open(&mut self, packet: &mut Packet) -> Result<(), Refusal> {
        let word = packet.rx_info().metadata().unwrap_or(0);
        match word ^ (verdict::PRESENT | self.id().to_bits()) {
            0 => {}
            rest if rest & !verdict::FAILURE == 0 => return Err(Refusal::Forged),
            _ => return Err(Refusal::NotDecrypted),
        }
        let is_usual = self.mode == EspMode::Tunnel && packet.is_bare();
        match is_usual.then(|| Ip::untagged(packet.data())).flatten() {
            Some(ip) => self.decapsulate(packet, ip, EspMode::Tunnel),
            None => self.decapsulate_any(packet),
        }
    }

    #[inline(never)]
    fn decapsulate_any(&mut self, packet: &mut Packet) -> Result<(), Refusal> {
        let ip = Ip::of(packet.data()).ok_or(Refusal::Malformed)?;
        self.decapsulate(packet, ip, self.mode)
    }

    /// It is compiled twice, so that most of it falls away for the usual packet.
    #[inline(always)]
    fn decapsulate(&mut self, packet: &mut Packet, ip: Ip, mode: EspMode) -> Result<(), Refusal> {
        if ip.protocol != ESP {
            return Err(Refusal::Malformed);
        }
        let header = packet.data()[ip.payload..].first_chunk::<HEADER_LEN>();
        let low = (u128::from_be_bytes(*header.ok_or(Refusal::Malformed)?) >> 64) as u32;
        let (mut tail, inner_at) = ([0; 2], ip.payload + HEADER_LEN);
        let tail_at = ip.end.checked_sub(TAIL_LEN).ok_or(Refusal::Malformed)?;
        packet
            .read_at(tail_at, &mut tail)
            .map_err(|_| Refusal::Malformed)?;
        let [padding, next_header] = tail;
        let end = tail_at
            .checked_sub(padding.into())
            .filter(|&it| it >= inner_at);
        let end = end.ok_or(Refusal::Malformed)?;

        // A card that lags authenticates old packets, which would look new.
        self.move_epoch()?;
        if !self.window.admit(low) {
            return Err(Refusal::Replayed);
        }
        self.move_epoch()?;
        // The verdict says nothing of an ESP packet inside this one.
        packet.forget_rx_metadata();

        let frame = packet.data_mut();
        let kept = match (mode, next_header) {
            (EspMode::Tunnel, IPV4 | IPV6) => {
                move_headers(frame, 0, inner_at - ip.start, ip.start);
                super::ip::set_ethertype(frame, inner_at, next_header == IPV6);
                ip.start
            }
            (EspMode::Tunnel, _) => return Err(Refusal::Malformed),
            (EspMode::Transport, _) => {
                ip.set_payload(frame, next_header, end - HEADER_LEN);
                move_headers(frame, 0, HEADER_LEN, ip.payload);
                ip.payload
            }
        };
        packet.truncate(end);
        packet
            .trim_front(inner_at - kept)
            .map_err(|_| Refusal::Malformed)
    }

    /// Has the card follow the window.
    #[inline(always)]
    fn move_epoch(&mut self) -> Result<(), Refusal> {
        match self.window.half() == self.half {
            true => Ok(()),
            false => self.tell_card(),
        }
    }

    #[cold]
    fn tell_card(&mut self) -> Result<(), Refusal> {
        if let Some(epoch) = self.window.epoch() {
            self.driver.set_epoch(epoch).map_err(|_| Refusal::Failed)?;
        }
        self.half = self.window.half();
        Ok(())
    }
}

impl fmt::Debug for EspSender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EspSender").field(&self.lease.id()).finish()
    }
}

impl fmt::Debug for EspReceiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EspReceiver").field(&self.id()).finish()
    }
}
