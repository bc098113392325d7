//! `pollux testpmd` on its own: command files, wrong input and unattended runs.

mod options;
mod scripts;
mod take_over;

use std::fs;

use pollux_tests::built::pollux;
use pollux_tests::capture::{Scratch, assert_same};
use pollux_tests::frames::{self, STRANGER_MAC};
use pollux_tests::layered::{Layers, Tunnel};
use pollux_tests::process::{Finished, Running, run};

const FILES: &str = "--sim rx=in.pcap --sim tx=out.pcap";

fn with_file(scratch: &Scratch, ports: &str, options: &str, commands: &str) -> Finished {
    fs::write(scratch.path("commands"), commands).unwrap();
    let line = format!("testpmd {ports} -- -i --cmdline-file=commands {options}");
    run(pollux(&line).current_dir(scratch))
}

fn typed(arguments: &str, lines: &str) -> Finished {
    let mut testpmd = Running::spawn(&mut pollux(&format!("testpmd {arguments} -i")));
    testpmd.type_line(lines);
    testpmd.finish().succeeded()
}

#[test]
fn a_run_without_a_prompt_ends_with_its_capture() {
    let input = frames::mixed(20_000, 3);
    let scratch = Scratch::with_input(&input);
    run(pollux(&format!("testpmd -n 4 {FILES} -- --record-core-cycles")).current_dir(&scratch))
        .succeeded()
        .printed("-n is ignored")
        .printed("TX-packets: 20000 ")
        .printed("total io packets=20000) on the simulator");
    assert_same(&scratch.take_output(), &input);
}

#[test]
fn a_wrong_command_says_why_and_changes_nothing() {
    let state = "show config rxtx\nshow config txpkts\nshow port info 0\nshow port 0 rss-hash key\n\
        show port 0 rss reta\nflow list 0\ncsum show 0\nshow port 0 macs";
    let rule = "flow create 0 ingress pattern";
    let wrong = [
        ("set burst 513", "1 to 512"),
        ("set txpkts 20,20", "between 42"),
        ("set nbcore 999", "999 cores cannot forward"),
        ("set portlist 0,5", "Invalid port 5"),
        ("port config all rxq 4", "stop all ports first"),
        ("port config mtu 0 60000", "the MTU is 60000"),
        ("port config 0 rss reta (0,1),(1,9)", "names queue 9"),
        ("port config 0 rss-hash-key ipv4 0102", "needs exactly 40"),
        ("csum set ip hw 0", "stop port 0 first"),
        ("mac_addr add 0 02:00", "no MAC address"),
        ("rx_vlan add 5 0", "vlan set filter on 0"),
        ("flow destroy 0 rule 0 rule 7", "#7 not found"),
        (&format!("{rule} ipv4 src is 1.2.3 / end"), "<IPv4 address>"),
        (
            &format!("{rule} eth / end actions queue index 2 / end"),
            "names queue 2",
        ),
        (
            &format!("{rule} eth / end actions count / end"),
            "queue, rss, drop or jump",
        ),
        ("stop", "not started"),
        ("wait", "nothing would end"),
    ];
    let lines = wrong.map(|it| it.0).join("\n");
    let lines = format!(
        "{rule} eth / end actions drop / end\n# mark\n{state}\n# mark\n{lines}\n# mark\n{state}\n# mark"
    );
    let finished = typed("--sim= -- --rxq=2 --txq=2", &lines);
    let parts: Vec<_> = finished.stdout.split("# mark").collect();
    assert_eq!(parts[1], parts[3]);
    assert!(parts[1].contains("ETH => DROP"));
    assert_eq!(
        finished.stderr.lines().count(),
        wrong.len(),
        "{}",
        finished.stderr
    );
    for (line, (command, cause)) in finished.stderr.lines().zip(wrong) {
        assert!(line.contains(cause), "{command}: {line}");
    }
}

