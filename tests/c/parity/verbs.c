/* Queries, objects and their states. */
#include "parity.h"

void queries(void)
{
	struct ibv_device_attr_ex device;
	CODE(ibv_query_device_ex(context, NULL, &device));
	struct ibv_device_attr old = device.orig_attr;
	puts(old.fw_ver);
	SHOW(old.vendor_id), SHOW(old.vendor_part_id), SHOW(old.phys_port_cnt), SHOW(old.max_qp_wr);
	SHOW(old.max_sge), SHOW(old.max_cqe), SHOW(old.max_cq), SHOW(old.max_mr), SHOW(old.max_pd);
	SHOW(old.max_mr_size), SHOW(old.page_size_cap), SHOW(device.max_wq_type_rq);
	SHOW(device.device_cap_flags_ex & (IBV_DEVICE_RAW_IP_CSUM | IBV_DEVICE_RAW_SCATTER_FCS |
					   IBV_DEVICE_PCI_WRITE_END_PADDING | IBV_DEVICE_MANAGED_FLOW_STEERING));
	SHOW(device.raw_packet_caps), SHOW(device.hca_core_clock), SHOW(device.completion_timestamp_mask);
	SHOW(device.tso_caps.max_tso), SHOW(device.tso_caps.supported_qpts);
	struct ibv_rss_caps rss = device.rss_caps;
	SHOW(rss.max_rwq_indirection_tables), SHOW(rss.max_rwq_indirection_table_size);
	SHOW(rss.rx_hash_fields_mask), SHOW(rss.rx_hash_function), SHOW(rss.supported_qpts);
	SHOW(device.packet_pacing_caps.qp_rate_limit_min), SHOW(device.packet_pacing_caps.qp_rate_limit_max);

	struct mlx5dv_context own = {
		.comp_mask = MLX5DV_CONTEXT_MASK_CQE_COMPRESION | MLX5DV_CONTEXT_MASK_SWP |
			     MLX5DV_CONTEXT_MASK_STRIDING_RQ | MLX5DV_CONTEXT_MASK_TUNNEL_OFFLOADS};
	CODE(mlx5dv_query_device(context, &own));
	SHOW(own.flags), SHOW(own.comp_mask), SHOW(own.tunnel_offloads_caps);
	SHOW(own.cqe_comp_caps.max_num), SHOW(own.cqe_comp_caps.supported_format);
	SHOW(own.sw_parsing_caps.sw_parsing_offloads);
	struct mlx5dv_striding_rq_caps strides = own.striding_rq_caps;
	SHOW(strides.min_single_stride_log_num_of_bytes), SHOW(strides.max_single_stride_log_num_of_bytes);
	SHOW(strides.min_single_wqe_log_num_of_strides), SHOW(strides.max_single_wqe_log_num_of_strides);

	struct ibv_port_attr port;
	CODE(ibv_query_port(context, 2, &port));
	CODE(ibv_query_port(context, 1, &port));
	SHOW(port.state), SHOW(port.phys_state), SHOW(port.link_layer), SHOW(port.active_mtu);
	SHOW(port.active_width), SHOW(port.active_speed);
	struct mlx5dv_port details = {0};
	CODE(mlx5dv_query_port(context, 1, &details)), SHOW(details.flags);
	CODE(ibv_query_rt_values_ex(context, &(struct ibv_values_ex){IBV_VALUES_MASK_RAW_CLOCK}));
	struct mlx5dv_clock_info clock;
	CODE(mlx5dv_get_clock_info(context, &clock)), SHOW(clock.mask), SHOW(clock.mult), SHOW(clock.shift);
}

static struct ibv_cq_ex *compressing_cq(int format, int entry_bytes, int flags)
{
	int mask = MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE | MLX5DV_CQ_INIT_ATTR_MASK_FLAGS |
		   MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE;
	return mlx5dv_create_cq(context, &(struct ibv_cq_init_attr_ex){8},
				&(struct mlx5dv_cq_init_attr){mask, format, flags, entry_bytes});
}

static struct ibv_wq *striding_wq(struct ibv_cq *cq, int log_bytes, int log_strides)
{
	return mlx5dv_create_wq(context, &(struct ibv_wq_init_attr){NULL, IBV_WQT_RQ, 4, 1, domain, cq},
		&(struct mlx5dv_wq_init_attr){MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ, {log_bytes, log_strides}});
}

