/* When sent mbufs come back, which are refused, and what a descriptor's status costs. */
#include <rte_ip.h>
#include <rte_udp.h>

#include "../harness.h"

#define COUNT 40
#define MTU 1500
#define LONGEST (MTU + 18)

static struct pollux_sim *sim;
static struct rte_mempool *pool;
static uint8_t frame[2 * MTU];

static void start(uint16_t queues, uint64_t port_offloads, uint64_t queue_offloads)
{
	struct rte_eth_conf conf = {.txmode.offloads = port_offloads};
	struct rte_eth_txconf queue_conf = {.offloads = queue_offloads};

	CHECK(rte_eth_dev_configure(0, 0, queues, &conf) == 0);
	for (uint16_t queue = 0; queue < queues; queue++)
		CHECK(rte_eth_tx_queue_setup(0, queue, 256, 0, &queue_conf) == 0);
	CHECK(rte_eth_dev_start(0) == 0 && rte_eth_stats_reset(0) == 0);
	report_routines(0);
}

static void stop(void)
{
	CHECK(rte_eth_dev_stop(0) == 0 && rte_mempool_full(pool));
}

static struct rte_mbuf *packet(uint16_t length)
{
	struct rte_mbuf *mbuf = rte_pktmbuf_alloc(pool);

	CHECK(mbuf != NULL && rte_pktmbuf_append(mbuf, length) != NULL);
	memset(rte_pktmbuf_mtod(mbuf, void *), 2, length);
	return mbuf;
}

/* UDP or TCP over IPv4 at `ip`, up to the packet's end, with no checksums. */
static void write_ipv4(struct rte_mbuf *mbuf, uint16_t ip, uint8_t protocol)
{
	uint8_t *at = rte_pktmbuf_mtod_offset(mbuf, uint8_t *, ip);

	memset(at, 0, 40);
	at[-2] = 0x08, at[-1] = 0x00;
	*(struct rte_ipv4_hdr *)at = (struct rte_ipv4_hdr){
		.version_ihl = RTE_IPV4_VHL_DEF,
		.total_length = rte_cpu_to_be_16(mbuf->pkt_len - ip),
		.next_proto_id = protocol,
	};
	if (protocol == IPPROTO_TCP)
		at[32] = 5 << 4;
	else
		((struct rte_udp_hdr *)(at + 20))->dgram_len = rte_cpu_to_be_16(mbuf->pkt_len - ip - 20);
}

static void send_plain(struct rte_mbuf **packets, uint16_t length)
{
	for (int i = 0; i < COUNT; i++)
		packets[i] = packet(length);
	CHECK(rte_eth_tx_burst(0, 0, packets, COUNT) == COUNT);
}

/* Has the driver let go of everything, and counts the frames sent. `frame` gets the last. */
static int flush(void)
{
	int sent = 0;

	for (int call = 0; call < 3; call++)
		CHECK(pollux_sim_settle(sim) == 0 && rte_eth_tx_done_cleanup(0, 0, 0) >= 0);
	while (pollux_sim_take_sent(sim, 0, frame, sizeof(frame)) > 0)
		sent++;
	return sent;
}

/* As a TCP stack does, to keep a packet that it may have to send again. */
static void keep_after_sending(void)
{
	struct rte_mbuf *packets[COUNT];

	for (uint16_t queues = 1; queues <= 8; queues += 7) {
		start(queues, RTE_ETH_TX_OFFLOAD_TCP_TSO, 0);
		for (int kept = 0; kept < COUNT; kept++) {
			send_plain(packets, 300);
			rte_mbuf_refcnt_update(packets[kept], 1);
			CHECK(flush() == COUNT && rte_mempool_in_use_count(pool) == 1);
			CHECK(rte_mbuf_refcnt_read(packets[kept]) == 1);
			rte_pktmbuf_free(packets[kept]);
		}
		struct rte_mbuf *whole = packet(2054);

		write_ipv4(whole, 14, IPPROTO_TCP);
		whole->ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_TCP_SEG;
		whole->tx_offload = rte_mbuf_tx_offload(14, 20, 20, 1000, 0, 0, 0);
		CHECK(rte_eth_tx_burst(0, 0, &whole, 1) == 1);
		struct rte_mbuf *clone = rte_pktmbuf_clone(whole, pool);

		CHECK(flush() == 2 && rte_mempool_in_use_count(pool) == 2);
		rte_pktmbuf_free(clone);
		stop();
	}
}

