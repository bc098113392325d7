/* The timed loops. Every contender runs the same machine code here. */
#include <x86intrin.h>

#include <rte_ip.h>
#include <rte_tcp.h>

#include "bench.h"

#define TSO_SEGMENT 1400
#define TSO_SEGMENTS 4
/* A contender that moves nothing in this many turns cannot do the row. */
#define PATIENCE 100000000

/* The fences keep the driver's loads and stores inside its span. */
static inline uint64_t stamp(void)
{
	_mm_mfence();
	_mm_lfence();
	uint64_t now = __rdtsc();
	_mm_lfence();
	return now;
}

double span_overhead(void)
{
	uint64_t least = UINT64_MAX;

	for (int trial = 0; trial < 20; trial++) {
		uint64_t sum = 0;

		for (int i = 0; i < 1000; i++) {
			uint64_t start = stamp();
			sum += stamp() - start;
		}
		least = RTE_MIN(least, sum);
	}
	return least / 1000.0;
}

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
		packets[i]->ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_UDP_CKSUM;
}

/* No packet is dropped: a full ring waits for the card. */
static inline void send_all(uint16_t port, uint16_t queue, struct rte_mbuf **packets, uint16_t count)
{
	for (uint16_t sent = 0; sent < count;) {
		sent += rte_eth_tx_burst(port, queue, packets + sent, count - sent);
		CHECK(sent == count || row.free_running);
	}
}

static __rte_always_inline void forward(uint16_t port, enum work work, struct tally *tally)
{
	struct rte_mbuf *packets[MAX_BURST];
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
		packets[i]->ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_TCP_SEG;
		packets[i]->tx_offload = rte_mbuf_tx_offload(14, 20, 20, TSO_SEGMENT, 0, 0, 0);
	}
	uint64_t start = stamp();
	send_all(port, 0, packets, row.burst);
	tally->cycles += stamp() - start;
	tally->spans++;
	tally->bursts++;
	tally->packets += row.burst;
	tally->frames += row.burst * TSO_SEGMENTS;
}

struct tally run_slice(uint16_t port, uint64_t packets)
{
	struct tally tally = {0};

	for (uint64_t turns = 0; tally.packets < packets; turns++) {
		CHECK(tally.packets > 0 || turns < (row.free_running ? PATIENCE : 1000));
		if (!row.free_running)
			pollux_sim_step(sim);
		switch (row.work) {
		case IO: forward(port, IO, &tally); break;
		case RX: forward(port, RX, &tally); break;
		case TX: forward(port, TX, &tally); break;
		case MACSWAP: forward(port, MACSWAP, &tally); break;
		case CHECKSUM: forward(port, CHECKSUM, &tally); break;
		case EMPTY: poll_empty(port, &tally); break;
		case TSO: segment(port, &tally); break;
		}
	}
	return tally;
}

uint64_t drain(uint16_t port)
{
	struct tally tally = {0};

	for (int idle = 0; idle < 3; idle++) {
		uint64_t before = tally.frames;

		CHECK(pollux_sim_settle(sim) == 0);
		forward(port, IO, &tally);
		idle = tally.frames == before ? idle : 0;
	}
	return tally.frames;
}
