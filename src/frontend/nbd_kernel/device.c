#include "frontend/nbd_kernel/device.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/util.h"
#include "frontend/kernel/isolated.h"
#include "frontend/kernel/node.h"
#include "frontend/nbd/handshake.h"
#include "frontend/nbd_kernel/driver.h"

enum {
    POLL_MS = 10,
    PATIENCE = 100, /* polls, for a monitor to finish or for udev to close the device */
    LAST_CLOSE_POLLS = 200,
    MAX_REQUEST_KIB = 1024,
};

struct sb_device {
    struct sb_node node;
    enum sb_attach_method method; /* that connected it; SB_ATTACH_ANY until then */
    int socket_fd;                /* a duplicate of the server's end */
    int pid_fd;                   /* in sysfs; readable for as long as this attachment lasts */
    unsigned sector_size;
    char label[SB_LABEL_BYTES];
    _Atomic enum sb_kernel_state state; /* kept by the server */
    struct sb_netlink_guard guard;
    struct sb_ioctl_session session;
};

static bool becomes_free(const struct sb_node *node)
{
    for (unsigned i = 0; i < PATIENCE && sb_node_is_configured(node); i++)
        sb_sleep_ms(POLL_MS);
    return !sb_node_is_configured(node);
}

static enum sb_status fail_in_use(const struct sb_node *node, struct sb_error *error)
{
    return sb_fail(error, SB_BUSY,
                   "%s is in use: it is connected, or still mounted or open; unmount first and "
                   "close its server, or choose another device",
                   node->path);
}

static enum sb_status check_free(const struct sb_node *node, struct sb_error *error)
{
    if (!becomes_free(node)) {
        if (!sb_node_is_orphan(node))
            return fail_in_use(node, error);
        /* If its monitor died too, requests are stuck, and would make an unmount hang. */
        sb_netlink_disconnect(node->index);
        if (!becomes_free(node))
            return sb_fail(error, SB_BUSY,
                           "%s is still mounted or open, though its daemon has died; unmount first",
                           node->path);
    }
    int rc = sb_node_try_claim(node);
    if (rc == -EBUSY)
        return fail_in_use(node, error);
    return rc == 0 ? SB_OK : sb_fail_errno(error, rc, "cannot open %s", node->path);
}

enum sb_status sb_device_check(const char *path, struct sb_error *error)
{
    struct sb_node node;
    SB_TRY(sb_node_find(&node, path, error));
    return check_free(&node, error);
}

static int connect_by_netlink(struct sb_device *device, const struct sb_attachment *attachment)
{
    int rc = sb_netlink_connect(attachment);
    for (unsigned i = 0; i < PATIENCE && rc == -EBUSY; i++) {
        sb_sleep_ms(POLL_MS); /* any opener makes it busy, even udev taking a look */
        rc = sb_netlink_connect(attachment);
    }
    if (rc != 0)
        return rc;

    device->pid_fd = sb_node_open_attribute(&device->node, "pid", O_RDONLY);
    if (device->pid_fd < 0) {
        rc = -errno;
        sb_netlink_disconnect(device->node.index);
        return rc;
    }
    device->method = SB_ATTACH_NETLINK;
    return sb_netlink_guard(&device->guard, device->node.index, device->pid_fd);
}

static bool is_up(const struct sb_node *node)
{
    char sectors[32];
    sb_node_read_attribute(node, "size", sectors, sizeof(sectors));
    return sb_node_is_configured(node) && sectors[0] > '0';
}

static int connect_by_ioctl(struct sb_device *device, const struct sb_attachment *attachment)
{
    int rc = sb_ioctl_connect(&device->session, attachment);
    if (rc != 0)
        return rc;
    device->method = SB_ATTACH_IOCTL;
    for (unsigned i = 0; !is_up(&device->node); i++) {
        rc = i < 30 * PATIENCE ? atomic_load(&device->session.failure) : -ETIMEDOUT;
        if (rc != 0)
            return rc;
        sb_sleep_ms(POLL_MS);
    }
    device->pid_fd = sb_node_open_attribute(&device->node, "pid", O_RDONLY);
    return device->pid_fd < 0 ? -errno : 0;
}

static int connect_driver(struct sb_device *device, const struct sb_export *export, int socket_fd,
                          enum sb_attach_method method)
{
    sb_own_label(device->label);
    const struct sb_attachment attachment = {
        .index = device->node.index,
        .path = device->node.path,
        .socket_fd = socket_fd,
        .size = export->size,
        .block_size = device->sector_size,
        .flags = sb_transmission_flags(&(struct sb_terms){.export = export}),
        .label = device->label,
    };
    if (method != SB_ATTACH_IOCTL) {
        int rc = connect_by_netlink(device, &attachment);
        if (rc != -EPROTONOSUPPORT || method == SB_ATTACH_NETLINK)
            return rc;
    }
    return connect_by_ioctl(device, &attachment);
}

