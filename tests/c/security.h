/* Sessions of rte_security, and their flows. */
#pragma once

#include <rte_flow.h>
#include <rte_security.h>

#include "harness.h"

static const uint8_t key[32] = "no two of these bytes are secret";

static inline void *esp_session(uint16_t port, struct rte_mempool *pool, uint32_t spi, bool egress, bool extended,
				uint16_t icv)
{
	struct rte_crypto_sym_xform cipher = {
		.type = RTE_CRYPTO_SYM_XFORM_AEAD,
		.aead = {.algo = RTE_CRYPTO_AEAD_AES_GCM, .key = {key, 32}, .digest_length = icv},
	};
	struct rte_security_session_conf conf = {
		.action_type = RTE_SECURITY_ACTION_TYPE_INLINE_CRYPTO,
		.protocol = RTE_SECURITY_PROTOCOL_IPSEC,
		.ipsec = {
			.spi = spi,
			.options.esn = extended,
			.proto = RTE_SECURITY_IPSEC_SA_PROTO_ESP,
			.direction = egress ? RTE_SECURITY_IPSEC_SA_DIR_EGRESS : RTE_SECURITY_IPSEC_SA_DIR_INGRESS,
		},
		.crypto_xform = &cipher,
	};

	return rte_security_session_create(rte_eth_dev_get_sec_ctx(port), &conf, pool);
}

/* Gives a session all frames, or those with this ESP item over IPv4. A queue takes the decrypted ones. */
static inline struct rte_flow *secure(uint16_t port, bool egress, const struct rte_flow_item *esp, void *session,
				      const uint16_t *queue)
{
	struct rte_flow_item pattern[4] = {{.type = RTE_FLOW_ITEM_TYPE_ETH}};
	struct rte_flow_action actions[3] = {{RTE_FLOW_ACTION_TYPE_SECURITY, session}};
	struct rte_flow_attr attributes = {.egress = egress, .ingress = !egress};

	if (esp != NULL) {
		pattern[1].type = RTE_FLOW_ITEM_TYPE_IPV4;
		pattern[2] = *esp;
	}
	if (queue != NULL)
		actions[1] = (struct rte_flow_action){RTE_FLOW_ACTION_TYPE_QUEUE, queue};
	if (rte_flow_validate(port, &attributes, pattern, actions, NULL) != 0)
		return NULL;
	return rte_flow_create(port, &attributes, pattern, actions, NULL);
}
