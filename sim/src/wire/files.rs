//! Checks a run's files before any of them is written.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::CaptureReader;
use super::error::{Problem, WireError};
use crate::Spec;

/// What stays the same under every name and link of a file.
#[derive(PartialEq)]
enum Identity {
    Existing { device: u64, inode: u64 },
    Planned(PathBuf),
}

/// Devices such as /dev/null have none, as any number of ports may share one.
fn identity(path: &Path) -> Option<Identity> {
    match fs::metadata(path) {
        Ok(file) if file.is_file() => Some(Identity::Existing {
            device: file.dev(),
            inode: file.ino(),
        }),
        Ok(_) => None,
        Err(_) => {
            let path = std::path::absolute(path).ok()?;
            Some(Identity::Planned(
                path.parent()?.canonicalize().ok()?.join(path.file_name()?),
            ))
        }
    }
}

/// Reads every `rx=` file through, and refuses a `tx=` or `report=` that would overwrite a file in
/// use. Changes nothing.
pub(crate) fn check_files(specs: &[Spec]) -> Result<(), WireError> {
    let inputs = || {
        specs
            .iter()
            .filter_map(|spec| Some((spec.rx.as_deref()?, spec.mtu)))
    };
    let is_stream = |path| fs::metadata(path).is_ok_and(|file| !file.is_file() && !file.is_dir());
    let mut taken: Vec<_> = inputs()
        .map(|(path, _)| (identity(path), "an `rx=`"))
        .collect();
    let outputs = specs.iter().flat_map(|spec| [&spec.tx, &spec.report]);
    for output in outputs.flatten() {
        let file = identity(output);
        if let Some((_, user)) = taken
            .iter()
            .find(|(other, _)| file.is_some() && *other == file)
        {
            return Err(Problem::SameFile(user).with(output));
        }
        let holds_data = fs::metadata(output).is_ok_and(|file| file.is_file() && file.len() > 0);
        if holds_data && inputs().any(|(path, _)| is_stream(path)) {
            return Err(Problem::ReplacedOnTrust.with(output));
        }
        taken.push((file, "another `tx=` or `report=`"));
    }
    for (path, mtu) in inputs().filter(|&(path, _)| !is_stream(path)) {
        let mut reader = CaptureReader::open(path, mtu)?;
        while reader.peek()?.is_some() {
            reader.advance();
        }
    }
    Ok(())
}

pub(crate) fn write_report(path: &Path, lines: &[String]) -> Result<(), WireError> {
    fs::write(path, lines.join("\n") + "\n").map_err(|error| Problem::Report(error).with(path))
}
