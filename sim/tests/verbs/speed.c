/*
 * How many 64-byte frames a second the stepped card carries in and out. The forwarder here is the
 * least that the card accepts, and its time is counted too.
 */
#include <time.h>

#include "rig.h"

enum { RING = 256, BURST = 32, FLOWS = 1024, ROUNDS = 100000, REPEATS = 15 };

static double measure(int run_length)
{
	set_up("");
	pollux_sim_generate(sim, 0, 64, FLOWS);
	pollux_sim_verify(sim, 0, 64, FLOWS);
	pollux_sim_set_batch(sim, 0, BURST);
	pollux_sim_set_runs(sim, 0, run_length);
	struct ibv_cq *cq = make_compressing_cq(RING - 1, MLX5DV_CQE_RES_FORMAT_HASH, 64);
	struct ibv_wq *wq = make_wq(cq, RING, 0, NULL);
	struct ibv_qp *qp = ready_qp(make_cq(1, NULL), RING);
	struct mlx5dv_cq completions = cq_ring(cq);
	struct mlx5dv_rwq receives = wq_ring(wq);
	struct mlx5dv_qp sends = qp_ring(qp);
	hash_everything_to(wq);
	for (int i = 0; i < RING; i++)
		mlx5dv_set_data_seg((struct mlx5_wqe_data_seg *)receives.buf + i, SLOT,
				    region->lkey, (uintptr_t)memory[i]);
	pollux_sim_release(sim);

	struct timespec start, end;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
	for (uint32_t round = 0, block = 0; round < ROUNDS; round++) {
		*receives.dbrec = htobe32((round * BURST + RING / 2) & 0xffff);
		*completions.dbrec = htobe32(round * BURST & 0xffffff);
		pollux_sim_step(sim);
		/* Enhanced multi-packet sends of 16 frames, five blocks each. */
		struct mlx5_wqe_data_seg *units = sends.sq.buf, *control;
		for (uint32_t taken = 0; taken < BURST; taken += 16, block += 5) {
			uint32_t unit = block * 4, mask = sends.sq.wqe_cnt * 4 - 1;
			control = &units[unit & mask];
			mlx5dv_set_ctrl_seg((void *)control, block, 0x29, 0, qp->qp_num, 0, 18, 0, 0);
			memset(control + 1, 0, 16);
			for (uint32_t i = 0; i < 16; i++)
				mlx5dv_set_data_seg(
					&units[(unit + 2 + i) & mask], FRAME_LENGTH, region->lkey,
					(uintptr_t)memory[(round * BURST + taken + i) % RING]);
		}
		sends.dbrec[MLX5_SND_DBR] = htobe32(block & 0xffff);
		memcpy(sends.bf.reg, control, 8);
	}
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);

	CHECK(counter("verified") == (ROUNDS - 1) * BURST && counter("lost") == 0);
	double microseconds = (end.tv_sec - start.tv_sec) * 1e6 + (end.tv_nsec - start.tv_nsec) / 1e3;
	return counter("verified") / microseconds;
}

static int ascending(const void *one, const void *other)
{
	return *(const double *)one < *(const double *)other ? -1 : 1;
}

CASE(speed)
{
	const char *names[] = {"no compression", "short runs", "long runs"};
	const int run_lengths[] = {1, POLLUX_SIM_RUNS_SHORT, 64};
	double rates[3][REPEATS];

	for (int repeat = 0; repeat < REPEATS; repeat++)
		for (int row = 0; row < 3; row++)
			rates[row][repeat] = measure(run_lengths[row]);
	for (int row = 0; row < 3; row++) {
		qsort(rates[row], REPEATS, sizeof(double), ascending);
		fprintf(stderr, "%s: %.1f million frames a second (%.1f to %.1f)\n", names[row],
			rates[row][REPEATS / 2], rates[row][0], rates[row][REPEATS - 1]);
	}
}
