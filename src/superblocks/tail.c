#include "superblocks/tail.h"

#include <errno.h>

#include "superblocks/medium.h"
#include "superblocks/records.h"

static int read_header(struct sb_header_block *block, struct sb_store *store, uint64_t offset)
{
    return store->size < offset + sizeof(*block)
               ? -ENOSPC
               : sb_store_read(store, block, sizeof(*block), offset);
}

static bool has_header(struct sb_header_block *block, struct sb_store *store, uint64_t offset)
{
    return read_header(block, store, offset) == 0 && sb_header_holds(block, NULL) &&
           (sb_header_end(block) == 0 || sb_is_possible_end(sb_header_end(block)));
}

static bool has_last_header(struct sb_header_block *block, struct sb_store *store)
{
    uint64_t last = sb_store_end(store);
    return sb_is_possible_end(last) && has_header(block, store, sb_header_offset(last, 1)) &&
           sb_header_end(block) == last;
}

static bool has_record(struct sb_store *store, uint64_t tail_end, unsigned copy, uint64_t *end)
{
    SB_AUTO(sb_record_wipe) struct sb_record record;
    for (unsigned place = 0; place < SB_RECORD_PLACES; place++) {
        if (store->size >= SB_FRONT_BYTES &&
            sb_record_read(&record, store, tail_end, place, copy, NULL) == 0) {
            *end = record.end;
            return true;
        }
    }
    return false;
}

/* The front knows best, since the store may have been enlarged after the tail was laid down. */
uint64_t sb_find_end(struct sb_store *store)
{
    struct sb_header_block front;
    struct sb_header_block back;
    if (has_header(&front, store, sb_header_offset(0, 0)))
        return sb_header_end(&front);

    uint64_t last = sb_store_end(store);
    bool at_last = has_last_header(&back, store);
    if (has_header(&front, store, SB_INTERIM_OFFSET) &&
        !(at_last && sb_headers_share_uuid(&front, &back) &&
          sb_header_sequence(&back) > sb_header_sequence(&front)))
        return sb_header_end(&front);
    if (at_last)
        return last;

    uint64_t end;
    if (has_record(store, 0, 0, &end))
        return end;
    return sb_is_possible_end(last) && has_record(store, last, 1, &end) && end == last ? end : 0;
}

static int write_zeros(struct sb_store *store, uint64_t offset, uint64_t length)
{
    static uint8_t zeros[64 * SB_KIB];
    int rc = 0;
    for (uint64_t done = 0; done < length && rc == 0; done += sizeof(zeros))
        rc = sb_store_write(store, zeros, (size_t)SB_MIN(length - done, sizeof(zeros)),
                            offset + done);
    return rc;
}

static int wipe(struct sb_store *store, uint64_t offset, uint64_t length)
{
    int rc = write_zeros(store, offset, length);
    return rc ? rc : store->ops->barrier(store);
}

int sb_tail_clear(struct sb_store *store, uint64_t end)
{
    return write_zeros(store, end - SB_TAIL_COPIES_BYTES, SB_TAIL_COPIES_BYTES);
}

/* Zeros are left alone, so that a block which takes no writes matters only if it holds something.
 */
static int wipe_unless_blank(struct sb_store *store, uint64_t offset, size_t length)
{
    uint8_t bytes[SB_RECORD_MAX_BYTES];
    unsigned readings = 0;
    bool read;
    do
        read = sb_store_read(store, bytes, length, offset) == 0;
    while (!read && sb_read_again(store, &readings));
    bool blank = read && sb_is_zero(bytes, length);
    sb_wipe(bytes, length);
    int rc = blank ? 0 : wipe(store, offset, length);
    if (read || rc == 0)
        return rc;
    /* A block that can be neither read nor written keeps no secret, unless the whole store is away.
     */
    return sb_store_read(store, bytes, SB_BLOCK_BYTES, SB_MARK_OFFSET) == 0 ? 0 : rc;
}

static int wipe_records(struct sb_store *store, uint64_t end)
{
    int rc = 0;
    for (unsigned place = 0; place < SB_RECORD_PLACES && rc == 0; place++)
        rc = wipe_unless_blank(store, sb_record_offset(end, place, 1), SB_RECORD_MAX_BYTES);
    return rc;
}

int sb_tail_abandon(struct sb_store *store, uint64_t end)
{
    if (sb_tail_clear(store, end) == 0)
        return 0;
    for (uint64_t offset = end - SB_TAIL_COPIES_BYTES; offset < end; offset += SB_BLOCK_BYTES)
        write_zeros(store, offset, SB_BLOCK_BYTES);
    int rc = wipe_records(store, end);
    return rc ? rc : wipe_unless_blank(store, sb_header_offset(end, 1), SB_HEADER_BYTES);
}

int sb_wipe_interim_records(struct sb_store *store)
{
    return wipe_records(store, 0);
}

int sb_wipe_other_headers(struct sb_store *store, const struct sb_header_block *current)
{
    uint64_t end = sb_header_end(current);
    uint64_t last = sb_store_end(store);
    struct sb_header_block back;
    int rc = 0;
    if (end != last && has_last_header(&back, store) &&
        (sb_headers_share_uuid(&back, current) || !sb_header_recognise(current)))
        rc = wipe(store, sb_header_offset(last, 1), sizeof(back));
    if (rc || end == 0 || end > last)
        return rc;
    rc = sb_wipe_interim_records(store);
    return rc ? rc : wipe_unless_blank(store, SB_INTERIM_OFFSET, sizeof(back));
}
