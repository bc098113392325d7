/* DPDK's own driver recovers from errors on cards, so it must from the simulator's. */
#include "../harness.h"

enum { LOT = 8 };

static struct pollux_sim *sim;

/* Reflects a lot of frames, and returns how many the card sent. */
static int64_t reflect(void)
{
	struct rte_mbuf *packets[32];
	uint8_t frame[100] = {2};
	int64_t before = pollux_sim_counter(sim, 0, "sent");

	for (int i = 0; i < LOT; i++)
		pollux_sim_inject(sim, 0, frame, sizeof(frame));
	for (int poll = 0; poll < 8; poll++) {
		pollux_sim_settle(sim);
		uint16_t count = rte_eth_rx_burst(0, 0, packets, RTE_DIM(packets));
		CHECK(rte_eth_tx_burst(0, 0, packets, count) == count);
	}
	return pollux_sim_counter(sim, 0, "sent") - before;
}

int main(int argc, char **argv)
{
	sim = begin(argc, argv);
	struct rte_mempool *pool =
		rte_pktmbuf_pool_create("pool", 2048, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
	CHECK(pool && rte_eth_dev_configure(0, 1, 1, &(struct rte_eth_conf){0}) == 0);
	CHECK(rte_eth_rx_queue_setup(0, 0, 128, 0, NULL, pool) == 0);
	CHECK(rte_eth_tx_queue_setup(0, 0, 128, 0, NULL) == 0);
	CHECK(rte_eth_promiscuous_enable(0) == 0 && rte_eth_dev_start(0) == 0);

	const char *faults[] = {"rx_length", "rx_fatal", "tx_fatal"};
	for (int round = 0; round < 30; round++) {
		CHECK(reflect() == LOT && pollux_sim_fault(sim, 0, faults[round % 3]) == 0);
		int64_t sent = reflect();
		CHECK(round % 3 == 0 ? sent == LOT - 1 : sent == 0);
		for (int tries = 0; reflect() != LOT; tries++)
			CHECK(tries < 10);
	}

	struct rte_eth_stats stats;
	CHECK(rte_eth_stats_get(0, &stats) == 0 && stats.ierrors >= 20 && stats.oerrors >= 10);
	CHECK(rte_eth_dev_stop(0) == 0 && rte_eth_dev_close(0) == 0);
	return end(sim);
}
