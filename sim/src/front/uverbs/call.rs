//! One command in progress, and what its handler can reach: the device, handles and memory.

use std::mem;

use libc::{EFAULT, EINVAL, ENOENT, ENOMEM, EPERM};

use super::flow_tables::{FlowAction, Matcher};
use super::kernel::uars_per_page;
use super::kernel::{Card, Context, DevxObject, Entry, IbDevice, Object, Qp, Ring};
use super::pinned::page_size;
use super::request::Request;
use crate::Problem;
use crate::card::caps::Caps;
use crate::firmware::Kind;
use crate::front::host::{Outcome, require};

pub(super) struct Call<'a> {
    pub card: &'a mut Card,
    pub context: usize,
    pub function: usize,
    pub request: Request<'a>,
    /// What the recording says of the command.
    pub form: String,
    /// The handles looked up and the pages pinned so far, which a new object will hold.
    pub needs: Vec<u32>,
    pub pinned_pages: usize,
}

macro_rules! lookups {
    ($($name:ident: $variant:ident($type:ty);)*) => {$(
        pub fn $name(&mut self, handle: u32) -> Outcome<&mut $type> {
            self.needs.push(handle);
            match &mut self.entry(handle)?.object {
                Object::$variant(found) => Ok(found),
                _ => Err(EINVAL),
            }
        }
    )*};
}

impl Call<'_> {
    pub fn context(&mut self) -> &mut Context {
        &mut self.card.interrupts.contexts[self.context]
    }

    pub fn device(&mut self) -> &mut IbDevice {
        &mut self.card.interrupts.devices[self.function]
    }

    pub fn is_ethernet(&mut self) -> bool {
        !self.device().spec.has(Problem::Infiniband)
    }

    pub fn caps(&self) -> Caps {
        self.card.functions[self.function].caps
    }

    /// The card's port with this number in verbs.
    pub fn port(&mut self, number: u64) -> Outcome<usize> {
        let index = (number as usize).wrapping_sub(1);
        self.device().ports.get(index).copied().ok_or(EINVAL)
    }

    /// Adds a detail to the command's recorded form.
    pub fn note(&mut self, detail: String) {
        self.form = format!("{} {detail}", self.form);
    }

    /// Gives the object that the command has made a handle.
    pub fn add(&mut self, object: Object) -> u32 {
        let (needs, pinned_pages) = (mem::take(&mut self.needs), self.pinned_pages);
        self.device().pinned_pages += pinned_pages;
        let objects = &mut self.context().objects;
        for &handle in &needs {
            objects[handle as usize].users += 1;
        }
        objects.insert(Entry {
            object,
            needs,
            users: 0,
            pinned_pages,
        }) as u32
    }

    /// As [`add`](Self::add), for a method, whose first attribute takes the handle.
    pub fn add_by_method(&mut self, object: Object) -> Outcome {
        let handle = self.add(object);
        self.request.set_handle(self.request.first_id(), handle);
        Ok(())
    }

    pub fn entry(&mut self, handle: u32) -> Outcome<&mut Entry> {
        let objects = &mut self.context().objects;
        objects.get_mut(handle as usize).ok_or(ENOENT)
    }

    lookups! {
        pd: Pd(u32);
        cq: Cq(u32);
        wq: Wq(Ring);
        rqt: Rqt((u32, usize));
        qp: Qp(Qp);
        devx_object: Devx(DevxObject);
        flow_action: FlowAction(FlowAction);
        matcher: Matcher(Matcher);
        counters: Counters((usize, Vec<(usize, bool)>));
    }

    /// The place in the card's tables of an object that a handle holds.
    pub fn index(&mut self, kind: Kind, number: u32) -> Outcome<usize> {
        let object = self.device().firmware.objects.get((kind, number));
        object.map(|it| it.index).ok_or(EINVAL)
    }

    /// The place of a QP's TIR in the card's table, if it has one.
    pub fn tir_of(&mut self, qp: u32) -> Outcome<Option<usize>> {
        let tir = self.qp(qp)?.tir;
        tir.map(|tir| self.index(Kind::Tir, tir)).transpose()
    }

    /// Takes a range for the new object, within the limit on pinned memory.
    pub fn pin(&mut self, address: u64, length: u64, writable: bool) -> Outcome {
        let page = page_size() as u64;
        let end = address.checked_add(length).filter(|_| length > 0);
        self.pinned_pages += (end.ok_or(EINVAL)?.div_ceil(page) - address / page) as usize;
        if let Some(limit) = self.device().spec.memlock {
            require(limit.0 > 0, EPERM)?;
            let pages = self.device().pinned_pages + self.pinned_pages;
            require(pages as u64 <= limit.0 / page, ENOMEM)?;
        }
        let memory = self.request.memory(address, length)?;
        require(!writable || memory.is_writable(), EFAULT)
    }

    /// A doorbell record. Many share one pinned page, which is not counted.
    pub fn record(&self, address: u64) -> Outcome<u64> {
        self.request.memory(address, 8).and(Ok(address))
    }

    /// Checks that a UAR, as `create_uar` numbered it, is this context's.
    pub fn uar(&mut self, number: u32) -> Outcome<u32> {
        let is_it = |(_, it): (_, &Entry)| matches!(it.object, Object::Uar(n) if n == number - number % uars_per_page());
        require(self.context().objects.iter().any(is_it), EINVAL)?;
        Ok(number)
    }
}
