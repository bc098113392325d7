//! An open device file: its context, its mapped pages and its event files.

use std::fs::File;
use std::io;
use std::time::Duration;

use libc::{EINVAL, EOPNOTSUPP};
use zerocopy::FromZeros;

use super::abi::{CORE_OUT, ClockInfo, ContextReply, ContextRequest, DRIVER_IN, DRIVER_OUT};
use super::call::Call;
use super::commands::give;
use super::device::settle_loopback;
use super::kernel::{Card, Context, FIRST_UAR_PAGE, Object, UAR_BYTES, uar_offset, uars_per_page};
use super::objects::destroy_all;
use super::pinned::{Bar, page_size};

use crate::card::caps::{MAX_QUEUE_DEPTH, MAX_RECEIVE_WQE_BYTES, MAX_SEND_WQE_BYTES};
use crate::card::uar::SEND_REGISTER_BYTES;
use crate::firmware::objects::{KERNEL, UARS};
use crate::firmware::{Message, users};
use crate::front::host::{Outcome, require};

/// Pages of the device file. The high byte of each number is an `mmap` command of libmlx5.
const CLOCK_PAGE: usize = 5 << 8;
const CLOCK_INFO_PAGE: usize = 7 << 8;

/// Returns the new context. The program maps its pages from `memory`.
pub(crate) fn open(card: &mut Card, function: usize, memory: &File) -> io::Result<usize> {
    let bar = Bar::map(memory, FIRST_UAR_PAGE + UARS.end as usize)?;
    // SAFETY: `close` takes the one page from the card, and drops the other with the mapping.
    let (timer, clock_info) = unsafe { (bar.page(CLOCK_PAGE), bar.page(CLOCK_INFO_PAGE)) };
    let timer = card.timer_pages.insert((function, timer));
    card.interrupts.devices[function]
        .time
        .inspect(|time| time.show(&clock_info));
    Ok(card.interrupts.contexts.insert(Context {
        function,
        transport_domain: None,
        uid: KERNEL,
        listeners: Default::default(),
        objects: Default::default(),
        async_files: Default::default(),
        channels: Default::default(),
        timer,
        clock_info,
        bar,
    }))
}

pub(crate) fn close(card: &mut Card, context: usize) {
    destroy_all(card, context);
    let closed = card.interrupts.contexts.remove(context);
    card.timer_pages.remove(closed.timer);
    let (domain, uid) = (closed.transport_domain, closed.uid);
    let domain = domain.map(|it| Message::about(users::DEALLOC_TRANSPORT_DOMAIN, it));
    let user = (uid != KERNEL).then(|| Message::about(users::DESTROY_UCTX, uid.into()));
    for command in domain.into_iter().chain(user) {
        if give(card, closed.function, KERNEL, command).is_err() {
            card.journal.breach("objects outlived their context".into());
        }
    }
    settle_loopback(card, closed.function);
}

/// Makes a function's timer, as it stands, mean this time since the epoch.
pub(crate) fn set_ptp_time(card: &mut Card, function: usize, time: Duration) {
    let (kilohertz, timer) = (
        card.functions[function].caps.clock_khz,
        &card.clock.timers[function],
    );
    // Linux sets its own count and the card's real-time clock together.
    let time = match card.functions[function].caps.real_time {
        true => std::time::Duration::from_nanos(timer.cycles().wrapping_add(timer.to_real_time)),
        false => time,
    };
    card.interrupts.devices[function].time = Some(ClockInfo::new(kilohertz, timer.cycles(), time));
    show_time(card, function);
}

/// Does the kernel's periodic work on the clock-info pages, and on the timeout of delayed drops.
#[inline]
pub(crate) fn keep_time(card: &mut Card) {
    while let Some(function) = card.interrupts.expired_delays.pop() {
        _ = super::wq::set_delay_drop(card, function);
    }
    for function in 0..card.functions.len() {
        let time = card.interrupts.devices[function].time.as_mut();
        if time.is_some_and(|time| time.follow(card.clock.timers[function].cycles())) {
            show_time(card, function);
        }
    }
}

