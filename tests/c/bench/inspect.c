/* Judges the frames that the simulator cannot: those that a row tags, rewrites or makes. */
#include "bench.h"

#define SHORTEST 60

static void inspect(uint8_t *frame, int64_t length, unsigned port)
{
	const uint8_t tag[] = {0x81, 0, VLAN_TCI >> 8, VLAN_TCI & 0xff};
	const size_t tagged = row.work == VLAN ? sizeof(tag) : 0;
	struct rte_ipv4_hdr *ip = (void *)(frame + sizeof(struct rte_ether_hdr) + tagged);
	struct rte_udp_hdr *udp = (void *)(ip + 1);

	CHECK(length == (int64_t)(SHORTEST + tagged) && memcmp(frame + 12, tag, tagged) == 0);
	CHECK(rte_ipv4_cksum(ip) == 0);
	CHECK(udp->dgram_cksum != 0 && rte_ipv4_udptcp_cksum_verify(ip, udp) == 0);
	CHECK(ip->time_to_live == (routes() ? 63 : 64));
	if (routes())
		CHECK(frame[5] == port && rte_be_to_cpu_32(ip->src_addr) >> 16 == (100 << 8 | (64 + port)));
}

uint64_t inspect_sent(const struct contender *contender)
{
	uint64_t frames = 0;
	uint8_t frame[2 * SHORTEST] __rte_cache_aligned;

	for (unsigned port = 0; port < row.ports; port++) {
		uint64_t before = frames;
		int64_t length;

		for (; (length = pollux_sim_take_sent(sim, contender->cable + port, frame, sizeof(frame))); frames++)
			inspect(frame, length, port);
		CHECK(frames > before);
	}
	return frames;
}
