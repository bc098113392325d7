/* DevX as Linux offers it: its filter of commands, its events, and objects that verbs made. */
#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "rig.h"

enum {
	QUERY_HCA_CAP = 0x100, CREATE_MKEY = 0x200, CREATE_CQ = 0x400, QUERY_CQ = 0x402,
	CREATE_QP = 0x500, QUERY_NIC_VPORT = 0x754, ALLOC_Q_COUNTER = 0x771, QUERY_Q_COUNTER = 0x773,
	ALLOC_PD = 0x800, ALLOC_UAR = 0x802, ACCESS_REG = 0x805, ALLOC_TD = 0x816,
	CREATE_SQ = 0x904, CREATE_RQ = 0x908, MODIFY_RQ = 0x909, DESTROY_RQ = 0x90a, QUERY_RQ = 0x90b,
	CREATE_TIS = 0x912, MODIFY_RQT = 0x917, CREATE_UMEM = 0xa08,
};
enum { BAD_OPERATION = 2, BAD_PARAMETER = 3, BAD_RESOURCE = 5, BAD_STATE = 9 };
/* Where things lie in `rings`. */
enum { CQ_RING = 0, WQ_RING = 4096, CQ_RECORD = 8192, WQ_RECORD = 8256 };

static uint8_t in[512], out[512];
static _Alignas(4096) uint8_t rings[3 * 4096];
static struct mlx5dv_devx_umem *umem;
static struct mlx5dv_devx_uar *uar;
static uint32_t pdn, cqn, rqn;

/* Fields go by bit offset and width, as in mlx5_ifc.h. */
static void set(int offset, int width, uint64_t value)
{
	for (int bit = offset + width - 1; bit >= offset; bit--, value >>= 1)
		in[bit / 8] = (in[bit / 8] & ~(0x80 >> bit % 8)) | (value & 1) << (7 - bit % 8);
}

static uint64_t get(const uint8_t *bytes, int offset, int width)
{
	uint64_t value = 0;
	for (int bit = offset; bit < offset + width; bit++)
		value = value << 1 | (bytes[bit / 8] >> (7 - bit % 8) & 1);
	return value;
}

static void begin(int opcode, uint32_t number)
{
	memset(in, 0, sizeof(in));
	set(0, 16, opcode);
	set(0x48, 24, number);
}

#define BOTH in, sizeof(in), out, sizeof(out)
#define NUMBER get(out, 0x48, 24)
#define FIRMWARE_REFUSES(status)                                                                   \
	(REFUSED(create(), EREMOTEIO), CHECK(out[0] == (status) && get(out, 0x20, 32)))

static struct mlx5dv_devx_obj *create(void)
{
	return mlx5dv_devx_obj_create(context, BOTH);
}

static int general(int opcode)
{
	begin(opcode, 0);
	return mlx5dv_devx_general_cmd(context, BOTH);
}

/* A plain open asks for DevX too. */
static void set_up_devx(const char *spec)
{
	struct mlx5dv_pd pd = {0};
	set_up(spec);
	CHECK(!mlx5dv_init_obj(&(struct mlx5dv_obj){.pd = {domain, &pd}}, MLX5DV_OBJ_PD));
	pdn = pd.pdn;
	CHECK(umem = mlx5dv_devx_umem_reg(context, rings, sizeof(rings), IBV_ACCESS_LOCAL_WRITE));
	CHECK(uar = mlx5dv_devx_alloc_uar(context, MLX5DV_UAR_ALLOC_TYPE_NC));
}

/* Neither of these sets the bits that make its umems valid: the kernel does. */
static void begin_cq(void)
{
	uint32_t eqn;
	CHECK(!mlx5dv_devx_query_eqn(context, 0, &eqn));
	begin(CREATE_CQ, 0);
	set(0xa0, 32, umem->umem_id), set(0x240, 64, CQ_RECORD);
	set(0x2c0, 32, umem->umem_id), set(0x280, 64, CQ_RING);
	set(0xe3, 5, 4), set(0xe8, 24, uar->page_id), set(0x120, 32, eqn);
}

static void begin_queue(int opcode, int log_wqe_bytes)
{
	begin(opcode, 0);
	set(0x148, 24, cqn), set(0x280, 4, 1), set(0x2c8, 24, pdn), set(0x2e8, 24, uar->page_id);
	set(0x38c, 4, log_wqe_bytes), set(0x39b, 5, 4);
	set(0x3c0, 32, umem->umem_id), set(0x300, 64, WQ_RECORD);
	set(0x3e0, 32, umem->umem_id), set(0x400, 64, WQ_RING);
}

