//! An open device file: its mapped pages, its event files and its objects.

use std::fs::File;
use std::io;
use std::sync::Arc;

use libc::{EBADF, EINVAL, ENOMEM, EOPNOTSUPP};
use zerocopy::FromZeros;

use super::abi::{CORE_OUT, ContextReply, ContextRequest, DRIVER_IN, DRIVER_OUT};
use super::objects::{Entry, Object};
use super::{Call, Outcome, errno, require};
use crate::card::Card;
use crate::card::caps::MAX_QUEUE_DEPTH;
use crate::card::dma::{Bar, Memory, page_size};
use crate::card::doorbells::SEND_REGISTER_BYTES;
use crate::card::events::{Event, EventFile, Subscription};
use crate::card::slab::Slab;

/// Pages of the device file. The high byte of each number is an `mmap` command of libmlx5.
const CLOCK_PAGE: usize = 5 << 8;
const FIRST_UAR_PAGE: usize = 9 << 8;
const MOST_UARS: usize = 1024;

pub(crate) struct Context {
    pub function: usize,
    pub(super) is_ready: bool,
    pub(super) objects: Slab<Entry>,
    async_files: Vec<Arc<EventFile>>,
    channels: Vec<Arc<EventFile>>,
    bar: Bar,
}

impl Context {
    pub(super) fn new(function: usize, memory: &File) -> io::Result<Self> {
        Ok(Self {
            function,
            is_ready: false,
            objects: Slab::default(),
            async_files: Vec::new(),
            channels: Vec::new(),
            bar: Bar::map(memory, FIRST_UAR_PAGE + MOST_UARS)?,
        })
    }

    fn page(&self, index: usize) -> Option<Memory> {
        // SAFETY: the card keeps a page only for a UAR object, and those go before their context.
        unsafe { self.bar.page(index) }
    }

    pub fn show_clock(&self, cycles: u64) {
        if let Some(page) = self.page(CLOCK_PAGE) {
            page.store_be64(0, cycles);
        }
    }
}

impl Card {
    /// Tells every program that has the function open.
    pub fn raise(&self, function: usize, element: u64, event: Event) {
        let contexts = self
            .contexts
            .values()
            .filter(|context| context.function == function);
        for file in contexts.flat_map(|context| &context.async_files) {
            file.send_async(element, event);
        }
    }

    pub fn remove_function(&mut self, function: usize) {
        if std::mem::replace(&mut self.functions[function].removed, true) {
            return;
        }
        self.raise(function, 0, Event::DeviceFatal);
        for index in 0..self.contexts.end() {
            if self
                .contexts
                .get(index)
                .is_some_and(|context| context.function == function)
            {
                self.destroy_all(index);
            }
        }
        for port in self
            .ports
            .iter_mut()
            .filter(|port| port.function == function)
        {
            port.link_up = false;
        }
    }

    pub fn live_objects(&self) -> usize {
        let count = |context: &Context| {
            let channels = context.channels.iter().filter(|channel| channel.is_open());
            1 + context.objects.values().count() + channels.count()
        };
        self.contexts.values().map(count).sum()
    }
}

/// Adds an event file to a list, and forgets those that the program has closed.
fn open_event_file(files: &mut Vec<Arc<EventFile>>) -> Outcome<u32> {
    files.retain(|file| file.is_open());
    let file = EventFile::open().map_err(errno)?;
    let descriptor = file.reader() as u32;
    files.push(file);
    Ok(descriptor)
}

fn subscribe(files: &[Arc<EventFile>], fd: Option<u32>, element: u64) -> Outcome<Subscription> {
    let find = |fd| {
        files
            .iter()
            .find(|file| file.reader() as u32 == fd && file.is_open())
    };
    let file = fd.map(|fd| find(fd).cloned().ok_or(EBADF)).transpose()?;
    Ok(Subscription::new(file, element))
}

