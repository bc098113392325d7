//! Capture files, written and read without the simulator's help.

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use pcap_file::pcap::{PcapPacket, PcapReader, PcapWriter};
use tempfile::TempDir;

use crate::built::{pollux_path, simulator_library};
use crate::process::Running;

/// Writes a pcap file of Ethernet frames.
pub fn write(path: &Path, frames: &[Vec<u8>]) {
    let mut writer = PcapWriter::new(BufWriter::new(File::create(path).unwrap())).unwrap();
    for frame in frames {
        let packet = PcapPacket::new(Duration::ZERO, frame.len() as u32, frame).unwrap();
        writer.write_packet(&packet).unwrap();
    }
    writer.flush().unwrap();
}

/// Reads the frames of a pcap file.
pub fn read(path: &Path) -> Vec<Vec<u8>> {
    let reader = PcapReader::new(File::open(path).unwrap()).unwrap();
    reader
        .into_iter()
        .map(|packet| packet.unwrap().into_data().into_owned())
        .collect()
}

/// Compares two runs of frames, and shows only the first difference.
#[track_caller]
pub fn assert_same(actual: &[Vec<u8>], expected: &[Vec<u8>]) {
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!(
            actual == expected,
            "frame {index} is {actual:02x?}, not {expected:02x?}"
        );
    }
    assert_eq!(actual.len(), expected.len(), "the number of frames");
}

/// A temporary directory that holds `in.pcap`, and takes `out.pcap`.
pub struct Scratch(TempDir);

impl Scratch {
    /// Writes `in.pcap`.
    pub fn with_input(frames: &[Vec<u8>]) -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        write(&scratch.path("in.pcap"), frames);
        scratch
    }

    /// A file in the directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs a line of bash in the directory, with `pollux` on the path. A pipeline fails if any
    /// part of it does.
    pub fn shell(&self, line: &str) -> Command {
        let mut path = pollux_path().parent().unwrap().as_os_str().to_owned();
        path.extend([":".into(), std::env::var_os("PATH").unwrap()]);
        let mut command = Command::new("bash");
        command
            .args(["-o", "pipefail", "-c", line])
            .env("PATH", path)
            .env("POLLUX_SIM_LIBRARY", simulator_library())
            .current_dir(self);
        command
    }

    /// Lets the ports with `release=go` begin, once the program has printed `text`.
    #[track_caller]
    pub fn release_on(&self, program: &mut Running, text: &str) {
        program.wait_for_output(text);
        File::create(self.path("go")).unwrap();
    }

    /// Whether `out.pcap` has grown as long as `in.pcap`.
    pub fn output_is_complete(&self) -> bool {
        let size = |name| fs::metadata(self.path(name)).map_or(0, |file| file.len());
        size("out.pcap") >= size("in.pcap")
    }

    /// Reads `out.pcap` and removes it, so that the next run cannot pass on it.
    pub fn take_output(&self) -> Vec<Vec<u8>> {
        let frames = read(&self.path("out.pcap"));
        fs::remove_file(self.path("out.pcap")).unwrap();
        frames
    }
}

impl AsRef<Path> for Scratch {
    fn as_ref(&self) -> &Path {
        self.0.path()
    }
}
