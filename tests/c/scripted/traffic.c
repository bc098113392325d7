/* Frames in and out, with every field of their mbufs. */
#include <rte_flow.h>
#include <rte_mbuf_dyn.h>

#include "script.h"

static uint8_t frame[UINT16_MAX];
struct rte_mbuf *pending[256];
uint16_t pending_count;

static int inject(void)
{
	return pollux_sim_inject(sim, PORT, frame, unhex(text("frame"), frame, sizeof(frame)));
}

/* A field that its flag does not vouch for is left out, as no application may read it. */
static void print_mbuf(uint16_t queue, struct rte_mbuf *mbuf)
{
	static uint64_t last_timestamp[MAX_QUEUES];
	int stamp = rte_mbuf_dynflag_lookup(RTE_MBUF_DYNFLAG_RX_TIMESTAMP_NAME, NULL);
	uint64_t stamped = stamp < 0 ? 0 : mbuf->ol_flags & RTE_BIT64(stamp);

	rte_mbuf_sanity_check(mbuf, 1);
	/* Stock's vector routines flag a hash of zero, and its scalar ones do not. */
	if (mbuf->hash.rss == 0)
		mbuf->ol_flags &= ~RTE_MBUF_F_RX_RSS_HASH;
	printf("received queue=%u port=%u length=%u type=%#x flags=%#" PRIx64, queue, mbuf->port,
	       mbuf->pkt_len, mbuf->packet_type, mbuf->ol_flags & ~stamped);
	if (mbuf->ol_flags & RTE_MBUF_F_RX_RSS_HASH)
		printf(" hash=%#x", mbuf->hash.rss);
	if (mbuf->ol_flags & RTE_MBUF_F_RX_VLAN)
		printf(" vlan=%#x", mbuf->vlan_tci);
	if (mbuf->ol_flags & RTE_MBUF_F_RX_FDIR_ID)
		printf(" mark=%u", mbuf->hash.fdir.hi);
	if (mbuf->ol_flags & RTE_MBUF_F_RX_LRO)
		printf(" segment_size=%u", mbuf->tso_segsz);
	if (stamped) {
		int field = rte_mbuf_dynfield_lookup(RTE_MBUF_DYNFIELD_TIMESTAMP_NAME, NULL);
		uint64_t timestamp = *RTE_MBUF_DYNFIELD(mbuf, field, uint64_t *), now;

		CHECK(rte_eth_read_clock(PORT, &now) == 0);
		printf(" timely=%d", last_timestamp[queue] <= timestamp && timestamp <= now && timestamp);
		last_timestamp[queue] = timestamp;
	}
	for (struct rte_mbuf *segment = mbuf; segment; segment = segment->next) {
		printf(" segment=%u+%u,%u,%d:", segment->data_off, segment->data_len,
		       rte_mbuf_refcnt_read(segment), segment->pool == pool);
		print_hex(rte_pktmbuf_mtod(segment, void *), segment->data_len);
	}
	putchar('\n');
}

static void print_frames(const char *label,
			 int64_t (*take)(struct pollux_sim *, unsigned, void *, size_t))
{
	for (int64_t length; (length = take(sim, PORT, frame, sizeof(frame))) != 0;) {
		CHECK(length > 0);
		printf("%s ", label);
		print_hex(frame, length);
		putchar('\n');
	}
}

/* What the port has left with the kernel. It may be stopped. */
static int kernel(void)
{
	CHECK(pollux_sim_settle(sim) == 0);
	print_frames("kernel", pollux_sim_take_kernel);
	return 0;
}

static int receive(void)
{
	struct rte_mbuf *mbufs[64 + 4];
	uint16_t burst = number("burst", 32);

	CHECK(pollux_sim_settle(sim) == 0);
	for (uint16_t queue = 0; queue < rx_queues; queue++) {
		/* A driver may spend a call on refilling its ring. */
		for (int idle = 0; idle < 3; idle++) {
			uint16_t count = rte_eth_rx_burst(PORT, queue, mbufs, burst);

			CHECK(count <= burst);
			for (uint16_t i = 0; i < count; i++)
				print_mbuf(queue, mbufs[i]);
			rte_pktmbuf_free_bulk(mbufs, count);
			idle = count ? 0 : idle;
		}
	}
	return kernel();
}