static struct mlx5dv_devx_obj *make_devx_cq(void)
{
	begin_cq();
	struct mlx5dv_devx_obj *cq = create();
	CHECK(cq);
	cqn = NUMBER;
	return cq;
}

/* Makes a ready RQ with `buffers`, and steers everything to it by editing a table of verbs. */
static struct mlx5dv_devx_obj *receive_everything(int buffers, uint32_t counter_id)
{
	begin_queue(CREATE_RQ, 4);
	set(0x160, 8, counter_id);
	struct mlx5dv_devx_obj *rq = create();
	CHECK(rq);
	begin(MODIFY_RQ, rqn = NUMBER), set(0x108, 4, 1);
	CHECK(!mlx5dv_devx_obj_modify(rq, BOTH));
	for (int i = 0; i < buffers; i++)
		mlx5dv_set_data_seg((struct mlx5_wqe_data_seg *)(rings + WQ_RING) + i, SLOT,
				    region->lkey, (uintptr_t)memory[i]);
	*(uint32_t *)(rings + WQ_RECORD) = htobe32(buffers);

	struct ibv_rwq_ind_table *table = make_table(make_wq(make_cq(8, NULL), DEPTH, 0, NULL), 0);
	struct ibv_qp_init_attr_ex wish = hash_qp_wish(table, IBV_RX_HASH_SRC_IPV4);
	take_everything(ibv_create_qp_ex(context, &wish));
	begin(MODIFY_RQT, table->ind_tbl_num), set(0x80, 64, 1), set(0x1d0, 16, 1), set(0x880, 32, rqn);
	CHECK(!mlx5dv_devx_ind_tbl_modify(table, BOTH));
	return rq;
}

CASE(a_card_without_devx)
{
	set_up("devx=0");
	REFUSED(mlx5dv_open_device(context->device,
				   &(struct mlx5dv_context_attr){MLX5DV_CONTEXT_FLAGS_DEVX, 0}), EINVAL);
	CHECK(general(QUERY_HCA_CAP) == EPROTONOSUPPORT);
	CHECK(ready_qp(make_cq(8, NULL), DEPTH));
}

CASE(capabilities_follow_the_model)
{
	const struct { const char *spec; uint64_t inline_mode, vport_inline, inserts; } cards[] = {
		{"model=cx4", 0, 1, 0}, {"model=cx4lx", 1, 1, 0}, {"model=cx4lx,min_inline=0", 1, 0, 0},
		{"model=cx5", 2, 0, 1}, {"model=cx5,min_inline=18", 1, 1, 1},
	};
	for (size_t i = 0; i < sizeof(cards) / sizeof(*cards); i++) {
		open_card(cards[i].spec);
		begin(QUERY_HCA_CAP, 0), set(0x30, 16, 1 << 1 | 1);
		CHECK(!mlx5dv_devx_general_cmd(context, BOTH));
		CHECK(get(out, 0x92, 2) == cards[i].inline_mode && get(out, 0x87, 1) == cards[i].inserts);
		CHECK(!general(QUERY_NIC_VPORT) && get(out, 0x85, 3) == cards[i].vport_inline);
	}
}

CASE(the_kernel_filters_commands)
{
	set_up_devx("");
	CHECK(general(ACCESS_REG) == EINVAL && general(ALLOC_PD) == EINVAL);
	CHECK(general(0xb7f) == EREMOTEIO && out[0] == BAD_OPERATION);
	const int not_creations[] = {ALLOC_UAR, CREATE_UMEM, QUERY_HCA_CAP, DESTROY_RQ};
	for (int i = 0; i < 4; i++)
		begin(not_creations[i], 0), REFUSED(create(), EINVAL);
	begin(ALLOC_PD, 0), set(0x20, 16, 1), REFUSED(create(), EINVAL);
	begin(ALLOC_PD, 0), REFUSED(mlx5dv_devx_obj_create(context, in, 12, out, 16), EINVAL);
	CHECK(mlx5dv_devx_query_eqn(context, context->num_comp_vectors, &cqn));

	struct mlx5dv_devx_obj *first = make_devx_cq(), *second = make_devx_cq();
	begin(QUERY_CQ, cqn);
	CHECK(mlx5dv_devx_obj_query(first, BOTH) == EINVAL);
	CHECK(mlx5dv_devx_obj_modify(second, BOTH) == EINVAL);
	CHECK(!mlx5dv_devx_obj_query(second, BOTH) && get(out, 0xe3, 5) == 4);
	begin(QUERY_RQ, cqn);
	CHECK(mlx5dv_devx_obj_query(second, BOTH) == EINVAL);
}

