//! The programs in `examples/`, each run on a simulated card.

use std::fs;
use std::time::UNIX_EPOCH;

use etherparse::{PacketBuilder, TcpOptionElement};
use pollux_pmd::flow::{self, HeaderField, Ipv4, Masked};
use pollux_pmd::{MacAddress, PortConfig};
use pollux_tests::built::{example, on_simulator, pollux_path, simulator_library};
use pollux_tests::capture::{self, Scratch, assert_same};
use pollux_tests::flows::{Carried, Flow};
use pollux_tests::namespace::Namespace;
use pollux_tests::process::{Running, run};
use pollux_tests::rig::Rig;
use pollux_tests::{frames, tshark};

#[test]
fn l2fwd_forwards_with_new_addresses() {
    let frames = frames::mixed(2000, 7);
    let scratch = Scratch::with_input(&frames);
    let mut command = on_simulator(&["rx=in.pcap,release=go", "tx=out.pcap"], example("l2fwd"));
    let mut forwarder = Running::spawn(command.args(["7f:00.0", "7f:00.1"]).current_dir(&scratch));
    scratch.release_on(&mut forwarder, "forwarding");
    forwarder.wait_until("forwarding all", |_| scratch.output_is_complete());
    let output = scratch.take_output();
    let addresses = [&[2, 0, 0, 0, 0, 1], &output[0][6..12]].concat();
    assert_ne!(addresses[6..], frames::SOURCE_MAC);
    let readdressed = frames
        .iter()
        .map(|frame| [&addresses, &frame[12..]].concat());
    assert_same(&output, &readdressed.collect::<Vec<_>>());
}

#[test]
fn capture_writes_the_first_frames_and_overwrites_nothing() {
    let frames = frames::mixed(2000, 8);
    let scratch = Scratch::with_input(&frames);
    let mut command = on_simulator(&["rx=in.pcap,release=go"], example("capture"));
    command
        .args(["simeth0", "1500", "out.pcap"])
        .current_dir(&scratch);
    let mut capture = Running::spawn(&mut command);
    scratch.release_on(&mut capture, "capturing on");
    capture.finish().succeeded().printed("1500 frames captured");
    run(&mut command).failed_with("exists");
    assert_same(&scratch.take_output(), &frames[..1500]);
}

#[test]
fn the_async_receiver_wakes_for_every_frame() {
    let frames = frames::mixed(5000, 9);
    let scratch = Scratch::with_input(&frames);
    let mut command = on_simulator(&["rx=in.pcap,release=go"], example("async_receiver"));
    let mut receiver = Running::spawn(command.args(["mlx5_0", "5000"]).current_dir(&scratch));
    scratch.release_on(&mut receiver, "receiving on");
    receiver
        .finish()
        .succeeded()
        .printed(&format!("5000 frames, {} bytes", frames.concat().len()));
}

#[test]
fn the_tokio_receiver_takes_its_group_and_tells_the_time() {
    let flow = Flow::new(Carried::Udp, "10.0.0.1:1", "239.1.2.3:5000");
    let scratch = Scratch::with_input(&vec![flow.frame([1, 0, 0x5e, 1, 2, 3]); 2000]);
    let mut command = on_simulator(&["rx=in.pcap,release=go"], example("tokio_receiver"));
    command.args(["mlx5_0", "239.1.2.3", "2000"]);
    let now = || UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let (start, mut receiver) = (now(), Running::spawn(command.current_dir(&scratch)));
    scratch.release_on(&mut receiver, "receiving 239.1.2.3");
    let output = receiver.finish().succeeded().stdout;
    let (_, time) = output.split_once("2000 frames, the last at ").unwrap();
    let time: f64 = time.split_whitespace().next().unwrap().parse().unwrap();
    assert!((start - 60.0..now() + 60.0).contains(&time), "{time}");
}

#[test]
fn curl_fetches_pages_from_the_smoltcp_server() {
    let network = Namespace::isolated();
    let mut command = network.command(pollux_path());
    command.env("POLLUX_SIM_LIBRARY", simulator_library());
    command
        .args(["run", "--sim", "tap=web", "--"])
        .arg(example("http_server"));
    let mut server = Running::spawn(command.args(["7f:00.0", "10.9.0.2/24"]));
    server.wait_for_output("serving http://10.9.0.2/");
    network.shell("ip address add 10.9.0.1/24 dev web");
    // More pages than the server has sockets.
    let pages = network.shell("curl -sS --noproxy '*' --max-time 60 'http://10.9.0.2/[1-40]'");
    assert_eq!(pages.stdout.matches("Hello from Pollux\n").count(), 40);
}

