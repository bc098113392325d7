/* Each way of breaking the card's rules is put in words, beside the card's own error completion. */
#include "rig.h"

/* One frame by pointer, in one block. */
struct send {
	struct mlx5_wqe_ctrl_seg control;
	uint8_t parser_offsets[4], checksums, parser_flags;
	__be16 mss;
	__be32 metadata;
	__be16 inline_length, inline_start;
	struct mlx5_wqe_data_seg data, unused;
};

static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct mlx5dv_qp ring;

/* Writes a good descriptor into the first block, for a case to spoil. */
static struct send *prepare(const char *spec)
{
	set_up(spec);
	qp = ready_qp(cq = make_cq(DEPTH - 1, NULL), DEPTH);
	take_everything(qp);
	ring = qp_ring(qp);
	struct send *send = memset(ring.sq.buf, 0, sizeof(*send));
	mlx5dv_set_ctrl_seg(&send->control, 0, MLX5_OPCODE_SEND, 0, qp->qp_num,
			    MLX5_WQE_CTRL_CQ_UPDATE, 3, 0, 0);
	memcpy(memory, frame, sizeof(frame));
	mlx5dv_set_data_seg(&send->data, sizeof(frame), region->lkey, (uintptr_t)memory);
	return send;
}

static void ring_doorbell(uint16_t blocks, const void *value)
{
	ring.dbrec[MLX5_SND_DBR] = htobe32(blocks);
	memcpy(ring.bf.reg, value, 8);
	pollux_sim_settle(sim);
}

static int syndrome(void)
{
	struct mlx5_err_cqe *entry = cq_ring(cq).buf;
	int opcode = entry->op_own >> 4;
	return opcode == MLX5_CQE_REQ_ERR || opcode == MLX5_CQE_RESP_ERR ? entry->syndrome : -1;
}

#define SPOILT(spec, change, kind, words)                                                          \
	do {                                                                                       \
		struct send *send = prepare(spec);                                                 \
		change;                                                                            \
		ring_doorbell(1, send);                                                            \
		BREACH(words);                                                                     \
		CHECK(syndrome() == MLX5_CQE_SYNDROME_LOCAL_##kind && counter("sent") == 0);       \
	} while (0)

CASE(nothing_is_sent_without_the_register)
{
	struct send *send = prepare("");
	ring.dbrec[MLX5_SND_DBR] = htobe32(1);
	pollux_sim_settle(sim);
	CHECK(counter("sent") == 0);
	ring_doorbell(1, send);
	CHECK(counter("sent") == 1 && syndrome() == -1);
}

CASE(doorbells)
{
	ring_doorbell(0, prepare(""));
	BREACH("does not yet cover");
	ring_doorbell(1000, prepare(""));
	BREACH("but the doorbell record says 1000");

	struct mlx5_wqe_ctrl_seg other = prepare("")->control;
	other.qpn_ds ^= htobe32(1);
	ring_doorbell(1, &other);
	BREACH("but descriptor 0 begins with");
	other.qpn_ds ^= htobe32(1 << 20);
	ring_doorbell(1, &other);
	BREACH("uses its page");

	struct send *send = prepare("");
	CHECK(!move_qp(qp, IBV_QPS_RESET));
	ring_doorbell(1, send);
	BREACH("before it was ready");
	CHECK(counter("sent") == 0);
}

CASE(malformed_descriptors)
{
	SPOILT("", send->control.qpn_ds ^= htobe32(3), QP_OP_ERR, "its size is 0");
	SPOILT("", send->control.qpn_ds ^= htobe32(4), QP_OP_ERR, "announces only 1");
	SPOILT("", send->control.opmod_idx_opcode = htobe32(8), QP_OP_ERR, "no opcode 0x08");
	SPOILT("", send->control.opmod_idx_opcode ^= htobe32(0xfff0 << 8), QP_OP_ERR,
	       "calls itself descriptor 65520");
	SPOILT("", send->inline_length = htobe16(19), QP_OP_ERR, "19 inline bytes run past");
	SPOILT("", send->data.byte_count = 0, LENGTH_ERR, "means 2 GiB");
	SPOILT("", send->data.byte_count = htobe32(1 << 20), LENGTH_ERR, "gathers more than");
	SPOILT("", send->control.opmod_idx_opcode = htobe32(MLX5_OPCODE_TSO), QP_OP_ERR, "MSS is 0");
}

CASE(what_a_model_lacks)
{
	const __be32 enhanced = htobe32(0x29), legacy = htobe32(1 << 24 | MLX5_OPCODE_TSO);
	SPOILT("model=cx4lx", send->control.opmod_idx_opcode = enhanced, QP_OP_ERR, "no opcode");
	SPOILT("model=cx5", send->control.opmod_idx_opcode = legacy, QP_OP_ERR, "no opcode");
	SPOILT("model=cx4lx,vf=1", send->control.opmod_idx_opcode = legacy, QP_OP_ERR, "no opcode");
	SPOILT("model=cx4lx", (send->control.opmod_idx_opcode = legacy, send->mss = htobe16(64)),
	       QP_OP_ERR, "differ from the length");
	SPOILT("model=cx4", send->parser_offsets[1] = 7, QP_OP_ERR, "no software parser");
	SPOILT("model=cx4", send->inline_length = htobe16(1 << 15), QP_OP_ERR, "insert VLAN tags");

	ring_doorbell(1, prepare("model=cx4"));
	BREACH("needs its first 18 bytes");
	CHECK(syndrome() == -1 && counter("tx_too_little_inline") == 1);
}

CASE(send_keys)
{
	SPOILT("", send->data.lkey ^= htobe32(1), PROT_ERR, "no memory region has this key");
	SPOILT("", ibv_dereg_mr(region), PROT_ERR, "no memory region has this key");
	SPOILT("", send->data.addr = htobe64((uintptr_t)memory + sizeof(memory) - 59), PROT_ERR,
	       "outside the key's memory region");
	SPOILT("", send->data.lkey = htobe32(ibv_reg_mr(ibv_alloc_pd(context), memory, SLOT, 0)->lkey),
	       PROT_ERR, "another protection domain");
}

CASE(receive_buffers)
{
	prepare("");
	post_buffer(qp, memory[1], SLOT, ibv_reg_mr(domain, memory[1], SLOT, 0)->lkey);
	arrive(1);
	BREACH("without local write access");
	CHECK(syndrome() == MLX5_CQE_SYNDROME_LOCAL_PROT_ERR && memory[1][0] == 0);

	prepare("");
	ring.dbrec[MLX5_RCV_DBR] = htobe32(DEPTH + 1);
	arrive(1);
	BREACH("holds 16 descriptors");
}

CASE(overrun)
{
	set_up("");
	take_everything(qp = ready_qp(cq = make_cq(3, NULL), DEPTH));
	for (int i = 0; i < 5; i++)
		post_buffer(qp, memory[i], SLOT, region->lkey);
	arrive(4);
	CHECK(!*pollux_sim_breaches(sim));
	arrive(1);
	BREACH("overran its 4 entries");
	struct ibv_async_event event;
	CHECK(!ibv_get_async_event(context, &event) && event.event_type == IBV_EVENT_CQ_ERR);
	CHECK(event.element.cq == cq);
}

CASE(arming_without_the_record)
{
	prepare("");
	struct mlx5dv_cq completions = cq_ring(cq);
	__be64 value = htobe64(1ull << 32 | completions.cqn);
	memcpy((uint8_t *)completions.cq_uar + MLX5_CQ_DOORBELL, &value, 8);
	pollux_sim_settle(sim);
	BREACH("armed without its record");
}
