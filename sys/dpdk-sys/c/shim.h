/* The headers that are bound, and functions for what is inline or thread-local in them. */
#pragma once

#include <stddef.h>

#include <rte_config.h>

#include <bus_driver.h>
#include <bus_pci_driver.h>
#include <bus_auxiliary_driver.h>
#include <bus_vdev_driver.h>
#include <ethdev_driver.h>
#include <rte_alarm.h>
#include <rte_eal_memconfig.h>
#include <rte_flow_driver.h>
#include <rte_malloc.h>
#include <rte_mbuf_dyn.h>
#include <rte_memzone.h>
#include <rte_version.h>

/* It needs the cryptodev library, and a DPDK may be built without either. */
#ifdef RTE_LIB_SECURITY
#include <cryptodev_pmd.h>
#include <rte_security_driver.h>
#endif

#ifdef RTE_LIBRTE_MEMPOOL_DEBUG
#error "Pollux works on mempool caches directly, so it cannot keep RTE_LIBRTE_MEMPOOL_DEBUG's cookies"
#endif

_Static_assert(RTE_ETH_RSS_L3_SRC_ONLY == UINT64_C(1) << 63, "lib.rs spells this flag out");

/* One end of a modify_field action, whose structure differs between releases. */
struct shim_flow_field {
	enum rte_flow_field_id id;
	uint32_t level, tag, offset;
	/* The bytes of a value, or those that a pointer points to. */
	const uint8_t *value;
};

struct shim_flow_field shim_flow_field(const struct rte_flow_action_modify_field *action, bool source);
void *shim_memzone_address(const struct rte_memzone *zone);
void shim_set_errno(int code);
struct rte_mbuf *shim_pktmbuf_prefree_seg(struct rte_mbuf *segment);
int shim_mempool_get_bulk(struct rte_mempool *pool, void **objects, unsigned int count);
void shim_mempool_put_bulk(struct rte_mempool *pool, void *const *objects, unsigned int count);
uint16_t shim_pktmbuf_data_room_size(struct rte_mempool *pool);
uint16_t shim_pktmbuf_priv_size(struct rte_mempool *pool);
uint32_t shim_pktmbuf_priv_flags(struct rte_mempool *pool);
/* Returns whether the link went up or down. */
bool shim_set_link(struct rte_eth_dev *dev, uint32_t mbps, bool up, bool full_duplex, bool autoneg);
/* The IOVA of DPDK's own memory, or RTE_BAD_IOVA unless devices see these bytes as one piece. */
rte_iova_t shim_contiguous_iova(const void *start, size_t length);
/*
 * Frees the external buffer of as many leading mbufs as have one owner, one segment, one pool and
 * one such buffer, with one atomic step. Returns how many are now as their pool expects free ones.
 */
size_t shim_pktmbuf_detach_run(struct rte_mbuf *const *mbufs, size_t count);
