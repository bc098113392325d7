/* Basic and extended statistics. */
#include <rte_version.h>

#include "script.h"

#define MAX_XSTATS 512

static uint64_t queue_xstat(const char *direction, uint16_t queue, const char *unit)
{
	char name[RTE_ETH_XSTATS_NAME_SIZE];
	uint64_t id, value = 0;

	snprintf(name, sizeof(name), "%s_q%u_%s", direction, queue, unit);
	if (rte_eth_xstats_get_id_by_name(PORT, name, &id) == 0)
		CHECK(rte_eth_xstats_get_by_id(PORT, &id, &value, 1) == 1);
	return value;
}

static int stats(void)
{
	struct rte_eth_stats all;

	CHECK(rte_eth_stats_get(PORT, &all) == 0);
	printf("in %" PRIu64 "/%" PRIu64 " out %" PRIu64 "/%" PRIu64 " missed %" PRIu64
	       " errors %" PRIu64 "+%" PRIu64 " no mbuf %" PRIu64 "\n",
	       all.ipackets, all.ibytes, all.opackets, all.obytes, all.imissed, all.ierrors,
	       all.oerrors, all.rx_nombuf);
	for (uint16_t queue = 0; queue < rx_queues; queue++) {
#if RTE_VERSION < RTE_VERSION_NUM(25, 11, 0, 0)
		uint64_t counts[] = {all.q_ipackets[queue], all.q_ibytes[queue],
				     all.q_opackets[queue], all.q_obytes[queue]};
		(void)queue_xstat;
#else
		uint64_t counts[] = {queue_xstat("rx", queue, "packets"), queue_xstat("rx", queue, "bytes"),
				     queue_xstat("tx", queue, "packets"), queue_xstat("tx", queue, "bytes")};
#endif
		printf("queue %u: in %" PRIu64 "/%" PRIu64 " out %" PRIu64 "/%" PRIu64 "\n", queue,
		       counts[0], counts[1], counts[2], counts[3]);
	}
	return 0;
}

static int xstats(void)
{
	static struct rte_eth_xstat_name names[MAX_XSTATS];
	static struct rte_eth_xstat values[MAX_XSTATS];
	int count = rte_eth_xstats_get_names(PORT, names, MAX_XSTATS);

	CHECK(count > 0 && count <= MAX_XSTATS);
	CHECK(rte_eth_xstats_get(PORT, values, MAX_XSTATS) == count);
	for (int i = 0; i < count; i++)
		printf("xstat %s %" PRIu64 "\n", names[values[i].id].name, values[i].value);
	return 0;
}

static int reset(void)
{
	return rte_eth_stats_reset(PORT);
}

const struct command statistics_commands[] = {
	{"stats", stats}, {"xstats", xstats}, {"reset", reset}, {NULL, NULL},
};
