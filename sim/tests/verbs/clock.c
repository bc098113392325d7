/* The card's clock and the kernel's account of it, as libmlx5 reads them. */
#include <time.h>

#include "rig.h"

static void step(int times)
{
	while (times--)
		pollux_sim_step(sim);
}

static uint64_t to_nanoseconds(uint64_t cycles)
{
	struct mlx5dv_clock_info info;
	CHECK(!mlx5dv_get_clock_info(context, &info));
	return mlx5dv_ts_to_ns(&info, cycles);
}

static uint64_t system_time(void)
{
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_sec * 1000000000ull + now.tv_nsec;
}

/* A clock that stood still would keep this waiting until the case is ended. */
CASE(it_goes_on_between_steps)
{
	open_card("");
	for (int i = 0; i < 3; i++)
		for (uint64_t before = read_clock(); read_clock() == before;)
			nanosleep(&(struct timespec){0, 100000}, NULL);
}

CASE(it_starts_where_it_is_set_and_drifts_as_told)
{
	open_card("model=cx6dx,clock=5000,drift=250,clock_step=1000000");
	CHECK(read_clock() == 5000);
	step(4);
	CHECK(read_clock() == 5000 + 4 * 1000250);
	CHECK(!pollux_sim_set_drift(sim, 0, -0.5));
	step(2);
	CHECK(read_clock() == 5000 + 4 * 1000250 + 1999999);
	CHECK(!pollux_sim_set_clock(sim, 0, 7) && read_clock() == 7);
	CHECK(pollux_sim_set_drift(sim, 0, 1e6) && strstr(pollux_sim_error(), "parts per million"));
}

CASE(the_kernel_counts_from_the_systems_time_at_the_nominal_rate)
{
	const char *specs[] = {"model=cx5,drift=100,clock_step=1000000000,clock=2199000000000",
			       "model=cx6dx,drift=100,clock_step=1000000000"};
	for (int i = 0; i < 2; i++) {
		uint64_t before = system_time();
		open_card(specs[i]);
		uint64_t start = to_nanoseconds(read_clock());
		CHECK(before <= start && start <= system_time());
		/* Far past what a reader can multiply, and past the wrap of the 41 bits it uses. */
		for (uint64_t second = 1; second < 3000; second++) {
			step(1);
			int64_t error = to_nanoseconds(read_clock()) - start - second * 1000100000;
			/* Linux rounds its multiplier, by under four parts in a billion. */
			CHECK(llabs(error) < 1000 + 4 * (int64_t)second);
		}
	}
}

CASE(a_send_completion_has_the_time_of_departure)
{
	set_up("model=cx6dx,clock=1000,clock_step=10");
	struct ibv_cq_init_attr_ex wish = {
		.cqe = DEPTH, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
	struct ibv_cq_ex *cq = ibv_create_cq_ex(context, &wish);
	struct ibv_qp *qp = ready_qp(ibv_cq_ex_to_cq(cq), DEPTH);
	/* Neither when it was posted, nor when the completion is read. */
	CHECK(!pollux_sim_fault(sim, 0, "stall=5"));
	post_send(qp, FRAME_LENGTH, IBV_SEND_SIGNALED);
	while (!counter("sent"))
		step(1);
	CHECK(read_clock() == 1060);
	step(5);
	CHECK(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}));
	CHECK(!cq->status && ibv_wc_read_completion_ts(cq) == 1060);
}
