/*
 * Runs one row of the benchmark on several drivers in turn, each with simulated ports of its own.
 *
 * Usage: bench KEY=VALUE... CONTENDER... -- EAL-OPTION...
 * A key that is left out is as in the first row. It prints one line of JSON.
 */
#include "bench.h"

#define MAX_CONTENDERS 8
/* Twice round the flows. */
#define INSPECTED 2048

struct row row;
struct pollux_sim *sim;
struct rte_mempool *pool;

static struct contender contenders[MAX_CONTENDERS];
static unsigned contender_count;

static struct {
	const char *key, *value;
} settings[] = {
	{"work", "io"}, {"frame", "64"}, {"burst", "32"}, {"descriptors", "256"}, {"queues", "1"},
	{"runs", "long"}, {"rx-offloads", "true"}, {"fast-free", "true"}, {"free-running", "false"},
	{"slices", "5"}, {"packets", "64000"}, {"card", ""},
};

static const char **setting(const char *key)
{
	for (size_t i = 0; i < RTE_DIM(settings); i++)
		if (strcmp(settings[i].key, key) == 0)
			return &settings[i].value;
	fprintf(stderr, "there is no setting called %s\n", key);
	exit(2);
}

static bool is(const char *key, const char *value)
{
	return strcmp(*setting(key), value) == 0;
}

static unsigned number(const char *key)
{
	return atoi(*setting(key));
}

/* Returns the EAL's options. */
static char **read_arguments(char **argument)
{
	static const char *const works[] = {"io", "rx", "tx", "macswap", "empty", "checksum", "mixed", "vlan",
					    "tso", "router", "router-software", "generator", "lro"};

	for (; *argument && strcmp(*argument, "--") != 0; argument++) {
		if (is_stock(*argument) || strncmp(*argument, "pollux", 6) == 0) {
			CHECK(contender_count < MAX_CONTENDERS);
			contenders[contender_count++].name = *argument;
		} else {
			char *value = strdup(*argument), *key = strsep(&value, "=");

			CHECK(value != NULL);
			*setting(key) = value;
		}
	}
	CHECK(*argument != NULL);
	while (!is("work", works[row.work]))
		CHECK(++row.work < RTE_DIM(works));
	row.frame = number("frame");
	row.burst = number("burst");
	row.descriptors = number("descriptors");
	row.queues = number("queues");
	row.ports = routes() ? ROUTER_PORTS : 1;
	row.runs = is("runs", "short") ? POLLUX_SIM_RUNS_SHORT : 64;
	row.rx_offloads = is("rx-offloads", "true");
	row.fast_free = is("fast-free", "true");
	row.free_running = is("free-running", "true");
	CHECK(row.burst <= MAX_BURST && row.queues <= MAX_QUEUES);
	return argument + 1;
}

static void start_dpdk(char **options)
{
	char *eal[64] = {"bench", NO_OTHER_CARD};
	int count = 2;

	sim = start_card(*setting("card"), contender_count * row.ports, row.free_running, &eal[count++]);
	while (*options && count < 32)
		eal[count++] = *options++;
	for (unsigned cable = 0; cable < contender_count * row.ports; cable++)
		eal[count++] = device_option(sim, cable, contenders[cable / row.ports].name);
	CHECK(rte_eal_init(count, eal) >= 0);
}

/* Stock's routines are slower for each offload that is on, so a row has only those that it uses. */
static struct rte_eth_conf configuration(void)
{
	const uint64_t udp = RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
	const uint64_t both = udp | RTE_ETH_TX_OFFLOAD_TCP_CKSUM;
	const uint64_t tx_offloads[] = {
		[CHECKSUM] = udp, [MIXED] = both, [VLAN] = RTE_ETH_TX_OFFLOAD_VLAN_INSERT,
		[TSO] = udp | RTE_ETH_TX_OFFLOAD_TCP_TSO, [ROUTER] = both, [GENERATOR] = udp, [LRO] = 0,
	};
	struct rte_eth_conf conf = {.rxmode.mtu = 1500, .txmode.offloads = tx_offloads[row.work]};

	if (routes()) {
		conf.rxmode.offloads = RTE_ETH_RX_OFFLOAD_CHECKSUM;
	} else if (row.rx_offloads) {
		conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
		conf.rxmode.offloads = RTE_ETH_RX_OFFLOAD_RSS_HASH | RTE_ETH_RX_OFFLOAD_CHECKSUM;
		conf.rx_adv_conf.rss_conf.rss_hf = RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP;
	}
	if (row.frame > 1518) {
		conf.rxmode.mtu = row.frame - 18;
		conf.rxmode.offloads |= RTE_ETH_RX_OFFLOAD_SCATTER;
		conf.txmode.offloads |= RTE_ETH_TX_OFFLOAD_MULTI_SEGS;
	}
	if (row.work == LRO) {
		conf.rxmode.offloads |= RTE_ETH_RX_OFFLOAD_TCP_LRO | RTE_ETH_RX_OFFLOAD_SCATTER;
		conf.rxmode.max_lro_pkt_size = 16000;
		conf.rx_adv_conf.rss_conf.rss_hf |= RTE_ETH_RSS_TCP;
	}
	conf.txmode.offloads |= row.fast_free ? RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE : 0;
	return conf;
}

