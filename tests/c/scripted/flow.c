/* Flow rules. A pattern is items joined by "/", each NAME[:SPEC[:MASK]] in hexadecimal. */
#include <rte_flow.h>

#include "script.h"

#define MAX_ITEMS 10

static struct rte_flow *last_rule;
static struct rte_flow_error error;

static enum rte_flow_item_type item_named(const char *name)
{
	for (uintptr_t type = 0;; type++) {
		const char *known;

		CHECK(rte_flow_conv(RTE_FLOW_CONV_OP_ITEM_NAME_PTR, &known, sizeof(known),
				    (void *)type, NULL) >= 0);
		if (strcasecmp(known, name) == 0)
			return type;
	}
}

static void read_pattern(char *rest, struct rte_flow_item *items, uint8_t (*bytes)[128])
{
	for (int i = 0; rest; i++) {
		char *item = strsep(&rest, "/");

		CHECK(i < MAX_ITEMS - 1);
		items[i].type = item_named(strsep(&item, ":"));
		if (unhex(strsep(&item, ":"), bytes[2 * i], sizeof(*bytes)))
			items[i].spec = bytes[2 * i];
		if (unhex(item, bytes[2 * i + 1], sizeof(*bytes)))
			items[i].mask = bytes[2 * i + 1];
	}
}

static int rule(void)
{
	struct rte_flow_attr attributes = {.ingress = number("ingress", 1), .egress = number("egress", 0),
					   .priority = number("priority", 0)};
	struct rte_flow_item items[MAX_ITEMS] = {0};
	struct rte_flow_action actions[7] = {0}, *next = actions;
	_Alignas(8) uint8_t bytes[2 * MAX_ITEMS][128] = {0};
	uint16_t queues[MAX_QUEUES];
	struct rte_flow_action_queue queue = {.index = number("queue", 0)};
	struct rte_flow_action_mark mark = {.id = number("mark", 0)};
	struct rte_flow_action_rss rss = {.level = number("level", 0), .types = number("hash", 0),
					  .queue = queues};

	read_pattern(text("pattern"), items, bytes);
	for (const char *digit = text("rss"); digit && *digit; digit++)
		queues[rss.queue_num++] = *digit - '0';
	const struct {
		const char *key;
		struct rte_flow_action action;
	} choices[] = {
		{"mark", {RTE_FLOW_ACTION_TYPE_MARK, &mark}},
		{"flag", {RTE_FLOW_ACTION_TYPE_FLAG, NULL}},
		{"count", {RTE_FLOW_ACTION_TYPE_COUNT, &(struct rte_flow_action_count){0}}},
		{"queue", {RTE_FLOW_ACTION_TYPE_QUEUE, &queue}},
		{"rss", {RTE_FLOW_ACTION_TYPE_RSS, &rss}},
		{"drop", {RTE_FLOW_ACTION_TYPE_DROP, NULL}},
	};
	for (size_t i = 0; i < RTE_DIM(choices); i++)
		if (text(choices[i].key))
			*next++ = choices[i].action;

	int valid = rte_flow_validate(PORT, &attributes, items, actions, &error);
	last_rule = rte_flow_create(PORT, &attributes, items, actions, &error);
	CHECK((valid == 0) == (last_rule != NULL));
	if (last_rule)
		return 0;
	fprintf(stderr, "rule refused: %s\n", error.message);
	printf("refused with %d, type %d", valid, error.type);
	for (int i = 0; i < MAX_ITEMS; i++)
		if (error.cause == &items[i])
			printf(", item %d", i);
	putchar('\n');
	return -1;
}

static int query(void)
{
	struct rte_flow_action action[2] = {{.type = RTE_FLOW_ACTION_TYPE_COUNT}};
	struct rte_flow_query_count count = {.reset = number("reset", 0)};
	int result = rte_flow_query(PORT, last_rule, action, &count, &error);

	printf("counted %" PRIu64 "/%" PRIu64 "\n", count.hits, count.bytes);
	return result;
}

static int destroy(void)
{
	return rte_flow_destroy(PORT, last_rule, &error);
}

static int flush(void)
{
	return rte_flow_flush(PORT, &error);
}

static int isolate(void)
{
	return rte_flow_isolate(PORT, number("on", 1), &error);
}

const struct command flow_commands[] = {
	{"rule", rule}, {"query", query}, {"destroy", destroy}, {"flush", flush},
	{"isolate", isolate}, {NULL, NULL},
};
