//! What the firmware says of the card, beyond what verbs passes on.

use pollux_ethdev::Result;

use super::calls;
use super::request::Request;
use crate::caps::{Engines, FlowCaps, TableCaps};
use crate::hw::context::Context;
use crate::prm::cmd::*;
use crate::prm::{DS_SIZE, MiniFormat};

/// The capabilities that decide what commands and WQEs hold.
#[derive(Debug, Clone)]
pub(in crate::hw) struct HcaCaps {
    /// The bytes that each WQE must hold, unless the vport decides that and cannot be asked.
    pub min_inline: Option<u32>,
    /// The card can insert a VLAN tag, and needs no header inline.
    pub vlan_insert: bool,
    /// Log2 of the smallest buffer of a striding RQ, if the card tells.
    pub log_min_stride_wqe: Option<u32>,
    /// A DevX SQ can have a rate limit.
    pub paces_devx_sqs: bool,
    /// The formats of mini CQE that only a DevX CQ can have.
    pub mini_formats: Vec<MiniFormat>,
    /// It can have the enhanced layout.
    pub enhanced_compression: bool,
    /// The vport's inline mode, if that counts.
    pub(super) sq_inline_mode: u32,
    pub(super) multi_packet: bool,
    pub(super) software_parser: bool,
    /// Queues stamp in real time. Linux has them do so wherever they can.
    pub real_time: bool,
    pub wait_on_time: bool,
    pub shared_rings: bool,
    /// The buffers in a receive WQE. Verbs tells the fewer that a send WQE has.
    pub max_segments: u32,
    /// All that a clock queue needs.
    pub clock_queue: bool,
    /// The timeouts of LRO on offer, in microseconds, if there is LRO. The first is used.
    pub lro_timeouts: Vec<u32>,
    pub(super) lro_counts_from_l2: bool,
    pub log_max_hairpin_bytes: u32,
    pub(super) vhca_id: u32,
    /// The bytes in each of a register's two BlueFlame buffers.
    pub(super) blue_flame: u16,
    pub(super) max_rqt_size: u32,
    pub flows: FlowCaps,
    pub engines: Engines,
    /// What a QP's timestamps must be, though nothing reads them.
    pub(super) qp_ts_format: u32,
}

/// What a query has answered. With no answer every field is zero.
struct Answer(Option<Vec<u8>>);

impl Answer {
    fn get(&self, field: Field) -> u32 {
        self.get64(field) as u32
    }

    fn get64(&self, field: Field) -> u64 {
        (self.0.as_deref()).map_or(0, |output| field.of(query_out::ANSWER).get(output))
    }

    fn has(&self, field: Field) -> bool {
        self.get(field) != 0
    }
}

/// A context without DevX may still ask some things, on a device that has it.
fn ask(context: &Context, request: &Request) -> Result<Answer> {
    const NOT_ALLOWED: [i32; 4] = [
        libc::EINVAL,
        libc::ENOTTY,
        libc::EOPNOTSUPP,
        libc::EPROTONOSUPPORT,
    ];
    match calls::query(context, request) {
        Err(error) if !context.has_devx() && NOT_ALLOWED.contains(&error.errno()) => {
            Ok(Answer(None))
        }
        outcome => Ok(Answer(Some(outcome?))),
    }
}

fn table_caps(answer: &Answer, direction: Field) -> TableCaps {
    use flow_table_prop::*;
    let get = |field: Field| answer.get(field.of(direction));
    let has = |field| get(field) != 0;
    TableCaps {
        max_level: get(MAX_FT_LEVEL) * get(FLOW_MODIFY_EN) * get(FLOW_TABLE_MODIFY),
        log_max_size: get(LOG_MAX_FT_SIZE),
        ignores_levels: has(IGNORE_FLOW_LEVEL),
        rewrites: get(MAX_MODIFY_HEADER_ACTIONS),
        registers: get(METADATA_REG_C),
        pops: get(POP_VLAN) * (1 + get(POP_VLAN_2)),
        pushes: get(PUSH_VLAN) * (1 + get(PUSH_VLAN_2)),
        reformats_with_tags: has(REFORMAT_AND_VLAN_ACTION),
        decap: has(DECAP),
        decap_ip: has(REFORMAT_L3_TUNNEL_TO_L2),
        encap_bytes: get(REFORMAT) * answer.get(flow_table_cap::MAX_ENCAP_HEADER_SIZE),
        encap_ip: has(REFORMAT_L2_TO_L3_TUNNEL),
        lacks_ip_version: [OUTER_IP_VERSION, INNER_IP_VERSION].map(|field| !has(field)),
        matches_spi: has(OUTER_ESP_SPI),
    }
}

