/*
 * From format 1 to format 2. All that format 2 needs goes to blocks that format 1 does not use, and
 * one write of header copy 0 then changes over. Its first open does the rest, as after any cut.
 */
#include <errno.h>
#include <inttypes.h>

#include "admin/admin.h"
#include "volume/commit/commit.h"
#include "volume/commit/new_tail.h"
#include "volume/core/keys.h"
#include "volume/core/store_io.h"
#include "volume/open/assemble.h"
#include "volume/tree/page.h"

static uint64_t bytes_with_tail(const struct sb_volume *volume)
{
    return sb_layout_store_bytes(&volume->layout, volume->record.nuggets) + SB_TAIL_BYTES;
}

/* Runs before the open has written anything. */
static enum sb_status check_room(struct sb_volume *volume, const struct sb_progress *progress,
                                 struct sb_error *error)
{
    const struct sb_store *store = volume->store;
    uint64_t needed = bytes_with_tail(volume);
    (void)progress;
    if (volume->layout.end || store->extendable || needed <= store->size)
        return SB_OK;
    return sb_fail(error, SB_USAGE,
                   "%s has %" PRIu64 " bytes, and format 2 needs %" PRIu64
                   "; enlarge it by %" PRIu64 " first",
                   store->name, store->size, needed, needed - store->size);
}

/* Copies an upper page, still sealed, to where format 2 has its copy 1. */
static int copy_page(void *context, const struct sb_visit *page)
{
    struct sb_volume *volume = context;
    struct sb_layout next = volume->layout;
    uint8_t sealed[SB_BLOCK_BYTES];
    uint8_t opened[SB_BLOCK_BYTES];
    if (!page->data)
        return page->errors[0];
    next.end = bytes_with_tail(volume);

    unsigned good = page->errors[0] != 0;
    struct sb_io io = {
        sealed, sizeof(sealed),
        sb_link_offset(&volume->layout, page->level, page->index, &page->link, good)};
    int rc = sb_load(volume, &io, 1);
    if (rc)
        return rc;
    if (sb_page_open(volume, sb_own_workspace(volume, SB_COMMITTER), page->level, page->index,
                     &page->link, memcpy(opened, sealed, sizeof(opened))) != 0)
        return -EIO; /* It was whole a moment ago. */
    io.offset = sb_link_offset(&next, page->level, page->index, &page->link, 1);
    return sb_save(volume, &io, 1);
}

static enum sb_status change_over(struct sb_volume *volume, const struct sb_upgrade *upgrade,
                                  struct sb_error *error)
{
    struct sb_store *store = volume->store;
    struct sb_header header = volume->secrets->keyring.header;
    header.format = 2;
    SB_TRY(sb_header_describe(&header, upgrade->label, upgrade->sector_size, error));

    /* Both records then have the one tree whose pages are copied. */
    sb_lock(volume);
    enum sb_status status = sb_overwrite_old_records(volume, error);
    sb_unlock(volume);
    SB_TRY(status);

    int rc = store->ops->extend(store, bytes_with_tail(volume), false);
    if (rc)
        return sb_fail_errno(error, rc, "cannot make %s %" PRIu64 " bytes long", store->name,
                             bytes_with_tail(volume));
    struct sb_walk walk = {&sb_commit_last(volume)->record, SB_WRITTEN, 1, copy_page, volume};
    rc = sb_page_walk(volume, sb_own_workspace(volume, SB_COMMITTER), &walk);
    rc = rc ? rc : sb_barrier(volume);
    if (rc == -EBADMSG)
        return sb_fail(error, SB_INTEGRITY, "%s is damaged; run sb-ctl repair before the upgrade",
                       store->name);
    if (rc)
        return sb_fail_errno(error, rc, "cannot copy the tree of %s", store->name);
    return sb_switch_tail(volume, header, error);
}

static enum sb_status describe(struct sb_volume *volume, const struct sb_upgrade *upgrade,
                               struct sb_error *error)
{
    const struct sb_header *current = &volume->secrets->keyring.header;
    struct sb_header header = *current;
    struct sb_header_block block;
    SB_TRY(sb_header_describe(&header, upgrade->label, upgrade->sector_size, error));
    if (header.sector_size == current->sector_size && strcmp(header.label, current->label) == 0)
        return SB_OK;
    header.sequence++;
    sb_header_encode(&block, &header, sb_master(volume));
    return sb_volume_set_header(volume, &block, error);
}

/* Closes the volume. An earlier failure is the one that counts. */
static enum sb_status close_after(enum sb_status status, struct sb_volume *volume,
                                  struct sb_error *error)
{
    if (status == SB_OK)
        return sb_volume_close(volume, error);
    sb_volume_close(volume, &(struct sb_error){0});
    return status;
}

enum sb_status sb_volume_upgrade(struct sb_store *store, const struct sb_keyring *keyring,
                                 const struct sb_open_options *options,
                                 const struct sb_upgrade *upgrade, struct sb_error *error)
{
    struct sb_volume *volume;
    struct sb_open_options alone = *options;
    alone.no_threads = true;
    alone.check = check_room;
    SB_TRY(sb_header_describe(&(struct sb_header){.format = 2}, upgrade->label,
                              upgrade->sector_size, error));
    SB_TRY(sb_volume_open(&volume, store, keyring, &alone, error));

    if (!volume->layout.end) {
        enum sb_status status = change_over(volume, upgrade, error);
        if (status != SB_OK)
            return close_after(status, volume, error);
        sb_commit_mark_closed(volume);
        sb_volume_free(volume);
        SB_TRY(sb_volume_open(&volume, store, keyring, &alone, error));
    }
    return close_after(describe(volume, upgrade, error), volume, error);
}
