//! One command file gives the same counters and frames in `dpdk-testpmd` and `pollux testpmd`.

use std::fs;
use std::process::Command;

use etherparse::PacketBuilder;
use pollux_tests::built::{on_simulator, pollux};
use pollux_tests::capture::{Scratch, assert_same};
use pollux_tests::dpdk;
use pollux_tests::flows::{Flow, tagged};
use pollux_tests::frames::{self, SOURCE_MAC, STRANGER_MAC};
use pollux_tests::process::Running;

/// The ports start in the command file, so that frames come only once all is set.
const OPTIONS: &str = "-i --cmdline-file=commands --disable-device-start --no-flush-rx \
    --total-num-mbufs=16384 --rxd=256 --txd=2048";
const FORWARDING: [&str; 2] = ["rx=in.pcap,release=go", "tx=out.pcap"];
const COMPARED_LABELS: [&str; 9] = [
    "-packets:",
    "RX-errors:",
    "Bad-",
    "Forward Stat",
    "statistics for",
    "Flow rule",
    "\ti--\t",
    " hits:",
    " bytes:",
];

struct Case<'a> {
    specs: &'a [&'a str],
    options: &'a str,
    commands: &'a str,
    /// Typed once forwarding has stopped.
    queries: &'a str,
    input: Vec<Vec<u8>>,
    /// How many of the frames port 0 takes.
    taken: usize,
}

#[derive(Debug)]
struct Seen {
    counters: Vec<String>,
    frames: Vec<Vec<u8>>,
}

fn forwarding(commands: &str, input: Vec<Vec<u8>>) -> Case<'_> {
    Case {
        specs: &FORWARDING,
        options: "",
        commands,
        queries: "",
        taken: input.len(),
        input,
    }
}

/// Asks for extended statistics until `is_ready`, given a counter's value on each port.
fn poll(testpmd: &mut Running, ports: usize, is_ready: impl Fn(&dyn Fn(&str) -> Vec<u64>) -> bool) {
    let values = |output: &str, name: &str| -> Vec<u64> {
        let value = |line: &str| line.strip_prefix(name)?.strip_prefix(": ")?.parse().ok();
        output.lines().filter_map(value).collect()
    };
    for _ in 0..3000 {
        let start = testpmd.output_on_stdout().len();
        testpmd.type_line("show port xstats all\nshow config txpkts");
        testpmd.wait_until("answering", |it| {
            it.output_on_stdout()[start..].contains("Split packet")
        });
        let answer = &testpmd.output_on_stdout()[start..];
        assert_eq!(values(answer, "rx_good_packets").len(), ports, "{answer}");
        if is_ready(&|name| values(answer, name)) {
            return;
        }
    }
    panic!("the frames never came:\n{}", testpmd.output());
}

