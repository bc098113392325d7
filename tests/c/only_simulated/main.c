/* Keeps a program that takes no EAL options, as dpdk-dumpcap, to the first simulated port. */
#include <dlfcn.h>
#include <string.h>

int rte_eal_init(int argc, char **argv)
{
	int (*next)(int, char **) = dlsym(RTLD_NEXT, "rte_eal_init");
	char *longer[argc + 2];

	memcpy(longer, argv, argc * sizeof(*argv));
	longer[argc] = "--allow=7f:00.0";
	longer[argc + 1] = NULL;
	return next(argc + 1, longer);
}
