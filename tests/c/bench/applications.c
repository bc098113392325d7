/*
 * The loops of examples/router.rs and examples/generator.rs, as a DPDK application has them. This
 * card finds the headers itself, so they set no l2_len or l3_len, and spare each mbuf's second line.
 */
#include <rte_prefetch.h>

#include "bench.h"

#define PREFETCH_AHEAD 3

struct udp_frame {
	struct rte_ether_hdr ethernet;
	struct rte_ipv4_hdr ip;
	struct rte_udp_hdr udp;
	uint8_t payload[18];
};

/* By the top 16 bits of the destination. */
static struct route {
	uint8_t first_port, ports;
} table[1 << 16];

static struct hop {
	struct rte_ether_addr addresses[2];
	/* The new top 16 bits of the source. */
	rte_be16_t prefix;
} hops[ROUTER_PORTS];

static const struct udp_frame template = {
	.ethernet = {.dst_addr = {{2, 0, 0, 0, 0, 1}}, .src_addr = {{2}}, .ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV4)},
	.ip = {.version_ihl = RTE_IPV4_VHL_DEF, .total_length = RTE_BE16(46), .time_to_live = 64,
	       .next_proto_id = IPPROTO_UDP, .src_addr = RTE_BE32(RTE_IPV4(198, 18, 0, 1)),
	       .dst_addr = RTE_BE32(RTE_IPV4(198, 19, 0, 1))},
	.udp = {.dst_port = RTE_BE16(9), .dgram_len = RTE_BE16(26)},
};

void set_up_applications(void)
{
	table[198 << 8 | 19] = (struct route){0, ROUTER_PORTS};
	for (int port = 0; port < ROUTER_PORTS; port++)
		hops[port] = (struct hop){{{{2, 0, 0, 0, 1, port}}, {{2, 0, 0, 0, 0, port}}},
					  rte_cpu_to_be_16(100 << 8 | (64 + port))};
}

/* RFC 1624. `change` is the sum of the new words and the complements of the old. */
static inline uint16_t patched(uint16_t checksum, uint32_t change)
{
	uint32_t sum = (uint16_t)~checksum + change;

	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

static inline void patch_checksums(struct rte_ipv4_hdr *ip, uint32_t source_change)
{
	const uint16_t one_hop_less = ~RTE_BE16(0x0100);

	ip->hdr_checksum = patched(ip->hdr_checksum, source_change + one_hop_less);
	if (ip->next_proto_id == IPPROTO_TCP) {
		struct rte_tcp_hdr *tcp = (void *)(ip + 1);

		tcp->cksum = patched(tcp->cksum, source_change);
	} else if (ip->next_proto_id == IPPROTO_UDP) {
		struct rte_udp_hdr *udp = (void *)(ip + 1);

		if (udp->dgram_cksum != 0)
			udp->dgram_cksum = patched(udp->dgram_cksum, source_change) ?: 0xffff;
	}
}

/* Rewrites a packet and returns its port, or -1 to drop it. */
static __rte_always_inline int route_one(struct rte_mbuf *packet, bool in_software)
{
	struct rte_ether_hdr *ethernet = rte_pktmbuf_mtod(packet, struct rte_ether_hdr *);
	struct rte_ipv4_hdr *ip = (void *)(ethernet + 1);

	if (unlikely(packet->data_len < 52 ||
		     (packet->ol_flags & RTE_MBUF_F_RX_IP_CKSUM_MASK) != RTE_MBUF_F_RX_IP_CKSUM_GOOD ||
		     (packet->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) == RTE_MBUF_F_RX_L4_CKSUM_BAD ||
		     ethernet->ether_type != RTE_BE16(RTE_ETHER_TYPE_IPV4) || ip->version_ihl != RTE_IPV4_VHL_DEF ||
		     (ip->fragment_offset & RTE_BE16(0x3fff)) != 0 || ip->time_to_live <= 1))
		return -1;
	struct route found = table[rte_be_to_cpu_32(ip->dst_addr) >> 16];
	if (unlikely(found.ports == 0))
		return -1;
	uint32_t source = ip->src_addr, hash = rte_be_to_cpu_32(source) * 0x9e3779b1u >> 16;
	int port = found.first_port + (hash * found.ports >> 16);
	const struct hop *hop = &hops[port];

	memcpy(ethernet, hop->addresses, sizeof(hop->addresses));
	ip->time_to_live--;
	memcpy(&ip->src_addr, &hop->prefix, sizeof(hop->prefix));
	if (in_software) {
		patch_checksums(ip, (uint16_t)~source + hop->prefix);
	} else {
		packet->ol_flags = ip->next_proto_id == IPPROTO_TCP ? ASK_TCP :
				   ip->next_proto_id == IPPROTO_UDP ? ASK_UDP : ASK_IP;
	}
	return port;
}

static __rte_always_inline void route_burst(const uint16_t *ports, bool in_software, struct tally *tally)
{
	struct rte_mbuf *packets[MAX_BURST], *sorted[ROUTER_PORTS][MAX_BURST];
	uint64_t start = stamp();
	uint16_t counts[ROUTER_PORTS] = {0}, received = rte_eth_rx_burst(ports[0], 0, packets, row.burst);

	for (int i = 0; i < received; i++) {
		if (i + PREFETCH_AHEAD < received)
			rte_prefetch0(rte_pktmbuf_mtod(packets[i + PREFETCH_AHEAD], void *));
		int port = route_one(packets[i], in_software);

		if (likely(port >= 0))
			sorted[port][counts[port]++] = packets[i];
		else
			rte_pktmbuf_free(packets[i]);
	}
	for (int port = 0; port < ROUTER_PORTS; port++)
		send_all(ports[port], 0, sorted[port], counts[port]);
	add_span(tally, start, received);
}

void route(const uint16_t *ports, struct tally *tally)
{
	if (row.work == ROUTER_SOFTWARE)
		route_burst(ports, true, tally);
	else
		route_burst(ports, false, tally);
}

void generate(uint16_t port, struct tally *tally)
{
	struct rte_mbuf *packets[MAX_BURST];
	const uint64_t first = tally->packets, count = row.burst, start = stamp();

	CHECK(rte_pktmbuf_alloc_bulk(pool, packets, count) == 0);
	for (unsigned i = 0; i < count; i++) {
		struct rte_mbuf *packet = packets[i];
		struct udp_frame *frame = rte_pktmbuf_mtod(packet, struct udp_frame *);
		rte_be64_t number = rte_cpu_to_be_64(first + i);

		*frame = template;
		frame->udp.src_port = rte_cpu_to_be_16(1024 + (first + i) % FLOWS);
		memcpy(frame->payload, &number, sizeof(number));
		packet->pkt_len = packet->data_len = sizeof(*frame);
		packet->ol_flags = ASK_UDP;
	}
	send_all(port, 0, packets, count);
	add_span(tally, start, count);
}
