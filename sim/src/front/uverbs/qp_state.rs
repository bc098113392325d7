//! A raw queue pair's states, and what each change does to its rings.

use libc::{EINVAL, ENOSYS, EOPNOTSUPP};
use zerocopy::FromZeros;

use super::abi::{CORE_IN, CORE_OUT, DRIVER_OUT, ModifyQp, QpReply};
use super::call::Call;
use super::kernel::Qp;
use super::kernel::QpState::{self, Error, Init, Reset, Rtr, Rts, SendError};
use crate::card::caps::RATE_LIMITS;
use crate::card::rq::QueueState;
use crate::front::host::{Outcome, require};

const SETS_STATE: u32 = 1 << 0;
const SETS_PORT: u32 = 1 << 5;
const SETS_RATE: u32 = 1 << 25;

/// The attributes that a change needs, and those that it may have.
fn attributes(from: QpState, to: QpState) -> Outcome<(u32, u32)> {
    match (from, to) {
        (Reset, Error) => Err(EINVAL),
        (_, Reset | Error) | (Init, Init | Rtr) => Ok((0, 0)),
        (Reset, Init) => Ok((SETS_PORT, 0)),
        (Rtr | Rts, Rts) => Ok((0, SETS_RATE)),
        _ => Err(EINVAL),
    }
}

impl Call<'_> {
    pub fn modify_qp(&mut self) -> Outcome {
        let wish: ModifyQp = self.request.input(CORE_IN)?;
        let mut qp = *self.qp(wish.qp)?;
        require(qp.sq.is_some() || qp.rq.is_some(), ENOSYS)?;
        let mut states = [Reset, Init, Rtr, Rts, Error].into_iter();
        let state = match wish.mask & SETS_STATE {
            0 => qp.state,
            _ => states.find(|&it| it as u8 == wish.state).ok_or(EINVAL)?,
        };
        let (needed, optional) = attributes(qp.state, state)?;
        require(wish.mask & !(SETS_STATE | optional) == needed, EINVAL)?;
        if wish.mask & SETS_PORT != 0 {
            let port = self.port(wish.port.into())?;
            qp.port = wish.port;
            qp.sq.inspect(|&sq| self.card.sqs[sq].port = port);
        }
        let rate = (wish.mask & SETS_RATE != 0).then_some(wish.rate_limit);
        if let Some(rate @ 1..) = rate {
            require(self.caps().rate_limit, EOPNOTSUPP)?;
            require(RATE_LIMITS.contains(&rate), EINVAL)?;
        }
        let is_stale = qp.sq.is_some() && qp.remembered_sq_state != self.sq_state(qp);
        self.move_rings(qp, state, rate)?;
        (qp.state, qp.remembered_sq_state) = (state, self.sq_state(qp));
        *self.qp(wish.qp)? = qp;
        self.request.reply(CORE_OUT, &[0u32, 8]);
        self.request.reply(DRIVER_OUT, &0u32);
        let name = format!("{state:?}").to_lowercase();
        self.note(format!("state={name} mask={:#x}", wish.mask));
        // No source shows that firmware refuses this, and DPDK's driver on verbs relies on it.
        if is_stale {
            self.note("stale_sq_state".into());
        }
        Ok(())
    }

    fn sq_state(&self, qp: Qp) -> Option<QueueState> {
        qp.sq.map(|sq| self.card.sqs[sq].state)
    }

    fn move_rings(&mut self, qp: Qp, state: QpState, rate: Option<u32>) -> Outcome {
        let (rq_state, sq_state) = match (qp.state, state) {
            (_, Reset) => (Some(QueueState::Reset), Some(QueueState::Reset)),
            (_, Error) => (Some(QueueState::Error), Some(QueueState::Error)),
            (Reset, Init) => (Some(QueueState::Ready), None),
            (_, Rts) => (None, Some(QueueState::Ready)),
            _ => (None, None),
        };
        if let (Some(index), Some(state)) = (qp.sq, sq_state) {
            let may = self.card.sqs[index].state.may_become(state);
            require(state != QueueState::Ready || may, EINVAL)?;
            if state == QueueState::Reset {
                self.card.abandon_sends(index);
            }
            let sq = &mut self.card.sqs[index];
            sq.enter(state);
            rate.inspect(|&rate| (sq.rate_limit, sq.not_before) = (rate, 0));
        }
        if let (Some(rq), Some(state)) = (qp.rq, rq_state) {
            self.card.rqs[rq].enter(state);
        }
        Ok(())
    }

    pub fn query_qp(&mut self) -> Outcome {
        let [_, _, handle, _]: [u32; 4] = self.request.input(CORE_IN)?;
        let qp = *self.qp(handle)?;
        require(qp.sq.is_some() || qp.rq.is_some(), ENOSYS)?;
        let sq_state = self.sq_state(qp);
        self.qp(handle)?.remembered_sq_state = sq_state;
        // Without an RQ, the kernel gives the state that it was last asked for, even after an error.
        let state = match (qp.rq.map(|rq| self.card.rqs[rq].state), sq_state) {
            (Some(QueueState::Error), _) => Error,
            (Some(QueueState::Ready), Some(QueueState::Error)) => SendError,
            _ => qp.state,
        } as u8;
        let reply = QpReply {
            sizes: qp.sizes,
            state,
            current: state,
            port: qp.port,
            ..QpReply::new_zeroed()
        };
        self.request.reply(CORE_OUT, &reply);
        Ok(())
    }
}