#[test]
fn ports_are_reconfigured_between_runs() {
    let scratch = Scratch::with_input(&[]);
    let commands = "set fwd rxonly\nstart tx_first\nstop\nport stop all\nport config all txq 3\n\
        port config all max-pkt-len 9018\nport start all\nset txpkts 20,5000,30\nset burst 2\n\
        start tx_first\nstop\nport close all\nshow port summary all";
    with_file(&scratch, "--sim tx=out.pcap", "--rxq=3", commands)
        .succeeded()
        .printed("ports: 0");
    let lengths: Vec<_> = scratch.take_output().iter().map(Vec::len).collect();
    assert_eq!(lengths, [&[64; 32][..], &[5050; 6]].concat());
}

#[test]
fn a_started_port_gets_buffers_for_a_larger_mtu_and_keeps_its_rules() {
    let input = [frames::udp(STRANGER_MAC, 1, &[5; 8000])];
    let scratch = Scratch::with_input(&input);
    let commands = "flow create 0 ingress pattern eth / end actions count / queue index 0 / end\n\
        port config mtu 0 9000\nport config mtu 1 9000\nstart\nwait\nflow query 0 0 count";
    let ports = "--sim rx=in.pcap,mtu=9000 --sim tx=out.pcap";
    with_file(&scratch, ports, "--max-pkt-len=1518", commands)
        .succeeded()
        .printed("hits: 1\n");
    assert_same(&scratch.take_output(), &input);
}

#[test]
fn csum_repairs_and_counts_a_frame_that_spans_buffers() {
    let sound = frames::udp(STRANGER_MAC, 1, &[5; 7001]);
    let mut damaged = sound.clone();
    damaged[40] ^= 1;
    let scratch = Scratch::with_input(&[damaged]);
    let options = "--max-pkt-len=9018 --mbuf-size=2176 --enable-rx-cksum --forward-mode=csum";
    let commands = "csum mac-swap off 1\nset verbose 1\nstart\nwait";
    let ports = "--sim rx=in.pcap,mtu=9000 --sim tx=out.pcap";
    with_file(&scratch, ports, options, commands)
        .succeeded()
        .printed("length=7043 - nb_segs=4")
        .printed("Bad-l4csum: 1 ");
    assert_same(&scratch.take_output(), &[sound]);
}

#[test]
fn csum_does_not_ask_the_card_to_look_inside_geneve() {
    let as_geneve = |mut frame: Vec<u8>| {
        frame[36..38].copy_from_slice(&6081_u16.to_be_bytes());
        frame[42..46].copy_from_slice(&[0, 0, 0x65, 0x58]);
        frame
    };
    let layers = Layers {
        tunnel: Tunnel::Vxlan,
        outer_v6: false,
        v6: false,
        tcp: true,
    };
    let scratch = Scratch::with_input(&[as_geneve(layers.spoiled(1, &[5; 900]))]);
    let commands = "port stop all\nset fwd csum\ncsum mac-swap off 1\ncsum parse-tunnel on 1\n\
        csum set ip hw 1\ncsum set tcp hw 1\ncsum set outer-ip hw 1\ntunnel_tso set 300 1\n\
        port start all\nstart\nwait";
    with_file(&scratch, FILES, "", commands).succeeded();
    let sound = as_geneve(layers.frame(1, &[5; 900]));
    assert_same(&scratch.take_output(), &[sound]);
}

#[test]
fn no_mode_trips_over_cut_off_frames() {
    let whole = frames::mixed(400, 5);
    let cut = whole.iter().zip((14..90).cycle());
    let input: Vec<_> = cut
        .map(|(frame, length)| frame[..length.min(frame.len())].to_vec())
        .collect();
    let scratch = Scratch::with_input(&input);
    for mode in ["5tswap", "csum", "icmpecho"] {
        let commands =
            format!("set fwd {mode}\ncsum parse-tunnel on 1\nset verbose 3\nstart\nwait");
        with_file(&scratch, FILES, "", &commands)
            .succeeded()
            .printed("RX-packets: 400 ");
    }
}

#[test]
fn a_signal_ends_the_run_with_its_statistics() {
    for options in ["--stats-period 1", "-i -a"] {
        let line = format!("testpmd --sim peer=1 --sim peer=0 -- --tx-first {options}");
        let mut testpmd = Running::spawn(&mut pollux(&line));
        testpmd.wait_for_output("packets/burst");
        testpmd.signal(libc::SIGTERM);
        testpmd.wait_for_output("Bye...");
        testpmd
            .finish()
            .succeeded()
            .printed("Accumulated forward statistics");
    }
}