/// `page` asks for more capabilities, if its condition holds.
fn engines(
    [general, ethernet, tables]: [&Answer; 3],
    page: impl Fn(bool, u32) -> Result<Answer>,
) -> Result<Engines> {
    use flow_table_prop::*;
    let has_object = |kind| general.get64(hca_cap::GENERAL_OBJ_TYPES) >> kind & 1 == 1;
    let has_keys = has_object(obj_type::DEK) && general.has(hca_cap::LOG_MAX_DEK);
    let each_way = |rx: Field, tx: Field| {
        tables.has(rx.of(flow_table_cap::NIC_RECEIVE))
            && tables.has(tx.of(flow_table_cap::NIC_TRANSMIT))
    };
    let has_ipsec = has_keys && has_object(obj_type::IPSEC) && general.has(hca_cap::IPSEC_OFFLOAD);
    let ipsec = page(has_ipsec, cap_type::IPSEC)?;
    let macsec = page(has_keys && has_object(obj_type::MACSEC), cap_type::MACSEC)?;
    let crypto = page(has_keys && general.has(hca_cap::CRYPTO), cap_type::CRYPTO)?;
    let big_endian_tweak = general.has(hca_cap::AES_XTS_MULTI_BLOCK_BE_TWEAK);
    let has_xts = general.has(hca_cap::AES_XTS)
        || general.has(hca_cap::AES_XTS_SINGLE_BLOCK_LE_TWEAK)
        || big_endian_tweak;
    Ok(Engines {
        ipsec: [
            gcm_cap::IPSEC_CRYPTO_OFFLOAD,
            gcm_cap::IPSEC_ESN,
            gcm_cap::AES_GCM,
        ]
        .map(|it| ipsec.get(it))
            == [1, 1, 0xf]
            && ethernet.has(ethernet_cap::INSERT_TRAILER)
            && each_way(IPSEC_DECRYPT, IPSEC_ENCRYPT),
        macsec: macsec.get(gcm_cap::AES_GCM) == 0xf
            && each_way(MACSEC_DECRYPT, MACSEC_ENCRYPT)
            && each_way(REFORMAT_REMOVE_MACSEC, REFORMAT_ADD_MACSEC),
        xts: has_xts && crypto.0.is_some() && !crypto.has(crypto_cap::XTS_KEYS_ARE_WRAPPED),
        big_endian_tweak,
    })
}

impl HcaCaps {
    pub(super) fn ts_format(&self) -> u32 {
        if self.real_time {
            ts_format::REAL_TIME
        } else {
            ts_format::FREE_RUNNING
        }
    }

