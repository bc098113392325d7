/* What one port refuses to take from another, or from an application. */
#include <rte_flow.h>

#include "../harness.h"

static struct rte_flow *drop(uint16_t port, const struct rte_flow_item *pattern)
{
	struct rte_flow_action actions[2] = {{.type = RTE_FLOW_ACTION_TYPE_DROP}};

	return rte_flow_create(port, &(struct rte_flow_attr){.ingress = 1}, pattern, actions, NULL);
}

int main(int argc, char **argv)
{
	struct pollux_sim *sim = pollux_sim_start((const char *[]){"", ""}, 2, false);
	struct rte_flow_item pattern[3] = {{.type = RTE_FLOW_ITEM_TYPE_ETH}};
	struct rte_flow *rules[2];

	CHECK(sim != NULL && rte_eal_init(argc, argv) >= 0);
	for (uint16_t port = 0, found; port < 2; port++) {
		CHECK(rte_eth_dev_get_port_by_name(pollux_sim_pci_address(sim, port), &found) == 0);
		CHECK(found == port && rte_eth_dev_configure(port, 1, 1, &(struct rte_eth_conf){0}) == 0);
		CHECK((rules[port] = drop(port, pattern)) != NULL);
	}
	CHECK(rte_flow_destroy(1, rules[0], NULL) == -EINVAL && rte_flow_destroy(1, rules[1], NULL) == 0);

	/* No tag follows the type of IPv4. */
	pattern[0].spec = &(struct rte_flow_item_eth){.hdr.ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV4)};
	pattern[0].mask = &(struct rte_flow_item_eth){.hdr.ether_type = UINT16_MAX};
	pattern[1].type = RTE_FLOW_ITEM_TYPE_VLAN;
	pattern[1].spec = &(struct rte_flow_item_vlan){.hdr.vlan_tci = RTE_BE16(5)};
	CHECK(drop(0, pattern) == NULL && rte_errno == EINVAL);
	return end(sim);
}