/// A TCP SYN that offers `mss`, or without one a UDP datagram.
fn ipv4(addresses: [[u8; 4]; 2], ttl: u8, mss: Option<u16>, number: u16) -> Vec<u8> {
    let link = PacketBuilder::ethernet2(frames::SOURCE_MAC, [0xff; 6]);
    let (ip, mut frame) = (link.ipv4(addresses[0], addresses[1], ttl), Vec::new());
    let payload = number.to_be_bytes().repeat(10);
    match mss.map(TcpOptionElement::MaximumSegmentSize) {
        Some(mss) => {
            let syn = ip.tcp(4000, 80, 1, 1000).syn().options(&[mss]).unwrap();
            syn.write(&mut frame, &payload)
        }
        None => ip.udp(4000, 9).write(&mut frame, &payload),
    }
    .unwrap();
    frame
}

/// Waits until the captures hold `frames` between them, and reads each.
fn await_captures(
    program: &mut Running,
    scratch: &Scratch,
    names: &[&str],
    frames: &[Vec<u8>],
) -> Vec<Vec<Vec<u8>>> {
    let size = |name: &&str| fs::metadata(scratch.path(name)).map_or(0, |it| it.len() as usize);
    let expected = 24 * names.len() + 16 * frames.len() + frames.concat().len();
    program.wait_until("sending all", |_| {
        names.iter().map(size).sum::<usize>() >= expected
    });
    names
        .iter()
        .map(|name| capture::read(&scratch.path(name)))
        .collect()
}

#[test]
fn rules_alone_translate_as_the_router_does() {
    let mut input = Vec::from_iter((0..600_u16).map(|n| {
        let (source, mss) = (
            [10, n as u8, (n >> 8) as u8, 7],
            n.is_multiple_of(3).then_some(1460),
        );
        ipv4(
            [source, [198, 18 + u8::from(n % 7 != 0), 7, 7]],
            (n % 5) as u8,
            mss,
            n,
        )
    }));
    // A datagram with no checksum, and a fragment.
    input[2][40..42].fill(0);
    input[4][20..22].copy_from_slice(&[0, 0x80]);
    let checksum = etherparse::Ipv4Header::from_slice(&input[4][14..])
        .unwrap()
        .0
        .calc_header_checksum();
    input[4][24..26].copy_from_slice(&checksum.to_be_bytes());

    let mut rig = Rig::started("", &PortConfig::new());
    let mac = rig.mac();
    let routed = Ipv4::new().destination(Masked::prefix([198, 19, 0, 0].into(), 16));
    for rule in [
        flow::ingress()
            .ipv4(Ipv4::new().ttl(Masked::new(0, !1)))
            .then()
            .drop(),
        (flow::ingress().ipv4(routed.fragment(false)).then())
            .set_destination_mac(MacAddress([2, 0, 0, 0, 0, 0]))
            .set_source_mac(MacAddress(mac))
            .set(HeaderField::Ipv4Source.bits(16, 16), 100 << 8 | 64)
            .decrement_ttl()
            .queue(0)
            .priority(1),
        flow::ingress().then().drop().priority(2),
    ] {
        rig.port.add_flow(&rule).unwrap();
    }
    let mut by_rules = rig.feed_frames(&input);
    assert!(by_rules.len() > 300);

    let scratch = Scratch::with_input(&input);
    let mut command = on_simulator(&["rx=in.pcap,release=go,tx=0.pcap"], example("router"));
    let mut router = Running::spawn(
        command
            .args(["--software", "7f:00.0"])
            .current_dir(&scratch),
    );
    scratch.release_on(&mut router, "routing");
    let routed = await_captures(&mut router, &scratch, &["0.pcap"], &by_rules).remove(0);
    // Each simulated port has an address of its own.
    for frame in by_rules.iter_mut().filter(|it| it[6..12] == mac) {
        frame[6..12].copy_from_slice(&routed[0][6..12]);
    }
    assert_same(&by_rules, &routed);
}

