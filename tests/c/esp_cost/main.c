/*
 * What the plugin spends on ESP packets, beside plain ones. On each port, one burst goes round through
 * the card's loopback. The application's work between the two calls is not timed.
 *
 * Usage: esp_cost ROUNDS EAL-OPTION...
 */
#include <rte_esp.h>
#include <rte_ip.h>

#include "../security.h"
#include "../timing.h"

enum { BURST = 32, RING = 256, SLICES = 21, FIRST_SPI = 256, MOST_TUNNELS = 4 };

struct frame {
	struct rte_ether_hdr ethernet;
	struct rte_ipv4_hdr ip;
	struct rte_esp_hdr esp;
	uint8_t iv[8], inside[46], padding_length, next_header, icv[16];
};

static struct circuit {
	const char *name;
	/* They take turns within each burst. */
	unsigned tunnels;
	uint16_t port;
	void *context, *senders[MOST_TUNNELS];
	uint32_t sequence;
	double receive[SLICES], send[SLICES], ratio[SLICES];
} circuits[] = {{"plain", 0}, {"one tunnel", 1}, {"four in turn", MOST_TUNNELS}};

static struct pollux_sim *sim;
static struct rte_mempool *mbufs, *sessions;

static void protect(struct circuit *circuit, struct rte_mbuf **burst)
{
	for (unsigned i = 0; i < BURST && circuit->tunnels > 0; i++) {
		struct frame *frame = rte_pktmbuf_mtod(burst[i], struct frame *);
		unsigned turn = i % circuit->tunnels;

		frame->esp.spi = rte_cpu_to_be_32(FIRST_SPI + turn);
		frame->esp.seq = rte_cpu_to_be_32(++circuit->sequence);
		memcpy(frame->iv + 4, &frame->esp.seq, sizeof(frame->esp.seq));
		burst[i]->ol_flags = RTE_MBUF_F_TX_SEC_OFFLOAD;
		CHECK(rte_security_set_pkt_metadata(circuit->context, circuit->senders[turn], burst[i], NULL) == 0);
	}
}

static void start(struct circuit *circuit, unsigned cable)
{
	const uint16_t port = circuit->port = find_port(sim, cable, "pollux");
	const struct rte_eth_conf conf = {
		.lpbk_mode = 1,
		.rxmode.offloads = circuit->tunnels ? RTE_ETH_RX_OFFLOAD_SECURITY : 0,
		.txmode.offloads = RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE | (circuit->tunnels ? RTE_ETH_TX_OFFLOAD_SECURITY : 0),
	};
	struct frame frame = {
		.ethernet.ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV4),
		.ip = {.version_ihl = RTE_IPV4_VHL_DEF, .time_to_live = 64, .next_proto_id = IPPROTO_ESP,
		       .total_length = RTE_BE16(20 + 16 + 46 + 18)},
		.next_header = IPPROTO_IPIP,
	};
	struct rte_mbuf *burst[BURST];

	CHECK(rte_eth_dev_configure(port, 1, 1, &conf) == 0 && rte_eth_tx_queue_setup(port, 0, RING, 0, NULL) == 0);
	CHECK(rte_eth_rx_queue_setup(port, 0, RING, 0, NULL, mbufs) == 0 && rte_eth_dev_start(port) == 0);
	CHECK(pollux_sim_set_runs(sim, cable, 64) == 0 && pollux_sim_keep(sim, cable, 0) == 0);
	CHECK(rte_eth_macaddr_get(port, &frame.ethernet.dst_addr) == 0);
	circuit->context = rte_eth_dev_get_sec_ctx(port);
	for (unsigned i = 0; i < circuit->tunnels; i++) {
		const struct rte_flow_item_esp spec = {.hdr.spi = rte_cpu_to_be_32(FIRST_SPI + i)};
		const struct rte_flow_item esp = {.type = RTE_FLOW_ITEM_TYPE_ESP, .spec = &spec};

		circuit->senders[i] = esp_session(port, sessions, FIRST_SPI + i, true, false, 16);
		CHECK(secure(port, true, &esp, circuit->senders[i], NULL));
		CHECK(secure(port, false, &esp, esp_session(port, sessions, FIRST_SPI + i, false, false, 16), NULL));
	}
	CHECK(rte_pktmbuf_alloc_bulk(mbufs, burst, BURST) == 0);
	for (unsigned i = 0; i < BURST; i++)
		memcpy(rte_pktmbuf_append(burst[i], RTE_ETHER_HDR_LEN + rte_be_to_cpu_16(frame.ip.total_length)), &frame,
		       sizeof(frame));
	protect(circuit, burst);
	CHECK(rte_eth_tx_burst(port, 0, burst, BURST) == BURST);
}

