//! Checks a run's files before any of them is written.

use std::fs;
use std::io::{self, IsTerminal};
use std::os::unix::fs::FileTypeExt;

use super::keys::Spec;
use crate::wire::{CaptureReader, Flaw, Identity, STDIN, STDOUT, WireError, is_stdout, is_stream};

/// The bytes of a pcap file's header.
const EMPTY_PCAP: u64 = 24;

/// Reads every `rx=` file through, and refuses a `tx=` or `report=` that would overwrite a file in
/// use. Changes nothing.
pub(crate) fn check_files(specs: &[Spec]) -> Result<(), WireError> {
    check_clashes(specs)?;
    for spec in specs {
        if spec.tx.as_deref() == Some(STDOUT.as_ref()) && io::stdout().is_terminal() {
            return Err(Flaw::Terminal.with(STDOUT));
        }
        if let Some(path) = spec.rx.as_deref().filter(|path| !is_stream(path)) {
            let mut reader = CaptureReader::open(path, spec.mtu)?;
            while reader.peek()?.is_some() {
                reader.advance();
            }
        }
    }
    Ok(())
}

fn check_clashes(specs: &[Spec]) -> Result<(), WireError> {
    let (mut taken, mut reads_stream) = (Vec::new(), false);
    let user_of = |taken: &[(Option<Identity>, &'static str)], file: &Option<Identity>| {
        let mut users = taken.iter().filter(|it| file.is_some() && it.0 == *file);
        users.next().map(|it| it.1)
    };
    for input in specs.iter().filter_map(|spec| spec.rx.as_deref()) {
        let file = Identity::of(input);
        if is_stream(input) && user_of(&taken, &file).is_some() {
            return Err(Flaw::SharedStream.with(input));
        }
        reads_stream |= is_stream(input);
        taken.push((file, "an `rx=`"));
    }
    taken.push((Identity::of(STDIN.as_ref()), "standard input"));
    // What is written to a socket does not come back to its reader.
    if fs::metadata(STDIN).is_ok_and(|file| file.file_type().is_socket()) {
        taken.retain(|(file, _)| *file != Identity::of(STDIN.as_ref()));
    }
    for output in specs.iter().flat_map(Spec::outputs) {
        let file = Identity::of(output);
        if let Some(user) = user_of(&taken, &file) {
            return Err(Flaw::SameFile(user).with(output));
        }
        // A run that failed may have left a capture of no frames, which must not block the next.
        let holds_data = fs::metadata(output).is_ok_and(|it| it.is_file() && it.len() > EMPTY_PCAP);
        if holds_data && reads_stream && !is_stdout(output) {
            return Err(Flaw::ReplacedOnTrust.with(output));
        }
        taken.push((file, "another `tx=` or `report=`"));
    }
    Ok(())
}

/// The descriptions, with the standard streams' paths in place of `-`.
pub(crate) fn expand_dashes(specs: &[Spec]) -> Vec<Spec> {
    let mut specs = specs.to_vec();
    for Spec { rx, tx, report, .. } in &mut specs {
        for (path, stream) in [(rx, STDIN), (tx, STDOUT), (report, STDOUT)] {
            if path.as_deref() == Some("-".as_ref()) {
                *path = Some(stream.into());
            }
        }
    }
    specs
}
