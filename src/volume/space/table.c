#include "volume/space/table.h"

#include <errno.h>

#include "volume/core/store_io.h"
#include "volume/space/spares.h"
#include "volume/tree/page.h"

/* A page has 8 bytes for each place: 0, or its flake's number plus 1. */
_Static_assert(SB_TABLE_PAGE_SPARES *SB_NUGGET_FLAKES * 8 == SB_BLOCK_BYTES, "a page is full");

static unsigned page_count(const struct sb_volume *volume)
{
    return (unsigned)sb_div_up(volume->spares->count, SB_TABLE_PAGE_SPARES);
}

static uint8_t *page_at(const struct sb_table *table, unsigned index)
{
    return table->pages + (size_t)index * SB_BLOCK_BYTES;
}

int sb_table_init(struct sb_table *table, const struct sb_volume *volume)
{
    table->rewrite = true;
    if (volume->layout.end)
        table->pages = aligned_alloc(SB_BLOCK_BYTES, (size_t)SB_TABLE_PAGES * SB_BLOCK_BYTES);
    return table->pages || !volume->layout.end ? 0 : -ENOMEM;
}

/* Says whether every page was had, and in `whole` whether all were in their first copies. */
static bool read_pages(struct sb_table *table, struct sb_volume *volume, bool *whole)
{
    struct sb_workspace *work = sb_own_workspace(volume, SB_COMMITTER);
    const struct sb_link *links = volume->record.table;
    size_t count = 0;
    for (unsigned i = 0; i < page_count(volume); i++)
        if (links[i].flags & SB_WRITTEN)
            sb_io_append(table->ios, &count, page_at(table, i),
                         sb_link_offset(&volume->layout, SB_TABLE_LEVEL, i, &links[i], 0));
    bool read = *whole = sb_load(volume, table->ios, count) == 0;

    for (unsigned i = 0; i < page_count(volume); i++) {
        uint8_t *page = page_at(table, i);
        if (!(links[i].flags & SB_WRITTEN)) {
            memset(page, 0, SB_BLOCK_BYTES);
        } else if (!read || sb_page_open(volume, work, SB_TABLE_LEVEL, i, &links[i], page) != 0) {
            *whole = false;
            if (sb_page_read(volume, work, SB_TABLE_LEVEL, i, &links[i], 1, page) != 0 &&
                sb_page_read(volume, work, SB_TABLE_LEVEL, i, &links[i], 0, page) != 0)
                return false;
        }
    }
    return true;
}

void sb_table_load(struct sb_table *table, struct sb_volume *volume, bool was_finished)
{
    bool whole;
    if (!table->pages || volume->record.table_pages != page_count(volume) ||
        !read_pages(table, volume, &whole))
        return;

    for (unsigned place = 0; place < volume->spares->count * SB_NUGGET_FLAKES; place++) {
        uint64_t flake = sb_get_le64(table->pages + (size_t)place * 8) - 1;
        if (flake < volume->record.nuggets * SB_NUGGET_FLAKES)
            sb_spares_found(volume->spares, place, flake);
    }
    for (unsigned spare = 0; spare < volume->spares->count; spare++)
        sb_spares_take_change(volume->spares, spare);
    sb_spares_set_known(volume->spares, true);
    /* A cut may have left a page in one copy only. */
    table->rewrite = !whole || !was_finished;
}

void sb_table_take(struct sb_table *table, struct sb_volume *volume, struct sb_record *record)
{
    struct sb_spares *spares = volume->spares;
    record->table_pages = table->pages && spares->known ? page_count(volume) : 0;
    for (unsigned i = 0; i < record->table_pages; i++) {
        unsigned first = i * SB_TABLE_PAGE_SPARES;
        unsigned end = SB_MIN(first + SB_TABLE_PAGE_SPARES, spares->count);
        table->changed[i] = table->rewrite;
        for (unsigned spare = first; spare < end; spare++)
            table->changed[i] |= sb_spares_take_change(spares, spare);
        if (!table->changed[i])
            continue;

        uint8_t *at = memset(page_at(table, i), 0, SB_BLOCK_BYTES);
        for (unsigned spare = first; spare < end; spare++)
            for (unsigned index = 0; index < SB_NUGGET_FLAKES; index++, at += 8)
                if (sb_bit(&spares->spare[spare].parked, index))
                    sb_put_le64(at, spares->holders[spare][index] + 1);
    }
    table->rewrite = record->table_pages == 0;
}

int sb_table_seal(struct sb_table *table, struct sb_volume *volume, struct sb_record *record)
{
    table->io_count = 0;
    for (unsigned i = 0; i < record->table_pages; i++) {
        struct sb_link *link = &record->table[i];
        uint8_t *page = page_at(table, i);
        if (!table->changed[i])
            continue;
        if (sb_is_zero(page, SB_BLOCK_BYTES)) {
            *link = (struct sb_link){.flags = link->flags & SB_TWIN};
            continue;
        }
        int rc = sb_page_seal(volume, sb_own_workspace(volume, SB_COMMITTER), SB_TABLE_LEVEL, i,
                              page, link);
        if (rc)
            return rc;
        link->flags &= (uint8_t) ~(SB_JOURNAL | SB_PARKED_BELOW);
        for (unsigned copy = 0; copy < sb_page_copies(SB_TABLE_LEVEL); copy++)
            sb_io_append(table->ios, &table->io_count, page,
                         sb_link_offset(&volume->layout, SB_TABLE_LEVEL, i, link, copy));
    }
    return 0;
}
