/* A port of DPDK's bonding or failsafe driver, above two simulated ones, of which the first then fails. */
#include <unistd.h>

#include "../harness.h"

static struct pollux_sim *sim;
static uint16_t upper;

/* Whether a frame that comes by this cable is received, and goes out by it again. */
static bool reflects(unsigned cable)
{
	uint8_t frame[60] = {2, 9, 9, 9, 9, 9, 2, 1, 1, 1, 1, 1, 0x88, 0xb5};
	struct rte_mbuf *burst[32];
	uint16_t count, sent;

	CHECK(pollux_sim_inject(sim, cable, frame, sizeof(frame)) == 0 && pollux_sim_settle(sim) == 0);
	for (int poll = 0; poll < 4; poll++) {
		count = rte_eth_rx_burst(upper, 0, burst, 32);
		sent = rte_eth_tx_burst(upper, 0, burst, count);
		rte_pktmbuf_free_bulk(burst + sent, count - sent);
	}
	CHECK(pollux_sim_settle(sim) == 0);
	return pollux_sim_take_sent(sim, cable, frame, sizeof(frame)) == sizeof(frame);
}

static void await_reflection(unsigned cable)
{
	for (int tries = 0; !reflects(cable); tries++)
		CHECK(tries < 3000 && usleep(10000) == 0);
	while (pollux_sim_take_sent(sim, !cable, (char[60]){0}, 60) > 0)
		;
	for (int frames = 0; frames < 1000; frames++)
		CHECK(reflects(cable));
}

int main(int argc, char **argv)
{
	struct rte_eth_conf conf = {.intr_conf.lsc = 1};

	CHECK((sim = pollux_sim_start((const char *[]){"", ""}, 2, false)) != NULL);
	CHECK(pollux_sim_keep(sim, 0, 1 << 20) == 0 && pollux_sim_keep(sim, 1, 1 << 20) == 0);
	CHECK(rte_eal_init(argc, argv) >= 0 && rte_eth_dev_get_port_by_name(getenv("UPPER"), &upper) == 0);
	struct rte_mempool *pool = rte_pktmbuf_pool_create("pool", 4095, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
	CHECK(rte_eth_dev_configure(upper, 1, 1, &conf) == 0);
	CHECK(rte_eth_rx_queue_setup(upper, 0, 256, 0, NULL, pool) == 0 && rte_eth_tx_queue_setup(upper, 0, 256, 0, NULL) == 0);
	CHECK(rte_eth_dev_start(upper) == 0 && rte_eth_promiscuous_enable(upper) == 0);
	await_reflection(0);
	CHECK(!reflects(1));
	/* Failsafe heeds no link, with any driver beneath it. */
	CHECK((strstr(getenv("UPPER"), "bond") ? pollux_sim_set_link(sim, 0, false) : pollux_sim_fault(sim, 0, "removal")) == 0);
	await_reflection(1);
	CHECK(*pollux_sim_breaches(sim) == 0);
	return rte_eth_dev_stop(upper);
}
