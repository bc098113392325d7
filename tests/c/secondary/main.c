/*
 * A primary that only controls a port, and secondaries that reflect its frames. Each secondary is this
 * program again, with SECONDARY set. CASE names what is tried.
 */
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rte_malloc.h>

#include "../harness.h"

#define AWAIT(condition) \
	for (int tries = 0; !(condition); tries++) \
		CHECK(tries < 60000 && usleep(1000) == 0)

enum order { REFLECT, REPORT, TRIP, TRIP_SENDING, STALL, OWN_POOL, LEAVE };

static struct board {
	_Atomic enum order order;
	atomic_int attached, stalled, queue;
	struct rte_eth_stats stats;
	int answer;
} *board;

static struct pollux_sim *sim;
static struct rte_mempool *pool;
static char **arguments;
static void *trap;

/* The driver has touched the trap, from inside a burst. */
static void on_trap(int number)
{
	if (board->order != STALL)
		kill(getpid(), SIGKILL);
	board->stalled = 1;
	usleep(300000);
	mprotect(trap, 4096, PROT_READ | PROT_WRITE);
	board->stalled = 2;
	board->order = REFLECT;
}

static void report(void)
{
	struct rte_eth_xstat_name names[512];
	struct rte_eth_xstat values[512];
	struct rte_eth_dev_info info;
	struct rte_eth_rxq_info queue;
	struct rte_eth_link link;
	uint8_t key[52] = {0};
	struct rte_eth_rss_conf hashing = {.rss_key = key, .rss_key_len = sizeof(key)};

	if ((board->answer = rte_eth_stats_get(0, &board->stats)) != 0)
		return;
	CHECK(rte_eth_dev_info_get(0, &info) == 0 && strcmp(info.driver_name, "net_pollux") == 0);
	CHECK(info.hash_key_size == 40 && rte_eth_link_get_nowait(0, &link) == 0 && link.link_status);
	CHECK(rte_eth_dev_rss_hash_conf_get(0, &hashing) == 0 && hashing.rss_key == key && key[0] == 0x2c);
	CHECK(rte_eth_rx_queue_info_get(0, 0, &queue) == 0 && queue.mp == rte_mempool_lookup("pool"));
	CHECK(rte_eth_rx_queue_count(0, 0) == 0 && rte_eth_rx_descriptor_status(0, 0, 0) == RTE_ETH_RX_DESC_AVAIL);
	int count = rte_eth_xstats_get_names(0, names, 512);
	CHECK(count > 20 && rte_eth_xstats_get(0, values, 512) == count);
	CHECK(strcmp(names[0].name, "rx_good_packets") == 0 && values[0].value == board->stats.ipackets);
	CHECK(rte_eth_dev_set_mtu(0, 1400) == -ENOTSUP);
}

/* Sends from a pool that the primary has never heard of, and frees it. */
static void send_from_own_pool(void)
{
	struct rte_mempool *own = rte_pktmbuf_pool_create("own", 255, 0, 0, 2048, SOCKET_ID_ANY);
	struct rte_mbuf *packet = rte_pktmbuf_alloc(own);

	memset(rte_pktmbuf_append(packet, 1000), 7, 1000);
	CHECK(rte_eth_tx_burst(0, 0, &packet, 1) == 1);
	AWAIT(rte_eth_tx_done_cleanup(0, 0, 0) > 0);
	CHECK(rte_mempool_full(own));
	rte_mempool_free(own);
}

static int reflect(void)
{
	trap = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	signal(SIGSEGV, on_trap);
	board = rte_memzone_lookup("board")->addr;
	CHECK(rte_eth_dev_count_avail() == 1);
	board->attached++;
	for (enum order order; (order = board->order) != LEAVE; usleep(50)) {
		struct rte_mbuf *own[32], **burst = order == TRIP || order == STALL ? trap : own;
		uint16_t queue = board->queue, count = rte_eth_rx_burst(0, queue, burst, 32);

		if (count > 0 && order == TRIP_SENDING)
			burst = trap;
		uint16_t sent = count ? rte_eth_tx_burst(0, queue, burst, count) : 0;
		rte_pktmbuf_free_bulk(burst + sent, count - sent);
		if (order == REPORT || order == OWN_POOL) {
			(order == REPORT ? report : send_from_own_pool)();
			board->order = REFLECT;
		}
	}
	CHECK(rte_eth_dev_close(0) == 0 && rte_eal_cleanup() == 0);
	return 0;
}

static pid_t start_secondary(void)
{
	int before = board->attached;
	pid_t child;

	board->order = REFLECT;
	setenv("SECONDARY", "1", 1);
	CHECK(posix_spawn(&child, "/proc/self/exe", NULL, NULL, arguments, environ) == 0);
	AWAIT(board->attached > before);
	return child;
}

static void order(enum order what)
{
	board->order = what;
	AWAIT(board->order == REFLECT);
}

static int end_of(pid_t child)
{
	int status;

	CHECK(waitpid(child, &status, 0) == child);
	return status;
}

