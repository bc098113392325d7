//! Work queues, which receive, and the RQTs that list them.

use libc::{EINVAL, ENOSPC, EOPNOTSUPP};

use super::abi::{CORE_IN, CORE_OUT, CreateWq, DRIVER_IN, DRIVER_OUT, ModifyWq};
use super::call::Call;
use super::commands::give;
use super::kernel::{Card, Object, Ring};
use crate::card::caps::{Caps, LOG_STRIDE_BYTES, MAX_QUEUE_DEPTH, MAX_TABLE_SIZE};
use crate::card::rq::QueueState;
use crate::firmware::memory::PAGE_LIST;
use crate::firmware::objects::KERNEL;
use crate::firmware::{Kind, Message, header, rq, tir, wq};
use crate::front::host::{Outcome, require};

const DOMAIN: u16 = 1;
const CQ: u16 = 2;
const KIND: u16 = 4;
const DEPTH: u16 = 6;
const SEGMENTS: u16 = 7;
const FLAGS: u16 = 8;
const DEPTH_OUT: u16 = 9;
const SEGMENTS_OUT: u16 = 10;
const NUMBER_OUT: u16 = 11;

pub(super) const STRIP_VLAN: u64 = 1 << 0;
pub(super) const KEEP_FCS: u64 = 1 << 1;
const DELAY_DROP: u64 = 1 << 2;
pub(super) const PAD_END: u64 = 1 << 3;

/// The start of the command that makes a plain RQ or a striding one.
fn layout(wish: &CreateWq, caps: Caps) -> Outcome<Message> {
    let command = Message::new(rq::CREATE_RQ, PAGE_LIST);
    require(wish.mask <= 1, EOPNOTSUPP)?;
    if wish.mask == 0 {
        return Ok(command.with(wq::TYPE, wq::CYCLIC));
    }
    let (log_bytes, log_strides) = (wish.log_stride_bytes, wish.log_strides);
    let fewest = caps.min_log_strides.ok_or(EOPNOTSUPP)?;
    require(LOG_STRIDE_BYTES.contains(&log_bytes), EINVAL)?;
    require((fewest..=16).contains(&log_strides), EINVAL)?;
    Ok(command
        .with(wq::TYPE, wq::CYCLIC_STRIDING)
        .with(rq::LOG_STRIDE_SIZE, log_bytes - LOG_STRIDE_BYTES.start())
        .with(
            rq::LOG_STRIDES,
            log_strides.wrapping_sub(rq::USUAL_LOG_STRIDES),
        )
        .with(rq::SHIFT, wish.shift != 0))
}

/// Lets frames wait for a buffer for as long as Linux does: 100 ms.
pub(super) fn set_delay_drop(card: &mut Card, function: usize) -> Outcome {
    let command = Message::new(rq::SET_DELAY_DROP_PARAMS, 16).with(rq::DELAY, 1000u32);
    give(card, function, KERNEL, command).map(drop)
}

impl Ring {
    pub fn new(number: u32) -> Self {
        let state = QueueState::Reset;
        Self { number, state }
    }

    /// The command that takes it from the state that the kernel remembers to `next`.
    pub fn change(self, opcode: u16, next: QueueState) -> Message {
        Message::new(opcode, PAGE_LIST)
            .with(header::NUMBER, self.number)
            .with(wq::CURRENT_STATE, wq::code_of(self.state))
            .with(wq::STATE, wq::code_of(next))
    }
}

