/* What the test programs share: a stepped card beneath DPDK, and checks that end the program. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <pollux_sim.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>

#define CHECK(condition) \
	((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

static inline void fail(const char *file, int line, const char *condition)
{
	fflush(stdout);
	fprintf(stderr, "%s:%d: failed: %s (rte_errno %d)\n", file, line, condition, rte_errno);
	_Exit(1);
}

/* The first argument describes the simulated port, and the rest go to the EAL. */
static inline struct pollux_sim *begin(int argc, char **argv)
{
	struct pollux_sim *sim = pollux_sim_start((const char *const *)argv + 1, 1, false);

	CHECK(sim != NULL);
	CHECK(pollux_sim_keep(sim, 0, 64 << 20) == 0);
	argv[1] = argv[0];
	CHECK(rte_eal_init(argc - 1, argv + 1) >= 0);
	CHECK(rte_eth_dev_count_avail() >= 1);
	return sim;
}

/* Says which instruction sets the first queues of a started port use. */
static inline void report_routines(uint16_t port)
{
	struct rte_eth_burst_mode rx, tx;

	if (rte_eth_rx_burst_mode_get(port, 0, &rx) != 0)
		strcpy(rx.info, "nothing");
	if (rte_eth_tx_burst_mode_get(port, 0, &tx) == 0)
		fprintf(stderr, "receives with %.*s, sends with %.*s\n", (int)strcspn(rx.info, ","),
			rx.info, (int)strcspn(tx.info, ","), tx.info);
}

/* One of port 0's extended statistics. */
static inline uint64_t statistic(const char *name)
{
	uint64_t id, value;

	CHECK(rte_eth_xstats_get_id_by_name(0, name, &id) == 0);
	CHECK(rte_eth_xstats_get_by_id(0, &id, &value, 1) == 1);
	return value;
}

/* Requires that the driver kept the card's rules, and left nothing on it. */
static inline int end(struct pollux_sim *sim)
{
	fprintf(stderr, "%.500s", pollux_sim_breaches(sim));
	CHECK(*pollux_sim_breaches(sim) == 0);
	CHECK(rte_eal_cleanup() == 0);
	CHECK(pollux_sim_live_objects(sim) == 0);
	CHECK(pollux_sim_stop(sim) == 0);
	return 0;
}