/* The only sign that an mbuf was not read is that a count which breaks the promise goes unseen. */
static void free_unread(void)
{
	const uint64_t fast = RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;
	struct rte_mbuf *packets[COUNT];

	for (int on_queue = 0; on_queue < 2; on_queue++) {
		start(1, on_queue ? 0 : fast, on_queue ? fast : 0);
		send_plain(packets, 300);
		rte_mbuf_refcnt_set(packets[3], 2);
		CHECK(flush() == COUNT && rte_mempool_full(pool));
		rte_mbuf_refcnt_set(packets[3], 1);
		stop();
	}
}

static void free_inlined(void)
{
	struct rte_mbuf *packets[COUNT];

	start(8, 0, 0);
	for (int i = 0; i < COUNT; i++)
		packets[i] = packet(i % 4 ? 60 : 1000);
	rte_mbuf_refcnt_update(packets[21], 1);
	CHECK(rte_eth_tx_burst(0, 0, packets, COUNT) == COUNT);
	CHECK(rte_mempool_in_use_count(pool) == COUNT / 4 + 1 && rte_mbuf_refcnt_read(packets[21]) == 1);
	rte_pktmbuf_free(packets[21]);
	CHECK(flush() == COUNT && rte_mempool_full(pool));
	stop();
}

static void refuse_long_frames(void)
{
	struct rte_mbuf *packets[COUNT];
	struct rte_eth_stats stats;

	start(1, 0, 0);
	for (int odd_one = 0; odd_one < COUNT; odd_one++) {
		for (int i = 0; i < COUNT; i++)
			packets[i] = packet(LONGEST + (i == odd_one));
		CHECK(rte_eth_tx_burst(0, 0, packets, COUNT) == COUNT && flush() == COUNT - 1);
	}
	CHECK(rte_eth_stats_get(0, &stats) == 0);
	CHECK(stats.oerrors == COUNT && stats.opackets == COUNT * (COUNT - 1));
	stop();
}

/* Whether a UDP tunnel to this port, with these flags and lengths, leaves with right checksums. */
static bool is_sent_right(uint16_t port, uint64_t flags, uint64_t lengths)
{
	struct rte_mbuf *mbuf = packet(200);
	uint64_t errors = statistic("tx_errors");
	struct rte_ipv4_hdr *inner = (struct rte_ipv4_hdr *)(frame + 64);

	write_ipv4(mbuf, 14, IPPROTO_UDP);
	write_ipv4(mbuf, 64, IPPROTO_UDP);
	rte_pktmbuf_mtod_offset(mbuf, struct rte_udp_hdr *, 34)->dst_port = rte_cpu_to_be_16(port);
	mbuf->ol_flags = flags | RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_OUTER_IPV4;
	mbuf->tx_offload = lengths;
	CHECK(rte_eth_tx_burst(0, 0, &mbuf, 1) == 1);
	int sent = flush();

	CHECK(sent + statistic("tx_errors") - errors == 1);
	CHECK(!sent || (rte_ipv4_cksum(inner) == 0 && !rte_ipv4_udptcp_cksum_verify(inner, inner + 1)));
	return sent;
}

static void judge_offloads(void)
{
	const uint64_t lengths = rte_mbuf_tx_offload(30, 20, 8, 0, 20, 14, 0);
	const uint64_t vxlan = RTE_MBUF_F_TX_TUNNEL_VXLAN | RTE_MBUF_F_TX_UDP_CKSUM;
	const uint64_t kinds[] = {RTE_MBUF_F_TX_TUNNEL_VXLAN, RTE_MBUF_F_TX_TUNNEL_GENEVE,
				  RTE_MBUF_F_TX_TUNNEL_UDP};

	for (int describes = 0; describes < 2; describes++) {
		start(1, RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM |
				 (describes ? RTE_ETH_TX_OFFLOAD_UDP_TNL_TSO : 0), 0);
		CHECK(is_sent_right(4789, vxlan, 0));
		for (size_t i = 0; i < RTE_DIM(kinds); i++) {
			CHECK(is_sent_right(8472, kinds[i] | RTE_MBUF_F_TX_UDP_CKSUM, lengths));
			CHECK(!is_sent_right(8472, kinds[i] | RTE_MBUF_F_TX_UDP_CKSUM, 0));
		}
		CHECK(!is_sent_right(4789, vxlan | RTE_MBUF_F_TX_OUTER_UDP_CKSUM, lengths));
		CHECK(!is_sent_right(4789, vxlan | RTE_MBUF_F_TX_QINQ, lengths));
		CHECK(!is_sent_right(4789, RTE_MBUF_F_TX_TUNNEL_VXLAN | RTE_MBUF_F_TX_SCTP_CKSUM, lengths));
		stop();
	}
}

