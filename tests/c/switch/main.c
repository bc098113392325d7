/* Prints what each port of a simulated card receives and sends: with queues of their own, then with one
 * that they share. The arguments are the card, a device to probe later or "", and then DPDK's. */
#include "../harness.h"

#define FRAMES 300

static struct pollux_sim *sim;
static struct rte_mempool *pool;
static bool is_started[RTE_MAX_ETHPORTS];

static void start(uint16_t port, uint16_t group)
{
	struct rte_eth_rxconf rx = {.share_group = group};

	CHECK(rte_eth_dev_configure(port, 1, 1, &(struct rte_eth_conf){0}) == 0);
	CHECK(rte_eth_rx_queue_setup(port, 0, 64, 0, &rx, pool) == 0 && rte_eth_tx_queue_setup(port, 0, 64, 0, NULL) == 0);
	CHECK(rte_eth_dev_start(port) == 0 && rte_eth_promiscuous_enable(port) == 0);
}

/* Frames come by every cable. Those that `polled` gets leave by the port that their mbufs name. */
static void reflect(uint16_t polled, unsigned cables)
{
	unsigned received[RTE_MAX_ETHPORTS][8] = {0};
	uint8_t frame[60] = {2, 9, 9, 9, 9, 9, 2, 1, 1, 1, 1, 1, 0x88, 0xb5};
	struct rte_mbuf *burst[32];
	uint16_t port, count;

	RTE_ETH_FOREACH_DEV(port)
		for (int polls = 0; polls < 9 && is_started[port]; polls++)
			rte_pktmbuf_free_bulk(burst, rte_eth_rx_burst(port, 0, burst, 32));
	for (int round = 0; round < FRAMES; round++) {
		for (frame[14] = 0; frame[14] < cables; frame[14]++)
			CHECK(pollux_sim_inject(sim, frame[14], frame, sizeof(frame)) == 0);
		CHECK(pollux_sim_settle(sim) == 0);
		count = rte_eth_rx_burst(polled, 0, burst, 32);
		for (int i = 0; i < count; i++) {
			received[burst[i]->port][*rte_pktmbuf_mtod_offset(burst[i], uint8_t *, 14)]++;
			CHECK(rte_eth_tx_burst(burst[i]->port, 0, burst + i, 1) == 1);
		}
		CHECK(pollux_sim_settle(sim) == 0);
	}
	for (unsigned cable = 0; cable < cables; cable++) {
		unsigned sent[2] = {0};

		while (pollux_sim_take_sent(sim, cable, frame, sizeof(frame)) > 0)
			sent[frame[14] != cable]++;
		RTE_ETH_FOREACH_DEV(port)
			if (received[port][cable] > 0)
				printf("polling %u: cable %u, port %u: %u\n", polled, cable, port, received[port][cable]);
		if (sent[0] + sent[1] > 0)
			printf("sent by cable %u: %u that came by it, %u others\n", cable, sent[0], sent[1]);
	}
}

int main(int argc, char **argv)
{
	const char *later = argv[2];
	unsigned cables = strstr(argv[1], "ports=3") ? 3 : 1;
	struct rte_eth_dev_info info, first;
	uint16_t port, last = 0;

	CHECK((sim = pollux_sim_start((const char *[]){argv[1]}, 1, false)) != NULL);
	for (unsigned cable = 0; cable < cables; cable++)
		CHECK(pollux_sim_keep(sim, cable, 1 << 20) == 0);
	CHECK(rte_eal_init(argc - 2, argv + 2) >= 0 && (*later == 0 || rte_dev_probe(later) == 0));
	CHECK((pool = rte_pktmbuf_pool_create("pool", 4095, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY)) != NULL);
	CHECK(rte_eth_dev_info_get(0, &first) == 0);
	RTE_ETH_FOREACH_DEV(port) {
		char name[RTE_ETH_NAME_MAX_LEN];

		CHECK(rte_eth_dev_get_name_by_port(port, name) == 0 && rte_eth_dev_info_get(port, &info) == 0);
		CHECK(info.switch_info.domain_id == first.switch_info.domain_id);
		printf("port %u is %s%s\n", port, name, *info.dev_flags & RTE_ETH_DEV_REPRESENTOR ? ", a representor" : "");
		start(port, 0);
		is_started[last = port] = true;
	}
	if (*later != 0) {
		struct rte_dev_iterator iterator;

		RTE_ETH_FOREACH_MATCHING_DEV(port, later, &iterator)
			printf("port %u matches\n", port);
	}
	RTE_ETH_FOREACH_DEV(port)
		reflect(port, cables);
	RTE_ETH_FOREACH_DEV(port)
		CHECK(rte_eth_dev_stop(port) == 0);
	if (first.dev_capa & RTE_ETH_DEV_CAPA_RXQ_SHARE) {
		puts("shared");
		RTE_ETH_FOREACH_DEV(port)
			start(port, 1);
		reflect(last, cables);
		CHECK(rte_eth_dev_stop(0) == 0);
		is_started[0] = false;
		if (last > 0)
			reflect(last, cables);
		CHECK(rte_eth_dev_start(0) == 0);
		reflect(0, cables);
	}
	RTE_ETH_FOREACH_DEV(port)
		CHECK(rte_eth_dev_stop(port) == 0 && rte_eth_dev_close(port) == 0);
	fprintf(stderr, "%s, %u mbufs are missing\n", pollux_sim_breaches(sim), rte_mempool_in_use_count(pool));
	CHECK(*pollux_sim_breaches(sim) == 0);
	return 0;
}
