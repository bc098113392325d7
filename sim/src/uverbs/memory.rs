//! Protection domains, memory regions, and the limit on pinned memory.

use libc::{EINVAL, ENOMEM, EOPNOTSUPP, EPERM};

use super::abi::{CORE_IN, CORE_OUT, DRIVER_OUT, Register};
use super::objects::Object;
use super::{Call, Outcome, require};
use crate::card::dma::{Memory, page_size};

const LOCAL_WRITE: u32 = 1 << 0;
const REMOTE_CHANGES: u32 = 1 << 1 | 1 << 3;
const ON_DEMAND: u32 = 1 << 6;
/// The required flags, then the range of those that a kernel may ignore.
const KNOWN_ACCESS: u32 = 0xff | 0x3ff << 20;

impl Call<'_> {
    pub fn create_domain(&mut self) -> Outcome {
        let number = self.card.next_number();
        let handle = self.add(Object::Domain(number), &[], 0);
        self.request.reply(CORE_OUT, &handle);
        self.request.reply(DRIVER_OUT, &number);
        Ok(())
    }

    pub fn register(&mut self) -> Outcome {
        let wish: Register = self.request.input(CORE_IN)?;
        let writable = wish.access & LOCAL_WRITE != 0;
        require(wish.access & !KNOWN_ACCESS == 0, EINVAL)?;
        require(writable || wish.access & REMOTE_CHANGES == 0, EINVAL)?;
        require(wish.access & ON_DEMAND == 0, EOPNOTSUPP)?;
        require(
            (wish.start ^ wish.iova).is_multiple_of(page_size() as u64),
            EINVAL,
        )?;
        let domain = *self.domain(wish.domain)?;
        let mut pages = 0;
        let memory = self.pin(wish.start, wish.length, &mut pages)?;
        let key = self.card.keys.register(domain, wish.iova, memory, writable);
        let handle = self.add(Object::Region(key), &[wish.domain], pages);
        self.request.reply(CORE_OUT, &[handle, key, key]);
        self.note(format_args!("access={:#x}", wish.access));
        Ok(())
    }

    /// Takes a range for a new object, and adds to the `pages` that the object will hold.
    pub fn pin(&mut self, address: u64, length: u64, pages: &mut usize) -> Outcome<Memory> {
        let page = page_size() as u64;
        let end = address
            .checked_add(length)
            .filter(|_| length > 0)
            .ok_or(EINVAL)?;
        *pages += (end.div_ceil(page) - address / page) as usize;
        let device = self.device();
        if let Some(limit) = device.privilege.memlock {
            require(limit > 0, EPERM)?;
            require(
                (device.pinned_pages + *pages) as u64 <= limit / page,
                ENOMEM,
            )?;
        }
        self.request.memory(address, length)
    }

    pub fn pin_ring(&mut self, address: u64, length: u64, pages: &mut usize) -> Outcome<Memory> {
        // The card takes a ring's offset in its page in units of a sixty-fourth.
        require(address.is_multiple_of(page_size() as u64 / 64), EINVAL)?;
        self.pin(address, length, pages)
    }

    /// A doorbell record. Many share one pinned page, which is not counted.
    pub fn record(&self, address: u64) -> Outcome<Memory> {
        require(address.is_multiple_of(4), EINVAL)?;
        self.request.memory(address, 8)
    }
}
