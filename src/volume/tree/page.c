#include "volume/tree/page.h"

#include <errno.h>

#include "superblocks/medium.h"
#include "volume/core/keys.h"
#include "volume/core/store_io.h"

static void derive_key(uint8_t key[static SB_KEY_BYTES], const struct sb_volume *volume,
                       struct sb_workspace *work, unsigned level, uint64_t index,
                       const struct sb_link *link)
{
    uint8_t fields[12 + SB_KEYCOUNT_BYTES];
    sb_put_le32(fields, level);
    sb_put_le64(fields + 4, index);
    memcpy(fields + 12, link->keycount, SB_KEYCOUNT_BYTES);
    sb_engine_derive(work->engine, key, volume->secrets->tree_keys[sb_generation_of(link->flags)],
                     "page", fields, sizeof(fields));
}

static bool has_parked(const struct sb_layout *layout, unsigned level, const uint8_t *data)
{
    size_t stride = level == 0 ? layout->entry_bytes : SB_LINK_BYTES;
    for (size_t at = 0; at < SB_BLOCK_BYTES; at += stride)
        if (level == 0 ? sb_state_of(data + at) == SB_PARKED
                       : data[at + SB_AT_FLAGS] & SB_PARKED_BELOW)
            return true;
    return false;
}

int sb_page_seal(struct sb_volume *volume, struct sb_workspace *work, unsigned level,
                 uint64_t index, uint8_t data[static SB_BLOCK_BYTES], struct sb_link *link)
{
    link->flags = (uint8_t)(SB_WRITTEN | SB_JOURNAL | (~link->flags & SB_TWIN) |
                            sb_generation(volume) * SB_GENERATION |
                            (has_parked(&volume->layout, level, data) ? SB_PARKED_BELOW : 0));
    sb_next_keycount(volume, link->keycount);

    uint8_t key[SB_KEY_BYTES];
    derive_key(key, volume, work, level, index, link);
    struct sb_run run = {.key = key, .count = 1, .in = data, .out = data, .tags = &link->tag};
    int rc = sb_cipher_seal(work->engine, sb_cipher_by_id(SB_CHACHA20), &run);
    sb_wipe(key, sizeof(key));
    return rc;
}

int sb_page_open(struct sb_volume *volume, struct sb_workspace *work, unsigned level,
                 uint64_t index, const struct sb_link *link, uint8_t data[static SB_BLOCK_BYTES])
{
    uint8_t key[SB_KEY_BYTES];
    uint8_t tag[SB_TAG_BYTES];
    bool bad;
    memcpy(tag, link->tag, sizeof(tag));
    derive_key(key, volume, work, level, index, link);
    struct sb_run run = {.key = key, .count = 1, .in = data, .out = data, .tags = &tag};
    int rc = sb_cipher_open(work->engine, sb_cipher_by_id(SB_CHACHA20), &run, &bad);
    sb_wipe(key, sizeof(key));
    return rc == 0 && level == 0 && !sb_entries_are_sound(&volume->layout, data, SB_BLOCK_BYTES)
               ? -EBADMSG
               : rc;
}

int sb_page_read(struct sb_volume *volume, struct sb_workspace *work, unsigned level,
                 uint64_t index, const struct sb_link *link, unsigned copy,
                 uint8_t data[static SB_BLOCK_BYTES])
{
    unsigned readings = 0;
    int rc;
    do {
        rc = sb_load(volume,
                     &(struct sb_io){data, SB_BLOCK_BYTES,
                                     sb_link_offset(&volume->layout, level, index, link, copy)},
                     1);
        rc = rc ? rc : sb_page_open(volume, work, level, index, link, data);
    } while (rc == -EBADMSG && sb_read_again(volume->store, &readings));
    return rc;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most SB_LEVELS deep */
static int walk_below(struct sb_volume *volume, struct sb_workspace *work,
                      const struct sb_walk *walk, unsigned level, uint64_t first,
                      const uint8_t *links)
{
    uint64_t pages = sb_level_pages(&volume->layout, walk->record->nuggets, level);
    int rc = 0;
    for (uint64_t index = first; index < SB_MIN(first + SB_FANOUT, pages) && rc == 0; index++) {
        struct sb_visit page = {level, index, sb_link_decode(links + sb_link_at(index)), {0}, NULL};
        if (!(page.link.flags & walk->flags) || page.link.flags & SB_LOST_BELOW)
            continue;

        uint8_t data[SB_BLOCK_BYTES];
        for (unsigned copy = 0; copy < sb_page_copies(level); copy++) {
            page.errors[copy] = sb_page_read(volume, work, level, index, &page.link, copy,
                                             page.data ? work->block : data);
            if (page.errors[copy] == 0)
                page.data = data;
        }
        rc = walk->visit(walk->context, &page);
        if (rc == 0 && page.data && level > walk->lowest_level)
            rc = walk_below(volume, work, walk, level - 1, index * SB_FANOUT, data);
    }
    return rc;
}

int sb_page_walk(struct sb_volume *volume, struct sb_workspace *work, const struct sb_walk *walk)
{
    unsigned top = sb_top_level(&volume->layout, walk->record->nuggets);
    return top < walk->lowest_level ? 0
                                    : walk_below(volume, work, walk, top, 0, walk->record->roots);
}
