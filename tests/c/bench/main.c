/*
 * Runs one row of the benchmark on several drivers in turn, each with a simulated port of its own.
 *
 * Usage: bench KEY=VALUE... CONTENDER... -- EAL-OPTION...
 * A contender is "stock" or "pollux", then its device arguments. It prints one line of JSON.
 */
#include <sched.h>

#include <rte_cycles.h>

#include "bench.h"

#define MAX_CONTENDERS 8

struct row row;
struct pollux_sim *sim;
struct rte_mempool *pool;

static char **arguments;
static const char *contenders[MAX_CONTENDERS];
static unsigned contender_count;

static const char *setting(const char *key)
{
	for (char **argument = arguments; *argument; argument++)
		if (strncmp(*argument, key, strlen(key)) == 0 && (*argument)[strlen(key)] == '=')
			return *argument + strlen(key) + 1;
	fail(__FILE__, __LINE__, key);
	return NULL;
}

static void read_row(void)
{
	static const char *const works[] = {"io", "rx", "tx", "macswap", "empty", "checksum", "tso"};

	while (strcmp(works[row.work], setting("work")) != 0)
		CHECK(++row.work < RTE_DIM(works));
	row.frame = atoi(setting("frame"));
	row.burst = atoi(setting("burst"));
	row.descriptors = atoi(setting("descriptors"));
	row.queues = atoi(setting("queues"));
	row.flows = 1024;
	row.runs = strcmp(setting("runs"), "short") == 0 ? POLLUX_SIM_RUNS_SHORT : 64;
	row.fast_free = strcmp(setting("fast-free"), "true") == 0;
	row.free_running = strcmp(setting("free-running"), "true") == 0;
	CHECK(row.burst <= MAX_BURST && row.queues <= MAX_QUEUES);
}

/* Starts the card on the first processor that we may use, and returns the last for the driver. */
static int start_card(void)
{
	const char *specs[MAX_CONTENDERS];
	cpu_set_t allowed, one;
	int first = -1, last = -1;

	CHECK(sched_getaffinity(0, sizeof(allowed), &allowed) == 0);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &allowed)) {
			first = first < 0 ? cpu : first;
			last = cpu;
		}
	CPU_ZERO(&one);
	CPU_SET(first, &one);
	CHECK(sched_setaffinity(0, sizeof(one), &one) == 0);
	for (unsigned i = 0; i < contender_count; i++)
		specs[i] = "";
	sim = pollux_sim_start(specs, contender_count, row.free_running);
	CHECK(sim != NULL && sched_setaffinity(0, sizeof(allowed), &allowed) == 0);
	return last;
}

static void start_dpdk(char **options, int cpu)
{
	char *eal[64] = {"bench"};
	int count = 1;

	while (*options && count < 32)
		eal[count++] = *options++;
	CHECK(asprintf(&eal[count++], "--lcores=0@%d", cpu) > 0);
	/* It is no card, and keeps DPDK from probing any by itself. */
	eal[count++] = "--allow=7f:1f.7";
	for (unsigned i = 0; i < contender_count; i++)
		if (strncmp(contenders[i], "stock", 5) == 0)
			CHECK(asprintf(&eal[count++], "--allow=7f:00.%u,driver=mlx5,dv_flow_en=0%s", i, contenders[i] + 5) > 0);
		else
			CHECK(asprintf(&eal[count++], "--vdev=net_pollux%u,pci=7f:00.%u%s", i, i, contenders[i] + 6) > 0);
	CHECK(rte_eal_init(count, eal) >= 0);
}

