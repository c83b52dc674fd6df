#include "cmd/daemon/harden.h"

#include <errno.h>
#include <linux/capability.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"

#define BIT(capability) (UINT32_C(1) << (capability))

/* Every capability that is ever kept is among the first 32. */
static uint32_t permitted(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    return syscall(SYS_capget, &header, sets) == 0 ? sets[0].permitted : 0;
}

static enum sb_status keep(uint32_t kept, uint32_t effective, struct sb_error *error)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {
        {.effective = effective, .permitted = kept},
    };
    if (syscall(SYS_capset, &header, sets) != 0)
        return sb_fail_errno(error, errno, "cannot drop capabilities");
    return SB_OK;
}

enum sb_status harden_early(bool attaching, struct sb_error *error)
{
    if (attaching && prctl(PR_SET_IO_FLUSHER, 1L, 0L, 0L, 0L) != 0)
        sb_log(SB_LOG_WARNING,
               "cannot become an I/O flusher (%s): writes may stall when memory is short; it takes "
               "Linux 5.6 and CAP_SYS_RESOURCE",
               strerror(errno));

    uint32_t wanted = BIT(CAP_DAC_OVERRIDE);
    if (attaching)
        wanted |= BIT(CAP_SYS_ADMIN) | BIT(CAP_IPC_LOCK);
    /* This fails without CAP_SETPCAP, and past the last capability. */
    for (unsigned long capability = 0; capability < 64; capability++)
        if (capability >= 32 || !(wanted & BIT(capability)))
            prctl(PR_CAPBSET_DROP, capability, 0L, 0L, 0L);

    uint32_t kept = permitted() & wanted;
    return keep(kept, kept, error);
}

enum sb_status harden_file_access(bool (*can_work)(void *context), void *context,
                                  struct sb_error *error)
{
    uint32_t with = permitted();
    uint32_t without = with & ~BIT(CAP_DAC_OVERRIDE);
    if (with == without)
        return SB_OK;
    SB_TRY(keep(with, without, error));
    uint32_t kept = can_work(context) ? without : with;
    return keep(kept, kept, error);
}

void harden_lock_memory(void)
{
    /* Under a limit, locking future memory would make allocations fail instead. */
    int rc = EPERM;
    if (permitted() & BIT(CAP_IPC_LOCK))
        rc = mlockall(MCL_CURRENT | MCL_FUTURE) == 0 ? 0 : errno;
    if (rc != 0)
        sb_log(SB_LOG_WARNING,
               "cannot lock memory (%s): writes may stall when memory is short; it takes "
               "CAP_IPC_LOCK",
               strerror(rc));
}