/* All frames come to the last queue. */
static void start_port(uint16_t queues)
{
	struct rte_eth_rss_reta_entry64 table = {.mask = 1, .reta = {queues - 1}};

	CHECK(rte_eth_dev_configure(0, queues, queues, &(struct rte_eth_conf){.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS}) == 0);
	for (uint16_t queue = 0; queue < queues; queue++) {
		CHECK(rte_eth_rx_queue_setup(0, queue, 256, SOCKET_ID_ANY, NULL, pool) == 0);
		CHECK(rte_eth_tx_queue_setup(0, queue, 1024, SOCKET_ID_ANY, NULL) == 0);
	}
	CHECK(rte_eth_dev_rss_reta_update(0, &table, 1) == 0 && rte_eth_promiscuous_enable(0) == 0);
	board->queue = queues - 1;
	CHECK(rte_eth_dev_start(0) == 0);
}

static void feed(uint32_t number)
{
	uint32_t frame[100] = {2, 0, 0, 0xb588, number};

	CHECK(pollux_sim_feed(sim, 0, frame, 60 + number % 300) == 0);
}

/* Requires that so many come back, in order. */
static void exchange(uint32_t count)
{
	uint32_t frame[512];
	int64_t length;

	for (uint32_t number = 0; number < count; number++)
		feed(number);
	for (uint32_t number = 0; number < count; number++) {
		AWAIT((length = pollux_sim_take_sent(sim, 0, frame, sizeof(frame))) > 0);
		CHECK(length == 60 + number % 300 && frame[4] == number);
	}
}

/* A fault costs some frames, so this feeds until the queue has recovered. */
static void suffer(const char *fault, const char *counter)
{
	uint64_t before = statistic(counter);
	char frame[2048];

	CHECK(pollux_sim_fault(sim, 0, fault) == 0);
	AWAIT((feed(1000), statistic(counter) > before));
	feed(1);
	AWAIT(pollux_sim_take_sent(sim, 0, frame, sizeof(frame)) == 61);
	exchange(300);
}

static void follow_the_primary(void)
{
	pid_t child = start_secondary();
	struct rte_eth_stats own;
	char frame[2048];

	for (uint16_t queues = 3; queues > 0; queues--) {
		start_port(queues);
		exchange(3000);
		CHECK(rte_eth_dev_stop(0) == 0);
	}
	CHECK(rte_eth_dev_start(0) == 0);
	order(REPORT);
	CHECK(board->answer == 0 && rte_eth_stats_get(0, &own) == 0);
	CHECK(own.ipackets == 9000 && memcmp(&own, &board->stats, sizeof(own)) == 0);
	for (int round = 0; round < 2; round++) {
		order(OWN_POOL);
		CHECK(pollux_sim_take_sent(sim, 0, frame, sizeof(frame)) == 1000);
	}
	suffer("rx_fatal", "rx_q0_recoveries");
	suffer("tx_fatal", "tx_q0_recoveries");
	suffer("cq_overrun", "rx_q0_recoveries");
	CHECK(rte_eth_dev_stop(0) == 0 && rte_eth_dev_close(0) == 0);
	order(REPORT);
	CHECK(board->answer == -EIO);
	board->order = LEAVE;
	CHECK(end_of(child) == 0 && rte_mempool_full(pool));
}

static void outlive_secondaries(void)
{
	pid_t child;

	start_port(1);
	for (int round = 0; round < 4; round++) {
		child = start_secondary();
		exchange(500);
		board->order = round % 2 ? TRIP_SENDING : TRIP;
		usleep(10000);
		feed(0);
		CHECK(WTERMSIG(end_of(child)) == SIGKILL);
		/* At first the queue must come back by itself. Then the stop races with that. */
		if (round >= 2)
			CHECK(rte_eth_dev_stop(0) == 0 && rte_eth_dev_start(0) == 0);
	}
	child = start_secondary();
	exchange(500);
	board->order = STALL;
	AWAIT((feed(0), board->stalled));
	CHECK(rte_eth_dev_stop(0) == 0 && board->stalled == 2);
	board->order = LEAVE;
	CHECK(end_of(child) == 0 && rte_eth_dev_close(0) == 0);
}

int main(int argc, char **argv)
{
	char *copy[argc + 1];

	arguments = argv;
	memcpy(copy, argv, sizeof(copy));
	if (getenv("SECONDARY")) {
		CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
		CHECK(rte_eal_init(argc, copy) >= 0 && rte_eal_process_type() == RTE_PROC_SECONDARY);
		return reflect();
	}
	CHECK((sim = pollux_sim_start((const char *[]){""}, 1, true)) != NULL && pollux_sim_keep(sim, 0, 64 << 20) == 0);
	CHECK(rte_eal_init(argc, copy) >= 0);
	board = memset(rte_memzone_reserve("board", sizeof(*board), SOCKET_ID_ANY, 0)->addr, 0, sizeof(*board));
	pool = rte_pktmbuf_pool_create("pool", 8191, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
	(strcmp(getenv("CASE"), "follow") == 0 ? follow_the_primary : outlive_secondaries)();
	return end(sim);
}
