//! The objects that handles name, what each depends on, and their destruction.

use libc::{EBUSY, EINVAL, ENOENT};

use super::qp::Qp;
use super::{Call, Outcome, require};
use crate::card::Card;

/// Most hold an index into one of the card's tables.
pub(super) enum Object {
    Domain(u32),
    Region(u32),
    Uar(usize),
    Cq(usize),
    Wq(usize),
    Table(Vec<usize>),
    Qp(Qp),
    Flow { port: usize, number: u32 },
    Counters(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Domain,
    Region,
    Uar,
    Cq,
    Wq,
    Table,
    Qp,
    Flow,
    Counters,
}

impl Object {
    fn class(&self) -> Class {
        match self {
            Self::Domain(_) => Class::Domain,
            Self::Region(_) => Class::Region,
            Self::Uar(_) => Class::Uar,
            Self::Cq(_) => Class::Cq,
            Self::Wq(_) => Class::Wq,
            Self::Table(_) => Class::Table,
            Self::Qp(_) => Class::Qp,
            Self::Flow { .. } => Class::Flow,
            Self::Counters(_) => Class::Counters,
        }
    }
}

pub(super) struct Entry {
    pub object: Object,
    /// The handles of the objects that must outlive this one.
    needs: Vec<u32>,
    pub users: usize,
    pinned_pages: usize,
}

macro_rules! lookups {
    ($($name:ident: $variant:ident($type:ty);)*) => {$(
        pub fn $name(&mut self, handle: u32) -> Outcome<&mut $type> {
            match &mut self.entry(handle)?.object {
                Object::$variant(found) => Ok(found),
                _ => Err(EINVAL),
            }
        }
    )*};
}

impl Call<'_> {
    pub fn add(&mut self, object: Object, needs: &[u32], pinned_pages: usize) -> u32 {
        self.device().pinned_pages += pinned_pages;
        let objects = &mut self.context().objects;
        needs
            .iter()
            .for_each(|&handle| objects[handle as usize].users += 1);
        objects.insert(Entry {
            object,
            needs: needs.to_vec(),
            users: 0,
            pinned_pages,
        }) as u32
    }

    pub fn entry(&mut self, handle: u32) -> Outcome<&mut Entry> {
        self.context()
            .objects
            .get_mut(handle as usize)
            .ok_or(ENOENT)
    }

    lookups! {
        domain: Domain(u32);
        cq: Cq(usize);
        wq: Wq(usize);
        table: Table(Vec<usize>);
        qp: Qp(Qp);
        counters: Counters(usize);
    }

    pub fn destroy(&mut self, handle_id: u16, class: Class) -> Outcome {
        let handle = self.request.handle(handle_id)?;
        let entry = self.entry(handle)?;
        require(entry.object.class() == class, EINVAL)?;
        require(entry.users == 0, EBUSY)?;
        let events_read = self.card.destroy(self.context, handle as usize);
        self.request.reply(handle_id + 1, &events_read);
        Ok(())
    }
}

impl Card {
    /// Returns how many completion events and errors the program read about the object.
    fn destroy(&mut self, context: usize, handle: usize) -> [u32; 2] {
        let context = &mut self.contexts[context];
        let Some(entry) = context.objects.remove(handle) else {
            return [0; 2];
        };
        entry
            .needs
            .iter()
            .for_each(|&needed| context.objects[needed as usize].users -= 1);
        self.functions[context.function].pinned_pages -= entry.pinned_pages;
        match entry.object {
            Object::Domain(_) | Object::Table(_) => {}
            Object::Region(key) => self.keys.deregister(key),
            Object::Uar(uar) => _ = self.uars.remove(uar),
            Object::Wq(rq) => _ = self.rqs.remove(rq),
            Object::Counters(tally) => _ = self.tallies.remove(tally),
            Object::Flow { port, number } => self.remove_flow(port, number),
            Object::Qp(qp) => qp.destroy(self),
            Object::Cq(cq) => {
                let cq = self.cqs.remove(cq);
                return cq.map_or([0; 2], |cq| [cq.channel.cancel(), cq.errors.cancel()]);
            }
        }
        [0; 2]
    }

    /// Destroys what a program left behind, users first. Its memory may be gone, and is not read.
    pub(super) fn destroy_all(&mut self, context: usize) {
        for sq in self
            .sqs
            .values_mut()
            .filter(|sq| sq.shape.context == context)
        {
            sq.forget_pending();
        }
        while self.contexts[context].objects.values().next().is_some() {
            for handle in 0..self.contexts[context].objects.end() {
                if self.contexts[context]
                    .objects
                    .get(handle)
                    .is_some_and(|entry| entry.users == 0)
                {
                    self.destroy(context, handle);
                }
            }
        }
    }
}
