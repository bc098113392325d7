//! Faults that wait for their moment, and the random ones of `faults=`.

use super::Card;
use super::random::Random;
use crate::host::Errno;
use crate::{Fault, Loss};

/// What a short-handed kernel, a busy firmware and a failed one answer.
const COMMAND_ERRORS: [Errno; 3] = [libc::ENOMEM, libc::EAGAIN, libc::EIO];

#[derive(Default)]
pub(crate) struct Faults {
    /// Those that wait for a command, a frame or a descriptor, oldest first.
    waiting: Vec<Fault>,
    stalled_steps: u32,
    slow_steps: u32,
    down_steps: u32,
    /// With the count of frames at which the next fault is due.
    random: Option<(Random, u64)>,
    /// The same for failing commands, which wait far longer for their moment.
    random_commands: Option<(Random, u64)>,
    /// The count of frames at which the device is removed.
    pub removal: Option<u64>,
    /// The far end takes no more for now, as if it had sent a pause frame.
    pub paused: bool,
}

impl Faults {
    pub fn at_random(seed: u64) -> Self {
        let mut random = Random::new(seed);
        let first = random.between(10, 300).into();
        let mut other = Random::new(!seed);
        let removal = other.between(1_000_000, 4_000_000).into();
        let first_command = other.between(3000, 30_000).into();
        Self {
            random: Some((random, first)),
            random_commands: Some((other, first_command)),
            removal: Some(removal),
            ..Self::default()
        }
    }

    pub fn is_stalled(&self) -> bool {
        self.stalled_steps > 0
    }

    /// How much of `wanted` the port does in this step.
    pub fn ration(&self, wanted: usize) -> usize {
        match (self.stalled_steps, self.slow_steps) {
            _ if self.paused => 0,
            (0, 0) => wanted,
            (0, _) => wanted.min(1),
            _ => 0,
        }
    }

    #[inline(always)]
    fn take(&mut self, is_due: fn(&Fault) -> bool) -> Option<Fault> {
        if self.waiting.is_empty() {
            None
        } else {
            self.search(is_due)
        }
    }

    #[cold]
    fn search(&mut self, is_due: fn(&Fault) -> bool) -> Option<Fault> {
        let position = self.waiting.iter().position(is_due)?;
        Some(self.waiting.remove(position))
    }

    #[inline]
    pub fn for_frame(&mut self) -> Option<Fault> {
        self.take(|fault| matches!(fault, Fault::RxLength | Fault::RxFatal | Fault::CqOverrun))
    }

    #[inline]
    pub fn for_descriptor(&mut self) -> bool {
        self.take(|fault| *fault == Fault::TxFatal).is_some()
    }

    pub fn for_command(&mut self, destroys: bool) -> Option<Errno> {
        let mut failure = None;
        self.waiting.retain_mut(|fault| match (fault, destroys) {
            (Fault::Command { skip, errno }, false) | (Fault::Teardown { skip, errno }, true) => {
                let due = *skip == 0 && failure.is_none();
                failure = failure.or(due.then_some(*errno));
                *skip = skip.saturating_sub(1);
                !due
            }
            _ => true,
        });
        failure
    }

    /// The next random fault, if `frames` have made it due. A driver can recover from each.
    fn draw(&mut self, frames: u64) -> Option<(Fault, u32)> {
        let (random, due) = self.random.as_mut().filter(|(_, due)| frames >= *due)?;
        *due = frames + u64::from(random.between(300, 6000));
        let steps = random.between(1, 40);
        let (fault, times) = match random.between(0, 8) {
            0 => (Fault::RxLength, 1),
            1 => (Fault::RxLength, random.between(2, 12)),
            2 => (Fault::RxFatal, 1),
            3 | 4 => (Fault::TxFatal, 1),
            5 => (Fault::Stall { steps }, 1),
            6 => (Fault::Slow { steps }, 1),
            7 => (Fault::CqOverrun, 1),
            _ => (
                Fault::LinkFlap {
                    steps: steps.min(4),
                },
                1,
            ),
        };
        // A port that only sends would pile up receive faults for ever, and the reverse.
        (!self.waiting.contains(&fault)).then_some((fault, times))
    }

    /// The next command to fail, if `frames` have made one due and the last one has failed.
    fn draw_command(&mut self, frames: u64) -> Option<Fault> {
        let (random, due) = self
            .random_commands
            .as_mut()
            .filter(|(_, due)| frames >= *due)?;
        *due = frames + u64::from(random.between(3000, 30_000));
        let skip = random.between(0, 3);
        let errno = COMMAND_ERRORS[random.between(0, 2) as usize];
        let is_waiting = self
            .waiting
            .iter()
            .any(|it| matches!(it, Fault::Command { .. }));
        (!is_waiting).then_some(Fault::Command { skip, errno })
    }
}

impl Card {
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
                let count = port.counters.lost(Loss::OutOfBuffer) as u32;
                port.out_of_buffer_bias = (u32::MAX - count).into();
            }
            Fault::Removal => {
                let function = port.function;
                self.remove_function(function);
                self.unplugged.push(function);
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
