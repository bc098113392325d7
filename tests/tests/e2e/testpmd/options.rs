//! A command line for `dpdk-testpmd` carries over.

use std::fs;

use pollux_tests::built::pollux;
use pollux_tests::capture::Scratch;
use pollux_tests::frames::{self, STRANGER_MAC};
use pollux_tests::layered::{Layers, Tunnel};
use pollux_tests::process::run;

use super::{FILES, typed, with_file};

/// The options of DPDK 22.11 and 25.11, apart from `--help` and `--allow`.
const EAL: &str = "\
    -R=1 -S=1 -b=7f:00.7 --base-virtaddr=1 --block=7f:00.7 -c=1 --coremask=1 --create-uio-dev \
    -d=1 --driver-path=1 --file-prefix=1 --force-max-simd-bitwidth=256 --huge-dir=1 \
    --huge-unlink=1 --huge-worker-stack=1 --in-memory --iova-mode=1 -l=1 --lcores=1 --legacy-mem \
    --log-color=1 --log-level=1 --log-timestamp=1 -m=1 --main-lcore=1 --match-allocations \
    --mbuf-pool-ops-name=1 --memory-channels=1 --memory-ranks=1 --memory-size=1 -n=1 --no-hpet \
    --no-huge --no-pci --no-shconf --no-telemetry --numa-limit=1 --numa-mem=1 --proc-type=auto \
    -r=1 --remap-lcore-ids=1 -s=1 --service-corelist=1 --service-coremask=1 \
    --single-file-segments --socket-limit=1 --socket-mem=1 --syslog=1 --telemetry --trace=1 \
    --trace-bufsz=1 --trace-dir=1 --trace-mode=1 -v --vdev=1 --version --vfio-intr=1 \
    --vfio-vf-token=1 --vmware-tsc-map";
const TESTPMD: &str = "\
    --auto-start --bitrate-stats=1 --burst=1 --cmdline-file=/dev/null \
    --cmdline-file-noecho=/dev/null --coremask=1 --disable-crc-strip --disable-device-start \
    --disable-flow-flush --disable-link-check --disable-rss --display-xstats=1 --enable-drop-en \
    --enable-hw-qinq-strip --enable-hw-vlan --enable-hw-vlan-extend --enable-hw-vlan-filter \
    --enable-hw-vlan-strip --enable-lro --enable-rss --enable-rx-cksum --enable-rx-timestamp \
    --enable-scatter --eth-link-speed=1 --eth-peer=0,02:00:00:00:00:01 \
    --eth-peers-configfile=/dev/null --flow-isolate-all --flowgen-clones=1 --flowgen-flows=1 \
    --forward-mode=io --geneve-parsed-port=1 --hairpin-map=1 --hairpin-mode=1 --hairpinq=1 \
    --hot-plug --interactive --latencystats=1 --mask-event=1 --max-lro-pkt-size=1 \
    --max-pkt-len=1518 --mbcache=1 --mbuf-size=4096 --mlockall --mp-alloc=1 --mp-anon \
    --multi-rx-mempool --nb-cores=1 --nb-ports=1 --no-flush-rx --no-iova-contig \
    --no-lsc-interrupt --no-mlockall --no-numa --no-rmv-interrupt --noisy-forward-mode=1 \
    --noisy-lkup-memory=1 --noisy-lkup-num-reads=1 --noisy-lkup-num-reads-writes=1 \
    --noisy-lkup-num-writes=1 --noisy-tx-sw-buffer-flushtime=1 --noisy-tx-sw-buffer-size=1 \
    --num-procs=1 --numa --port-numa-config=0,0 --port-topology=loop --portlist=1 --portmask=1 \
    --print-event=1 --proc-id=1 --record-burst-stats --record-core-cycles \
    --ring-numa-config=(0,1,0) --rss-ip --rss-level-inner --rss-level-outer --rss-udp \
    --rx-mq-mode=1 --rx-offloads=1 --rxd=1 --rxfreet=1 --rxhdrs=1 --rxht=1 --rxoffs=1 --rxpkts=1 \
    --rxpt=1 --rxq=1 --rxq-share=1 --rxwt=1 --socket-num=1 --stats-period=1 --total-num-mbufs=1 \
    --tx-first --tx-ip=10.0.0.1,10.0.0.2 --tx-offloads=1 --tx-udp=1 --txd=1 --txfreet=1 --txht=1 \
    --txonly-multi-flow --txpkts=64 --txpt=1 --txq=1 --txrst=1 --txwt=1 --vxlan-gpe-port=1";

