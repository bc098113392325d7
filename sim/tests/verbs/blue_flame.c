/* libmlx5's own BlueFlame sends are found whole and raise no alarm; spoilt copies are breaches. */
#include <pthread.h>

#include "rig.h"

enum { MOST_INLINE = 400, QUEUES = 20 };

static struct ibv_qp *inlining_qp(struct ibv_cq *cq)
{
	struct ibv_qp_init_attr_ex wish = raw_qp_wish(cq, DEPTH);
	wish.cap.max_inline_data = MOST_INLINE;
	struct ibv_qp *qp = ibv_create_qp_ex(context, &wish);
	start_qp(qp);
	return qp;
}

CASE(each_descriptor_that_fits_comes_by_blue_flame)
{
	set_up("");
	struct ibv_cq *cq = make_cq(DEPTH, NULL);
	struct ibv_qp *qp = inlining_qp(cq);
	uint8_t sent[SLOT];
	/* Two segments and a length come before the frame, in a buffer of 256 bytes. */
	for (int length = 60, fitting = 0; length <= MOST_INLINE; length++) {
		memset(memory, length, length);
		post_send(qp, length, IBV_SEND_SIGNALED | IBV_SEND_INLINE);
		CHECK(!next_completion(cq).status);
		CHECK(pollux_sim_take_sent(sim, 0, sent, SLOT) == length);
		CHECK(!memcmp(sent, memory, length));
		fitting += 36 + length <= 256;
		CHECK(counter("blue_flame") == fitting);
	}
}

static void *send_many(void *number)
{
	struct ibv_cq *cq = make_cq(QUEUES * DEPTH, NULL);
	struct ibv_qp *qps[QUEUES];
	for (int i = 0; i < QUEUES; i++)
		qps[i] = inlining_qp(cq);
	unsigned seed = (uintptr_t)number;
	for (int round = 0; round < 300; round++) {
		int posted = 1 + rand_r(&seed) % DEPTH;
		for (int i = 0; i < posted; i++) {
			uint8_t bytes[MOST_INLINE];
			memset(bytes, rand_r(&seed), sizeof(bytes));
			struct ibv_sge part = {(uintptr_t)bytes, 60 + rand_r(&seed) % 250, 0};
			struct ibv_send_wr *refused, request = {
				.sg_list = &part, .num_sge = 1, .opcode = IBV_WR_SEND,
				.send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE};
			CHECK(!ibv_post_send(qps[rand_r(&seed) % QUEUES], &request, &refused));
		}
		for (struct ibv_wc done; posted; posted -= ibv_poll_cq(cq, 1, &done))
			pollux_sim_step(sim);
		/* What a destroyed queue left in a register must not count against the others. */
		CHECK(!ibv_destroy_qp(qps[round % QUEUES]));
		qps[round % QUEUES] = inlining_qp(cq);
	}
	return NULL;
}

/* Each thread steps the card while the others are in mid-copy, on registers that libmlx5 shares. */
CASE(threads_that_share_registers_raise_no_alarm)
{
	set_up("");
	pthread_t threads[3];
	for (uintptr_t i = 0; i < 3; i++)
		CHECK(!pthread_create(&threads[i], NULL, send_many, (void *)i));
	for (int i = 0; i < 3; i++)
		CHECK(!pthread_join(threads[i], NULL));
	CHECK(counter("sent") >= 3 * 300 && counter("lost") == 0);
}

static struct ibv_qp *qp;
static struct mlx5dv_qp ring;

static void prepare(void)
{
	set_up("");
	ring = qp_ring(qp = ready_qp(make_cq(DEPTH, NULL), DEPTH));
}

/* Posts block `index`, with the frame in that slot of `memory`, and gives its words. */
static uint64_t *announce(int index)
{
	struct mlx5_wqe_data_seg *units = memset((char *)ring.sq.buf + 64 * index, 0, 64);
	mlx5dv_set_ctrl_seg((void *)units, index, MLX5_OPCODE_SEND, 0, qp->qp_num, 0, 3, 0, 0);
	mlx5dv_set_data_seg(&units[2], FRAME_LENGTH, region->lkey, (uintptr_t)memory[index]);
	ring.dbrec[MLX5_SND_DBR] = htobe32(index + 1);
	return (uint64_t *)units;
}

static uint64_t *half(int number)
{
	return (uint64_t *)((char *)ring.bf.reg + number % 2 * ring.bf.size);
}

CASE(a_copy_that_differs_is_a_breach)
{
	for (int word = 1; word < 6; word++) {
		prepare();
		memcpy(half(word), announce(0), 64);
		half(word)[word] ^= 1;
		pollux_sim_settle(sim);
		BREACH("BlueFlame copy differs");
		CHECK(counter("blue_flame") == 0);
	}
	/* The address of the descriptor before, as a copy made too early would have. */
	prepare();
	uint64_t *first = memcpy(half(0), announce(0), 64), stale = first[5];
	pollux_sim_settle(sim);
	memcpy(half(1), announce(1), 64);
	half(1)[5] = stale;
	pollux_sim_settle(sim);
	BREACH("at byte 40");
}

CASE(padding_is_free_but_a_further_block_is_not)
{
	prepare();
	memcpy(half(0), announce(0), 64);
	half(0)[7] = 7;
	pollux_sim_settle(sim);
	CHECK(counter("blue_flame") == 1 && !*pollux_sim_breaches(sim));
	memcpy(half(1), announce(1), 128);
	pollux_sim_settle(sim);
	BREACH("at byte 64");
}

CASE(a_copy_may_be_found_at_any_stage)
{
	for (int words = 0; words < 8; words++) {
		prepare();
		uint64_t *descriptor = announce(0);
		memcpy(half(0), descriptor, 8 + 8 * words);
		pollux_sim_settle(sim);
		memcpy(half(0) + 1 + words, descriptor + 1 + words, 56 - 8 * words);
		/* The block is the driver's again, and plain doorbells come on top of the copy. */
		memset(descriptor, 0xee, 64);
		for (int index = 1; index < 4; index++) {
			*half(index) = *announce(index);
			pollux_sim_settle(sim);
		}
		CHECK(counter("sent") == 4 && counter("blue_flame") == (words == 7));
	}
}

CASE(the_halves_must_take_turns)
{
	prepare();
	for (int index = 0; index < 4; index++) {
		CHECK(!*pollux_sim_breaches(sim));
		memcpy(half(0), announce(index), 64);
		pollux_sim_settle(sim);
	}
	BREACH("take the two in turn");
}