/* Whether the frames differ from generated ones, so that the simulator can only count them. */
static bool alters_frames(void)
{
	return row.work == VLAN || row.work == TSO || row.work == GENERATOR || routes();
}

static uint16_t start_port(unsigned cable, const char *contender)
{
	const struct rte_eth_conf conf = configuration();
	uint16_t port = find_port(sim, cable, contender);

	CHECK(rte_eth_dev_configure(port, row.queues, row.queues, &conf) == 0);
	for (uint16_t queue = 0; queue < row.queues; queue++) {
		CHECK(rte_eth_rx_queue_setup(port, queue, row.descriptors, 0, NULL, pool) == 0);
		CHECK(rte_eth_tx_queue_setup(port, queue, row.descriptors, 0, NULL) == 0);
	}
	CHECK(rte_eth_dev_start(port) == 0 && rte_eth_promiscuous_enable(port) == 0);
	CHECK(pollux_sim_set_batch(sim, cable, 0) == 0 && pollux_sim_set_runs(sim, cable, row.runs) == 0);
	if (row.work != EMPTY && !makes_frames() && cable % row.ports == 0)
		CHECK(pollux_sim_generate(sim, cable, row.frame, FLOWS) == 0);
	if (!alters_frames())
		CHECK(pollux_sim_verify(sim, cable, row.frame, FLOWS) == 0);
	return port;
}

static int64_t counter(const struct contender *contender, const char *name)
{
	int64_t sum = 0;

	for (unsigned port = 0; port < row.ports; port++)
		sum += pollux_sim_counter(sim, contender->cable + port, name);
	return sum;
}

static void offer_traffic(const struct contender *contender, bool on)
{
	CHECK(pollux_sim_set_batch(sim, contender->cable, on ? row.burst * row.queues : 0) == 0);
}

/* Keeping frames is slow, so those that are altered are looked at once, before any is timed. */
static void prepare(const struct contender *contender)
{
	if (alters_frames() && row.work != TSO) {
		offer_traffic(contender, true);
		uint64_t frames = run_slice(contender, INSPECTED).frames;
		offer_traffic(contender, false);
		frames += drain(contender);
		CHECK(inspect_sent(contender) == frames);
	}
	for (unsigned port = 0; port < row.ports; port++)
		CHECK(pollux_sim_keep(sim, contender->cable + port, 0) == 0);
}

/* Warms the caches with a contender, times one slice, and accounts for every frame of both. */
static void take_turn(const struct contender *contender, uint64_t packets, double overhead)
{
	const char *right = row.work == LRO ? "delivered" : alters_frames() ? "sent" : "verified";
	int64_t before = counter(contender, right);

	offer_traffic(contender, true);
	uint64_t frames = run_slice(contender, RTE_MAX(packets / 4, 2 * row.descriptors * row.queues)).frames;
	uint64_t start = rte_rdtsc();
	struct tally tally = run_slice(contender, packets);
	uint64_t elapsed = rte_rdtsc() - start;
	offer_traffic(contender, false);
	frames += tally.frames + drain(contender);
	CHECK(counter(contender, right) - before == (int64_t)frames && counter(contender, "mismatched") == 0);
	print_slice(stdout, contender - contenders, tally, elapsed, overhead);
}

int main(int argc, char **argv)
{
	uint16_t port;

	start_dpdk(read_arguments(argv + 1));
	set_up_applications();
	unsigned each = (row.descriptors + 512) * row.queues * row.ports;
	pool = rte_pktmbuf_pool_create("pool", each * contender_count + 2048, 256, 0,
				       row.work == TSO ? 6016 : RTE_MBUF_DEFAULT_BUF_SIZE, 0);
	CHECK(pool != NULL);
	/* Stock on verbs goes first: it would build its rules over what is left of those for DevX. */
	for (int on_verbs = 1; on_verbs >= 0; on_verbs--)
		for (unsigned i = 0; i < contender_count; i++) {
			if (!!strstr(contenders[i].name, "dv_flow_en=0") != on_verbs)
				continue;
			contenders[i].cable = i * row.ports;
			for (port = 0; port < row.ports; port++)
				contenders[i].ports[port] = start_port(contenders[i].cable + port, contenders[i].name);
		}
	CHECK(pollux_sim_release(sim) == 0);
	for (unsigned i = 0; i < contender_count; i++)
		prepare(&contenders[i]);

	double overhead = span_overhead();
	printf("{\"overhead\":%.1f,\"slices\":[", overhead);
	for (unsigned turn = 0; turn < number("slices") * contender_count; turn++) {
		fputs(turn ? "," : "", stdout);
		take_turn(&contenders[turn % contender_count], number("packets"), overhead);
	}
	puts("]}");
	RTE_ETH_FOREACH_DEV(port)
		CHECK(rte_eth_dev_stop(port) == 0 && rte_eth_dev_close(port) == 0);
	CHECK(rte_mempool_full(pool));
	return end(sim);
}
