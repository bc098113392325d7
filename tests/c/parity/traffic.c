/* Frames from mlx5_1 to mlx5_0: interrupts, the count of missed frames, and the way back from errors. */
#include <poll.h>

#include "parity.h"

static struct ibv_qp *sender;
static uint32_t senders_key;

static bool is_readable(int fd, int milliseconds)
{
	return poll(&(struct pollfd){fd, POLLIN}, 1, milliseconds) == 1;
}

static int next_status(struct ibv_cq *cq)
{
	struct ibv_wc completion;
	for (int tries = 0; tries < 10000; tries++, usleep(1000))
		if (ibv_poll_cq(cq, 1, &completion) == 1)
			return completion.status;
	return -1;
}

static int send_frame(uint32_t key)
{
	struct ibv_send_wr *refused, request = {
		.sg_list = &(struct ibv_sge){(uintptr_t)memory[0], 60, key}, .num_sge = 1,
		.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
	return ibv_post_send(sender, &request, &refused) ?: next_status(sender->send_cq);
}

static int give_buffer(struct ibv_wq *wq, uint32_t key)
{
	struct ibv_recv_wr *refused, request = {
		.sg_list = &(struct ibv_sge){(uintptr_t)memory[1], SLOT, key}, .num_sge = 1};
	return ibv_post_wq_recv(wq, &request, &refused);
}

static long missed(void)
{
	long count = -1;
	/* The kernel keeps an answer for 10 ms. */
	usleep(50000);
	FILE *file = fopen("/sys/class/infiniband/mlx5_0/ports/1/hw_counters/out_of_buffer", "r");
	if (file && fscanf(file, "%ld", &count))
		fclose(file);
	return count;
}

void traffic(void)
{
	struct ibv_context *receiving = context;
	struct ibv_comp_channel *channel = MADE(ibv_create_comp_channel(context));
	struct ibv_cq *cq = MADE(make_cq(64, channel)), *woken;
	struct ibv_wq *wq = make_wq(cq, DEPTH, 0);
	struct ibv_flow_spec_eth eth = {IBV_FLOW_SPEC_ETH, sizeof(eth), .val.dst_mac = {2, 9}, .mask.dst_mac = {255, 255}};
	MADE(make_flow(make_hash_qp(make_table(wq, 0), IPV4, 0), (struct ibv_flow_attr){0}, &eth, sizeof(eth)));
	CODE(move_wq(wq, -1, IBV_WQS_RDY));
	uint32_t key = region->lkey;
	open_device("mlx5_1");
	sender = ready_qp(make_cq(64, NULL), DEPTH, 0), senders_key = region->lkey;
	memcpy(memset(memory[0], 0, 60), (uint8_t[]){2, 9}, 2);

	long before = missed();
	SHOW(send_frame(senders_key)), SHOW(send_frame(senders_key)), SHOW(missed() - before);
	CODE(give_buffer(wq, key)), CODE(ibv_req_notify_cq(cq, 0)), SHOW(is_readable(channel->fd, 50));
	SHOW(send_frame(senders_key)), SHOW(is_readable(channel->fd, 10000));
	SYSTEM(ibv_get_cq_event(channel, &woken, &(void *){0})), ibv_ack_cq_events(cq, 1);
	SHOW(next_status(cq)), SHOW(memory[1][1]), CODE(ibv_destroy_comp_channel(channel));

	/* The kernel does not hear of either error. */
	CODE(give_buffer(wq, key ^ 1)), SHOW(send_frame(senders_key)), SHOW(next_status(cq));
	CODE(move_wq(wq, -1, IBV_WQS_RDY)), CODE(move_wq(wq, -1, IBV_WQS_RESET)), CODE(move_wq(wq, -1, IBV_WQS_RDY));
	SHOW(is_readable(receiving->async_fd, 50));
	for (int asks = 0; asks < 2; asks++) {
		SHOW(send_frame(senders_key ^ 1)), SHOW(send_frame(senders_key));
		SHOW(asks ? state_of(sender) : 0), CODE(move_qp(sender, IBV_QPS_RTS));
		for (int state = IBV_QPS_RESET; state <= IBV_QPS_RTS; state++)
			CODE(move_qp(sender, state));
		SHOW(send_frame(senders_key));
	}
	CODE(ibv_close_device(receiving));
}
