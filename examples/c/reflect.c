/*
 * Sends every frame back out of the port that it came from, until Ctrl-C. Nothing in it names
 * Pollux. To link the driver in:
 *
 *     cc reflect.c $(pkg-config --static --cflags --libs pollux-dpdk) -o reflect
 */
#include <signal.h>
#include <stdlib.h>

#include <rte_eal.h>
#include <rte_ethdev.h>

#define BURST 32

static volatile sig_atomic_t stopping;

static void on_signal(int number)
{
	stopping = number;
}

int main(int argc, char **argv)
{
	struct rte_eth_dev_info info;
	struct rte_eth_stats stats;

	if (rte_eal_init(argc, argv) < 0 || rte_eth_dev_info_get(0, &info) != 0)
		rte_exit(EXIT_FAILURE, "no port; name one with -a\n");
	int socket = rte_eth_dev_socket_id(0);
	struct rte_mempool *pool =
		rte_pktmbuf_pool_create("packets", 4095, 256, 0, RTE_MBUF_DEFAULT_BUF_SIZE, socket);
	if (pool == NULL || rte_eth_dev_configure(0, 1, 1, &(struct rte_eth_conf){0}) != 0 ||
	    rte_eth_rx_queue_setup(0, 0, 512, socket, NULL, pool) != 0 ||
	    rte_eth_tx_queue_setup(0, 0, 2048, socket, NULL) != 0 || rte_eth_dev_start(0) != 0 ||
	    rte_eth_promiscuous_enable(0) != 0)
		rte_exit(EXIT_FAILURE, "cannot start the port\n");

	signal(SIGINT, on_signal);
	fputs("reflecting on port 0\n", stderr);
	while (!stopping) {
		struct rte_mbuf *packets[BURST];
		uint16_t received = rte_eth_rx_burst(0, 0, packets, BURST);
		uint16_t sent = rte_eth_tx_burst(0, 0, packets, received);

		rte_pktmbuf_free_bulk(packets + sent, received - sent);
	}

	rte_eth_stats_get(0, &stats);
	printf("%s reflected %" PRIu64 " frames\n", info.driver_name, stats.opackets);
	rte_eth_dev_stop(0);
	rte_eth_dev_close(0);
	return rte_eal_cleanup();
}
