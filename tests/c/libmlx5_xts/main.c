/*
 * AES-XTS by libmlx5's own calls. It prints the ciphertext of the bytes 0 to 255 twice over, and
 * requires that it decrypts to them.
 *
 * Usage: libmlx5_xts HEX-KEY DATA-UNIT-NUMBER
 */
#include <endian.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <infiniband/mlx5dv.h>

enum { UNIT = 512, FIRST_PART = 100 };

static struct {
	uint8_t clear[UNIT], sealed[UNIT], opened[UNIT];
} bytes;
static struct ibv_mr *region;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct mlx5dv_mkey *mkey;

static void require(int holds, const char *otherwise)
{
	if (!holds) {
		fprintf(stderr, "%s: %s\n", otherwise, strerror(errno));
		exit(1);
	}
}

static struct mlx5dv_dek *make_dek(struct ibv_pd *domain, const char *hex)
{
	struct mlx5dv_dek_init_attr wanted = {
		.comp_mask = MLX5DV_DEK_INIT_ATTR_CRYPTO_LOGIN,
		.key_size = strlen(hex) == 64 ? MLX5DV_CRYPTO_KEY_SIZE_128 : MLX5DV_CRYPTO_KEY_SIZE_256,
		.key_purpose = MLX5DV_CRYPTO_KEY_PURPOSE_AES_XTS,
		.pd = domain,
		.opaque = "opaque",
	};
	struct mlx5dv_dek_attr found = {0};

	for (size_t i = 0; i < strlen(hex) / 2 && i < sizeof(wanted.key); i++)
		require(sscanf(hex + 2 * i, "%2hhx", &wanted.key[i]) == 1, "the key is not hex");
	struct mlx5dv_dek *dek = mlx5dv_dek_create(domain->context, &wanted);

	require(dek != NULL && mlx5dv_dek_query(dek, &found) == 0, "no DEK");
	require(found.state == MLX5DV_DEK_STATE_READY && strcmp(found.opaque, "opaque") == 0, "a wrong DEK");
	return dek;
}

/* Verbs would need a RoCE address. So it goes from RST to RTS by DevX, as libmlx5's own QP for steering does. */
static void connect_to_itself(void)
{
	enum { RST2INIT = 0x502, RTR2RTS = 0x504, QPC = 6 };

	for (uint32_t opcode = RST2INIT; opcode <= RTR2RTS; opcode++) {
		uint32_t in[68] = {
			htobe32(opcode << 16),
			[2] = htobe32(qp->qp_num),
			[QPC + 0] = htobe32(3 << 11), /* Migrated. */
			[QPC + 2] = htobe32(3u << 29 | 30 << 24), /* The MTU, and the longest message. */
			[QPC + 5] = htobe32(qp->qp_num),
			[QPC + 6] = htobe32(1u << 31), /* Forced loopback. */
			[QPC + 15] = htobe32(1 << 16), /* The port. */
			[QPC + 36] = htobe32(1 << 14), /* Remote writes. */
		}, out[4];

		require(mlx5dv_devx_qp_modify(qp, in, sizeof(in), out, sizeof(out)) == 0, "the QP does not connect");
	}
}

