/* The settings of one row of the benchmark, and one timed slice of it. */
#pragma once

#include <rte_ip.h>
#include <rte_tcp.h>
#include <rte_udp.h>

#include "../timing.h"

#define MAX_QUEUES 16
#define MAX_BURST 64
#define ROUTER_PORTS 3
#define TSO_SEGMENT 1400
#define TSO_SEGMENTS 4
#define LRO_SEGMENT 1448
#define LRO_SEGMENTS 8
#define VLAN_TCI 100

#define ASK_IP (RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM)
#define ASK_TCP (ASK_IP | RTE_MBUF_F_TX_TCP_CKSUM)
#define ASK_UDP (ASK_IP | RTE_MBUF_F_TX_UDP_CKSUM)

enum work { IO, RX, TX, MACSWAP, EMPTY, CHECKSUM, MIXED, VLAN, TSO, ROUTER, ROUTER_SOFTWARE, GENERATOR, LRO };

struct row {
	enum work work;
	unsigned frame, burst, descriptors, queues;
	/* For each contender. */
	unsigned ports;
	int runs;
	bool rx_offloads, fast_free, free_running;
};

struct contender {
	const char *name;
	/* The simulator's number for the first port, which is the one that receives. */
	unsigned cable;
	uint16_t ports[ROUTER_PORTS];
};

extern struct row row;
extern struct pollux_sim *sim;
extern struct rte_mempool *pool;

static inline bool routes(void)
{
	return row.work == ROUTER || row.work == ROUTER_SOFTWARE;
}

/* Whether the work makes its own frames, and so leaves none in a ring. */
static inline bool makes_frames(void)
{
	return row.work == TSO || row.work == GENERATOR || row.work == LRO;
}

/* No packet is dropped: a full ring waits for the card. */
static inline void send_all(uint16_t port, uint16_t queue, struct rte_mbuf **packets, uint16_t count)
{
	for (uint16_t sent = 0; sent < count;) {
		sent += rte_eth_tx_burst(port, queue, packets + sent, count - sent);
		CHECK(sent == count || row.free_running);
	}
}

static inline void add_span(struct tally *tally, uint64_t start, uint64_t packets)
{
	tally->cycles += stamp() - start;
	tally->spans++;
	tally->bursts += packets > 0;
	tally->packets += packets;
	tally->frames += packets;
}

/* work.c */
/* Runs the row's work until it has done so many packets, or empty polls. */
struct tally run_slice(const struct contender *contender, uint64_t packets);
/* Passes on what is left in the rings, and returns how many frames that was. */
uint64_t drain(const struct contender *contender);

/* applications.c: one timed turn each. */
void set_up_applications(void);
void route(const uint16_t *ports, struct tally *tally);
void generate(uint16_t port, struct tally *tally);

/* lro.c: one timed turn, whose packets are segments. */
void receive_merged(const struct contender *contender, struct tally *tally);

/* inspect.c */
/* Checks and counts the frames that a contender's ports have kept. */
uint64_t inspect_sent(const struct contender *contender);
