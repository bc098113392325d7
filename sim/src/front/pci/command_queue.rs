//! The command queue: a page of slots, each with chains of mailboxes for its input and its reply.

use super::events::{self, Card};
use super::memory::GuestMemory;
use crate::card::bus::Memory;
use crate::card::eq::Eqe;
use crate::firmware::field::{Field, fields};
use crate::firmware::{self, header};

pub(super) const LOG_SLOTS: u32 = 5;
pub(super) const LOG_SLOT_BYTES: u32 = 6;
const SLOT_BYTES: usize = 1 << LOG_SLOT_BYTES;
/// A key for all of a large guest's memory, page by page, takes less.
const LONGEST: usize = 256 << 20;

fields! {
    TYPE = 0x0:8, INPUT_LENGTH = 0x20:32, INPUT_MAILBOX = 0x40:64, INPUT = 0x80:128,
    OUTPUT = 0x100:128, OUTPUT_MAILBOX = 0x180:64, OUTPUT_LENGTH = 0x1c0:32, TOKEN = 0x1e0:8,
    STATUS = 0x1f8:7, OWNER = 0x1ff:1,
}
const OVER_PCI: u32 = 7;

const MAILBOX_DATA: usize = 512;
const MAILBOX_BYTES: usize = 576;
const MAILBOX_ALIGNMENT: u64 = 1024;
fields! { at 0x1180; NEXT = 0x0:64, BLOCK_NUMBER = 0x40:32, BLOCK_TOKEN = 0x68:8 }

/// Why a command did not reach the firmware. The number is the slot's status.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
enum Undelivered {
    #[error("a mailbox has another command's token")]
    Token = 0x2,
    #[error("its mailboxes are not numbered in order")]
    BlockNumber = 0x3,
    #[error("a mailbox for the reply is misaligned, or not in memory")]
    OutputPointer = 0x4,
    #[error("a mailbox of the input is misaligned, or not in memory")]
    InputPointer = 0x5,
    #[error("its input has an impossible length")]
    InputLength = 0x7,
    #[error("its reply has an impossible length")]
    OutputLength = 0x8,
    #[error("its slot has an unknown type")]
    Type = 0x10,
}

/// One direction of a command: its fields in the slot, and what can be wrong with them.
struct Side(Field, Field, Undelivered, Undelivered);
const IN: Side = Side(
    INPUT_LENGTH,
    INPUT_MAILBOX,
    Undelivered::InputLength,
    Undelivered::InputPointer,
);
const OUT: Side = Side(
    OUTPUT_LENGTH,
    OUTPUT_MAILBOX,
    Undelivered::OutputLength,
    Undelivered::OutputPointer,
);

/// Returns the length, and the mailboxes that hold all but the first bytes.
fn chain(
    bus: &GuestMemory,
    slot: &[u8],
    side: Side,
) -> Result<(usize, Vec<GuestMemory>), Undelivered> {
    let Side(length, first, bad_length, bad_pointer) = side;
    let length = Some(length.get(slot) as usize).filter(|it| (8..=LONGEST).contains(it));
    let (length, mut address) = (length.ok_or(bad_length)?, first.get64(slot));
    let follow = |number| {
        let mailbox = bus
            .at(address, MAILBOX_BYTES)
            .filter(|_| address % MAILBOX_ALIGNMENT == 0);
        let mailbox = mailbox.ok_or(bad_pointer)?;
        let bytes = mailbox.read::<MAILBOX_BYTES>(0);
        address = NEXT.get64(&bytes);
        match BLOCK_NUMBER.get(&bytes) as usize == number {
            true if BLOCK_TOKEN.get(&bytes) == TOKEN.get(slot) => Ok(mailbox),
            true => Err(Undelivered::Token),
            false => Err(Undelivered::BlockNumber),
        }
    };
    let count = length.saturating_sub(header::BYTES).div_ceil(MAILBOX_DATA);
    Ok((length, (0..count).map(follow).collect::<Result<_, _>>()?))
}

