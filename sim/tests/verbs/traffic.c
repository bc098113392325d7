/* libmlx5 writes the descriptors and reads the completions, as it does on a card. */
#include <poll.h>
#include <time.h>

#include "rig.h"

static struct ibv_qp *receiver(struct ibv_cq *cq, struct mlx5dv_qp_init_attr extra)
{
	struct ibv_qp_init_attr_ex wish = raw_qp_wish(cq, DEPTH);
	struct ibv_qp *qp = mlx5dv_create_qp(context, &wish, &extra);
	start_qp(qp);
	for (int i = 1; i <= DEPTH; i++)
		post_buffer(qp, memory[i], SLOT, region->lkey);
	return qp;
}

static struct ibv_qp *plain_receiver(struct ibv_cq *cq)
{
	return receiver(cq, (struct mlx5dv_qp_init_attr){0});
}

CASE(every_model_with_both_entry_sizes)
{
	const char *specs[] = {"model=cx4", "model=cx4lx", "model=cx5", "model=cx6dx", "vf=1"};
	for (int i = 0; i < 10; i++) {
		set_up(specs[i / 2]);
		struct mlx5dv_cq_init_attr extra = {
			.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE, .cqe_size = 64 << i % 2};
		struct ibv_cq *cq = make_cq(3, &extra);
		struct ibv_qp *qp = ready_qp(cq, 4);
		take_everything(qp);
		/* A virtual function gets only frames that its interface would. */
		uint8_t broadcast[sizeof(frame)], sent[SLOT];
		memset(memcpy(broadcast, frame, sizeof(frame)), 0xff, 6);
		for (int lap = 0; lap < 20; lap++) {
			post_buffer(qp, memset(memory, 0, SLOT), SLOT, region->lkey);
			pollux_sim_inject(sim, 0, broadcast, sizeof(frame));
			struct ibv_wc received = next_completion(cq);
			CHECK(!received.status && received.byte_len == sizeof(frame));
			CHECK(received.wc_flags & IBV_WC_IP_CSUM_OK);

			memory[0][24] = memory[0][41] = 0;
			post_send(qp, sizeof(frame), IBV_SEND_SIGNALED | IBV_SEND_IP_CSUM);
			CHECK(!next_completion(cq).status);
			CHECK(pollux_sim_take_sent(sim, 0, sent, SLOT) == sizeof(frame));
			CHECK(!memcmp(sent, broadcast, sizeof(frame)));
		}
	}
}

CASE(tshark_finds_a_kept_fcs_good)
{
	set_up("tx=fcs.pcap");
	struct ibv_cq *cq = make_cq(DEPTH, NULL);
	struct ibv_qp_init_attr_ex wish = raw_qp_wish(cq, DEPTH);
	wish.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
	wish.create_flags = IBV_QP_CREATE_SCATTER_FCS;
	struct ibv_qp *qp = ibv_create_qp_ex(context, &wish);
	start_qp(qp);
	take_everything(qp);
	post_buffer(qp, memory, SLOT, region->lkey);
	arrive(1);
	post_send(qp, next_completion(cq).byte_len, 0);
	open_card("");
	CHECK(!system("tshark -r fcs.pcap -o eth.fcs:always -o eth.check_fcs:true -T fields "
		      "-e frame.len -e eth.fcs.status | grep -x '64.1'"));
}

CASE(an_armed_queue_raises_one_event)
{
	set_up("");
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	struct ibv_cq *cq = ibv_create_cq(context, DEPTH, NULL, channel, 0), *named;
	struct pollfd file = {channel->fd, POLLIN, 0};
	void *unused;
	take_everything(plain_receiver(cq));

	for (int round = 0; round < 6; round++) {
		arrive(1);
		next_completion(cq);
		CHECK(!ibv_req_notify_cq(cq, 0));
		arrive(0);
		CHECK(poll(&file, 1, 0) == 0);
		arrive(1);
		CHECK(poll(&file, 1, 0) == 1);
		CHECK(!ibv_get_cq_event(channel, &named, &unused) && named == cq);
		ibv_ack_cq_events(cq, 1);
		next_completion(cq);
	}
	/* A completion that came before the arming is not slept through. */
	arrive(1);
	CHECK(!ibv_req_notify_cq(cq, 0));
	arrive(0);
	CHECK(poll(&file, 1, 0) == 1);
}

