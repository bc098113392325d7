/* rte_security's IPsec and MACsec on one port, and the cryptodev on the same card. */
#include <rte_cryptodev.h>

#include "../security.h"

enum { LENGTH = 86, SPI = 300, PAYLOAD = 50, UNIT = 512 };

#define SCI 0x1122334455667788
#define TX RTE_SECURITY_MACSEC_DIR_TX
#define RX RTE_SECURITY_MACSEC_DIR_RX

static struct pollux_sim *sim;
static struct rte_mempool *mbufs, *sessions;
static void *context;
/* ESP over IPv4, with 18 bytes of payload, an empty padding and room for the ICV. */
static uint8_t clear[LENGTH] = {
	[0] = 2, [6] = 2, [12] = 8, [14] = 0x45, [17] = LENGTH - 14, [22] = 64, [23] = IPPROTO_ESP,
	[36] = SPI >> 8, SPI & 0xff, [41] = 1, [49] = 1, [PAYLOAD] = 's', 'e', 'c', 'r', 'e', 't',
	[LENGTH - 17] = IPPROTO_IPIP,
};
static uint8_t wire[256];
static const struct rte_flow_item any_esp = {.type = RTE_FLOW_ITEM_TYPE_ESP};

/* Returns the length of what reaches the cable, or 0. */
static int64_t send_with(uint64_t flags, void *session)
{
	struct rte_mbuf *mbuf = rte_pktmbuf_alloc(mbufs);

	memcpy(rte_pktmbuf_append(mbuf, LENGTH), clear, LENGTH);
	mbuf->ol_flags = flags;
	CHECK(session == NULL || rte_security_set_pkt_metadata(context, session, mbuf, NULL) == 0);
	CHECK(rte_eth_tx_burst(0, 0, &mbuf, 1) == 1 && pollux_sim_settle(sim) >= 0);
	return RTE_MAX(pollux_sim_take_sent(sim, 0, wire, sizeof(wire)), 0);
}

static bool shows_secret(const uint8_t *frame, size_t length)
{
	return memmem(frame, length, "secret", 6) != NULL;
}

/* Has `wire` arrive, and gives its verdict, or -1 if it is dropped. */
static int64_t verdict(size_t length, uint16_t queue)
{
	struct rte_mbuf *mbuf;

	CHECK(pollux_sim_inject(sim, 0, wire, length) == 0 && pollux_sim_settle(sim) >= 0);
	if (rte_eth_rx_burst(0, queue, &mbuf, 1) == 0)
		return -1;
	int64_t flags = mbuf->ol_flags & (RTE_MBUF_F_RX_SEC_OFFLOAD | RTE_MBUF_F_RX_SEC_OFFLOAD_FAILED);

	CHECK(shows_secret(rte_pktmbuf_mtod(mbuf, uint8_t *), mbuf->pkt_len) == (flags == RTE_MBUF_F_RX_SEC_OFFLOAD));
	rte_pktmbuf_free(mbuf);
	return flags;
}

static void ipsec(void)
{
	const uint64_t asks = RTE_MBUF_F_TX_SEC_OFFLOAD;
	void *out = esp_session(0, sessions, SPI, true, false, 16), *in = esp_session(0, sessions, SPI, false, false, 16);

	CHECK(out != NULL && in != NULL);
	CHECK(!esp_session(0, sessions, SPI, true, false, 8) && !esp_session(0, sessions, SPI, false, true, 16));
	CHECK(!secure(0, false, &any_esp, NULL, NULL) && !secure(0, false, &any_esp, out, NULL) && !secure(0, true, NULL, out, NULL));
	CHECK(send_with(asks, out) == 0);
	struct rte_flow *sending = secure(0, true, &any_esp, out, NULL), *receiving = secure(0, false, &any_esp, in, &(uint16_t){1});

	CHECK(sending != NULL && receiving != NULL);
	CHECK(send_with(asks, out) == LENGTH && !shows_secret(wire, LENGTH));
	CHECK(verdict(LENGTH, 1) == RTE_MBUF_F_RX_SEC_OFFLOAD);
	wire[LENGTH - 1] ^= 1;
	CHECK(verdict(LENGTH, 1) == (RTE_MBUF_F_RX_SEC_OFFLOAD | RTE_MBUF_F_RX_SEC_OFFLOAD_FAILED));
	CHECK(rte_flow_destroy(0, receiving, NULL) == 0 && rte_flow_destroy(0, receiving, NULL) != 0);
	CHECK(verdict(LENGTH, 0) == 0);

	/* With any SPI in the patterns, each flow's queue is still its own session's. */
	void *other = esp_session(0, sessions, SPI + 1, false, false, 16);

	CHECK(secure(0, false, &any_esp, other, &(uint16_t){0}) && secure(0, false, &any_esp, in, &(uint16_t){1}));
	CHECK(send_with(asks, out) == LENGTH && verdict(LENGTH, 1) == RTE_MBUF_F_RX_SEC_OFFLOAD);

	/* A session that is destroyed under its flow takes its key out of the card. */
	uint64_t stale = rte_security_session_fast_mdata_get(out);

	CHECK(rte_security_session_destroy(context, out) == 0);
	rte_security_session_fast_mdata_set(in, stale);
	CHECK(send_with(asks, in) == 0);
	CHECK(rte_flow_destroy(0, sending, NULL) == 0 && rte_security_session_destroy(context, in) == 0);
	CHECK(send_with(0, NULL) == LENGTH && shows_secret(wire, LENGTH));
}

