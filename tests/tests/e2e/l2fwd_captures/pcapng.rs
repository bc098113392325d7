//! pcapng files that break the format's lesser rules, and that tshark reads all the same.

use std::fs;

use pollux_tests::capture::{Scratch, assert_same};
use pollux_tests::frames;
use pollux_tests::process::run;

use super::forward;

const COMMENT: u16 = 1;

fn padded(bytes: &[u8]) -> Vec<u8> {
    [bytes, &[0; 3][..bytes.len().wrapping_neg() % 4]].concat()
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn option(code: u16, value: &[u8]) -> Vec<u8> {
    [
        words(&[(value.len() as u32) << 16 | u32::from(code)]),
        padded(value),
    ]
    .concat()
}

fn block(kind: u32, parts: &[&[u8]]) -> Vec<u8> {
    let body = padded(&parts.concat());
    let length = body.len() as u32 + 12;
    [words(&[kind, length]), body, words(&[length])].concat()
}

fn section(options: &[u8]) -> Vec<u8> {
    block(0x0a0d_0d0a, &[&words(&[0x1a2b_3c4d, 1, !0, !0]), options])
}

fn interface(options: &[u8]) -> Vec<u8> {
    block(1, &[&words(&[1, 0]), options])
}

fn packet(frame: &[u8], options: &[u8]) -> Vec<u8> {
    let length = frame.len() as u32;
    block(
        6,
        &[&words(&[0, 0, 0, length, length]), &padded(frame), options],
    )
}

#[test]
fn what_tshark_reads_is_read() {
    let frame = frames::udp(frames::STRANGER_MAC, 1, &[7; 19]);
    let with_fcs = [&frame[..], &[9; 4]].concat();
    let latin = option(COMMENT, b"caf\xe9");
    let plain = || [section(&[]), interface(&[])].concat();
    // Each is a section with one frame.
    let sections = [
        [section(&latin), interface(&latin), packet(&frame, &latin)].concat(),
        // A name, an IPv4 address, a speed and a resolution of the clock.
        [
            section(&[]),
            interface(
                &[
                    option(2, b"\xff"),
                    option(4, &[1; 5]),
                    option(8, &[1; 3]),
                    option(9, &[6; 2]),
                ]
                .concat(),
            ),
            packet(&frame, &option(COMMENT, b"odd")),
        ]
        .concat(),
        // Statistics, and a block of an unknown kind that is larger than any frame.
        [
            plain(),
            block(5, &[&[0; 12], &latin]),
            block(0x77, &[&vec![0; 2 << 20]]),
            packet(&frame, &[]),
        ]
        .concat(),
        // A simple packet block, whose padding is no part of the frame.
        [plain(), block(3, &[&words(&[frame.len() as u32]), &frame])].concat(),
        // The packet's own flags say that it has an FCS.
        [plain(), packet(&with_fcs, &option(2, &words(&[4 << 5])))].concat(),
    ];
    let scratch = Scratch::with_input(&[]);
    fs::write(scratch.path("odd"), sections.concat()).unwrap();
    let seen = run(&mut scratch.shell("tshark -nr odd -T fields -e udp.length")).succeeded();
    assert_eq!(seen.stdout, "27\n".repeat(sections.len()));
    forward(&scratch, "cp odd saved").succeeded();
    assert_same(&scratch.take_output(), &vec![frame; sections.len()]);
}
