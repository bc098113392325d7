/* Runs every case that is linked in, and keeps the card that it uses. */
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

struct pollux_sim *sim;
struct ibv_context *context;
struct ibv_pd *domain;
struct ibv_mr *region;
_Alignas(4096) uint8_t memory[1024][SLOT];

const uint8_t frame[FRAME_LENGTH] = {
	2,    0,  0,   0,   0xbb, 2,   2,    0,    0,    0,    0xaa, 1,    8,    0,
	0x45, 0,  0,   46,  0,    0,   0,    0,    64,   17,   0x9d, 0x1c, 66,   9,
	149,  187, 161, 142, 100,  80,  0x0a, 0xea, 0x06, 0xe6, 0,    26,   0x10, 0x47,
};
uint8_t rss_key[40] = {
	0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67, 0x25, 0x3d, 0x43, 0xa3,
	0x8f, 0xb0, 0xd0, 0xca, 0x2b, 0xcb, 0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3,
	0x80, 0x30, 0xf2, 0x0c, 0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa,
};

static struct {
	const char *name;
	void (*run)(void);
} cases[100];
static size_t case_count;
static bool breach_expected;

void fail(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: %s (errno %d)\n", file, line, condition, errno);
	fprintf(stderr, "%s", sim ? pollux_sim_breaches(sim) : pollux_sim_error());
	exit(1);
}

void add_case(const char *name, void (*run)(void))
{
	CHECK(case_count < sizeof(cases) / sizeof(*cases));
	cases[case_count].name = name;
	cases[case_count++].run = run;
}

bool has_breach(const char *words)
{
	breach_expected = true;
	return strstr(pollux_sim_breaches(sim), words);
}

int64_t counter(const char *name)
{
	return pollux_sim_counter(sim, 0, name);
}

static void remove_card(void)
{
	CHECK(breach_expected || !*pollux_sim_breaches(sim));
	CHECK(!pollux_sim_stop(sim));
	breach_expected = false;
}

void open_card(const char *spec)
{
	if (sim)
		remove_card();
	CHECK(sim = pollux_sim_start(&spec, 1, false));
	int count;
	struct ibv_device **devices = ibv_get_device_list(&count);
	CHECK(devices && count > 0);
	CHECK(context = ibv_open_device(devices[count - 1]));
	ibv_free_device_list(devices);
}

void set_up(const char *spec)
{
	open_card(spec);
	CHECK(domain = ibv_alloc_pd(context));
	CHECK(region = ibv_reg_mr(domain, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE));
}

int main(void)
{
	int failures = 0, status;

	for (size_t i = 0; i < case_count; i++) {
		pid_t child = fork();
		if (child == 0) {
			alarm(60);
			cases[i].run();
			remove_card();
			exit(0);
		}
		CHECK(waitpid(child, &status, 0) == child);
		fprintf(stderr, "%s: %s\n", cases[i].name, status ? "FAILED" : "ok");
		failures += status != 0;
	}
	return failures || !case_count;
}
