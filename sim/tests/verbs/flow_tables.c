/* Flow tables, groups, entries and counters that a program makes by DevX. */
#include "steering.h"

enum { ALLOW = 1, DISCARD = 2, FORWARD = 4, COUNT = 8 };
enum { BAD_PARAMETER = 3, BAD_RESOURCE = 5, BAD_LENGTH = 0x50 };
/* The type of a destination, above its number. */
enum { TABLE = 1 << 24, TIR = 2 << 24 };
/* Where an entry's context, value and lists begin. */
enum { CONTEXT = 0x200, VALUE = 0x400, LISTS = 832 * 8 };

struct object {
	struct mlx5dv_devx_obj *handle;
	uint32_t number;
	int type;
};

static uint8_t in[1024], out[1024];

#define STATUS(call, status) CHECK((errno = 0, !(call).handle) && errno == EREMOTEIO && *out == (status))

static void begin(int opcode, struct object table)
{
	put(memset(in, 0, sizeof(in)), 0, 16, opcode);
	put(in, 0x80, 8, table.type);
	put(in, 0xa8, 24, table.number);
}

static struct object create(size_t length)
{
	struct object made = {mlx5dv_devx_obj_create(context, in, length, out, 16), 0, in[16]};
	made.number = get(out, 0x40, 32);
	return made;
}

static void write_table(int opcode, struct object table, int level, uint32_t miss)
{
	begin(opcode, table);
	put(in, 0xc4, 4, miss != 0);
	put(in, 0xc8, 8, level);
	put(in, 0xd8, 8, 4);
	put(in, 0xe8, 24, miss);
}

/* It has 16 entries. */
static struct object make_flow_table(int type, int level, uint32_t miss)
{
	write_table(0x930, (struct object){.type = type}, level, miss);
	return create(64);
}

static struct object make_group(struct object table, int first, int last, int criteria, unsigned at,
				unsigned width)
{
	begin(0x933, table);
	put(in, 0xe0, 32, first);
	put(in, 0x120, 32, last);
	put(in, 0x1f8, 8, criteria);
	put(in, 0x200 + at, width, -1);
	return create(1024);
}

/* An entry with an empty value and empty lists, for the calls below to fill. */
static void write_entry(struct object table, struct object group, int index, int actions)
{
	begin(0x936, table);
	put(in, 0x100, 32, index);
	put(in, CONTEXT + 0x20, 32, group.number);
	put(in, CONTEXT + 0x70, 16, actions);
}

static void append(unsigned size_at, uint32_t item)
{
	put(in, LISTS + 64 * (get(in, CONTEXT + 0x88, 24) + get(in, CONTEXT + 0xa8, 24)), 32, item);
	put(in, CONTEXT + size_at, 24, get(in, CONTEXT + size_at, 24) + 1);
}

#define add_destination(destination) append(0x88, destination)
#define add_counter(number) append(0xa8, number)

static struct object forward(struct object table, struct object group, int index, int port,
			     uint32_t destination)
{
	write_entry(table, group, index, FORWARD);
	put(in, VALUE + UDP_DPORT, 16, port);
	put(in, CONTEXT + 0x48, 24, 100 + index);
	add_destination(destination);
	return create(sizeof(in));
}

static int modify_entry(struct object entry, int parts)
{
	put(in, 0x30, 16, 1);
	put(in, 0xd8, 8, parts);
	return mlx5dv_devx_obj_modify(entry.handle, in, sizeof(in), out, 16);
}

static uint32_t tir_of(struct ibv_qp *qp)
{
	struct mlx5dv_qp ring = {.comp_mask = MLX5DV_QP_MASK_RAW_QP_HANDLES};
	CHECK(!mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {qp, &ring}}, MLX5DV_OBJ_QP));
	return TIR | ring.tirn;
}

static struct ibv_flow *jump_to(struct object table)
{
	struct mlx5dv_flow_matcher *all = make_matcher(table.type, 0, 0, 0, 0);
	return RULE(all, ANYTHING, TO_DEVX(table.handle));
}

static struct object make_counters(int bulk)
{
	begin(0x939, (struct object){0});
	put(in, 0x78, 8, bulk);
	return create(16);
}

static void write_counter_query(uint32_t first, int count)
{
	begin(0x93b, (struct object){0});
	put(in, 0xc2, 30, count);
	put(in, 0xe0, 32, first);
}

static int query(struct object object)
{
	return mlx5dv_devx_obj_query(object.handle, in, 64, out, sizeof(out));
}

