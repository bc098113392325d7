//! The same options in DPDK's testpmd, on stock and on the plugin, and in ours.

use std::io::{Read, Write};
use std::net::TcpStream;

use pollux_tests::built::{on_simulator, pollux_path};
use pollux_tests::capture::{self, Scratch, assert_same};
use pollux_tests::flows::Flow;
use pollux_tests::frames::{self, STRANGER_MAC};
use pollux_tests::namespace::rerun_isolated;
use pollux_tests::process::{Running, run};
use pollux_tests::segments::Stream;
use pollux_tests::testpmd::{Driver, Testpmd};

const DRIVERS: [Driver; 3] = [Driver::Stock, Driver::Plugin, Driver::Command];

#[test]
fn lro_and_split_give_the_same_frames() {
    let (segments, merged) = Stream::new(false, 1).train(4, 300);
    let mixed = frames::mixed(100, 1);
    for (options, input, output, shown) in [
        (
            "--enable-lro --max-lro-pkt-size=9000 --enable-scatter",
            &segments,
            &vec![merged],
            "length=1266",
        ),
        (
            "--rx-offloads=0x102000 --tx-offloads=0x8000 --rxpkts=40,30,0",
            &mixed,
            &mixed,
            "nb_segs=3",
        ),
    ] {
        for driver in DRIVERS {
            let outcome = Testpmd {
                driver,
                options,
                input,
                before: "set verbose 1",
                ..Testpmd::default()
            }
            .forward(output.len());
            assert_same(&outcome.sent[0], output);
            assert!(outcome.stdout.contains(shown), "{}", outcome.stdout);
        }
    }
}

#[test]
fn hairpins_turn_frames_round_on_a_port_and_between_two() {
    let input = &vec![Flow::udp_to(53).frame(STRANGER_MAC); 300];
    let rule = |port| {
        format!(
            "flow create {port} ingress pattern eth / ipv4 / udp / end actions queue index 1 / end\n"
        )
    };
    // Stock needs software steering unless the rules for sending are explicit.
    for (ports, mode) in [(&[("", ""); 2][..1], "0x10"), (&[("", ""); 2], "0x12")] {
        let before = &(String::from_iter((0..ports.len()).map(rule)) + "set fwd rxonly");
        let options = &format!("--hairpinq=1 --hairpin-mode={mode}");
        for driver in DRIVERS {
            let outcome = Testpmd {
                driver,
                ports,
                options,
                input,
                before,
                ..Testpmd::default()
            }
            .forward(input.len());
            outcome
                .sent
                .iter()
                .for_each(|sent| assert_same(sent, input));
        }
    }
}

#[test]
fn txonly_keeps_to_txtimes() {
    let scratch = Scratch::with_input(&[]);
    let commands =
        "set fwd txonly\nset burst 4\nset txtimes 50000000,5000000\nset port 0 queue 0 rate 1000\n";
    std::fs::write(scratch.path("commands"), commands).unwrap();
    let line = "pollux testpmd --sim model=cx7,tx=out.pcap -- --cmdline-file=commands --duration 1 --txd=64";
    run(&mut scratch.shell(line)).failed_with("send_on_timestamp");
    let began = std::time::Instant::now();
    run(&mut scratch.shell(&format!("{line} --tx-offloads=0x200000"))).succeeded();
    // A busy machine can only make them fewer.
    let sent = capture::read(&scratch.path("out.pcap")).len();
    assert!(
        (1..=4 + 4 * began.elapsed().as_millis() as usize / 50).contains(&sent),
        "{sent}"
    );
}

#[test]
fn both_commands_serve_their_counters_on_loopback() {
    if rerun_isolated() {
        return;
    }
    run(std::process::Command::new("ip").args(["link", "set", "lo", "up"])).succeeded();
    for arguments in [
        "l2fwd -P -a 7f:00.0 --metrics 0",
        "testpmd -a 7f:00.0 -- -i -a --metrics 0",
    ] {
        let mut command = on_simulator(&["gen=64"], pollux_path());
        let mut program = Running::spawn(command.args(arguments.split(' ')));
        program.wait_for_output("/metrics");
        let output = program.output();
        let address = output
            .split("http://")
            .nth(1)
            .unwrap()
            .split('/')
            .next()
            .unwrap();
        assert!(address.starts_with("127.0.0.1:"), "{address}");
        let get = |path: &str| {
            let (mut socket, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
            write!(socket, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
            socket.read_to_string(&mut answer).unwrap();
            answer
        };
        let _silent = TcpStream::connect(address).unwrap();
        assert!(get("/").starts_with("HTTP/1.0 404"));
        program.wait_until("counting", |_| {
            let page = get("/metrics");
            assert_eq!(
                page.matches("# TYPE pollux_tx_packets_total counter\n")
                    .count(),
                1,
                "{page}"
            );
            let count = page.lines().find_map(|it| {
                it.strip_prefix("pollux_tx_packets_total{port=\"0000:7f:00.0\",queue=\"0\"} ")
            });
            count.unwrap().parse::<u64>().unwrap() > 1000
        });
        let taken = address.rsplit(':').next().unwrap();
        let mut second = std::process::Command::new(pollux_path());
        run(second.args(["l2fwd", "--sim", "", "--metrics", taken]))
            .failed_with("choose another port");
        program.interrupt().succeeded();
    }
}
