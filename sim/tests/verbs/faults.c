/* Each fault and quirk shows as it would on a card. */
#include "rig.h"

#define FAULT(name) CHECK(!pollux_sim_fault(sim, 0, name))

static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct mlx5_cqe64 *entries;
static struct mlx5dv_cq completions;
static struct mlx5dv_rwq receives;

static void prepare(const char *spec)
{
	set_up(spec);
	take_everything(qp = ready_qp(cq = make_cq(4 * DEPTH, NULL), DEPTH));
	for (int i = 0; i < DEPTH; i++)
		post_buffer(qp, memory[i], SLOT, region->lkey);
}

/* A queue of 32 compressed completions, read here and not by libmlx5. */
static void prepare_runs(uint8_t format, const char *quirk)
{
	set_up("");
	pollux_sim_set_runs(sim, 0, 64);
	CHECK(!quirk || !pollux_sim_set_quirk(sim, 0, quirk, true));
	struct ibv_wq *wq = make_wq(cq = make_compressing_cq(31, format, 64), 64, 0, NULL);
	hash_everything_to(wq);
	entries = (completions = cq_ring(cq)).buf;
	receives = wq_ring(wq);
	for (int i = 0; i < 64; i++)
		mlx5dv_set_data_seg((struct mlx5_wqe_data_seg *)receives.buf + i, SLOT,
				    region->lkey, (uintptr_t)memory[i]);
	*receives.dbrec = htobe32(64);
}

/* The number of frames in the run that begins at `slot`, or 0 if none does. */
static uint32_t run_at(int slot)
{
	return mlx5dv_get_cqe_format(&entries[slot]) == 3 ? be32toh(entries[slot].byte_cnt) : 0;
}

static uint32_t mini_word(int slot, int word)
{
	return be32toh(((__be32 *)&entries[slot])[word]);
}

static enum ibv_event_type next_event(void)
{
	struct ibv_async_event event;
	CHECK(!ibv_get_async_event(context, &event));
	ibv_ack_async_event(&event);
	return event.event_type;
}

CASE(commands)
{
	set_up("");
	FAULT("command=1");
	CHECK(cq = make_cq(8, NULL));
	REFUSED(make_cq(8, NULL), ENOMEM);
	FAULT("teardown=0");
	CHECK(make_cq(8, NULL) && ibv_destroy_cq(cq) == EBUSY && !ibv_destroy_cq(cq));
	CHECK(pollux_sim_fault(sim, 0, "stall") && strstr(pollux_sim_error(), "stall=STEPS"));
}

CASE(a_length_error_costs_one_frame)
{
	prepare("");
	FAULT("rx_length");
	arrive(2);
	CHECK(next_completion(cq).status == IBV_WC_LOC_LEN_ERR && !next_completion(cq).status);
}

CASE(a_fatal_receive_error_flushes)
{
	prepare("");
	FAULT("rx_fatal");
	arrive(2);
	CHECK(next_completion(cq).status == IBV_WC_LOC_PROT_ERR);
	for (int i = 1; i < DEPTH; i++)
		CHECK(next_completion(cq).status == IBV_WC_WR_FLUSH_ERR);
	CHECK(counter("rx_fatal_error") == 1 && counter("rx_queue_not_ready") == 1);
}

CASE(a_fatal_send_error_flushes_until_reset)
{
	prepare("");
	struct ibv_sge part = {(uintptr_t)memory, sizeof(frame), region->lkey};
	struct ibv_send_wr *refused, request = {.sg_list = &part, .num_sge = 1, .opcode = IBV_WR_SEND};
	FAULT("tx_fatal");
	CHECK(!ibv_post_send(qp, &request, &refused) && !ibv_post_send(qp, &request, &refused));
	CHECK(next_completion(cq).status == IBV_WC_LOC_PROT_ERR);
	CHECK(next_completion(cq).status == IBV_WC_WR_FLUSH_ERR);
	CHECK(!move_qp(qp, IBV_QPS_RESET));
	start_qp(qp);
	CHECK(!ibv_post_send(qp, &request, &refused) && !pollux_sim_settle(sim));
	CHECK(counter("sent") == 1 && counter("tx_fatal_error") == 1 && counter("tx_flushed") == 1);
}

