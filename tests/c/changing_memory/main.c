/*
 * Memory that goes while the port runs. The card reads the pages that were there when a key was
 * made, and they stay pinned for as long as the key lives. CASE names what to try.
 */
#include <sys/mman.h>

#include <rte_malloc.h>

#include "../harness.h"

#define LENGTH 300
#define PAGE 4096
#define SIZE (64 * PAGE)

static struct pollux_sim *sim;
static struct rte_mempool *pool;
static rte_mem_event_callback_t on_memory;

static bool trying(const char *name)
{
	return strcmp(getenv("CASE"), name) == 0;
}

/* Without huge pages DPDK refuses these callbacks. For "pages", this program stands in for it. */
int rte_mem_event_callback_register(const char *name, rte_mem_event_callback_t callback, void *arg)
{
	(void)arg;
	if (!trying("pages") || strcmp(name, "net_pollux") != 0) {
		rte_errno = ENOTSUP;
		return -1;
	}
	on_memory = callback;
	return 0;
}

static char *new_pages(void *at)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0);
	void *start = mmap(at, SIZE, PROT_READ | PROT_WRITE, flags, -1, 0);

	CHECK(start != MAP_FAILED);
	return start;
}

static void keep(void *address, void *unused)
{
	(void)address, (void)unused;
}

static void post(char *data)
{
	static struct rte_mbuf_ext_shared_info shared = {.free_cb = keep, .refcnt = 1};
	struct rte_mbuf *mbuf = rte_pktmbuf_alloc(pool);

	CHECK(mbuf != NULL);
	rte_mbuf_ext_refcnt_update(&shared, 1);
	rte_pktmbuf_attach_extbuf(mbuf, memset(data, 0x42, LENGTH), RTE_BAD_IOVA, LENGTH, &shared);
	CHECK(rte_pktmbuf_append(mbuf, LENGTH) != NULL && rte_eth_tx_burst(0, 0, &mbuf, 1) == 1);
}

/* Returns whether the card sent a frame. */
static bool complete(void)
{
	char frame[LENGTH];

	for (int call = 0; call < 2; call++)
		CHECK(pollux_sim_settle(sim) == 0 && rte_eth_tx_done_cleanup(0, 0, 0) >= 0);
	return pollux_sim_take_sent(sim, 0, frame, sizeof(frame)) == LENGTH;
}

/* Sends from `data`, and returns whether that made a key. */
static bool send_from(char *data)
{
	CHECK(pollux_sim_record(sim) == 0);
	post(data);
	CHECK(complete());
	return strstr(pollux_sim_recording(sim), "create_mr") != NULL;
}

static void register_anew(void)
{
	int64_t objects = pollux_sim_live_objects(sim);
	char *pages = NULL;

	for (int round = 0; round < 3; round++) {
		pages = new_pages(pages);
		CHECK(rte_extmem_register(pages, SIZE, NULL, 0, PAGE) == 0);
		CHECK(send_from(pages) && !send_from(pages) && !send_from(pages + SIZE - LENGTH));
		CHECK(pollux_sim_live_objects(sim) == objects + 1);
		CHECK(rte_extmem_unregister(pages, SIZE) == 0);
	}
	post(new_pages(pages));
	CHECK(!complete() && pollux_sim_live_objects(sim) == objects);
}

static void add_heap_anew(void)
{
	int64_t objects = pollux_sim_live_objects(sim);
	char *pages = NULL;

	CHECK(rte_malloc_heap_create("passing") == 0);
	for (int round = 0; round < 3; round++) {
		pages = new_pages(pages);
		CHECK(rte_malloc_heap_memory_add("passing", pages, SIZE, NULL, 0, PAGE) == 0);
		char *buffer = rte_malloc_socket(NULL, PAGE, 0, rte_malloc_heap_get_socket("passing"));
		CHECK(send_from(buffer) && !send_from(buffer));
		CHECK(pollux_sim_live_objects(sim) == objects + 1);
		rte_free(buffer);
		if (on_memory)
			on_memory(RTE_MEM_EVENT_FREE, pages, SIZE, NULL);
		CHECK(rte_malloc_heap_memory_remove("passing", pages, SIZE) == 0);
		CHECK(pollux_sim_live_objects(sim) == objects + !on_memory);
	}
}

static void free_pages(void)
{
	int64_t objects = pollux_sim_live_objects(sim);
	char *pages = rte_malloc(NULL, SIZE, PAGE);

	/* One buffer lies across the first two pages, and one in each. */
	CHECK(pages != NULL && send_from(pages + PAGE - 100));
	send_from(pages);
	post(pages + PAGE);
	on_memory(RTE_MEM_EVENT_FREE, pages, PAGE, NULL);
	/* The second page's buffer was in flight meanwhile. */
	CHECK(complete() && pollux_sim_live_objects(sim) == objects + 1);
	on_memory(RTE_MEM_EVENT_FREE, pages + PAGE, PAGE, NULL);
	CHECK(pollux_sim_live_objects(sim) == objects);

	for (int round = 0; round < 2; round++)
		for (int page = 0; page < SIZE / PAGE; page++)
			CHECK(send_from(pages + page * PAGE) == (round == 0));
	on_memory(RTE_MEM_EVENT_FREE, pages, SIZE, NULL);
	CHECK(pollux_sim_live_objects(sim) == objects);
}

/* Its buffers go with the pool, so one key serves however many pages they cover. */
static void use_a_pinned_pool(void)
{
	int64_t objects = pollux_sim_live_objects(sim);
	struct rte_pktmbuf_extmem memory = {
		.buf_ptr = rte_malloc(NULL, SIZE, PAGE), .buf_len = SIZE, .elt_size = PAGE};
	struct rte_mempool *pinned =
		rte_pktmbuf_pool_create_extbuf("pinned", SIZE / PAGE, 0, 0, PAGE, SOCKET_ID_ANY, &memory, 1);
	struct rte_mbuf *mbufs[SIZE / PAGE];

	CHECK(pinned != NULL && rte_pktmbuf_alloc_bulk(pinned, mbufs, RTE_DIM(mbufs)) == 0);
	for (size_t i = 0; i < RTE_DIM(mbufs); i++) {
		CHECK(rte_pktmbuf_append(mbufs[i], LENGTH) != NULL);
		CHECK(rte_eth_tx_burst(0, 0, &mbufs[i], 1) == 1 && complete());
	}
	CHECK(pollux_sim_live_objects(sim) == objects + 1);
	rte_mempool_free(pinned);
	CHECK(pollux_sim_live_objects(sim) == objects);
}

int main(int argc, char **argv)
{
	sim = begin(argc, argv);
	pool = rte_pktmbuf_pool_create("pool", 1024, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
	CHECK(pool != NULL && rte_eth_dev_configure(0, 1, 1, &(struct rte_eth_conf){0}) == 0);
	CHECK(rte_eth_rx_queue_setup(0, 0, 256, 0, NULL, pool) == 0);
	CHECK(rte_eth_tx_queue_setup(0, 0, 256, 0, NULL) == 0 && rte_eth_dev_start(0) == 0);
	if (trying("external")) {
		register_anew();
	} else if (trying("heap")) {
		add_heap_anew();
	} else {
		free_pages();
		use_a_pinned_pool();
		add_heap_anew();
	}
	CHECK(rte_eth_dev_stop(0) == 0 && rte_eth_dev_close(0) == 0 && rte_mempool_full(pool));
	return end(sim);
}
