/* DevX: what the kernel lets through, and what it makes of firmware's answers. */
#include <sys/eventfd.h>

#include "parity.h"

static uint8_t in[512], out[512];
static _Alignas(4096) uint8_t rings[3 * 4096];
static struct mlx5dv_devx_umem *umem;
static struct mlx5dv_devx_uar *uar;
static struct mlx5dv_pd pd;

#define MAIL in, sizeof(in), out, sizeof(out)
#define NUMBER get(out, 0x48, 24)
/* A refusal's status and syndrome. */
#define ANSWER SHOW(get(out, 0, 64))

static void command(int opcode, uint32_t number)
{
	put(memset(in, 0, sizeof(in)), 0, 16, opcode);
	put(in, 0x48, 24, number);
}

static struct mlx5dv_devx_obj *create(void)
{
	return mlx5dv_devx_obj_create(context, MAIL);
}

static void cq_command(void)
{
	uint32_t eqn;
	CODE(mlx5dv_init_obj(&(struct mlx5dv_obj){.pd = {domain, &pd}}, MLX5DV_OBJ_PD));
	umem = MADE(mlx5dv_devx_umem_reg(context, rings, sizeof(rings), IBV_ACCESS_LOCAL_WRITE));
	uar = MADE(mlx5dv_devx_alloc_uar(context, MLX5DV_UAR_ALLOC_TYPE_NC));
	CODE(mlx5dv_devx_query_eqn(context, context->num_comp_vectors, &eqn));
	CODE(mlx5dv_devx_query_eqn(context, 0, &eqn));
	command(0x400, 0);
	put(in, 0xe3, 5, 4), put(in, 0xe8, 24, uar->page_id), put(in, 0x120, 32, eqn);
	put(in, 0x2c0, 32, umem->umem_id), put(in, 0xa0, 32, umem->umem_id), put(in, 0x240, 64, 8192);
}

static void queue_command(int opcode, uint32_t cqn, int log_wqe_bytes)
{
	command(opcode, 0);
	put(in, 0x148, 24, cqn), put(in, 0x2c8, 24, pd.pdn), put(in, 0x2e8, 24, uar->page_id);
	put(in, 0x280, 4, 1), put(in, 0x38c, 4, log_wqe_bytes), put(in, 0x39b, 5, 4);
	put(in, 0x3e0, 32, umem->umem_id), put(in, 0x400, 64, 4096);
	put(in, 0x3c0, 32, umem->umem_id), put(in, 0x300, 64, 8256);
}

static struct mlx5dv_devx_obj *make_sq(uint32_t cqn)
{
	command(0x816, 0), MADE(create());
	command(0x912, 0), put(in, 0x228, 24, NUMBER), MADE(create());
	queue_command(0x904, cqn, 6), put(in, 0x200, 16, 1), put(in, 0x268, 24, NUMBER);
	return create();
}

/* Prints the opcodes that each method passes to firmware, whatever that then says. */
static void filter(void)
{
	for (int method = 0; method < 2; method++) {
		for (int opcode = 0x100; opcode <= 0xd00; opcode++) {
			/* Only the ends of the open range. */
			if ((opcode > 0xb00 && opcode < 0xcff) || (opcode & 0xff) % 0xff > 0x85)
				continue;
			command(opcode, 0);
			struct mlx5dv_devx_obj *made = method ? create() : NULL;
			int error = method ? (made ? 0 : errno) : mlx5dv_devx_general_cmd(context, MAIL);
			if (error != EINVAL)
				printf(" %x:%d", opcode, error);
			if (made)
				mlx5dv_devx_obj_destroy(made);
		}
		puts("");
	}
}

static void events(struct mlx5dv_devx_obj *cq, struct mlx5dv_devx_obj *rq)
{
	MADE(mlx5dv_devx_create_event_channel(context, 2));
	struct mlx5dv_devx_event_channel *channel = MADE(mlx5dv_devx_create_event_channel(context, 1));
	for (int subject = 0; subject < 3; subject++) {
		struct mlx5dv_devx_obj *object = (struct mlx5dv_devx_obj *[]){NULL, cq, rq}[subject];
		for (uint16_t type = 0; type < 0x30; type++)
			if (!mlx5dv_devx_subscribe_devx_event(channel, object, 2, &type, 1))
				printf(" %x", type);
		puts("");
	}
	CODE(mlx5dv_devx_subscribe_devx_event(channel, cq, 34, (uint16_t[17]){0}, 1));
	CODE(mlx5dv_devx_subscribe_devx_event_fd(channel, eventfd(0, 0), cq, 0));
	CODE(mlx5dv_devx_subscribe_devx_event_fd(channel, 1, cq, 0));
	CODE(mlx5dv_devx_subscribe_devx_event_fd(channel, 999, cq, 0));
	mlx5dv_devx_destroy_event_channel(channel);

	struct mlx5dv_devx_cmd_comp *replies = MADE(mlx5dv_devx_create_cmd_comp(context));
	CODE(mlx5dv_devx_obj_query_async(cq, in, 16, 272, 7, replies));
	CODE(mlx5dv_devx_obj_query_async(rq, in, 16, 272, 7, replies));
	CODE(mlx5dv_devx_get_async_cmd_comp(replies, (void *)out, sizeof(out))), SHOW(get(out, 0, 64));
}