fn execute(card: &mut Card, function: usize, slot: &mut [u8]) -> Result<(), Undelivered> {
    if TYPE.get(slot) != OVER_PCI {
        return Err(Undelivered::Type);
    }
    let (input_length, inboxes) = chain(&card.interrupts.bus, slot, IN)?;
    let (output_length, outboxes) = chain(&card.interrupts.bus, slot, OUT)?;
    let mut input = INPUT.bytes(slot).to_vec();
    inboxes
        .iter()
        .for_each(|it| it.append(0, MAILBOX_DATA, &mut input));
    input.truncate(input_length);

    card.drain_sends();
    events::deliver(card);
    let mut output = vec![0; output_length.max(header::BYTES)];
    if let Ok(form) = firmware::execute(card, function, &input, &mut output) {
        log::trace!("card {function}: {form}");
    }

    let (first, rest) = output.split_at(header::BYTES);
    OUTPUT.set_bytes(slot, first);
    for (mailbox, part) in outboxes.iter().zip(rest.chunks(MAILBOX_DATA)) {
        mailbox.write(0, part);
    }
    Ok(())
}

/// Runs the commands of the queue at `address` that a doorbell names, a bit for each slot.
pub(super) fn ring(card: &mut Card, function: usize, address: u64, slots: u32) {
    let Some(queue) = card.interrupts.bus.at(address, SLOT_BYTES << LOG_SLOTS) else {
        let words = format!("the command queue at {address:#x} is not in memory");
        return card.journal.breach(words);
    };
    for index in (0..1 << LOG_SLOTS).filter(|it| slots >> it & 1 == 1) {
        let mut slot: [u8; SLOT_BYTES] = queue.read(index * SLOT_BYTES);
        if !OWNER.is_set(&slot) {
            card.journal.breach(format!(
                "command {index} was rung before it was handed over"
            ));
            continue;
        }
        // The driver polls for the commands that make and destroy the EQ.
        let done = Eqe::Commands { slots: 1 << index };
        let had_listener = events::listener(card, function, done).is_some();
        let failure = execute(card, function, &mut slot).err();
        if let Some(why) = failure {
            card.journal
                .breach(format!("command {index} was not delivered: {why}"));
        }
        STATUS.set(&mut slot, failure.map_or(0, |it| it as u8));
        OWNER.set(&mut slot, false);
        let words = std::array::from_fn(|at| u64::from_le_bytes(slot.as_chunks().0[at]));
        queue.publish_line(index * SLOT_BYTES, words);
        if had_listener {
            events::announce(card, function, done);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A slot whose input of 600 bytes has mailboxes at 0x400 and 0xc00, after `spoil`.
    fn follow(spoil: fn(&mut [u8], &mut [u8])) -> Result<usize, Undelivered> {
        let bus = GuestMemory::private(0x1000).unwrap();
        let (mut slot, mut first, mut second) = ([0; 64], [0; MAILBOX_BYTES], [0; MAILBOX_BYTES]);
        INPUT_LENGTH.set(&mut slot, 600_u32);
        INPUT_MAILBOX.set(&mut slot, 0x400_u32);
        NEXT.set(&mut first, 0xc00_u32);
        BLOCK_NUMBER.set(&mut second, 1_u32);
        spoil(&mut slot, &mut first);
        bus.write(0x400, &first);
        bus.write(0xc00, &second);
        chain(&bus, &slot, IN).map(|it| it.1.len())
    }

    #[test]
    fn a_broken_chain_of_mailboxes_has_its_own_status() {
        use Undelivered::{BlockNumber, InputLength, InputPointer, Token};
        assert_eq!(follow(|_, _| {}), Ok(2));
        assert_eq!(
            follow(|slot, _| INPUT_LENGTH.set(slot, 4_u32)),
            Err(InputLength)
        );
        assert_eq!(follow(|slot, _| TOKEN.set(slot, 9_u32)), Err(Token));
        assert_eq!(
            follow(|_, first| NEXT.set(first, 0x400_u32)),
            Err(BlockNumber)
        );
        assert_eq!(
            follow(|_, first| NEXT.set(first, 0xa00_u32)),
            Err(InputPointer)
        );
        assert_eq!(
            follow(|_, first| NEXT.set(first, 0x1000_u32)),
            Err(InputPointer)
        );
    }
}
