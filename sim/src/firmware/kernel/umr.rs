//! The kernel's UMR WQEs, which change a memory key without a command.

use crate::card::bus::Memory;
use crate::card::cqe::{Syndrome, TxCqe};
use crate::card::mkey::DataSeg;
use crate::card::rq::QueueState;
use crate::firmware::field::{Field, fields};
use crate::firmware::keys::{self, FREE, LENGTH, LOCAL_WRITE, LOG_PAGE_SIZE, PD, START, VARIANT};
use crate::firmware::memory::PAGE_LIST;
use crate::firmware::{Card, Command, Host, Kind};

const UMR: u32 = 0x25;
fields! { OPCODE = 0x18:8, KEY = 0x60:32 }
fields! {
    at 0x80;
    INLINE = 0x0:1, MUST_BE_FREE = 0x2:1, MUST_BE_IN_USE = 0x1:1, HAS_OFFSET = 0x3:1,
    OCTWORDS = 0x20:16, OFFSET_LOW = 0x30:16, CHANGES = 0x40:64, OFFSET_HIGH = 0x80:32,
}
/// How much further on the key's context lies in the WQE than in CREATE_MKEY, in bits.
const CONTEXT_SHIFT: usize = 0x200 - 0x80;
/// What follows the context: the pages, or a pointer to them.
const PAGES: usize = 128;

/// Each bit of the mask that matters to this card, and its field.
const CHANGEABLE: [(u32, Field); 7] = [
    (0, LENGTH),
    (1, LOG_PAGE_SIZE),
    (6, START),
    (7, PD),
    (13, VARIANT),
    (18, LOCAL_WRITE),
    (29, FREE),
];

fn require(is_well: bool, reason: &str) -> Result<(), String> {
    is_well.then_some(()).ok_or_else(|| reason.into())
}

/// The part of a key's list of pages that the WQE gives.
fn pages<H: Host>(card: &mut Card<H>, function: usize, wqe: &[u8]) -> Result<Vec<u8>, String> {
    let length = OCTWORDS.get(wqe) as usize * 16;
    let given = |length| wqe.get(PAGES..PAGES + length).ok_or("it is cut short");
    if INLINE.is_set(wqe) || length == 0 {
        return Ok(given(length)?.to_vec());
    }
    let (pointer, mut pages) = (DataSeg::parse(given(16)?.as_chunks().0[0]), Vec::new());
    require(
        pointer.length as usize >= length,
        "its pointer covers too few pages",
    )?;
    // The QP is in no PD, and may use the keys of any.
    let key = card
        .interrupts
        .firmware(function)
        .objects
        .get((Kind::Mkey, pointer.key >> 8));
    let pd = key.map_or(0, |it| PD.get(&it.context));
    let (memory, offset) = card
        .mkeys
        .resolve(pd, pointer, false)
        .map_err(|it| it.to_string())?;
    memory.append(offset, length, &mut pages);
    Ok(pages)
}

/// Edits the command that made the key, and makes the key's memory from that again.
fn change_key<H: Host>(card: &mut Card<H>, function: usize, wqe: &[u8]) -> Result<(), String> {
    require(OPCODE.get(wqe) == UMR, "this queue takes only UMRs")?;
    let (pages, id) = (pages(card, function, wqe)?, (Kind::Mkey, KEY.get(wqe) >> 8));
    let key = card.interrupts.firmware(function).objects.get(id);
    let mut context = key.ok_or("it names no key")?.context.clone();
    require(
        keys::ALLOWS_UMR.is_set(&context),
        "the key was made without UMR",
    )?;
    let condition = if FREE.is_set(&context) {
        MUST_BE_IN_USE
    } else {
        MUST_BE_FREE
    };
    require(
        !condition.is_set(wqe),
        "the key is free and must not be, or the reverse",
    )?;

    let offset = OFFSET_HIGH.get64(wqe) << 16 | OFFSET_LOW.get64(wqe);
    let offset = if HAS_OFFSET.is_set(wqe) {
        offset as usize * 16
    } else {
        0
    };
    let end = offset + pages.len();
    let room = keys::OCTWORDS.get64(&context);
    // Lists come in whole lines of 64 bytes.
    require(
        end as u64 <= room.next_multiple_of(4) * 16,
        "the key has no room for its pages",
    )?;
    context.resize(context.len().max(PAGE_LIST + end), 0);
    context[PAGE_LIST + offset..PAGE_LIST + end].copy_from_slice(&pages);
    let octwords = (context.len() - PAGE_LIST) as u64 / 16;
    keys::OCTWORDS_GIVEN.set(&mut context, octwords.min(room));
    for (_, field) in CHANGEABLE
        .iter()
        .filter(|it| CHANGES.get64(wqe) >> it.0 & 1 == 1)
    {
        field.set(&mut context, field.plus(CONTEXT_SHIFT).get64(wqe));
    }
    let mut command = Command::new(card, function, &context, &mut []);
    command.remake_mkey(id).map_err(|it| it.reason.into())
}

/// Executes what a doorbell announces, if it is for a QP on this UAR, and says whether it is.
pub(crate) fn ring_qp<H: Host>(card: &mut Card<H>, uar: usize, doorbell: u64) -> bool {
    let name = (uar, (doorbell >> 8) as u32 & 0xff_ffff);
    let mut queues = card.umr_queues.iter_mut();
    let Some((index, sq)) = queues.find(|it| (it.1.context.uar, it.1.context.number) == name)
    else {
        return false;
    };
    sq.hear(0, doorbell, &mut card.journal);
    while card.umr_queues[index].pending() > 0 {
        execute(card, index);
    }
    true
}

fn execute<H: Host>(card: &mut Card<H>, index: usize) {
    let sq = &mut card.umr_queues[index];
    let (counter, function, number) = (sq.consumed, sq.port, sq.context.number);
    let (control, fetched) = sq.fetch();
    sq.advance(control);
    let (wqe, has_failed) = (sq.wqe.clone(), sq.state == QueueState::Error);
    let run = || {
        fetched.map_err(|it| it.to_string())?;
        change_key(card, function, &wqe)
    };
    let error = match (!has_failed).then(run) {
        None => Some(Syndrome::Flushed),
        Some(Ok(())) => None,
        Some(Err(why)) => {
            card.journal.breach(format!(
                "queue pair {number:#x}, descriptor {counter}: {why}"
            ));
            Some(Syndrome::Operation)
        }
    };
    let sq = &mut card.umr_queues[index];
    let done = TxCqe {
        queue: number,
        user_index: sq.context.user_index,
        opcode: control.opcode,
        counter,
        timestamp: card.clock.timers[function].cycles(),
        error,
    };
    let is_wanted = error.is_some() || control.completion >= 2;
    let is_lost = is_wanted && card.cqs[sq.context.cq].push(done.entry()).is_err();
    if is_lost || error.is_some() {
        sq.state = QueueState::Error;
    }
}
