/*
 * A QEMU plugin, built for the host. It lets an aarch64 program count its own thread's instructions, or
 * trace its loads, stores and barriers. The program asks by a system call that Linux lacks.
 *
 * With `trace=on` it can trace, which is slow. QEMU gives such a program the host's own addresses.
 */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "requests.h"

/* Distributions do not ship qemu-plugin.h. */
struct block;
struct instruction;
typedef void on_run(unsigned cpu, void *data);
typedef void on_access(unsigned cpu, uint32_t info, uint64_t address, void *data);
typedef void on_call(uint64_t id, unsigned cpu, int64_t number, uint64_t first, uint64_t second);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*translated)(uint64_t id, struct block *));
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, on_call *);
void qemu_plugin_register_vcpu_tb_exec_cb(struct block *, on_run *, int flags, void *data);
void qemu_plugin_register_vcpu_insn_exec_cb(struct instruction *, on_run *, int flags, void *data);
void qemu_plugin_register_vcpu_mem_cb(struct instruction *, on_access *, int flags, int kinds, void *data);
size_t qemu_plugin_tb_n_insns(const struct block *);
struct instruction *qemu_plugin_tb_get_insn(const struct block *, size_t index);
uint64_t qemu_plugin_insn_vaddr(const struct instruction *);
bool qemu_plugin_mem_is_store(uint32_t info);

#define LOADS_AND_STORES 3

const int qemu_plugin_version = PLUGIN_VERSION;

static bool can_trace;
static __thread uint64_t instructions;
static __thread struct probe_trace *trace;

static void count(unsigned cpu, void *length)
{
	instructions += (uintptr_t)length;
}

static void note(uint64_t what, uint64_t address)
{
	if (trace != NULL && trace->length++ < trace->room)
		trace->events[trace->length - 1] = (struct probe_event){what, address};
}

static void note_barrier(unsigned cpu, void *place)
{
	note(*(uint32_t *)place, (uintptr_t)place);
}

static void note_access(unsigned cpu, uint32_t info, uint64_t address, void *unused)
{
	note(qemu_plugin_mem_is_store(info), address);
}

static void translated(uint64_t id, struct block *block)
{
	size_t length = qemu_plugin_tb_n_insns(block);

	qemu_plugin_register_vcpu_tb_exec_cb(block, count, 0, (void *)length);
	for (size_t i = 0; can_trace && i < length; i++) {
		struct instruction *instruction = qemu_plugin_tb_get_insn(block, i);
		uint32_t *place = (uint32_t *)qemu_plugin_insn_vaddr(instruction);

		/* DSB and DMB, with any option. */
		if ((*place & ~0xf20u) == 0xd503309f)
			qemu_plugin_register_vcpu_insn_exec_cb(instruction, note_barrier, 0, place);
		else
			qemu_plugin_register_vcpu_mem_cb(instruction, note_access, 0, LOADS_AND_STORES, NULL);
	}
}

static void called(uint64_t id, unsigned cpu, int64_t number, uint64_t request, uint64_t address)
{
	if (number == PROBE_CALL && request == PROBE_COUNT)
		*(uint64_t *)address = instructions;
	if (number == PROBE_CALL && request == PROBE_TRACE)
		trace = (struct probe_trace *)address;
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	can_trace = argc > 0;
	qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
	qemu_plugin_register_vcpu_syscall_cb(id, called);
	return 0;
}
