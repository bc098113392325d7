//! Keys and associations in the card, and the QP that writes through crypto keys.

use std::sync::Arc;

use pollux_ethdev::Result;
use pollux_ethdev::crypto::Key;
use pollux_ethdev::driver::{Epoch, Transform};
use zeroize::Zeroize;

use super::calls::DevxObject;
use super::device::Devx;
use super::queues::{Cq, Ring};
use super::request::Request;
use crate::hw::edits::Engine;
use crate::hw::options::CqOptions;
use crate::memory::{KeepAlive, RingLayout};
use crate::prm::cmd::*;
use crate::prm::{BSF_DS, DS_SIZE, WQEBB_SIZE};

fn general(command: Command, kind: u32, fields: &[(Field, u32)]) -> Request {
    Request::new(command)
        .with(general_obj_in::OBJ_TYPE, kind)
        .within(general_obj_in::OBJECT, fields)
}

/// A data encryption key.
#[derive(Debug)]
pub struct Dek {
    object: Arc<DevxObject>,
    /// What a BSF names it by.
    pub number: u32,
}

impl Dek {
    pub(in crate::hw) fn new(devx: &Devx, purpose: KeyPurpose, key: &Key) -> Result<Self> {
        let key = key.expose();
        // A short key for GCM ends where a long one does.
        let (start, is_long) = match purpose {
            KeyPurpose::Xts => (0, key.len() == 64),
            _ => (32 - key.len(), key.len() == 32),
        };
        let fields = [
            (dek::KEY_SIZE, is_long.into()),
            (dek::KEY_PURPOSE, purpose as u32),
            (dek::PD, devx.pdn),
        ];
        let mut request = general(Command::CREATE_DEK, obj_type::DEK, &fields);
        let place = dek::KEY.of(general_obj_in::OBJECT).bytes();
        request.bytes[place][start..start + key.len()].copy_from_slice(key);
        let made = devx.create(&request, ());
        request.bytes.zeroize();
        made.map(|(object, number)| Self { object, number })
    }

    pub(crate) fn is_of(&self, qp: &XtsQp) -> bool {
        Arc::ptr_eq(&self.object.context, &qp.object.context)
    }
}

/// An association. It must be dropped after the flows that name it.
#[derive(Debug)]
pub(crate) struct Association {
    object: Arc<DevxObject>,
    pub engine: Engine,
}

fn epoch_fields(epoch: Epoch) -> [(Field, u32); 3] {
    [
        (ipsec_obj::ESN_EN, 1),
        (ipsec_obj::ESN_MSB, epoch.high),
        (ipsec_obj::ESN_OVERLAP, epoch.overlaps.into()),
    ]
}

impl Association {
    pub(in crate::hw) fn new(
        devx: &Devx,
        egress: bool,
        transform: Transform,
        key: &Key,
    ) -> Result<Self> {
        let is_macsec = matches!(transform, Transform::Macsec(_));
        let dek = Dek::new(
            devx,
            if is_macsec {
                KeyPurpose::Macsec
            } else {
                KeyPurpose::Ipsec
            },
            key,
        )?;
        let request = match transform {
            Transform::Esp { salt, epoch, .. } => {
                let mut fields = vec![
                    (ipsec_obj::DEKN, dek.number),
                    (ipsec_obj::SALT, u32::from_be_bytes(salt)),
                ];
                fields.extend(epoch.into_iter().flat_map(epoch_fields));
                general(Command::CREATE_IPSEC_OBJECT, obj_type::IPSEC, &fields)
            }
            Transform::Macsec(config) => {
                let (mode, window) = match config.replay_window {
                    _ if egress => (aso_mode::INC_SN, 0),
                    Some(window) => (aso_mode::REPLAY_PROTECTION, (window / 32).ilog2()),
                    None => (0, 0),
                };
                let fields = [
                    (macsec_obj::CONFIDENTIALITY_EN, config.encrypt.into()),
                    (
                        macsec_obj::ASO_RETURN_REG,
                        (ASO_VERDICT_REGISTER / 2).into(),
                    ),
                    (macsec_obj::DEKN, dek.number),
                    (macsec_obj::SCI_HIGH, (config.sci >> 32) as u32),
                    (macsec_obj::SCI_LOW, config.sci as u32),
                    (macsec_obj::ASO_ACCESS_PD, devx.pdn),
                    (macsec_obj::ASO_VALID, 1),
                    (macsec_obj::MODE, mode),
                    (macsec_obj::WINDOW_SIZE, window),
                    (macsec_obj::MODE_PARAMETER, config.first_packet),
                ];
                general(Command::CREATE_MACSEC_OBJECT, obj_type::MACSEC, &fields)
            }
        };
        let (object, number) = devx.create(&request, dek)?;
        Ok(Self {
            object,
            engine: Engine { is_macsec, number },
        })
    }

    pub fn set_epoch(&self, epoch: Epoch) -> Result<()> {
        let request = general(
            Command::MODIFY_IPSEC_OBJECT,
            obj_type::IPSEC,
            &epoch_fields(epoch),
        )
        .with(general_obj_in::OBJ_ID, self.engine.number)
        .within(
            general_obj_in::OBJECT,
            &[(ipsec_obj::MODIFY_FIELD_SELECT, MODIFY_ESN_OVERLAP_AND_MSB)],
        );
        self.object.modify(&request).map(drop)
    }
}

