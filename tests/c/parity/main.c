#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "parity.h"

struct ibv_context *context;
struct ibv_pd *domain;
struct ibv_mr *region;
_Alignas(4096) uint8_t memory[64][SLOT];

int outcome(const char *file, int line, const char *call, int error)
{
	const char *name = error ? strerrorname_np(abs(error)) : "ok";
	printf("%s:%d %s: %s\n", file, line, call, name ?: "another error");
	return error;
}

void open_device(const char *name)
{
	struct ibv_device **all = ibv_get_device_list(NULL), **device = all;
	while (strcmp(ibv_get_device_name(*device), name))
		device++;
	context = MADE(ibv_open_device(*device));
	domain = MADE(ibv_alloc_pd(context));
	region = MADE(ibv_reg_mr(domain, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE));
	ibv_free_device_list(all);
}

void put(void *bytes, int offset, int width, uint64_t value)
{
	for (int bit = offset + width - 1; bit >= offset; bit--, value >>= 1) {
		uint8_t *byte = (uint8_t *)bytes + bit / 8, mask = 0x80 >> bit % 8;
		*byte = (*byte & ~mask) | (value & 1) * mask;
	}
}

uint64_t get(const void *bytes, int offset, int width)
{
	uint64_t value = 0;
	for (int bit = offset; bit < offset + width; bit++)
		value = 2 * value + !!(((const uint8_t *)bytes)[bit / 8] & 0x80 >> bit % 8);
	return value;
}

/* In the process the SPEC has this effect. */
static void drop_privilege(void)
{
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct none[2] = {0};
	SYSTEM(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){1 << 20, 1 << 20}));
	SYSTEM(syscall(SYS_capset, &header, none));
}

int main(int argc, char **argv)
{
	void (*const parts[])(void) = {
		queries, objects, states, rules, matchers, devx, traffic, interface, NULL,
	}, (*const privileged[])(void) = {privileged_verbs, privileged_devx, privileged_interface, NULL};
	bool is_ordinary = argc > 1 && !strcmp(argv[1], "unprivileged");

	setlinebuf(stdout);
	if (is_ordinary)
		drop_privilege();
	for (void (*const *part)(void) = is_ordinary ? privileged : parts; *part; part++) {
		/* Linux keeps a closed device's objects for as long as one of its pages is mapped. */
		if (fork() == 0) {
			open_device("mlx5_0");
			(*part)();
			return CODE(ibv_close_device(context));
		}
		int status;
		if (wait(&status) < 0 || status != 0)
			return 1;
	}
	return 0;
}
