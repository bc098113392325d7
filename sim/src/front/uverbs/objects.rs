//! Destroying objects, by command or because their program or their device has gone.

use libc::{EBUSY, EINVAL};

use super::call::Call;
use super::commands::give;
use super::device::settle_loopback;
use super::events::Subscription;
use super::kernel::remove_rule;
use super::kernel::{Card, Object, Qp};
use super::rates::release_rate;
use crate::firmware::objects::KERNEL;
use crate::firmware::{Kind, Message, cq, keys, qp, rq, sq, tir, users};
use crate::front::host::{Outcome, require};

/// The number by which a command names the object's kind.
fn class(object: &Object) -> u16 {
    match object {
        Object::Pd(_) => 1,
        Object::Cq(_) => 3,
        Object::Qp(_) => 4,
        Object::Mr(_) => 7,
        Object::Flow(_) => 9,
        Object::Rqt(_) => 11,
        Object::Wq(_) => 12,
        Object::FlowAction(_) => 13,
        Object::Counters(_) => 15,
        Object::Devx(_) => 0x1001,
        Object::Umem(_) => 0x1002,
        Object::Matcher(_) => 0x1003,
        Object::Rate(_) => 0x1007,
        Object::Uar(_) => 0x1008,
    }
}

impl Call<'_> {
    pub fn destroy(&mut self) -> Outcome {
        let (id, named) = (self.request.first_id(), self.request.object);
        let handle = self.request.handle(id)?;
        let entry = self.entry(handle)?;
        require(class(&entry.object) == named, EINVAL)?;
        // It is firmware that refuses to part with what a rule leads to.
        let is_devx = matches!(entry.object, Object::Devx(_));
        require(entry.users == 0, if is_devx { EINVAL } else { EBUSY })?;
        let events_read = destroy(self.card, self.context, handle as usize)?;
        self.request.reply(id + 1, &events_read);
        Ok(())
    }
}

/// Destroys what a QP has. After a refusal, it has what is left.
pub(super) fn take_apart(card: &mut Card, function: usize, qp: &mut Qp) -> Outcome {
    let mut destroy = |opcode, number: Option<u32>| match number {
        Some(number) => give(card, function, KERNEL, Message::about(opcode, number)).map(drop),
        None => Ok(()),
    };
    destroy(qp::DESTROY_QP, qp.reliable)?;
    qp.reliable = None;
    destroy(tir::DESTROY_TIR, qp.tir)?;
    qp.tir = None;
    destroy(rq::DESTROY_RQ, qp.rq.map(|it| it.number))?;
    qp.rq = None;
    destroy(sq::DESTROY_SQ, qp.sq.map(|it| it.number))?;
    qp.sq = None;
    destroy(sq::DESTROY_TIS, qp.tis)?;
    qp.tis = None;
    (qp.rate.take()).map_or(Ok(()), |index| release_rate(card, function, index))
}

/// Has firmware destroy an object. It refuses one that a DevX object uses.
fn take_from_card(card: &mut Card, function: usize, object: &mut Object) -> Outcome {
    let command = match *object {
        Object::Pd(number) => Message::about(users::DEALLOC_PD, number),
        Object::Mr(key) => Message::about(keys::DESTROY_MKEY, key >> 8),
        Object::Uar(first) => {
            let free = |number| {
                give(
                    card,
                    function,
                    KERNEL,
                    Message::about(users::DEALLOC_UAR, number),
                )
                .map(drop)
            };
            return (first..first + super::kernel::uars_per_page()).try_for_each(free);
        }
        Object::Cq(number) => Message::about(cq::DESTROY_CQ, number),
        Object::Wq(ring) => Message::about(rq::DESTROY_RQ, ring.number),
        Object::Rqt((number, _)) => Message::about(tir::DESTROY_RQT, number),
        Object::Umem(number) => Message::about(keys::DESTROY_UMEM, number),
        Object::Rate(index) => return release_rate(card, function, index),
        Object::Devx(ref object) => object.destroy.clone(),
        Object::Qp(ref mut qp) => return take_apart(card, function, qp),
        Object::Matcher(_) | Object::FlowAction(_) => return Ok(()),
        Object::Counters((counter, _)) => {
            card.flow_counters.remove(counter);
            return Ok(());
        }
        Object::Flow(ref mut rules) => {
            rules
                .drain(..)
                .for_each(|rule| remove_rule(card, function, rule));
            return Ok(());
        }
    };
    give(card, function, KERNEL, command).map(drop)
}

/// Returns how many completion events and errors the program read about the object.
fn destroy(card: &mut Card, context: usize, handle: usize) -> Outcome<[u32; 2]> {
    let kernel = &mut card.interrupts;
    let function = kernel.contexts[context].function;
    let place = &mut kernel.contexts[context].objects[handle].object;
    let mut object = std::mem::replace(place, Object::Qp(Qp::default()));
    let cq = match object {
        Object::Cq(number) => kernel.devices[function]
            .firmware
            .objects
            .get((Kind::Cq, number)),
        _ => None,
    };
    let cq = cq.map(|it| it.index);
    let outcome = take_from_card(card, function, &mut object);
    let context = &mut card.interrupts.contexts[context];
    context.objects[handle].object = object;
    outcome?;

    let entry = context.objects.remove(handle);
    for needed in entry.needs {
        context.objects[needed as usize].users -= 1;
    }
    context.listeners.forget(handle as u32);
    card.interrupts.devices[function].pinned_pages -= entry.pinned_pages;
    if matches!(
        entry.object,
        Object::Qp(Qp {
            loops_back: true,
            ..
        })
    ) {
        settle_loopback(card, function);
    }
    let both = cq.and_then(|cq| card.interrupts.subscriptions.remove(&cq));
    Ok(both
        .unwrap_or_default()
        .map(|it| it.map_or(0, Subscription::cancel)))
}

/// Destroys what a program left behind, users first. Its memory may be gone, and is not read.
pub(super) fn destroy_all(card: &mut Card, context: usize) {
    let kernel = &card.interrupts;
    let opened = &kernel.contexts[context];
    let objects = &kernel.devices[opened.function].firmware.objects;
    for number in opened.objects.iter().filter_map(|(_, it)| it.object.sq()) {
        let sq = objects.get((Kind::Sq, number));
        sq.inspect(|sq| card.sqs[sq.index].forget_pending());
    }
    // Only firmware knows what a DevX object uses, and its refusals here are no news.
    let was_recording = std::mem::take(&mut card.journal.recording);
    loop {
        let objects = card.interrupts.contexts[context].objects.iter();
        let unused = objects.filter(|it| it.1.users == 0).map(|it| it.0);
        let handles = unused.rev().collect::<Vec<_>>().into_iter();
        if handles
            .filter(|&it| destroy(card, context, it).is_ok())
            .count()
            == 0
        {
            break;
        }
    }
    card.journal.recording = was_recording;
}

/// Destroys every object of the functions that have been removed, and returns those functions.
pub(crate) fn destroy_removed(card: &mut Card) -> Vec<usize> {
    let removed = std::mem::take(&mut card.interrupts.removed);
    for &function in &removed {
        for index in 0..card.interrupts.contexts.capacity() {
            let context = card.interrupts.contexts.get(index);
            if context.is_some_and(|context| context.function == function) {
                destroy_all(card, index);
            }
        }
    }
    removed
}
