//! Making faults strike a port, and ending them.

use super::Card;
use super::bus::{Event, Interrupts, Memory};
use crate::Fault;

impl<M: Memory, I: Interrupts> Card<M, I> {
    pub fn inject_fault(&mut self, index: usize, fault: Fault) {
        let port = &mut self.ports[index];
        match fault {
            Fault::Stall { steps } => port.faults.stalled_steps = steps,
            Fault::Slow { steps } => port.faults.slow_steps = steps,
            Fault::LinkFlap { steps } => {
                port.faults.down_steps = steps.max(1);
                self.set_carrier(index, false);
            }
            Fault::CounterWrap => {
                let function = port.function;
                self.count_drops();
                let counters = self.queue_counters.iter_mut().map(|(_, it)| it);
                for counter in counters.filter(|it| it.function == function) {
                    counter.out_of_buffer = u32::MAX;
                }
            }
            Fault::Removal => {
                let function = port.function;
                if !std::mem::replace(&mut self.functions[function].removed, true) {
                    let ports = self.ports.iter_mut().filter(|it| it.function == function);
                    ports.for_each(|port| port.link_up = false);
                    self.interrupts.raise(Event::Removal { function });
                }
            }
            _ => return port.faults.waiting.push(fault),
        }
        self.ports[index].counters.faults += 1;
    }

    pub fn clear_faults(&mut self, index: usize) -> bool {
        let faults = std::mem::take(&mut self.ports[index].faults);
        if faults.down_steps > 0 {
            self.set_carrier(index, true);
        }
        !faults.waiting.is_empty()
            || faults.stalled_steps | faults.slow_steps | faults.down_steps != 0
    }

    /// Ends a step for a port's faults, and says whether one is still running its course.
    pub(super) fn age_faults(&mut self, index: usize) -> bool {
        let port = &mut self.ports[index];
        let faults = &mut port.faults;
        let link_returns = faults.down_steps == 1;
        let mut running = false;
        for steps in [
            &mut faults.stalled_steps,
            &mut faults.slow_steps,
            &mut faults.down_steps,
        ] {
            running |= *steps > 0;
            *steps = steps.saturating_sub(1);
        }
        let frames = port.counters.arrived + port.counters.sent;
        let (drawn, command) = (faults.draw(frames), faults.draw_command(frames));
        let removal = faults.removal.take_if(|due| frames >= *due);
        if link_returns {
            self.set_carrier(index, true);
        }
        if let Some((fault, times)) = drawn {
            (0..times).for_each(|_| self.inject_fault(index, fault));
        }
        for fault in command.into_iter().chain(removal.map(|_| Fault::Removal)) {
            self.inject_fault(index, fault);
        }
        running
    }
}