/* The driver's own limit is 128 KiB. */
static int allow_large_requests(const void *node)
{
    char kib[16];
    snprintf(kib, sizeof(kib), "%d", MAX_REQUEST_KIB);
    return sb_node_write_attribute(node, "queue/max_sectors_kb", kib);
}

/*
 * When a signal interrupts a writer that is sending its request, Linux before 6.14 queues the rest
 * again. A scheduler then gives it another tag, so our reply fits no request, and the kernel drops
 * the connection. Without a scheduler the tag stays.
 */
static int remove_scheduler(const void *node)
{
    char choices[128];
    sb_node_read_attribute(node, "queue/scheduler", choices, sizeof(choices));
    return strstr(choices, "[none]") ? 0 : sb_node_write_attribute(node, "queue/scheduler", "none");
}

/* Isolated, since the kernel first waits for the requests in flight. */
static void tune_queue(const struct sb_node *node)
{
    int rc = sb_run_isolated(remove_scheduler, node);
    if (rc != 0)
        sb_log(SB_LOG_WARNING,
               "cannot turn off the I/O scheduler of %s (%s): a signal to a writing program may "
               "break the device; as root, write 'none' to /sys/block/nbd%u/queue/scheduler",
               node->path, strerror(-rc), node->index);
    if (sb_run_isolated(allow_large_requests, node) != 0)
        sb_log(SB_LOG_INFO, "%s keeps the kernel's limit on the size of requests", node->path);
}

/* The first open makes the kernel look for partitions. */
static int open_once(const void *path)
{
    SB_AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? -errno : 0;
}

static enum sb_status bring_up(struct sb_device *device, struct sb_server *server, unsigned export,
                               enum sb_attach_method method, struct sb_error *error)
{
    const char *path = device->node.path;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return sb_fail_errno(error, errno, "cannot make a socket for %s", path);
    SB_AUTO_CLOSE int kernel_end = ends[1];
    device->socket_fd = ends[0];
    setsockopt(kernel_end, SOL_SOCKET, SO_SNDBUF, &(int){MAX_REQUEST_KIB << 10}, sizeof(int));
    int server_end = fcntl(device->socket_fd, F_DUPFD_CLOEXEC, 0);
    if (server_end < 0)
        return sb_fail_errno(error, errno, "cannot make a socket for %s", path);
    SB_TRY(sb_server_serve_kernel(server, server_end, export, &device->state, error));

    int rc = connect_driver(device, sb_server_export(server, export), kernel_end, method);
    if (rc == -EBUSY)
        return fail_in_use(&device->node, error);
    if (rc == -EPERM)
        return sb_fail(error, SB_DENIED, "the kernel refused %s; run as the host's root", path);
    if (rc != 0)
        return sb_fail_errno(error, rc, "cannot attach %s", path);
    tune_queue(&device->node);

    rc = sb_run_isolated(open_once, path);
    return rc == 0 ? SB_OK : sb_fail_errno(error, rc, "cannot open %s", path);
}

/* After a disconnect from outside, the node may already belong to another server. */
static bool is_ours(const struct sb_device *device)
{
    char byte = 0;
    return device->pid_fd >= 0 && pread(device->pid_fd, &byte, 1, 0) == 1;
}

static bool has_hung_up(const struct sb_device *device)
{
    return poll(&(struct pollfd){.fd = device->socket_fd}, 1, 0) == 1;
}

static bool is_connected(const struct sb_device *device)
{
    return !has_hung_up(device) && is_ours(device);
}

/* The kernel's farewell queues behind any request that it is still sending. */
static int disconnect(const void *argument)
{
    const struct sb_device *device = argument;
    return device->method == SB_ATTACH_NETLINK ? sb_netlink_disconnect(device->node.index)
                                               : sb_ioctl_disconnect(device->node.path);
}

static int tear_down(struct sb_device *device)
{
    int rc = is_ours(device) ? sb_run_isolated(disconnect, device) : 0;
    if (device->socket_fd >= 0)
        shutdown(device->socket_fd, SHUT_RDWR);
    if (device->method == SB_ATTACH_NETLINK)
        sb_netlink_release(&device->guard);
    sb_monitor_join(&device->session.monitor);
    while (device->state == SB_KERNEL_SERVED)
        sb_sleep_ms(1);

    /* A lasting user keeps a dead device, on which all I/O fails, until it closes it. */
    for (unsigned i = 0; i < PATIENCE && is_ours(device); i++)
        sb_sleep_ms(POLL_MS);
    if (!is_ours(device))
        rc = 0;
    sb_cleanup_close(&device->socket_fd);
    sb_cleanup_close(&device->pid_fd);
    return rc;
}

