#include "volume/state.h"

#include <errno.h>

#include "base/log.h"

enum sb_status sb_need_writable(const struct sb_volume *volume, struct sb_error *error)
{
    if (volume->read_only)
        return sb_fail(error, SB_DENIED, "%s is open read-only", volume->store->name);
    if (volume->failure.status != SB_OK)
        return sb_fail(error, volume->failure.status, "%s has turned read-only: %s",
                       volume->store->name, volume->failure.message);
    return SB_OK;
}

bool sb_is_news(struct sb_volume *volume, uint64_t offset)
{
    for (unsigned i = 0; i < SB_RECENT_REPORTS; i++)
        if (volume->reported[i] == offset)
            return false;
    volume->reported[volume->reports++ % SB_RECENT_REPORTS] = offset;
    return true;
}

void sb_next_keycount(struct sb_volume *volume, uint8_t keycount[static SB_KEYCOUNT_BYTES])
{
    uint64_t first = sb_get_le64(volume->first_keycount);
    uint64_t low = first + atomic_fetch_add(&volume->sealings, 1);
    sb_put_le64(keycount, low);
    sb_put_le32(keycount + 8, sb_get_le32(volume->first_keycount + 8) + (low < first));
}

void sb_give_up(struct sb_volume *volume, const struct sb_error *why)
{
    SB_LOCKED(&volume->lock);
    if (volume->failure.status != SB_OK && !volume->failure_may_pass)
        return;
    volume->failure = *why;
    volume->failure_may_pass = false;
    pthread_cond_signal(&volume->commit.wake);
    SB_LOG_UNLOCKED(volume, SB_LOG_ERROR, "%s; %s is read-only until it is closed and opened again",
                    why->message, volume->store->name);
}

static int account(struct sb_volume *volume, _Atomic uint64_t *total, const struct sb_io *ios,
                   size_t count, int rc)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += ios[i].length;
    atomic_fetch_add_explicit(total, bytes, memory_order_relaxed);

    if (rc == -ENOTCONN) {
        struct sb_error why;
        sb_fail(&why, SB_IO, "the connection to the store was lost");
        sb_give_up(volume, &why);
    }
    /* Above this point, other codes have meanings of the volume's own. */
    if (rc == -EDQUOT || rc == -EFBIG)
        return -ENOSPC;
    return rc == 0 || rc == -ENOSPC || rc == -ENOTCONN ? rc : -EIO;
}

int sb_load(struct sb_volume *volume, const struct sb_io *ios, size_t count)
{
    int rc = count ? volume->store->ops->read(volume->store, ios, count) : 0;
    return account(volume, &volume->store_read_bytes, ios, count, rc);
}

int sb_save(struct sb_volume *volume, const struct sb_io *ios, size_t count)
{
    int rc = count ? volume->store->ops->write(volume->store, ios, count) : 0;
    return account(volume, &volume->store_written_bytes, ios, count, rc);
}

int sb_barrier(struct sb_volume *volume)
{
    int rc = volume->store->ops->barrier(volume->store);
    if (rc == 0)
        return 0;

    /* A second barrier would succeed without the writes that this one dropped. */
    struct sb_error why;
    sb_fail_errno(&why, rc, "the store failed to flush");
    why.status = SB_IO;
    sb_give_up(volume, &why);
    return -EIO;
}
