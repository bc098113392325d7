/* The settings of one row of the benchmark, and one timed slice of it. */
#pragma once

#include "../harness.h"

#define MAX_QUEUES 16
#define MAX_BURST 64

enum work { IO, RX, TX, MACSWAP, EMPTY, CHECKSUM, TSO };

struct row {
	enum work work;
	unsigned frame, burst, descriptors, queues, flows;
	int runs;
	bool fast_free, free_running;
};

struct tally {
	/* Inside the timed spans. */
	uint64_t cycles, spans;
	/* Every frame that was handed to the card, the calls that received some, and those packets. */
	uint64_t frames, bursts, packets;
};

extern struct row row;
extern struct pollux_sim *sim;
extern struct rte_mempool *pool;

/* The cycles of a span with nothing in it. */
double span_overhead(void);
/* Runs the row's work on a port until it has done so many packets, or empty polls. */
struct tally run_slice(uint16_t port, uint64_t packets);
/* Forwards what is left in the port's rings, and returns how many frames that was. */
uint64_t drain(uint16_t port);
