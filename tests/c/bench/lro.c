/* TCP streams that the card merges. Only their reception is timed. */
#include "bench.h"

struct segment {
	struct rte_ether_hdr ethernet;
	struct rte_ipv4_hdr ip;
	struct rte_tcp_hdr tcp;
	uint8_t payload[LRO_SEGMENT];
};

static struct segment segments[MAX_BURST][LRO_SEGMENTS];

static void make(struct segment *segment, uint16_t stream, uint32_t sequence)
{
	*segment = (struct segment){
		.ethernet = {.dst_addr = {{2}}, .ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV4)},
		.ip = {.version_ihl = RTE_IPV4_VHL_DEF, .time_to_live = 64, .next_proto_id = IPPROTO_TCP,
		       .total_length = RTE_BE16(40 + LRO_SEGMENT)},
		.tcp = {.src_port = stream, .sent_seq = rte_cpu_to_be_32(sequence), .data_off = 5 << 4,
			.tcp_flags = RTE_TCP_ACK_FLAG},
	};
	memset(segment->payload, stream + sequence, LRO_SEGMENT);
	rte_compiler_barrier();
	segment->ip.hdr_checksum = rte_ipv4_cksum(&segment->ip);
	segment->tcp.cksum = rte_ipv4_udptcp_cksum(&segment->ip, &segment->tcp);
}

void receive_merged(const struct contender *contender, struct tally *tally)
{
	struct rte_mbuf *packets[MAX_BURST];

	for (unsigned stream = 0; stream < row.burst; stream++)
		for (unsigned i = 0; i < LRO_SEGMENTS; i++) {
			struct segment *segment = &segments[stream][i];

			if (segment->ip.version_ihl == 0)
				make(segment, stream, i * LRO_SEGMENT);
			CHECK(pollux_sim_inject(sim, contender->cable, segment, sizeof(*segment)) == 0);
		}
	CHECK(pollux_sim_settle(sim) == 0);
	uint64_t start = stamp();
	uint16_t count = rte_eth_rx_burst(contender->ports[0], 0, packets, row.burst);
	add_span(tally, start, count * LRO_SEGMENTS);

	CHECK(count == row.burst);
	for (unsigned i = 0; i < count; i++) {
		const struct rte_ipv4_hdr *ip = &rte_pktmbuf_mtod(packets[i], struct segment *)->ip;

		CHECK(packets[i]->pkt_len == 54 + LRO_SEGMENTS * LRO_SEGMENT && rte_raw_cksum(ip, sizeof(*ip)) == 0xffff);
		CHECK(rte_be_to_cpu_16(ip->total_length) == packets[i]->pkt_len - 14);
	}
	rte_pktmbuf_free_bulk(packets, count);
}