impl Case<'_> {
    fn observe(&self, mut command: Command) -> Seen {
        let (scratch, ports) = (Scratch::with_input(&self.input), self.specs.len());
        fs::write(scratch.path("commands"), self.commands).unwrap();
        for port in 0..ports {
            command.args(["-a", &format!("7f:00.{port},dv_flow_en=0")]);
        }
        let options = format!("-- {OPTIONS} {}", self.options);
        command
            .args(options.split_whitespace())
            .current_dir(&scratch);

        let mut testpmd = Running::spawn(&mut command);
        scratch.release_on(&mut testpmd, "testpmd> ");
        poll(&mut testpmd, ports, |count| match self.taken {
            0 => count("tx_phy_packets")[0] >= 2048,
            taken => count("rx_good_packets")[0] == taken as u64,
        });
        testpmd.type_line("stop");
        poll(&mut testpmd, ports, |count| {
            count("tx_phy_packets") == count("tx_good_packets")
        });
        testpmd.type_line(&format!("show port stats all\n{}\nquit", self.queries));
        let output = testpmd.finish().succeeded().stdout;
        let is_compared = |line: &&str| {
            COMPARED_LABELS.iter().any(|label| line.contains(label)) && !line.contains("extended")
        };
        let counters = output.lines().filter(is_compared);
        let unprompted = |line: &str| line.trim_start_matches("testpmd> ").trim_end().into();
        Seen {
            counters: counters.map(unprompted).collect(),
            frames: scratch.take_output(),
        }
    }

    /// What Pollux did, and what DPDK did.
    fn run(&self) -> [Seen; 2] {
        let mut ours = pollux("testpmd");
        ours.args(self.specs.iter().flat_map(|spec| ["--sim", spec]));
        let mut theirs = on_simulator(self.specs, "stdbuf");
        theirs.args(["-oL", "dpdk-testpmd"]);
        [ours, theirs].map(|mut command| {
            command.args(dpdk::eal_options());
            self.observe(command)
        })
    }

    /// Requires agreement, and returns the frames that were sent.
    #[track_caller]
    fn agree(&self) -> Vec<Vec<u8>> {
        let [mut ours, mut theirs] = self.run();
        if self.commands.contains("tso set") {
            // DPDK counts more bytes for segmented packets than it sends, so the frames judge.
            let sent: usize = ours.frames.iter().map(Vec::len).sum();
            let [our_line, _] = [&mut ours, &mut theirs].map(|it| it.counters.pop().unwrap());
            assert!(
                our_line.ends_with(&format!("TX-bytes:  {sent}")),
                "{our_line}"
            );
        }
        assert_eq!(ours.counters.join("\n"), theirs.counters.join("\n"));
        assert!(ours.counters.len() > 8, "{:?}", ours.counters);
        if self.options.contains("--txq") {
            // Queues keep no order among themselves.
            ours.frames.sort();
            theirs.frames.sort();
        }
        assert_same(&ours.frames, &theirs.frames);
        ours.frames
    }
}

fn mixed() -> Vec<Vec<u8>> {
    frames::mixed(3000, 7)
}

#[test]
fn io_with_rss_and_flow_rules() {
    let commands = "port start all\n\
        flow create 0 ingress pattern eth / ipv4 src spec 10.0.0.64 src prefix 26 / tcp dst is 80 / end \
            actions queue index 3 / count / end\n\
        flow create 0 priority 1 ingress pattern eth / ipv6 / udp / end actions rss types ipv6-udp end queues 1 2 end / end\n\
        start\n";
    let case = Case {
        options: "--rxq=4 --txq=4",
        queries: "flow list 0\nflow query 0 0 count\nflow destroy 0 rule 1",
        ..forwarding(commands, mixed())
    };
    assert_eq!(case.agree().len(), 3000);
}

#[test]
fn mac_with_a_peer_and_tags_stripped_and_inserted() {
    let commands = "set fwd mac\ntx_vlan set 1 99\nport start all\nstart\n";
    let case = Case {
        options: "--eth-peer=1,02:11:22:33:44:55 --enable-hw-vlan-strip",
        ..forwarding(commands, mixed())
    };
    let sent = case.agree();
    assert_eq!(sent[0][..6], [0x02, 0x11, 0x22, 0x33, 0x44, 0x55]);
    assert_eq!(sent[0][12..16], [0x81, 0, 0, 99]);
}

#[test]
fn tags_stripped_in_one_queue_of_two() {
    let commands = "port start all\nvlan set stripq on 0,1\nstart\n";
    let frames = Flow::assorted(120).map(|flow| tagged(&flow.frame(STRANGER_MAC), 5));
    let case = Case {
        options: "--rxq=2 --txq=2",
        ..forwarding(commands, frames.collect())
    };
    let sent = case.agree();
    let with_tags = sent.iter().filter(|it| it[12..14] == [0x81, 0]).count();
    assert!((1..sent.len()).contains(&with_tags), "{with_tags}");
}

#[test]
fn macswap_behind_an_address_filter() {
    let commands = "set fwd macswap\nport start all\nset promisc all off\n\
        mac_addr add 0 02:00:00:00:bb:02\nstart\n";
    let mut case = forwarding(
        commands,
        vec![frames::udp([2, 9, 9, 9, 9, 9], 1, &[0; 30]); 50],
    );
    case.input.extend(mixed());
    case.taken = 3000;
    assert_eq!(case.agree()[0][..6], SOURCE_MAC);
}

