/* A port that several threads use at once, and odd set-ups. CASE names the case to run. */
#include <dirent.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include <rte_alarm.h>

#include "../harness.h"

static struct pollux_sim *sim;
static struct rte_mempool *pool;

/* Whoever takes buffers while the gate is shut waits there. */
static atomic_bool gate_shut, at_gate, finished;
static rte_mempool_dequeue_t real_dequeue;

#define AWAIT(condition) \
	for (int tries = 0; !(condition); tries++) \
		CHECK(tries < 20000 && usleep(1000) == 0)

static int gated_dequeue(struct rte_mempool *from, void **objects, unsigned count)
{
	while (gate_shut) {
		at_gate = true;
		usleep(1000);
	}
	return real_dequeue(from, objects, count);
}

static pthread_t spawn(void *(*work)(void *))
{
	pthread_t thread;

	CHECK(pthread_create(&thread, NULL, work, NULL) == 0);
	return thread;
}

static void start(uint16_t configured, uint16_t set_up, struct rte_eth_conf conf)
{
	CHECK(rte_eth_dev_configure(0, configured, 1, &conf) == 0);
	for (uint16_t queue = 0; queue < set_up; queue++)
		CHECK(rte_eth_rx_queue_setup(0, queue, 128, 0, NULL, pool) == 0);
	CHECK(rte_eth_tx_queue_setup(0, 0, 128, 0, NULL) == 0);
	CHECK(rte_eth_promiscuous_enable(0) == 0 && rte_eth_dev_start(0) == 0);
}

static void arrive(int count, size_t length)
{
	static uint8_t frame[9014] = {2};

	for (int i = 0; i < count; i++)
		CHECK(pollux_sim_inject(sim, 0, frame, length) == 0);
	CHECK(pollux_sim_settle(sim) == 0);
}

static int discard(uint16_t most)
{
	struct rte_mbuf *packets[64];
	uint16_t count = rte_eth_rx_burst(0, 0, packets, most);

	rte_pktmbuf_free_bulk(packets, count);
	return count;
}

static int forward(void)
{
	struct rte_mbuf *packets[64];
	uint16_t count = rte_eth_rx_burst(0, 0, packets, 64);
	uint16_t sent = rte_eth_tx_burst(0, 0, packets, count);

	rte_pktmbuf_free_bulk(packets + sent, count - sent);
	return sent;
}

static void *poll_once(void *unused)
{
	CHECK(discard(64) == 64);
	return unused;
}

static void *stop_port(void *unused)
{
	CHECK(rte_eth_dev_stop(0) == 0);
	finished = true;
	return unused;
}

static void *stop_queue(void *unused)
{
	CHECK(rte_eth_dev_rx_queue_stop(0, 0) == 0);
	finished = true;
	return unused;
}

static void stop_under_a_burst(void *(*stop)(void *))
{
	start(1, 1, (struct rte_eth_conf){0});
	arrive(64, 60);
	gate_shut = true;
	pthread_t poller = spawn(poll_once);
	AWAIT(at_gate);
	pthread_t stopper = spawn(stop);
	usleep(200000);
	CHECK(!finished);
	gate_shut = false;
	CHECK(pthread_join(poller, NULL) == 0 && pthread_join(stopper, NULL) == 0);
	CHECK(rte_mempool_full(pool));
}

static void port_stop(void)
{
	stop_under_a_burst(stop_port);
}

static void queue_stop(void)
{
	stop_under_a_burst(stop_queue);
}

