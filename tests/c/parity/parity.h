/* One script of a driver's calls, which prints a line for each. The stand-in for the kernel must
 * give the same lines as Linux does. Only for simulated cards: it changes mlx5_0's interface. */
#ifndef PARITY_H
#define PARITY_H

#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* For calls that return an error number, a pointer, and -1. Each yields what the call did. */
#define CODE(call) outcome(__FILE_NAME__, __LINE__, #call, (call))
#define MADE(call)                                                                                 \
	({                                                                                         \
		errno = 0;                                                                         \
		__auto_type made = (call);                                                         \
		outcome(__FILE_NAME__, __LINE__, #call, made ? 0 : errno ?: -1);                   \
		made;                                                                              \
	})
#define SYSTEM(call) outcome(__FILE_NAME__, __LINE__, #call, (call) < 0 ? errno : 0)
#define SHOW(value) printf("%s:%d %s = %#llx\n", __FILE_NAME__, __LINE__, #value, (long long)(value))

#define IPV4 (IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4)
enum { DEPTH = 16, SLOT = 2048 };

extern struct ibv_context *context;
extern struct ibv_pd *domain;
extern struct ibv_mr *region;
extern uint8_t memory[64][SLOT];

int outcome(const char *file, int line, const char *call, int error);
/* Makes the three above anew, on the device with this name. */
void open_device(const char *name);

/* Fields go by bit offset and width, as in mlx5_ifc.h. */
void put(void *bytes, int offset, int width, uint64_t value);
uint64_t get(const void *bytes, int offset, int width);

struct ibv_cq *make_cq(int entries, struct ibv_comp_channel *channel);
struct ibv_wq *make_wq(struct ibv_cq *cq, int depth, int flags);
struct ibv_rwq_ind_table *make_table(struct ibv_wq *wq, int log_size);
struct ibv_qp *make_hash_qp(struct ibv_rwq_ind_table *table, uint64_t fields, int driver_flags);
struct ibv_qp *make_qp(struct ibv_cq *cq, int sends, int receives, int flags);
int move_wq(struct ibv_wq *wq, int from, int to);
int move_qp(struct ibv_qp *qp, enum ibv_qp_state state);
struct ibv_qp *ready_qp(struct ibv_cq *cq, int sends, int receives);
int state_of(struct ibv_qp *qp);
/* A rule with one specification, or none. */
struct ibv_flow *make_flow(struct ibv_qp *qp, struct ibv_flow_attr attr, const void *spec, int size);

void queries(void), objects(void), states(void), rules(void), matchers(void), devx(void);
void traffic(void), interface(void);
/* The calls whose results depend on capabilities and on the limit on locked memory. */
void privileged_verbs(void), privileged_devx(void), privileged_interface(void);

#endif