static void verbs_handles(void)
{
	struct ibv_cq *cq = make_cq(8, NULL);
	struct ibv_wq *wq = make_wq(cq, DEPTH, IBV_WQ_FLAGS_CVLAN_STRIPPING);
	struct ibv_qp *qp = ready_qp(cq, DEPTH, DEPTH);
	struct mlx5dv_qp parts = {.comp_mask = MLX5DV_QP_MASK_RAW_QP_HANDLES};
	mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {qp, &parts}}, MLX5DV_OBJ_QP);
	CODE(move_wq(wq, -1, IBV_WQS_RDY));

	/* The flags and the state that the kernel gave each. */
	command(0x90b, wq->wq_num), CODE(mlx5dv_devx_wq_query(wq, MAIL));
	SHOW(get(out, 0x100, 16)), SHOW(get(out, 0x280, 8)), SHOW(!get(out, 0x160, 8));
	CODE(mlx5dv_devx_qp_query(qp, MAIL));
	command(0x90b, parts.rqn), CODE(mlx5dv_devx_qp_query(qp, MAIL));
	SHOW(get(out, 0x100, 16)), SHOW(!get(out, 0x160, 8));
	command(0x907, parts.sqn), CODE(mlx5dv_devx_qp_query(qp, MAIL)), SHOW(get(out, 0x100, 16));
	command(0x915, parts.tisn), CODE(mlx5dv_devx_qp_query(qp, MAIL)), SHOW(!get(out, 0x1a8, 24));
	command(0x903, parts.tirn), CODE(mlx5dv_devx_qp_query(qp, MAIL)), SHOW(get(out, 0x220, 8));

	/* An RQT that names a WQ. */
	wq = make_wq(cq, DEPTH, 0);
	command(0x916, 0), put(in, 0x1b0, 16, 1), put(in, 0x1d0, 16, 1), put(in, 0x880, 32, wq->wq_num);
	struct mlx5dv_devx_obj *rqt = MADE(create());
	CODE(mlx5dv_devx_obj_destroy(rqt)), CODE(ibv_destroy_wq(wq));
}

void devx(void)
{
	filter(), verbs_handles();
	MADE(mlx5dv_devx_umem_reg(context, rings + 8, 100, 0));
	MADE(mlx5dv_devx_umem_reg(context, rings, 0, 0));
	MADE(mlx5dv_devx_umem_reg(context, (void *)4096, 100, 0));
	MADE(mlx5dv_devx_umem_reg(context, rings, 100, IBV_ACCESS_REMOTE_WRITE));
	MADE(mlx5dv_devx_umem_reg(context, rings, 100, IBV_ACCESS_MW_BIND));
	MADE(mlx5dv_devx_alloc_uar(context, MLX5DV_UAR_ALLOC_TYPE_BF));
	uint32_t rate[12] = {htobe32(1000)};
	struct mlx5dv_pp *pacing = MADE(mlx5dv_pp_alloc(context, sizeof(rate), rate, 0));
	SHOW(pacing->index == MADE(mlx5dv_pp_alloc(context, sizeof(rate), rate, 0))->index);
	SHOW(pacing->index == MADE(mlx5dv_pp_alloc(context, sizeof(rate), rate, 1))->index);
	rate[0] = ~0, MADE(mlx5dv_pp_alloc(context, sizeof(rate), rate, 0));
	rate[0] = 0, MADE(mlx5dv_pp_alloc(context, sizeof(rate), rate, 0));

	cq_command(), put(in, 0xe3, 5, 12), MADE(create()), ANSWER;
	put(in, 0xe3, 5, 4), put(in, 0x20, 16, 1), MADE(create());
	put(in, 0x20, 16, 0), put(in, 0x10, 16, 0x777);
	struct mlx5dv_devx_obj *cq = MADE(create());
	uint32_t cqn = NUMBER;
	MADE(make_sq(cqn));
	queue_command(0x908, cqn, 4), put(in, 0x3c0, 32, 0), MADE(create()), ANSWER;
	queue_command(0x908, cqn, 4);
	struct mlx5dv_devx_obj *rq = MADE(create());
	uint32_t rqn = NUMBER;
	command(0x909, rqn), put(in, 0x108, 4, 1);
	CODE(mlx5dv_devx_obj_modify(cq, MAIL)), CODE(mlx5dv_devx_obj_query(rq, MAIL));
	CODE(mlx5dv_devx_obj_modify(rq, MAIL)), CODE(mlx5dv_devx_obj_modify(rq, MAIL)), ANSWER;
	command(0x90b, rqn);
	CODE(mlx5dv_devx_obj_query(rq, in, 8, out, 16)), CODE(mlx5dv_devx_obj_query(rq, in, 16, out, 8));
	events(cq, rq);
	command(0x200, 0), put(in, 0xe0, 1, 1), put(in, 0xe8, 24, pd.pdn), MADE(create()), ANSWER;
	CODE(mlx5dv_devx_obj_destroy(cq)), CODE(mlx5dv_devx_umem_dereg(umem));
	CODE(ibv_dereg_mr(region)), CODE(mlx5dv_devx_obj_destroy(rq));
}

void privileged_devx(void)
{
	cq_command(), MADE(create());
	MADE(make_sq(NUMBER)), ANSWER;
	struct { size_t size; uint8_t bytes[64]; } nothing = {64};
	struct mlx5dv_flow_matcher_attr all = {.match_mask = (void *)&nothing};
	struct mlx5dv_flow_matcher *matcher = MADE(mlx5dv_create_flow_matcher(context, &all));
	MADE(mlx5dv_create_flow(matcher, (void *)&nothing, 1, &(struct mlx5dv_flow_action_attr){MLX5DV_FLOW_ACTION_DROP}));
}
