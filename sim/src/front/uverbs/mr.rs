//! Creating protection domains, memory regions and umems.

use libc::{EINVAL, EOPNOTSUPP};

use super::abi::{CORE_IN, CORE_OUT, DRIVER_OUT, Register};
use super::call::Call;
use super::commands::{give, page_list};
use super::kernel::Object;
use super::pinned::page_size;
use crate::firmware::memory::{LOG_PAGE, PAGE_LIST, WRITABLE};
use crate::firmware::objects::KERNEL;
use crate::firmware::{Message, header, keys, users};
use crate::front::host::{Outcome, require};

const LOCAL_WRITE: u32 = 1 << 0;
const REMOTE_CHANGES: u32 = 1 << 1 | 1 << 3;
const ON_DEMAND: u32 = 1 << 6;
/// The required flags, then the range of those that a kernel may ignore.
const KNOWN_ACCESS: u32 = 0xff | 0x3ff << 20;

const LOG_LARGEST_PAGE: u32 = 30;

impl Call<'_> {
    pub fn create_pd(&mut self) -> Outcome {
        let number = self.create(Message::about(users::ALLOC_PD, 0))?;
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
        require(wish.access & ON_DEMAND == 0, EINVAL)?;
        let shift = (wish.start ^ wish.iova) as usize;
        require(shift.is_multiple_of(page_size()), EINVAL)?;
        let pd = *self.pd(wish.domain)?;
        self.pin(wish.start, wish.length, writable)?;

        // The largest pages in which both addresses have the same offset.
        let log_size = shift.trailing_zeros().min(LOG_LARGEST_PAGE);
        let mut pages = Vec::from_iter(page_list(wish.start, wish.length, log_size, 0));
        let octwords = pages.len().div_ceil(2);
        pages.resize(octwords * 2, [0; 8]);
        let variant = self.device().key_variant.wrapping_add(1);
        self.device().key_variant = variant;
        let command = Message::new(keys::CREATE_MKEY, PAGE_LIST)
            .with(keys::MODE, keys::PAGED)
            .with(keys::LOCAL_READ, true)
            .with(keys::LOCAL_WRITE, writable)
            .with(keys::VARIANT, variant)
            .with(keys::PD, pd)
            .with(keys::START, wish.iova)
            .with(keys::LENGTH, wish.length)
            .with(keys::LOG_PAGE_SIZE, log_size)
            .with(keys::OCTWORDS, octwords as u64)
            .with(keys::OCTWORDS_GIVEN, octwords as u64)
            .and_list(pages);
        let reply = give(self.card, self.function, KERNEL, command)?;
        let key = header::NUMBER.get(&reply) << 8 | u32::from(variant);
        let handle = self.add(Object::Mr(key));
        self.request.reply(CORE_OUT, &[handle, key, key]);
        self.note(format!("access={:#x}", wish.access));
        Ok(())
    }

    pub fn create_umem(&mut self) -> Outcome {
        const KNOWN: u64 = 0b111 | 1 << 20;
        let [address, length, access, number_out, sizes, dmabuf] =
            [1, 2, 3, 4, 5, 6].map(|id| 0x1000 + id);
        self.devx_uid()?;
        let (address, length) = (self.request.input(address)?, self.request.input(length)?);
        let access = self.request.flags(access)?;
        let writable = access as u32 & LOCAL_WRITE != 0;
        require(access & !KNOWN == 0, EINVAL)?;
        require(writable || access as u32 & REMOTE_CHANGES == 0, EINVAL)?;
        require(self.request.bytes(dmabuf).is_empty(), EOPNOTSUPP)?;
        self.pin(address, length, writable)?;
        // The program's pages are not known to lie together, so no larger ones are possible.
        let (page, sizes) = (
            page_size() as u64,
            self.request.input(sizes).unwrap_or(u64::MAX),
        );
        let possible = sizes & (2 * page - (1 << LOG_PAGE));
        let log_size = possible.checked_ilog2().ok_or(EINVAL)?;
        let pages = page_list(address, length, log_size, u64::from(writable) * WRITABLE);
        let pages = Vec::from_iter(pages);
        let command = Message::new(keys::CREATE_UMEM, keys::umem::BYTES)
            .with(keys::umem::LOG_PAGE_SIZE, log_size - LOG_PAGE)
            .with(keys::umem::OFFSET, address % (1 << log_size))
            .with(keys::umem::PAGES, pages.len() as u64)
            .and_list(pages);
        let number = self.create(command)?;
        self.request.reply(number_out, &number);
        self.note(format!("access={access:#x}"));
        self.add_by_method(Object::Umem(number))
    }
}
