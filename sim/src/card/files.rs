//! Writing out the `tx=` and `report=` files.

use std::path::Path;
use std::sync::Arc;

use super::bus::{Interrupts, Memory};
use super::{Card, Start};
use crate::wire::{Backlog, CaptureWriter, WireError, check_apart, write_report};

/// With this many bytes unread in a pipe, the `rx=` captures wait. They do so long before the port
/// does, so that a forwarder never finds its send queue stopped.
const CAPTURES_WAIT: usize = 1 << 20;
const PORT_WAITS: usize = 8 << 20;
/// While the sources are held, the program is ending, and its rings must be able to empty.
const HELD_PORT_WAITS: usize = 128 << 20;

impl<M: Memory, I: Interrupts> Card<M, I> {
    pub fn flush_files(&mut self) {
        for capture in self.ports.iter_mut().flat_map(|it| &mut it.cable.capture) {
            capture.flush().unwrap_or_else(|it| self.journal.fail(it));
        }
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
            let checked = check_apart(output, input);
            checked.map_err(|error| outcome = Err(error)).is_err()
        };
        for port in &mut self.ports {
            port.cable.capture.take_if(|it| clashes(it.path()));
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
            let (breaches, forms) = (&self.journal.breaches, self.journal.report());
            match write_report(path, &self.run, &port.counters, breaches, &forms) {
                Ok(pipe) => pipes.extend(pipe),
                Err(error) => self.journal.fail(error),
            }
        }
        let went_well = went_well && self.journal.failure.is_none();
        // A process that never made an SQ has no part in the captures.
        let could_send = self.sqs.capacity() > 0;
        for capture in self.ports.iter_mut().flat_map(|it| &mut it.cable.capture) {
            if went_well || could_send && !capture.is_old() {
                capture.finish().unwrap_or_else(|it| self.journal.fail(it));
            } else if could_send {
                let path = capture.path().display();
                let notice = format!("nothing was sent, so {path} keeps its old contents");
                self.journal.warn(&notice);
            }
        }
        pipes
    }

    pub fn capture_pipes(&self) -> Vec<Arc<Backlog>> {
        let captures = self.ports.iter().flat_map(|port| &port.cable.capture);
        captures.filter_map(|it| it.backlog().cloned()).collect()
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