#[test]
fn tuple_swap() {
    let sent = forwarding("set fwd 5tswap\nport start all\nstart\n", mixed()).agree();
    assert_eq!(sent.len(), 3000);
}

#[test]
fn rxonly_after_first_bursts() {
    let commands =
        "set fwd rxonly\nset burst 8\nset txpkts 200\nport start all\nstart tx_first 3\n";
    assert_eq!(forwarding(commands, mixed()).agree().len(), 24);
}

/// Plain frames, then the same inside VXLAN, with their last bytes changed under their checksums.
fn damaged() -> Vec<Vec<u8>> {
    let plain = frames::mixed(1000, 8);
    let tunnelled = plain.iter().filter(|it| it.len() < 1400).map(|inner| {
        let (mut frame, inside) = (Vec::new(), [&[8, 0, 0, 0, 0, 0, 1, 0], &inner[..]].concat());
        let outer = PacketBuilder::ethernet2(SOURCE_MAC, STRANGER_MAC).ipv4([1; 4], [2; 4], 64);
        outer.udp(5000, 4789).write(&mut frame, &inside).unwrap();
        frame[40..42].fill(0);
        frame
    });
    let mut frames: Vec<_> = plain.iter().cloned().chain(tunnelled).collect();
    frames
        .iter_mut()
        .for_each(|frame| *frame.last_mut().unwrap() ^= 1);
    frames
}

#[test]
fn csum_in_software() {
    let commands =
        "set fwd csum\ncsum parse-tunnel on 1\ncsum mac-swap off 1\nport start all\nstart\n";
    let case = forwarding(commands, damaged());
    assert_ne!(case.agree(), case.input);
}

#[test]
fn csum_by_the_card_with_tso() {
    let commands = "set fwd csum\ncsum parse-tunnel on 1\ncsum set ip hw 1\ncsum set udp hw 1\n\
        csum set tcp hw 1\ncsum set outer-ip hw 1\ntso set 300 1\nport start all\nstart\n";
    let case = forwarding(commands, damaged());
    assert!(case.agree().len() > case.input.len());
}

#[test]
fn icmpecho() {
    let arp = [
        &[0xff; 6][..],
        &SOURCE_MAC,
        &[8, 6, 0, 1, 8, 0, 6, 4, 0, 1],
        &SOURCE_MAC,
        &[10, 0, 0, 1],
        &[0; 6],
        &[10, 0, 0, 2],
        &[0; 18],
    ];
    let mut to_group = Vec::new();
    let group =
        PacketBuilder::ethernet2(SOURCE_MAC, STRANGER_MAC).ipv4([10, 0, 0, 5], [224, 0, 0, 1], 9);
    group
        .icmpv4_echo_request(1, 2)
        .write(&mut to_group, &[7; 40])
        .unwrap();
    let input = [vec![arp.concat(), to_group], mixed()].concat();
    let case = Case {
        specs: &["rx=in.pcap,tx=out.pcap,release=go"],
        ..forwarding("set fwd icmpecho\nport start all\nstart\n", input)
    };
    assert!((100..1000).contains(&case.agree().len()));
}

/// A generator's counts depend on when it is stopped, but not its frames.
#[track_caller]
fn generators_agree(options: &str, commands: &str) {
    let case = Case {
        specs: &["tx=out.pcap"],
        options,
        ..forwarding(commands, Vec::new())
    };
    let [ours, theirs] = case.run();
    assert_same(&ours.frames[..2048], &theirs.frames[..2048]);
    assert_ne!(ours.frames[0], ours.frames[1]);
}

#[test]
fn txonly() {
    let options = "--txonly-multi-flow --tx-ip=10.1.0.1,10.2.0.2 --tx-udp=7,8";
    generators_agree(
        options,
        "set fwd txonly\nset txpkts 70\nport start all\nstart\n",
    );
}

#[test]
fn flowgen() {
    generators_agree(
        "--flowgen-flows=300",
        "set fwd flowgen\nport start all\nstart\n",
    );
}
