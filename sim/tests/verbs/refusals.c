/* The simulator refuses what Linux and libmlx5 refuse, with the same error number. */
#include "rig.h"

#define IPV4 (IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4)

static struct ibv_qp *make_qp(struct ibv_qp_init_attr_ex wish)
{
	return ibv_create_qp_ex(context, &wish);
}

CASE(completion_queues)
{
	set_up("");
	CHECK(cq_ring(make_cq(1023, NULL)).cqe_cnt == 1024);
	CHECK(cq_ring(make_cq(1024, NULL)).cqe_cnt == 2048);
	REFUSED(make_cq(0, NULL), EINVAL);
	REFUSED(make_compressing_cq(8, MLX5DV_CQE_RES_FORMAT_HASH | MLX5DV_CQE_RES_FORMAT_CSUM, 64),
		EINVAL);
	REFUSED(ibv_create_cq(context, 8, NULL, NULL, context->num_comp_vectors), EINVAL);
	CHECK(make_compressing_cq(8, MLX5DV_CQE_RES_FORMAT_CSUM_STRIDX, 128));

	set_up("model=cx4");
	REFUSED(make_compressing_cq(8, MLX5DV_CQE_RES_FORMAT_HASH, 128), EOPNOTSUPP);
	REFUSED(make_compressing_cq(8, MLX5DV_CQE_RES_FORMAT_CSUM_STRIDX, 64), EINVAL);
}

CASE(work_queues)
{
	set_up("vf=1");
	struct ibv_cq *cq = make_cq(8, NULL);
	REFUSED(make_wq(cq, 1 << 16, 0, NULL), EINVAL);
	REFUSED(make_wq(cq, DEPTH, IBV_WQ_FLAGS_DELAY_DROP, NULL), EOPNOTSUPP);
	struct ibv_wq *wq = make_wq(cq, 100, 0, NULL);
	CHECK(wq_ring(wq).wqe_cnt == 128);

	struct ibv_wq_attr change = {.attr_mask = IBV_WQ_ATTR_FLAGS};
	change.flags = change.flags_mask = IBV_WQ_FLAGS_PCI_WRITE_END_PADDING;
	CHECK(ibv_modify_wq(wq, &change) == EOPNOTSUPP);
	CHECK(!move_wq(wq, IBV_WQS_RDY) && !move_wq(wq, IBV_WQS_ERR));
	CHECK(move_wq(wq, IBV_WQS_RDY) == EINVAL);
	CHECK(!move_wq(wq, IBV_WQS_RESET) && !move_wq(wq, IBV_WQS_RDY));
}

CASE(striding_queues)
{
	set_up("");
	struct ibv_cq *cq = make_cq(8, NULL);
	CHECK(make_striding_wq(cq, 11, 3));
	REFUSED(make_striding_wq(cq, 5, 9), EINVAL);
	REFUSED(make_striding_wq(cq, 14, 9), EINVAL);
	REFUSED(make_striding_wq(cq, 6, 7), EINVAL);

	set_up("model=cx4lx");
	CHECK(make_striding_wq(make_cq(8, NULL), 11, 9));
	REFUSED(make_striding_wq(make_cq(8, NULL), 11, 8), EINVAL);
	set_up("model=cx4");
	REFUSED(make_striding_wq(make_cq(8, NULL), 11, 9), EINVAL);
}

CASE(hash_queue_pairs)
{
	set_up("");
	struct ibv_wq *wq = make_wq(make_cq(8, NULL), DEPTH, 0, NULL);
	REFUSED(make_table(wq, 12), EINVAL);
	struct ibv_rwq_ind_table *table = make_table(wq, 11);
	CHECK(make_qp(hash_qp_wish(table, IPV4)) && make_qp(hash_qp_wish(make_table(wq, 0), 0)));
	REFUSED(make_qp(hash_qp_wish(table, 0)), EINVAL);
	REFUSED(make_qp(hash_qp_wish(table, IPV4 | IBV_RX_HASH_SRC_IPV6)), EINVAL);
	REFUSED(make_qp(hash_qp_wish(table, IBV_RX_HASH_SRC_PORT_TCP | IBV_RX_HASH_SRC_PORT_UDP)),
		EINVAL);
	REFUSED(make_qp(hash_qp_wish(table, IPV4 | IBV_RX_HASH_INNER)), EOPNOTSUPP);

	struct ibv_qp_init_attr_ex wish = hash_qp_wish(table, IPV4);
	wish.rx_hash_conf.rx_hash_key_len = 39;
	REFUSED(make_qp(wish), EINVAL);
	wish = hash_qp_wish(table, IPV4);
	wish.rx_hash_conf.rx_hash_function = 2;
	REFUSED(make_qp(wish), EOPNOTSUPP);
}