#[test]
fn every_option_of_dpdk_is_taken_or_refused_by_name_with_a_reason() {
    let mut unknown = Vec::new();
    for (place, options) in [("", EAL), ("--", TESTPMD)] {
        for option in options.split(' ') {
            // With no port, a command line that was taken gets no further than choosing one.
            let said = run(&mut pollux(&format!("testpmd {place} {option}"))).stderr;
            let refusal = format!("{} is not supported: ", option.split('=').next().unwrap());
            if !said.contains("no port is chosen") && !said.contains(&refusal) {
                unknown.push(option);
            }
        }
    }
    assert_eq!(unknown, [""; 0]);
}

#[test]
fn an_option_that_would_change_the_result_is_never_ignored() {
    let testpmd = |options| {
        run(&mut pollux(&format!(
            "testpmd --sim= {options} --duration 0"
        )))
    };
    testpmd("--proc-type=auto -- --port-numa-config=0,0 --hairpinq=0 --num-procs=1")
        .succeeded()
        .printed("--port-numa-config is ignored: ");
    for (options, cause) in [
        ("--proc-type secondary --", "--proc-type is not supported"),
        ("--vdev net_pcap0 --", "--sim"),
        (
            "-- --hairpin-map=0:0:1:0:1",
            "--hairpin-map is not supported",
        ),
        ("-- --rxhdrs=eth", "by length alone"),
        ("-- --mbuf-size=2048,4096", "one pool"),
    ] {
        testpmd(options).failed_with(cause);
    }
}

#[test]
fn cores_are_chosen_in_each_of_dpdks_ways() {
    let list = pollux_tests::dpdk::allowed_processors();
    let cpu = list.split('-').next().unwrap();
    for (options, count) in [
        (format!("--lcores=(0-3)@({cpu}) --"), 3),
        (format!("-l 5@{cpu},7@{cpu},9@{cpu} --main-lcore 7 --"), 2),
        (format!("--lcores=(0-3)@{cpu} -- --coremask=0xa"), 2),
        (format!("-l {cpu} --remap-lcore-ids 9 --main-lcore 9 --"), 1),
    ] {
        let cores = format!(" {cpu:>2}").repeat(count);
        typed(&format!("--sim= {options}"), "show config cores")
            .printed(&format!("lcores:{cores}\n"));
    }
}

#[test]
fn a_blocked_port_is_left_alone() {
    typed("--sim= --sim= -b 7f:00.0 --", "show port summary all")
        .printed("ports: 1")
        .printed("Port 0: 02:00:7F:00:00:01");
}

#[test]
fn files_of_peers_and_of_silent_commands_are_read() {
    let scratch = Scratch::with_input(&frames::mixed(10, 1));
    let peers = "02:00:00:00:00:0a\r\n02:00:00:00:00:0b\r\n";
    fs::write(scratch.path("peers"), peers).unwrap();
    fs::write(scratch.path("silent"), "start\nwait\nshow port stats 0").unwrap();
    fs::write(scratch.path("last"), "stop").unwrap();
    let options = "--eth-peers-configfile=peers --cmdline-file-noecho=silent --cmdline-file=last \
        --display-xstats=tx_errors,rx_good_packets";
    let finished = with_file(&scratch, FILES, options, "set fwd mac").succeeded();
    assert!(!finished.stdout.contains("> start"));
    finished.printed("> stop").printed("  rx_good_packets  ");
    assert_eq!(scratch.take_output()[9][..6], [2, 0, 0, 0, 0, 0xb]);
}

#[test]
fn rules_outlast_a_stop_if_asked_to() {
    let commands = "flow create 0 ingress pattern eth / end actions drop / end\n\
        port stop 0\nport start 0\nflow list 0";
    typed("--sim= -- --disable-flow-flush", commands).printed("ETH => DROP");
}

#[test]
fn the_options_of_rss_decide_what_is_hashed() {
    let tunnelled = Layers {
        tunnel: Tunnel::Vxlan,
        outer_v6: false,
        v6: false,
        tcp: false,
    };
    let hash = |frame: &Vec<u8>, options: &str| {
        let scratch = Scratch::with_input(std::slice::from_ref(frame));
        let commands = "set verbose 1\nstart\nwait";
        let output = with_file(&scratch, FILES, options, commands).succeeded();
        let after = output.stdout.split("RSS hash=").nth(1);
        after.map(|rest| rest.split(' ').next().unwrap().to_owned())
    };
    let plain = frames::udp(STRANGER_MAC, 1, &[0; 30]);
    assert_eq!(hash(&plain, ""), None);
    assert_ne!(hash(&plain, "--enable-rss"), None);
    assert_ne!(
        hash(&plain, "--rxq=2 --txq=2 --rx-mq-mode=0"),
        hash(&plain, "--rxq=2 --txq=2 --rx-mq-mode=1")
    );
    let [outer, inner] = ["outer", "inner"].map(|level| {
        let options = format!("--enable-rss --rss-udp --rss-level-{level}");
        hash(&tunnelled.frame(1, &[0; 30]), &options).unwrap()
    });
    assert_ne!(outer, inner);
}
