/* Steering: rules of verbs, and matchers. */
#include "parity.h"

#define ATTR(...) ((struct ibv_flow_attr){__VA_ARGS__})
#define WITH(spec) &(spec), sizeof(spec)

void rules(void)
{
	struct ibv_cq *cq = make_cq(8, NULL);
	struct ibv_qp *qp = ready_qp(cq, DEPTH, DEPTH), *other = ready_qp(cq, 0, DEPTH);
	struct ibv_flow_spec_action_tag tag = {IBV_FLOW_SPEC_ACTION_TAG, sizeof(tag), 5};
	struct ibv_flow_spec_action_drop drop = {IBV_FLOW_SPEC_ACTION_DROP, sizeof(drop)};

	MADE(make_flow(qp, ATTR(.priority = 15), NULL, 0));
	MADE(make_flow(qp, ATTR(.priority = 15), NULL, 0));
	MADE(make_flow(other, ATTR(.priority = 15), NULL, 0));
	MADE(make_flow(other, ATTR(.priority = 15), WITH(tag)));
	MADE(make_flow(other, ATTR(.priority = 15), WITH(drop)));
	MADE(make_flow(qp, ATTR(.priority = 16), NULL, 0));
	MADE(make_flow(qp, ATTR(.port = 2), NULL, 0));
	MADE(make_flow(qp, ATTR(.flags = IBV_FLOW_ATTR_FLAGS_DONT_TRAP), NULL, 0));
	MADE(make_flow(qp, ATTR(.priority = 1, .flags = IBV_FLOW_ATTR_FLAGS_DONT_TRAP), WITH(drop)));
	MADE(make_flow(qp, ATTR(.flags = IBV_FLOW_ATTR_FLAGS_EGRESS), NULL, 0));
	MADE(make_flow(qp, ATTR(.type = IBV_FLOW_ATTR_ALL_DEFAULT), WITH(tag)));
	MADE(make_flow(qp, ATTR(.type = IBV_FLOW_ATTR_MC_DEFAULT), NULL, 0));
	MADE(make_flow(qp, ATTR(.type = IBV_FLOW_ATTR_MC_DEFAULT, .flags = IBV_FLOW_ATTR_FLAGS_DONT_TRAP), NULL, 0));
	MADE(make_flow(ready_qp(cq, DEPTH, 0), ATTR(.priority = 2), NULL, 0));
	MADE(make_flow(qp, ATTR(.priority = 3), WITH(tag)));
	tag.tag_id = 6;
	MADE(make_flow(other, ATTR(.priority = 3), WITH(tag)));
	tag.tag_id = 1 << 24;
	MADE(make_flow(qp, ATTR(.priority = 4), WITH(tag)));

	struct ibv_flow_spec_eth eth = {IBV_FLOW_SPEC_ETH, sizeof(eth), .val.vlan_tag = 0x0700};
	MADE(make_flow(qp, ATTR(.priority = 5), WITH(eth)));
	eth.mask.vlan_tag = 0xff0f;
	MADE(make_flow(qp, ATTR(.priority = 5), WITH(eth)));
	struct ibv_flow_spec_ipv4_ext ip = {IBV_FLOW_SPEC_IPV4_EXT, sizeof(ip), .mask.tos = 0xff};
	MADE(make_flow(qp, ATTR(.priority = 5), WITH(ip)));
	ip.mask.ttl = 0xff;
	MADE(make_flow(qp, ATTR(.priority = 5), WITH(ip)));
	ip.mask = (struct ibv_flow_ipv4_ext_filter){.flags = 1};
	MADE(make_flow(qp, ATTR(.priority = 5), WITH(ip)));
	struct ibv_flow_spec_ipv6 ipv6 = {IBV_FLOW_SPEC_IPV6, sizeof(ipv6), .mask.hop_limit = 0xff};
	MADE(make_flow(qp, ATTR(.priority = 5), WITH(ipv6)));
	struct ibv_flow_spec_tunnel vxlan = {IBV_FLOW_SPEC_VXLAN_TUNNEL, sizeof(vxlan), .mask = {0xffffff00}};
	MADE(make_flow(qp, ATTR(.priority = 5), WITH(vxlan)));
	struct ibv_flow_spec_tcp_udp udp = {IBV_FLOW_SPEC_UDP | IBV_FLOW_SPEC_INNER, sizeof(udp), .mask = {0xff}};
	MADE(make_flow(qp, ATTR(.priority = 5), WITH(udp)));

	uint64_t values[2];
	struct ibv_counters *counters = MADE(ibv_create_counters(context, &(struct ibv_counters_init_attr){0}));
	struct ibv_flow_spec_counter_action count = {IBV_FLOW_SPEC_ACTION_COUNT, sizeof(count), counters};
	CODE(ibv_read_counters(counters, values, 2, 0));
	CODE(ibv_attach_counters_point_flow(counters, &(struct ibv_counter_attach_attr){IBV_COUNTER_BYTES, 1}, NULL));
	struct ibv_flow *counting = MADE(make_flow(qp, ATTR(.priority = 6), WITH(count)));
	CODE(ibv_read_counters(counters, values, 2, 0)), CODE(ibv_read_counters(counters, values, 1, 0));
	CODE(ibv_destroy_counters(counters)), CODE(ibv_destroy_qp(qp));
	CODE(ibv_destroy_flow(counting)), CODE(ibv_destroy_counters(counters));
}