CASE(a_program_can_name_no_address_and_no_other_user)
{
	set_up_devx("");
	begin_cq(), set(0xa0, 32, 0), set(0x240, 64, (uintptr_t)rings), FIRMWARE_REFUSES(BAD_RESOURCE);
	begin(CREATE_MKEY, 0), set(0xe0, 1, 1), set(0xe8, 24, pdn), FIRMWARE_REFUSES(BAD_PARAMETER);
	begin(CREATE_QP, 0), REFUSED(create(), EREMOTEIO);

	begin_cq();
	CHECK(context = ibv_open_device(context->device));
	for (int uid = 0; uid < 4; uid++)
		set(0x10, 16, uid), FIRMWARE_REFUSES(BAD_RESOURCE);
}

CASE(sending_needs_the_right_that_net_raw_gives)
{
	for (int has_it = 0; has_it < 2; has_it++) {
		set_up_devx(has_it ? "" : "net_raw=0");
		make_devx_cq();
		begin(ALLOC_TD, 0), CHECK(create());
		begin(CREATE_TIS, 0), set(0x228, 24, NUMBER), CHECK(create());
		begin_queue(CREATE_SQ, 6), set(0x200, 16, 1), set(0x268, 24, NUMBER);
		has_it ? CHECK(create()) : FIRMWARE_REFUSES(BAD_OPERATION);
	}
}

