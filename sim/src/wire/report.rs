//! Writes a `report=` file, which adds up the cards of all the processes in a run.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::output::Output;
use super::{Backlog, Run, WireError};
use crate::Counters;

/// Returns the backlog, if `path` is a pipe.
pub(crate) fn write_report(
    path: &Path,
    run: &Run,
    counters: &Counters,
    breaches: &[String],
    recording: &[String],
) -> Result<Option<Arc<Backlog>>, WireError> {
    let mut output = Output::open(path, run)?;
    output.rewrite(|earlier| {
        let earlier_of = |start: String| earlier.lines().filter(move |it| it.starts_with(&start));
        let counts = counters.named().map(|(name, count)| {
            let before = earlier_of(format!("count {name} "))
                .find_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok());
            format!("count {name} {}", count + before.unwrap_or(0))
        });
        let breaches = earlier_of("breach ".into())
            .map(String::from)
            .chain(breaches.iter().map(|words| format!("breach {words}")));
        let forms: BTreeSet<_> = earlier_of("verb ".into())
            .chain(earlier_of("wqe ".into()))
            .chain(earlier_of("refusal ".into()))
            .map(String::from)
            .chain(recording.iter().cloned())
            .collect();
        let lines = counts.chain(breaches).chain(forms);
        lines.map(|line| line + "\n").collect()
    })?;
    Ok(output.backlog().cloned())
}
