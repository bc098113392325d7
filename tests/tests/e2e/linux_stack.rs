//! Linux's own TCP/IP stack as the judge, at the far end of `tap=`.

use std::fs;
use std::io::Read;
use std::net::TcpListener;
use std::process::Command;
use std::thread;
use std::time::Duration;

use etherparse::{PacketBuilder, SlicedPacket, TcpHeader, TcpOptionElement, TransportSlice};
use pollux_pmd::{Burst, PortConfig, TxFlags, TxOffload, TxOffloads};
use pollux_tests::built::pollux_path;
use pollux_tests::namespace::{Namespace, rerun_isolated};
use pollux_tests::process::{Running, run};
use pollux_tests::rig::Rig;

fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

/// Two networks, 10.9.0.1 and 10.9.0.2, with nothing between them but `pollux l2fwd`.
fn joined(options: &str) -> (Running, [Namespace; 2]) {
    let middle = Namespace::isolated();
    let arguments = "l2fwd --sim tap=end1 --sim tap=end2 -P --no-mac-updating --json";
    let mut command = middle.command(pollux_path());
    let mut forwarder = Running::spawn(
        command
            .args(arguments.split(' '))
            .args(options.split_whitespace()),
    );
    forwarder.wait_for_output("-> port 0");
    let ends = [1, 2].map(|n| {
        let end = middle.sibling();
        middle.shell(&format!("ip link set end{n} netns {}", end.id()));
        end.shell(&format!(
            "ip address add 10.9.0.{n}/24 dev end{n}; ip link set end{n} up"
        ));
        end
    });
    (forwarder, ends)
}

#[test]
fn two_networks_exchange_pings_and_100_mb_of_tcp_through_l2fwd() {
    let (forwarder, [left, right]) = joined("");
    left.shell("ping -c 5 -i 0.01 -w 60 -s 4000 10.9.0.2")
        .printed(" 5 received");

    let directory = tempfile::tempdir().unwrap();
    let (sent, place) = (noise(100_000_000), directory.path().display());
    fs::write(directory.path().join("sent"), &sent).unwrap();
    let listen = format!("nc -dlnv 10.9.0.2 5000 >'{place}/received'");
    let mut listener = Running::spawn(right.command("sh").args(["-c", &listen]));
    listener.wait_for_output("Listening");
    left.shell(&format!("nc -Nn 10.9.0.2 5000 <'{place}/sent'"));
    listener.finish().succeeded();
    assert!(fs::read(directory.path().join("received")).unwrap() == sent);

    let report = forwarder.interrupt().succeeded().json();
    assert!(report["ports"][1]["tx"]["bytes"].as_u64().unwrap() > 100_000_000);
    assert_eq!(report["simulator"]["breaches"], serde_json::json!([]));
}

#[test]
fn a_sleeping_l2fwd_is_woken_for_every_ping() {
    let (forwarder, [left, _right]) = joined("--sleep --queues 2");
    left.shell("ping -c 100 -A -w 60 10.9.0.2")
        .printed(" 100 received");
    left.shell("ping -c 20 -i 0.02 -w 60 10.9.0.2")
        .printed(" 20 received");
    let report = forwarder.interrupt().succeeded().json();
    assert!(report["wakeups"].as_u64().unwrap() >= 5, "{report:#}");
}

const KERNEL_MAC: [u8; 6] = [2, 0, 0, 0, 0, 0x77];
const SEGMENT_SIZE: u16 = 1400;

/// Just enough of a TCP sender. It never sends again, so one bad segment stalls it.
struct Sender {
    rig: Rig,
    header: TcpHeader,
}

impl Sender {
    /// Sends one packet, with its checksums left for the card, and waits until all is acknowledged.
    fn exchange(&mut self, payload: &[u8]) {
        let (rig, mut frame) = (&mut self.rig, Vec::new());
        let network =
            PacketBuilder::ethernet2(rig.mac(), KERNEL_MAC).ipv4([10, 9, 0, 2], [10, 9, 0, 1], 64);
        network
            .tcp_header(self.header.clone())
            .write(&mut frame, payload)
            .unwrap();
        for checksum in [24, 50] {
            frame[checksum..][..2].fill(0);
        }
        let checksums = TxOffload::new().with(TxFlags::IP_CHECKSUM | TxFlags::TCP_CHECKSUM);
        let (mut packet, mut burst) = (rig.pool.packet(&frame).unwrap(), Burst::new(1));
        packet.set_tx_offload(match payload {
            [] => checksums,
            _ => checksums.headers(14, 20, 20).segment(SEGMENT_SIZE),
        });
        burst.push(packet).unwrap();
        assert_eq!(rig.tx[0].send(&mut burst), 1);

        let used = payload.len() as u32 + u32::from(self.header.syn);
        self.header.sequence_number += used;
        for _ in 0..30_000 {
            for (_, reply) in rig.receive() {
                if let Some(TransportSlice::Tcp(tcp)) =
                    SlicedPacket::from_ethernet(reply.data()).unwrap().transport
                    && tcp.acknowledgment_number() == self.header.sequence_number
                {
                    self.header.acknowledgment_number =
                        tcp.sequence_number().wrapping_add(tcp.syn().into());
                    return;
                }
            }
            thread::sleep(Duration::from_millis(1));
        }
        panic!("no acknowledgement of {:?}", self.header);
    }
}

#[test]
fn linux_accepts_a_stream_that_the_card_segments() {
    if rerun_isolated() {
        return;
    }
    for model in ["cx4lx", "cx5"] {
        let offloads = TxOffloads::CHECKSUM | TxOffloads::TSO | TxOffloads::CHAINS;
        let rig = Rig::started(
            &format!("model={model},tap=far"),
            &PortConfig::new().tx_offloads(offloads),
        );
        let script = format!(
            "ip link set far address 02:00:00:00:00:77; ip address add 10.9.0.1/24 dev far
             ip route replace 10.9.0.0/24 dev far quickack 1
             ip neighbour add 10.9.0.2 lladdr {} dev far",
            rig.port.mac_address()
        );
        run(Command::new("sh").args(["-ec", &script])).succeeded();
        let listener = TcpListener::bind("10.9.0.1:0").unwrap();
        let mut header = TcpHeader::new(4000, listener.local_addr().unwrap().port(), 0, 1000);
        header.syn = true;
        header
            .set_options(&[TcpOptionElement::MaximumSegmentSize(SEGMENT_SIZE)])
            .unwrap();
        let mut sender = Sender { rig, header };
        sender.exchange(&[]);
        sender.header.set_options(&[]).unwrap();
        (sender.header.syn, sender.header.ack) = (false, true);

        let (stream, mut connection) = (noise(2_000_000), None);
        for piece in stream.chunks(30_001) {
            sender.exchange(piece);
            let connection = connection.get_or_insert_with(|| listener.accept().unwrap().0);
            let mut received = vec![0; piece.len()];
            connection.read_exact(&mut received).unwrap();
            assert!(received == piece);
        }
        let segments = sender.rig.card.cable().counters().sent;
        assert!(segments > stream.len() as u64 / u64::from(SEGMENT_SIZE));
        assert_eq!(sender.rig.port.stats().tx.packets, segments);
    }
}
