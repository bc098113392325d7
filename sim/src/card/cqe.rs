//! The layout of CQEs.

/// 64 bytes as little-endian words, which can stay in registers until they are written.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cqe([u64; 8]);

impl Cqe {
    #[inline(always)]
    pub fn with_owner(mut self, owner: u8) -> [u64; 8] {
        put(&mut self, 63, [owner]);
        self.0
    }

    /// In the enhanced layout, which has no owner bit.
    pub fn with_lap(mut self, lap: u8) -> [u64; 8] {
        put(&mut self, 62, [lap]);
        self.0
    }

    /// An entry of the enhanced layout, with up to seven mini entries.
    pub fn block(minis: &[[u8; 8]]) -> Self {
        let mut block = Self::default();
        for (word, &mini) in block.0.iter_mut().zip(minis) {
            *word = u64::from_le_bytes(mini);
        }
        put(&mut block, 63, [(minis.len() as u8 - 1) << 4 | COMPRESSED]);
        block
    }
}

const SENT: u8 = 0x0;
const RECEIVED: u8 = 0x2;
const SEND_ERROR: u8 = 0xd;
const RECEIVE_ERROR: u8 = 0xe;
const COMPRESSED: u8 = 3 << 2;

/// Why a WQE failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syndrome {
    Length = 0x01,
    Operation = 0x02,
    Protection = 0x04,
    Flushed = 0x05,
}

impl Syndrome {
    fn vendor_code(self) -> u8 {
        match self {
            Self::Length => 0xd7,
            Self::Operation => 0x68,
            Self::Protection => 0x53,
            Self::Flushed => 0xf9,
        }
    }
}

/// What the parser and the steering rules say of a frame, as the completion reports it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PacketInfo {
    pub tag: u32,
    /// Header types and checksum results.
    pub headers: u16,
    pub tunnel: u8,
    pub hash_type: u8,
}

impl PacketInfo {
    pub const VLAN_STRIPPED: u16 = 1 << 0;
    pub const IP_OPTIONS: u16 = 1 << 1;
    pub const IPV6: u16 = 1 << 2;
    pub const IPV4: u16 = 2 << 2;
    pub const TCP: u16 = 1 << 4;
    pub const UDP: u16 = 2 << 4;
    pub const TCP_EMPTY_ACK: u16 = 3 << 4;
    pub const TCP_DATA_ACK: u16 = 4 << 4;
    pub const FRAGMENT: u16 = 1 << 7;
    pub const L2_GOOD: u16 = 1 << 8;
    pub const L3_GOOD: u16 = 1 << 9;
    pub const L4_GOOD: u16 = 1 << 10;

    pub const TUNNELLED: u8 = 1 << 0;
    pub const OUTER_IPV6: u8 = 1 << 1;
}

/// The part of a receive completion that all packets of a compressed run have in common.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Common {
    pub kind: PacketInfo,
    pub queue: u32,
    pub user_index: u32,
    pub vlan: u16,
    /// Steering's register B.
    pub metadata: u32,
    /// The descriptor's index, on a striding queue.
    pub wqe_id: u16,
    pub error: Option<Syndrome>,
}