impl Call<'_> {
    pub fn get_context(&mut self) -> Outcome {
        const DYNAMIC_UARS: u64 = 1 << 1;
        let wish: ContextRequest = self.request.input(DRIVER_IN)?;
        // The only flag asks for DevX, which this firmware lacks.
        require(wish.flags == 0 && !self.context().is_ready, EINVAL)?;
        require(
            wish.mask == 0 && wish.library & DYNAMIC_UARS != 0,
            EOPNOTSUPP,
        )?;
        self.context().is_ready = true;
        self.describe_context(DRIVER_OUT)
    }

    pub fn query_context(&mut self) -> Outcome {
        self.describe_context(0x1000)
    }

    fn describe_context(&mut self, output: u16) -> Outcome {
        const COMPLETION_VECTORS: u16 = 0;
        const CORE_SUPPORT: u16 = 1;
        let reply = ContextReply {
            qp_table_size: 1 << 18,
            register_bytes: SEND_REGISTER_BYTES,
            cache_line: 64,
            max_send_wqe: 1024,
            max_receive_wqe: 512,
            max_send_blocks: MAX_QUEUE_DEPTH,
            max_receives: MAX_QUEUE_DEPTH,
            ports: self.port_count().into(),
            mask: 1, // The clock's offset is valid.
            length: size_of::<ContextReply>().min(self.request.room(output)) as u32,
            cqe_version: 1,
            driver_commands: 1, // `query_device` has a part for the driver.
            min_inline: if self.caps().inline_l2 { 2 } else { 1 },
            log_uar_bytes: page_size().ilog2(),
            uars_per_page: 1,
            ..ContextReply::new_zeroed()
        };
        self.request.reply(output, &reply);
        self.request
            .reply(COMPLETION_VECTORS, &super::completion::VECTORS);
        self.request.reply(CORE_SUPPORT, &1u64);
        Ok(())
    }

    pub fn create_async_file(&mut self) -> Outcome {
        let descriptor = open_event_file(&mut self.context().async_files)?;
        self.request.set_handle(0, descriptor);
        Ok(())
    }

    pub fn create_channel(&mut self) -> Outcome {
        let descriptor = open_event_file(&mut self.context().channels)?;
        self.request.reply(CORE_OUT, &descriptor);
        Ok(())
    }

    /// An object's completions and errors, on the files that two attributes name.
    pub fn subscriptions(&self, ids: [u16; 2], element: u64) -> Outcome<[Subscription; 2]> {
        let context = &self.card.contexts[self.context];
        let [channel, errors] = ids.map(|id| self.request.optional_handle(id));
        Ok([
            subscribe(&context.channels, channel, element)?,
            subscribe(&context.async_files, errors, element)?,
        ])
    }

    pub fn create_uar(&mut self) -> Outcome {
        let [handle_id, kind, offset, length, page_id] = [0, 1, 2, 3, 4].map(|id| 0x1000 + id);
        require(self.request.input::<u64>(kind)? <= 1, EOPNOTSUPP)?;
        let number = FIRST_UAR_PAGE + self.card.uars.next_index();
        let page = self.context().page(number).ok_or(ENOMEM)?;
        page.write(0, &vec![0; page.len()]);
        let uar = self.card.uars.insert(page);
        let handle = self.add(Object::Uar(uar), &[], 0);
        self.request.set_handle(handle_id, handle);
        self.request.reply(offset, &((number * page_size()) as u64));
        self.request.reply(length, &(page_size() as u32));
        self.request.reply(page_id, &(uar as u32));
        Ok(())
    }

    /// Checks that a page number, as `create_uar` gave it, is this context's.
    pub fn uar(&mut self, page_id: u32) -> Outcome<usize> {
        let is_it =
            |entry: &Entry| matches!(entry.object, Object::Uar(uar) if uar == page_id as usize);
        require(self.context().objects.values().any(is_it), EINVAL)?;
        Ok(page_id as usize)
    }
}
