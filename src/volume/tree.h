/*
 * The Merkle tree behind a bounded cache. Everything here is called under the lock.
 *
 * A cached page pins its parent, and a changed page stays pinned until its commit has finished.
 * So a page that must be read from the store is always the one that its parent's record names.
 */
#pragma once

#include <pthread.h>

#include "volume/bits.h"
#include "volume/entry.h"

struct sb_volume;
struct sb_work;

struct sb_page {
    uint8_t *data;
    struct sb_page *parent;
    uint64_t index;
    unsigned level;
    unsigned pins;
    bool loading, dirty;
    int error;
    struct sb_held held; /* of a leaf: home places, by index in the nugget */
    uint8_t *snapshot;   /* its copy in the commit in flight */
    struct sb_page *chain, *older, *newer;
};

struct sb_tree {
    unsigned top;        /* the highest level on the store */
    struct sb_page root; /* the commit record's page records, as if they were a page above that */

    struct sb_page *frames;
    uint8_t *memory;
    size_t frame_count, frames_touched;
    size_t cached, cache_limit; /* frames beyond the limit are used only while all are pinned */
    struct sb_page *free_frames;
    struct sb_page **buckets;
    size_t bucket_mask;
    struct sb_page unpinned; /* the head of a ring: its `newer` is the least recently used */
    pthread_cond_t loaded;

    struct sb_page **dirty;
    size_t dirty_count;
    size_t dirty_limit;    /* no change starts at or above this */
    size_t dirty_capacity; /* the limit, plus what the changes under way can add */
};

int sb_tree_init(struct sb_volume *volume, size_t cache_bytes);
void sb_tree_destroy(struct sb_volume *volume);

/* Pins a page; may wait. One that was never written is all zeros. */
int sb_tree_get(struct sb_volume *volume, struct sb_work *work, unsigned level, uint64_t index,
                struct sb_page **page);
void sb_tree_put(struct sb_volume *volume, struct sb_page *page);

/* Adds a pinned page, and those above it, to the open transaction. */
void sb_tree_dirty(struct sb_volume *volume, struct sb_page *page);

/* The page's record in its parent. */
static inline uint8_t *sb_page_link(const struct sb_page *page)
{
    return page->parent->data + sb_link_at(page->index);
}

/*
 * Advances `*leaf` to the next leaf that has one of `flags` in every record on its path, or to
 * `end`; may wait. After an error it is a leaf below the page that could not be read.
 */
int sb_tree_seek(struct sb_volume *volume, struct sb_work *work, uint8_t flags, uint64_t *leaf,
                 uint64_t end);

/* Drops every page that is not pinned. */
void sb_tree_forget(struct sb_volume *volume);

/* Moves the root's records into a new top page. No commit may be in flight. */
void sb_tree_deepen(struct sb_volume *volume);