/* Writes a data unit through the key, to two buffers that lie side by side. */
static void transform(struct mlx5dv_crypto_attr *cipher, const uint8_t *from, uint8_t *to)
{
	struct ibv_qp_ex *work = ibv_qp_to_qp_ex(qp);
	struct mlx5dv_qp_ex *own = mlx5dv_qp_ex_from_ibv_qp_ex(work);
	struct ibv_sge parts[] = {
		{(uintptr_t)to, FIRST_PART, region->lkey},
		{(uintptr_t)to + FIRST_PART, UNIT - FIRST_PART, region->lkey},
	};
	struct ibv_wc done;
	int count = 0;

	ibv_wr_start(work);
	work->wr_flags = IBV_SEND_INLINE;
	mlx5dv_wr_mkey_configure(own, mkey, 3, &(struct mlx5dv_mkey_conf_attr){0});
	mlx5dv_wr_set_mkey_access_flags(own, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	mlx5dv_wr_set_mkey_layout_list(own, 2, parts);
	mlx5dv_wr_set_mkey_crypto(own, cipher);
	work->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_write(work, mkey->rkey, 0);
	ibv_wr_set_sge(work, region->lkey, (uintptr_t)from, UNIT);
	require((errno = ibv_wr_complete(work)) == 0, "libmlx5 refuses the work");
	for (int tries = 0; count == 0 && tries < 10000; tries++, usleep(1000))
		count = ibv_poll_cq(cq, 1, &done);
	require(count == 1 && done.status == IBV_WC_SUCCESS && done.opcode == IBV_WC_RDMA_WRITE, "the card fails");
}

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct mlx5dv_context_attr with_devx = {.flags = MLX5DV_CONTEXT_FLAGS_DEVX};
	struct ibv_context *context = mlx5dv_open_device(devices[0], &with_devx);
	struct mlx5dv_context offered = {.comp_mask = MLX5DV_CONTEXT_MASK_CRYPTO_OFFLOAD};

	require(argc == 3 && context != NULL && mlx5dv_query_device(context, &offered) == 0, "no device");
	require(offered.crypto_caps.crypto_engines & MLX5DV_CRYPTO_ENGINES_CAP_AES_XTS_SINGLE_BLOCK, "no AES-XTS");
	require(offered.crypto_caps.wrapped_import_method == 0, "keys must be wrapped");

	struct ibv_pd *domain = ibv_alloc_pd(context);
	struct mlx5dv_crypto_attr cipher = {
		.crypto_standard = MLX5DV_CRYPTO_STANDARD_AES_XTS,
		.data_unit_size = MLX5DV_BLOCK_SIZE_512,
		.initial_tweak = {atoi(argv[2])},
		.dek = make_dek(domain, argv[1]),
	};

	region = ibv_reg_mr(domain, &bytes, sizeof(bytes), IBV_ACCESS_LOCAL_WRITE);
	cq = ibv_create_cq(context, 16, NULL, NULL, 0);
	mkey = mlx5dv_create_mkey(&(struct mlx5dv_mkey_init_attr){
		.pd = domain,
		.create_flags = MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT | MLX5DV_MKEY_INIT_ATTR_FLAGS_CRYPTO,
		.max_entries = 4,
	});
	require(region != NULL && cq != NULL && mkey != NULL, "no memory key");
	qp = mlx5dv_create_qp(context, &(struct ibv_qp_init_attr_ex){
		.qp_type = IBV_QPT_RC,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = {.max_send_wr = 4, .max_send_sge = 1, .max_inline_data = 128},
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = domain,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
	}, &(struct mlx5dv_qp_init_attr){
		.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
		.send_ops_flags = MLX5DV_QP_EX_WITH_MKEY_CONFIGURE,
	});
	require(qp != NULL, "no QP");
	connect_to_itself();

	for (int i = 0; i < UNIT; i++)
		bytes.clear[i] = i;
	/* Enough to go round the ring. What a key decrypts as it is read, it encrypts as it is written. */
	for (int round = 0; round < 8; round++) {
		memset(bytes.opened, 0, UNIT);
		cipher.signature_crypto_order = round % 2;
		cipher.encrypt_on_tx = false;
		transform(&cipher, bytes.clear, bytes.sealed);
		cipher.encrypt_on_tx = true;
		transform(&cipher, bytes.sealed, bytes.opened);
		require(memcmp(bytes.opened, bytes.clear, UNIT) == 0, "it decrypts to other bytes");
	}
	for (int i = 0; i < UNIT; i++)
		printf("%02x", bytes.sealed[i]);
	puts("");

	require(ibv_destroy_qp(qp) == 0 && ibv_destroy_cq(cq) == 0 && ibv_dereg_mr(region) == 0, "something stays");
	require(mlx5dv_destroy_mkey(mkey) == 0 && mlx5dv_dek_destroy(cipher.dek) == 0, "a key stays");
	require(ibv_dealloc_pd(domain) == 0, "the domain stays");
	ibv_free_device_list(devices);
	return ibv_close_device(context);
}