static void *macsec_session(enum rte_security_macsec_direction dir, uint64_t sci)
{
	struct rte_security_macsec_sa association = {.dir = dir, .key = {key, 16}, .an = 1, .next_pn = 5};
	struct rte_security_macsec_sc channel = {.dir = dir};
	struct rte_security_session_conf conf = {
		.action_type = RTE_SECURITY_ACTION_TYPE_INLINE_PROTOCOL,
		.protocol = RTE_SECURITY_PROTOCOL_MACSEC,
		.macsec = {.dir = dir, .alg = RTE_SECURITY_MACSEC_ALG_GCM_128, .sci = sci},
	};
	int id = rte_security_macsec_sa_create(context, &association);

	CHECK(id >= 0);
	if (dir == RTE_SECURITY_MACSEC_DIR_TX) {
		channel.sc_tx.sa_id = id;
		channel.sc_tx.active = conf.macsec.tx_secy.send_sci = conf.macsec.tx_secy.encrypt = 1;
	} else {
		channel.sc_rx.sa_id[1] = id;
		channel.sc_rx.sa_in_use[1] = channel.sc_rx.active = conf.macsec.rx_secy.replay_protect = 1;
		conf.macsec.rx_secy.validate_frames = RTE_SECURITY_MACSEC_VALIDATE_STRICT;
	}
	CHECK((id = rte_security_macsec_sc_create(context, &channel)) >= 0);
	conf.macsec.sc_id = id;
	return rte_security_session_create(context, &conf, sessions);
}

static void macsec(void)
{
	void *out = macsec_session(TX, SCI), *in = macsec_session(RX, SCI);

	CHECK(out != NULL && in != NULL && send_with(RTE_MBUF_F_TX_MACSEC, NULL) == 0);
	CHECK(secure(0, true, NULL, out, NULL) != NULL && secure(0, false, NULL, in, NULL) != NULL);
	CHECK(send_with(RTE_MBUF_F_TX_MACSEC, NULL) == LENGTH + 32 && !shows_secret(wire, LENGTH + 32));
	CHECK(memcmp(wire + 12, "\x88\xe5\x2d\0\0\0\0\5\x11\x22\x33\x44\x55\x66\x77\x88", 16) == 0);
	CHECK(verdict(LENGTH + 32, 0) == RTE_MBUF_F_RX_SEC_OFFLOAD && verdict(LENGTH + 32, 0) == -1);

	/* An mbuf could not say which of the two had verified it. */
	void *esp = esp_session(0, sessions, SPI, false, false, 16);

	CHECK(esp != NULL && secure(0, false, &any_esp, esp, NULL) == NULL && rte_errno == ENOTSUP);

	/* The numbers and the window outlast the flows. */
	CHECK(rte_eth_dev_stop(0) == 0 && rte_eth_dev_start(0) == 0);
	CHECK(secure(0, false, NULL, in, NULL) != NULL && verdict(LENGTH + 32, 0) == -1);
	CHECK(send_with(RTE_MBUF_F_TX_MACSEC, NULL) == 0 && secure(0, true, NULL, out, NULL) != NULL);
	CHECK(send_with(RTE_MBUF_F_TX_MACSEC, NULL) == LENGTH + 32 && wire[19] == 6);
	CHECK(verdict(LENGTH + 32, 0) == RTE_MBUF_F_RX_SEC_OFFLOAD);

	/* Another session with that key would number from 5 again. */
	CHECK(rte_flow_flush(0, NULL) == 0 && secure(0, true, NULL, macsec_session(TX, SCI), NULL) == NULL);
	CHECK(secure(0, false, &any_esp, esp, NULL) != NULL && secure(0, false, NULL, in, NULL) == NULL);
}

