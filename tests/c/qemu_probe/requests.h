/* What a program can ask of the plugin: `syscall(PROBE_CALL, request, address)`. */
#pragma once

#include <stdint.h>

#define PROBE_CALL 7011

enum {
	/* Writes the thread's instructions so far to the address. */
	PROBE_COUNT,
	/* Has the thread's events go to the trace there, or with null to none. */
	PROBE_TRACE,
};

/* 0 for a load or 1 for a store, and its address; or a barrier's instruction, and where that is. */
struct probe_event {
	uint64_t what, address;
};

struct probe_trace {
	uint64_t length, room;
	struct probe_event *events;
};
