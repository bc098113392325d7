/* The timed loops. Every contender runs the same machine code here. */
#include "bench.h"

/* A contender that moves nothing in this many turns cannot do the row. */
#define PATIENCE 100000000

static inline void swap_addresses(struct rte_mbuf **packets, uint16_t count)
{
	for (uint16_t i = 0; i < count; i++) {
		struct rte_ether_hdr *header = rte_pktmbuf_mtod(packets[i], struct rte_ether_hdr *);
		struct rte_ether_addr source = header->src_addr;

		header->src_addr = header->dst_addr;
		header->dst_addr = source;
	}
}

static inline void ask_for_checksums(struct rte_mbuf **packets, uint16_t count)
{
	for (uint16_t i = 0; i < count; i++)
		packets[i]->ol_flags = ASK_UDP;
}

static inline void ask_for_tags(struct rte_mbuf **packets, uint16_t count)
{
	for (uint16_t i = 0; i < count; i++) {
		packets[i]->ol_flags = RTE_MBUF_F_TX_VLAN;
		packets[i]->vlan_tci = VLAN_TCI;
	}
}

/* Of ten packets, six ask for TCP's checksums, three for UDP's and one for none. No pattern repeats. */
static void draw_requests(uint64_t *requests)
{
	static unsigned seed = 1;

	for (unsigned i = 0; i < row.burst; i++) {
		int tenth = rand_r(&seed) % 10;

		requests[i] = tenth < 6 ? ASK_TCP : tenth < 9 ? ASK_UDP : 0;
	}
}

static __rte_always_inline void forward(uint16_t port, enum work work, struct tally *tally)
{
	struct rte_mbuf *packets[MAX_BURST];
	uint64_t requests[MAX_BURST];

	if (work == MIXED)
		draw_requests(requests);
	uint64_t start = stamp(), end = 0, received = 0, bursts = 0;

	for (uint16_t queue = 0; queue < row.queues; queue++) {
		uint16_t count = rte_eth_rx_burst(port, queue, packets, row.burst);

		if (work == RX)
			end = stamp();
		if (work == TX)
			start = stamp();
		if (work == MACSWAP)
			swap_addresses(packets, count);
		if (work == CHECKSUM)
			ask_for_checksums(packets, count);
		if (work == VLAN)
			ask_for_tags(packets, count);
		for (uint16_t i = 0; work == MIXED && i < count; i++)
			packets[i]->ol_flags = requests[i];
		send_all(port, queue, packets, count);
		received += count;
		bursts += count > 0;
	}
	if (work != RX)
		end = stamp();
	if (received > 0 || !row.free_running) {
		tally->cycles += end - start;
		tally->spans++;
	}
	tally->packets += received;
	tally->frames += received;
	tally->bursts += bursts;
}

static void poll_empty(uint16_t port, struct tally *tally)
{
	struct rte_mbuf *packets[MAX_BURST];
	uint64_t start = stamp(), received = 0;

	for (int i = 0; i < 256; i++)
		received += rte_eth_rx_burst(port, 0, packets, row.burst);
	tally->cycles += stamp() - start;
	tally->spans++;
	tally->packets += 256;
	CHECK(received == 0);
}

static void segment(uint16_t port, struct tally *tally)
{
	const uint16_t payload = TSO_SEGMENT * TSO_SEGMENTS;
	struct {
		struct rte_ether_hdr ethernet;
		struct rte_ipv4_hdr ip;
		struct rte_tcp_hdr tcp;
	} headers = {
		.ethernet = {.dst_addr = {{2}}, .ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV4)},
		.ip = {.version_ihl = RTE_IPV4_VHL_DEF, .next_proto_id = IPPROTO_TCP,
		       .total_length = rte_cpu_to_be_16(40 + payload)},
		.tcp = {.data_off = 5 << 4},
	};
	struct rte_mbuf *packets[MAX_BURST];

	CHECK(rte_pktmbuf_alloc_bulk(pool, packets, row.burst) == 0);
	for (unsigned i = 0; i < row.burst; i++) {
		memcpy(rte_pktmbuf_append(packets[i], sizeof(headers) + payload), &headers, sizeof(headers));
		packets[i]->ol_flags = ASK_IP | RTE_MBUF_F_TX_TCP_SEG;
		packets[i]->tx_offload = rte_mbuf_tx_offload(14, 20, 20, TSO_SEGMENT, 0, 0, 0);
	}
	uint64_t start = stamp();
	send_all(port, 0, packets, row.burst);
	add_span(tally, start, row.burst);
	tally->frames += row.burst * (TSO_SEGMENTS - 1);
}

static void turn(const struct contender *contender, struct tally *tally)
{
	const uint16_t port = contender->ports[0];

	switch (row.work) {
	case IO: forward(port, IO, tally); break;
	case RX: forward(port, RX, tally); break;
	case TX: forward(port, TX, tally); break;
	case MACSWAP: forward(port, MACSWAP, tally); break;
	case CHECKSUM: forward(port, CHECKSUM, tally); break;
	case MIXED: forward(port, MIXED, tally); break;
	case VLAN: forward(port, VLAN, tally); break;
	case EMPTY: poll_empty(port, tally); break;
	case TSO: segment(port, tally); break;
	case ROUTER:
	case ROUTER_SOFTWARE: route(contender->ports, tally); break;
	case GENERATOR: generate(port, tally); break;
	case LRO: receive_merged(contender, tally); break;
	}
}

struct tally run_slice(const struct contender *contender, uint64_t packets)
{
	struct tally tally = {0};

	for (uint64_t turns = 0; tally.packets < packets; turns++) {
		CHECK(tally.packets > 0 || turns < (row.free_running ? PATIENCE : 1000));
		if (!row.free_running)
			pollux_sim_step(sim);
		turn(contender, &tally);
	}
	return tally;
}

uint64_t drain(const struct contender *contender)
{
	struct tally tally = {0};

	for (int idle = 0; idle < 3; idle++) {
		uint64_t before = tally.frames;

		CHECK(pollux_sim_settle(sim) == 0);
		if (!makes_frames())
			turn(contender, &tally);
		idle = tally.frames == before ? idle : 0;
	}
	return tally.frames;
}
