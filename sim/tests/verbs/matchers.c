/* Matchers, their rules and their flow actions, as Linux offers them. */
#include "steering.h"

CASE(a_value_picks_the_rule_and_priorities_are_shared_with_verbs)
{
	set_up("devx=0");
	struct ibv_qp *first = make_receiver(), *rest = make_receiver();
	take_everything(rest);
	struct mlx5dv_flow_matcher *before = make_matcher(RX, 6, OUTER, UDP_DPORT, 16);
	struct mlx5dv_flow_matcher *after = make_matcher(RX, 8, OUTER, UDP_DPORT, 16);
	struct ibv_flow *rule = RULE(before, field(UDP_DPORT, 16, 1), TO(first), TAG(5));
	CHECK(rule && RULE(before, field(UDP_DPORT, 16, 2), DROP));
	CHECK(RULE(after, field(UDP_DPORT, 16, 3), TO(first)));
	for (int port = 1; port <= 3; port++)
		arrive_for_port(port);
	CHECK(next_tag(first) == 5 && next_tag(first) == -1 && counter("drop_rule") == 1);
	CHECK(next_tag(rest) == 0 && next_tag(rest) == -1);

	CHECK(!ibv_destroy_flow(rule));
	arrive_for_port(1);
	CHECK(next_tag(first) == -1 && next_tag(rest) == 0);
}

CASE(a_rule_for_multicast_comes_after_all_others)
{
	set_up("");
	struct ibv_qp *group = make_receiver(), *rest = make_receiver();
	CHECK(RULE(make_matcher(RX, 0, OUTER, DMAC + 7, 1), field(DMAC + 7, 1, 1), TO(group)));
	arrive_changed(7, 1, 1);
	CHECK(next_tag(group) == 0);
	take_everything(rest);
	arrive_changed(7, 1, 1);
	CHECK(next_tag(group) == -1 && next_tag(rest) == 0);
}

CASE(a_default_miss_passes_over_later_rules_to_the_kernel)
{
	set_up("");
	struct ibv_qp *rest = make_receiver(), *leftovers = make_receiver();
	take_everything(rest);
	CHECK(make_flow(leftovers, (struct ibv_flow_attr){.type = IBV_FLOW_ATTR_ALL_DEFAULT}, 0, 0, 0));
	CHECK(RULE(make_matcher(RX, 0, 0, 0, 0), ANYTHING, DEFAULT_MISS));
	arrive_changed(0, 48, 0xffffffffffff);
	CHECK(counter("to_kernel") == 1 && next_tag(leftovers) == -1);
	arrive_changed(0, 48, 0x0a0b0c0d0e0f);
	CHECK(next_tag(leftovers) == 0 && next_tag(rest) == -1);
}

CASE(equal_matches_share_an_entry_unless_they_conflict)
{
	set_up("");
	struct ibv_qp *one = make_receiver(), *other = make_receiver();
	struct mlx5dv_flow_matcher *all = make_matcher(RX, 7, 0, 0, 0);
	struct ibv_flow *first = RULE(all, ANYTHING, TO(one), TAG(5));
	CHECK(first && RULE(all, ANYTHING, TO(other)));
	take_everything(other);
	REFUSED(RULE(all, ANYTHING, TO(other), TAG(6)), EEXIST);
	REFUSED(RULE(all, ANYTHING, DROP), EEXIST);
	arrive(1);
	CHECK(next_tag(one) == 5 && next_tag(other) == 5 && counter("delivered") == 2);

	/* The tag is the entry's, and outlasts the rule that asked for it. */
	CHECK(!ibv_destroy_flow(first));
	arrive(1);
	CHECK(next_tag(one) == -1 && next_tag(other) == 5);
}

CASE(one_mask_can_fill_a_table)
{
	enum { ENTRIES = 1 << 16 };
	static struct ibv_flow *rules[ENTRIES];
	set_up("");
	struct ibv_qp *qp = make_receiver();
	struct mlx5dv_flow_matcher *ports = make_matcher(RX, 0, OUTER, UDP_SPORT, 32);
	for (int port = 0; port < ENTRIES; port++)
		CHECK(rules[port] = RULE(ports, field(UDP_SPORT, 32, SPORT << 16 | port), TO(qp), TAG(port)));
	REFUSED(RULE(ports, ANYTHING, DROP), ENOSPC);
	for (int port = 1; port < ENTRIES; port += 9362) {
		arrive_for_port(port);
		CHECK(next_tag(qp) == port);
	}

	/* Another mask needs a whole group to be free, which the last are at once. */
	struct mlx5dv_flow_matcher *ttl = make_matcher(RX, 0, OUTER, TTL, 8);
	CHECK(!ibv_destroy_flow(rules[0]));
	REFUSED(RULE(ttl, ANYTHING, DROP), ENOSPC);
	CHECK(!ibv_destroy_flow(rules[ENTRIES - 1]) && RULE(ttl, ANYTHING, DROP));
	CHECK(RULE(ports, ANYTHING, DROP));
}

