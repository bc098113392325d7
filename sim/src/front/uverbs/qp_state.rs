//! A raw queue pair's states, and what each change does to its rings.

use libc::{EINVAL, ENOSYS, EOPNOTSUPP};
use zerocopy::FromZeros;

use super::abi::{CORE_IN, CORE_OUT, DRIVER_OUT, ModifyQp, QpReply};
use super::call::Call;
use super::kernel::QpState::{self, Error, Init, Reset, Rtr, Rts, SendError};
use super::kernel::{Qp, Ring};
use super::rates::release_rate;
use crate::card::caps::RATE_LIMITS;
use crate::card::rq::QueueState;
use crate::firmware::{Kind, Message, rq, sq, wq};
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
            self.send_on_port(qp, wish.port)?;
            qp.port = wish.port;
        }
        let rate = (wish.mask & SETS_RATE != 0).then_some(wish.rate_limit);
        if let Some(rate @ 1..) = rate {
            require(self.caps().rate_limit, EOPNOTSUPP)?;
            require(RATE_LIMITS.contains(&rate), EINVAL)?;
        }
        let is_stale = match qp.sq {
            Some(ring) => self.refreshed(sq::QUERY_SQ, ring)?.state != ring.state,
            None => false,
        };
        let outcome = self.move_rings(&mut qp, state, rate);
        *self.qp(wish.qp)? = qp;
        outcome?;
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

    /// The kernel does this with a rule in the card's switch, which is not simulated.
    pub fn send_on_port(&mut self, qp: Qp, number: u8) -> Outcome {
        let port = self.port(number.into())?;
        if let Some(ring) = qp.sq {
            let index = self.index(Kind::Sq, ring.number)?;
            self.card.sqs[index].port = port;
        }
        Ok(())
    }

    /// A ring in the state that firmware gives for it.
    fn refreshed(&mut self, query: u16, ring: Ring) -> Outcome<Ring> {
        let reply = self.firmware(Message::about(query, ring.number))?;
        let state = wq::state_of(wq::STATE.get(&reply)).ok_or(EINVAL)?;
        Ok(Ring { state, ..ring })
    }

    fn move_rings(&mut self, qp: &mut Qp, state: QpState, rate: Option<u32>) -> Outcome {
        let (rq_state, sq_state) = match (qp.state, state) {
            (_, Reset) => (Some(QueueState::Reset), Some(QueueState::Reset)),
            (_, Error) => (Some(QueueState::Error), Some(QueueState::Error)),
            (Reset, Init) => (Some(QueueState::Ready), Some(QueueState::Reset)),
            (_, Rts) => (None, Some(QueueState::Ready)),
            _ => (None, None),
        };
        if let (Some(ring), Some(state)) = (qp.rq, rq_state) {
            qp.rq = Some(self.modify_rq(ring, state, None)?);
        }
        if let (Some(ring), Some(state)) = (qp.sq, sq_state) {
            self.modify_sq(qp, ring.change(sq::MODIFY_SQ, state), rate)?;
            qp.sq = Some(Ring { state, ..ring });
            // The kernel lets go of the rate of an SQ that is no longer ready.
            if let Some(index) = qp.rate.take_if(|_| state != QueueState::Ready) {
                release_rate(self.card, self.function, index)?;
            }
        }
        qp.state = state;
        Ok(())
    }

    fn modify_sq(&mut self, qp: &mut Qp, command: Message, rate: Option<u32>) -> Outcome {
        let Some(rate) = rate else {
            return self.firmware(command).map(drop);
        };
        let context = rate.to_be_bytes();
        let mut index = (rate != 0)
            .then(|| self.take_rate(&context, None))
            .transpose()?;
        let command = command
            .with(wq::CHANGES, 1u32 << sq::CHANGES_RATE)
            .with(sq::RATE_INDEX, index.unwrap_or(0));
        let outcome = self
            .firmware(command)
            .map(|_| std::mem::swap(&mut qp.rate, &mut index));
        if let Some(unused) = index {
            release_rate(self.card, self.function, unused)?;
        }
        outcome
    }

    pub fn query_qp(&mut self) -> Outcome {
        let [_, _, handle, _]: [u32; 4] = self.request.input(CORE_IN)?;
        let qp = *self.qp(handle)?;
        require(qp.sq.is_some() || qp.rq.is_some(), ENOSYS)?;
        let sq = qp
            .sq
            .map(|it| self.refreshed(sq::QUERY_SQ, it))
            .transpose()?;
        let rq = qp
            .rq
            .map(|it| self.refreshed(rq::QUERY_RQ, it))
            .transpose()?;
        *self.qp(handle)? = Qp { sq, rq, ..qp };
        // Without an RQ, the kernel gives the state that it was last asked for, even after an error.
        let state = match (rq.map(|it| it.state), sq.map(|it| it.state)) {
            (Some(QueueState::Error), Some(QueueState::Reset | QueueState::Ready))
            | (Some(QueueState::Reset), Some(QueueState::Ready | QueueState::Error)) => {
                return Err(EINVAL);
            }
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
