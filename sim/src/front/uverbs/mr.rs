//! Creating protection domains and memory regions.

use libc::{EINVAL, EOPNOTSUPP};

use super::abi::{CORE_IN, CORE_OUT, DRIVER_OUT, Register};
use super::call::Call;
use super::kernel::Object;
use super::pinned::page_size;
use crate::front::host::{Outcome, require};

const LOCAL_WRITE: u32 = 1 << 0;
const REMOTE_CHANGES: u32 = 1 << 1 | 1 << 3;
const ON_DEMAND: u32 = 1 << 6;
/// The required flags, then the range of those that a kernel may ignore.
const KNOWN_ACCESS: u32 = 0xff | 0x3ff << 20;

impl Call<'_> {
    pub fn create_pd(&mut self) -> Outcome {
        let number = self.card.next_number();
        let handle = self.add(Object::Pd(number));
        self.request.reply(CORE_OUT, &handle);
        self.request.reply(DRIVER_OUT, &number);
        Ok(())
    }

    pub fn create_mr(&mut self) -> Outcome {
        let wish: Register = self.request.input(CORE_IN)?;
        let writable = wish.access & LOCAL_WRITE != 0;
        require(wish.access & !KNOWN_ACCESS == 0, EINVAL)?;
        require(writable || wish.access & REMOTE_CHANGES == 0, EINVAL)?;
        require(wish.access & ON_DEMAND == 0, EOPNOTSUPP)?;
        let shift = (wish.start ^ wish.iova) as usize;
        require(shift.is_multiple_of(page_size()), EINVAL)?;
        let pd = *self.pd(wish.domain)?;
        let memory = self.pin(wish.start, wish.length)?;
        let key = self.card.mkeys.create(pd, wish.iova, memory, writable);
        let handle = self.add(Object::Mr(key));
        self.request.reply(CORE_OUT, &[handle, key, key]);
        self.note(format!("access={:#x}", wish.access));
        Ok(())
    }
}
