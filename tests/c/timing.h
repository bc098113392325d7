/* What the benchmark's programs share: the clock, the processors, and how a contender is named. */
#pragma once

#include <sched.h>

#include <rte_cycles.h>
#include <rte_version.h>

#include "harness.h"

/* From 25.07, stock by default keeps its send queues in memory that only DevX can register. */
#if RTE_VERSION >= RTE_VERSION_NUM(25, 7, 0, 0)
#define FOR_VERBS ",txq_mem_algn=0"
#else
#define FOR_VERBS ""
#endif

/* It is no card, and keeps DPDK from probing any by itself. */
#define NO_OTHER_CARD "--allow=7f:1f.7"
#define FLOWS 1024

struct tally {
	/* Inside the timed spans. */
	uint64_t cycles, spans;
	/* Every frame that was handed to the card, the calls that received some, and those packets. */
	uint64_t frames, bursts, packets;
};

#ifdef __aarch64__
#include <unistd.h>

#include "qemu_probe/requests.h"

/* Under QEMU time means nothing, so instructions are counted. */
static inline uint64_t stamp(void)
{
	uint64_t count = 0;

	syscall(PROBE_CALL, PROBE_COUNT, &count);
	CHECK(count > 0);
	return count;
}
#else
#include <x86intrin.h>

/* The fences keep the driver's loads and stores inside its span. */
static inline uint64_t stamp(void)
{
	_mm_mfence();
	_mm_lfence();
	uint64_t now = __rdtsc();
	_mm_lfence();
	return now;
}
#endif

/* The cycles of a span with nothing in it. */
static inline double span_overhead(void)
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

/* `elapsed` is the slice's cycles with the simulator's. */
static inline void print_slice(FILE *to, unsigned contender, struct tally tally, uint64_t elapsed, double overhead)
{
	fprintf(to, "{\"contender\":%u,\"cycles\":%.3f,\"mpps\":%.3f,\"burst\":%.2f}", contender,
		(tally.cycles - overhead * tally.spans) / tally.packets,
		tally.packets / 1e6 * rte_get_tsc_hz() / elapsed, (double)tally.packets / RTE_MAX(tally.bursts, 1u));
}

/* Starts the card on the first processor that we may use. `lcores` then gives DPDK the last. */
static inline struct pollux_sim *start_card(const char *spec, unsigned ports, bool threaded, char **lcores)
{
	const char *specs[RTE_MAX_ETHPORTS];
	cpu_set_t allowed, one;
	int first = -1, last = -1;

	CHECK(ports <= RTE_DIM(specs) && sched_getaffinity(0, sizeof(allowed), &allowed) == 0);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &allowed)) {
			first = first < 0 ? cpu : first;
			last = cpu;
		}
	CPU_ZERO(&one);
	CPU_SET(first, &one);
	CHECK(sched_setaffinity(0, sizeof(one), &one) == 0);
	for (unsigned i = 0; i < ports; i++)
		specs[i] = spec;
	struct pollux_sim *sim = pollux_sim_start(specs, ports, threaded);
	CHECK(sim != NULL && sched_setaffinity(0, sizeof(allowed), &allowed) == 0);
	CHECK(asprintf(lcores, "--lcores=0@%d", last) > 0);
	return sim;
}

/* A contender is "stock" or "pollux", then its device arguments. */
static inline bool is_stock(const char *contender)
{
	return strncmp(contender, "stock", 5) == 0;
}

/* The EAL option that gives a simulated port to a contender. */
static inline char *device_option(struct pollux_sim *sim, unsigned cable, const char *contender)
{
	const char *address = pollux_sim_pci_address(sim, cable), *devargs = strchrnul(contender, ',');
	char *option;

	if (is_stock(contender))
		CHECK(asprintf(&option, "--allow=%s,driver=mlx5%s%s", address, devargs,
			       strstr(devargs, "dv_flow_en=0") ? FOR_VERBS : "") > 0);
	else
		CHECK(asprintf(&option, "--vdev=net_pollux%u,pci=%s%s", cable, address, devargs) > 0);
	return option;
}

/* DPDK's number for that port, which the contender must indeed have got. */
static inline uint16_t find_port(struct pollux_sim *sim, unsigned cable, const char *contender)
{
	struct rte_eth_dev_info info;
	uint16_t port;

	CHECK(rte_eth_dev_get_port_by_name(pollux_sim_pci_address(sim, cable), &port) == 0);
	CHECK(rte_eth_dev_info_get(port, &info) == 0);
	CHECK(strcmp(info.driver_name, is_stock(contender) ? "mlx5_pci" : "net_pollux") == 0);
	return port;
}