static void secure_macsec(void *session, uint32_t priority, const struct rte_flow_item_eth *only, const uint16_t *queue)
{
	struct rte_flow_attr attributes = {.priority = priority, .egress = queue == NULL, .ingress = queue != NULL};
	struct rte_flow_item pattern[2] = {{RTE_FLOW_ITEM_TYPE_ETH, only, NULL, only}};
	struct rte_flow_action actions[3] = {
		{RTE_FLOW_ACTION_TYPE_SECURITY, session},
		{queue == NULL ? RTE_FLOW_ACTION_TYPE_END : RTE_FLOW_ACTION_TYPE_QUEUE, queue},
	};

	CHECK(rte_flow_create(0, &attributes, pattern, actions, NULL) != NULL);
}

/* Flows that overlap go by their priorities, and each session's further actions are its own. */
static void several_peers(void)
{
	const struct rte_flow_item_eth to_us = {.hdr.dst_addr = {{2}}}, tagged = {.hdr.ether_type = RTE_BE16(0x88e5)};

	for (uint16_t turn = 0; turn < 2; turn++) {
		const uint64_t first = SCI + 1 + 2 * turn;

		CHECK(rte_flow_flush(0, NULL) == 0);
		secure_macsec(macsec_session(TX, first), turn, NULL, NULL);
		secure_macsec(macsec_session(TX, first + 1), !turn, &to_us, NULL);
		for (uint16_t queue = 0; queue < 2; queue++)
			secure_macsec(macsec_session(RX, first + queue), 0, &tagged, &queue);
		CHECK(send_with(RTE_MBUF_F_TX_MACSEC, NULL) == LENGTH + 32 && wire[27] == (uint8_t)(first + turn));
		CHECK(verdict(LENGTH + 32, turn) == RTE_MBUF_F_RX_SEC_OFFLOAD);
	}
}

/* A data unit of these bytes behind 3 others, in so many segments. */
static struct rte_mbuf *unit(const uint8_t *bytes, unsigned segments)
{
	struct rte_mbuf *first = rte_pktmbuf_alloc(mbufs);

	rte_pktmbuf_append(first, 3);
	for (unsigned at = 0, size = UNIT / segments; at < UNIT; at += size) {
		struct rte_mbuf *part = at == 0 ? first : rte_pktmbuf_alloc(mbufs);

		memcpy(rte_pktmbuf_append(part, size), bytes + at, size);
		CHECK(at == 0 || rte_pktmbuf_chain(first, part) == 0);
	}
	return first;
}

/* Runs one operation, and leaves its result in `bytes`. With no segments for that, it is in place. */
static int transform(struct rte_crypto_op *op, uint8_t *bytes, unsigned from, unsigned to)
{
	uint8_t copy[UNIT] = {0};

	op->sym->m_src = unit(bytes, from);
	op->sym->m_dst = to == 0 ? NULL : unit(copy, to);
	if (rte_cryptodev_enqueue_burst(0, 0, &op, 1) == 1) {
		CHECK(rte_cryptodev_dequeue_burst(0, 0, &op, 1) == 0 && pollux_sim_settle(sim) >= 0);
		CHECK(rte_cryptodev_dequeue_burst(0, 0, &op, 1) == 1);
	}
	memcpy(bytes, rte_pktmbuf_read(to == 0 ? op->sym->m_src : op->sym->m_dst, 3, UNIT, copy), UNIT);
	rte_pktmbuf_free(op->sym->m_src);
	rte_pktmbuf_free(op->sym->m_dst);
	return op->status;
}

