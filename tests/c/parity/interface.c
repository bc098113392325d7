/* The port's network interface: sysfs, ioctls, ethtool, and RDMA netlink. */
#include <dirent.h>
#include <linux/ethtool.h>
#include <linux/netlink.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <poll.h>
#include <rdma/rdma_netlink.h>
#include <sys/ioctl.h>

#include "parity.h"

#define DEVICE "/sys/class/infiniband/mlx5_0/"
static struct ifreq request;
static union { uint32_t words[16384]; uint8_t bytes[65536]; } data;

static int ask(int number)
{
	static int fd;
	if (!fd) {
		DIR *interfaces = opendir(DEVICE "device/net");
		do
			memcpy(request.ifr_name, readdir(interfaces)->d_name, IFNAMSIZ);
		while (request.ifr_name[0] == '.');
		fd = socket(AF_INET, SOCK_DGRAM, 0);
	}
	return ioctl(fd, number, &request);
}

static int ethtool(uint32_t command, uint32_t first, uint32_t second, uint32_t third)
{
	memcpy(memset(&data, 0, sizeof(data)), (uint32_t[]){command, first, second, third}, 16);
	request.ifr_data = (void *)&data;
	return ask(SIOCETHTOOL);
}

static void show_file(const char *directory, const char *name)
{
	char path[200], text[100] = "";
	sprintf(path, DEVICE "%s/%s", directory, name);
	FILE *file = fopen(path, "r");
	bool is_read = file && fscanf(file, "%99[^\n]", text) == 1;
	printf("%s: %s\n", name, !file ? strerrorname_np(errno) : is_read ? text : "no value");
}

static void show_link(void)
{
	char directory[40];
	SYSTEM(ask(SIOCGIFFLAGS)), SHOW(request.ifr_flags);
	sprintf(directory, "device/net/%s", request.ifr_name);
	const char *names[] = {"mtu", "flags", "carrier", "operstate", "speed", "dev_port", "type"};
	for (int i = 0; i < 7; i++)
		show_file(directory, names[i]);
	show_file("ports/1", "state"), show_file("ports/1", "phys_state");
	SYSTEM(ethtool(ETHTOOL_GLINK, 0, 0, 0)), SHOW(data.words[1]);
	struct ethtool_link_settings *settings = (void *)&data;
	SYSTEM(ethtool(ETHTOOL_GLINKSETTINGS, 0, 0, 0));
	SYSTEM(ethtool(ETHTOOL_GLINKSETTINGS, 0, 0, -settings->link_mode_masks_nwords << 24));
	SHOW(settings->speed), SHOW(settings->duplex), SHOW(settings->autoneg);
}

/* Switches the interface, and prints the verbs events until that of its new state. */
static void switch_link(int up)
{
	struct ibv_async_event event = {.event_type = -1};
	ask(SIOCGIFFLAGS), request.ifr_flags = (request.ifr_flags & ~IFF_UP) | up;
	SYSTEM(ask(SIOCSIFFLAGS));
	while (event.event_type != (up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR) &&
	       poll(&(struct pollfd){context->async_fd, POLLIN}, 1, 10000) == 1) {
		ibv_get_async_event(context, &event), ibv_ack_async_event(&event);
		SHOW(event.event_type), SHOW(event.element.port_num);
	}
	/* Linux tells of a carrier up to a second later. */
	for (int tries = 0; tries < 1000 && !ask(SIOCGIFFLAGS) && (request.ifr_flags & IFF_RUNNING) != up * IFF_RUNNING; tries++)
		usleep(10000);
	show_link();
}

static void show_strings(int set, const char *const *wanted)
{
	SYSTEM(ethtool(ETHTOOL_GSTRINGS, set, 0, 0));
	for (; *wanted; wanted++)
		printf("%s: %d\n", *wanted, !!memmem(&data, sizeof(data), *wanted, strlen(*wanted) + 1));
}

/* The error in the answer to a request about a port of the first device. */
static int rdma_netlink(int command, uint32_t device, uint32_t port)
{
	struct { struct nlmsghdr header; struct { struct nlattr head; uint32_t value; } device, port; } message = {
		{sizeof(message), RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command), NLM_F_REQUEST},
		{{8, RDMA_NLDEV_ATTR_DEV_INDEX}, device}, {{8, RDMA_NLDEV_ATTR_PORT_INDEX}, port}};
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA);
	if (send(fd, &message, sizeof(message), 0) < 0 || recv(fd, &data, sizeof(data), 0) < 0)
		return errno;
	return ((struct nlmsghdr *)&data)->nlmsg_type == NLMSG_ERROR ? -data.words[4] : 0;
}