impl Common {
    /// Equal for completions that can share a title. The user index goes with the queue.
    #[inline(always)]
    pub fn key(&self, format: MiniFormat) -> (u64, u64, u32) {
        let mut kind = self.kind;
        match format {
            MiniFormat::FlowTag => kind.tag = 0,
            MiniFormat::Headers => (kind.headers, kind.hash_type) = (kind.headers & 0xff00, 0),
            _ => {}
        }
        let error = self.error.map_or(0, |error| error as u64);
        (
            u64::from(kind.tag) << 32 | u64::from(self.queue) << 8 | error,
            u64::from(kind.headers)
                | u64::from(kind.tunnel) << 16
                | u64::from(kind.hash_type) << 24
                | u64::from(self.vlan) << 32
                | u64::from(self.wqe_id) << 48,
            self.metadata,
        )
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct RxCqe {
    pub common: Common,
    pub hash: u32,
    pub byte_count: u32,
    pub checksum: u16,
    /// The descriptor's index, or on a striding queue the stride's.
    pub counter: u16,
    pub timestamp: u64,
}

/// What the CQE of merged TCP segments adds. Its checksum is that of their payload.
#[derive(Clone, Copy, Default)]
pub(crate) struct Merged {
    pub segments: u8,
    pub push: bool,
    /// The least of any segment.
    pub ttl: u8,
    /// Those of the last.
    pub window: u16,
    pub acknowledgement: u32,
}

impl Merged {
    pub fn add_to(self, mut entry: Cqe) -> Cqe {
        put(&mut entry, 4, [u8::from(self.push) << 6, self.ttl]);
        put(&mut entry, 6, self.window.to_be_bytes());
        put(&mut entry, 8, self.acknowledgement.to_be_bytes());
        put(&mut entry, 32, [self.segments]);
        entry
    }
}

/// What a mini entry holds beside the byte count.
#[derive(Clone, Copy, Debug)]
pub(crate) enum MiniFormat {
    Hash,
    Checksum,
    StrideIndex,
    /// With the stride index. The tag's top byte displaces the byte count's.
    FlowTag,
    /// The L3 and L4 header types, with the stride index.
    Headers,
}

/// Sets a field, which must be clear and lie within one word.
#[inline(always)]
fn put<const N: usize>(entry: &mut Cqe, offset: usize, bytes: [u8; N]) {
    let mut word = [0; 8];
    word[..N].copy_from_slice(&bytes);
    entry.0[offset / 8] |= u64::from_le_bytes(word) << (offset % 8 * 8);
}

#[inline(always)]
fn put_error(entry: &mut Cqe, syndrome: Syndrome) {
    put(entry, 52, [0, 0, syndrome.vendor_code(), syndrome as u8]);
}

impl RxCqe {
    #[inline(always)]
    pub fn entry(&self) -> Cqe {
        let (common, kind) = (self.common, self.common.kind);
        let mut entry = Cqe::default();
        put(&mut entry, 2, common.wqe_id.to_be_bytes());
        put(&mut entry, 32, common.user_index.to_be_bytes());
        put(&mut entry, 44, self.byte_count.to_be_bytes());
        put(&mut entry, 60, self.counter.to_be_bytes());
        if let Some(syndrome) = common.error {
            put(&mut entry, 20, self.counter.to_be_bytes());
            put_error(&mut entry, syndrome);
            put(&mut entry, 56, common.queue.to_be_bytes());
            put(&mut entry, 63, [RECEIVE_ERROR << 4]);
            return entry;
        }
        put(&mut entry, 0, [kind.tunnel]);
        put(&mut entry, 12, self.hash.to_be_bytes());
        put(&mut entry, 16, [kind.hash_type]);
        put(&mut entry, 20, self.checksum.to_be_bytes());
        put(&mut entry, 28, kind.headers.to_be_bytes());
        put(&mut entry, 30, common.vlan.to_be_bytes());
        put(&mut entry, 36, common.metadata.to_be_bytes());
        put(&mut entry, 48, self.timestamp.to_be_bytes());
        put(&mut entry, 56, kind.tag.to_be_bytes());
        put(&mut entry, 63, [RECEIVED << 4]);
        entry
    }

    /// The title of a run of `packets` that begins with this one.
    #[inline(always)]
    pub fn title(&self, packets: u32) -> Cqe {
        let mut title = *self;
        title.byte_count = packets;
        let mut entry = title.entry();
        put(&mut entry, 63, [COMPRESSED]);
        entry
    }

    /// Whether a mini entry can say all that sets it apart. A flow tag hides the mark of a filler.
    #[inline(always)]
    pub fn fits(&self, format: MiniFormat) -> bool {
        !matches!(format, MiniFormat::FlowTag)
            || (self.byte_count >> 31 == 0 && self.common.error.is_none())
    }

    #[inline(always)]
    pub fn mini(&self, format: MiniFormat) -> [u8; 8] {
        let (kind, count) = (self.common.kind, self.byte_count);
        let with_index = |high: u16| u32::from(high) << 16 | u32::from(self.counter);
        let (first, second) = match format {
            MiniFormat::Hash => (self.hash, count),
            MiniFormat::Checksum => (u32::from(self.checksum) << 16, count),
            MiniFormat::StrideIndex => (with_index(self.checksum), count),
            MiniFormat::FlowTag => (
                with_index(kind.tag as u16),
                kind.tag >> 16 << 24 | count & 0xff_ffff,
            ),
            MiniFormat::Headers => (with_index(kind.headers & 0xff), count),
        };
        (u64::from(first) << 32 | u64::from(second)).to_be_bytes()
    }
}

pub(crate) struct TxCqe {
    pub queue: u32,
    pub user_index: u32,
    pub opcode: u8,
    pub counter: u16,
    pub timestamp: u64,
    pub error: Option<Syndrome>,
}

impl TxCqe {
    pub fn entry(&self) -> Cqe {
        let mut entry = Cqe::default();
        put(&mut entry, 32, self.user_index.to_be_bytes());
        put(&mut entry, 56, self.queue.to_be_bytes());
        put(&mut entry, 56, [self.opcode]);
        put(&mut entry, 60, self.counter.to_be_bytes());
        match self.error {
            None => {
                put(&mut entry, 48, self.timestamp.to_be_bytes());
                put(&mut entry, 63, [SENT << 4]);
            }
            Some(syndrome) => {
                put_error(&mut entry, syndrome);
                // Cards set the solicited bit here, which trips a decoder that does not mask.
                put(&mut entry, 63, [SEND_ERROR << 4 | 2]);
            }
        }
        entry
    }
}
