/* What the steering cases share. Offsets are in bits, as in Linux's mlx5_ifc.h. */
#ifndef STEERING_H
#define STEERING_H

#include "rig.h"

/* In `fte_match_param`, and the bits of its sections. */
enum { DMAC = 0x40, CVLAN = 0x90, TTL = 0xd8, UDP_SPORT = 0xe0, UDP_DPORT = 0xf0 };
enum { OUTER = 1, MISC = 2, MISC2 = 8, MISC3 = 16 };
/* Of `frame`. */
enum { SPORT = 2794, DPORT = 1766 };
enum { RX, TX };

typedef struct mlx5dv_flow_action_attr action;
#define TO(target) ((action){.type = MLX5DV_FLOW_ACTION_DEST_IBV_QP, .qp = target})
#define TO_DEVX(target) ((action){.type = MLX5DV_FLOW_ACTION_DEST_DEVX, .obj = target})
#define COUNT_IN(target) ((action){.type = MLX5DV_FLOW_ACTION_COUNTERS_DEVX, .obj = target})
#define EDIT(target) ((action){.type = MLX5DV_FLOW_ACTION_IBV_FLOW_ACTION, .action = target})
#define TAG(value) ((action){.type = MLX5DV_FLOW_ACTION_TAG, .tag_value = value})
#define DROP ((action){.type = MLX5DV_FLOW_ACTION_DROP})
#define DEFAULT_MISS ((action){.type = MLX5DV_FLOW_ACTION_DEFAULT_MISS})
#define RULE(matcher, value, ...)                                                                  \
	make_rule(matcher, value, (action[]){__VA_ARGS__},                                         \
		  sizeof((action[]){__VA_ARGS__}) / sizeof(action))

static inline void put(void *bytes, unsigned at, unsigned width, uint64_t value)
{
	for (unsigned bit = at + width; bit-- > at; value >>= 1) {
		uint8_t *byte = (uint8_t *)bytes + bit / 8, mask = 0x80 >> bit % 8;
		*byte = value & 1 ? *byte | mask : *byte & ~mask;
	}
}

static inline uint64_t get(const void *bytes, unsigned at, unsigned width)
{
	uint64_t value = 0;
	for (unsigned bit = at; bit < at + width; bit++)
		value = value << 1 | (((const uint8_t *)bytes)[bit / 8] >> (7 - bit % 8) & 1);
	return value;
}

/* A mask or a value with one field, which lasts until the next call. */
static inline struct mlx5dv_flow_match_parameters *field(unsigned at, unsigned width, uint64_t value)
{
	static uint64_t words[1 + 56];
	struct mlx5dv_flow_match_parameters *parameters = memset(words, 0, sizeof(words));
	parameters->match_sz = sizeof(words) - sizeof(*parameters);
	put(parameters->match_buf, at, width, value);
	return parameters;
}
#define ANYTHING field(0, 0, 0)

/* For the whole of one field. */
static inline struct mlx5dv_flow_matcher *make_matcher(int type, int priority, int criteria,
						       unsigned at, unsigned width)
{
	struct mlx5dv_flow_matcher_attr wish = {
		.priority = priority,
		.match_criteria_enable = criteria,
		.match_mask = field(at, width, -1),
		.comp_mask = MLX5DV_FLOW_MATCHER_MASK_FT_TYPE,
		.ft_type = type,
	};
	struct mlx5dv_flow_matcher *matcher = mlx5dv_create_flow_matcher(context, &wish);
	CHECK(matcher);
	return matcher;
}

static inline struct ibv_flow *make_rule(struct mlx5dv_flow_matcher *matcher,
					 struct mlx5dv_flow_match_parameters *value,
					 action *actions, size_t count)
{
	return mlx5dv_create_flow(matcher, value, count, actions);
}

/* A QP with a CQ of its own. It receives into `memory[1]`. */
static inline struct ibv_qp *make_receiver(void)
{
	struct ibv_cq_init_attr_ex wish = {.cqe = 2 * DEPTH, .wc_flags = IBV_WC_EX_WITH_FLOW_TAG};
	struct ibv_qp *qp = ready_qp(ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &wish)), DEPTH);
	for (int i = 0; i < DEPTH; i++)
		post_buffer(qp, memory[1], SLOT, region->lkey);
	return qp;
}

/* The tag of the next frame that a receiver has, or -1. */
static inline int64_t next_tag(struct ibv_qp *qp)
{
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)qp->recv_cq;
	if (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}))
		return -1;
	int64_t tag = ibv_wc_read_flow_tag(cq);
	ibv_end_poll(cq);
	return tag;
}

static inline void arrive_changed(unsigned at, unsigned width, uint64_t value)
{
	uint8_t changed[FRAME_LENGTH];
	put(memcpy(changed, frame, sizeof(changed)), at, width, value);
	CHECK(!pollux_sim_inject(sim, 0, changed, sizeof(changed)) && !pollux_sim_settle(sim));
}

static inline void arrive_for_port(uint16_t port)
{
	arrive_changed(36 * 8, 16, port);
}

/* Sends `frame`, and gives the length of what then left, or 0. That is in `memory[2]`. */
static inline int64_t send_frame(struct ibv_qp *qp)
{
	memcpy(memory, frame, FRAME_LENGTH);
	post_send(qp, FRAME_LENGTH, 0);
	pollux_sim_settle(sim);
	return pollux_sim_take_sent(sim, 0, memory[2], SLOT);
}

#endif