static void gauges(void)
{
	start(1, 1, (struct rte_eth_conf){0});
	for (int round = 0; round < 20; round++) {
		arrive(40, 60);
		for (int left = 40; left > 0; left -= discard(7)) {
			CHECK(rte_eth_rx_queue_count(0, 0) == left);
			CHECK(rte_eth_rx_descriptor_status(0, 0, left - 1) == RTE_ETH_RX_DESC_DONE);
			CHECK(rte_eth_rx_descriptor_status(0, 0, left) == RTE_ETH_RX_DESC_AVAIL);
		}
	}

	arrive(5, 1000);
	CHECK(forward() == 5 && pollux_sim_settle(sim) == 0 && pollux_sim_record(sim) == 0);
	CHECK(rte_eth_tx_descriptor_status(0, 0, 100) == RTE_ETH_TX_DESC_DONE);
	CHECK(pollux_sim_settle(sim) == 0 && *pollux_sim_recording(sim) == 0);

	arrive(5, 1000);
	CHECK(pollux_sim_fault(sim, 0, "tx_fatal") == 0 && forward() == 5);
	CHECK(pollux_sim_fault(sim, 0, "rx_fatal") == 0);
	arrive(1, 60);
	CHECK(discard(64) == 0);
	for (int round = 0; round < 3; round++) {
		CHECK(rte_eth_rx_queue_count(0, 0) >= 0 && rte_eth_rx_descriptor_status(0, 0, 0) >= 0);
		CHECK(rte_eth_tx_descriptor_status(0, 0, 0) >= 0);
	}
	CHECK(statistic("rx_q0_recoveries") == 0 && statistic("tx_q0_recoveries") == 0);
	CHECK(discard(64) == 0 && statistic("rx_q0_recoveries") == 1);
}

static void *watch(void *unused)
{
	while (!finished) {
		int count = rte_eth_rx_queue_count(0, 0);

		CHECK(count >= 0 && count <= 128);
		CHECK(rte_eth_rx_descriptor_status(0, 0, 3) >= 0);
		CHECK(rte_eth_tx_descriptor_status(0, 0, 3) >= 0);
	}
	return unused;
}

static void monitor(void)
{
	const char *faults[] = {"rx_fatal", "tx_fatal", "cq_overrun"};

	start(1, 1, (struct rte_eth_conf){0});
	pthread_t watcher = spawn(watch);
	for (int round = 0; round < 90; round++) {
		CHECK(pollux_sim_fault(sim, 0, faults[round % 3]) == 0);
		arrive(20, 60);
		forward();
		AWAIT((arrive(20, 60), forward() == 20));
	}
	finished = true;
	CHECK(pthread_join(watcher, NULL) == 0 && statistic("rx_q0_recoveries") >= 30);
}

static void *start_second_queue(void *unused)
{
	CHECK(rte_eth_dev_rx_queue_start(0, 1) == 0);
	return unused;
}

static void *sleep_and_wake(void *unused)
{
	CHECK(rte_eth_dev_rx_intr_enable(0, 0) == 0 && rte_eth_dev_rx_intr_disable(0, 0) == 0);
	finished = true;
	return unused;
}

static void interrupts(void)
{
	start(2, 2, (struct rte_eth_conf){.intr_conf.rxq = 1});
	CHECK(rte_eth_dev_rx_queue_stop(0, 1) == 0);
	gate_shut = true;
	pthread_t controller = spawn(start_second_queue);
	AWAIT(at_gate);
	pthread_t poller = spawn(sleep_and_wake);
	AWAIT(finished);
	gate_shut = false;
	CHECK(pthread_join(poller, NULL) == 0 && pthread_join(controller, NULL) == 0);
}

static void *enable_interrupt(void *unused)
{
	CHECK(rte_eth_dev_rx_intr_enable(0, 1) == 0);
	return unused;
}

static void interrupt_during_start(void)
{
	start(2, 2, (struct rte_eth_conf){.intr_conf.rxq = 1});
	CHECK(rte_eth_dev_rx_queue_stop(0, 1) == 0);
	gate_shut = true;
	pthread_t controller = spawn(start_second_queue);
	AWAIT(at_gate);
	pthread_t poller = spawn(enable_interrupt);
	usleep(200000);
	gate_shut = false;
	CHECK(pthread_join(poller, NULL) == 0 && pthread_join(controller, NULL) == 0);
}