enum sb_status sb_device_attach(struct sb_device **device, const char *path,
                                struct sb_server *server, unsigned export, unsigned sector_size,
                                enum sb_attach_method method, struct sb_error *error)
{
    if (sector_size != 512 && sector_size != 4096)
        return sb_fail(error, SB_USAGE, "a sector has 512 or 4096 bytes, not %u", sector_size);
    SB_AUTO_FREE struct sb_device *made = calloc(1, sizeof(*made));
    if (!made)
        return sb_fail_errno(error, ENOMEM, "cannot attach %s", path);
    made->socket_fd = made->pid_fd = -1;
    made->sector_size = sector_size;
    SB_TRY(sb_node_find(&made->node, path, error));
    SB_TRY(check_free(&made->node, error));

    enum sb_status status = bring_up(made, server, export, method, error);
    if (status != SB_OK) {
        tear_down(made);
        return status;
    }
    *device = made;
    made = NULL;
    return SB_OK;
}

enum sb_status sb_device_check_unused(struct sb_device *device, struct sb_error *error)
{
    const char *path = device->node.path;
    int rc = is_connected(device) ? sb_node_try_claim(&device->node) : 0;
    if (rc == -EBUSY)
        return sb_fail(error, SB_BUSY, "%s is mounted or otherwise in use; unmount first", path);
    return rc == 0 ? SB_OK : sb_fail_errno(error, rc, "cannot open %s", path);
}

/* While we hold it open, no other close is the last, or is still being acted on. */
static int mark_and_close(const struct sb_device *device, bool disconnect_on_close)
{
    SB_AUTO_CLOSE int fd = open(device->node.path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    return sb_netlink_disconnect_on_close(device->node.index, device->label, disconnect_on_close);
}

static int mark(const void *device)
{
    return mark_and_close(device, true);
}

static int unmark(const void *device)
{
    return mark_and_close(device, false);
}

/*
 * The kernel tells nobody how many openers a device has, but it can be told to disconnect at the
 * last close. So we ask for that, open and close the device, and see whether it went. -EBUSY if
 * not.
 */
static int disconnect_if_unused(struct sb_device *device, unsigned polls)
{
    int rc = sb_run_isolated(mark, device);
    for (unsigned i = 0; i < polls && rc == 0 && !has_hung_up(device); i++)
        sb_sleep_ms(POLL_MS);
    if (rc == 0 && !has_hung_up(device))
        rc = sb_run_isolated(unmark, device);
    if (has_hung_up(device))
        return 0;
    return rc != 0 ? rc : -EBUSY;
}

enum sb_status sb_device_disconnect_unused(struct sb_device *device, struct sb_error *error)
{
    const char *path = device->node.path;
    if (device->method != SB_ATTACH_NETLINK || !is_connected(device))
        return SB_OK;
    int rc = disconnect_if_unused(device, LAST_CLOSE_POLLS);
    if (rc == -EBUSY)
        return sb_fail(error, SB_BUSY,
                       "%s is in use: a program or a loop device has it or a partition open; end "
                       "that first",
                       path);
    return rc == 0 ? SB_OK : sb_fail_errno(error, rc, "cannot tell whether %s is in use", path);
}

int sb_device_hangup_fd(const struct sb_device *device)
{
    return device->socket_fd;
}

static int write_out(const void *path)
{
    /* Nothing narrower reaches partitions, stacked devices and other mount namespaces. */
    sync();
    SB_AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 || fsync(fd) != 0 ? -errno : 0;
}

/* The kernel caches nothing of a device that nobody has open. */
static int disconnect_or_write_out(struct sb_device *device)
{
    if (!is_connected(device) ||
        (device->method == SB_ATTACH_NETLINK && disconnect_if_unused(device, 0) == 0))
        return 0;
    return sb_run_isolated(write_out, device->node.path);
}

enum sb_status sb_device_detach(struct sb_device *device, struct sb_error *error)
{
    if (!device)
        return SB_OK;
    SB_AUTO_FREE struct sb_device *owned = device;
    const char *path = owned->node.path;
    int synced = disconnect_or_write_out(device);
    bool had_ended = has_hung_up(device);
    int rc = tear_down(device);

    if (had_ended && device->state == SB_KERNEL_DROPPED)
        return sb_fail(error, SB_IO,
                       "the connection of %s broke, and what had not been written is lost; the "
                       "kernel's log says why",
                       path);
    if (synced != 0)
        return sb_fail_errno(error, synced, "cannot sync %s", path);
    return rc == 0 ? SB_OK : sb_fail_errno(error, rc, "cannot disconnect %s", path);
}
