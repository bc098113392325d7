#include "shim.h"

struct shim_flow_field shim_flow_field(const struct rte_flow_action_modify_field *action, bool source)
{
	const __typeof__(action->src) *end = source ? &action->src : &action->dst;
	struct shim_flow_field field = {
		.id = end->field,
		.level = end->level,
		.tag = end->level,
		.offset = end->offset,
		.value = end->field == RTE_FLOW_FIELD_POINTER ? end->pvalue : end->value,
	};

#if RTE_VERSION >= RTE_VERSION_NUM(23, 7, 0, 0)
	if (end->tag_index != 0)
		field.tag = end->tag_index;
#endif
	return field;
}

void *shim_memzone_address(const struct rte_memzone *zone)
{
	return zone->addr;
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

rte_iova_t shim_contiguous_iova(const void *start, size_t length)
{
	rte_iova_t first = RTE_BAD_IOVA;

	for (size_t done = 0; done < length;) {
		const char *at = (const char *)start + done;
		const struct rte_memseg *page = rte_mem_virt2memseg(at, NULL);

		if (page == NULL || page->iova == RTE_BAD_IOVA)
			return RTE_BAD_IOVA;
		size_t offset = RTE_PTR_DIFF(at, page->addr);

		if (done == 0)
			first = page->iova + offset;
		if (page->iova + offset != first + done)
			return RTE_BAD_IOVA;
		done += page->len - offset;
	}
	return first;
}

size_t shim_pktmbuf_detach_run(struct rte_mbuf *const *mbufs, size_t count)
{
	struct rte_mempool *pool = mbufs[0]->pool;
	struct rte_mbuf_ext_shared_info *shared = mbufs[0]->shinfo;
	const uint16_t room = rte_pktmbuf_data_room_size(pool), private = rte_pktmbuf_priv_size(pool);
	const size_t header = sizeof(struct rte_mbuf) + private;
	void *external = mbufs[0]->buf_addr;
	size_t done = 0;

	if (rte_pktmbuf_priv_flags(pool) & RTE_PKTMBUF_POOL_F_PINNED_EXT_BUF)
		return 0;
	for (count = RTE_MIN(count, (size_t)INT16_MAX); done < count; done++) {
		struct rte_mbuf *mbuf = mbufs[done];

		if (!RTE_MBUF_HAS_EXTBUF(mbuf) || mbuf->shinfo != shared || mbuf->pool != pool ||
		    rte_mbuf_refcnt_read(mbuf) != 1 || mbuf->nb_segs != 1 || mbuf->next != NULL)
			break;
		mbuf->buf_addr = RTE_PTR_ADD(mbuf, header);
		rte_mbuf_iova_set(mbuf, rte_mempool_virt2iova(mbuf) + header);
		mbuf->buf_len = room;
		mbuf->priv_size = private;
		rte_pktmbuf_reset_headroom(mbuf);
		mbuf->data_len = 0;
		mbuf->ol_flags = 0;
	}
	if (done > 0 && rte_mbuf_ext_refcnt_update(shared, -(int16_t)done) == 0)
		shared->free_cb(external, shared->fcb_opaque);
	return done;
}