CASE(an_overrun_queue_stays_unusable)
{
	prepare("");
	FAULT("cq_overrun");
	arrive(3);
	CHECK(next_event() == IBV_EVENT_CQ_ERR && counter("rx_cq_overrun") == 3);
}

CASE(stalled_then_slow)
{
	prepare("");
	for (int i = 0; i < 9; i++)
		pollux_sim_feed(sim, 0, frame, sizeof(frame));
	FAULT("stall=2");
	FAULT("slow=4");
	const int delivered[] = {0, 0, 1, 2, 9};
	for (int step = 0; step < 5; step++)
		CHECK(pollux_sim_step(sim) > 0 && counter("delivered") == delivered[step]);
}

CASE(a_link_flap)
{
	prepare("");
	FAULT("link_flap=3");
	arrive(1);
	CHECK(next_event() == IBV_EVENT_PORT_ERR && next_event() == IBV_EVENT_PORT_ACTIVE);
	arrive(1);
	CHECK(counter("rx_link_down") == 1 && counter("delivered") == 1);
}

static uint64_t out_of_buffer(void)
{
	char path[512];
	snprintf(path, sizeof(path), "%s/ports/1/hw_counters/out_of_buffer",
		 context->device->ibdev_path);
	FILE *file = fopen(path, "r");
	unsigned long long count;
	CHECK(file && fscanf(file, "%llu", &count) == 1 && !fclose(file));
	return count;
}

CASE(the_drop_counter_wraps)
{
	prepare("");
	FAULT("counter_wrap");
	CHECK(out_of_buffer() == UINT32_MAX);
	arrive(DEPTH + 3);
	CHECK(out_of_buffer() == 2);
	prepare("faults=1");
	CHECK(out_of_buffer() >= UINT32_MAX - 100);
}

CASE(mini_entries_in_each_format)
{
	prepare_runs(MLX5DV_CQE_RES_FORMAT_HASH, NULL);
	arrive(9);
	/* Microsoft's value for this flow. */
	CHECK(run_at(0) == 9 && mini_word(1, 14) == 0x51ccc178 && mini_word(8, 1) == sizeof(frame));
	CHECK(entries[2].op_own == MLX5_CQE_INVALID << 4 && mini_word(2, 0) == 0);

	/* With good checksums, the sum of all behind the L2 header negates the pseudo-header's. */
	const uint32_t sum = 0x2231;
	prepare_runs(MLX5DV_CQE_RES_FORMAT_CSUM, NULL);
	arrive(3);
	CHECK(mini_word(1, 4) == sum << 16);
	prepare_runs(MLX5DV_CQE_RES_FORMAT_CSUM_STRIDX, NULL);
	arrive(3);
	CHECK(mini_word(1, 4) == (sum << 16 | 2));
}

CASE(errors_are_compressed_too)
{
	prepare_runs(MLX5DV_CQE_RES_FORMAT_HASH, NULL);
	for (int i = 0; i < 3; i++)
		FAULT("rx_length");
	arrive(5);
	CHECK(run_at(0) == 3 && mlx5dv_get_cqe_opcode(entries) == MLX5_CQE_RESP_ERR);
	CHECK(run_at(3) == 2);
}

CASE(runs_cross_the_rings_end_only_as_a_quirk)
{
	for (int crosses = 0; crosses < 2; crosses++) {
		prepare_runs(MLX5DV_CQE_RES_FORMAT_HASH, crosses ? "runs_cross_ring_end" : NULL);
		arrive(30);
		*completions.dbrec = htobe32(30);
		arrive(10);
		CHECK(run_at(30) == (crosses ? 10 : 2));
	}
}

CASE(garbage_in_holes)
{
	prepare_runs(MLX5DV_CQE_RES_FORMAT_HASH, "garbage");
	arrive(3);
	CHECK(run_at(0) == 3 && mini_word(1, 6) != 0 && mini_word(2, 0) != 0);
}

CASE(a_pause_before_the_title)
{
	prepare_runs(MLX5DV_CQE_RES_FORMAT_HASH, "pause_before_title");
	for (int i = 0; i < 3; i++)
		pollux_sim_inject(sim, 0, frame, sizeof(frame));
	pollux_sim_step(sim);
	CHECK(run_at(0) == 0 && mini_word(1, 1) == sizeof(frame));
	pollux_sim_step(sim);
	CHECK(run_at(0) == 3);
}
