#include "shim.h"

unsigned int shim_lcore_id(void)
{
	return rte_lcore_id();
}

void shim_set_errno(int code)
{
	rte_errno = code;
}

struct rte_mbuf *shim_pktmbuf_prefree_seg(struct rte_mbuf *segment)
{
	return rte_pktmbuf_prefree_seg(segment);
}

int shim_mempool_get_bulk(struct rte_mempool *pool, void **objects, unsigned int count)
{
	return rte_mempool_get_bulk(pool, objects, count);
}

void shim_mempool_put_bulk(struct rte_mempool *pool, void *const *objects, unsigned int count)
{
	rte_mempool_put_bulk(pool, objects, count);
}

uint16_t shim_pktmbuf_data_room_size(struct rte_mempool *pool)
{
	return rte_pktmbuf_data_room_size(pool);
}

uint16_t shim_pktmbuf_priv_size(struct rte_mempool *pool)
{
	return rte_pktmbuf_priv_size(pool);
}

uint32_t shim_pktmbuf_priv_flags(struct rte_mempool *pool)
{
	return rte_pktmbuf_priv_flags(pool);
}

bool shim_set_link(struct rte_eth_dev *dev, uint32_t mbps, bool up, bool full_duplex, bool autoneg)
{
	struct rte_eth_link link;

	memset(&link, 0, sizeof(link));
	link.link_speed = mbps;
	link.link_status = up;
	link.link_duplex = full_duplex;
	link.link_autoneg = autoneg;
	return rte_eth_linkstatus_set(dev, &link) == 0;
}
