/* Long frames stay in a striding queue's buffers, whatever the application does with them. */
#include <rte_malloc.h>

#include "../harness.h"

#define BURST 32
#define RING 256
#define MBUFS 4095

static struct pollux_sim *sim;
static struct rte_mempool *pool;
static struct rte_mbuf *held[MBUFS];
static unsigned int count;
static uint16_t (*length_of)(unsigned int);

static uint16_t always_long(unsigned int number)
{
	(void)number;
	return 1514;
}

/* Every length, so that some frames end in what would be the next one's headroom. */
static uint16_t any_length(unsigned int number)
{
	return 60 + number * 89 % 1455;
}

static const uint8_t *frame(unsigned int number)
{
	static uint8_t bytes[1514];

	for (unsigned int i = 0; i < sizeof(bytes); i++)
		bytes[i] = number + i * (number >> 8 | 1);
	memset(bytes, 0xff, 6);
	bytes[12] = 0x88, bytes[13] = 0xb5;
	return bytes;
}

static void start(void)
{
	struct rte_eth_conf conf = {.txmode.offloads = RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE};

	CHECK(rte_eth_dev_configure(0, 1, 1, &conf) == 0);
	CHECK(rte_eth_rx_queue_setup(0, 0, RING, 0, NULL, pool) == 0);
	CHECK(rte_eth_tx_queue_setup(0, 0, RING, 0, NULL) == 0 && rte_eth_dev_start(0) == 0);
	report_routines(0);
}

/* Adds the next frames to those held, and says how many of them are attached. None may be lost. */
static unsigned int receive(unsigned int frames)
{
	unsigned int attached = 0;

	for (unsigned int end = count + frames; count < end;) {
		unsigned int burst = RTE_MIN(end - count, 1 + count % BURST), last = count + burst;

		for (unsigned int i = count; i < last; i++)
			CHECK(pollux_sim_inject(sim, 0, frame(i), length_of(i)) == 0);
		CHECK(pollux_sim_settle(sim) == 0);
		for (int call = 0; call < 4; call++)
			count += rte_eth_rx_burst(0, 0, held + count, BURST);
		CHECK(count == last);
		for (unsigned int i = last - burst; i < last; i++)
			attached += RTE_MBUF_HAS_EXTBUF(held[i]) != 0;
	}
	return attached;
}

static void check_held(void)
{
	for (unsigned int i = 0; i < count; i++) {
		void *data = rte_pktmbuf_mtod(held[i], void *);

		CHECK(held[i]->pkt_len == length_of(i) && held[i]->data_len == length_of(i));
		CHECK(memcmp(data, frame(i), length_of(i)) == 0);
	}
}

static void free_held(void)
{
	rte_pktmbuf_free_bulk(held, count);
	count = 0;
}

static size_t heap_in_use(void)
{
	struct rte_malloc_socket_stats stats;

	CHECK(rte_malloc_get_socket_stats(0, &stats) == 0);
	return stats.heap_allocsz_bytes;
}

/* There are two rings' worth of spares. After that frames are copied, until packets are freed. */
static void hold_everything(void)
{
	length_of = always_long;
	start();
	for (int round = 0; round < 3; round++) {
		CHECK(receive(12 * RING) == 2 * RING);
		check_held();
		free_held();
	}
}

static void write_all_round(void)
{
	length_of = any_length;
	start();
	CHECK(receive(RING) > RING / 8);
	for (unsigned int i = 0; i < count; i++) {
		uint8_t *data = rte_pktmbuf_mtod(held[i], uint8_t *);

		CHECK(length_of(i) > 128 || RTE_MBUF_DIRECT(held[i]));
		CHECK(rte_pktmbuf_headroom(held[i]) == RTE_PKTMBUF_HEADROOM);
		CHECK(held[i]->buf_len >= RTE_PKTMBUF_HEADROOM + length_of(i));
		CHECK(rte_mbuf_data_iova(held[i]) == (uintptr_t)data);
		memset(held[i]->buf_addr, 0xee, RTE_PKTMBUF_HEADROOM);
		memset(data + length_of(i), 0xee, rte_pktmbuf_tailroom(held[i]));
	}
	check_held();
	free_held();
}