#[test]
fn wrong_options_are_refused() {
    for (options, cause) in [
        ("--rxq=9999", "rxq is 9999"),
        ("--forward-mode=noisy", "possible values"),
        ("--tx-offloads=0x10", "no Tx offload 0x10"),
        ("--eth-peer=3,02:00:00:00:00:01", "Invalid port 3"),
        ("--cmdline-file=missing", "cannot read the command file"),
        ("--forward-mode=txonly --txpkts=9000", "a buffer holds 2048"),
        ("--watch", "needs a terminal"),
    ] {
        run(&mut pollux(&format!("testpmd --sim= -- {options}"))).failed_with(cause);
    }
}

#[test]
fn frames_that_no_counter_shows_are_reported_lost() {
    let commands = "set fwd rxonly\nset link-down port 0\nstart tx_first\nstop";
    let scratch = Scratch::with_input(&[]);
    let twice = format!("{commands}\n{commands}");
    let output = with_file(&scratch, "--sim=", "", &twice).succeeded().stdout;
    let report = "as only the simulator knows: 32 tx_link_down\n";
    assert_eq!(output.matches(report).count(), 2, "{output}");
}

#[test]
fn a_run_with_faults_accounts_for_every_frame() {
    let scratch = Scratch::with_input(&frames::mixed(20_000, 2));
    let line = "testpmd --sim rx=in.pcap,faults=2 --sim tx=out.pcap,faults=2";
    let output = run(pollux(line).current_dir(&scratch)).stdout;
    let reports = ["Lost, as the driver counts: ", "the simulator knows: "];
    let lists = reports.iter().filter_map(|it| output.split_once(it));
    let lost: usize = lists
        .flat_map(|(_, rest)| rest.lines().next().unwrap().split(", "))
        .map(|item| item.split(' ').next().unwrap().parse::<usize>().unwrap())
        .sum();
    assert!(lost > 0, "{output}");
    assert_eq!(scratch.take_output().len() + lost, 20_000, "{output}");
}

/// 300 UDP frames, perhaps tagged, and a rule that counts them.
fn counted(tagged: bool, rule: &str) -> Finished {
    let tag: &[u8] = if tagged { &[0x81, 0, 0, 5] } else { &[] };
    let frame = |flow| {
        let plain = frames::udp(STRANGER_MAC, flow, &[0; 30]);
        [&plain[..12], tag, &plain[12..]].concat()
    };
    let scratch = Scratch::with_input(&(0..300).map(frame).collect::<Vec<_>>());
    let commands =
        format!("flow create 0 ingress pattern {rule} / end\nstart\nwait\nflow query 0 0 count");
    with_file(&scratch, FILES, "", &commands)
}

#[test]
fn a_rule_that_drops_counts_every_frame_of_a_capture() {
    counted(false, "eth / ipv4 / udp / end actions drop / count")
        .succeeded()
        .printed("hits: 300\n");
}

#[test]
fn the_type_before_a_vlan_item_is_the_tags() {
    let rule = |pattern| format!("{pattern} / end actions count / queue index 0");
    for (pattern, hits) in [
        ("eth type is 0x8100 / vlan vid is 5", "hits: 300\n"),
        ("eth / vlan vid is 5 inner_type is 0x0800", "hits: 300\n"),
        ("eth type is 0x0800 / vlan vid is 5", "hits: 300\n"),
        ("eth type is 0x86dd / vlan vid is 5", "hits: 0\n"),
        ("eth type is 0x8100", "hits: 300\n"),
        ("eth type is 0x88a8 / vlan", "hits: 0\n"),
        ("vlan vid is 5 inner_type is 0x86dd", "hits: 0\n"),
    ] {
        counted(true, &rule(pattern)).succeeded().printed(hits);
    }
    counted(
        true,
        &rule("eth type is 0x0800 / vlan inner_type is 0x0800"),
    )
    .failed_with("inner_type");
}
