/* Memory as applications really have it. Every frame must come out whole, and every pool too. */
#include <sys/mman.h>
#include <unistd.h>

#include <rte_malloc.h>

#include "../harness.h"

#define COUNT 100
#define LENGTH 300
#define PAGE 4096

static struct pollux_sim *sim;
static struct rte_device *device;
static uint8_t next_tag;

static struct rte_mempool *make_pool(unsigned cache, uint16_t private_size, const char *handler)
{
	static unsigned made;
	char name[16];

	snprintf(name, sizeof(name), "pool%u", made++);
	struct rte_mempool *pool = rte_pktmbuf_pool_create_by_ops(
		name, 1024, cache, private_size, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY, handler);
	CHECK(pool != NULL);
	return pool;
}

static void *map_pages(size_t size)
{
	void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(start != MAP_FAILED);
	return start;
}

/* In 1024 pieces with holes between them, in memory that DPDK knows nothing else of. */
static struct rte_mempool *make_scattered_pool(void)
{
	const size_t piece = PAGE;
	struct rte_mempool *pool = rte_mempool_create_empty(
		"scattered", 1024, sizeof(struct rte_mbuf) + RTE_MBUF_DEFAULT_BUF_SIZE, 64,
		sizeof(struct rte_pktmbuf_pool_private), SOCKET_ID_ANY, RTE_MEMPOOL_F_NO_IOVA_CONTIG);

	CHECK(pool != NULL);
	rte_pktmbuf_pool_init(pool, NULL);
	while (pool->populated_size < pool->size) {
		char *start = map_pages(piece + PAGE);

		CHECK(munmap(start + piece, PAGE) == 0);
		CHECK(rte_mempool_populate_iova(pool, start, RTE_BAD_IOVA, piece, NULL, NULL) > 0);
	}
	rte_mempool_obj_iter(pool, rte_pktmbuf_init, NULL);
	CHECK(pool->nb_mem_chunks == 1024);
	return pool;
}

static struct rte_mempool *make_pinned_pool(void)
{
	struct rte_pktmbuf_extmem memory = {.buf_len = 1024 * 2176, .elt_size = 2176};

	memory.buf_ptr = map_pages(memory.buf_len);
	memory.buf_iova = (uintptr_t)memory.buf_ptr;
	CHECK(rte_extmem_register(memory.buf_ptr, memory.buf_len, NULL, 0, PAGE) == 0);
	struct rte_mempool *pool =
		rte_pktmbuf_pool_create_extbuf("pinned", 1024, 32, 0, 2176, SOCKET_ID_ANY, &memory, 1);
	CHECK(pool != NULL);
	return pool;
}

static void start(struct rte_mempool *pool, uint64_t tx_offloads)
{
	struct rte_eth_conf conf = {.txmode.offloads = tx_offloads};

	CHECK(rte_eth_dev_configure(0, 1, 1, &conf) == 0);
	CHECK(rte_eth_rx_queue_setup(0, 0, 256, 0, NULL, pool) == 0);
	CHECK(rte_eth_tx_queue_setup(0, 0, 256, 0, NULL) == 0);
	CHECK(rte_eth_dev_start(0) == 0 && rte_eth_promiscuous_enable(0) == 0);
	report_routines(0);
}

/* Sends the packets, compares them with the wire, and has the driver let go of them. */
static void send_all(struct rte_mbuf **packets, uint16_t count)
{
	static uint8_t expected[2 * COUNT][2 * LENGTH], sent[2 * LENGTH];
	uint32_t lengths[2 * COUNT];

	for (uint16_t i = 0; i < count; i++) {
		lengths[i] = packets[i]->pkt_len;
		memmove(expected[i], rte_pktmbuf_read(packets[i], 0, lengths[i], expected[i]), lengths[i]);
	}
	CHECK(rte_eth_tx_burst(0, 0, packets, count) == count);
	CHECK(rte_eth_tx_descriptor_status(0, 0, 0) == RTE_ETH_TX_DESC_FULL);
	/* The first call asks the card to report the last few packets. */
	int freed = 0;
	for (int call = 0; call < 2; call++) {
		CHECK(pollux_sim_settle(sim) == 0);
		freed += rte_eth_tx_done_cleanup(0, 0, 0);
	}
	CHECK(freed >= count);
	CHECK(rte_eth_tx_descriptor_status(0, 0, 0) == RTE_ETH_TX_DESC_DONE);
	for (uint16_t i = 0; i < count; i++) {
		CHECK(pollux_sim_take_sent(sim, 0, sent, sizeof(sent)) == lengths[i]);
		CHECK(memcmp(sent, expected[i], lengths[i]) == 0);
	}
}