void privileged_interface(void)
{
	request.ifr_mtu = 1500, SYSTEM(ask(SIOCSIFMTU));
	SYSTEM(ask(SIOCGIFFLAGS)), SYSTEM(ask(SIOCSIFFLAGS));
	SYSTEM(ask(SIOCGIFHWADDR)), SYSTEM(ask(SIOCSIFHWADDR));
	SYSTEM(ethtool(ETHTOOL_GDRVINFO, 0, 0, 0)), puts(((struct ethtool_drvinfo *)&data)->driver);
	SYSTEM(ethtool(ETHTOOL_GSTATS, 0, 0, 0)), SYSTEM(ethtool(ETHTOOL_GPFLAGS, 0, 0, 0));
	SYSTEM(ethtool(ETHTOOL_GPAUSEPARAM, 0, 0, 0)), SYSTEM(ethtool(ETHTOOL_SPAUSEPARAM, 0, 1, 0));
	SYSTEM(ethtool(ETHTOOL_GMODULEINFO, 0, 0, 0)), SHOW(data.words[1]), SHOW(data.words[2]);
	SYSTEM(ethtool(ETHTOOL_GMODULEEEPROM, 0, 0, 4)), SHOW(data.words[4]);
	SYSTEM(ethtool(ETHTOOL_GPERMADDR, 32, 0, 0));
}

void interface(void)
{
	show_file(".", "fw_ver"), show_file(".", "hca_type"), show_file("ports/1", "link_layer");
	show_file("device", "vendor"), show_file("device", "device"), show_file("device", "class");
	show_file("ports/1", "rate");
	ask(SIOCGIFFLAGS), show_link(), privileged_interface();
	SYSTEM(ethtool(ETHTOOL_GPAUSEPARAM, 0, 0, 0)), SHOW(data.words[2]), SHOW(data.words[3]);
	SYSTEM(ethtool(ETHTOOL_SPAUSEPARAM, 1, 1, 1)), SYSTEM(ethtool(ETHTOOL_GPERMADDR, 4, 0, 0));
	SYSTEM(ethtool(ETHTOOL_GMODULEEEPROM, 0, 0, 0)), SYSTEM(ethtool(ETHTOOL_GMODULEEEPROM, 0, 4000, 4));
	show_strings(ETH_SS_STATS, (const char *[]){
		"rx_out_of_buffer", "rx_vport_unicast_packets", "tx_vport_unicast_bytes", "rx_wqe_err",
		"rx_packets_phy", "rx_crc_errors_phy", "rx_in_range_len_errors_phy", "rx_oversize_pkts_phy",
		"rx_symbol_err_phy", "rx_pause_ctrl_phy", "rx_discards_phy", "tx_errors_phy", NULL});
	show_strings(ETH_SS_PRIV_FLAGS, (const char *[]){"rx_cqe_moder", "rx_cqe_compress", "dropless_rq", NULL});

	const int mtus[] = {67, 68, 9978, 9979, 9000, 1500};
	for (int i = 0; i < 6; i++)
		request.ifr_mtu = mtus[i], SYSTEM(ask(SIOCSIFMTU));
	ask(SIOCGIFHWADDR), request.ifr_hwaddr.sa_data[0] ^= 1, SYSTEM(ask(SIOCSIFHWADDR));
	request.ifr_hwaddr.sa_data[0] ^= 5, SYSTEM(ask(SIOCSIFHWADDR));
	SYSTEM(ask(SIOCGIFADDR));
	int device = ibv_get_device_index(context->device);
	for (uint32_t port = 0; port < 3; port++) {
		CODE(rdma_netlink(RDMA_NLDEV_CMD_PORT_GET, device, port));
		CODE(rdma_netlink(RDMA_NLDEV_CMD_STAT_GET, device, port));
	}
	CODE(rdma_netlink(RDMA_NLDEV_CMD_GET, 999, 1));

	/* A change of the MTU may have made the link flap. */
	struct ibv_async_event event;
	while (poll(&(struct pollfd){context->async_fd, POLLIN}, 1, 500) == 1)
		ibv_get_async_event(context, &event), ibv_ack_async_event(&event);
	switch_link(0), switch_link(IFF_UP);
}