    /// Asks the card, if it can be asked.
    pub fn query(context: &Context) -> Result<Option<Self>> {
        let in_force = |kind: u32| {
            let request = Request::new(Command::QUERY_HCA_CAP);
            ask(context, &request.with(input::OP_MOD, kind << 1 | 1))
        };
        let general = in_force(cap_type::GENERAL)?;
        if general.0.is_none() {
            return Ok(None);
        }
        let page = |exists, kind| match exists {
            true => in_force(kind),
            false => Ok(Answer(None)),
        };
        let offered = |bit, kind| page(general.has(bit), kind);
        let second = offered(hca_cap::HCA_CAP_2, cap_type::GENERAL_2)?;
        let ethernet = offered(hca_cap::ETH_NET_OFFLOADS, cap_type::ETHERNET_OFFLOADS)?;
        let tables = offered(hca_cap::NIC_FLOW_TABLE, cap_type::FLOW_TABLE)?;
        let qos = offered(hca_cap::QOS, cap_type::QOS)?;
        let engines = engines([&general, &ethernet, &tables], page)?;
        let roce = page(engines.xts && general.has(hca_cap::ROCE), cap_type::ROCE)?;

        let inline_mode = ethernet.get(ethernet_cap::WQE_INLINE_MODE);
        let (min_inline, sq_inline_mode) = match inline_mode {
            wqe_inline_mode::NOT_REQUIRED => (Some(0), 0),
            wqe_inline_mode::VPORT_CONTEXT => {
                let vport = ask(context, &Request::new(Command::QUERY_NIC_VPORT_CONTEXT))?;
                let mode = vport.get(nic_vport_context::MIN_WQE_INLINE_MODE);
                (vport.0.map(|_| INLINE_BYTES[mode as usize]), mode)
            }
            _ => (Some(INLINE_BYTES[1]), 0),
        };
        let has_all = |fields: &[Field]| fields.iter().all(|&it| general.has(it));
        let for_clock = [
            hca_cap::CD,
            hca_cap::WQE_INDEX_IGNORE_CAP,
            hca_cap::NON_WIRE_SQ,
            hca_cap::LOG_MAX_STATIC_SQ_WQ,
        ];
        let periods = [
            ethernet_cap::LRO_PERIOD_0,
            ethernet_cap::LRO_PERIOD_1,
            ethernet_cap::LRO_PERIOD_2,
            ethernet_cap::LRO_PERIOD_3,
        ];
        let periods = periods
            .into_iter()
            .filter(|_| ethernet.has(ethernet_cap::LRO_CAP));
        let register = general.get(hca_cap::BF) << general.get(hca_cap::LOG_BF_REG_SIZE);
        let directions = [flow_table_cap::NIC_RECEIVE, flow_table_cap::NIC_TRANSMIT];
        let formats = [
            (hca_cap::MINI_CQE_RESP_FLOW_TAG, MiniFormat::FlowTag),
            (hca_cap::MINI_CQE_RESP_L3_L4_TAG, MiniFormat::Headers),
        ];
        let formats = formats.into_iter().filter(|it| general.has(it.0));
        Ok(Some(Self {
            min_inline,
            engines,
            qp_ts_format: roce.has(roce_cap::QP_TS_FORMAT).into(),
            vlan_insert: inline_mode == wqe_inline_mode::NOT_REQUIRED
                && ethernet.has(ethernet_cap::WQE_VLAN_INSERT),
            log_min_stride_wqe: Some(second.get(hca_cap_2::LOG_MIN_STRIDE_WQE_SZ))
                .filter(|&log| log > 0),
            paces_devx_sqs: qos.has(qos_cap::PACKET_PACING_UID),
            mini_formats: formats.map(|it| it.1).collect(),
            enhanced_compression: general.has(hca_cap::ENHANCED_CQE_COMPRESSION),
            sq_inline_mode,
            multi_packet: ethernet.has(ethernet_cap::MULTI_PKT_SEND_WQE),
            software_parser: ethernet.has(ethernet_cap::SWP),
            real_time: has_all(&[hca_cap::RQ_TS_FORMAT, hca_cap::SQ_TS_FORMAT]),
            max_segments: general.get(hca_cap::MAX_WQE_SZ_RQ) / DS_SIZE as u32,
            shared_rings: general.has(hca_cap::MEM_RQ_RMP),
            wait_on_time: general.has(hca_cap::WAIT_ON_TIME),
            clock_queue: has_all(&for_clock) && qos.has(qos_cap::WQE_RATE_PP),
            lro_timeouts: periods.map(|it| ethernet.get(it)).collect(),
            lro_counts_from_l2: ethernet.has(ethernet_cap::LRO_COUNTS_FROM_L2),
            log_max_hairpin_bytes: general.get(hca_cap::HAIRPIN)
                * general.get(hca_cap::LOG_MAX_HAIRPIN_WQ_DATA_SZ),
            vhca_id: general.get(hca_cap::VHCA_ID),
            blue_flame: (register / 2) as u16,
            max_rqt_size: 1 << general.get(hca_cap::LOG_MAX_RQT_SIZE),
            flows: FlowCaps {
                in_switch: false,
                devx: true,
                flex_protocols: general.get(hca_cap::FLEX_PARSER_PROTOCOLS),
                tables: directions.map(|direction| table_caps(&tables, direction)),
            },
        }))
    }
}