static void forward_through(struct rte_mempool *pool, uint64_t tx_offloads)
{
	struct rte_mbuf *packets[COUNT];
	uint8_t frame[LENGTH];

	start(pool, tx_offloads);
	for (int round = 0; round < 15; round++) {
		for (int i = 0; i < COUNT; i++)
			CHECK(pollux_sim_inject(sim, 0, memset(frame, 2 * i, LENGTH), LENGTH) == 0);
		CHECK(pollux_sim_settle(sim) == 0 && rte_eth_rx_burst(0, 0, packets, COUNT) == COUNT);
		for (int i = 0; i < COUNT; i++) {
			rte_mbuf_sanity_check(packets[i], 1);
			CHECK(!memcmp(rte_pktmbuf_mtod(packets[i], void *), memset(frame, 2 * i, LENGTH), LENGTH));
		}
		send_all(packets, COUNT);
	}
	CHECK(rte_eth_dev_stop(0) == 0 && rte_mempool_full(pool));
	rte_mempool_free(pool);
}

static struct rte_mbuf *filled(struct rte_mbuf *mbuf)
{
	CHECK(mbuf != NULL && rte_pktmbuf_append(mbuf, LENGTH) != NULL);
	memset(rte_pktmbuf_mtod(mbuf, void *), next_tag += 2, LENGTH);
	return mbuf;
}

/* Plain mbufs of two pools, shared ones, clones in another pool, and chains of all those. */
static void send_mixed_owners(void)
{
	struct rte_mempool *pools[2] = {make_pool(32, 0, NULL), make_pool(0, 16, NULL)};
	struct rte_mbuf *packets[COUNT], *kept[COUNT];

	for (int odd_one = 0; odd_one < 40; odd_one++) {
		for (int i = 0; i < COUNT; i++) {
			int kind = i == odd_one || i > 60 ? (i + odd_one / 4) % 4 : -1;

			packets[i] = filled(rte_pktmbuf_alloc(pools[kind == 0]));
			kept[i] = kind > 0 ? packets[i] : NULL;
			if (kind == 1)
				rte_mbuf_refcnt_update(packets[i], 1);
			if (kind >= 2)
				packets[i] = rte_pktmbuf_clone(kept[i], pools[i % 2]);
			if (kind == 3)
				CHECK(rte_pktmbuf_chain(packets[i], filled(rte_pktmbuf_alloc(pools[0]))) == 0);
		}
		send_all(packets, COUNT);
		for (int i = 0; i < COUNT; i++)
			CHECK(kept[i] == NULL || rte_mbuf_refcnt_read(kept[i]) == 1);
		rte_pktmbuf_free_bulk(kept, COUNT);
		CHECK(rte_mempool_full(pools[0]) && rte_mempool_full(pools[1]));
	}
	rte_mempool_free(pools[0]);
	rte_mempool_free(pools[1]);
}

static void count_release(void *address, void *count)
{
	(void)address;
	++*(int *)count;
}

static struct rte_mbuf *attached(struct rte_mempool *pool, void *buffer, int *releases)
{
	uint16_t size = PAGE;
	struct rte_mbuf *mbuf = rte_pktmbuf_alloc(pool);
	struct rte_mbuf_ext_shared_info *info =
		rte_pktmbuf_ext_shinfo_init_helper(buffer, &size, count_release, releases);

	rte_pktmbuf_attach_extbuf(mbuf, buffer, RTE_BAD_IOVA, size, info);
	return filled(mbuf);
}

static void send_external(struct rte_mempool *pool, void *buffer)
{
	int releases = 0;

	send_all(&(struct rte_mbuf *){attached(pool, buffer, &releases)}, 1);
	CHECK(releases == 1);
}

