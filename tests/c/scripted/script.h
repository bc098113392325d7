/* A script has one command to a line: a verb, then words of the form key=value. */
#pragma once

#include <inttypes.h>

#include "../harness.h"

#define PORT 0
#define MAX_QUEUES 16

struct command {
	const char *verb;
	/* The result is printed. */
	int (*run)(void);
};

extern const struct command port_commands[], traffic_commands[], control_commands[],
	flow_commands[], statistics_commands[], timing_commands[];
extern struct pollux_sim *sim;
extern struct rte_mempool *pool;
extern uint16_t rx_queues;
/* The next burst to send. */
extern struct rte_mbuf *pending[256];
extern uint16_t pending_count;

/* Gives a packet the time that the command's `after` says, if any. */
void schedule(struct rte_mbuf *packet);

/* These read the current command. */
char *text(const char *key);
uint64_t number(const char *key, uint64_t otherwise);
/* Names joined by "|", each one the name of a bit. */
uint64_t flags(const char *key, const char *(*name_of)(uint64_t bit));

/* Decodes hexadecimal digits up to the first other character, and returns the length. */
size_t unhex(const char *digits, void *into, size_t room);
void print_hex(const void *bytes, size_t length);