static int full_descriptors(void)
{
	int full = 0;

	while (rte_eth_tx_descriptor_status(0, 0, full) == RTE_ETH_TX_DESC_FULL)
		full++;
	return full;
}

static void read_status(void)
{
	struct rte_mbuf *packets[COUNT];

	start(1, 0, 0);
	/* Enough for the completion ring to go round. */
	for (uint64_t round = 0; round < 40; round++) {
		send_plain(packets, 300);
		CHECK(full_descriptors() == COUNT && pollux_sim_settle(sim) == 0);
		/* The last 8 asked for no completion. */
		CHECK(pollux_sim_record(sim) == 0 && full_descriptors() == 8);
		CHECK(pollux_sim_settle(sim) == 0 && *pollux_sim_recording(sim) == 0);
		CHECK(rte_mempool_in_use_count(pool) == COUNT);
		CHECK(flush() == COUNT && full_descriptors() == 0);

		CHECK(pollux_sim_fault(sim, 0, "tx_fatal") == 0);
		send_plain(packets, 300);
		CHECK(pollux_sim_settle(sim) == 0 && full_descriptors() == COUNT);
		CHECK(statistic("tx_q0_recoveries") == round);
		CHECK(flush() == 0 && full_descriptors() == 0);
	}
	stop();
}

/* Each burst has several requests at random, and one that no card fulfils. Tags come in long runs. */
static void vary_requests(void)
{
	const uint64_t ip = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM, udp = RTE_MBUF_F_TX_UDP_CKSUM;
	const uint64_t choices[] = {0, ip, udp, ip | udp};
	struct rte_mbuf *packets[COUNT];
	struct rte_eth_stats stats;
	uint64_t asked[COUNT], bytes = 0;

	start(1, RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM |
		 RTE_ETH_TX_OFFLOAD_VLAN_INSERT, 0);
	srand(1);
	for (int round = 0; round < 3 * COUNT; round++) {
		int tag = round % 8 >= 6 ? 4 : 0, refused = round % COUNT;

		for (int i = 0; i < COUNT; i++) {
			packets[i] = packet(100 + i);
			write_ipv4(packets[i], 14, IPPROTO_UDP);
			asked[i] = tag ? RTE_MBUF_F_TX_VLAN | ip : choices[rand() % 4];
			packets[i]->ol_flags = i == refused ? RTE_MBUF_F_TX_SCTP_CKSUM : asked[i];
			packets[i]->vlan_tci = 1 + i;
		}
		CHECK(rte_eth_tx_burst(0, 0, packets, COUNT) == COUNT && pollux_sim_settle(sim) == 0);
		for (int i = 0; i < COUNT; i++) {
			if (i == refused)
				continue;
			CHECK(pollux_sim_take_sent(sim, 0, frame, sizeof(frame)) == 100 + i + tag);
			CHECK((frame[24 + tag] || frame[25 + tag]) == ((asked[i] & ip) != 0));
			CHECK((frame[40 + tag] || frame[41 + tag]) == ((asked[i] & udp) != 0));
			CHECK(!tag || (frame[12] == 0x81 && frame[15] == 1 + i && frame[16] == 0x08));
			bytes += 100 + i + tag;
		}
	}
	CHECK(flush() == 0 && rte_eth_stats_get(0, &stats) == 0);
	CHECK(stats.oerrors == 3 * COUNT && stats.obytes == bytes);
	stop();
}

int main(int argc, char **argv)
{
	const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {
		{"keep", keep_after_sending}, {"unread", free_unread},      {"inlined", free_inlined},
		{"long", refuse_long_frames}, {"offloads", judge_offloads}, {"status", read_status},
		{"vary", vary_requests},
	};
	size_t chosen = 0;

	sim = begin(argc, argv);
	pool = rte_pktmbuf_pool_create("pool", 1024, 32, 0, 4096, SOCKET_ID_ANY);
	CHECK(pool != NULL && getenv("CASE") != NULL);
	while (strcmp(cases[chosen].name, getenv("CASE")) != 0)
		CHECK(++chosen < RTE_DIM(cases));
	cases[chosen].run();
	CHECK(rte_eth_dev_close(0) == 0);
	return end(sim);
}