CASE(the_lowest_index_wins_and_a_miss_goes_on)
{
	set_up("");
	int64_t objects = pollux_sim_live_objects(sim);
	struct ibv_qp *qp = make_receiver();
	struct object last = make_flow_table(RX, 60, 0), table = make_flow_table(RX, 50, last.number);
	struct object ports = make_group(table, 0, 7, OUTER, UDP_DPORT, 16);
	struct object rest = make_group(table, 8, 8, 0, 0, 0);
	CHECK(forward(table, ports, 5, 1, tir_of(qp)).handle && jump_to(table));
	CHECK(forward(last, make_group(last, 0, 15, OUTER, UDP_DPORT, 16), 9, 2, tir_of(qp)).handle);
	struct object twin = forward(table, ports, 3, 1, tir_of(qp));
	for (int port = 1; port <= 3; port++)
		arrive_for_port(port);
	CHECK(next_tag(qp) == 103 && next_tag(qp) == 109 && counter("no_rule") == 1);

	CHECK(!mlx5dv_devx_obj_destroy(twin.handle));
	write_table(0x93c, table, 0, 0);
	put(in, 0x70, 16, 1);
	CHECK(!mlx5dv_devx_obj_modify(table.handle, in, 64, out, 16));
	arrive_for_port(2);
	CHECK(counter("no_rule") == 2 && forward(table, rest, 8, 0, tir_of(qp)).handle);
	arrive_for_port(1);
	arrive_for_port(2);
	CHECK(next_tag(qp) == 105 && next_tag(qp) == 108);

	CHECK(pollux_sim_live_objects(sim) > objects && !ibv_close_device(context));
	arrive_changed(0, 48, 0xffffffffffff);
	CHECK(pollux_sim_live_objects(sim) == 0 && counter("to_kernel") == 1);
}

CASE(an_entry_changes_in_place_and_only_where_asked)
{
	enum { ACTIONS = 1, FLOW_TAG = 2, DESTINATIONS = 4 };
	set_up("");
	struct ibv_qp *old = make_receiver(), *one = make_receiver(), *other = make_receiver();
	struct object table = make_flow_table(RX, 50, 0);
	struct object group = make_group(table, 2, 7, OUTER, UDP_DPORT, 16);
	struct object entry = forward(table, group, 2, DPORT, tir_of(old));
	CHECK(entry.handle && jump_to(table) && ibv_destroy_qp(old) == EINVAL);

	write_entry(table, group, 2, DISCARD);
	add_destination(tir_of(one));
	add_destination(tir_of(other));
	CHECK(modify_entry(entry, DESTINATIONS) == EREMOTEIO);
	put(in, VALUE + UDP_DPORT, 16, DPORT);
	CHECK(modify_entry(entry, ACTIONS | FLOW_TAG) == EREMOTEIO);
	CHECK(!modify_entry(entry, DESTINATIONS) && !ibv_destroy_qp(old));
	arrive(1);
	CHECK(next_tag(one) == 102 && next_tag(other) == 102);

	begin(0x937, table);
	put(in, 0x100, 32, 2);
	CHECK(!query(entry) && get(out, CONTEXT + 0x70, 16) == FORWARD);
	CHECK(get(out, VALUE + UDP_DPORT, 16) == DPORT && get(out, LISTS + 64, 32) == tir_of(other));
	begin(0x935, table);
	put(in, 0xc0, 32, group.number);
	CHECK(!query(group) && get(out, 0xe0, 32) == 2 && get(out, 0x200 + UDP_SPORT, 32) == 0xffff);
	begin(0x932, table);
	CHECK(!query(table) && get(out, 0xc8, 8) == 50);
}