/// A QP that is connected to itself, with a memory key for each piece of work that it can hold.
#[derive(Debug)]
pub(crate) struct XtsQp {
    object: Arc<DevxObject>,
    /// Of its CQ, and of itself.
    pub layouts: [RingLayout; 2],
    pub mkeys: Vec<u32>,
}

impl XtsQp {
    /// Each key can list so many buffers.
    pub(in crate::hw) fn new(
        devx: &Arc<Devx>,
        keys: u32,
        buffers: u32,
        wqebbs: u32,
        node: Option<u32>,
    ) -> Result<Self> {
        let mut mkey = Request::new(Command::CREATE_MKEY)
            .with(create_mkey_in::UMR_EN, 1)
            .with(create_mkey_in::ACCESS, 0xf)
            .with(create_mkey_in::ACCESS_MODE, ACCESS_MODE_KLM)
            .with(create_mkey_in::QPN, u32::MAX)
            .with(create_mkey_in::BSF_EN, 1)
            .with(create_mkey_in::PD, devx.pdn)
            .with(create_mkey_in::BSF_OCTWORD_SIZE, BSF_DS as u32)
            .with(create_mkey_in::TRANSLATIONS_OCTWORD_SIZE, buffers)
            .with(create_mkey_in::CRYPTO_EN, 1)
            .with(create_mkey_in::TRANSLATIONS_OCTWORD_ACTUAL_SIZE, buffers);
        mkey.bytes
            .resize(mkey.bytes.len() + buffers as usize * DS_SIZE, 0);
        let made = (0..keys).map(|_| {
            devx.create(&mkey, ())
                .map(|(object, index)| (object, index << 8))
        });
        let (key_objects, mkeys): (Vec<_>, _) = made.collect::<Result<_>>()?;

        // A CQE for each piece of work at most, and one for a failure.
        let options = CqOptions {
            entries: keys + 1,
            numa_node: node,
            ..CqOptions::default()
        };
        let cq = Cq::new(devx, &options, None, &Arc::default())?;
        let (ring, uar) = (
            Ring::new(devx, (wqebbs, WQEBB_SIZE as u32), node, &[])?,
            devx.sq_uar(false)?,
        );
        let context = [
            (qpc::PM_STATE, PM_MIGRATED),
            (qpc::PD, devx.pdn),
            (qpc::LOG_SQ_SIZE, wqebbs.ilog2()),
            (qpc::TS_FORMAT, devx.caps.qp_ts_format),
            (qpc::UAR_PAGE, uar.page_id),
            (qpc::LOG_PAGE_SIZE, Ring::log_page_size()),
            (qpc::CQN_SND, cq.layout.number),
            (qpc::DBR_ADDR, ring.record as u32),
            (qpc::RQ_TYPE, ZERO_LEN_RQ),
            (qpc::DBR_UMEM_VALID, 1),
            (qpc::DBR_UMEM_ID, ring.umem.id),
        ];
        let request = Request::new(Command::CREATE_QP)
            .within(qp_in::QPC, &context)
            .with(qp_in::WQ_UMEM_ID, ring.umem.id)
            .with(qp_in::WQ_UMEM_VALID, 1);
        let cq_layout = cq.layout;
        let (object, number) =
            devx.create(&request, (ring.umem.clone(), cq, uar.clone(), key_objects))?;
        Ok(Self {
            object,
            layouts: [cq_layout, ring.send_layout(&uar, number)],
            mkeys,
        })
    }

    fn change(&self, command: Command, fields: &[(Field, u32)]) -> Result<()> {
        let request = Request::about(command, self.layouts[1].number);
        self.object
            .modify(&request.within(qp_in::QPC, fields))
            .map(drop)
    }

    /// From reset to ready, with the settings that DPDK's crypto driver gives.
    pub fn connect(&self) -> Result<()> {
        let (port, own) = (
            (qpc::VHCA_PORT_NUM, 1),
            (qpc::REMOTE_QPN, self.layouts[1].number),
        );
        self.change(
            Command::RST2INIT_QP,
            &[
                port,
                (qpc::RRE, 1),
                (qpc::RWE, 1),
                (qpc::PM_STATE, PM_MIGRATED),
            ],
        )?;
        self.change(
            Command::INIT2RTR_QP,
            &[
                port,
                own,
                (qpc::FORCE_LOOPBACK, 1),
                (qpc::MTU, 1),
                (qpc::LOG_MSG_MAX, 30),
            ],
        )?;
        self.change(
            Command::RTR2RTS_QP,
            &[
                (qpc::ACK_TIMEOUT, 16),
                (qpc::RETRY_COUNT, 7),
                (qpc::RNR_RETRY, 7),
            ],
        )
    }

    /// Once this succeeds the card touches no buffer.
    pub fn reset(&self) -> Result<()> {
        self.change(Command::TO_RST_QP, &[])
    }

    /// Holds buffers or regions until the QP is destroyed.
    pub fn keep_until_destroyed(&self, used: KeepAlive) {
        self.object.keep(used);
    }
}