/* Every packet must come round each time, and in a tunnel be found authentic. */
static void measure(struct circuit *circuit, unsigned slice, unsigned rounds, double overhead)
{
	const uint64_t verdicts = RTE_MBUF_F_RX_SEC_OFFLOAD | RTE_MBUF_F_RX_SEC_OFFLOAD_FAILED;
	uint64_t receiving = 0, sending = 0;
	struct rte_mbuf *burst[BURST];

	for (unsigned round = 0; round < rounds; round++) {
		pollux_sim_step(sim);
		uint64_t before = stamp();
		uint16_t count = rte_eth_rx_burst(circuit->port, 0, burst, BURST);

		receiving += stamp() - before;
		CHECK(count == BURST);
		for (unsigned i = 0; i < BURST; i++)
			CHECK((burst[i]->ol_flags & verdicts) == (circuit->tunnels ? RTE_MBUF_F_RX_SEC_OFFLOAD : 0));
		protect(circuit, burst);
		before = stamp();
		count = rte_eth_tx_burst(circuit->port, 0, burst, BURST);
		sending += stamp() - before;
		CHECK(count == BURST);
	}
	circuit->receive[slice] = ((double)receiving / rounds - overhead) / BURST;
	circuit->send[slice] = ((double)sending / rounds - overhead) / BURST;
	circuit->ratio[slice] = (circuit->receive[slice] + circuit->send[slice]) /
				(circuits[0].receive[slice] + circuits[0].send[slice]);
}

static int by_value(const void *one, const void *other)
{
	return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

static double median(double *figures)
{
	qsort(figures, SLICES, sizeof(*figures), by_value);
	return figures[SLICES / 2];
}

int main(int argc, char **argv)
{
	char *eal[64] = {"esp_cost", NO_OTHER_CARD};
	int count = 2;

	CHECK(argc >= 2 && argc < 32 && atoi(argv[1]) > 0);
	sim = start_card("model=cx6dx,crypto=1", RTE_DIM(circuits), false, &eal[count++]);
	for (int i = 2; i < argc; i++)
		eal[count++] = argv[i];
	for (unsigned cable = 0; cable < RTE_DIM(circuits); cable++)
		eal[count++] = device_option(sim, cable, "pollux");
	CHECK(rte_eal_init(count, eal) >= 0);
	mbufs = rte_pktmbuf_pool_create("mbufs", 4095, 256, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0);
	sessions = rte_mempool_create("sessions", 16, rte_security_session_get_size(rte_eth_dev_get_sec_ctx(0)), 0, 0,
				      NULL, NULL, NULL, NULL, 0, 0);
	for (unsigned cable = 0; cable < RTE_DIM(circuits); cable++)
		start(&circuits[cable], cable);
	double overhead = span_overhead();

	for (unsigned turn = 0; turn < SLICES * RTE_DIM(circuits); turn++)
		measure(&circuits[turn % RTE_DIM(circuits)], turn / RTE_DIM(circuits), atoi(argv[1]), overhead);
	puts("On the simulator, in cycles a packet:\n              receive     send  times plain");
	for (struct circuit *it = circuits; it < circuits + RTE_DIM(circuits); it++)
		printf("%-12s %8.1f %8.1f %12.2f\n", it->name, median(it->receive), median(it->send), median(it->ratio));
	return end(sim);
}
