//! Capture files as users save them, good and bad.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use flate2::{Compression, write::GzEncoder};

use super::*;

const MICROSECONDS: u32 = 0xa1b2_c3d4;
const NANOSECONDS: u32 = 0xa1b2_3c4d;

type Order = fn(u32) -> [u8; 4];

fn words(order: Order, words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|&word| order(word)).collect()
}

/// Two 16-bit fields as one word.
fn pair(order: Order, first: u32, second: u32) -> u32 {
    if order(1)[0] == 1 {
        second << 16 | first
    } else {
        first << 16 | second
    }
}

fn pcap(order: Order, magic: u32, link: u32, frames: &[Vec<u8>]) -> Vec<u8> {
    let mut file = words(order, &[magic, pair(order, 2, 4), 0, 0, 65535, link]);
    for frame in frames {
        file.extend(words(
            order,
            &[1, 2, frame.len() as u32, frame.len() as u32],
        ));
        file.extend(frame);
    }
    file
}

fn pcapng(order: Order, link: u32, frames: &[Vec<u8>]) -> Vec<u8> {
    let mut file = words(
        order,
        &[0x0a0d_0d0a, 28, 0x1a2b_3c4d, pair(order, 1, 0), !0, !0, 28],
    );
    file.extend(words(order, &[1, 20, pair(order, link, 0), 0, 20]));
    for frame in frames {
        let (length, padded) = (frame.len() as u32, frame.len().next_multiple_of(4));
        file.extend(words(
            order,
            &[6, 32 + padded as u32, 0, 0, 0, length, length],
        ));
        file.extend(frame.iter().chain(&[0; 3]).take(padded));
        file.extend(order(32 + padded as u32));
    }
    file
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

fn read_path(path: &Path) -> Result<Vec<Vec<u8>>, WireError> {
    let (mut reader, mut frames) = (CaptureReader::open(path, 1500)?, Vec::new());
    while let Some(frame) = reader.peek()? {
        frames.push(frame.to_vec());
        reader.advance();
    }
    Ok(frames)
}

fn read(bytes: &[u8]) -> Result<Vec<Vec<u8>>, WireError> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    read_path(file.path())
}

fn frames() -> Vec<Vec<u8>> {
    vec![vec![1; 42], vec![2; 1518], vec![3; 61]]
}

#[test]
fn every_format_gives_the_same_frames() {
    for frames in [frames(), Vec::new()] {
        for order in [u32::to_le_bytes as Order, u32::to_be_bytes] {
            let with_fcs: Vec<_> = frames
                .iter()
                .map(|frame| [frame, &[9; 4][..]].concat())
                .collect();
            for file in [
                pcap(order, MICROSECONDS, 1, &frames),
                pcap(order, NANOSECONDS, 1, &frames),
                pcap(order, MICROSECONDS, 0x2400_0001, &with_fcs),
                pcapng(order, 1, &frames),
            ] {
                assert_eq!(read(&file).unwrap(), frames);
                assert_eq!(read(&gzip(&file)).unwrap(), frames);
            }
        }
    }
}

#[test]
fn a_bad_capture_gets_its_cause_named() {
    let plain = |link, frames: &[Vec<u8>]| pcap(u32::to_le_bytes, MICROSECONDS, link, frames);
    let cut = |file: Vec<u8>| file[..file.len() - 9].to_vec();
    let mut clipped = plain(1, &frames());
    clipped[36] = 200;
    for (file, cause) in [
        (Vec::new(), "empty"),
        (b"hello, world".to_vec(), "not a pcap"),
        (plain(276, &[]), "LINUX_SLL2"),
        (pcapng(u32::to_be_bytes, 253, &frames()), "NETLINK"),
        (cut(plain(1, &frames())), "cut off after 2"),
        (
            cut(pcapng(u32::to_le_bytes, 1, &frames())),
            "cut off after 2",
        ),
        (cut(gzip(&plain(1, &frames()))), "cut off"),
        (clipped, "frame 1 was clipped from 200 to 42"),
        (plain(1, &[vec![0; 13]]), "too few"),
        (
            plain(1, &[vec![0; 1519], vec![0; 9014]]),
            "MTU of 1500; add `mtu=9000`",
        ),
        (plain(1, &[vec![0; 20000]]), "GRO"),
    ] {
        let message = read(&file).unwrap_err().to_string();
        assert!(message.contains(cause), "{cause}: {message}");
    }
}

#[test]
fn an_existing_output_stands_until_there_is_something_to_write() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, [7; 9000]).unwrap();
    CaptureWriter::create(file.path(), &Run::default())
        .unwrap()
        .flush()
        .unwrap();
    assert_eq!(fs::read(&file).unwrap(), [7; 9000]);

    let mut writer = CaptureWriter::create(file.path(), &Run::default()).unwrap();
    frames()
        .iter()
        .for_each(|frame| writer.write(frame, Duration::ZERO).unwrap());
    writer.flush().unwrap();
    assert_eq!(read_path(file.path()).unwrap(), frames());

    CaptureWriter::create(file.path(), &Run::default())
        .unwrap()
        .finish()
        .unwrap();
    assert!(read_path(file.path()).unwrap().is_empty());
}