/* With fast free, and with clones. Each round needs the last one's buffers back. */
static void forward(void)
{
	uint8_t sent[2048];

	start();
	for (unsigned int round = 0; round < 40; round++) {
		length_of = round % 2 ? any_length : always_long;
		CHECK(receive(100) >= (round % 2 ? 80 : 100));
		struct rte_mbuf *clone = rte_pktmbuf_clone(held[2 + round], pool);

		CHECK(clone != NULL && RTE_MBUF_HAS_EXTBUF(clone) == RTE_MBUF_HAS_EXTBUF(held[2 + round]));
		if (!RTE_MBUF_HAS_EXTBUF(clone))
			rte_pktmbuf_free(clone), clone = NULL;
		CHECK(rte_eth_tx_burst(0, 0, held, count) == count);
		for (int call = 0; call < 3; call++)
			CHECK(pollux_sim_settle(sim) == 0 && rte_eth_tx_done_cleanup(0, 0, 0) >= 0);
		for (unsigned int i = 0; i < count; i++) {
			CHECK(pollux_sim_take_sent(sim, 0, sent, sizeof(sent)) == length_of(i));
			CHECK(memcmp(sent, frame(i), length_of(i)) == 0);
		}
		rte_pktmbuf_free(clone);
		count = 0;
	}
	CHECK(rte_eth_dev_stop(0) == 0 && rte_pktmbuf_alloc_bulk(pool, held, count = MBUFS - 64) == 0);
	for (unsigned int i = 0; i < count; i++) {
		CHECK(held[i]->buf_addr == held[i] + 1 && held[i]->buf_len == RTE_MBUF_DEFAULT_BUF_SIZE);
		CHECK(rte_mbuf_iova_get(held[i]) == rte_mempool_virt2iova(held[i]) + sizeof(*held[i]));
	}
	free_held();
}

/* Packets last through a recovery, a restart and the port's end. The last takes the slab along. */
static void outlive(void)
{
	length_of = always_long;
	start();
	CHECK(receive(10) == 10 && rte_eth_dev_rx_queue_stop(0, 0) == 0);
	CHECK(rte_eth_dev_rx_queue_start(0, 0) == 0 && receive(100) == 100);
	CHECK(pollux_sim_fault(sim, 0, "rx_fatal") == 0 && pollux_sim_inject(sim, 0, frame(0), 60) == 0);
	for (int call = 0; call < 4; call++)
		CHECK(pollux_sim_settle(sim) == 0 && rte_eth_rx_burst(0, 0, held + count, BURST) == 0);
	CHECK(statistic("rx_q0_recoveries") == 1 && receive(2 * RING) > RING);
	CHECK(rte_eth_dev_stop(0) == 0 && rte_eth_dev_close(0) == 0);
	check_held();
	size_t before = heap_in_use();

	free_held();
	CHECK(before - heap_in_use() >= 3 * RING * 2048);
}

int main(int argc, char **argv)
{
	const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {
		{"hold", hold_everything},
		{"write", write_all_round},
		{"forward", forward},
		{"outlive", outlive},
	};
	size_t chosen = 0;

	sim = begin(argc, argv);
	pool = rte_pktmbuf_pool_create("pool", MBUFS, 32, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
	CHECK(pool != NULL && getenv("CASE") != NULL);
	while (strcmp(cases[chosen].name, getenv("CASE")) != 0)
		CHECK(++chosen < RTE_DIM(cases));
	cases[chosen].run();
	if (rte_eth_dev_is_valid_port(0))
		CHECK(rte_eth_dev_stop(0) == 0 && rte_eth_dev_close(0) == 0);
	CHECK(rte_mempool_full(pool));
	return end(sim);
}