static void cryptodev(void)
{
	struct rte_mempool *pool = rte_cryptodev_sym_session_pool_create("xts", 4, 64, 0, 0, SOCKET_ID_ANY);
	struct rte_mempool *ops = rte_crypto_op_pool_create("ops", RTE_CRYPTO_OP_TYPE_SYMMETRIC, 4, 0, 16, SOCKET_ID_ANY);
	struct rte_crypto_op *op = rte_crypto_op_alloc(ops, RTE_CRYPTO_OP_TYPE_SYMMETRIC);
	struct rte_crypto_sym_xform cipher = {
		.type = RTE_CRYPTO_SYM_XFORM_CIPHER,
		.cipher = {.algo = RTE_CRYPTO_CIPHER_AES_XTS, .key = {key, 32}, .iv = {sizeof(*op) + sizeof(*op->sym), 16}},
	};
	const uint8_t original[UNIT] = "secret";
	uint8_t whole[UNIT] = "secret", scattered[UNIT] = "secret";
	struct rte_cryptodev_stats stats;

	CHECK(rte_cryptodev_configure(0, &(struct rte_cryptodev_config){.socket_id = 0, .nb_queue_pairs = 1}) == 0);
	CHECK(rte_cryptodev_queue_pair_setup(0, 0, &(struct rte_cryptodev_qp_conf){2, pool}, 0) == 0);
	CHECK(rte_cryptodev_start(0) == 0);
	void *encrypt = rte_cryptodev_sym_session_create(0, &cipher, pool);

	cipher.cipher.op = RTE_CRYPTO_CIPHER_OP_DECRYPT;
	void *decrypt = rte_cryptodev_sym_session_create(0, &cipher, pool);

	cipher.cipher.dataunit_len = 1000;
	CHECK(rte_cryptodev_sym_session_create(0, &cipher, pool) == NULL);
	CHECK(encrypt != NULL && decrypt != NULL && rte_crypto_op_attach_sym_session(op, encrypt) == 0);
	op->sym->cipher.data.offset = 3;
	op->sym->cipher.data.length = UNIT + 8;
	CHECK(transform(op, whole, 1, 0) == RTE_CRYPTO_OP_STATUS_INVALID_ARGS);
	op->sym->cipher.data.length = UNIT;
	CHECK(pollux_sim_fault(sim, 0, "tx_fatal") == 0 && transform(op, whole, 1, 0) == RTE_CRYPTO_OP_STATUS_ERROR);
	CHECK(transform(op, whole, 1, 1) == 0 && transform(op, scattered, 8, 0) == 0);
	CHECK(memcmp(whole, scattered, UNIT) == 0 && !shows_secret(whole, UNIT));
	rte_crypto_op_attach_sym_session(op, decrypt);
	CHECK(transform(op, scattered, 2, 32) == 0 && memcmp(scattered, original, UNIT) == 0);
	CHECK(rte_cryptodev_stats_get(0, &stats) == 0 && stats.enqueued_count == 4 && stats.dequeued_count == 4);
	CHECK(stats.enqueue_err_count == 1 && stats.dequeue_err_count == 1);
}

static void start(uint64_t rx_offloads, uint64_t tx_offloads)
{
	struct rte_eth_conf conf = {.rxmode.offloads = rx_offloads, .txmode.offloads = tx_offloads};

	CHECK(rte_eth_dev_configure(0, 2, 1, &conf) == 0 && rte_eth_tx_queue_setup(0, 0, 256, 0, NULL) == 0);
	for (uint16_t queue = 0; queue < 2; queue++)
		CHECK(rte_eth_rx_queue_setup(0, queue, 64, 0, NULL, mbufs) == 0);
	CHECK(rte_eth_promiscuous_enable(0) == 0 && rte_eth_dev_start(0) == 0);
}

int main(int argc, char **argv)
{
	struct rte_eth_dev_info info;

	sim = begin(argc, argv);
	CHECK(rte_eth_dev_info_get(0, &info) == 0 && (context = rte_eth_dev_get_sec_ctx(0)) != NULL);
	puts(info.driver_name);
	mbufs = rte_pktmbuf_pool_create("mbufs", 1023, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
	sessions = rte_mempool_create("sessions", 16, rte_security_session_get_size(context), 0, 0, NULL, NULL, NULL, NULL,
				      SOCKET_ID_ANY, 0);
	start(0, 0);
	CHECK(send_with(RTE_MBUF_F_TX_SEC_OFFLOAD, NULL) == 0 && send_with(RTE_MBUF_F_TX_MACSEC, NULL) == 0);
	CHECK(rte_eth_dev_stop(0) == 0);
	start(RTE_ETH_RX_OFFLOAD_SECURITY | RTE_ETH_RX_OFFLOAD_MACSEC_STRIP,
	      RTE_ETH_TX_OFFLOAD_SECURITY | RTE_ETH_TX_OFFLOAD_MACSEC_INSERT);
	ipsec();
	CHECK(rte_flow_flush(0, NULL) == 0);
	macsec();
	several_peers();
	cryptodev();
	return end(sim);
}