CASE(umems_are_pinned_as_regions_are)
{
	open_card("memlock=16K");
	REFUSED(mlx5dv_devx_umem_reg(context, rings, 64, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	CHECK(umem = mlx5dv_devx_umem_reg(context, rings, sizeof(rings), 0));
	REFUSED(mlx5dv_devx_umem_reg(context, rings, sizeof(rings), 0), ENOMEM);
	CHECK(!mlx5dv_devx_umem_dereg(umem) && mlx5dv_devx_umem_reg(context, rings, sizeof(rings), 0));
}

CASE(verbs_objects_are_firmwares_too)
{
	set_up_devx("");
	struct ibv_wq *wq = make_wq(make_cq(8, NULL), DEPTH, 0, NULL);
	CHECK(!move_wq(wq, IBV_WQS_RDY));
	begin(QUERY_RQ, wq->wq_num);
	CHECK(!mlx5dv_devx_wq_query(wq, BOTH) && get(out, 0x108, 4) == 1);
	CHECK(get(out, 0x2c8, 24) == pdn && get(out, 0x160, 8));

	struct ibv_cq *cq = make_cq(8, NULL);
	cqn = cq_ring(cq).cqn;
	begin_queue(CREATE_RQ, 4);
	struct mlx5dv_devx_obj *rq = create();
	CHECK(rq && ibv_destroy_cq(cq) == EINVAL && mlx5dv_devx_umem_dereg(umem) == EINVAL);
	begin(MODIFY_RQ, NUMBER), set(0x40, 4, 1);
	CHECK(mlx5dv_devx_obj_modify(rq, BOTH) == EREMOTEIO && out[0] == BAD_STATE);
	CHECK(!mlx5dv_devx_obj_destroy(rq) && !ibv_destroy_cq(cq) && !mlx5dv_devx_umem_dereg(umem));
}

CASE(a_queue_counter_counts_only_its_own_queues)
{
	set_up_devx("");
	make_devx_cq();
	begin(ALLOC_Q_COUNTER, 0);
	struct mlx5dv_devx_obj *own = create();
	uint32_t own_id = NUMBER;
	struct mlx5dv_devx_obj *other = create();
	uint32_t other_id = NUMBER;
	receive_everything(2, own_id);
	arrive(7);
	CHECK(!memcmp(memory[1], frame, sizeof(frame)) && get(rings + 64, 44 * 8, 32) == sizeof(frame));

	begin(QUERY_Q_COUNTER, 0), set(0xf8, 8, other_id);
	CHECK(!mlx5dv_devx_obj_query(other, BOTH) && get(out, 0x180, 32) == 0);
	set(0xf8, 8, own_id), set(0xc0, 1, 1);
	struct mlx5dv_devx_cmd_comp *replies = mlx5dv_devx_create_cmd_comp(context);
	CHECK(replies && !mlx5dv_devx_obj_query_async(own, in, 32, 256, 77, replies));
	_Alignas(8) uint8_t reply[8 + 256];
	CHECK(!mlx5dv_devx_get_async_cmd_comp(replies, (void *)reply, sizeof(reply)));
	CHECK(*(uint64_t *)reply == 77 && get(reply + 8, 0x180, 32) == 5);
	CHECK(!mlx5dv_devx_obj_query(own, BOTH) && get(out, 0x180, 32) == 0);
}

static void arm(uint32_t sequence, uint32_t consumed)
{
	uint64_t word = sequence << 28 | consumed;
	((uint32_t *)(rings + CQ_RECORD))[1] = htobe32(word);
	*(volatile uint64_t *)((uint8_t *)uar->base_addr + 0x20) = htobe64(word << 32 | cqn);
}

static struct mlx5dv_devx_event_channel *make_channel(int flags)
{
	struct mlx5dv_devx_event_channel *channel = mlx5dv_devx_create_event_channel(context, flags);
	CHECK(channel && !fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	return channel;
}

CASE(events_reach_those_who_subscribed)
{
	set_up_devx("");
	struct mlx5dv_devx_obj *cq = make_devx_cq();
	struct mlx5dv_devx_event_channel *full = make_channel(0),
		*bare = make_channel(MLX5DV_DEVX_CREATE_EVENT_CHANNEL_FLAGS_OMIT_EV_DATA);
	uint16_t of_cq[] = {0, 4}, of_port[] = {9};
	int counting = eventfd(0, EFD_NONBLOCK);
	CHECK(mlx5dv_devx_subscribe_devx_event(full, cq, 2, of_port, 0) == EINVAL);
	CHECK(mlx5dv_devx_subscribe_devx_event(full, NULL, 2, of_cq, 0) == EINVAL);
	CHECK(mlx5dv_devx_subscribe_devx_event_fd(full, full->fd, cq, 0) == EINVAL);
	CHECK(!mlx5dv_devx_subscribe_devx_event(full, cq, 4, of_cq, 11));
	CHECK(!mlx5dv_devx_subscribe_devx_event(full, NULL, 2, of_port, 12));
	CHECK(!mlx5dv_devx_subscribe_devx_event(bare, cq, 2, of_cq, 13));
	CHECK(!mlx5dv_devx_subscribe_devx_event_fd(bare, counting, cq, 0));

	receive_everything(DEPTH, 0);
	for (int round = 0; round < 2; round++)
		arm(round, round), arrive(1);
	CHECK(!pollux_sim_fault(sim, 0, "cq_overrun"));
	arrive(1);
	CHECK(!pollux_sim_set_link(sim, 0, false));

	union { struct mlx5dv_devx_async_event_hdr header; uint8_t bytes[72]; } event;
	const uint64_t cookies[] = {11, 11, 11, 12}, types[] = {0, 0, 4, 9};
	const uint64_t offsets[] = {56, 56, 32, 40}, words[] = {cqn, cqn, cqn, 1 << 28};
	for (int i = 0; i < 4; i++) {
		CHECK(mlx5dv_devx_get_event(full, &event.header, 72) == 72);
		CHECK(event.header.cookie == cookies[i] && event.bytes[9] == types[i]);
		CHECK(get(event.bytes + 8, offsets[i] * 8, 32) == words[i]);
	}
	CHECK(mlx5dv_devx_get_event(bare, &event.header, 72) == 8 && event.header.cookie == 13);
	CHECK(mlx5dv_devx_get_event(bare, &event.header, 72) < 0 && errno == EAGAIN);
	eventfd_t count;
	CHECK(!eventfd_read(counting, &count) && count == 2);
}

/* The simulator reports a breach if firmware still has an object of a closed context. */
CASE(closing_and_removal_destroy_everything)
{
	for (int removes = 0; removes < 2; removes++) {
		set_up_devx("");
		make_devx_cq();
		struct mlx5dv_devx_obj *rq = receive_everything(1, 0);
		if (removes) {
			CHECK(!pollux_sim_fault(sim, 0, "removal") && pollux_sim_live_objects(sim) == 1);
			begin(QUERY_RQ, rqn);
			CHECK(mlx5dv_devx_obj_query(rq, BOTH) == EIO);
		}
		CHECK(!ibv_close_device(context) && pollux_sim_live_objects(sim) == 0);
	}
}