static void mtu(void)
{
	struct rte_eth_stats stats;

	start(1, 1, (struct rte_eth_conf){0});
	CHECK(rte_eth_dev_set_mtu(0, 9000) == -EBUSY);
	CHECK(rte_eth_dev_stop(0) == 0 && rte_eth_dev_start(0) == 0);
	CHECK(rte_eth_dev_stop(0) == 0 && rte_eth_dev_set_mtu(0, 9000) == 0);
	CHECK(rte_eth_dev_start(0) == 0);
	arrive(2, 9014);
	arrive(3, 1514);
	CHECK(discard(64) == 3 && rte_eth_stats_get(0, &stats) == 0 && stats.ierrors == 2);

	CHECK(rte_eth_dev_stop(0) == 0);
	start(1, 1, (struct rte_eth_conf){.rxmode.offloads = RTE_ETH_RX_OFFLOAD_SCATTER});
	CHECK(rte_eth_dev_stop(0) == 0 && rte_eth_dev_set_mtu(0, 9000) == 0);
	CHECK(rte_eth_dev_start(0) == 0);
	arrive(2, 9014);
	CHECK(discard(64) == 2);
}

static void missing_queue(void)
{
	start(2, 1, (struct rte_eth_conf){.intr_conf.rxq = 1});
	arrive(10, 60);
	CHECK(discard(64) == 10);
	CHECK(rte_eth_dev_rx_intr_enable(0, 0) == 0 && rte_eth_dev_rx_intr_enable(0, 1) < 0);
}

static cpu_set_t control_cpus;

/* Alarms ring on one of DPDK's control threads. */
static void move_control_thread(void *unused)
{
	(void)unused;
	CPU_SET(sched_getcpu(), &control_cpus);
	CHECK(sched_setaffinity(0, sizeof(control_cpus), &control_cpus) == 0);
	finished = true;
}

static bool event_thread_is_with_control_threads(void)
{
	DIR *threads = opendir("/proc/self/task");
	bool found = false;

	for (struct dirent *thread; (thread = readdir(threads));) {
		char path[300], name[32] = "";
		cpu_set_t cpus;

		snprintf(path, sizeof(path), "/proc/self/task/%s/comm", thread->d_name);
		FILE *file = fopen(path, "r");
		if (file && fgets(name, sizeof(name), file) && strstr(name, "pollux-events"))
			found = !sched_getaffinity(atoi(thread->d_name), sizeof(cpus), &cpus) &&
				CPU_EQUAL(&cpus, &control_cpus);
		if (file)
			fclose(file);
	}
	closedir(threads);
	return found;
}

static void affinity(void)
{
	struct rte_eth_dev_info info;

	CHECK(rte_eal_alarm_set(1, move_control_thread, NULL) == 0);
	AWAIT(finished);
	CHECK(rte_eth_dev_info_get(0, &info) == 0 && rte_dev_remove(info.device) == 0);
	CHECK(rte_dev_probe("0000:7f:00.0") == 0);
	AWAIT(event_thread_is_with_control_threads());
}

#define CASE(name) {#name, name}

int main(int argc, char **argv)
{
	const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {
		CASE(port_stop), CASE(queue_stop), CASE(gauges), CASE(monitor),
		CASE(interrupts), CASE(interrupt_during_start),
		CASE(mtu), CASE(missing_queue), CASE(affinity),
	};

	sim = begin(argc, argv);
	pool = rte_pktmbuf_pool_create("pool", 1024, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
	CHECK(pool != NULL);
	real_dequeue = rte_mempool_get_ops(pool->ops_index)->dequeue;
	rte_mempool_get_ops(pool->ops_index)->dequeue = gated_dequeue;
	for (size_t i = 0; i < RTE_DIM(cases); i++) {
		if (strcmp(cases[i].name, getenv("CASE")) == 0) {
			cases[i].run();
			puts(cases[i].name);
		}
	}
	CHECK(rte_eth_dev_stop(0) == 0 && rte_eth_dev_close(0) == 0 && rte_mempool_full(pool));
	return end(sim);
}
