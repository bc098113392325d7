/* What the cases share: a stepped card, opened through the real libibverbs and libmlx5. */
#ifndef RIG_H
#define RIG_H

#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>
#include <pollux_sim.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
/* For a call that returns a pointer. */
#define REFUSED(call, error) CHECK((errno = 0, !(call)) && errno == (error))
#define BREACH(words) CHECK(has_breach(words))

/* A case runs in a process of its own, and fails on a breach that it did not expect. */
#define CASE(name)                                                                                 \
	static void name(void);                                                                    \
	__attribute__((constructor)) static void add_##name(void) { add_case(#name, name); }       \
	static void name(void)

enum { FRAME_LENGTH = 60, SLOT = 2304, DEPTH = 16 };

extern struct pollux_sim *sim;
extern struct ibv_context *context;
extern struct ibv_pd *domain;
extern struct ibv_mr *region;
/* What `region` covers. */
extern uint8_t memory[1024][SLOT];
/* UDP from 66.9.149.187:2794 to 161.142.100.80:1766, with good checksums. */
extern const uint8_t frame[FRAME_LENGTH];
/* The key of Microsoft's "Verifying the RSS Hash Calculation". */
extern uint8_t rss_key[40];

_Noreturn void fail(const char *file, int line, const char *condition);
void add_case(const char *name, void (*run)(void));
bool has_breach(const char *words);
int64_t counter(const char *name);

/* Opens the device of a new card. */
void open_card(const char *spec);
/* Makes `domain` and `region` too. */
void set_up(const char *spec);

/* These return NULL if the call is refused. `extra` may be NULL. */
struct ibv_cq *make_cq(int entries, struct mlx5dv_cq_init_attr *extra);
struct ibv_cq *make_compressing_cq(int entries, uint8_t format, uint16_t entry_bytes);
struct ibv_wq *make_wq(struct ibv_cq *cq, int depth, int flags, struct mlx5dv_wq_init_attr *extra);
struct ibv_wq *make_striding_wq(struct ibv_cq *cq, int log_bytes, int log_strides);
struct ibv_rwq_ind_table *make_table(struct ibv_wq *wq, int log_size);
struct ibv_qp_init_attr_ex hash_qp_wish(struct ibv_rwq_ind_table *table, uint64_t fields);
struct ibv_qp_init_attr_ex raw_qp_wish(struct ibv_cq *cq, int depth);
/* A rule of `attr`'s type, flags and priority, with `count` specifications in `size` bytes. */
struct ibv_flow *make_flow(struct ibv_qp *qp, struct ibv_flow_attr attr, const void *specs,
			   size_t size, int count);

/* These return an error number. */
int move_wq(struct ibv_wq *wq, enum ibv_wq_state state);
int move_qp(struct ibv_qp *qp, enum ibv_qp_state state);

/* These must succeed. */
void start_qp(struct ibv_qp *qp);
struct ibv_qp *ready_qp(struct ibv_cq *cq, int depth);
void take_everything(struct ibv_qp *qp);
/* Makes `wq` ready, and steers everything to it with the hash of addresses and UDP ports. */
void hash_everything_to(struct ibv_wq *wq);
void post_buffer(struct ibv_qp *qp, void *buffer, uint32_t length, uint32_t key);
/* Sends the start of `memory`, by ibv_post_send(). */
void post_send(struct ibv_qp *qp, uint32_t length, int flags);
uint64_t read_clock(void);
/* Makes `count` copies of `frame` arrive in one step. */
void arrive(int count);
struct ibv_wc next_completion(struct ibv_cq *cq);

struct mlx5dv_cq cq_ring(struct ibv_cq *cq);
struct mlx5dv_rwq wq_ring(struct ibv_wq *wq);
struct mlx5dv_qp qp_ring(struct ibv_qp *qp);

#endif
