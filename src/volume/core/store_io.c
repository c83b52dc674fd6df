#include "volume/core/store_io.h"

#include <errno.h>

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

static struct sb_volume *watcher(struct sb_store *store)
{
    return SB_CONTAINER_OF(store, struct sb_volume, watched);
}

static int watched_read(struct sb_store *store, const struct sb_io *ios, size_t count)
{
    return sb_load(watcher(store), ios, count);
}

static int watched_write(struct sb_store *store, const struct sb_io *ios, size_t count)
{
    return sb_save(watcher(store), ios, count);
}

static int watched_barrier(struct sb_store *store)
{
    return sb_barrier(watcher(store));
}

static int watched_drop_cache(struct sb_store *store)
{
    return watcher(store)->store->ops->drop_cache(watcher(store)->store);
}

void sb_watch_store(struct sb_volume *volume)
{
    static const struct sb_store_ops ops = {.read = watched_read,
                                            .write = watched_write,
                                            .barrier = watched_barrier,
                                            .drop_cache = watched_drop_cache};
    volume->watched = *volume->store;
    volume->watched.ops = &ops;
}