void objects(void)
{
	MADE(ibv_reg_mr(domain, memory[1] + 7, 100, IBV_ACCESS_RELAXED_ORDERING));
	MADE(ibv_reg_mr(domain, memory, 0, 0));
	MADE(ibv_reg_mr(domain, (void *)4096, 4096, 0));
	MADE(ibv_reg_mr(domain, (void *)"constant", 8, 0));
	MADE(ibv_reg_mr(domain, (void *)"constant", 8, IBV_ACCESS_LOCAL_WRITE));
	MADE(ibv_reg_mr(domain, memory, SLOT, IBV_ACCESS_REMOTE_WRITE));
	MADE(ibv_reg_mr(domain, memory, SLOT, IBV_ACCESS_ON_DEMAND));
	MADE(ibv_reg_mr_iova(domain, memory, SLOT, 0x5000, 0));
	MADE(ibv_reg_mr_iova(domain, memory, SLOT, 0x5001, 0));

	struct ibv_cq *cq = MADE(make_cq(1000, NULL));
	SHOW(cq->cqe);
	MADE(ibv_create_cq(context, 8, NULL, NULL, context->num_comp_vectors));
	MADE(compressing_cq(MLX5DV_CQE_RES_FORMAT_CSUM_STRIDX, 128, MLX5DV_CQ_INIT_ATTR_FLAGS_CQE_PAD));
	MADE(compressing_cq(MLX5DV_CQE_RES_FORMAT_HASH, 64, MLX5DV_CQ_INIT_ATTR_FLAGS_CQE_PAD));
	MADE(compressing_cq(MLX5DV_CQE_RES_FORMAT_HASH | MLX5DV_CQE_RES_FORMAT_CSUM, 64, 0));

	MADE(make_wq(cq, 1 << 16, 0));
	MADE(make_wq(cq, DEPTH, IBV_WQ_FLAGS_DELAY_DROP));
	MADE(striding_wq(cq, 11, 3)), MADE(striding_wq(cq, 6, 7)), MADE(striding_wq(cq, 14, 9));
	struct ibv_wq *wq = MADE(make_wq(cq, 100, IBV_WQ_FLAGS_SCATTER_FCS | IBV_WQ_FLAGS_PCI_WRITE_END_PADDING));
	MADE(make_table(wq, 12));
	struct ibv_rwq_ind_table *table = MADE(make_table(wq, 11));
	MADE(make_hash_qp(table, 0, 0));
	MADE(make_hash_qp(make_table(wq, 0), 0, MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_UC));
	MADE(make_hash_qp(table, IPV4 | IBV_RX_HASH_SRC_IPV6, 0));
	MADE(make_hash_qp(table, IBV_RX_HASH_SRC_PORT_TCP | IBV_RX_HASH_DST_PORT_UDP, 0));
	MADE(make_hash_qp(table, IPV4 | IBV_RX_HASH_IPSEC_SPI, 0));
	MADE(make_hash_qp(table, IPV4 | IBV_RX_HASH_INNER, 0));
	MADE(make_hash_qp(table, IPV4 | IBV_RX_HASH_INNER, MLX5DV_QP_CREATE_TUNNEL_OFFLOADS));
	struct ibv_qp *hashing = MADE(make_hash_qp(table, IPV4, 0));
	SHOW(hashing->qp_num), SHOW(state_of(hashing)), CODE(move_qp(hashing, IBV_QPS_INIT));
	MADE(make_qp(cq, 0, 0, 0)), MADE(make_qp(cq, 1 << 16, 0, 0));
	MADE(make_qp(cq, DEPTH, DEPTH, IBV_QP_CREATE_SCATTER_FCS | IBV_QP_CREATE_CVLAN_STRIPPING));
	MADE(make_qp(cq, DEPTH, DEPTH, IBV_QP_CREATE_BLOCK_SELF_MCAST_LB));

	struct mlx5dv_qp rings = {.comp_mask = MLX5DV_QP_MASK_UAR_MMAP_OFFSET | MLX5DV_QP_MASK_RAW_QP_HANDLES};
	struct ibv_qp *qp = MADE(make_qp(cq, 100, 0, 0));
	CODE(mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {qp, &rings}}, MLX5DV_OBJ_QP));
	SHOW(rings.sq.wqe_cnt), SHOW(rings.comp_mask), SHOW(rings.sqn == qp->qp_num), SHOW(!rings.tisn);
	SHOW(rings.bf.size), SHOW(rings.uar_mmap_offset >> 20 >= 9);
	CODE(ibv_destroy_rwq_ind_table(table)), CODE(ibv_destroy_wq(wq)), CODE(ibv_destroy_cq(cq));
	CODE(ibv_dealloc_pd(domain));
}