static uint16_t start_port(unsigned contender)
{
	bool stock = strncmp(contenders[contender], "stock", 5) == 0, jumbo = row.frame > 1518;
	struct rte_eth_conf conf = {
		.rxmode = {.mq_mode = RTE_ETH_MQ_RX_RSS, .mtu = jumbo ? row.frame - 18 : 1500,
			   .offloads = RTE_ETH_RX_OFFLOAD_RSS_HASH | RTE_ETH_RX_OFFLOAD_CHECKSUM},
		.rx_adv_conf.rss_conf.rss_hf = RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP,
	};
	struct rte_eth_dev_info info;
	char name[32];
	uint16_t port;

	snprintf(name, sizeof(name), "0000:7f:00.%u", contender);
	CHECK(rte_eth_dev_get_port_by_name(name, &port) == 0 && rte_eth_dev_info_get(port, &info) == 0);
	CHECK(strcmp(info.driver_name, stock ? "mlx5_pci" : "net_pollux") == 0);
	conf.rxmode.offloads |= jumbo ? RTE_ETH_RX_OFFLOAD_SCATTER : 0;
	conf.txmode.offloads |= jumbo ? RTE_ETH_TX_OFFLOAD_MULTI_SEGS : 0;
	conf.txmode.offloads |= row.fast_free ? RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE : 0;
	if (row.work == CHECKSUM || row.work == TSO)
		conf.txmode.offloads |= RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
	conf.txmode.offloads |= row.work == TSO ? RTE_ETH_TX_OFFLOAD_TCP_TSO : 0;
	CHECK(rte_eth_dev_configure(port, row.queues, row.queues, &conf) == 0);
	for (uint16_t queue = 0; queue < row.queues; queue++) {
		CHECK(rte_eth_rx_queue_setup(port, queue, row.descriptors, 0, NULL, pool) == 0);
		CHECK(rte_eth_tx_queue_setup(port, queue, row.descriptors, 0, NULL) == 0);
	}
	CHECK(rte_eth_dev_start(port) == 0 && rte_eth_promiscuous_enable(port) == 0);
	CHECK(pollux_sim_set_batch(sim, contender, 0) == 0 && pollux_sim_keep(sim, contender, 0) == 0);
	CHECK(pollux_sim_set_runs(sim, contender, row.runs) == 0);
	if (row.work != EMPTY && row.work != TSO) {
		CHECK(pollux_sim_generate(sim, contender, row.frame, row.flows) == 0);
		CHECK(pollux_sim_verify(sim, contender, row.frame, row.flows) == 0);
	}
	return port;
}

/* Warms the caches with a contender, times one slice, and checks every frame of both. */
static void take_turn(unsigned contender, uint16_t port, uint64_t packets, double overhead)
{
	const char *right = row.work == TSO ? "sent" : "verified";
	int64_t before = pollux_sim_counter(sim, contender, right);

	CHECK(pollux_sim_set_batch(sim, contender, row.burst * row.queues) == 0);
	uint64_t frames = run_slice(port, RTE_MAX(packets / 4, 2 * row.descriptors * row.queues)).frames;
	uint64_t start = rte_rdtsc();
	struct tally tally = run_slice(port, packets);
	double seconds = (double)(rte_rdtsc() - start) / rte_get_tsc_hz();
	CHECK(pollux_sim_set_batch(sim, contender, 0) == 0);
	frames += tally.frames + drain(port);
	CHECK(pollux_sim_counter(sim, contender, right) - before == (int64_t)frames);
	CHECK(pollux_sim_counter(sim, contender, "mismatched") == 0);
	printf("{\"contender\":%u,\"cycles\":%.3f,\"mpps\":%.3f,\"burst\":%.2f}", contender,
	       (tally.cycles - overhead * tally.spans) / tally.packets, tally.packets / seconds / 1e6,
	       (double)tally.packets / RTE_MAX(tally.bursts, 1u));
}

int main(int argc, char **argv)
{
	uint16_t ports[MAX_CONTENDERS];
	int next = 1;

	arguments = argv;
	read_row();
	for (; next < argc && strcmp(argv[next], "--") != 0; next++)
		if (strncmp(argv[next], "stock", 5) == 0 || strncmp(argv[next], "pollux", 6) == 0) {
			CHECK(contender_count < MAX_CONTENDERS);
			contenders[contender_count++] = argv[next];
		}
	CHECK(next < argc);
	start_dpdk(argv + next + 1, start_card());
	unsigned each = (row.descriptors + 512) * row.queues;
	pool = rte_pktmbuf_pool_create("pool", each * contender_count + 2048, 256, 0,
				       row.work == TSO ? 6016 : RTE_MBUF_DEFAULT_BUF_SIZE, 0);
	CHECK(pool != NULL);
	for (unsigned i = 0; i < contender_count; i++)
		ports[i] = start_port(i);
	CHECK(pollux_sim_release(sim) == 0);

	double overhead = span_overhead();
	printf("{\"overhead\":%.1f,\"slices\":[", overhead);
	for (unsigned turn = 0; turn < atoi(setting("slices")) * contender_count; turn++) {
		fputs(turn ? "," : "", stdout);
		take_turn(turn % contender_count, ports[turn % contender_count], atoi(setting("packets")), overhead);
	}
	puts("]}");
	for (unsigned i = 0; i < contender_count; i++)
		CHECK(rte_eth_dev_stop(ports[i]) == 0 && rte_eth_dev_close(ports[i]) == 0);
	CHECK(rte_mempool_full(pool));
	return end(sim);
}
