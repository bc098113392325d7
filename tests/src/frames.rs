//! Frames for tests, each unlike any other.

use etherparse::{PacketBuilder, VlanId};
use fastrand::Rng;

/// The source address of every frame made here.
pub const SOURCE_MAC: [u8; 6] = [0x02, 0, 0, 0, 0xaa, 0x01];
/// An address that no simulated port has.
pub const STRANGER_MAC: [u8; 6] = [0x02, 0, 0, 0, 0xbb, 0x02];

/// An IPv4 UDP frame of one flow.
pub fn udp(destination: [u8; 6], flow: u16, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    let link = PacketBuilder::ethernet2(SOURCE_MAC, destination);
    link.ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64)
        .udp(flow, 9)
        .write(&mut frame, payload)
        .unwrap();
    frame
}

/// Frames of up to 1518 bytes for [`STRANGER_MAC`]: TCP, UDP and ICMP, over IPv4 and IPv6, tagged
/// and not. Each kind comes in a run, as only alike frames have their completions compressed.
pub fn mixed(count: usize, seed: u64) -> Vec<Vec<u8>> {
    let mut random = Rng::with_seed(seed);
    let mut kind = 0;
    let next = |number| {
        if random.u8(..) < 8 {
            kind = random.u8(..12);
        }
        of_kind(kind, number, &mut random)
    };
    (0..count as u32).map(next).collect()
}

fn of_kind(kind: u8, number: u32, random: &mut Rng) -> Vec<u8> {
    let (tagged, v6, transport) = (kind & 1 != 0, kind & 2 != 0, kind / 4);
    let link = PacketBuilder::ethernet2(SOURCE_MAC, STRANGER_MAC);
    let (host, vlan) = (random.u8(..), VlanId::try_new(7).unwrap());
    let network = match (tagged, v6) {
        (false, false) => link.ipv4([10, 0, 0, host], [10, 1, 0, 1], 64),
        (false, true) => link.ipv6([host; 16], [0x20; 16], 64),
        (true, false) => link
            .single_vlan(vlan)
            .ipv4([10, 0, 0, host], [10, 1, 0, 1], 64),
        (true, true) => link.single_vlan(vlan).ipv6([host; 16], [0x20; 16], 64),
    };
    let longest = if random.u8(..4) == 0 { 1440 } else { 100 };
    let mut payload = vec![0; random.usize(4..=longest)];
    random.fill(&mut payload);
    payload[..4].copy_from_slice(&number.to_be_bytes());
    let (mut frame, port) = (Vec::new(), random.u16(10_000..));
    match transport {
        0 => network.udp(port, 9).write(&mut frame, &payload),
        1 => network
            .tcp(port, 80, number, 1000)
            .write(&mut frame, &payload),
        _ if v6 => network
            .icmpv6_echo_request(port, 1)
            .write(&mut frame, &payload),
        _ => network
            .icmpv4_echo_request(port, 1)
            .write(&mut frame, &payload),
    }
    .unwrap();
    frame
}
