/* Filters, RSS and the link. */
#include <rte_dev_info.h>

#include "script.h"

static int promiscuous(void)
{
	return (number("on", 1) ? rte_eth_promiscuous_enable : rte_eth_promiscuous_disable)(PORT);
}

static int all_multicast(void)
{
	return (number("on", 1) ? rte_eth_allmulticast_enable : rte_eth_allmulticast_disable)(PORT);
}

static int address(void)
{
	struct rte_ether_addr list[4];
	size_t size = sizeof(list);

	if (unhex(text("own"), list, size))
		return rte_eth_dev_default_mac_addr_set(PORT, list);
	if (unhex(text("add"), list, size))
		return rte_eth_dev_mac_addr_add(PORT, list, 0);
	if (unhex(text("remove"), list, size))
		return rte_eth_dev_mac_addr_remove(PORT, list);
	size_t count = unhex(text("multicast"), list, size) / sizeof(*list);
	return rte_eth_dev_set_mc_addr_list(PORT, list, count);
}

static int vlan(void)
{
	if (text("id"))
		return rte_eth_dev_vlan_filter(PORT, number("id", 0), number("on", 1));
	if (text("queue"))
		return rte_eth_dev_set_vlan_strip_on_queue(PORT, number("queue", 0), number("strip", 0));
	int others = rte_eth_dev_get_vlan_offload(PORT) & ~RTE_ETH_VLAN_STRIP_OFFLOAD;
	return rte_eth_dev_set_vlan_offload(PORT, others | number("strip", 0));
}

static int hashing(void)
{
	uint8_t key[40];
	struct rte_eth_rss_conf conf = {.rss_key = key, .rss_hf = number("hash", 0)};

	conf.rss_key_len = unhex(text("key"), key, sizeof(key));
	if (conf.rss_key_len)
		return rte_eth_dev_rss_hash_update(PORT, &conf);
	conf.rss_key_len = sizeof(key);
	CHECK(rte_eth_dev_rss_hash_conf_get(PORT, &conf) == 0);
	printf("hashing %#" PRIx64 " with ", conf.rss_hf);
	print_hex(key, conf.rss_key_len);
	putchar('\n');
	return 0;
}

/* Repeats the queues given, or else prints the table. */
static int table(void)
{
	struct rte_eth_rss_reta_entry64 groups[8];
	struct rte_eth_dev_info info;
	uint8_t queues[64];
	size_t count = unhex(text("queues"), queues, sizeof(queues));

	CHECK(rte_eth_dev_info_get(PORT, &info) == 0 && info.reta_size <= 512);
	for (unsigned i = 0; i < 512; i++) {
		groups[i / 64].mask = UINT64_MAX;
		groups[i / 64].reta[i % 64] = count ? queues[i % count] : 0;
	}
	if (count)
		return rte_eth_dev_rss_reta_update(PORT, groups, info.reta_size);
	CHECK(rte_eth_dev_rss_reta_query(PORT, groups, info.reta_size) == 0);
	printf("table ");
	for (unsigned i = 0; i < info.reta_size; i++)
		printf("%x", groups[i / 64].reta[i % 64]);
	putchar('\n');
	return 0;
}

static int mtu(void)
{
	uint16_t now;
	int result = rte_eth_dev_set_mtu(PORT, number("bytes", 0));

	CHECK(rte_eth_dev_get_mtu(PORT, &now) == 0);
	printf("mtu %u\n", now);
	return result;
}

static int link_state(void)
{
	struct rte_eth_link link;

	if (text("cable"))
		CHECK(pollux_sim_set_link(sim, PORT, number("cable", 1)) == 0);
	if (text("up"))
		CHECK((number("up", 1) ? rte_eth_dev_set_link_up : rte_eth_dev_set_link_down)(PORT) == 0);
	CHECK(pollux_sim_settle(sim) == 0 && rte_eth_link_get_nowait(PORT, &link) == 0);
	printf("link %u", link.link_status);
	if (link.link_status)
		printf(" at %u, duplex %u, negotiated %u", link.link_speed, link.link_duplex,
		       link.link_autoneg);
	putchar('\n');
	return 0;
}

static int pause_frames(void)
{
	struct rte_eth_fc_conf conf = {.mode = number("mode", 0)};

	if (text("mode"))
		CHECK(rte_eth_dev_flow_ctrl_set(PORT, &conf) == 0);
	CHECK(rte_eth_dev_flow_ctrl_get(PORT, &conf) == 0);
	printf("pause mode %d, negotiated %u\n", conf.mode, conf.autoneg);
	return 0;
}

static int module(void)
{
	struct rte_eth_dev_module_info info;
	uint8_t bytes[64];
	struct rte_dev_eeprom_info request = {.data = bytes, .offset = 128, .length = sizeof(bytes)};

	CHECK(rte_eth_dev_get_module_info(PORT, &info) == 0);
	CHECK(rte_eth_dev_get_module_eeprom(PORT, &request) == 0);
	printf("module %u of %u bytes: ", info.type, info.eeprom_len);
	print_hex(bytes, sizeof(bytes));
	putchar('\n');
	return 0;
}

const struct command control_commands[] = {
	{"promiscuous", promiscuous}, {"all_multicast", all_multicast}, {"address", address},
	{"vlan", vlan}, {"hashing", hashing}, {"table", table}, {"mtu", mtu}, {"link", link_state},
	{"pause", pause_frames}, {"module", module}, {NULL, NULL},
};
