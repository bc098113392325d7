//! Writing out the `tx=` and `report=` files.

use super::Card;
use crate::wire::{CaptureWriter, WireError, write_report};

impl Card {
    fn each_capture(&mut self, action: fn(&mut CaptureWriter) -> Result<(), WireError>) {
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

    /// Ends a run that went well.
    pub fn finish(&mut self) {
        self.drain_sends();
        self.each_capture(CaptureWriter::finish);
        for port in &self.ports {
            let Some(path) = &port.report else { continue };
            let counts = port
                .counters
                .named()
                .map(|(name, count)| format!("count {name} {count}"));
            let breaches = self
                .journal
                .breaches
                .iter()
                .map(|words| format!("breach {words}"));
            let lines: Vec<_> = counts
                .chain(breaches)
                .chain(self.journal.recording())
                .collect();
            if let Err(error) = write_report(path, &lines) {
                self.journal.fail(error);
            }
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
