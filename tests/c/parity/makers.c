/* Verbs objects in one call each. */
#include "parity.h"

struct ibv_cq *make_cq(int entries, struct ibv_comp_channel *channel)
{
	return ibv_create_cq(context, entries, NULL, channel, 0);
}

struct ibv_wq *make_wq(struct ibv_cq *cq, int depth, int flags)
{
	return ibv_create_wq(context, &(struct ibv_wq_init_attr){
		NULL, IBV_WQT_RQ, depth, 1, domain, cq, IBV_WQ_INIT_ATTR_FLAGS, flags});
}

struct ibv_rwq_ind_table *make_table(struct ibv_wq *wq, int log_size)
{
	static struct ibv_wq *all[1 << 12];
	for (int i = 0; i < 1 << log_size; i++)
		all[i] = wq;
	return ibv_create_rwq_ind_table(context, &(struct ibv_rwq_ind_table_init_attr){log_size, all});
}

struct ibv_qp *make_hash_qp(struct ibv_rwq_ind_table *table, uint64_t fields, int driver_flags)
{
	struct ibv_qp_init_attr_ex wish = {
		.qp_type = IBV_QPT_RAW_PACKET, .pd = domain, .rwq_ind_tbl = table,
		.rx_hash_conf = {IBV_RX_HASH_FUNC_TOEPLITZ, 40, memory[0], fields},
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_RX_HASH | IBV_QP_INIT_ATTR_IND_TABLE,
	};
	return mlx5dv_create_qp(context, &wish, &(struct mlx5dv_qp_init_attr){
		MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS, driver_flags});
}

struct ibv_qp *make_qp(struct ibv_cq *cq, int sends, int receives, int flags)
{
	return ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
		.qp_type = IBV_QPT_RAW_PACKET, .pd = domain, .send_cq = cq, .recv_cq = cq,
		.cap = {sends, receives, 1, 1}, .create_flags = flags,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS});
}

/* With `from` below 0, the kernel names the state that it remembers. */
int move_wq(struct ibv_wq *wq, int from, int to)
{
	int mask = IBV_WQ_ATTR_STATE | (from < 0 ? 0 : IBV_WQ_ATTR_CURR_STATE);
	return ibv_modify_wq(wq, &(struct ibv_wq_attr){mask, to, from < 0 ? 0 : from});
}

int move_qp(struct ibv_qp *qp, enum ibv_qp_state state)
{
	int mask = state == IBV_QPS_INIT ? IBV_QP_STATE | IBV_QP_PORT : IBV_QP_STATE;
	return ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state, .port_num = 1}, mask);
}

struct ibv_qp *ready_qp(struct ibv_cq *cq, int sends, int receives)
{
	struct ibv_qp *qp = MADE(make_qp(cq, sends, receives, 0));
	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		CODE(move_qp(qp, state));
	return qp;
}

int state_of(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr;
	int error = ibv_query_qp(qp, &attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){0});
	return error ? 0x100 + error : attr.qp_state;
}

struct ibv_flow *make_flow(struct ibv_qp *qp, struct ibv_flow_attr attr, const void *spec, int size)
{
	struct { struct ibv_flow_attr attr; uint8_t spec[128]; } whole = {attr};
	memcpy(whole.spec, size ? spec : "", size);
	whole.attr.size = sizeof(attr) + size;
	whole.attr.num_of_specs = size > 0;
	whole.attr.port = attr.port ?: 1;
	return ibv_create_flow(qp, &whole.attr);
}