static void send_external_memory(struct rte_mempool *pool)
{
	void *heap = rte_malloc(NULL, PAGE, 0), *pages = map_pages(4 * PAGE);
	struct rte_eth_stats stats;
	int releases = 0;

	send_external(pool, heap);
	rte_free(heap);

	/* Memory that nobody has told of costs the packet, and is counted. */
	CHECK(rte_eth_tx_burst(0, 0, &(struct rte_mbuf *){attached(pool, pages, &releases)}, 1) == 1);
	CHECK(releases == 1 && rte_eth_stats_get(0, &stats) == 0 && stats.oerrors == 1);

	/* Other pages come to the same address each time, and need a new key. */
	CHECK(rte_extmem_register(pages, 4 * PAGE, NULL, 0, PAGE) == 0);
	for (int round = 0; round < 3; round++) {
		int64_t objects = pollux_sim_live_objects(sim);

		CHECK(rte_dev_dma_map(device, pages, RTE_BAD_IOVA, 4 * PAGE) == 0);
		send_external(pool, (char *)pages + round * PAGE);
		CHECK(rte_dev_dma_unmap(device, pages, RTE_BAD_IOVA, 4 * PAGE) == 0);
		CHECK(pollux_sim_live_objects(sim) == objects);
		CHECK(mmap(pages, 4 * PAGE, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages);
	}
	CHECK(rte_dev_dma_unmap(device, pages, RTE_BAD_IOVA, 4 * PAGE) == -1 && rte_errno == EINVAL);
}

/* A pool in memory that was mapped in two parts, whose border cuts through a packet. */
static void send_across_two_mappings(void)
{
	const size_t size = 64 * PAGE;
	char *pages = map_pages(size);
	struct rte_mbuf *packets[16];
	struct rte_mempool *pool = rte_mempool_create_empty(
		"straddling", RTE_DIM(packets), sizeof(struct rte_mbuf) + 3 * PAGE, 0,
		sizeof(struct rte_pktmbuf_pool_private), SOCKET_ID_ANY, RTE_MEMPOOL_F_NO_IOVA_CONTIG);

	CHECK(pool != NULL);
	rte_pktmbuf_pool_init(pool, NULL);
	CHECK(rte_mempool_populate_iova(pool, pages, RTE_BAD_IOVA, size, NULL, NULL) > 0);
	rte_mempool_obj_iter(pool, rte_pktmbuf_init, NULL);
	CHECK(rte_pktmbuf_alloc_bulk(pool, packets, RTE_DIM(packets)) == 0);

	struct rte_mbuf *cut = packets[7];
	char *border = RTE_PTR_ALIGN_CEIL((char *)cut->buf_addr + LENGTH, PAGE);
	cut->data_off = border - LENGTH / 2 - (char *)cut->buf_addr;
	CHECK((char *)packets[0] < border);
	CHECK(rte_extmem_register(pages, size, NULL, 0, PAGE) == 0);
	CHECK(rte_dev_dma_map(device, pages, RTE_BAD_IOVA, border - pages) == 0);
	CHECK(rte_dev_dma_map(device, border, RTE_BAD_IOVA, pages + size - border) == 0);
	for (size_t i = 0; i < RTE_DIM(packets); i++)
		filled(packets[i]);
	send_all(packets, RTE_DIM(packets));
	CHECK(rte_mempool_full(pool));
	rte_mempool_free(pool);
	CHECK(rte_dev_dma_unmap(device, pages, RTE_BAD_IOVA, size) == 0);
}

int main(int argc, char **argv)
{
	struct rte_eth_dev_info info;

	sim = begin(argc, argv);
	CHECK(rte_eth_dev_info_get(0, &info) == 0 && strcmp(info.driver_name, "net_pollux") == 0);
	device = info.device;

	forward_through(make_pool(250, 0, NULL), RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE);
	forward_through(make_pool(0, 0, NULL), 0);
	forward_through(make_pool(4, 104, "stack"), 0);
	forward_through(make_scattered_pool(), 0);
	forward_through(make_pinned_pool(), 0);

	struct rte_mempool *pool = make_pool(64, 0, NULL);
	start(pool, RTE_ETH_TX_OFFLOAD_MULTI_SEGS);
	send_mixed_owners();
	send_mixed_owners();
	send_external_memory(pool);
	send_across_two_mappings();
	CHECK(rte_eth_dev_stop(0) == 0 && rte_eth_dev_close(0) == 0 && rte_mempool_full(pool));
	return end(sim);
}
