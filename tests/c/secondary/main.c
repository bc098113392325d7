/*
 * Probes a card as a secondary process. A real one cannot start without huge pages, so this program
 * answers in DPDK's place when the driver asks what it is.
 */
#include <dlfcn.h>

#include "../harness.h"

static bool secondary;

enum rte_proc_type_t rte_eal_process_type(void)
{
	Dl_info caller;

	CHECK(dladdr(__builtin_return_address(0), &caller) != 0);
	bool is_driver = strstr(caller.dli_fname, "librte_net_pollux") != NULL;
	return secondary && is_driver ? RTE_PROC_SECONDARY : RTE_PROC_PRIMARY;
}

int main(int argc, char **argv)
{
	struct pollux_sim *sim = begin(argc, argv);

	CHECK(rte_eal_hotplug_remove("vdev", "net_pollux0") == 0);
	secondary = true;
	CHECK(rte_eal_hotplug_add("vdev", "net_pollux0", "pci=7f:00.0") == -ENOTSUP);
	CHECK(rte_eth_dev_count_total() == 0 && pollux_sim_live_objects(sim) == 0);
	return end(sim);
}