/* The name of a transmit flag without its prefix, for those that are one bit. */
static const char *tx_flag_name(uint64_t bit)
{
	const char *name = rte_get_tx_ol_flag_name(bit);

	return name ? name + strlen("RTE_MBUF_F_TX_") : NULL;
}

/* Adds a packet to the next burst, in segments of at most `split` bytes. */
static int packet(void)
{
	size_t length = unhex(text("frame"), frame, sizeof(frame)), split = number("split", 2000);
	struct rte_mbuf *head = NULL;

	for (size_t done = 0; done < length; done += split) {
		struct rte_mbuf *segment = rte_pktmbuf_alloc(pool);
		size_t part = RTE_MIN(split, length - done);

		CHECK(segment != NULL && rte_pktmbuf_append(segment, part) != NULL);
		memcpy(rte_pktmbuf_mtod(segment, void *), frame + done, part);
		CHECK(head == NULL || rte_pktmbuf_chain(head, segment) == 0);
		head = head ? head : segment;
	}
	CHECK(head != NULL && pending_count < RTE_DIM(pending));
	head->ol_flags = flags("ask", tx_flag_name) | number("tunnel", 0) << 45 |
			 (number("udp_checksum", 0) ? RTE_MBUF_F_TX_UDP_CKSUM : 0);
	head->tx_offload = rte_mbuf_tx_offload(number("l2", 0), number("l3", 0), number("l4", 0),
					       number("mss", 0), number("outer_l3", 0),
					       number("outer_l2", 0), 0);
	head->vlan_tci = number("vlan", 0);
	if (text("metadata")) {
		rte_flow_dynf_metadata_set(head, number("metadata", 0));
		head->ol_flags |= RTE_MBUF_DYNFLAG_TX_METADATA;
	}
	schedule(head);
	pending[pending_count++] = head;
	return 0;
}

static int send_burst(void)
{
	uint16_t sent = 0;

	for (int tries = 0; tries < 4; tries++) {
		sent += rte_eth_tx_burst(PORT, number("queue", 0), pending + sent, pending_count - sent);
		CHECK(pollux_sim_settle(sim) == 0);
	}
	rte_pktmbuf_free_bulk(pending + sent, pending_count - sent);
	print_frames("sent", pollux_sim_take_sent);
	int refused = pending_count - sent;
	pending_count = 0;
	return refused;
}

static int await_interrupt(void)
{
	struct rte_epoll_event event;

	CHECK(rte_eth_dev_rx_intr_ctl_q(PORT, 0, RTE_EPOLL_PER_THREAD, RTE_INTR_EVENT_ADD, NULL) == 0);
	CHECK(rte_eth_dev_rx_intr_enable(PORT, 0) == 0 && pollux_sim_settle(sim) == 0);
	printf("interrupts before the frame: %d\n", rte_epoll_wait(RTE_EPOLL_PER_THREAD, &event, 1, 0));
	CHECK(inject() == 0 && pollux_sim_settle(sim) == 0);
	printf("interrupts after it: %d\n", rte_epoll_wait(RTE_EPOLL_PER_THREAD, &event, 1, 5000));
	CHECK(rte_eth_dev_rx_intr_disable(PORT, 0) == 0);
	printf("interrupts once disabled: %d\n", rte_epoll_wait(RTE_EPOLL_PER_THREAD, &event, 1, 0));
	return rte_eth_dev_rx_intr_ctl_q(PORT, 0, RTE_EPOLL_PER_THREAD, RTE_INTR_EVENT_DEL, NULL);
}

const struct command traffic_commands[] = {
	{"inject", inject}, {"receive", receive}, {"packet", packet}, {"send", send_burst},
	{"await_interrupt", await_interrupt}, {"use_metadata", rte_flow_dynf_metadata_register},
	{"kernel", kernel}, {NULL, NULL},
};
