//! Completion queues, and the channels that carry their interrupts.

use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pollux_ethdev::Result;
use rdma_core_sys::*;

use super::Context;
use super::context::set_nonblocking;
use super::object::Object;
use crate::prm::MiniFormat;

/// A descriptor that an armed completion queue makes readable.
#[derive(Debug)]
pub struct CompChannel(Object<ibv_comp_channel>);

impl CompChannel {
    /// Makes a channel. It can serve one completion queue after another.
    pub fn new(context: &Arc<Context>) -> Result<Arc<Self>> {
        // SAFETY: the context is open, and the object is new.
        let channel = Self(unsafe {
            let channel = ibv_create_comp_channel(context.raw());
            Object::new(
                context,
                "ibv_create_comp_channel",
                channel,
                ibv_destroy_comp_channel,
            )?
        });
        set_nonblocking(channel.as_fd())?;
        Ok(Arc::new(channel))
    }

    /// Consumes the interrupts that wait, and counts them. Each advances the arming sequence number.
    pub fn take_events(&self) -> u32 {
        let (mut cq, mut unused) = (ptr::null_mut(), ptr::null_mut());
        let mut count = 0;
        // SAFETY: the channel is alive, and a CQ is not destroyed until its event is acknowledged.
        unsafe {
            while ibv_get_cq_event(self.0.raw(), &mut cq, &mut unused) == 0 {
                ibv_ack_cq_events(cq, 1);
                count += 1;
            }
        }
        count
    }
}

impl AsFd for CompChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.0.raw()).fd) }
    }
}

/// The library's bit for a format.
pub(crate) fn format_bit(format: MiniFormat) -> u32 {
    match format {
        MiniFormat::Hash => MLX5DV_CQE_RES_FORMAT_HASH,
        MiniFormat::Checksum => MLX5DV_CQE_RES_FORMAT_CSUM,
        MiniFormat::StrideIndex => MLX5DV_CQE_RES_FORMAT_CSUM_STRIDX,
    }
}

/// How to make a completion queue.
#[derive(Debug, Clone, Default)]
pub struct CqOptions {
    /// The size of the ring, which is rounded up to a power of two, and to at least 2.
    pub entries: u32,
    /// Entries of 128 bytes instead of 64, whatever `MLX5_CQE_SIZE` says.
    pub wide_entries: bool,
    /// Has the card write the whole of a wide entry.
    pub pad_entries: bool,
    /// Lets the card compress.
    pub compression: Option<MiniFormat>,
    /// Where interrupts go.
    pub channel: Option<Arc<CompChannel>>,
    /// Where the ring goes.
    pub numa_node: Option<u32>,
}

/// The memory of a completion queue, valid while its [`Cq`] lives.
#[derive(Debug, Clone, Copy)]
pub struct CqRing {
    /// The first entry, aligned to a page. `RING_SLACK` follows the last.
    pub buffer: NonNull<u8>,
    /// The number of entries, a power of two.
    pub entries: u32,
    /// 64 or 128.
    pub entry_size: u32,
    /// Two big-endian words: the consumer index, then the arming request.
    pub doorbell_record: NonNull<u32>,
    /// The queue's number.
    pub cqn: u32,
    /// The page of registers. The arming register is at offset 0x20.
    pub uar: NonNull<u8>,
}

// SAFETY: these are only addresses; whoever uses them answers for that.
unsafe impl Send for CqRing {}
// SAFETY: as above.
unsafe impl Sync for CqRing {}

/// A completion queue that the library neither polls nor cleans.
#[derive(Debug)]
pub struct Cq {
    handle: Object<ibv_cq>,
    ring: CqRing,
    broken: Arc<AtomicBool>,
}

impl Cq {
    /// Makes the queue, and checks its shape.
    pub fn new(context: &Arc<Context>, options: &CqOptions) -> Result<Arc<Self>> {
        let entries = options.entries.clamp(2, 1 << 30).next_power_of_two();
        let entry_size = if options.wide_entries { 128 } else { 64 };
        let broken = Arc::new(AtomicBool::new(false));
        let mut general = ibv_cq_init_attr_ex {
            // The library takes the next power of two above this.
            cqe: entries - 1,
            cq_context: Arc::as_ptr(&broken).cast_mut().cast(),
            channel: options
                .channel
                .as_ref()
                .map_or(ptr::null_mut(), |it| it.0.raw()),
            ..Default::default()
        };
        let mut own = mlx5dv_cq_init_attr {
            comp_mask: MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE.into(),
            cqe_size: entry_size as u16,
            ..Default::default()
        };
        if let Some(format) = options.compression {
            own.comp_mask |= u64::from(MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE);
            own.cqe_comp_res_format = format_bit(format) as u8;
        }
        if options.pad_entries {
            own.comp_mask |= u64::from(MLX5DV_CQ_INIT_ATTR_MASK_FLAGS);
            own.flags = MLX5DV_CQ_INIT_ATTR_FLAGS_CQE_PAD;
        }
        // SAFETY: the attributes name live objects, kept below. An `ibv_cq_ex` starts as an `ibv_cq`.
        let handle = super::context::on_node(options.numa_node, || unsafe {
            let cq = mlx5dv_create_cq(context.raw(), &mut general, &mut own);
            Object::new(context, "mlx5dv_create_cq", cq.cast(), ibv_destroy_cq)
        })?;
        handle.keep(broken.clone());
        if let Some(channel) = &options.channel {
            handle.keep(channel.clone());
        }

        let mut shape = mlx5dv_cq::default();
        let mut query = mlx5dv_obj::default();
        (query.cq.in_, query.cq.out) = (handle.raw(), &mut shape);
        context.expose(&mut query, MLX5DV_OBJ_CQ)?;
        let made = (shape.cqe_cnt, shape.cqe_size);
        let surprise = || context.surprise(format_args!("a CQ of {} by {} bytes", made.0, made.1));
        if made != (entries, entry_size) {
            return Err(surprise());
        }
        let ring = CqRing {
            buffer: context.ring(shape.buf.cast(), entries, entry_size)?,
            entries,
            entry_size,
            doorbell_record: NonNull::new(shape.dbrec).ok_or_else(surprise)?,
            cqn: shape.cqn,
            uar: NonNull::new(shape.cq_uar.cast()).ok_or_else(surprise)?,
        };
        Ok(Arc::new(Self {
            handle,
            ring,
            broken,
        }))
    }

    /// The ring.
    pub fn ring(&self) -> CqRing {
        self.ring
    }

    /// Whether the queue has overrun. It then stays unusable, and must be replaced.
    pub fn is_broken(&self) -> bool {
        self.broken.load(Relaxed)
    }

    pub(super) fn handle(&self) -> &Object<ibv_cq> {
        &self.handle
    }
}
