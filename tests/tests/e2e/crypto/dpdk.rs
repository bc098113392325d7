//! `rte_security` and the cryptodev, and the other programs that judge the simulated engines.

use std::fs;
use std::process::Command;

use pollux_pmd::crypto::{EspConfig, Key};
use pollux_tests::built::on_simulator;
use pollux_tests::capture::{self, Scratch};
use pollux_tests::frames::STRANGER_MAC;
use pollux_tests::process::{Running, run};
use pollux_tests::{c_program, dpdk, tshark};

use super::vectors::{XTS, xts_plaintext};
use super::{CX6, CX7, frame, fresh_key, send, started};

#[test]
fn sessions_protect_fail_closed_and_the_cryptodev_takes_chains() {
    let mut command = Command::new(c_program::with_simulator("tests/c/security"));
    dpdk::with_plugin(command.arg(CX7)).args([
        "-a",
        "7f:00.0",
        "--vdev",
        "crypto_pollux0,pci=7f:00.0",
    ]);
    run(&mut command).succeeded().printed("net_pollux");
}

#[test]
fn libmlx5_finds_the_engine_and_gets_the_published_ciphertexts() {
    let program = c_program::on_rdma_core("tests/c/libmlx5_xts");
    for (key, tweak, sealed) in XTS {
        let on = |card| run(on_simulator(&[card], &program).args([key, &tweak.to_string()]));
        on(CX6).succeeded().printed(sealed);
        on(CX7).succeeded().printed(sealed);
        on("model=cx6dx").failed_with("no AES-XTS");
    }
}

#[test]
fn crypto_perf_verifies_on_stock_and_on_our_cryptodev() {
    let scratch = Scratch::with_input(&[]);
    let list =
        |bytes: Vec<u8>| Vec::from_iter(bytes.iter().map(|it| format!("{it:#04x}"))).join(", ");
    for (driver, device, direction, (key, tweak, sealed)) in [
        ("mlx5_pci", "-a 7f:00.0,class=crypto", "encrypt", XTS[1]),
        ("mlx5_pci", "-a 7f:00.0,class=crypto", "decrypt", XTS[0]),
        (
            "crypto_pollux",
            "--no-pci --vdev crypto_pollux0,pci=7f:00.0",
            "encrypt",
            XTS[1],
        ),
        (
            "crypto_pollux",
            "--no-pci --vdev crypto_pollux0,pci=7f:00.0",
            "decrypt",
            XTS[0],
        ),
    ] {
        let [clear, sealed, secret, tweak] = [
            xts_plaintext(),
            hex::decode(sealed).unwrap(),
            hex::decode(key).unwrap(),
            tweak.to_le_bytes().into(),
        ]
        .map(list);
        let vector = format!(
            "plaintext =\n{clear}\nciphertext =\n{sealed}\ncipher_key =\n{secret}\ncipher_iv =\n{tweak}\n[ieee]\n"
        );
        fs::write(scratch.path("vector"), vector).unwrap();
        let mut command = on_simulator(&[CX6], "dpdk-test-crypto-perf");
        let options = format!(
            "{device} -- --devtype {driver} --ptest verify --test-file vector --test-name ieee --optype cipher-only \
             --cipher-algo aes-xts --cipher-op {direction} --cipher-key-sz {} --cipher-iv-sz 16 --buffer-sz 512 \
             --total-ops 4096 --desc-nb 128 --csv-friendly --silent",
            key.len() / 2
        );
        dpdk::with_plugin(command.current_dir(&scratch)).args(options.split_whitespace());
        let output = run(&mut command).succeeded().stdout;
        // The operations enqueued and dequeued, and last those that failed.
        let row = Vec::from_iter(
            output
                .trim()
                .lines()
                .last()
                .unwrap()
                .split(',')
                .map(str::trim),
        );
        assert_eq!([row[3], row[4], row[7]], ["4096", "4096", "0"], "{output}");
    }
}