CASE(egress_rules_judge_what_is_sent)
{
	set_up("");
	struct ibv_qp *qp = make_receiver();
	struct mlx5dv_flow_matcher *port = make_matcher(TX, 1, OUTER, UDP_DPORT, 16);
	CHECK(RULE(port, field(UDP_DPORT, 16, DPORT + 1), DROP) && send_frame(qp) == FRAME_LENGTH);
	CHECK(RULE(port, field(UDP_DPORT, 16, DPORT), DROP) && send_frame(qp) == 0);
	CHECK(counter("tx_drop_rule") == 1);
	CHECK(make_rule(make_matcher(TX, 0, 0, 0, 0), ANYTHING, NULL, 0));
	CHECK(send_frame(qp) == FRAME_LENGTH);
	REFUSED(RULE(port, ANYTHING, TO(qp)), EINVAL);
	REFUSED(RULE(port, ANYTHING, DEFAULT_MISS), EOPNOTSUPP);
}

CASE(bad_rules_are_refused)
{
	enum { IPV4_IHL = 0xd0 };
	set_up("");
	struct ibv_qp *qp = make_receiver();
	struct mlx5dv_flow_matcher *port = make_matcher(RX, 15, OUTER, UDP_DPORT, 16);
	struct mlx5dv_flow_matcher *late = make_matcher(RX, 16, 0, 0, 0);
	struct mlx5dv_flow_matcher *unknown = make_matcher(RX, 0, OUTER, IPV4_IHL, 4);
	struct mlx5dv_flow_matcher *disabled = make_matcher(RX, 0, MISC, UDP_DPORT, 16);
	REFUSED(RULE(late, ANYTHING, DROP), ENOMEM);
	REFUSED(RULE(unknown, ANYTHING, DROP), EINVAL);
	REFUSED(RULE(disabled, ANYTHING, DROP), EINVAL);
	REFUSED(RULE(port, field(UDP_SPORT, 16, 1), DROP), EINVAL);
	REFUSED(RULE(port, ANYTHING, TAG(1)), EINVAL);
	REFUSED(RULE(port, ANYTHING, TO(qp), TAG(1 << 24)), EINVAL);
	arrive_for_port(0);
	CHECK(counter("no_rule") == 1);

	struct ibv_flow *rule = RULE(port, ANYTHING, TO(qp));
	CHECK(rule && mlx5dv_destroy_flow_matcher(port) == EBUSY && ibv_destroy_qp(qp) == EBUSY);
	CHECK(!ibv_destroy_flow(rule) && !mlx5dv_destroy_flow_matcher(port) && !ibv_destroy_qp(qp));
}

CASE(a_rule_needs_net_raw)
{
	open_card("net_raw=0");
	struct mlx5dv_flow_matcher *all = make_matcher(RX, 0, 0, 0, 0);
	REFUSED(RULE(all, ANYTHING, DROP), EPERM);
}

static struct ibv_flow_action *make_set_ttl(int type, int count)
{
	uint64_t actions[17];
	for (int i = 0; i < count; i++)
		put(&actions[i], 0, 64, 0x100a000800000009);
	return mlx5dv_create_flow_action_modify_header(context, count * 8, actions, type);
}

CASE(flow_actions_are_judged)
{
	enum { DECAP = MLX5DV_FLOW_ACTION_PACKET_REFORMAT_TYPE_L2_TUNNEL_TO_L2 };
	set_up("");
	struct ibv_qp *qp = make_receiver();
	struct ibv_flow_action *one = make_set_ttl(RX, 16), *other = make_set_ttl(RX, 16);
	REFUSED(make_set_ttl(RX, 17), EOPNOTSUPP);
	REFUSED(mlx5dv_create_flow_action_packet_reformat(context, 0, NULL, (int)DECAP, (int)TX),
		EOPNOTSUPP);
	struct mlx5dv_flow_matcher *all = make_matcher(RX, 0, 0, 0, 0);
	REFUSED(RULE(all, ANYTHING, TO(qp), EDIT(one), EDIT(other)), EINVAL);
	struct ibv_flow *rule = RULE(all, ANYTHING, TO(qp), EDIT(one));
	REFUSED(RULE(all, ANYTHING, TO(qp), EDIT(other)), EEXIST);
	arrive(1);
	CHECK(memory[1][22] == 9 && ibv_destroy_flow_action(one) == EBUSY);
	CHECK(!ibv_destroy_flow(rule) && !ibv_destroy_flow_action(one));

	/* A frame with no tunnel to take off is dropped. */
	one = mlx5dv_create_flow_action_packet_reformat(context, 0, NULL, (int)DECAP, (int)RX);
	CHECK(RULE(all, ANYTHING, TO(qp), EDIT(one)));
	arrive(1);
	CHECK(counter("drop_rule") == 1);

	set_up("model=cx4lx");
	REFUSED(make_set_ttl(RX, 1), EOPNOTSUPP);
}

CASE(multicast_comes_back_to_other_programs_but_not_to_its_sender)
{
	set_up("");
	struct ibv_qp *other = make_receiver();
	take_everything(other);
	CHECK(context = ibv_open_device(context->device));
	CHECK(domain = ibv_alloc_pd(context));
	CHECK(region = ibv_reg_mr(domain, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE));
	struct ibv_qp *sender = make_receiver();
	take_everything(sender);
	memcpy(memory, frame, FRAME_LENGTH);
	memory[0][0] = 1;
	post_send(sender, FRAME_LENGTH, 0);
	pollux_sim_settle(sim);
	CHECK(next_tag(other) == 0 && next_tag(sender) == -1 && counter("sent") == 1);
	CHECK(!ibv_close_device(other->context));
}