impl Call<'_> {
    /// Makes the RQ of a WQ or a QP. `pd` and `cq` are handles.
    pub fn create_rq(&mut self, wish: &CreateWq, pd: u32, cq: u32, flags: u64) -> Outcome<Ring> {
        require(wish.depth.is_power_of_two(), EINVAL)?;
        require(
            wish.depth <= MAX_QUEUE_DEPTH && wish.log_wqe_bytes < 16,
            EINVAL,
        )?;
        let command = layout(wish, self.caps())?
            .with(wq::PD, *self.pd(pd)?)
            .with(wq::CQN, *self.cq(cq)?)
            .with(wq::USER_INDEX, wish.user_index)
            .with(wq::LOG_DEPTH, wish.depth.ilog2())
            .with(wq::LOG_WQE_BYTES, wish.log_wqe_bytes)
            .with(rq::FLUSH, true)
            .with(rq::KEEP_VLAN, flags & STRIP_VLAN == 0)
            .with(rq::KEEP_FCS, flags & KEEP_FCS != 0)
            .with(rq::DELAY_DROP, flags & DELAY_DROP != 0)
            .with(rq::PAD_END, flags & PAD_END != 0);
        let length = u64::from(wish.depth) << wish.log_wqe_bytes;
        let command = self.with_ring(command, &wq::RING, wish.ring, length)?;
        let command = command.with(wq::RECORD, self.record(wish.record)?);
        self.create(command).map(Ring::new)
    }

    /// Moves an RQ, and perhaps changes whether it strips tags. One that becomes ready gets the
    /// kernel's counter.
    pub fn modify_rq(
        &mut self,
        ring: Ring,
        state: QueueState,
        strips: Option<bool>,
    ) -> Outcome<Ring> {
        let starts = (ring.state, state) == (QueueState::Reset, QueueState::Ready);
        let changes = u32::from(starts) << rq::CHANGES_COUNTER
            | u32::from(strips.is_some()) << rq::CHANGES_VLAN;
        let command = (ring.change(rq::MODIFY_RQ, state))
            .with(wq::CHANGES, changes)
            .with(rq::COUNTER, self.device().queue_counter)
            .with(rq::KEEP_VLAN, strips == Some(false));
        self.firmware(command)?;
        Ok(Ring { state, ..ring })
    }

    pub fn create_wq(&mut self) -> Outcome {
        let wish: CreateWq = self.request.input(DRIVER_IN)?;
        let flags = self.request.flags(FLAGS)?;
        let sizes: [u32; 2] = [self.request.input(DEPTH)?, self.request.input(SEGMENTS)?];
        require(flags < 16 && self.request.input::<u64>(KIND)? == 0, EINVAL)?;
        let can_delay = flags & DELAY_DROP == 0 || self.caps().delay_drop;
        require(can_delay && wish.flags == 0, EOPNOTSUPP)?;
        require(self.is_ethernet(), EOPNOTSUPP)?;
        let (pd, cq) = (self.request.handle(DOMAIN)?, self.request.handle(CQ)?);
        let ring = self.create_rq(&wish, pd, cq, flags)?;
        if flags & DELAY_DROP != 0 {
            // Firmware refuses this only to a card that has gone.
            _ = set_delay_drop(self.card, self.function);
        }
        let index = self.index(Kind::Rq, ring.number)?;
        let layout = self.card.rqs[index].context.layout();
        self.note(format!("{layout} flags={flags:#x}"));
        self.request.reply(DEPTH_OUT, &sizes[0]);
        self.request.reply(SEGMENTS_OUT, &sizes[1]);
        self.request.reply(NUMBER_OUT, &ring.number);
        self.request.reply(DRIVER_OUT, &8u32);
        self.add_by_method(Object::Wq(ring))
    }

    pub fn modify_wq(&mut self) -> Outcome {
        const SETS_STATE: u32 = 1 << 0;
        const NAMES_CURRENT: u32 = 1 << 1;
        const SETS_FLAGS: u32 = 1 << 2;
        let wish: ModifyWq = self.request.input(CORE_IN)?;
        require((1..8).contains(&wish.mask), EINVAL)?;
        let mut ring = *self.wq(wish.wq)?;
        let states = [QueueState::Reset, QueueState::Ready, QueueState::Error];
        let given = |bit: u32, code: u32, otherwise| match wish.mask & bit {
            0 => Ok(otherwise),
            _ => states.get(code as usize).copied().ok_or(EINVAL),
        };
        ring.state = given(NAMES_CURRENT, wish.current, ring.state)?;
        let (from, state) = (ring.state, given(SETS_STATE, wish.state, ring.state)?);
        let names_current = wish.mask & NAMES_CURRENT != 0;
        let changed = u64::from(wish.flags_mask) * u64::from(wish.mask & SETS_FLAGS != 0);
        require(changed & PAD_END == 0, EOPNOTSUPP)?;
        let strips = (changed & STRIP_VLAN != 0).then_some(u64::from(wish.flags) & STRIP_VLAN != 0);
        *self.wq(wish.wq)? = self.modify_rq(ring, state, strips)?;
        let form = match wish.mask & SETS_STATE {
            0 if from == QueueState::Reset => format!("flags={changed:#x} from=reset"),
            0 => format!("flags={changed:#x}"),
            _ if names_current => format!("state={state:?} from={from:?}"),
            _ => format!("state={state:?}"),
        };
        self.note(form.to_lowercase());
        Ok(())
    }

    pub fn create_rqt(&mut self) -> Outcome {
        let words = self.request.bytes(CORE_IN).as_chunks().0.iter();
        let words: Vec<_> = words.map(|&word| u32::from_ne_bytes(word)).collect();
        let ([mask, log_size], handles) = words.split_first_chunk().ok_or(ENOSPC)?;
        require(*mask == 0, EOPNOTSUPP)?;
        require(*log_size <= MAX_TABLE_SIZE.ilog2(), EINVAL)?;
        let handles = handles.get(..1 << log_size).ok_or(ENOSPC)?;
        let rqs = handles
            .iter()
            .map(|&handle| Ok(self.wq(handle)?.number.to_be_bytes()));
        let command = Message::new(tir::CREATE_RQT, tir::BYTES)
            .with(tir::MAX_SIZE, 1u32 << log_size)
            .with(tir::SIZE, 1u32 << log_size)
            .and_list(rqs.collect::<Outcome<Vec<_>>>()?);
        let number = self.create(command)?;
        let handle = self.add(Object::Rqt((number, handles.len())));
        self.request.reply(CORE_OUT, &[0, 16, handle, number]);
        self.request.reply(DRIVER_OUT, &8u32);
        Ok(())
    }
}