CASE(a_completion_has_the_time_and_the_rules_tag)
{
	set_up("");
	struct ibv_cq_init_attr_ex wish = {
		.cqe = DEPTH,
		.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_FLOW_TAG,
	};
	struct ibv_cq_ex *cq = ibv_create_cq_ex(context, &wish);
	struct ibv_flow_spec_action_tag tag = {IBV_FLOW_SPEC_ACTION_TAG, sizeof(tag), 0xabcde};
	CHECK(make_flow(plain_receiver(ibv_cq_ex_to_cq(cq)), (struct ibv_flow_attr){0}, &tag,
			sizeof(tag), 1));
	uint64_t before = read_clock();
	nanosleep(&(struct timespec){0, 1000000}, NULL);
	arrive(1);
	CHECK(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}));
	uint64_t stamp = ibv_wc_read_completion_ts(cq);
	CHECK(stamp >= before + 156250 && stamp <= read_clock());
	CHECK(ibv_wc_read_flow_tag(cq) == 0xabcde);
}

CASE(rules_go_by_priority_and_may_pass_a_frame_on)
{
	set_up("");
	struct ibv_cq *cq = make_cq(DEPTH, NULL);
	struct ibv_qp *first = plain_receiver(cq), *second = plain_receiver(cq);
	arrive(1);
	CHECK(counter("no_rule") == 1);

	take_everything(second);
	struct ibv_flow_attr attr = {.priority = 1};
	struct ibv_flow *flow = make_flow(first, attr, NULL, 0, 0);
	arrive(1);
	CHECK(next_completion(cq).wr_id == first->qp_num && counter("delivered") == 1);

	attr.flags = IBV_FLOW_ATTR_FLAGS_DONT_TRAP;
	CHECK(!ibv_destroy_flow(flow) && make_flow(first, attr, NULL, 0, 0));
	arrive(1);
	CHECK(next_completion(cq).wr_id == first->qp_num);
	CHECK(next_completion(cq).wr_id == second->qp_num);
}

CASE(own_frames_come_back_only_on_request)
{
	for (int asked = 0; asked < 2; asked++) {
		set_up("");
		struct mlx5dv_qp_init_attr extra = {
			.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
			.create_flags = asked ? MLX5DV_QP_CREATE_TIR_ALLOW_SELF_LOOPBACK_MC : 0,
		};
		struct ibv_qp *qp = receiver(make_cq(DEPTH, NULL), extra);
		take_everything(qp);
		memset(memcpy(memory, frame, sizeof(frame)), 0xff, 6);
		post_send(qp, sizeof(frame), 0);
		pollux_sim_settle(sim);
		CHECK(counter("sent") == 1 && counter("delivered") == asked);
	}
}

CASE(a_rate_limit_holds_frames_back)
{
	set_up("");
	struct ibv_qp *qp = ready_qp(make_cq(DEPTH, NULL), DEPTH);
	/* At one kilobit a second, the first frame takes twelve seconds. */
	struct ibv_qp_rate_limit_attr limit = {.rate_limit = 1};
	CHECK(!ibv_modify_qp_rate_limit(qp, &limit));
	for (int i = 0; i < 3; i++)
		post_send(qp, 1500, 0);
	pollux_sim_settle(sim);
	CHECK(counter("sent") == 1);
	limit.rate_limit = 0;
	CHECK(!ibv_modify_qp_rate_limit(qp, &limit) && !pollux_sim_settle(sim));
	CHECK(counter("sent") == 3);
}

CASE(each_port_of_a_device_has_its_own_rules)
{
	set_up("ports=2");
	struct ibv_device_attr device;
	CHECK(!ibv_query_device(context, &device) && device.phys_port_cnt == 2);
	struct ibv_cq *cq = make_cq(DEPTH, NULL);
	CHECK(make_flow(plain_receiver(cq), (struct ibv_flow_attr){.port = 2}, NULL, 0, 0));
	pollux_sim_inject(sim, 1, frame, sizeof(frame));
	arrive(1);
	CHECK(counter("no_rule") == 1 && pollux_sim_counter(sim, 1, "delivered") == 1);
}
