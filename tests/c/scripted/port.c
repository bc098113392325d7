/* The port's life cycle, and what it says of itself. */
#include "script.h"

struct rte_mempool *pool;
uint16_t rx_queues;

static void renew_pool(void)
{
	static struct rte_mempool *pools[2];
	static unsigned made;
	char name[16];

	CHECK(pool == NULL || rte_mempool_full(pool));
	/* The last pool is still named by the queues that are about to be replaced. */
	rte_mempool_free(pools[made % 2]);
	snprintf(name, sizeof(name), "pool%u", made);
	pool = rte_pktmbuf_pool_create(name, 6000, number("cache", 250), number("private", 0),
				       number("buffer", RTE_MBUF_DEFAULT_BUF_SIZE), SOCKET_ID_ANY);
	CHECK(pool != NULL);
	pools[made++ % 2] = pool;
}

/* Reads LENGTH+OFFSET,... All parts but the first are of another pool. */
static uint16_t read_split(union rte_eth_rxseg *parts)
{
	static struct rte_mempool *other;
	uint16_t count = 0;

	for (char *next = text("split"); next && *next; next += *next == ',', count++) {
		other = other ?: rte_pktmbuf_pool_create("other", 4095, 0, 0, 1500, SOCKET_ID_ANY);
		parts[count].split.mp = count ? other : pool;
		parts[count].split.length = strtoul(next, &next, 10);
		parts[count].split.offset = strtoul(next, &next, 10);
	}
	return count;
}

static int configure(void)
{
	struct rte_eth_conf conf = {
		.rxmode.offloads = flags("rx", rte_eth_dev_rx_offload_name),
		.rxmode.mtu = number("mtu", 1500),
		.rxmode.max_lro_pkt_size = number("lro", 0),
		.rxmode.mq_mode = text("hash") ? RTE_ETH_MQ_RX_RSS : RTE_ETH_MQ_RX_NONE,
		.txmode.offloads = flags("tx", rte_eth_dev_tx_offload_name),
		.rx_adv_conf.rss_conf.rss_hf = number("hash", 0),
		.intr_conf.rxq = number("interrupts", 0),
		.lpbk_mode = number("loopback", 0),
	};
	uint16_t tx_queues = number("txq", 1), hairpins = number("hairpin", 0);
	union rte_eth_rxseg parts[16] = {0};

	CHECK(rte_eth_dev_stop(PORT) == 0);
	renew_pool();
	rx_queues = number("rxq", 1);
	struct rte_eth_rxconf split = {.rx_seg = parts, .rx_nseg = read_split(parts)};
	int result = rte_eth_dev_configure(PORT, rx_queues + hairpins, tx_queues + hairpins, &conf);
	for (uint16_t queue = 0; queue < rx_queues && result == 0; queue++)
		result = rte_eth_rx_queue_setup(PORT, queue, number("rxd", 512), 0,
						split.rx_nseg ? &split : NULL, split.rx_nseg ? NULL : pool);
	for (uint16_t queue = 0; queue < tx_queues && result == 0; queue++)
		result = rte_eth_tx_queue_setup(PORT, queue, number("txd", 512), 0, NULL);
	for (uint16_t i = 0; i < hairpins && result == 0; i++) {
		struct rte_eth_hairpin_conf to = {.peer_count = 1, .tx_explicit = 1, .peers[0].queue = tx_queues + i}, from = to;

		from.peers[0].queue = rx_queues + i;
		result = rte_eth_rx_hairpin_queue_setup(PORT, rx_queues + i, 0, &to) ?:
			 rte_eth_tx_hairpin_queue_setup(PORT, tx_queues + i, 0, &from);
	}
	return result ? result : rte_eth_stats_reset(PORT);
}

static int start(void)
{
	int result = rte_eth_dev_start(PORT);

	if (result == 0)
		report_routines(PORT);
	return result;
}

static int stop(void)
{
	return rte_eth_dev_stop(PORT);
}

static int queue(void)
{
	bool on = number("on", 1);

	if (text("rx"))
		return (on ? rte_eth_dev_rx_queue_start : rte_eth_dev_rx_queue_stop)(PORT, number("rx", 0));
	return (on ? rte_eth_dev_tx_queue_start : rte_eth_dev_tx_queue_stop)(PORT, number("tx", 0));
}

static int queue_info(void)
{
	struct rte_eth_rxq_info rx;
	struct rte_eth_txq_info tx;

	CHECK(rte_eth_rx_queue_info_get(PORT, 0, &rx) == 0);
	CHECK(rte_eth_tx_queue_info_get(PORT, 0, &tx) == 0);
	printf("rx queue: %u descriptors, state %u, pool %d\n", rx.nb_desc, rx.queue_state,
	       rx.mp == pool);
	printf("tx queue: %u descriptors, state %u\n", tx.nb_desc, tx.queue_state);
	return 0;
}

static int descriptors(void)
{
	CHECK(pollux_sim_settle(sim) == 0);
	printf("waiting %d, status", rte_eth_rx_queue_count(PORT, 0));
	for (uint16_t offset = 0; offset < 8; offset++)
		printf(" %d", rte_eth_rx_descriptor_status(PORT, 0, offset));
	printf(", past the end %d\n", rte_eth_rx_descriptor_status(PORT, 0, UINT16_MAX));
	return 0;
}

static void print_offloads(const char *direction, uint64_t all, const char *(*name_of)(uint64_t))
{
	for (uint64_t bit = 1; bit; bit <<= 1)
		if (all & bit)
			printf("%s offload %s\n", direction, name_of(bit));
}

static int info(void)
{
	struct rte_eth_dev_info info;
	struct rte_ether_addr address;
	char firmware[64];
	uint32_t types[32];

	CHECK(rte_eth_dev_info_get(PORT, &info) == 0 && rte_eth_macaddr_get(PORT, &address) == 0);
	CHECK(rte_eth_dev_fw_version_get(PORT, firmware, sizeof(firmware)) == 0);
	printf("address " RTE_ETHER_ADDR_PRT_FMT "\n", RTE_ETHER_ADDR_BYTES(&address));
	printf("firmware %s\n", firmware);
	printf("firmware needs %d\n", rte_eth_dev_fw_version_get(PORT, firmware, 1));
	printf("interface %u\nspeeds %#x\n", info.if_index, info.speed_capa);
	printf("key size %u\nhash types %#" PRIx64 "\n", info.hash_key_size,
	       info.flow_type_rss_offloads);
	print_offloads("rx", info.rx_offload_capa, rte_eth_dev_rx_offload_name);
	print_offloads("tx", info.tx_offload_capa, rte_eth_dev_tx_offload_name);
	int count = rte_eth_dev_get_supported_ptypes(PORT, RTE_PTYPE_ALL_MASK, types, RTE_DIM(types));
	for (int i = 0; i < count; i++)
		printf("packet type %#x\n", types[i]);
	return 0;
}

const struct command port_commands[] = {
	{"configure", configure}, {"start", start}, {"stop", stop}, {"queue", queue},
	{"queue_info", queue_info}, {"descriptors", descriptors},
	{"info", info}, {NULL, NULL},
};