/* A match with one field. */
static struct mlx5dv_flow_match_parameters *match(int offset, int width, uint64_t value)
{
	struct mlx5dv_flow_match_parameters *match = calloc(1, sizeof(*match) + 192);
	match->match_sz = 192;
	put(match->match_buf, offset, width, value);
	return match;
}

static struct mlx5dv_flow_matcher *matcher(int priority, int criteria, int offset, int width)
{
	return mlx5dv_create_flow_matcher(context, &(struct mlx5dv_flow_matcher_attr){
		.priority = priority, .match_criteria_enable = criteria, .match_mask = match(offset, width, -1)});
}

#define RULE(matcher, value, count, ...)                                                           \
	mlx5dv_create_flow(matcher, value, count, (struct mlx5dv_flow_action_attr[]){__VA_ARGS__})
#define TO(target) {MLX5DV_FLOW_ACTION_DEST_IBV_QP, .qp = target}
#define TAG(value) {MLX5DV_FLOW_ACTION_TAG, .tag_value = value}
#define DROP {MLX5DV_FLOW_ACTION_DROP}
#define NOTHING match(0, 0, 0)

void matchers(void)
{
	enum { IHL = 0xd0, SOURCE_PORT = 0xe0, PORT = 0xf0 };
	struct ibv_qp *qp = ready_qp(make_cq(8, NULL), DEPTH, DEPTH);
	struct mlx5dv_flow_matcher *ports = MADE(matcher(15, 1, PORT, 16));
	MADE(RULE(ports, match(PORT, 16, 1), 2, TO(qp), TAG(5)));
	MADE(RULE(ports, match(PORT, 16, 1), 2, TO(qp), TAG(6)));
	MADE(RULE(ports, match(PORT, 16, 1), 1, DROP));
	MADE(RULE(ports, match(PORT, 16, 2), 1, DROP));
	MADE(RULE(ports, match(PORT, 16, 2), 1, DROP));
	MADE(RULE(ports, match(PORT, 16, 3), 1, {MLX5DV_FLOW_ACTION_DEFAULT_MISS}));
	MADE(RULE(ports, match(PORT, 16, 4), 1, TAG(1)));
	MADE(RULE(ports, match(PORT, 16, 5), 2, TO(qp), TAG(1 << 24)));
	MADE(RULE(ports, match(SOURCE_PORT, 16, 1), 1, DROP));
	MADE(RULE(MADE(matcher(16, 0, 0, 0)), NOTHING, 1, DROP));
	MADE(RULE(MADE(matcher(0, 2, PORT, 16)), NOTHING, 1, DROP));
	MADE(RULE(MADE(matcher(0, 1, IHL, 4)), NOTHING, 1, DROP));
	CODE(mlx5dv_destroy_flow_matcher(ports)), CODE(ibv_destroy_qp(qp));

	uint8_t in[272] = {0x09, 0x39}, out[16];
	struct mlx5dv_devx_obj *counter = MADE(mlx5dv_devx_obj_create(context, in, 16, out, 16));
	struct ibv_flow *rule = MADE(RULE(ports, match(PORT, 16, 6), 2, DROP, {MLX5DV_FLOW_ACTION_COUNTERS_DEVX, .obj = counter}));
	MADE(RULE(ports, match(PORT, 16, 7), 1, {MLX5DV_FLOW_ACTION_DEST_DEVX, .obj = counter}));
	CODE(mlx5dv_devx_obj_destroy(counter)), CODE(ibv_destroy_flow(rule));

	struct ibv_rwq_ind_table *table = make_table(make_wq(qp->recv_cq, DEPTH, 0), 0);
	put(in, 0, 16, 0x900), put(in, 0x120, 4, 1), put(in, 0x208, 24, table->ind_tbl_num);
	struct mlx5dv_devx_obj *tir = MADE(mlx5dv_devx_obj_create(context, in, sizeof(in), out, 16));
	rule = MADE(RULE(ports, match(PORT, 16, 8), 1, {MLX5DV_FLOW_ACTION_DEST_DEVX, .obj = tir}));
	CODE(mlx5dv_devx_obj_destroy(tir)), CODE(ibv_destroy_rwq_ind_table(table));
	CODE(ibv_destroy_flow(rule)), CODE(mlx5dv_devx_obj_destroy(tir));
}
