/* Scheduled sends, on a card whose clock moves a millisecond in each step, and a ring that runs low. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

#include <rte_mbuf_dyn.h>
#include <rte_power_intrinsics.h>

#include "script.h"

#define MILLISECOND 1000000

static int time_field;
static uint64_t time_flag, base;

static atomic_bool ticking;
static pthread_t ticker;

static void *tick(void *unused)
{
	while (ticking && pollux_sim_step(sim) >= 0)
		usleep(20000);
	return unused;
}

/* Stock's start waits for its clock queue, so the card runs until `take_time`. */
static int use_times(void)
{
	ticking = true;
	CHECK(pthread_create(&ticker, NULL, tick, NULL) == 0);
	return rte_mbuf_dyn_tx_timestamp_register(&time_field, &time_flag);
}

/* A frame's timestamp is the one time that both drivers can tell on every card. */
static int take_time(void)
{
	uint8_t frame[128];
	struct rte_mbuf *mbufs[4];
	uint64_t unused;

	ticking = false;
	CHECK(pthread_join(ticker, NULL) == 0);
	CHECK(pollux_sim_step(sim) >= 0 && pollux_sim_step(sim) >= 0);
	CHECK(pollux_sim_inject(sim, PORT, frame, unhex(text("frame"), frame, sizeof(frame))) == 0);
	CHECK(pollux_sim_step(sim) > 0 && rte_eth_rx_burst(PORT, 0, mbufs, 4) == 1);
	base = *RTE_MBUF_DYNFIELD(mbufs[0], time_field, uint64_t *);
	rte_pktmbuf_free(mbufs[0]);
	return rte_eth_read_clock(PORT, &unused);
}

/* The time is in the middle of its step. */
void schedule(struct rte_mbuf *packet)
{
	if (text("after")) {
		*RTE_MBUF_DYNFIELD(packet, time_field, uint64_t *) = base + number("after", 0) * MILLISECOND - MILLISECOND / 2;
		packet->ol_flags |= time_flag;
	}
}

static int send_in_time(void)
{
	uint8_t frame[128];

	CHECK(rte_eth_tx_burst(PORT, 0, pending, pending_count) == pending_count);
	for (int step = 1; step < 3000; step++) {
		CHECK(pollux_sim_step(sim) >= 0);
		for (; pollux_sim_take_sent(sim, PORT, frame, sizeof(frame)) > 0; pending_count--)
			printf("left in step %d\n", step);
	}
	return pending_count;
}

static int threshold(void)
{
	uint16_t queue = 0;
	uint8_t percent;

	if (text("percent"))
		return rte_eth_rx_avail_thresh_set(PORT, 0, number("percent", 0));
	CHECK(pollux_sim_settle(sim) == 0);
	for (int tries = number("await", 0) ? 60000 : 20; tries > 0; tries--, usleep(1000))
		if (rte_eth_rx_avail_thresh_query(PORT, &queue, &percent) == 1)
			return printf("queue %u is under %u\n", queue, percent) < 0;
	return 0;
}

static int monitor(void)
{
	struct rte_power_monitor_cond condition;

	CHECK(rte_eth_get_monitor_addr(PORT, 0, &condition) == 0 && condition.size == 1);
	printf("would sleep: %d\n", condition.fn(*(volatile uint8_t *)condition.addr, condition.opaque) == 0);
	return 0;
}

const struct command timing_commands[] = {
	{"use_times", use_times}, {"take_time", take_time}, {"send_in_time", send_in_time},
	{"threshold", threshold}, {"monitor", monitor}, {NULL, NULL},
};
