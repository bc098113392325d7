//! RQTs and TIRs. Both can be edited while frames pass.

use std::sync::Arc;

use pollux_ethdev::Result;

use super::calls::DevxObject;
use super::device::Devx;
use super::queues::Wq;
use super::request::Request;
use crate::hw::options::{HashFields, TirOptions, flag};
use crate::hw::verbs;
use crate::prm::cmd::*;

/// Every RQT has room for the largest table that a port offers, as in DPDK.
const RQT_ROOM: u32 = 512;

fn with_rqs(request: Request, rqs: &[&Wq]) -> Request {
    let mut request = request.with(rqtc::RQT_ACTUAL_SIZE.of(input::CONTEXT), rqs.len() as u32);
    (request.bytes).extend(rqs.iter().flat_map(|rq| rq.number.to_be_bytes()));
    request
}

fn rqt_edit(number: u32, rqs: &[&Wq]) -> Request {
    let request = Request::about(Command::MODIFY_RQT, number);
    with_rqs(request.with(input::MODIFY_BITMASK, MODIFY_RQ_LIST), rqs)
}

/// Has a table of verbs lead to as many DevX RQs as it has entries.
pub(in crate::hw) fn edit_verbs_rqt(rqt: &verbs::Rqt, rqs: &[&Wq]) -> Result<()> {
    rqt.object.modify(&rqt_edit(rqt.number, rqs)).map(drop)
}

/// Whoever makes one holds its RQs for as long as it names them.
#[derive(Debug)]
pub(in crate::hw) struct Rqt {
    pub object: Arc<DevxObject>,
    number: u32,
    devx: Arc<Devx>,
}

impl Rqt {
    pub fn new(devx: &Arc<Devx>, rqs: &[&Wq]) -> Result<Self> {
        let room = [(rqtc::RQT_MAX_SIZE, RQT_ROOM.min(devx.caps.max_rqt_size))];
        let request = Request::new(Command::CREATE_RQT).within(input::CONTEXT, &room);
        let (object, number) = devx.create(&with_rqs(request, rqs), ())?;
        let devx = devx.clone();
        Ok(Self {
            object,
            number,
            devx,
        })
    }

    pub fn edit(&self, rqs: &[&Wq]) -> Result<()> {
        self.object.modify(&rqt_edit(self.number, rqs)).map(drop)
    }
}

#[derive(Debug, Clone)]
pub(in crate::hw) struct Tir {
    pub(super) object: Arc<DevxObject>,
    pub(super) number: u32,
}

impl Tir {
    /// With `lro_bytes`, it merges TCP segments into frames of up to that length.
    pub fn new(rqt: &Rqt, options: &TirOptions, loopback: bool, lro_bytes: u32) -> Result<Self> {
        let devx = &rqt.devx;
        let context = [
            (tirc::DISP_TYPE, DISP_TYPE_INDIRECT),
            (tirc::INDIRECT_TABLE, rqt.number),
            (tirc::TRANSPORT_DOMAIN, devx.transport_domain()?),
            (tirc::TUNNELED_OFFLOAD_EN, options.tunnels.into()),
            (tirc::RX_HASH_SYMMETRIC, options.symmetric.into()),
            (tirc::SELF_LB_BLOCK, flag(loopback, SELF_LB_UNICAST)),
        ];
        let mut request = Request::new(Command::CREATE_TIR).within(input::CONTEXT, &context);
        let uncounted = flag(!devx.caps.lro_counts_from_l2, LRO_BEFORE_L4);
        // Some firmware merges inside tunnels, whose outer headers nothing would put right.
        if let Some(&timeout) = devx
            .caps
            .lro_timeouts
            .first()
            .filter(|_| lro_bytes > 0 && !options.tunnels)
        {
            let lro = [
                (tirc::LRO_ENABLE_MASK, LRO_IPV4_AND_IPV6),
                (tirc::LRO_TIMEOUT_PERIOD_USECS, timeout),
                (
                    tirc::LRO_MAX_MSG_SZ,
                    ((lro_bytes - uncounted) / LRO_UNIT).min(255),
                ),
            ];
            request = request.within(input::CONTEXT, &lro);
        }
        let (object, number) = devx.create(&with_hash(request, options), rqt.object.clone())?;
        Ok(Self { object, number })
    }

    /// Changes the key and the fields.
    pub fn edit(&self, options: &TirOptions) -> Result<()> {
        let request = Request::about(Command::MODIFY_TIR, self.number);
        let request = with_hash(request.with(input::MODIFY_BITMASK, MODIFY_HASH), options);
        self.object.modify(&request).map(drop)
    }
}

fn with_hash(request: Request, options: &TirOptions) -> Request {
    let selector = match options.fields.contains(HashFields::INNER) {
        true => tirc::RX_HASH_FIELD_SELECTOR_INNER,
        false => tirc::RX_HASH_FIELD_SELECTOR_OUTER,
    };
    let selected = [
        (hash_field_select::IS_IPV6, HashFields::IPV6),
        (hash_field_select::IS_UDP, HashFields::UDP),
        (hash_field_select::IPSEC_SPI, HashFields::SPI),
        (hash_field_select::SRC_IP, HashFields::SOURCE_IP),
        (hash_field_select::DST_IP, HashFields::DESTINATION_IP),
        (hash_field_select::L4_SPORT, HashFields::SOURCE_PORT),
        (hash_field_select::L4_DPORT, HashFields::DESTINATION_PORT),
    ];
    let selected = selected.map(|(bit, field)| (bit, options.fields.contains(field).into()));
    let mut request = request
        .with(tirc::RX_HASH_FN.of(input::CONTEXT), HASH_FN_TOEPLITZ)
        .within(selector.of(input::CONTEXT), &selected);
    let key = tirc::RX_HASH_TOEPLITZ_KEY.of(input::CONTEXT);
    request.bytes[key.bytes()].copy_from_slice(&options.key);
    request
}