CASE(tables_and_groups_are_judged)
{
	set_up("");
	struct object table = make_flow_table(RX, 50, 0), sending = make_flow_table(TX, 60, 0);
	STATUS(make_flow_table(4, 50, 0), BAD_PARAMETER);
	STATUS(make_flow_table(RX, 128, 0), BAD_PARAMETER);
	STATUS(make_flow_table(RX, 50, table.number), BAD_PARAMETER);
	STATUS(make_flow_table(RX, 40, sending.number), BAD_PARAMETER);
	STATUS(make_flow_table(RX, 40, 0xabcde), BAD_RESOURCE);
	/* The kernel's table for priority 0 is on level 1. */
	REFUSED(jump_to(make_flow_table(RX, 1, 0)), EINVAL);
	struct ibv_flow *jump = jump_to(make_flow_table(RX, 2, 0));
	CHECK(jump && !ibv_destroy_flow(jump));

	struct object group = make_group(table, 4, 7, 0, 0, 0);
	STATUS(make_group(table, 7, 8, 0, 0, 0), BAD_PARAMETER);
	STATUS(make_group(table, 0, 15, 0, 0, 0), BAD_PARAMETER);
	STATUS(make_group(table, 8, 16, 0, 0, 0), BAD_PARAMETER);
	STATUS(make_group(table, 9, 8, 0, 0, 0), BAD_PARAMETER);
	STATUS(make_group(table, 8, 9, 0, TTL, 8), BAD_PARAMETER);
	STATUS(make_group(table, 8, 9, OUTER, 0xd0, 4), BAD_PARAMETER);
	STATUS(make_group((struct object){NULL, table.number, TX}, 8, 9, 0, 0, 0), BAD_PARAMETER);

	struct object earlier = make_flow_table(RX, 40, table.number);
	write_entry(table, group, 4, DISCARD);
	struct object entry = create(sizeof(in));
	struct mlx5dv_devx_obj *in_order[] = {entry.handle, group.handle, earlier.handle};
	CHECK(mlx5dv_devx_obj_destroy(group.handle) == EINVAL);
	for (int i = 0; i < 3; i++)
		CHECK(mlx5dv_devx_obj_destroy(table.handle) == EINVAL && !mlx5dv_devx_obj_destroy(in_order[i]));
	jump = jump_to(table);
	CHECK(jump && mlx5dv_devx_obj_destroy(table.handle) == EINVAL);
	CHECK(!ibv_destroy_flow(jump) && !mlx5dv_devx_obj_destroy(table.handle));
}

CASE(entries_are_judged)
{
	set_up("");
	uint32_t tir = tir_of(make_receiver());
	struct object table = make_flow_table(RX, 50, 0), level = make_flow_table(RX, 50, 0);
	struct object group = make_group(table, 4, 7, 0, 0, 0), sending = make_flow_table(TX, 50, 0);
	CHECK(forward(table, group, 4, 0, tir).handle);
	STATUS(forward(table, group, 4, 0, tir), BAD_PARAMETER);
	STATUS(forward(table, group, 8, 0, tir), BAD_PARAMETER);
	STATUS(forward(table, group, 5, 1, tir), BAD_PARAMETER);
	STATUS(forward(table, make_group(level, 4, 7, 0, 0, 0), 5, 0, tir), BAD_PARAMETER);
	STATUS(forward(table, group, 5, 0, TABLE | level.number), BAD_PARAMETER);
	STATUS(forward(table, group, 5, 0, TIR | level.number), BAD_RESOURCE);
	STATUS(forward(sending, make_group(sending, 0, 0, 0, 0, 0), 0, 0, tir), BAD_PARAMETER);
	const int unsound[] = {0, ALLOW | DISCARD, FORWARD, DISCARD | COUNT, DISCARD | 0x1000};
	for (int i = 0; i < 5; i++) {
		write_entry(table, group, 5, unsound[i]);
		STATUS(create(sizeof(in)), BAD_PARAMETER);
	}
	write_entry(table, group, 5, DISCARD | COUNT);
	add_counter(77);
	STATUS(create(LISTS / 8), BAD_LENGTH);
	STATUS(create(sizeof(in)), BAD_RESOURCE);
}

