//! The WQE parser, on WQEs that are nearly right.

use std::sync::atomic::AtomicU64;

use pollux_fuzz::{Result, Unstructured, list};

use super::bus::Memory;
use super::caps::Caps;
use super::frames::Frames;
use super::mkey::Mkeys;
use super::tx::Workspace;
use super::wqe::gather;
use crate::Model;

const DOMAIN: u32 = 1;
const FIRST_KEY: u32 = 0x18_0001;
const REGION_LEN: usize = 512;
/// The address by which descriptors name the region.
const START: u64 = 0x1000;

/// Memory that a send may only gather from. A read outside it panics.
impl Memory for Vec<u8> {
    fn len(&self) -> usize {
        self.len()
    }

    fn append(&self, offset: usize, length: usize, bytes: &mut Vec<u8>) {
        bytes.extend(&self[offset..offset + length]);
    }

    fn read<const N: usize>(&self, _: usize) -> [u8; N] {
        panic!("a buffer was read as a ring")
    }

    fn load_be32(&self, _: usize) -> u32 {
        panic!("a buffer was read as a doorbell record")
    }

    fn publish_line(&self, _: usize, _: [u64; 8]) {
        panic!("a buffer was written as a CQ")
    }

    fn write(&self, _: usize, _: &[u8]) {
        panic!("a send wrote to its buffer")
    }

    fn register(&self, _: usize) -> &AtomicU64 {
        panic!("a buffer has no registers")
    }
}

#[derive(Clone, Debug)]
enum Segment {
    Pointer { offset: i16, length: u32, key: u32 },
    Inline(Vec<u8>),
    Noise([u8; 16]),
}

fn segment(input: &mut Unstructured) -> Result<Segment> {
    Ok(match input.int_in_range(0..=13u8)? {
        0..8 => Segment::Pointer {
            offset: 0,
            length: input.int_in_range(1..=199)?,
            key: 0,
        },
        8..10 => Segment::Pointer {
            offset: input.int_in_range(-64..=599)?,
            length: input.int_in_range(0..=599)?,
            key: input.int_in_range(0..=1)?,
        },
        10..13 => Segment::Inline(list(input, 79, |input| input.arbitrary())?),
        _ => Segment::Noise(input.arbitrary()?),
    })
}

/// A number up to one of these limits.
fn up_to(input: &mut Unstructured, limits: &[u16]) -> Result<u16> {
    let limit = *input.choose(limits)?;
    input.int_in_range(0..=limit)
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

#[test]
fn fuzz_send_descriptors() {
    pollux_fuzz::run(3000, |input| {
        let model = *input.choose(Model::ALL)?;
        let opcode =
            *input.choose(&[[0, 0x0a], [0, 0x0e], [1, 0x0e], [0, 0x29], [0, 0], [7, 7]])?;
        let mut ethernet = [0; 12];
        for byte in &mut ethernet {
            *byte = up_to(input, &[0, 63, 255])? as u8;
        }
        let header = match input.ratio(1u8, 4)? {
            true => 18,
            false => up_to(input, &[0, 199, u16::MAX])?,
        };
        let data = list(input, 5, segment)?;
        let damage = list(input, 2, |input| input.arbitrary::<(u16, u8)>())?;

        let mut mkeys = Mkeys::default();
        let region = packet()[..REGION_LEN].to_vec();
        assert_eq!(mkeys.create(1, DOMAIN, START, region, false), FIRST_KEY);

        let mut wqe = descriptor(opcode, ethernet, header, &data);
        let length = wqe.len();
        for (at, byte) in damage {
            wqe[usize::from(at) % length] = byte;
        }
        let (caps, mut packets) = (Caps::of(model, false, None), Frames::default());
        let outcome = gather(&wqe, &caps, &mkeys, DOMAIN, &mut packets);
        if let Ok(request) = outcome {
            let (mut workspace, mut sent) = (Workspace::default(), 0);
            packets.for_each_mut(|packet| {
                request.apply(packet, &mut workspace, |frame| sent += frame.len());
            });
            assert!(sent >= packets.bytes.len());
        }
        Ok(())
    });
}
