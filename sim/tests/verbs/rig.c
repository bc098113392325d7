/* Verbs objects in one call each. */
#include "rig.h"

struct ibv_cq *make_cq(int entries, struct mlx5dv_cq_init_attr *extra)
{
	struct ibv_cq_init_attr_ex wish = {.cqe = entries};
	return ibv_cq_ex_to_cq(mlx5dv_create_cq(context, &wish, extra));
}

struct ibv_cq *make_compressing_cq(int entries, uint8_t format, uint16_t entry_bytes)
{
	struct mlx5dv_cq_init_attr extra = {
		.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE |
			     MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
		.cqe_comp_res_format = format,
		.cqe_size = entry_bytes,
	};
	return make_cq(entries, &extra);
}

struct ibv_wq *make_wq(struct ibv_cq *cq, int depth, int flags, struct mlx5dv_wq_init_attr *extra)
{
	struct ibv_wq_init_attr wish = {
		.max_wr = depth,
		.max_sge = 1,
		.pd = domain,
		.cq = cq,
		.comp_mask = IBV_WQ_INIT_ATTR_FLAGS,
		.create_flags = flags,
	};
	return mlx5dv_create_wq(context, &wish, extra);
}

struct ibv_wq *make_striding_wq(struct ibv_cq *cq, int log_bytes, int log_strides)
{
	struct mlx5dv_wq_init_attr extra = {
		.comp_mask = MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ,
		.striding_rq_attrs = {log_bytes, log_strides, 0},
	};
	return make_wq(cq, 4, 0, &extra);
}

struct ibv_rwq_ind_table *make_table(struct ibv_wq *wq, int log_size)
{
	struct ibv_wq *entries[1 << log_size];
	for (int i = 0; i < 1 << log_size; i++)
		entries[i] = wq;
	struct ibv_rwq_ind_table_init_attr wish = {log_size, entries, 0};
	return ibv_create_rwq_ind_table(context, &wish);
}

struct ibv_qp_init_attr_ex hash_qp_wish(struct ibv_rwq_ind_table *table, uint64_t fields)
{
	return (struct ibv_qp_init_attr_ex){
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE |
			     IBV_QP_INIT_ATTR_RX_HASH,
		.pd = domain,
		.rwq_ind_tbl = table,
		.rx_hash_conf = {IBV_RX_HASH_FUNC_TOEPLITZ, sizeof(rss_key), rss_key, fields},
	};
}

struct ibv_qp_init_attr_ex raw_qp_wish(struct ibv_cq *cq, int depth)
{
	return (struct ibv_qp_init_attr_ex){
		.send_cq = cq,
		.recv_cq = cq,
		.cap = {depth, depth, 1, 1, 0},
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = domain,
	};
}

struct ibv_flow *make_flow(struct ibv_qp *qp, struct ibv_flow_attr attr, const void *specs,
			   size_t size, int count)
{
	struct {
		struct ibv_flow_attr attr;
		uint8_t specs[256];
	} rule = {attr, {0}};
	rule.attr.size = sizeof(attr) + size;
	rule.attr.num_of_specs = count;
	rule.attr.port = attr.port ? attr.port : 1;
	if (specs)
		memcpy(rule.specs, specs, size);
	return ibv_create_flow(qp, &rule.attr);
}

int move_wq(struct ibv_wq *wq, enum ibv_wq_state state)
{
	struct ibv_wq_attr change = {.attr_mask = IBV_WQ_ATTR_STATE, .wq_state = state};
	return ibv_modify_wq(wq, &change);
}

int move_qp(struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr change = {.qp_state = state, .port_num = 1};
	return ibv_modify_qp(qp, &change, IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT : 0));
}

void start_qp(struct ibv_qp *qp)
{
	CHECK(qp && !move_qp(qp, IBV_QPS_INIT));
	CHECK(!move_qp(qp, IBV_QPS_RTR) && !move_qp(qp, IBV_QPS_RTS));
}

struct ibv_qp *ready_qp(struct ibv_cq *cq, int depth)
{
	struct ibv_qp_init_attr_ex wish = raw_qp_wish(cq, depth);
	struct ibv_qp *qp = ibv_create_qp_ex(context, &wish);
	start_qp(qp);
	return qp;
}

void take_everything(struct ibv_qp *qp)
{
	CHECK(qp && make_flow(qp, (struct ibv_flow_attr){.priority = 7}, NULL, 0, 0));
}

void hash_everything_to(struct ibv_wq *wq)
{
	CHECK(wq && !move_wq(wq, IBV_WQS_RDY));
	struct ibv_qp_init_attr_ex wish = hash_qp_wish(
		make_table(wq, 0), IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4 |
					   IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP);
	take_everything(ibv_create_qp_ex(context, &wish));
}

void post_buffer(struct ibv_qp *qp, void *buffer, uint32_t length, uint32_t key)
{
	struct ibv_sge part = {(uintptr_t)buffer, length, key};
	struct ibv_recv_wr *refused, request = {.wr_id = qp->qp_num, .sg_list = &part, .num_sge = 1};
	CHECK(!ibv_post_recv(qp, &request, &refused));
}

void post_send(struct ibv_qp *qp, uint32_t length, int flags)
{
	struct ibv_sge part = {(uintptr_t)memory, length, region->lkey};
	struct ibv_send_wr *refused, request = {
		.sg_list = &part, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = flags};
	CHECK(!ibv_post_send(qp, &request, &refused));
}

uint64_t read_clock(void)
{
	struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
	CHECK(!ibv_query_rt_values_ex(context, &values));
	return values.raw_clock.tv_nsec;
}

void arrive(int count)
{
	while (count--)
		CHECK(!pollux_sim_inject(sim, 0, frame, sizeof(frame)));
	pollux_sim_settle(sim);
}

struct ibv_wc next_completion(struct ibv_cq *cq)
{
	struct ibv_wc completion;
	pollux_sim_settle(sim);
	CHECK(ibv_poll_cq(cq, 1, &completion) == 1);
	return completion;
}

struct mlx5dv_cq cq_ring(struct ibv_cq *cq)
{
	struct mlx5dv_cq ring = {0};
	CHECK(!mlx5dv_init_obj(&(struct mlx5dv_obj){.cq = {cq, &ring}}, MLX5DV_OBJ_CQ));
	return ring;
}

struct mlx5dv_rwq wq_ring(struct ibv_wq *wq)
{
	struct mlx5dv_rwq ring = {0};
	CHECK(!mlx5dv_init_obj(&(struct mlx5dv_obj){.rwq = {wq, &ring}}, MLX5DV_OBJ_RWQ));
	return ring;
}

struct mlx5dv_qp qp_ring(struct ibv_qp *qp)
{
	struct mlx5dv_qp ring = {0};
	CHECK(!mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {qp, &ring}}, MLX5DV_OBJ_QP));
	return ring;
}
