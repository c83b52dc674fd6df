#include "volume/core/remap.h"

#include <errno.h>

enum {
    BATCH = 64,
    RESERVE_TRIES = 3, /* a reserve block can be bad too, but so can the whole store */
};

static uint64_t reserve_offset(unsigned index)
{
    return SB_RESERVE_OFFSET + (uint64_t)index * SB_BLOCK_BYTES;
}

void sb_remaps_assume(struct sb_remaps *remaps, const struct sb_record *record)
{
    memcpy(remaps->offsets, record->remapped, sizeof(remaps->offsets));
    remaps->count = record->remaps;
}

bool sb_remaps_note(const struct sb_remaps *remaps, struct sb_record *record)
{
    unsigned before = record->remaps;
    record->remaps = remaps->count;
    memcpy(record->remapped, remaps->offsets, record->remaps * sizeof(*remaps->offsets));
    return record->remaps != before;
}

/* The start of a transfer, as far as it lies in one piece on the store. The last entry counts. */
static struct sb_io first_piece(const struct sb_remaps *remaps, struct sb_io io)
{
    for (unsigned i = remaps->count; i-- > 0;) {
        uint64_t ahead = remaps->offsets[i] - io.offset;
        if (ahead == 0)
            return (struct sb_io){io.buffer, SB_MIN(io.length, SB_BLOCK_BYTES), reserve_offset(i)};
        if (ahead < io.length)
            io.length = (size_t)ahead;
    }
    return io;
}

int sb_remaps_apply(const struct sb_remaps *remaps, struct sb_store *store, sb_transfer *transfer,
                    const struct sb_io *ios, size_t count)
{
    if (remaps->count == 0)
        return count ? transfer(store, ios, count) : 0;

    struct sb_io pieces[BATCH];
    size_t listed = 0;
    for (size_t i = 0; i < count; i++) {
        for (struct sb_io rest = ios[i]; rest.length > 0;) {
            if (listed == BATCH) {
                int rc = transfer(store, pieces, listed);
                if (rc)
                    return rc;
                listed = 0;
            }
            pieces[listed] = first_piece(remaps, rest);
            size_t length = pieces[listed++].length;
            rest = (struct sb_io){rest.buffer ? (uint8_t *)rest.buffer + length : NULL,
                                  rest.length - length, rest.offset + length};
        }
    }
    return listed ? transfer(store, pieces, listed) : 0;
}

bool sb_may_be_bad_block(int error)
{
    return error && error != -ENOSPC && error != -EDQUOT && error != -EFBIG && error != -ENOTCONN;
}

int sb_remaps_add(struct sb_remaps *remaps, struct sb_store *store, const struct sb_io *block)
{
    SB_LOCKED(&remaps->adding);
    unsigned first = remaps->count;
    unsigned end = SB_MIN(first + RESERVE_TRIES, SB_RESERVE_BLOCKS);
    int rc = -EIO;
    for (unsigned index = first; index < end && sb_may_be_bad_block(rc); index++) {
        rc = sb_store_write(store, block->buffer, SB_BLOCK_BYTES, reserve_offset(index));
        /* One that is passed over stands in for itself. */
        remaps->offsets[index] = rc ? reserve_offset(index) : block->offset;
        if (rc)
            continue;

        /* The store takes writes. Only if the block still fails is the fault its own. */
        rc = sb_remaps_apply(remaps, store, store->ops->write, block, 1);
        if (!sb_may_be_bad_block(rc))
            return rc;
        remaps->count = index + 1;
        return 1;
    }
    return rc;
}