#[test]
fn ipsec_secgw_carries_traffic_both_ways() {
    const PACKETS: usize = 300;
    let (near, far) = ([172, 16, 1, 5], [172, 16, 2, 5]);
    let between = |from: [u8; 4], to: [u8; 4]| {
        Vec::from_iter((0..PACKETS).map(|it| {
            frame(
                STRANGER_MAC,
                [from.into(), to.into()],
                it % 2 == 0,
                &vec![it as u8; 20 + 4 * it + it % 4],
            )
        }))
    };
    let (outbound, inbound) = (
        between([10, 1, 0, 1], [10, 2, 0, 1]),
        between([10, 2, 0, 1], [10, 1, 0, 1]),
    );
    let [sent_with, received_with] = [(); 2].map(|()| fresh_key(20));

    // Each good frame comes behind a forged one.
    let mut peer = started(CX6);
    let (key, salt) = received_with.split_last_chunk().unwrap();
    let mut sender = peer
        .port
        .esp_sender(&EspConfig::tunnel(6, far, near).salt(*salt), &Key::new(key))
        .unwrap();
    let mut arriving = Vec::new();
    for frame in &inbound {
        let mut packet = peer.pool.packet(frame).unwrap();
        sender.protect(&mut packet).unwrap();
        let good = send(&mut peer, [packet]).remove(0);
        let mut forged = good.clone();
        forged[80] ^= 1;
        arriving.extend([forged, good]);
    }
    drop((sender, peer));

    let scratch = Scratch::with_input(&outbound);
    capture::write(&scratch.path("esp.pcap"), &arriving);
    let spelt = |key: &[u8]| Vec::from_iter(key.iter().map(|it| format!("{it:02x}"))).join(":");
    let inline = "port_id 1 type inline-crypto-offload aead_algo aes-128-gcm aead_key";
    let settings = format!(
        "sp ipv4 out esp protect 5 pri 1 dst 10.2.0.0/16 sport 0:65535 dport 0:65535
         sp ipv4 in esp protect 6 pri 1 dst 10.1.0.0/16 sport 0:65535 dport 0:65535
         sa out 5 mode ipv4-tunnel src 172.16.1.5 dst 172.16.2.5 {inline} {}
         sa in 6 mode ipv4-tunnel src 172.16.2.5 dst 172.16.1.5 {inline} {}
         rt ipv4 dst 172.16.2.5/32 port 1
         rt ipv4 dst 10.1.0.0/16 port 0\n",
        spelt(&sent_with),
        spelt(&received_with),
    );
    fs::write(scratch.path("settings"), settings).unwrap();

    // By its own code, and by DPDK's IPsec library.
    for library in ["", "-l"] {
        _ = fs::remove_file(scratch.path("go"));
        let specs = [
            "rx=in.pcap,tx=clear.pcap,release=go",
            &format!("{CX6},rx=esp.pcap,tx=out.pcap,release=go"),
        ];
        let mut command = on_simulator(&specs, "stdbuf");
        command
            .arg("-oL")
            .arg(c_program::dpdk_example("ipsec-secgw"))
            .current_dir(&scratch);
        let options = format!(
            "-a 7f:00.0 -a 7f:00.1 --vdev crypto_null -- -p 3 -P -u 2 --config=(0,0,0),(1,0,0) -f settings {library}"
        );
        dpdk::with_plugin_and_memory(&mut command, 1024);
        let mut gateway = Running::spawn(command.args(options.split_whitespace()));
        scratch.release_on(&mut gateway, "entering main loop");
        let size = |name| fs::metadata(scratch.path(name)).map_or(0, |it| it.len());
        let expected = size("in.pcap") + (size("esp.pcap") + 24) / 2;
        gateway.wait_until("both directions", |_| {
            size("clear.pcap") + size("out.pcap") >= expected
        });
        gateway.interrupt().succeeded();

        let (clear, sealed) = (
            capture::read(&scratch.path("clear.pcap")),
            scratch.take_output(),
        );
        fs::remove_file(scratch.path("clear.pcap")).unwrap();
        // The example itself reverses some bursts.
        let transports = |frames: &[Vec<u8>]| {
            let mut all = Vec::from_iter(frames.iter().map(|it| it[26..].to_vec()));
            all.sort();
            all
        };
        capture::assert_same(&transports(&clear), &transports(&inbound));
        assert_eq!(sealed.len(), PACKETS);
        tshark::assert_decrypts(&sealed, &[(5, false, sent_with.clone())]);
    }
}
