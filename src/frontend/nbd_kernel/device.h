/*
 * Attaching an export to the kernel's /dev/nbdN. Calls on one device must not overlap.
 *
 * Every call needs CAP_SYS_ADMIN, and the right to open the device node (CAP_DAC_OVERRIDE, unless
 * the process owns it). sb_device_attach() starts a thread and a process (see monitor.h). After it,
 * these system calls are used, besides those of the server and of the C library's allocator and
 * threads:
 *
 *     openat close close_range read pread64 fsync sync ioctl(NBD_DISCONNECT) wait4 shutdown poll
 *     ppoll socket(AF_NETLINK) bind getsockname setsockopt sendmsg recvmsg getpid clock_nanosleep
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "frontend/nbd/server.h"

struct sb_device;

enum {
    SB_DEFAULT_SECTOR = 4096,
};

enum sb_attach_method {
    SB_ATTACH_ANY, /* netlink, or ioctls where that cannot be had */
    SB_ATTACH_NETLINK,
    SB_ATTACH_IOCTL,
};

/*
 * Checks, before anyone is asked for a passphrase, that `path` could be attached. SB_USAGE: it is
 * not an NBD device. SB_IO: the driver is not loaded. SB_DENIED: no privilege. SB_BUSY: it is
 * connected, or still mounted or open after a crash. Each message names the fix.
 */
enum sb_status sb_device_check(const char *path, struct sb_error *error);

/*
 * Repeats the check and attaches. The device is usable on return. Call it in the process that
 * will serve, after any fork. `sector_size` is 512 or 4096.
 */
enum sb_status sb_device_attach(struct sb_device **device, const char *path,
                                struct sb_server *server, unsigned export, unsigned sector_size,
                                enum sb_attach_method method, struct sb_error *error);

/* SB_BUSY if it or a partition is mounted, or held as by swap or the device mapper. */
enum sb_status sb_device_check_unused(struct sb_device *device, struct sb_error *error);

/*
 * Has the kernel disconnect it, unless anything at all has it or a partition open. That is SB_BUSY,
 * after two seconds in which udev may finish a look. The device must still be detached. One that
 * was attached by ioctls is left connected, with SB_OK: the kernel cannot tell (but see openers.h).
 */
enum sb_status sb_device_disconnect_unused(struct sb_device *device, struct sb_error *error);

/*
 * A descriptor, owned by the device, that polls as POLLHUP once the kernel has let go, as after
 * `nbd-client -d`. Ask for no events, and never read it. The device must still be detached.
 */
int sb_device_hangup_fd(const struct sb_device *device);

/*
 * Syncs, disconnects even if mounted, waits until the kernel has let go, and frees the device even
 * if it fails. The server must still be running. NULL is allowed. It is SB_IO if the connection
 * had already ended in an error; an orderly disconnect, as by `nbd-client -d`, is none.
 */
enum sb_status sb_device_detach(struct sb_device *device, struct sb_error *error);
