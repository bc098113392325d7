//! Faults that wait for their moment, and the random ones of `faults=`.

use super::random::Random;
use crate::Fault;

/// What a short-handed kernel, a busy firmware and a failed one answer.
const COMMAND_ERRORS: [i32; 3] = [libc::ENOMEM, libc::EAGAIN, libc::EIO];

#[derive(Default)]
pub(crate) struct Faults {
    /// Those that wait for a command, a frame or a descriptor, oldest first.
    pub waiting: Vec<Fault>,
    pub stalled_steps: u32,
    pub slow_steps: u32,
    pub down_steps: u32,
    /// With the count of frames at which the next fault is due.
    random: Option<(Random, u64)>,
    /// The same for failing commands, which wait far longer for their moment.
    commands: Option<(Random, u64)>,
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
            commands: Some((other, first_command)),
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
        match self.waiting.is_empty() {
            true => None,
            false => self.search(is_due),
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
    pub fn for_wqe(&mut self) -> bool {
        self.take(|fault| *fault == Fault::TxFatal).is_some()
    }

    pub fn for_command(&mut self, destroys: bool) -> Option<i32> {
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

    /// Counts a command, and says whether the device goes with it.
    pub fn removes_in_command(&mut self) -> bool {
        let is_due = self.take(|it| *it == Fault::RemovalInCommand { skip: 0 });
        for fault in &mut self.waiting {
            if let Fault::RemovalInCommand { skip } = fault {
                *skip = skip.saturating_sub(1);
            }
        }
        is_due.is_some()
    }

    /// The next random fault, if `frames` have made it due. A driver can recover from each.
    pub fn draw(&mut self, frames: u64) -> Option<(Fault, u32)> {
        let (random, due) = self.random.as_mut().filter(|(_, due)| frames >= *due)?;
        *due = frames + u64::from(random.between(300, 6000));
        let steps = random.between(1, 40);
        let flap = steps.min(4);
        let (fault, times) = match random.between(0, 8) {
            0 => (Fault::RxLength, 1),
            1 => (Fault::RxLength, random.between(2, 12)),
            2 => (Fault::RxFatal, 1),
            3 | 4 => (Fault::TxFatal, 1),
            5 => (Fault::Stall { steps }, 1),
            6 => (Fault::Slow { steps }, 1),
            7 => (Fault::CqOverrun, 1),
            _ => (Fault::LinkFlap { steps: flap }, 1),
        };
        // A port that only sends would pile up receive faults for ever, and the reverse.
        (!self.waiting.contains(&fault)).then_some((fault, times))
    }

    /// The next command to fail, if `frames` have made one due and the last one has failed.
    pub fn draw_command(&mut self, frames: u64) -> Option<Fault> {
        let (random, due) = self.commands.as_mut().filter(|it| frames >= it.1)?;
        *due = frames + u64::from(random.between(3000, 30_000));
        let skip = random.between(0, 3);
        let errno = COMMAND_ERRORS[random.between(0, 2) as usize];
        let is_command = |it: &Fault| matches!(it, Fault::Command { .. });
        let is_waiting = self.waiting.iter().any(is_command);
        (!is_waiting).then_some(Fault::Command { skip, errno })
    }
}