fn show_time(card: &Card, function: usize) {
    let (kernel, time) = (&card.interrupts, card.interrupts.devices[function].time);
    for (_, context) in kernel
        .contexts
        .iter()
        .filter(|it| it.1.function == function)
    {
        time.inspect(|time| time.show(&context.clock_info));
    }
}

impl Call<'_> {
    pub fn get_context(&mut self) -> Outcome {
        const DEVX: u32 = 1 << 0;
        const DYNAMIC_UARS: u64 = 1 << 1;
        let wish: ContextRequest = self.request.input(DRIVER_IN)?;
        require(
            wish.flags & !DEVX == 0 && self.context().transport_domain.is_none(),
            EINVAL,
        )?;
        require(wish.flags != DEVX || self.caps().devx, EINVAL)?;
        let is_modern = wish.library & DYNAMIC_UARS != 0;
        require(wish.mask == 0 && is_modern, EOPNOTSUPP)?;
        if wish.flags == DEVX {
            let rights = u32::from(self.device().spec.net_raw) * users::RAW_TX;
            let command = Message::new(users::CREATE_UCTX, users::UCTX_BYTES);
            self.context().uid = self.create(command.with(users::RIGHTS, rights))? as u16;
        }
        let domain = self.create(Message::about(users::ALLOC_TRANSPORT_DOMAIN, 0))?;
        self.context().transport_domain = Some(domain);
        settle_loopback(self.card, self.function);
        self.describe_context(DRIVER_OUT)
    }

    pub fn describe_context(&mut self, output: u16) -> Outcome {
        const COMPLETION_VECTORS: u16 = 0;
        const CORE_SUPPORT: u16 = 1;
        let reply = ContextReply {
            qp_table_size: 1 << 18,
            register_bytes: SEND_REGISTER_BYTES,
            cache_line: 64,
            max_send_wqe: MAX_SEND_WQE_BYTES as u16,
            max_receive_wqe: MAX_RECEIVE_WQE_BYTES as u16,
            max_send_blocks: MAX_QUEUE_DEPTH,
            max_receives: MAX_QUEUE_DEPTH,
            ports: self.device().ports.len() as u16,
            mask: 1, // The clock's offset is valid.
            length: size_of::<ContextReply>().min(self.request.room(output)) as u32,
            cqe_version: 1,
            clock_info_versions: 1,
            driver_commands: 1, // `query_device` has a part for the driver.
            min_inline: if self.caps().inline_l2 { 2 } else { 1 },
            log_uar_bytes: UAR_BYTES.ilog2(),
            uars_per_page: uars_per_page(),
            ..ContextReply::new_zeroed()
        };
        self.request.reply(output, &reply);
        self.request
            .reply(COMPLETION_VECTORS, &super::device::VECTORS);
        self.request.reply(CORE_SUPPORT, &1u64);
        Ok(())
    }

    pub fn create_async_file(&mut self) -> Outcome {
        let descriptor = self.context().async_files.open()?;
        self.request.set_handle(0, descriptor);
        Ok(())
    }

    pub fn create_channel(&mut self) -> Outcome {
        let descriptor = self.context().channels.open()?;
        self.request.reply(CORE_OUT, &descriptor);
        Ok(())
    }

    pub fn create_uar(&mut self) -> Outcome {
        let [kind, offset, length, page_id] = [1, 2, 3, 4].map(|id| 0x1000 + id);
        require(self.request.input::<u64>(kind)? <= 1, EOPNOTSUPP)?;
        let uar = self.create(Message::about(users::ALLOC_UAR, 0))?;
        // Firmware gives the lowest free number, and every UAR is taken and freed with its whole page.
        for _ in 1..uars_per_page() {
            self.create(Message::about(users::ALLOC_UAR, 0))?;
        }
        self.request.reply(offset, &(uar_offset(uar) as u64));
        self.request.reply(length, &(page_size() as u32));
        self.request.reply(page_id, &uar);
        self.add_by_method(Object::Uar(uar))
    }
}
