//! The cards as the guest's processors see them: configuration space, and the registers of BAR 0.

use std::mem;

use super::command_queue::{self, LOG_SLOT_BYTES, LOG_SLOTS};
use super::config::Config;
use super::events::{self, Card, UAR_BYTES};
use super::msix::{self, Message, Msix};
use crate::card::bus::Memory;
use crate::card::steering::{Direction, Next};
use crate::firmware::{self, Firmware, Kind};

/// The initialization segment, which has big-endian words.
const FIRMWARE_VERSION: usize = 0x00;
const INTERFACE_VERSION: usize = 0x04;
const QUEUE_HIGH: usize = 0x10;
const QUEUE_LOW: usize = 0x14;
const COMMAND_DOORBELL: usize = 0x18;
const TIMER_HIGH: usize = 0x1000;
const TIMER_LOW: usize = 0x1004;
const HEALTH_COUNTER: usize = 0x1010;
const INTERFACE_REVISION: u32 = 5;

/// A UAR's registers.
const CQ_ARM: usize = 0x20;
const EQ_ARM: usize = 0x40;
const EQ_UPDATE: usize = 0x48;
const SEND_REGISTERS: usize = 0x800;
const BLUE_FLAME_BYTES: usize = 0x100;

#[derive(Clone, Copy)]
pub(super) enum Space {
    Config,
    Bar,
}

struct Function {
    config: Config,
    msix: Msix,
    command_queue: u64,
}

pub(super) struct Devices {
    pub card: Card,
    functions: Vec<Function>,
}

impl Devices {
    pub fn power_on(mut card: Card) -> Self {
        let mut functions = Vec::new();
        for (index, function) in card.functions.iter().enumerate() {
            card.interrupts.firmware.push(Firmware::at_power_on());
            card.steering.set_root(index, Direction::Rx, Next::Default);
            functions.push(Function {
                config: Config::new(&function.caps),
                msix: Msix::default(),
                command_queue: 0,
            });
        }
        Self { card, functions }
    }

    /// `bytes` are zero at first.
    pub fn read(&mut self, function: usize, space: Space, offset: usize, bytes: &mut [u8]) {
        match space {
            _ if self.card.functions[function].removed => bytes.fill(0xff),
            Space::Config => self.functions[function].config.read(offset, bytes),
            Space::Bar => {
                self.card.tick();
                for (at, byte) in (offset..).zip(bytes) {
                    *byte = self.bar_byte(function, at);
                }
            }
        }
    }

    fn bar_byte(&self, function: usize, at: usize) -> u8 {
        let Function {
            msix,
            command_queue,
            ..
        } = &self.functions[function];
        let [major, minor, patch] = self.card.functions[function].caps.firmware.map(u32::from);
        let cycles = self.card.clock.timers[function].cycles();
        let from = |start: usize, bytes: &[u8]| bytes.get(at.wrapping_sub(start)).copied();
        let interrupts =
            from(msix::TABLE, &msix.table).or(from(msix::PENDING, &msix.pending.to_le_bytes()));
        let word = match at & !3 {
            FIRMWARE_VERSION => minor << 16 | major,
            INTERFACE_VERSION => INTERFACE_REVISION << 16 | patch,
            QUEUE_HIGH => (command_queue >> 32) as u32,
            QUEUE_LOW => *command_queue as u32 | LOG_SLOTS << 4 | LOG_SLOT_BYTES,
            TIMER_HIGH => (cycles >> 32) as u32,
            TIMER_LOW => cycles as u32,
            HEALTH_COUNTER => (self.card.clock.nanoseconds >> 20) as u32 & 0xff_ffff,
            _ => 0,
        };
        interrupts.unwrap_or(word.to_be_bytes()[at % 4])
    }

    pub fn write(&mut self, function: usize, space: Space, offset: usize, bytes: &[u8]) {
        let own = &mut self.functions[function];
        let in_table = offset
            .checked_sub(msix::TABLE)
            .map(|at| at..at + bytes.len());
        match space {
            _ if self.card.functions[function].removed => {}
            Space::Config => own.config.write(offset, bytes),
            Space::Bar => match in_table.and_then(|it| own.msix.table.get_mut(it)) {
                Some(entry) => entry.copy_from_slice(bytes),
                None if offset < UAR_BYTES => self.write_segment(function, offset, bytes),
                None => self.write_uar(function, offset / UAR_BYTES, offset % UAR_BYTES, bytes),
            },
        }
    }

    fn write_segment(&mut self, function: usize, offset: usize, bytes: &[u8]) {
        let Ok(word) = bytes.try_into().map(u32::from_be_bytes) else {
            return;
        };
        let Function {
            config,
            command_queue: queue,
            ..
        } = &mut self.functions[function];
        match offset {
            QUEUE_HIGH => *queue = u64::from(word) << 32,
            QUEUE_LOW => *queue = *queue >> 32 << 32 | u64::from(word & !0xfff),
            COMMAND_DOORBELL if config.is_bus_master() => {
                command_queue::ring(&mut self.card, function, *queue, word);
            }
            _ => {}
        }
    }

    /// Arming is heard here, exactly. Sends are left in the UAR's page, for the next step.
    fn write_uar(&mut self, function: usize, number: usize, offset: usize, bytes: &[u8]) {
        let card = &mut self.card;
        let objects = &card.interrupts.firmware[function].objects;
        let index_of = |kind, number: u32| objects.get((kind, number)).map(|it| it.index);
        let Some(uar) = index_of(Kind::Uar, number as u32) else {
            return card
                .journal
                .breach(format!("UAR {number} was written, and is not allocated"));
        };
        let value = bytes
            .iter()
            .fold(0, |value, &byte| value << 8 | u64::from(byte));
        match (offset, bytes.len()) {
            (CQ_ARM, 8) => {
                let cq = index_of(Kind::Cq, value as u32 & 0xff_ffff).map(|it| &mut card.cqs[it]);
                if let Some(cq) = cq.filter(|it| it.context.uar == uar) {
                    return cq.hear_arm(value, &mut card.journal);
                }
            }
            (EQ_ARM | EQ_UPDATE, 4) => {
                let eq = index_of(Kind::Eq, value as u32 >> 24).map(|it| &mut card.eqs[it]);
                if let Some(eq) = eq.filter(|it| it.context.uar == uar) {
                    return eq.hear(value as u32, offset == EQ_ARM);
                }
            }
            (SEND_REGISTERS.., length) if offset + length <= UAR_BYTES => {
                let is_doorbell = length == 8 && offset.is_multiple_of(BLUE_FLAME_BYTES);
                if !(is_doorbell && firmware::ring_qp(card, uar, value)) {
                    card.uars[uar].page.write(offset, bytes);
                }
                return;
            }
            _ => {}
        }
        card.journal.breach(format!(
            "UAR {number} got {value:#x} at {offset:#x}, which names none of its queues"
        ));
    }

    /// Does a step of the card's work, and returns a rough count of it. Adds the interrupts that
    /// are due to `messages`.
    pub fn step(&mut self, messages: &mut Vec<Message>) -> usize {
        let work = self.card.step();
        events::deliver(&mut self.card);
        for (_, eq) in &mut self.card.eqs {
            if mem::take(&mut eq.has_fired) {
                self.functions[eq.context.function]
                    .msix
                    .raise(eq.context.vector);
            }
        }
        for (function, state) in self.functions.iter_mut().zip(&self.card.functions) {
            if function.config.may_interrupt() && !state.removed {
                function.msix.take_due(messages);
            }
        }
        work
    }
}
