//! The descriptor parser, on descriptors that are nearly right.

use std::ops::Range;

use proptest::prelude::*;
use proptest::sample::select;

use super::caps::Caps;
use super::dma::Memory;
use super::frames::Frames;
use super::keys::Keys;
use super::offload::Workspace;
use super::wqe::gather;
use crate::{Model, Spec};

const DOMAIN: u32 = 1;
const FIRST_KEY: u32 = 0x18_0001;
const REGION_LEN: usize = 512;
/// The address by which descriptors name the region.
const START: u64 = 0x1000;
/// Lies on both sides of the region. Sixteen in a row are nowhere else.
const FORBIDDEN: u8 = 0xa5;

#[derive(Clone, Debug)]
enum Segment {
    Pointer { offset: i16, length: u32, key: u32 },
    Inline(Vec<u8>),
    Noise([u8; 16]),
}

fn segment() -> impl Strategy<Value = Segment> {
    let pointer = |offsets: Range<i16>, lengths: Range<u32>, keys: Range<u32>| {
        (offsets, lengths, keys).prop_map(|(offset, length, key)| Segment::Pointer {
            offset,
            length,
            key,
        })
    };
    prop_oneof![
        8 => pointer(0..1, 1..200, 0..1),
        2 => pointer(-64..600, 0..600, 0..2),
        3 => prop::collection::vec(any::<u8>(), 0..80).prop_map(Segment::Inline),
        1 => any::<[u8; 16]>().prop_map(Segment::Noise),
    ]
}

/// TCP in VXLAN, so that every offload has headers to work on.
fn packet() -> Vec<u8> {
    let link = || etherparse::PacketBuilder::ethernet2([2; 6], [4; 6]);
    let (mut inner, mut outer) = (vec![8, 0, 0, 0, 0, 0, 1, 0], Vec::new());
    let tcp = link().ipv6([1; 16], [2; 16], 9).tcp(1, 2, 3, 4);
    tcp.write(&mut inner, &[7; REGION_LEN]).unwrap();
    let udp = link().ipv4([1; 4], [2; 4], 9).udp(1, 4789);
    udp.write(&mut outer, &inner).unwrap();
    outer
}

fn descriptor(opcode: [u8; 2], ethernet: [u8; 12], header: u16, data: &[Segment]) -> Vec<u8> {
    let mut wqe = vec![0; 16];
    [wqe[0], wqe[3]] = opcode;
    wqe.extend(ethernet.into_iter().chain(header.to_be_bytes()));
    wqe.extend(&packet()[..usize::from(header & 0xff)]);
    for segment in data {
        wqe.resize(wqe.len().next_multiple_of(16), 0);
        match segment {
            Segment::Pointer {
                offset,
                length,
                key,
            } => {
                wqe.extend([*length, FIRST_KEY + key].map(u32::to_be_bytes).concat());
                wqe.extend(START.wrapping_add_signed((*offset).into()).to_be_bytes());
            }
            Segment::Inline(bytes) => {
                wqe.extend((1 << 31 | bytes.len() as u32).to_be_bytes());
                wqe.extend(bytes);
            }
            Segment::Noise(bytes) => wqe.extend(bytes),
        }
    }
    wqe.resize(wqe.len().next_multiple_of(16), 0);
    wqe
}

proptest! {
    #![proptest_config(crate::seeded(3000))]

    #[test]
    fn fuzz_send_descriptors(
        model in select(Model::ALL),
        opcode in select(&[[0, 0x0a], [0, 0x0e], [1, 0x0e], [0, 0x29], [0, 0], [7, 7]][..]),
        ethernet in prop::array::uniform12(prop_oneof![Just(0), 0..64u8, any::<u8>()]),
        header in prop_oneof![Just(0), Just(18), 0..200u16, any::<u16>()],
        data in prop::collection::vec(segment(), 0..6),
        damage in prop::collection::vec(any::<(usize, u8)>(), 0..3),
    ) {
        let fence = [FORBIDDEN; 1024];
        let lent = [&fence, &packet()[..REGION_LEN], &fence].concat();
        let address = lent[fence.len()..].as_ptr().expose_provenance() as u64;
        // SAFETY: `lent` outlives `keys`, and a region that is not writable is only read.
        let memory = unsafe { Memory::pin(address, REGION_LEN as u64) }.unwrap();
        let mut keys = Keys::default();
        prop_assert_eq!(keys.register(DOMAIN, START, memory, false), FIRST_KEY);

        let mut wqe = descriptor(opcode, ethernet, header, &data);
        let length = wqe.len();
        damage.into_iter().for_each(|(at, byte)| wqe[at % length] = byte);
        let (caps, mut packets) = (Caps::of(&Spec::new().model(model)), Frames::default());
        let outcome = gather(&wqe, &caps, &keys, DOMAIN, &mut packets);
        prop_assert!(!packets.bytes.windows(16).any(|bytes| bytes == [FORBIDDEN; 16]));

        if let Ok(request) = outcome {
            let (mut workspace, mut sent) = (Workspace::default(), 0);
            packets.for_each_mut(|packet| {
                request.apply(packet, &mut workspace, |frame| sent += frame.len());
            });
            prop_assert!(sent >= packets.bytes.len());
        }
    }
}
