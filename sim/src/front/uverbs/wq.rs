//! Work queues, which receive, and the RQTs that list them.

use libc::{EINVAL, ENOSPC, EOPNOTSUPP};

use super::abi::{CORE_IN, CORE_OUT, CreateWq, DRIVER_IN, DRIVER_OUT, ModifyWq};
use super::call::Call;
use super::kernel::Object;
use super::pinned::Pinned;
use crate::card::caps::{Caps, LOG_STRIDE_BYTES, MAX_QUEUE_DEPTH, MAX_TABLE_SIZE};
use crate::card::rq::{Mprq, QueueState, Rq, RqContext};
use crate::card::tir::Rqt;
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
/// The firmware's least striding buffer, as a power of two. The kernel does not know it.
const LOG_LEAST_STRIDING_BYTES: u32 = 14;

fn mprq(wish: &CreateWq, caps: Caps) -> Outcome<Option<Mprq>> {
    require(wish.mask <= 1, EOPNOTSUPP)?;
    if wish.mask == 0 {
        return Ok(None);
    }
    let (log_bytes, log_strides) = (wish.log_stride_bytes, wish.log_strides);
    let fewest = caps.min_log_strides.ok_or(EOPNOTSUPP)?;
    require(LOG_STRIDE_BYTES.contains(&log_bytes), EINVAL)?;
    require((fewest..=16).contains(&log_strides), EINVAL)?;
    require(log_bytes + log_strides >= LOG_LEAST_STRIDING_BYTES, EINVAL)?;
    require(wish.log_wqe_bytes >= 5, EINVAL)?;
    let shift = if wish.shift == 0 { 0 } else { 2 };
    Ok(Some(Mprq {
        log_bytes,
        strides: 1 << log_strides,
        shift,
    }))
}

impl Call<'_> {
    /// Checks and pins the RQ of a WQ or a QP. `pd` and `cq` are handles.
    pub fn plan_rq(
        &mut self,
        wish: &CreateWq,
        pd: u32,
        cq: u32,
        flags: u64,
    ) -> Outcome<Rq<Pinned>> {
        require(wish.depth.is_power_of_two(), EINVAL)?;
        require(wish.depth <= MAX_QUEUE_DEPTH, EINVAL)?;
        require((4..=9).contains(&wish.log_wqe_bytes), EINVAL)?;
        let context = RqContext {
            pd: *self.pd(pd)?,
            cq: *self.cq(cq)?,
            mprq: mprq(wish, self.caps())?,
            ring: self.pin_ring(wish.ring, u64::from(wish.depth) << wish.log_wqe_bytes)?,
            record: self.record(wish.record)?,
            number: self.card.next_number(),
            user_index: wish.user_index,
            depth: wish.depth,
            log_wqe_bytes: wish.log_wqe_bytes,
            strip_vlan: flags & STRIP_VLAN != 0,
            keep_fcs: flags & KEEP_FCS != 0,
            pad_end: flags & PAD_END != 0,
        };
        Ok(Rq::new(context, self.seed()))
    }

    pub fn create_wq(&mut self) -> Outcome {
        let wish: CreateWq = self.request.input(DRIVER_IN)?;
        let flags = self.request.flags(FLAGS)?;
        let sizes: [u32; 2] = [self.request.input(DEPTH)?, self.request.input(SEGMENTS)?];
        require(flags < 16 && self.request.input::<u64>(KIND)? == 0, EINVAL)?;
        require(flags & DELAY_DROP == 0 && wish.flags == 0, EOPNOTSUPP)?;
        require(self.is_ethernet(), EOPNOTSUPP)?;
        let (pd, cq) = (self.request.handle(DOMAIN)?, self.request.handle(CQ)?);
        let rq = self.plan_rq(&wish, pd, cq, flags)?;
        let layout = match rq.context.mprq {
            Some(Mprq { shift, .. }) => format!("striding shift={shift}"),
            None if wish.log_wqe_bytes > 4 => "scatter".into(),
            None => "plain".into(),
        };
        self.note(format!("{layout} flags={flags:#x}"));
        self.request.reply(DEPTH_OUT, &sizes[0]);
        self.request.reply(SEGMENTS_OUT, &sizes[1]);
        self.request.reply(NUMBER_OUT, &rq.context.number);
        self.request.reply(DRIVER_OUT, &8u32);
        let rq = self.card.rqs.insert(rq);
        self.add_by_method(Object::Wq(rq))
    }

    pub fn modify_wq(&mut self) -> Outcome {
        const SETS_STATE: u32 = 1 << 0;
        const NAMES_CURRENT: u32 = 1 << 1;
        const SETS_FLAGS: u32 = 1 << 2;
        let wish: ModifyWq = self.request.input(CORE_IN)?;
        require((1..8).contains(&wish.mask), EINVAL)?;
        let rq = *self.wq(wish.wq)?;
        let rq = &mut self.card.rqs[rq];
        let states = [QueueState::Reset, QueueState::Ready, QueueState::Error];
        let state = match wish.mask & SETS_STATE {
            0 => rq.state,
            _ => *states.get(wish.state as usize).ok_or(EINVAL)?,
        };
        let (from, names_current) = (rq.state, wish.mask & NAMES_CURRENT != 0);
        let is_current = states.get(wish.current as usize) == Some(&from);
        require(!names_current || is_current, EINVAL)?;
        let changed = u64::from(wish.flags_mask) * u64::from(wish.mask & SETS_FLAGS != 0);
        require(changed & PAD_END == 0, EOPNOTSUPP)?;
        require(rq.state.may_become(state), EINVAL)?;
        if changed & STRIP_VLAN != 0 {
            rq.context.strip_vlan = u64::from(wish.flags) & STRIP_VLAN != 0;
        }
        rq.enter(state);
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
        let rqs = handles.iter().map(|&handle| self.wq(handle).copied());
        let rqt = Rqt::new(rqs.collect::<Outcome<_>>()?);
        let handle = self.add(Object::Rqt(rqt));
        let number = self.card.next_number();
        self.request.reply(CORE_OUT, &[0, 16, handle, number]);
        self.request.reply(DRIVER_OUT, &8u32);
        Ok(())
    }
}
