#include "frontend/ublk/number.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/util.h"

enum {
    POLL_MS = 10,
    PATIENCE = 200, /* polls, for the kernel to clear up after a ring */
};

static const uint64_t own_label = 0x5374726f6e674278; /* "StrongBx" */

/* Between the steps of either job, a device that is being made looks like one that was left. */
static int exclude_other_daemons(void)
{
    int fd = open(SB_UBLK_CONTROL, O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        TEMP_FAILURE_RETRY(flock(fd, LOCK_EX));
    return fd;
}

/* The kernel lets one process at a time have it open. */
static int open_channel(unsigned index)
{
    char path[32];
    snprintf(path, sizeof(path), "/dev/ublkc%u", index);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

int sb_ublk_take_number(struct sb_ublk_control *control, unsigned index, unsigned *queues)
{
    SB_AUTO_CLOSE int lock = exclude_other_daemons();
    int rc = lock < 0 ? -errno : sb_ublk_add(control, index, own_label, queues);
    if (rc != 0)
        return rc;
    int fd = open_channel(index);
    if (fd < 0)
        sb_ublk_delete(control, index);
    return fd;
}

static int try_to_free(struct sb_ublk_control *control, unsigned index)
{
    uint64_t label = 0;
    SB_AUTO_CLOSE int lock = exclude_other_daemons();
    int rc = lock < 0 ? -errno : sb_ublk_get_label(control, index, &label);
    if (rc != 0)
        return rc == -ENODEV ? 0 : rc;
    if (label != own_label)
        return -EBUSY;

    int fd = open_channel(index);
    if (fd < 0)
        return fd == -ENOENT || fd == -ENXIO ? -ETXTBSY : fd;
    close(fd);
    rc = sb_ublk_delete(control, index);
    return rc == 0 || rc == -ENODEV ? -ETXTBSY : rc;
}

int sb_ublk_free_number(struct sb_ublk_control *control, unsigned index)
{
    int rc = try_to_free(control, index);
    for (unsigned i = 0; i < PATIENCE && (rc == -EBUSY || rc == -ETXTBSY); i++) {
        sb_sleep_ms(POLL_MS);
        rc = try_to_free(control, index);
    }
    return rc;
}
