//! The two ends of a hairpin. Neither has a CQ, or a ring in the host.

use std::sync::Arc;

use pollux_ethdev::Result;

use super::device::Devx;
use super::queues::Wq;
use super::request::Request;
use crate::memory::RingLayout;
use crate::prm::cmd::*;

/// A frame takes whole strides of the buffer.
const LOG_STRIDE: u32 = 6;

fn size(log_bytes: u32) -> [(Field, u32); 2] {
    [
        (wq::LOG_HAIRPIN_DATA_SZ, log_bytes),
        (wq::LOG_HAIRPIN_NUM_PACKETS, log_bytes - LOG_STRIDE),
    ]
}

impl Wq {
    pub fn hairpin_rq(devx: &Arc<Devx>, log_bytes: u32, delay_drop: bool) -> Result<Self> {
        let context = [
            (WQ_HAIRPIN, 1),
            (rqc::DELAY_DROP_EN, delay_drop.into()),
            (rqc::COUNTER_SET_ID, devx.counter.id),
        ];
        let request = Request::new(Command::CREATE_RQ)
            .within(input::CONTEXT, &context)
            .within(rqc::WQ.of(input::CONTEXT), &size(log_bytes));
        let made = devx.create(&request, devx.counter.own.clone())?;
        Ok(Self::of_rq(devx, made, RingLayout::default()))
    }

    pub fn hairpin_sq(devx: &Arc<Devx>, log_bytes: u32) -> Result<Self> {
        let (tis, tis_number) = devx.new_tis()?;
        let context = [
            (WQ_HAIRPIN, 1),
            (sqc::TIS_LST_SZ, 1),
            (sqc::TIS_NUM_0, tis_number),
        ];
        let request = Request::new(Command::CREATE_SQ)
            .within(input::CONTEXT, &context)
            .within(sqc::WQ.of(input::CONTEXT), &size(log_bytes));
        Ok(Self::of_sq(
            devx,
            devx.create(&request, tis)?,
            RingLayout::default(),
        ))
    }

    /// Makes both ends ready, the SQ first. Each is in RST.
    pub fn bind_hairpin(rq: &Self, sq: &Self) -> Result<()> {
        for (own, peer, [vhca, number]) in [
            (sq, rq, [sqc::HAIRPIN_PEER_VHCA, sqc::HAIRPIN_PEER_RQ]),
            (rq, sq, [rqc::HAIRPIN_PEER_VHCA, rqc::HAIRPIN_PEER_SQ]),
        ] {
            let names = [(vhca, peer.devx.caps.vhca_id), (number, peer.number)];
            own.object.modify(
                &own.change(state::RST, state::RDY)
                    .within(input::CONTEXT, &names),
            )?;
        }
        Ok(())
    }
}
