/*
 * What a rule costs: RULES counted and marked rules of 20 masks are added to group 1, queried and
 * destroyed. Prints the nanoseconds of each call, and the bytes that the driver held for each rule.
 */
#include <link.h>
#include <malloc.h>
#include <stdatomic.h>
#include <time.h>

#include <rte_flow.h>

#include "../harness.h"

#define MASKS 20

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void __libc_free(void *);

/* The driver's code, and what it has taken from the heap, with the allocator's word for each block. */
static uintptr_t driver_start, driver_end;
static atomic_long held;

static void *account(void *block, int sign, void *caller)
{
	if (block && (uintptr_t)caller >= driver_start && (uintptr_t)caller < driver_end)
		held += sign * (long)(malloc_usable_size(block) + sizeof(size_t));
	return block;
}

#define ACCOUNT(block, sign) account(block, sign, __builtin_return_address(0))

void *malloc(size_t size)
{
	return ACCOUNT(__libc_malloc(size), 1);
}

void *calloc(size_t count, size_t size)
{
	return ACCOUNT(__libc_calloc(count, size), 1);
}

void *realloc(void *block, size_t size)
{
	return ACCOUNT(__libc_realloc(ACCOUNT(block, -1), size), 1);
}

void free(void *block)
{
	__libc_free(ACCOUNT(block, -1));
}

static int find_driver(struct dl_phdr_info *library, size_t size, void *unused)
{
	for (int i = 0; strstr(library->dlpi_name, "net_pollux") && i < library->dlpi_phnum; i++)
		if (library->dlpi_phdr[i].p_type == PT_LOAD && library->dlpi_phdr[i].p_flags & PF_X) {
			driver_start = library->dlpi_addr + library->dlpi_phdr[i].p_vaddr;
			driver_end = driver_start + library->dlpi_phdr[i].p_memsz;
		}
	return 0;
}

static struct rte_flow *add(uint32_t n)
{
	struct rte_flow_item_ipv4 ip = {.hdr.src_addr = rte_cpu_to_be_32(n << 8), .hdr.dst_addr = RTE_BE32(0x0a000000)};
	struct rte_flow_item_ipv4 mask = {.hdr.src_addr = UINT32_MAX, .hdr.dst_addr = rte_cpu_to_be_32(~0u << n % MASKS)};
	struct rte_flow_item_udp udp = {.hdr.src_port = n, .hdr.dst_port = RTE_BE16(53)};
	struct rte_flow_item pattern[4] = {
		{RTE_FLOW_ITEM_TYPE_ETH}, {RTE_FLOW_ITEM_TYPE_IPV4, &ip, NULL, &mask}, {RTE_FLOW_ITEM_TYPE_UDP, &udp},
	};
	struct rte_flow_action actions[4] = {
		{RTE_FLOW_ACTION_TYPE_MARK, &(struct rte_flow_action_mark){n}},
		{RTE_FLOW_ACTION_TYPE_COUNT},
		{RTE_FLOW_ACTION_TYPE_QUEUE, &(struct rte_flow_action_queue){0}},
	};

	return rte_flow_create(0, &(struct rte_flow_attr){.group = 1, .ingress = 1}, pattern, actions, NULL);
}

/* The nanoseconds since the last call. */
static double lap(void)
{
	static struct timespec last;
	struct timespec before = last;

	clock_gettime(CLOCK_MONOTONIC, &last);
	return (last.tv_sec - before.tv_sec) * 1e9 + (last.tv_nsec - before.tv_nsec);
}

int main(int argc, char **argv)
{
	struct pollux_sim *sim = begin(argc, argv);
	struct rte_mempool *pool = rte_pktmbuf_pool_create("pool", 1024, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
	const struct rte_flow_action count[2] = {{RTE_FLOW_ACTION_TYPE_COUNT}};
	const uint32_t total = atoi(getenv("RULES") ?: "10000");
	struct rte_flow **rules = calloc(total, sizeof(*rules));

	CHECK(rte_eth_dev_configure(0, 1, 0, &(struct rte_eth_conf){0}) == 0);
	CHECK(rte_eth_rx_queue_setup(0, 0, 256, SOCKET_ID_ANY, NULL, pool) == 0 && rte_eth_dev_start(0) == 0);
	dl_iterate_phdr(find_driver, NULL);
	lap();
	for (uint32_t n = 0; n < total; n++)
		CHECK((rules[n] = add(n)) != NULL);
	printf("{\"rules\":%u,\"add\":%.0f,\"bytes\":%.0f", total, lap() / total, (double)held / total);
	for (uint32_t n = 0; n < total; n++)
		CHECK(rte_flow_query(0, rules[n], count, &(struct rte_flow_query_count){0}, NULL) == 0);
	printf(",\"query\":%.0f", lap() / total);
	for (uint32_t n = 0; n < total; n++)
		CHECK(rte_flow_destroy(0, rules[n], NULL) == 0);
	printf(",\"destroy\":%.0f}\n", lap() / total);
	CHECK(rte_eth_dev_stop(0) == 0 && rte_eth_dev_close(0) == 0);
	return end(sim);
}