CASE(counters_are_read_singly_and_in_bulk)
{
	set_up("");
	struct object single = make_counters(0), bulk = make_counters(2);
	struct object table = make_flow_table(RX, 50, 0), group = make_group(table, 0, 0, 0, 0, 0);
	STATUS(make_counters(3), BAD_PARAMETER);
	write_entry(table, group, 0, DISCARD | COUNT);
	add_counter(bulk.number + 255);
	CHECK(create(sizeof(in)).handle && mlx5dv_devx_obj_destroy(bulk.handle) == EINVAL);
	struct mlx5dv_flow_matcher *all = make_matcher(RX, 0, 0, 0, 0);
	CHECK(RULE(all, ANYTHING, TO_DEVX(table.handle), COUNT_IN(single.handle)));
	REFUSED(RULE(all, ANYTHING, TO_DEVX(table.handle), COUNT_IN(table.handle)), EINVAL);
	REFUSED(RULE(all, ANYTHING, TO_DEVX(single.handle)), EINVAL);
	arrive(3);

	write_counter_query(single.number, 0);
	put(in, 0xc0, 1, 1);
	CHECK(!query(single) && get(out, 0x80, 64) == 3 && get(out, 0xc0, 64) == 3 * 64);
	CHECK(!query(single) && get(out, 0x80, 64) == 0);
	write_counter_query(bulk.number + 252, 8);
	CHECK(query(bulk) == EREMOTEIO);
	write_counter_query(bulk.number + 252, 4);
	CHECK(!query(bulk) && get(out, 0x80, 64) == 0 && get(out, 0x80 + 3 * 128, 64) == 3);

	write_counter_query(bulk.number, 256);
	put(in, 0xc1, 1, 1);
	put(in, 0x60, 32, region->lkey);
	put(in, 0x80, 64, (uintptr_t)memory);
	CHECK(!query(bulk) && get(memory, 255 * 128, 64) == 3);
	put(in, 0x80, 64, (uintptr_t)memory + sizeof(memory) - 4000);
	CHECK(query(bulk) == EREMOTEIO && *out == BAD_PARAMETER);
}

CASE(the_card_matches_the_fields_that_it_says)
{
	/* A bit of `ft_field_support`, and one of its field in `fte_match_param`. */
	const unsigned fields[][2] = {
		{0x00, DMAC},  {0x07, TTL},   {0x0a, 0x244}, {0x0e, 0x92},  {0x16, 0x97},  {0x18, 0x280},
		{0x19, 0x2a0}, {0x1a, 0x2c0}, {0x1e, 0x204}, {0x23, 0x493}, {0x35, 0x4b0}, {0x3f, 0x780},
		{0x40, 0x920}, {0x48, 0x660}, {0x54, 0x600}, {0x57, 0x380}, {0x5a, 0x348}, {0x7f, 0x760},
	};
	const char *specs[] = {"model=cx4lx", "model=cx5", "flex=1", "model=cx6dx,flex=3"};
	static uint8_t caps[16 + 4096];
	for (unsigned spec = 0; spec < sizeof(specs) / sizeof(*specs); spec++) {
		set_up(specs[spec]);
		begin(0x100, (struct object){0});
		put(in, 0x30, 16, 7 << 1 | 1);
		CHECK(!mlx5dv_devx_general_cmd(context, in, 16, caps, sizeof(caps)));
		for (unsigned i = 0; i < 2 * sizeof(fields) / sizeof(*fields); i++) {
			const unsigned type = i % 2, *field = fields[i / 2];
			struct object table = make_flow_table(type, 1, 0);
			bool is_taken = make_group(table, 0, 0, 0x7f, field[1], 1).handle;
			CHECK(is_taken == get(caps + 16, 0x300 + type * 0x600 + field[0], 1));
		}
	}
}

enum { DECAP = 0x20, REWRITE = 0x40, POP = 0x80, PUSH = 0x100, PUSH_2 = 0x800 };
/* Modify-header actions, with the numbers of fields. */
enum { IP_TTL = 0x0a, DIPV4 = 0x16, REGISTER_A = 0x49, REGISTER_C3 = 0x54 };
#define SET(field, offset, length, value)                                                          \
	(1ul << 60 | (uint64_t)(field) << 48 | (uint64_t)((offset) << 8 | (length)) << 32 | (value))
#define ADD(field, value) (2ul << 60 | (uint64_t)(field) << 48 | (value))
#define COPY(from, length, to) (3ul << 60 | SET(from, 0, length, (to) << 16))

static struct object make_rewrite(int type, uint64_t first, uint64_t second)
{
	begin(0x940, (struct object){0});
	put(in, 0x60, 8, type);
	put(in, 0x78, 8, 2);
	put(in, 0x80, 64, first);
	put(in, 0xc0, 64, second);
	return create(32);
}

