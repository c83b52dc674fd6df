#include "superblocks/tail.h"

#include "format/header.h"
#include "superblocks/records.h"

static bool has_header(struct sb_store *store, uint64_t offset, uint64_t *end)
{
    struct sb_header_block block;
    if (store->size < offset + sizeof(block) ||
        sb_store_read(store, &block, sizeof(block), offset) != 0 || !sb_header_holds(&block, NULL))
        return false;
    *end = sb_header_end(&block);
    return *end == 0 || sb_is_possible_end(*end);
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
    uint64_t end;
    uint64_t last = store->size / SB_BLOCK_BYTES * SB_BLOCK_BYTES;
    bool roomy = sb_is_possible_end(last);
    if (has_header(store, sb_header_offset(0, 0), &end) ||
        has_header(store, sb_header_offset(0, 1), &end))
        return end;
    if (roomy && has_header(store, sb_header_offset(last, 1), &end) && end == last)
        return end;
    if (has_record(store, 0, 0, &end))
        return end;
    return roomy && has_record(store, last, 1, &end) && end == last ? end : 0;
}