#[test]
fn the_router_translates_alike_with_the_cards_checksums_and_its_own() {
    let flow = |n: u16, prefix: [u8; 2], ttl| {
        let source = [prefix[0], prefix[1], (n >> 8) as u8, n as u8];
        ipv4(
            [source, [198, 19, 7, 7]],
            ttl,
            n.is_multiple_of(3).then_some(1460),
            n,
        )
    };
    let good: Vec<_> = (0..500).map(|n| flow(n, [10, 1], 64)).collect();
    let damaged = |at: usize| {
        let mut frame = good[1].clone();
        frame[at] ^= 1;
        frame
    };
    let unrouted = ipv4([[10, 1, 0, 1], [198, 20, 0, 1]], 64, None, 0);
    let bad = vec![flow(0, [10, 1], 1), unrouted, damaged(24), damaged(50)];
    for options in [&[][..], &["--software"]] {
        let scratch = Scratch::with_input(&[bad.clone(), good.clone()].concat());
        let specs = ["rx=in.pcap,release=go,tx=0.pcap", "tx=1.pcap", "tx=2.pcap"];
        let mut command = on_simulator(&specs, example("router"));
        command
            .args(options)
            .args(["7f:00.0", "7f:00.1", "7f:00.2"]);
        let mut router = Running::spawn(command.current_dir(&scratch));
        scratch.release_on(&mut router, "routing");
        let ports = await_captures(
            &mut router,
            &scratch,
            &["0.pcap", "1.pcap", "2.pcap"],
            &good,
        );
        let mut numbers = Vec::new();
        for (port, sent) in (0..).zip(ports) {
            assert!(sent.len() > 100, "port {port} has {}", sent.len());
            for frame in sent {
                let number = u16::from_be_bytes(*frame.last_chunk().unwrap());
                assert_eq!(frame[..6], [2, 0, 0, 0, 0, port]);
                assert_eq!(frame[12..], flow(number, [100, 64 + port], 63)[12..]);
                numbers.push(number);
            }
        }
        numbers.sort();
        assert!(numbers.into_iter().eq(0..500));
    }
}

#[test]
fn the_generator_sends_just_so_many_numbered_frames() {
    let scratch = Scratch::with_input(&[]);
    let mut command = on_simulator(&["tx=out.pcap"], example("generator"));
    command.args(["7f:00.0", "3001"]).current_dir(&scratch);
    run(&mut command).succeeded().printed("3001 frames sent");
    let sent = scratch.take_output();
    let fields = |frame: &Vec<u8>| [&frame[34..36], &frame[42..50]].concat();
    let expected = |n: u64| {
        [
            &(1024 + n as u16 % 1024).to_be_bytes()[..],
            &n.to_be_bytes(),
        ]
        .concat()
    };
    assert!(sent.iter().map(fields).eq((0..3001).map(expected)));
    assert!(
        tshark::verdicts(&sent, false)
            .iter()
            .all(|it| *it == [true, true])
    );
}

#[test]
fn the_tunnel_wraps_clamps_and_unwraps() {
    let inner = |mss| ipv4([[10, 0, 0, 1], [10, 0, 0, 2]], 64, mss, 5);
    let wrapped = |from: u8, to: u8, network: u8, inner: &[u8]| {
        let link = PacketBuilder::ethernet2(frames::SOURCE_MAC, [0xff; 6]);
        let udp = link
            .ipv4([192, 0, 2, from], [192, 0, 2, to], 64)
            .udp(50_000, 4789);
        let (vxlan, mut frame) = (
            [&[8, 0, 0, 0, 0, 0, network, 0], inner].concat(),
            Vec::new(),
        );
        udp.write(&mut frame, &vxlan).unwrap();
        frame
    };
    let from_lan = [None, Some(1460), Some(536)].map(inner);
    let clamped = [None, Some(1410), Some(536)].map(inner);
    let mut damaged = inner(None);
    damaged[50] ^= 1;
    let strangers = [wrapped(2, 1, 7, &damaged), wrapped(2, 1, 8, &from_lan[0])];
    let from_underlay = [
        &strangers[..],
        &from_lan.each_ref().map(|it| wrapped(2, 1, 7, it)),
    ]
    .concat();

    let scratch = Scratch::with_input(&from_lan);
    capture::write(&scratch.path("far.pcap"), &from_underlay);
    let specs = [
        "rx=in.pcap,release=go,tx=0.pcap",
        "rx=far.pcap,release=go,tx=1.pcap",
    ];
    let mut command = on_simulator(&specs, example("tunnel"));
    let mut tunnel = Running::spawn(command.args(["7f:00.0", "7f:00.1"]).current_dir(&scratch));
    scratch.release_on(&mut tunnel, "tunnelling");
    let expected = clamped.each_ref().map(|it| wrapped(1, 2, 7, it));
    let all = [from_lan.clone(), expected.clone()].concat();
    let sent = await_captures(&mut tunnel, &scratch, &["0.pcap", "1.pcap"], &all);
    assert_same(&sent[0], &from_lan);
    // All but the MAC addresses, the source port and the UDP checksum.
    let fixed = |frame: &Vec<u8>| [&frame[12..34], &frame[36..40], &frame[42..]].concat();
    assert_same(
        &sent[1].iter().map(fixed).collect::<Vec<_>>(),
        &expected.each_ref().map(fixed),
    );
}
