/* The store, with its traffic counted. A lost store and a failed barrier give the volume up. */
#pragma once

#include "volume/core/state.h"

/* Sets up volume->watched. Nothing here is called under the lock. */
void sb_watch_store(struct sb_volume *volume);

int sb_load(struct sb_volume *volume, const struct sb_io *ios, size_t count);
int sb_save(struct sb_volume *volume, const struct sb_io *ios, size_t count);
int sb_discard(struct sb_volume *volume, const struct sb_io *ranges, size_t count);
int sb_barrier(struct sb_volume *volume);

/*
 * A save of flakes or pages, to places that nothing refers to. In format 2 it remaps a block that
 * stays unwritable, which only a checkpoint can record. An error that passes is still returned.
 */
int sb_save_or_remap(struct sb_volume *volume, const struct sb_io *ios, size_t count);

/* The same, but it succeeds if every block could be written in the end. */
int sb_save_insistently(struct sb_volume *volume, const struct sb_io *ios, size_t count);

/* Appends a block to a list of transfers, as part of the last one where it continues that. */
static inline void sb_io_append(struct sb_io *ios, size_t *count, uint8_t *block, uint64_t offset)
{
    struct sb_io *last = *count ? &ios[*count - 1] : NULL;
    if (last && last->offset + last->length == offset &&
        (uint8_t *)last->buffer + last->length == block)
        last->length += SB_BLOCK_BYTES;
    else
        ios[(*count)++] = (struct sb_io){block, SB_BLOCK_BYTES, offset};
}
