//! Destroying objects, by command or because their program or their device has gone.

use libc::{EBUSY, EINVAL};

use super::call::Call;
use super::events::Subscription;
use super::flow_tables::remove_rule;
use super::kernel::{Card, Object};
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
        Object::Counters(_) => 15,
        Object::Uar(_) => 0x1008,
    }
}

impl Call<'_> {
    pub fn destroy(&mut self) -> Outcome {
        let (id, named) = (self.request.first_id(), self.request.object);
        let handle = self.request.handle(id)?;
        let entry = self.entry(handle)?;
        require(class(&entry.object) == named, EINVAL)?;
        require(entry.users == 0, EBUSY)?;
        let events_read = destroy(self.card, self.context, handle as usize);
        self.request.reply(id + 1, &events_read);
        Ok(())
    }
}

/// Returns how many completion events and errors the program read about the object.
fn destroy(card: &mut Card, context: usize, handle: usize) -> [u32; 2] {
    let context = &mut card.interrupts.contexts[context];
    let entry = context.objects.remove(handle);
    for needed in entry.needs {
        context.objects[needed as usize].users -= 1;
    }
    let function = context.function;
    card.interrupts.devices[function].pinned_pages -= entry.pinned_pages;
    match entry.object {
        Object::Pd(_) | Object::Rqt(_) => {}
        Object::Mr(key) => card.mkeys.destroy(key),
        Object::Uar(uar) => _ = card.uars.remove(uar),
        Object::Wq(rq) => _ = card.rqs.remove(rq),
        Object::Counters((counter, _)) => _ = card.flow_counters.remove(counter),
        Object::Flow(rules) => rules
            .into_iter()
            .for_each(|rule| remove_rule(card, function, rule)),
        Object::Qp(qp) => {
            qp.sq.inspect(|&sq| card.destroy_sq(sq));
            qp.rq.inspect(|&rq| _ = card.rqs.remove(rq));
            qp.tir.inspect(|&tir| card.destroy_tir(tir));
        }
        Object::Cq(cq) => {
            card.cqs.remove(cq);
            let both = card
                .interrupts
                .subscriptions
                .remove(&cq)
                .unwrap_or_default();
            return both.map(|it| it.map_or(0, Subscription::cancel));
        }
    }
    [0; 2]
}

/// Destroys what a program left behind, users first. Its memory may be gone, and is not read.
pub(super) fn destroy_all(card: &mut Card, context: usize) {
    while !card.interrupts.contexts[context].objects.is_empty() {
        let objects = &card.interrupts.contexts[context].objects;
        let mut unused = Vec::new();
        for (handle, entry) in objects.iter().filter(|it| it.1.users == 0) {
            if let Object::Qp(qp) = entry.object {
                qp.sq.inspect(|&sq| card.sqs[sq].forget_pending());
            }
            unused.push(handle);
        }
        for handle in unused {
            destroy(card, context, handle);
        }
    }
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
