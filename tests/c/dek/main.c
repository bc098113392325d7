/* libmlx5's own calls for AES-XTS: the capabilities, a DEK, and a memory key for crypto. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <infiniband/mlx5dv.h>

static void require(int holds, const char *otherwise)
{
	if (!holds) {
		fprintf(stderr, "%s: %s\n", otherwise, strerror(errno));
		exit(1);
	}
}

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct mlx5dv_context_attr with_devx = {.flags = MLX5DV_CONTEXT_FLAGS_DEVX};
	struct ibv_context *context = mlx5dv_open_device(devices[0], &with_devx);
	struct mlx5dv_context offered = {.comp_mask = MLX5DV_CONTEXT_MASK_CRYPTO_OFFLOAD};

	require(context != NULL && mlx5dv_query_device(context, &offered) == 0, "no device");
	require(offered.crypto_caps.crypto_engines & MLX5DV_CRYPTO_ENGINES_CAP_AES_XTS_SINGLE_BLOCK, "no AES-XTS");
	require(offered.crypto_caps.wrapped_import_method == 0, "keys must be wrapped");

	struct ibv_pd *domain = ibv_alloc_pd(context);
	struct mlx5dv_dek_init_attr wanted = {
		.comp_mask = MLX5DV_DEK_INIT_ATTR_CRYPTO_LOGIN,
		.key_size = MLX5DV_CRYPTO_KEY_SIZE_256,
		.key_purpose = MLX5DV_CRYPTO_KEY_PURPOSE_AES_XTS,
		.pd = domain,
		.opaque = "opaque",
		.key = "a key",
	};
	struct mlx5dv_dek *dek = mlx5dv_dek_create(context, &wanted);
	struct mlx5dv_dek_attr found = {0};

	require(dek != NULL && mlx5dv_dek_query(dek, &found) == 0, "no DEK");
	require(found.state == MLX5DV_DEK_STATE_READY && strcmp(found.opaque, "opaque") == 0, "a wrong DEK");

	struct mlx5dv_mkey *mkey = mlx5dv_create_mkey(&(struct mlx5dv_mkey_init_attr){
		.pd = domain,
		.create_flags = MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT | MLX5DV_MKEY_INIT_ATTR_FLAGS_CRYPTO,
		.max_entries = 4,
	});

	require(mkey != NULL && mlx5dv_destroy_mkey(mkey) == 0, "no memory key");
	require(mlx5dv_dek_destroy(dek) == 0 && ibv_dealloc_pd(domain) == 0, "something stays");
	ibv_free_device_list(devices);
	return ibv_close_device(context);
}
