//! Where steered frames go: a table of receive queues, and a hash that picks one of them.

use std::sync::Arc;

use pollux_ethdev::Result;
use rdma_core_sys::*;

use super::Rq;
use super::object::Object;

/// An indirection table. It cannot be edited.
#[derive(Debug)]
pub(crate) struct Rqt(Object<ibv_rwq_ind_table>);

impl Rqt {
    /// # Panics
    /// Unless the number of entries is a power of two.
    pub fn new(entries: &[Arc<Rq>]) -> Result<Arc<Self>> {
        assert!(entries.len().is_power_of_two());
        let context = entries[0].handle().context();
        let mut queues: Vec<_> = entries.iter().map(|wq| wq.handle().raw()).collect();
        let mut attributes = ibv_rwq_ind_table_init_attr {
            log_ind_tbl_size: queues.len().ilog2(),
            ind_tbl: queues.as_mut_ptr(),
            comp_mask: 0,
        };
        // SAFETY: the array has that many live queues, which are kept below.
        let handle = unsafe {
            let table = ibv_create_rwq_ind_table(context.raw(), &mut attributes);
            Object::new(
                context,
                "ibv_create_rwq_ind_table",
                table,
                ibv_destroy_rwq_ind_table,
            )?
        };
        handle.keep(Arc::new(entries.to_vec()));
        Ok(Arc::new(Self(handle)))
    }
}

/// How a [`Tir`] treats frames.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Hashing {
    pub key: Arc<[u8]>,
    /// As `IBV_RX_HASH_*`. With none, the table must have one entry.
    pub fields: u32,
    /// Reports the types and checksums of inner headers, and allows hashing them.
    pub tunnels: bool,
    /// Takes the port's own unicast frames.
    pub loopback: bool,
}

/// A queue pair with no rings, which spreads one kind of packet over a table.
#[derive(Debug)]
pub(crate) struct Tir(pub(super) Object<ibv_qp>);

impl Tir {
    pub fn new(table: &Arc<Rqt>, hashing: &Hashing) -> Result<Arc<Self>> {
        let context = table.0.context();
        let mut general = ibv_qp_init_attr_ex {
            qp_type: IBV_QPT_RAW_PACKET,
            comp_mask: IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
            pd: context.domain(),
            rwq_ind_tbl: table.0.raw(),
            rx_hash_conf: ibv_rx_hash_conf {
                rx_hash_function: IBV_RX_HASH_FUNC_TOEPLITZ as u8,
                rx_hash_key_len: hashing.key.len() as u8,
                rx_hash_key: hashing.key.as_ptr().cast_mut(),
                rx_hash_fields_mask: hashing.fields.into(),
            },
            ..Default::default()
        };
        let mut own = mlx5dv_qp_init_attr::default();
        if hashing.tunnels {
            own.create_flags |= MLX5DV_QP_CREATE_TUNNEL_OFFLOADS;
        }
        if hashing.loopback {
            own.create_flags |= MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_UC;
        }
        if own.create_flags != 0 {
            own.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS.into();
        }
        // SAFETY: the key is only read, and the table is kept below.
        let handle = unsafe {
            let qp = mlx5dv_create_qp(context.raw(), &mut general, &mut own);
            Object::new(context, "mlx5dv_create_qp", qp, ibv_destroy_qp)?
        };
        handle.keep(table.clone());
        Ok(Arc::new(Self(handle)))
    }
}
