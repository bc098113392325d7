/*
 * Simulated ConnectX ports for a C program. Link with -lpollux_sim, and start
 * the ports before rte_eal_init() or ibv_get_device_list().
 *
 * Any thread may call these functions. Ports are numbered from 0, in the order
 * of their descriptions. A function that fails returns -1 or NULL, and
 * pollux_sim_error() says why. Frames carry no FCS.
 */
#ifndef POLLUX_SIM_H
#define POLLUX_SIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct pollux_sim;

/* For pollux_sim_set_runs(), beside a fixed length from 1 to 64. */
#define POLLUX_SIM_RUNS_RANDOM (-1)
#define POLLUX_SIM_RUNS_SHORT (-2)
/* For pollux_sim_generate() and pollux_sim_verify(), beside a length that counts the FCS. */
#define POLLUX_SIM_IMIX 0

/* The reason for this thread's last failure, valid until its next one. */
const char *pollux_sim_error(void);

/*
 * Makes one port for each description, written as for `pollux --sim`. A
 * threaded card runs on a thread of its own, which inherits the caller's
 * affinity. Otherwise it moves only in pollux_sim_step().
 */
struct pollux_sim *pollux_sim_start(const char *const *specs, size_t count, bool threaded);
/* Writes out the tx= and report= files and frees `sim`. Fails if a cable failed. */
int pollux_sim_stop(struct pollux_sim *sim);

/* Sends what the doorbells announce, then receives. Returns 0 if there was nothing to do. */
int64_t pollux_sim_step(struct pollux_sim *sim);
/* Steps until there is nothing to do. */
int pollux_sim_settle(struct pollux_sim *sim);
/* Lets rx= and gen= flow, or pauses them. They are held at first. */
int pollux_sim_release(struct pollux_sim *sim);
int pollux_sim_hold(struct pollux_sim *sim);
/* 1 once every rx= file is read, its frames are taken and no send is pending, else 0. */
int pollux_sim_rx_finished(struct pollux_sim *sim);

/* Such as "0000:7f:00.0". Valid until pollux_sim_stop(). */
const char *pollux_sim_pci_address(struct pollux_sim *sim, unsigned port);

/* The frame arrives in the next step, and is lost if the driver has no buffer. */
int pollux_sim_inject(struct pollux_sim *sim, unsigned port, const void *frame, size_t length);
/* The frame waits until the driver can take it, unless its queue is stopped. */
int pollux_sim_feed(struct pollux_sim *sim, unsigned port, const void *frame, size_t length);
/*
 * Copies out the oldest frame that the port sent, or that its kernel interface
 * received. Returns its length, or 0 if there is none. A frame longer than
 * `size` is a failure, and stays.
 */
int64_t pollux_sim_take_sent(struct pollux_sim *sim, unsigned port, void *buffer, size_t size);
int64_t pollux_sim_take_kernel(struct pollux_sim *sim, unsigned port, void *buffer, size_t size);
/* Sets how many bytes of frames the port keeps for taking, 1 MiB at first. */
int pollux_sim_keep(struct pollux_sim *sim, unsigned port, size_t bytes);

/* Starts the port's generated traffic anew, as gen=LENGTH,flows=FLOWS. */
int pollux_sim_generate(struct pollux_sim *sim, unsigned port, unsigned length, unsigned flows);
/* Checks that sent frames are generated ones, counting "verified" and "mismatched". */
int pollux_sim_verify(struct pollux_sim *sim, unsigned port, unsigned length, unsigned flows);
/* Sets the most frames that the port's source gives in one step, 64 at first. */
int pollux_sim_set_batch(struct pollux_sim *sim, unsigned port, size_t frames);
/* Sets the length of compressed runs. 1 means no compression. */
int pollux_sim_set_runs(struct pollux_sim *sim, unsigned port, int length);
/* Switches "runs_cross_ring_end", "garbage" or "pause_before_title" on or off. */
int pollux_sim_set_quirk(struct pollux_sim *sim, unsigned port, const char *name, bool on);
/* Sets the card's clock, or how many parts in a million it gains from now on. */
int pollux_sim_set_clock(struct pollux_sim *sim, unsigned port, uint64_t cycles);
int pollux_sim_set_drift(struct pollux_sim *sim, unsigned port, double ppm);
/* Plugs the cable in, or pulls it. */
int pollux_sim_set_link(struct pollux_sim *sim, unsigned port, bool up);
/*
 * Injects "rx_length", "rx_fatal", "tx_fatal", "cq_overrun", "counter_wrap" or
 * "removal"; "stall=N", "slow=N" or "link_flap=N", which last N steps; or
 * "command=N" (ENOMEM) or "teardown=N" (EBUSY), which let N commands pass first.
 */
int pollux_sim_fault(struct pollux_sim *sim, unsigned port, const char *name);

/* A counter such as "delivered" or "sent", a cause of loss such as "out_of_buffer", or "lost". */
int64_t pollux_sim_counter(struct pollux_sim *sim, unsigned port, const char *name);
/* How many device files are open, plus the verbs objects made through them. */
int64_t pollux_sim_live_objects(struct pollux_sim *sim);
/* Starts a new recording of the forms of verbs commands and send descriptors. */
int pollux_sim_record(struct pollux_sim *sim);
/*
 * The recording, and the ways in which a driver broke the card's rules, one to
 * a line. The text is valid until this thread next calls either function.
 */
const char *pollux_sim_recording(struct pollux_sim *sim);
const char *pollux_sim_breaches(struct pollux_sim *sim);

#ifdef __cplusplus
}
#endif

#endif
