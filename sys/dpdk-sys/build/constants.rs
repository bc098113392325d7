//! DPDK writes its flags with function-like macros, which bindgen skips. This has the C compiler
//! evaluate them, and gives each family the type of the field that holds it.

use std::collections::BTreeSet;

/// Marks a generated constant; the bindings drop it again.
pub const MARK: &str = "EVALUATED_";

/// The first prefix that fits a macro gives its type.
const FAMILIES: &[(&str, &str)] = &[
    ("RTE_MBUF_F_", "uint64_t"),
    ("RTE_PTYPE_", "uint32_t"),
    ("RTE_PKTMBUF_HEADROOM", "uint16_t"),
    ("RTE_PKTMBUF_POOL_F_", "uint32_t"),
    ("RTE_MEMPOOL_CACHE_MAX_SIZE", "uint32_t"),
    ("RTE_MEMPOOL_F_", "uint32_t"),
    ("RTE_MAX_LCORE", "uint32_t"),
    ("RTE_MAX_ETHPORTS", "uint16_t"),
    ("RTE_MEMSEG_FLAG_", "uint32_t"),
    ("RTE_MAX_QUEUES_PER_PORT", "uint16_t"),
    ("RTE_MAX_RXTX_INTR_VEC_ID", "uint32_t"),
    ("RTE_INTR_INSTANCE_F_", "uint32_t"),
    ("RTE_INTR_VEC_", "uint32_t"),
    ("RTE_ETHDEV_QUEUE_STAT_CNTRS", "uint32_t"),
    ("RTE_ETH_RX_OFFLOAD_", "uint64_t"),
    ("RTE_ETH_TX_OFFLOAD_", "uint64_t"),
    ("RTE_ETH_RX_METADATA_", "uint64_t"),
    ("RTE_ETH_RX_DESC_", "int"),
    ("RTE_ETH_TX_DESC_", "int"),
    ("RTE_ETH_RSS_", "uint64_t"),
    ("RTE_ETH_RETA_GROUP_SIZE", "uint16_t"),
    ("RTE_ETH_MQ_RX_", "uint32_t"),
    ("RTE_ETH_LINK_SPEED_", "uint32_t"),
    ("RTE_ETH_SPEED_NUM_", "uint32_t"),
    ("RTE_ETH_VLAN_", "int"),
    ("RTE_ETH_QUEUE_STATE_", "uint8_t"),
    ("RTE_ETH_BURST_FLAG_", "uint64_t"),
    ("RTE_ETH_DEV_CAPA_", "uint64_t"),
    ("RTE_ETH_DEV_REPRESENTOR", "uint32_t"),
    ("RTE_ETH_DEV_INTR_", "uint32_t"),
    ("RTE_ETH_DEV_AUTOFILL_", "uint32_t"),
    ("RTE_CRYPTODEV_FF_", "uint64_t"),
    ("RTE_CRYPTO_CIPHER_DATA_UNIT_LEN_", "uint32_t"),
    ("RTE_SEC_CTX_F_", "uint32_t"),
    ("RTE_SECURITY_TX_OLOAD_", "uint32_t"),
    ("RTE_SECURITY_MACSEC_VALIDATE_", "uint32_t"),
    ("RTE_PCI_DRV_", "uint32_t"),
    ("RTE_PCI_ANY_ID", "uint16_t"),
    ("RTE_CLASS_ANY_ID", "uint32_t"),
    ("RTE_LOG_EMERG", "uint32_t"),
    ("RTE_LOG_ERR", "uint32_t"),
    ("RTE_LOG_WARNING", "uint32_t"),
    ("RTE_LOG_NOTICE", "uint32_t"),
    ("RTE_LOG_INFO", "uint32_t"),
    ("RTE_LOG_DEBUG", "uint32_t"),
    ("RTE_VER_YEAR", "uint32_t"),
    ("RTE_VER_MONTH", "uint32_t"),
];

const MBUF_FIELDS: &str = "buf_addr buf_iova data_off refcnt nb_segs port ol_flags packet_type \
    pkt_len data_len vlan_tci hash vlan_tci_outer buf_len pool next tx_offload shinfo priv_size \
    timesync dynfield1";

/// C definitions for the wanted macros in `defines`, which is the output of `cc -dM -E`, and for
/// the layout of an mbuf.
pub fn definitions(defines: &str) -> String {
    let names = defines.lines().filter_map(|line| line.split(' ').nth(1));
    let names: BTreeSet<_> = names.filter(|name| !name.contains('(')).collect();
    let macros = names.into_iter().filter_map(|name| {
        let mut families = FAMILIES.iter();
        let (_, kind) = families.find(|(prefix, _)| name.starts_with(prefix))?;
        Some(format!("static const {kind} {MARK}{name} = {name};\n"))
    });
    let offsets = MBUF_FIELDS.split_whitespace().map(|field| {
        format!("static const size_t {MARK}mbuf_{field} = offsetof(struct rte_mbuf, {field});\n")
    });
    let size = format!("static const size_t {MARK}mbuf_size = sizeof(struct rte_mbuf);\n");
    macros.chain(offsets).chain([size]).collect()
}
