/*
 * Preloaded into DPDK's l3fwd, to time its forwarding loop on a simulated port.
 *
 * The card is stepped in a receive callback, and the clock runs from the end of each callback to
 * the start of the next. So a span is one whole turn of the loop, and has nothing of the simulator.
 *
 * The environment gives CONTENDER, SLICES and PACKETS. The last line printed is JSON.
 */
#include <dlfcn.h>
#include <signal.h>

#include "../timing.h"

#define BURST 32
#define FRAME 64
#define TTL_AT 22

static struct pollux_sim *sim;
static uint64_t slices, packets;
static double overhead;
static char *report;

static const char *setting(const char *name)
{
	CHECK(getenv(name) != NULL);
	return getenv(name);
}

int rte_eal_init(int argc, char **argv)
{
	int (*original)(int, char **) = dlsym(RTLD_NEXT, "rte_eal_init");
	char *all[64] = {argv[0], NO_OTHER_CARD};
	const int added = 3;

	CHECK(argc + added < (int)RTE_DIM(all));
	sim = start_card("", 1, false, &all[2]);
	all[3] = device_option(sim, 0, setting("CONTENDER"));
	memcpy(all + 1 + added, argv + 1, (argc - 1) * sizeof(*argv));
	int used = original(argc + added, all);
	return used < 0 ? used : used - added;
}

/* Keeping frames is slow, so only those of the warm-up are looked at. */
static void inspect_sent(void)
{
	uint8_t frame[FRAME];
	int64_t length, count = 0;

	for (; (length = pollux_sim_take_sent(sim, 0, frame, sizeof(frame))); count++)
		CHECK(length == FRAME - RTE_ETHER_CRC_LEN && frame[TTL_AT] == 63);
	CHECK(count > 0 && pollux_sim_keep(sim, 0, 0) == 0);
}

/* The first slice warms up, and is not reported. */
static void end_slice(struct tally tally, uint64_t elapsed)
{
	static uint64_t slice;
	static FILE *out;
	static size_t size;

	if (slice == 0) {
		inspect_sent();
		CHECK((out = open_memstream(&report, &size)) != NULL);
	} else {
		fputs(slice > 1 ? "," : "", out);
		print_slice(out, 0, tally, elapsed, overhead);
	}
	if (slice++ == slices)
		CHECK(fclose(out) == 0 && pollux_sim_hold(sim) == 0);
}

static uint16_t between_turns(uint16_t port, uint16_t queue, struct rte_mbuf **received, uint16_t count,
			      uint16_t room, void *unused)
{
	static uint64_t start, slice_start, idle_turns;
	static struct tally tally;
	const uint64_t now = stamp();

	if (count > 0) {
		tally.cycles += now - start;
		tally.spans++;
		tally.bursts++;
		tally.packets += count;
	}
	if (tally.packets >= packets) {
		end_slice(tally, now - slice_start);
		tally = (struct tally){0};
		slice_start = rte_rdtsc();
	}
	/* l3fwd ends at a signal, once the card has been idle for longer than it holds packets back. */
	idle_turns = pollux_sim_step(sim) == 0 && count == 0 ? idle_turns + 1 : 0;
	if (idle_turns > 0)
		rte_delay_us(100);
	if (idle_turns == 10)
		raise(SIGINT);
	start = stamp();
	return count;
}

static void print_report(void)
{
	printf("{\"overhead\":%.1f,\"slices\":[%s]}\n", overhead, report);
}

int rte_eal_mp_remote_launch(lcore_function_t *loop, void *argument, enum rte_rmt_call_main_t call_main)
{
	typeof(rte_eal_mp_remote_launch) *original = dlsym(RTLD_NEXT, "rte_eal_mp_remote_launch");

	/* The EAL calls it too. */
	if (call_main != CALL_MAIN)
		return original(loop, argument, call_main);
	slices = atoi(setting("SLICES"));
	packets = atoi(setting("PACKETS"));
	overhead = span_overhead();
	CHECK(rte_eth_add_rx_callback(find_port(sim, 0, setting("CONTENDER")), 0, between_turns, NULL) != NULL);
	CHECK(pollux_sim_set_batch(sim, 0, BURST) == 0 && pollux_sim_set_runs(sim, 0, 64) == 0);
	CHECK(pollux_sim_generate(sim, 0, FRAME, FLOWS) == 0 && pollux_sim_release(sim) == 0);
	int outcome = original(loop, argument, call_main);

	int64_t sent = pollux_sim_counter(sim, 0, "sent");
	CHECK(sent >= (int64_t)((slices + 1) * packets) && sent == pollux_sim_counter(sim, 0, "delivered"));
	CHECK(*pollux_sim_breaches(sim) == 0 && atexit(print_report) == 0);
	return outcome;
}
