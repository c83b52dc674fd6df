#include "superblocks/log.h"

#include <errno.h>

#include "superblocks/medium.h"

/* 0, -EBADMSG if the block is no delta at all, or -EIO. */
static int read_copy(struct sb_delta *delta, struct sb_store *store, uint64_t offset,
                     const uint8_t *master)
{
    uint8_t block[SB_BLOCK_BYTES];
    unsigned readings = 0;
    int rc;
    do
        rc = sb_store_read(store, block, sizeof(block), offset) != 0 ? -EIO
             : sb_delta_decode(delta, block, master)                 ? 0
                                                                     : -EBADMSG;
    while (rc == -EBADMSG && sb_read_again(store, &readings));
    return rc;
}

/*
 * A finished delta is in both copies, so one that holds anything else says that there is none,
 * even if the other cannot be read.
 */
int sb_log_read(struct sb_delta *delta, struct sb_store *store, uint64_t end,
                const struct sb_record *record, unsigned index, const uint8_t *master)
{
    const uint8_t *previous = index ? record->delta_hashes[index - 1] : record->hash;
    unsigned unread = 0;
    for (unsigned copy = 0; copy < SB_RECORD_COPIES; copy++) {
        int rc = read_copy(delta, store, sb_log_offset(end, index, copy), master);
        if (rc == 0 && delta->version == record->version + index + 1 &&
            memcmp(delta->previous, previous, SB_HASH_BYTES) == 0)
            return 0;
        unread += rc == -EIO;
    }
    return unread == SB_RECORD_COPIES ? -EIO : -ENOENT;
}

int sb_log_follow(struct sb_record *record, struct sb_store *store, uint64_t end,
                  const uint8_t *master)
{
    struct sb_delta delta;
    int rc = 0;
    while (record->deltas < SB_LOG_BLOCKS &&
           (rc = sb_log_read(&delta, store, end, record, record->deltas, master)) == 0)
        memcpy(record->delta_hashes[record->deltas++], delta.hash, SB_HASH_BYTES);
    return rc == -ENOENT ? 0 : rc;
}