CASE(a_later_table_sees_the_edits_and_registers_of_an_earlier_one)
{
	enum { C3 = 0x700 };
	set_up("");
	struct ibv_qp *qp = make_receiver();
	struct object first = make_flow_table(RX, 50, 0), second = make_flow_table(RX, 51, 0);
	struct object rewrite = make_rewrite(RX, COPY(IP_TTL, 8, REGISTER_C3), ADD(REGISTER_C3, 3));
	write_entry(first, make_group(first, 0, 0, OUTER, CVLAN, 1), 0, FORWARD | POP | REWRITE);
	put(in, VALUE + CVLAN, 1, 1);
	put(in, CONTEXT + 0xe0, 32, rewrite.number);
	add_destination(TABLE | second.number);
	CHECK(create(sizeof(in)).handle && mlx5dv_devx_obj_destroy(rewrite.handle) == EINVAL);
	write_entry(second, make_group(second, 0, 0, MISC2, C3, 32), 0, FORWARD);
	put(in, VALUE + C3, 32, 64 + 3);
	add_destination(tir_of(qp));
	CHECK(create(sizeof(in)).handle && jump_to(first));

	uint8_t tagged[FRAME_LENGTH + 4];
	put(memcpy(tagged, frame, 12), 12 * 8, 32, 0x81000005);
	memcpy(tagged + 16, frame + 12, FRAME_LENGTH - 12);
	for (int ttl = 63; ttl <= 64; ttl++) {
		tagged[26] = ttl;
		CHECK(!pollux_sim_inject(sim, 0, tagged, sizeof(tagged)));
	}
	CHECK(next_completion(qp->recv_cq).byte_len == FRAME_LENGTH && counter("no_rule") == 1);
	CHECK(!memcmp(memory[1], frame, FRAME_LENGTH));
}

CASE(tags_are_pushed_on_the_way_out)
{
	set_up("");
	struct object table = make_flow_table(TX, 50, 0);
	write_entry(table, make_group(table, 0, 0, 0, 0, 0), 0, ALLOW | PUSH | PUSH_2);
	put(in, CONTEXT, 32, 0x8100e005);
	put(in, CONTEXT + 0x100, 32, 0x88a80006);
	CHECK(create(sizeof(in)).handle && jump_to(table));
	CHECK(send_frame(make_receiver()) == FRAME_LENGTH + 8);
	CHECK(get(memory[2], 12 * 8, 64) == 0x88a800068100e005);
	CHECK(!memcmp(memory[2] + 20, frame + 12, FRAME_LENGTH - 12));
}

CASE(edits_are_judged)
{
	set_up("");
	uint64_t sound = SET(DIPV4, 8, 24, 1);
	CHECK(make_rewrite(TX, sound, SET(REGISTER_A, 0, 0, 1)).handle);
	STATUS(make_rewrite(RX, sound, SET(REGISTER_A, 0, 0, 1)), BAD_PARAMETER);
	STATUS(make_rewrite(RX, sound, SET(DIPV4, 9, 24, 1)), BAD_PARAMETER);
	STATUS(make_rewrite(RX, sound, SET(0x30, 0, 8, 1)), BAD_PARAMETER);
	STATUS(make_rewrite(RX, sound, ADD(DIPV4, 1)), BAD_PARAMETER);
	STATUS(make_rewrite(RX, sound, COPY(DIPV4, 9, IP_TTL)), BAD_PARAMETER);
	struct object table = make_flow_table(RX, 50, 0), group = make_group(table, 0, 0, 0, 0, 0);
	write_entry(table, group, 0, ALLOW | PUSH);
	STATUS(create(sizeof(in)), BAD_PARAMETER);
	write_entry(table, group, 0, ALLOW | DECAP);
	STATUS(create(sizeof(in)), BAD_PARAMETER);

	set_up("model=cx4lx");
	STATUS(make_rewrite(RX, sound, sound), 2);
}

CASE(a_reformat_puts_headers_before_what_is_sent)
{
	enum { REFORMAT = 0x10, HEADERS = 42 };
	set_up("");
	begin(0x93d, (struct object){0});
	put(in, 0xe0, 8, 2);
	put(in, 0xf6, 10, HEADERS);
	memcpy(in + 34, frame, HEADERS);
	struct object reformat = create(34 + HEADERS);
	write_table(0x930, (struct object){.type = TX}, 50, 0);
	put(in, 0xc0, 1, 1);
	struct object table = create(64);
	write_entry(table, make_group(table, 0, 0, 0, 0, 0), 0, ALLOW | REFORMAT);
	put(in, CONTEXT + 0xc0, 32, reformat.number);
	CHECK(create(sizeof(in)).handle && jump_to(table));
	CHECK(send_frame(make_receiver()) == HEADERS + FRAME_LENGTH);
	CHECK(get(memory[2], 16 * 8, 16) == 88 && get(memory[2], 38 * 8, 16) == 68);
	CHECK(!memcmp(memory[2] + HEADERS, frame, FRAME_LENGTH));
}
