/* Queues that start late and stop early, a paced queue, refusals, link events, faults and removal. */
#include <stdatomic.h>
#include <unistd.h>

#include <rte_flow.h>

#include "../harness.h"

static struct pollux_sim *sim;
static struct rte_mempool *pool;
static atomic_int events[RTE_ETH_EVENT_MAX];

static void close_removed_port(void)
{
	CHECK(rte_eth_dev_is_removed(0) && rte_eth_promiscuous_disable(0) < 0);
	CHECK(rte_eth_dev_stop(0) == 0 && rte_eth_dev_close(0) == 0);
}

static int on_event(uint16_t port, enum rte_eth_event_type type, void *unused, void *result)
{
	struct rte_eth_link link;

	(void)unused, (void)result;
	/* Applications call back into the driver from here. */
	if (rte_eth_link_get_nowait(port, &link) != 0)
		CHECK(type == RTE_ETH_EVENT_INTR_RMV || rte_eth_dev_is_removed(port));
	if (type == RTE_ETH_EVENT_INTR_RMV && getenv("CLOSE_IN_CALLBACK"))
		close_removed_port();
	events[type]++;
	return 0;
}

static void await_events(enum rte_eth_event_type type, int count)
{
	for (int tries = 0; events[type] < count; tries++) {
		CHECK(tries < 60000 && pollux_sim_settle(sim) == 0);
		usleep(1000);
	}
}

/* Returns how many of ten frames come back out. */
static int forward(void)
{
	struct rte_mbuf *packets[32];
	uint8_t frame[100] = {2};
	int forwarded = 0;

	for (int i = 0; i < 10; i++)
		CHECK(pollux_sim_inject(sim, 0, frame, sizeof(frame)) == 0);
	for (int round = 0; round < 4; round++) {
		CHECK(pollux_sim_settle(sim) == 0);
		uint16_t count = rte_eth_rx_burst(0, 0, packets, 32);
		uint16_t sent = rte_eth_tx_burst(0, 0, packets, count);
		rte_pktmbuf_free_bulk(packets + sent, count - sent);
	}
	while (pollux_sim_take_sent(sim, 0, frame, sizeof(frame)) > 0)
		forwarded++;
	return forwarded;
}

static void stop_and_start_queues(void)
{
	struct rte_eth_rxq_info info;

	CHECK(rte_eth_rx_queue_info_get(0, 0, &info) == 0 && info.nb_desc == 128);
	CHECK(info.queue_state == RTE_ETH_QUEUE_STATE_STOPPED && rte_mempool_full(pool));
	CHECK(forward() == 0);
	for (int round = 0; round < 3; round++) {
		CHECK(rte_eth_dev_rx_queue_start(0, 0) == 0 && forward() == 10);
		CHECK(rte_eth_dev_tx_queue_stop(0, 0) == 0 && forward() == 0);
		CHECK(rte_eth_dev_rx_queue_stop(0, 0) == 0 && rte_mempool_full(pool));
		CHECK(rte_eth_dev_tx_queue_start(0, 0) == 0 && forward() == 0);
	}
	CHECK(rte_eth_dev_rx_queue_start(0, 0) == 0);
}

static void recover_from_faults(void)
{
	const char *faults[] = {"rx_length", "rx_fatal", "tx_fatal", "cq_overrun"};

	for (size_t i = 0; i < RTE_DIM(faults); i++) {
		CHECK(pollux_sim_fault(sim, 0, faults[i]) == 0 && forward() < 10);
		for (int tries = 0; forward() != 10; tries++)
			CHECK(tries < 60000 && usleep(1000) == 0);
	}
	CHECK(statistic("rx_q0_recoveries") >= 1 && statistic("tx_q0_recoveries") >= 1);
	CHECK(rte_eth_xstats_reset(0) == 0 && statistic("rx_q0_recoveries") == 0);
}

static const char *refuse_mark(uint32_t id)
{
	struct rte_flow_item pattern[] = {{.type = RTE_FLOW_ITEM_TYPE_END}};
	struct rte_flow_action actions[] = {
		{RTE_FLOW_ACTION_TYPE_MARK, &(struct rte_flow_action_mark){id}},
		{RTE_FLOW_ACTION_TYPE_END, NULL},
	};
	struct rte_flow_error error;

	CHECK(rte_flow_validate(0, &(struct rte_flow_attr){.ingress = 1}, pattern, actions, &error) < 0);
	return error.message;
}

/* An application may try other rules before it prints why the first was refused. */
static void keep_a_refusal(void)
{
	const char *first = refuse_mark(4000000000), *last = NULL;

	for (uint32_t i = 1; i <= 1024; i++)
		last = refuse_mark(4000000000 + i);
	CHECK(strstr(first, "the mark is 4000000000") && strstr(last, "log"));
	CHECK(refuse_mark(4000000000) == first);
}

int main(int argc, char **argv)
{
	struct rte_eth_conf conf = {.intr_conf = {.lsc = 1, .rmv = 1}};
	struct rte_eth_link link;

	sim = begin(argc, argv);
	pool = rte_pktmbuf_pool_create("pool", 1024, 32, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
	CHECK(pool != NULL && rte_eth_dev_configure(0, 1, 1, &conf) == 0);
	CHECK(!rte_eth_rx_queue_setup(0, 0, 100, 0, &(struct rte_eth_rxconf){.rx_deferred_start = 1}, pool));
	CHECK(rte_eth_tx_queue_setup(0, 0, 128, 0, NULL) == 0);
	CHECK(rte_eth_dev_callback_register(0, RTE_ETH_EVENT_INTR_LSC, on_event, NULL) == 0);
	CHECK(rte_eth_dev_callback_register(0, RTE_ETH_EVENT_INTR_RMV, on_event, NULL) == 0);

	CHECK(rte_eth_set_queue_rate_limit(0, 0, 1000) == 0 && pollux_sim_record(sim) == 0);
	CHECK(rte_eth_dev_start(0) == 0);
	CHECK(strstr(pollux_sim_recording(sim), "modify_sq from=ready state=ready changes=0x1"));
	CHECK(rte_eth_set_queue_rate_limit(0, 0, UINT32_MAX) == -EINVAL);
	CHECK(rte_eth_set_queue_rate_limit(0, 0, 0) == 0 && rte_eth_dev_stop(0) == 0);
	CHECK(rte_eth_dev_start(0) == 0 && rte_eth_promiscuous_enable(0) == 0);
	report_routines(0);
	stop_and_start_queues();
	recover_from_faults();
	keep_a_refusal();

	for (int change = 1; change <= 2; change++) {
		CHECK(pollux_sim_set_link(sim, 0, change == 2) == 0);
		await_events(RTE_ETH_EVENT_INTR_LSC, change);
		CHECK(rte_eth_link_get_nowait(0, &link) == 0 && link.link_status == (change == 2));
	}

	CHECK(forward() == 10 && pollux_sim_fault(sim, 0, "removal") == 0);
	await_events(RTE_ETH_EVENT_INTR_RMV, 1);
	if (!getenv("CLOSE_IN_CALLBACK")) {
		CHECK(forward() == 0);
		close_removed_port();
	}
	CHECK(!rte_eth_dev_is_valid_port(0) && rte_mempool_full(pool));
	return end(sim);
}
