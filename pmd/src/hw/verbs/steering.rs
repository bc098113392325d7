//! RQTs, TIRs, and the flows that lead to them. Verbs can edit none.

use std::sync::Arc;

use pollux_ethdev::Result;
use rdma_core_sys::*;

use super::calls::{self, Shared};
use super::queues::Rq;
use crate::hw::context::Context;
use crate::hw::object::Leaf;
use crate::hw::options::{FlowOptions, HashFields, TirOptions, flag};

#[derive(Debug)]
pub(in crate::hw) struct Rqt {
    pub object: Shared<ibv_rwq_ind_table>,
    pub number: u32,
}

impl Rqt {
    /// The number of RQs is a power of two.
    pub fn new<'a>(context: &Arc<Context>, rqs: impl Iterator<Item = &'a Rq>) -> Result<Self> {
        let rqs = rqs.map(|rq| rq.object.clone()).collect();
        let (object, number) = calls::create_table(context, rqs)?;
        Ok(Self { object, number })
    }
}

#[derive(Debug)]
pub(in crate::hw) struct Tir(Shared<ibv_qp>);

impl Tir {
    pub fn new(rqt: &Rqt, options: &TirOptions, loopback: bool) -> Result<Self> {
        let create_flags = flag(options.tunnels, MLX5DV_QP_CREATE_TUNNEL_OFFLOADS)
            | flag(loopback, MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_UC);
        let own = &mut mlx5dv_qp_init_attr {
            comp_mask: flag(create_flags != 0, MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS).into(),
            create_flags,
            ..Default::default()
        };
        calls::create_hash_qp(&rqt.object, &options.key, hash_mask(options.fields), own).map(Self)
    }

    pub fn flow(
        &self,
        port: u8,
        options: &FlowOptions,
        drops: bool,
        counter: Option<&FlowCounter>,
    ) -> Result<Leaf<ibv_flow>> {
        calls::create_flow(&self.0, port, options, drops, counter.map(|it| &it.0))
    }
}

fn hash_mask(fields: HashFields) -> u32 {
    let [source_ip, destination_ip] = match fields.contains(HashFields::IPV6) {
        true => [IBV_RX_HASH_SRC_IPV6, IBV_RX_HASH_DST_IPV6],
        false => [IBV_RX_HASH_SRC_IPV4, IBV_RX_HASH_DST_IPV4],
    };
    let [source_port, destination_port] = match fields.contains(HashFields::UDP) {
        true => [IBV_RX_HASH_SRC_PORT_UDP, IBV_RX_HASH_DST_PORT_UDP],
        false => [IBV_RX_HASH_SRC_PORT_TCP, IBV_RX_HASH_DST_PORT_TCP],
    };
    let bit = |field, bit| flag(fields.contains(field), bit);
    bit(HashFields::SOURCE_IP, source_ip)
        | bit(HashFields::DESTINATION_IP, destination_ip)
        | bit(HashFields::SOURCE_PORT, source_port)
        | bit(HashFields::DESTINATION_PORT, destination_port)
        | bit(HashFields::SPI, IBV_RX_HASH_IPSEC_SPI)
        | bit(HashFields::INNER, IBV_RX_HASH_INNER)
}

/// It can be read only while a flow counts in it.
#[derive(Debug)]
pub(in crate::hw) struct FlowCounter(Shared<ibv_counters>);

impl FlowCounter {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        calls::create_counters(context).map(Self)
    }

    /// The packets and the bytes.
    pub fn read(&self) -> Result<[u64; 2]> {
        self.0.read()
    }
}