static int change_flag(struct ibv_wq *wq, int flag)
{
	return ibv_modify_wq(wq, &(struct ibv_wq_attr){IBV_WQ_ATTR_FLAGS, .flags = flag, .flags_mask = flag});
}

static int limit_rate(struct ibv_qp *qp, uint32_t kilobits)
{
	return ibv_modify_qp_rate_limit(qp, &(struct ibv_qp_rate_limit_attr){kilobits});
}

void states(void)
{
	struct ibv_cq *cq = make_cq(8, NULL);
	/* Every change of state, from every state that can be reached. */
	for (int from = IBV_WQS_RESET; from <= IBV_WQS_ERR; from++)
		for (int to = IBV_WQS_RESET; to <= IBV_WQS_UNKNOWN; to++) {
			struct ibv_wq *wq = make_wq(cq, DEPTH, 0);
			for (int state = IBV_WQS_RDY; state <= from; state++)
				move_wq(wq, -1, state);
			SHOW(from << 4 | to), CODE(change_flag(wq, IBV_WQ_FLAGS_CVLAN_STRIPPING));
			CODE(move_wq(wq, -1, to));
		}
	struct ibv_wq *wq = make_wq(cq, DEPTH, 0);
	CODE(change_flag(wq, IBV_WQ_FLAGS_PCI_WRITE_END_PADDING)), CODE(change_flag(wq, IBV_WQ_FLAGS_SCATTER_FCS));
	CODE(move_wq(wq, IBV_WQS_ERR, IBV_WQS_RESET));

	const int ladder[] = {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_ERR};
	for (int shape = 1; shape <= 3; shape++)
		for (int from = 0; from < 5; from++)
			for (int to = IBV_QPS_RESET; to <= IBV_QPS_ERR; to++) {
				struct ibv_qp *qp = make_qp(cq, shape & 1 ? DEPTH : 0, shape & 2 ? DEPTH : 0, 0);
				for (int step = 1; step <= from; step++)
					move_qp(qp, ladder[step]);
				int error = move_qp(qp, to);
				printf("QP %d from %d to %d: error %d, state %d\n", shape, ladder[from], to, error, state_of(qp));
				ibv_destroy_qp(qp);
			}
	struct ibv_qp *qp = make_qp(cq, DEPTH, 0, 0);
	CODE(limit_rate(qp, 1000));
	CODE(ibv_modify_qp(qp, &(struct ibv_qp_attr){IBV_QPS_INIT, .port_num = 2}, IBV_QP_STATE | IBV_QP_PORT));
	CODE(ibv_modify_qp(qp, &(struct ibv_qp_attr){IBV_QPS_INIT}, IBV_QP_STATE));
	qp = ready_qp(cq, DEPTH, 0);
	CODE(limit_rate(qp, 1000)), CODE(limit_rate(qp, 2000)), CODE(limit_rate(qp, 0));
	CODE(limit_rate(qp, 200000000));
}

void privileged_verbs(void)
{
	static uint8_t large[2 << 20];
	struct ibv_cq *cq = MADE(make_cq(8, NULL));
	struct ibv_rwq_ind_table *table = MADE(make_table(MADE(make_wq(cq, DEPTH, 0)), 0));
	MADE(make_qp(cq, DEPTH, DEPTH, 0)), MADE(make_hash_qp(table, IPV4, 0));
	MADE(ibv_reg_mr(domain, large, sizeof(large), 0)), MADE(make_cq(1 << 14, NULL));
	struct ibv_mr *half = MADE(ibv_reg_mr(domain, large, 1 << 19, 0));
	MADE(ibv_reg_mr(domain, large, 1 << 19, 0));
	CODE(ibv_dereg_mr(half)), MADE(mlx5dv_devx_umem_reg(context, large, 1 << 19, 0));
	MADE(mlx5dv_devx_umem_reg(context, large, 1 << 19, 0));
}
