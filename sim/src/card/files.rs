//! Writing out the `tx=` and `report=` files.

use std::path::Path;
use std::sync::Arc;

use super::{Card, Start};
use crate::wire::{Backlog, CaptureWriter, WireError, check_apart, write_report};

/// With this many bytes unread in a pipe, the `rx=` captures wait. They do so long before the port
/// does, so that a forwarder never finds its send queue stopped.
const CAPTURES_WAIT: usize = 1 << 20;
const PORT_WAITS: usize = 8 << 20;
/// While the sources are held, the program is ending, and its rings must be able to empty.
const HELD_PORT_WAITS: usize = 128 << 20;

impl Card {
    fn each_capture(&mut self, action: impl Fn(&mut CaptureWriter) -> Result<(), WireError>) {
        for capture in self
            .ports
            .iter_mut()
            .filter_map(|port| port.cable.capture.as_mut())
        {
            if let Err(error) = action(capture) {
                self.journal.fail(error);
            }
        }
    }

    pub fn flush_files(&mut self) {
        self.each_capture(CaptureWriter::flush);
    }

    /// Pauses the ports whose pipes are full, and says whether the `rx=` captures must wait.
    pub(super) fn heed_pipes(&mut self) -> bool {
        let mut captures_wait = false;
        for port in &mut self.ports {
            let Some(backlog) = port.cable.capture.as_ref().and_then(CaptureWriter::backlog) else {
                continue;
            };
            let unread = backlog.len().unwrap_or_else(|error| {
                self.journal.fail(error);
                0
            });
            let is_held = port.start == Start::Held;
            port.faults.paused = unread >= if is_held { HELD_PORT_WAITS } else { PORT_WAITS };
            captures_wait |= unread >= CAPTURES_WAIT;
        }
        captures_wait
    }

    /// Calls off an output that is the file `input`.
    pub fn protect(&mut self, input: &Path) -> Result<(), WireError> {
        let mut outcome = Ok(());
        let mut clashes = |output: &Path| {
            check_apart(output, input)
                .map_err(|error| outcome = Err(error))
                .is_err()
        };
        for port in &mut self.ports {
            port.cable
                .capture
                .take_if(|capture| clashes(capture.path()));
            port.report.take_if(|report| clashes(report));
        }
        outcome
    }

    /// Writes out the files, and returns the pipes among them to wait for. An old capture that was
    /// sent nothing is emptied only after a run that `went_well`.
    pub fn write_out(&mut self, went_well: bool) -> Vec<Arc<Backlog>> {
        self.drain_sends();
        self.flush_files();
        let mut pipes = self.capture_pipes();
        for port in &self.ports {
            let Some(path) = &port.report else { continue };
            let (breaches, forms) = (&self.journal.breaches, self.journal.recording());
            match write_report(path, &self.run, &port.counters, breaches, &forms) {
                Ok(pipe) => pipes.extend(pipe),
                Err(error) => self.journal.fail(error),
            }
        }
        let went_well = went_well && self.journal.failure.is_none();
        // A process that only looks at the cards has no part in the captures.
        let could_send = self.sqs.end() > 0;
        let print = self.journal.print;
        self.each_capture(|capture| {
            if went_well || could_send && !capture.is_old() {
                return capture.finish();
            }
            if could_send {
                let path = capture.path().display();
                let notice = format!("nothing was sent, so {path} keeps its old contents");
                match print {
                    true => eprintln!("pollux-sim: {notice}"),
                    false => log::warn!("{notice}"),
                }
            }
            Ok(())
        });
        pipes
    }

    pub fn capture_pipes(&self) -> Vec<Arc<Backlog>> {
        let captures = self
            .ports
            .iter()
            .filter_map(|port| port.cable.capture.as_ref());
        captures
            .filter_map(CaptureWriter::backlog)
            .cloned()
            .collect()
    }

    /// Ends the run of a process that exits with its simulator still there.
    pub fn finish(&mut self) {
        // A foreign program's own handler does this, and may run before or after.
        if self.journal.print {
            return;
        }
        for pipe in self.write_out(false) {
            pipe.wait(|| true)
                .unwrap_or_else(|error| self.journal.fail(error));
        }
    }

    /// Stops the card for good. It touches the program's memory no more.
    pub fn halt(&mut self) {
        self.flush_files();
        self.halted = true;
        for port in &mut self.ports {
            port.cable.source = Default::default();
        }
    }
}
