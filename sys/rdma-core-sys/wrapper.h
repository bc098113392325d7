#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>
