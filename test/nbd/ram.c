#include "nbd/ram.h"

#include <assert.h>
#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "base/util.h"

enum {
    BLOCK = 4096,
};

static int begin(struct ram *ram, uint64_t length, uint64_t offset, unsigned *count)
{
    assert(length > 0 && offset < ram->size && length <= ram->size - offset);
    pthread_mutex_lock(&ram->lock);
    ram->inside++;
    ram->most_inside = SB_MAX(ram->most_inside, ram->inside);
    while (ram->stalled || (ram->holds_writes && count == &ram->writes))
        pthread_cond_wait(&ram->changed, &ram->lock);
    unsigned delay_ms = ram->delay_ms;
    pthread_mutex_unlock(&ram->lock);
    if (delay_ms > 0)
        sb_sleep_ms(delay_ms);

    SB_LOCKED(&ram->lock);
    ram->inside--;
    if (count)
        ++*count;
    return ram->bad_offset >= offset && ram->bad_offset - offset < length ? ram->failure : 0;
}

static int ram_read(const struct sb_export *export, void *buffer, size_t length, uint64_t offset)
{
    struct ram *ram = export->context;
    int rc = begin(ram, length, offset, &ram->reads);
    SB_LOCKED(&ram->lock);
    memcpy(buffer, ram->bytes + offset, length); /* even on failure: it must not be sent */
    return rc;
}

static int ram_write(const struct sb_export *export, const void *buffer, size_t length,
                     uint64_t offset)
{
    struct ram *ram = export->context;
    int rc = begin(ram, length, offset, &ram->writes);
    if (rc != 0)
        return rc;
    SB_LOCKED(&ram->lock);
    ram->unaligned_writes += offset % BLOCK != 0;
    memcpy(ram->bytes + offset, buffer, length);
    for (uint64_t block = offset / BLOCK; block * BLOCK < offset + length; block++)
        ram->written[block] = true;
    return 0;
}

static int ram_try_write(const struct sb_export *export, const void *buffer, size_t length,
                         uint64_t offset)
{
    struct ram *ram = export->context;
    pthread_mutex_lock(&ram->lock);
    bool held = ram->holds_writes;
    pthread_mutex_unlock(&ram->lock);
    return held ? -EAGAIN : ram_write(export, buffer, length, offset);
}

static int ram_zero(const struct sb_export *export, uint64_t length, uint64_t offset)
{
    struct ram *ram = export->context;
    int rc = begin(ram, length, offset, NULL);
    if (rc != 0)
        return rc;
    SB_LOCKED(&ram->lock);
    memset(ram->bytes + offset, 0, length);
    for (uint64_t block = sb_div_up(offset, BLOCK); (block + 1) * BLOCK <= offset + length; block++)
        ram->written[block] = false;
    return 0;
}

/* One block at a time, so that the server has extents to merge. */
static int ram_extent(const struct sb_export *export, uint64_t length, uint64_t offset,
                      uint64_t *extent_length, bool *is_data)
{
    struct ram *ram = export->context;
    *extent_length = SB_MIN(length, BLOCK - offset % BLOCK);
    int rc = begin(ram, *extent_length, offset, NULL);
    SB_LOCKED(&ram->lock);
    *is_data = ram->written[offset / BLOCK];
    return rc;
}

static void finish_flushes(struct ram *ram, bool even_if_held)
{
    pthread_mutex_lock(&ram->lock);
    struct sb_flush *flush = even_if_held || !ram->holds_flushes ? ram->held : NULL;
    if (flush)
        ram->held = NULL;
    int result = ram->flush_result;
    pthread_mutex_unlock(&ram->lock);

    while (flush) {
        struct sb_flush *next = flush->next;
        flush->done(flush, result);
        flush = next;
    }
}

static void ram_flush(const struct sb_export *export, struct sb_flush *flush)
{
    struct ram *ram = export->context;
    pthread_mutex_lock(&ram->lock);
    flush->next = ram->held;
    ram->held = flush;
    ram->flushes++;
    pthread_mutex_unlock(&ram->lock);
    finish_flushes(ram, false);
}

void ram_commit(struct ram *ram)
{
    finish_flushes(ram, true);
}

struct sb_export ram_open(struct ram *ram, const char *name, uint64_t size)
{
    static const struct sb_export_ops ops = {ram_read, ram_write,  ram_try_write,
                                             ram_zero, ram_extent, ram_flush};
    *ram = (struct ram){
        .bytes = calloc(size, 1),
        .written = calloc(sb_div_up(size, BLOCK), sizeof(bool)),
        .size = size,
    };
    assert(ram->bytes && ram->written);
    pthread_mutex_init(&ram->lock, NULL);
    pthread_cond_init(&ram->changed, NULL);
    return (struct sb_export){.ops = &ops, .context = ram, .name = name, .size = size};
}

void ram_close(struct ram *ram)
{
    assert(ram->inside == 0 && !ram->held);
    pthread_cond_destroy(&ram->changed);
    pthread_mutex_destroy(&ram->lock);
    free(ram->written);
    free(ram->bytes);
}

unsigned ram_count(struct ram *ram, const unsigned *count)
{
    SB_LOCKED(&ram->lock);
    return *count;
}