CASE(queue_pair_states)
{
	set_up("");
	struct ibv_cq *cq = make_cq(8, NULL);
	REFUSED(make_qp(raw_qp_wish(cq, 0)), EINVAL);
	struct ibv_qp *qp = make_qp(raw_qp_wish(cq, DEPTH));
	CHECK(move_qp(qp, IBV_QPS_RTS) == EINVAL);
	struct ibv_qp_attr change = {.qp_state = IBV_QPS_INIT, .port_num = 2};
	CHECK(ibv_modify_qp(qp, &change, IBV_QP_STATE) == EINVAL);
	CHECK(ibv_modify_qp(qp, &change, IBV_QP_STATE | IBV_QP_PORT) == EINVAL);
	start_qp(qp);
	CHECK(!move_qp(qp, IBV_QPS_ERR));
	CHECK(move_qp(qp, IBV_QPS_RTS) == EINVAL && move_qp(qp, IBV_QPS_INIT) == EINVAL);
	CHECK(!move_qp(qp, IBV_QPS_RESET));
	start_qp(qp);

	set_up("vf=1");
	struct ibv_qp_rate_limit_attr limit = {.rate_limit = 1000};
	CHECK(ibv_modify_qp_rate_limit(ready_qp(make_cq(8, NULL), DEPTH), &limit) == EOPNOTSUPP);
}

CASE(steering_rules)
{
	set_up("");
	struct ibv_qp *qp = ready_qp(make_cq(8, NULL), DEPTH);
	struct ibv_flow_attr normal = {0}, leftovers = {.type = IBV_FLOW_ATTR_ALL_DEFAULT};
	CHECK(make_flow(qp, (struct ibv_flow_attr){.priority = 15}, NULL, 0, 0));
	REFUSED(make_flow(qp, (struct ibv_flow_attr){.priority = 16}, NULL, 0, 0), ENOMEM);
	REFUSED(make_flow(qp, (struct ibv_flow_attr){.port = 2}, NULL, 0, 0), EINVAL);

	struct ibv_flow_spec_action_tag tag = {IBV_FLOW_SPEC_ACTION_TAG, sizeof(tag), 5};
	CHECK(make_flow(qp, normal, &tag, sizeof(tag), 1) && make_flow(qp, leftovers, NULL, 0, 0));
	/* The kernel does not read the specifications of such a rule. */
	CHECK(make_flow(qp, leftovers, &tag, sizeof(tag), 1));
	leftovers.flags = IBV_FLOW_ATTR_FLAGS_DONT_TRAP;
	REFUSED(make_flow(qp, leftovers, NULL, 0, 0), EINVAL);

	struct {
		struct ibv_flow_spec_eth eth;
		struct ibv_flow_spec_ipv4 ip;
	} specs = {
		{IBV_FLOW_SPEC_ETH, sizeof(specs.eth), .mask.ether_type = 0xffff},
		{.type = IBV_FLOW_SPEC_IPV4, .size = sizeof(specs.ip)},
	};
	specs.eth.val.ether_type = htobe16(0x86dd);
	REFUSED(make_flow(qp, normal, &specs, sizeof(specs), 2), EINVAL);
	specs.eth.val.ether_type = htobe16(0x0800);
	CHECK(make_flow(qp, normal, &specs, sizeof(specs), 2));
}

CASE(objects_in_use)
{
	set_up("");
	struct ibv_cq *cq = make_cq(8, NULL);
	struct ibv_wq *wq = make_wq(cq, DEPTH, 0, NULL);
	struct ibv_rwq_ind_table *table = make_table(wq, 1);
	struct ibv_qp *qp = make_qp(hash_qp_wish(table, IPV4));
	struct ibv_flow *flow = make_flow(qp, (struct ibv_flow_attr){0}, NULL, 0, 0);

	CHECK(ibv_destroy_qp(qp) == EBUSY && !ibv_destroy_flow(flow));
	CHECK(ibv_destroy_rwq_ind_table(table) == EBUSY && !ibv_destroy_qp(qp));
	CHECK(ibv_destroy_wq(wq) == EBUSY && !ibv_destroy_rwq_ind_table(table));
	CHECK(ibv_destroy_cq(cq) == EBUSY && !ibv_destroy_wq(wq) && !ibv_destroy_cq(cq));
	CHECK(ibv_dealloc_pd(domain) == EBUSY && !ibv_dereg_mr(region) && !ibv_dealloc_pd(domain));
	CHECK(pollux_sim_live_objects(sim) > 0 && !ibv_close_device(context));
	CHECK(pollux_sim_live_objects(sim) == 0);
}

CASE(privilege_and_memory)
{
	set_up("net_raw=0,memlock=3M");
	struct ibv_cq *cq = make_cq(8, NULL);
	REFUSED(make_qp(raw_qp_wish(cq, DEPTH)), EPERM);
	REFUSED(make_qp(hash_qp_wish(make_table(make_wq(cq, DEPTH, 0, NULL), 0), 0)), EPERM);
	REFUSED(ibv_reg_mr(domain, memory, sizeof(memory), 0), ENOMEM);
	CHECK(!ibv_dereg_mr(region) && ibv_reg_mr(domain, memory, sizeof(memory), 0));
	REFUSED(ibv_reg_mr(domain, (void *)4096, 4096, 0), EFAULT);
	REFUSED(ibv_reg_mr(domain, memory, SLOT, IBV_ACCESS_REMOTE_WRITE), EINVAL);
}

CASE(after_removal)
{
	set_up("");
	CHECK(!pollux_sim_fault(sim, 0, "removal"));
	struct ibv_async_event event;
	CHECK(!ibv_get_async_event(context, &event) && event.event_type == IBV_EVENT_DEVICE_FATAL);
	REFUSED(ibv_alloc_pd(context), EIO);
	CHECK(ibv_dereg_mr(region) == EIO && !ibv_close_device(context));
	CHECK(pollux_sim_live_objects(sim) == 0);
}
