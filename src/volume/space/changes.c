#include "volume/space/changes.h"

#include <errno.h>

enum {
    MAX_RUNS = SB_DELTA_ROOM / SB_RUN_HEAD_BYTES
};

struct sb_changes {
    size_t count;
    struct changed {
        const struct sb_page *leaf;
        uint64_t first;
        unsigned count;
    } runs[MAX_RUNS];
};

int sb_changes_new(struct sb_volume *volume)
{
    volume->changes = calloc(1, sizeof(*volume->changes));
    return volume->changes ? 0 : -ENOMEM;
}

void sb_changes_note(struct sb_volume *volume, const struct sb_page *leaf, uint64_t flake)
{
    struct sb_changes *changes = volume->changes;
    struct changed *last = changes->count ? &changes->runs[changes->count - 1] : NULL;
    if (last && last->leaf == leaf && flake - last->first <= last->count)
        last->count += flake - last->first == last->count;
    else if (changes->count < MAX_RUNS)
        changes->runs[changes->count++] = (struct changed){leaf, flake, 1};
    else
        volume->needs_checkpoint = true;
}

bool sb_changes_describe(const struct sb_volume *volume, struct sb_delta *delta)
{
    const struct sb_layout *layout = &volume->layout;
    const struct sb_changes *changes = volume->changes;
    if (!layout->end || volume->needs_checkpoint ||
        sb_tree_load(volume).dirty > SB_MAX_LOGGED_PAGES)
        return false;
    delta->length = 0;
    for (const struct changed *at = changes->runs; at < changes->runs + changes->count; at++) {
        const uint8_t *entries = at->leaf->data + sb_entry_at(layout, at->first);
        bool clean = sb_is_zero(entries, (size_t)at->count * layout->entry_bytes);
        if (!sb_delta_add(delta, layout,
                          &(struct sb_delta_run){at->first, at->count, clean ? NULL : entries}))
            return false;
    }
    return true;
}

void sb_changes_clear(struct sb_volume *volume)
{
    volume->changes->count = 0;
}
