/* The simulated store: a cache, a medium, and the blocks on their way from one to the other. */
#include <assert.h>
#include <errno.h>
#include <string.h>

#include "support/random.h"
#include "support/sim_private.h"

enum {
    BLOCK = SIM_BLOCK_BYTES,
    SECTORS = SIM_BLOCK_BYTES / SIM_SECTOR_BYTES,
    ALL_SECTORS = (1 << SECTORS) - 1,
};

static struct sim *sim_of(struct sb_store *store)
{
    return SB_CONTAINER_OF(store, struct sim, store);
}

void sim_disk_copy(struct sim_disk *disk, const struct sim_disk *from)
{
    *disk = *from;
    disk->cache = image_share(&from->cache);
    disk->medium = image_share(&from->medium);
    disk->pending_room = from->pending_count;
    disk->pending = must_resize(NULL, disk->pending_room, sizeof(*disk->pending));
    for (size_t i = 0; i < from->pending_count; i++) {
        disk->pending[i] = from->pending[i];
        block_share(disk->pending[i].block);
    }
}

static void forget_pending(struct sim_disk *disk, size_t count)
{
    for (size_t i = 0; i < count; i++)
        block_drop(disk->pending[i].block);
    disk->pending_count -= count;
    if (disk->pending_count > 0)
        memmove(disk->pending, disk->pending + count, disk->pending_count * sizeof(*disk->pending));
}

void sim_disk_free(struct sim_disk *disk)
{
    forget_pending(disk, disk->pending_count);
    free(disk->pending);
    image_drop(&disk->cache);
    image_drop(&disk->medium);
}

/* A new block: the sectors in `mask` come from `newer`, and the others from `older`. */
static struct block *mix(const struct block *older, const uint8_t *newer, unsigned mask)
{
    static struct block zeros = {.references = 1}; /* a format writes hundreds */
    if (mask == ALL_SECTORS && sb_is_zero(newer, BLOCK))
        return block_share(&zeros);
    struct block *block = block_new(newer);
    for (size_t i = 0; i < SECTORS; i++) {
        size_t at = i * SIM_SECTOR_BYTES;
        if (!(mask >> i & 1))
            memcpy(block->bytes + at, block_bytes(older) + at, SIM_SECTOR_BYTES);
    }
    return block;
}

/* Takes over the reference. */
static void add_pending(struct sim_disk *disk, uint64_t index, struct block *block)
{
    if (disk->pending_count == disk->pending_room) {
        disk->pending_room = 2 * disk->pending_room + 64;
        disk->pending = must_resize(disk->pending, disk->pending_room, sizeof(*disk->pending));
    }
    disk->pending[disk->pending_count++] = (struct sim_pending){disk->sequence++, index, block};
    image_set(&disk->cache, index, block);
}

static void land(struct sim_disk *disk, const struct sim_pending *pending, unsigned mask)
{
    if (mask == ALL_SECTORS) {
        image_set(&disk->medium, pending->index, pending->block);
    } else if (mask != 0) {
        const struct block *older = image_get(&disk->medium, pending->index);
        struct block *torn = mix(older, block_bytes(pending->block), mask);
        image_set(&disk->medium, pending->index, torn);
        block_drop(torn);
    }
}

/* The sectors that arrive of a block that does not arrive whole: none, the first few, or any. */
static unsigned random_remains(uint64_t *random)
{
    switch (random_below(random, 4)) {
    case 0:
        return (1U << random_below(random, SECTORS)) - 1;
    case 1:
        return (unsigned)random_below(random, ALL_SECTORS);
    default:
        return 0;
    }
}

/*
 * Recovery is hardest where a commit looks complete and is not, which even odds would almost never
 * bring about. So most cuts spoil one block, or a few.
 */
static void land_some(struct sim_disk *disk, size_t count, uint64_t *random)
{
    static const unsigned percents[] = {0, 0, 0, 0, 0, 2, 10, 50, 90, 100};
    if (count == 0)
        return;
    unsigned percent_spoiled = percents[random_below(random, SB_COUNT_OF(percents))];
    size_t victim = random_percent(random, 85) ? (size_t)random_below(random, count) : count;
    bool reorder = random_percent(random, 25);
    for (size_t i = 0; i < count; i++) {
        size_t next = reorder ? i + (size_t)random_below(random, count - i) : i;
        struct sim_pending pending = disk->pending[next];
        disk->pending[next] = disk->pending[i];
        disk->pending[i] = pending;
        bool spoiled = i == victim || random_percent(random, percent_spoiled);
        land(disk, &pending, spoiled ? random_remains(random) : ALL_SECTORS);
    }
}

/* Leaves in the cache only what is on the medium, or still on its way there. */
static void refill_cache(struct sim_disk *disk)
{
    image_drop(&disk->cache);
    disk->cache = image_share(&disk->medium);
    for (size_t i = 0; i < disk->pending_count; i++)
        image_set(&disk->cache, disk->pending[i].index, disk->pending[i].block);
}

static void restart(struct sim *sim, uint64_t size)
{
    struct sim_disk *disk = &sim->disk;
    sim->store.size = disk->durable_size = size;
    for (uint64_t i = size / BLOCK; (i = image_next(&disk->medium, i)) != UINT64_MAX;)
        image_set(&disk->medium, i, NULL);
    forget_pending(disk, disk->pending_count);
    refill_cache(disk);
}

void sim_cut(struct sim *sim, uint64_t seed)
{
    SB_LOCKED(&sim->lock);
    land_some(&sim->disk, sim->disk.pending_count, &seed);
    restart(sim, random_percent(&seed, 50) ? sim->store.size : sim->disk.durable_size);
}

void sim_cut_dropping(struct sim *sim, size_t first, size_t count)
{
    SB_LOCKED(&sim->lock);
    for (size_t i = 0; i < sim->disk.pending_count; i++) {
        if (i < first || i - first >= count)
            land(&sim->disk, &sim->disk.pending[i], ALL_SECTORS);
    }
    restart(sim, sim->store.size);
}

size_t sim_pending_blocks(struct sim *sim)
{
    SB_LOCKED(&sim->lock);
    return sim->disk.pending_count;
}

static bool within(const struct sim *sim, const struct sb_io *io)
{
    assert(io->offset % BLOCK == 0 && io->length % BLOCK == 0);
    return io->offset <= sim->store.size && io->length <= sim->store.size - io->offset;
}

static void copy_out(const struct image *image, uint8_t *buffer, size_t length, uint64_t offset)
{
    for (size_t done = 0, step; done < length; done += step) {
        size_t skip = (size_t)((offset + done) % BLOCK);
        step = SB_MIN(BLOCK - skip, length - done);
        memcpy(buffer + done, block_bytes(image_get(image, (offset + done) / BLOCK)) + skip, step);
    }
}

static void misread(struct sim *sim, const struct sb_io *io, enum sim_misread how)
{
    for (size_t done = 0; done < io->length; done += BLOCK) {
        uint8_t *bytes = (uint8_t *)io->buffer + done;
        bytes[random_below(&sim->random, BLOCK)] ^= 1;
        if (how == SIM_MISREAD_CACHED) {
            struct block *block = block_new(bytes);
            image_set(&sim->disk.cache, (io->offset + done) / BLOCK, block);
            block_drop(block);
        }
    }
}

static int store_read(struct sb_store *store, const struct sb_io *ios, size_t count)
{
    struct sim *sim = sim_of(store);
    struct sim_event event = {.op = SIM_READ, .ios = ios, .count = count};
    struct sim_fault fault = sim_begin(sim, &event);
    int result = fault.code;
    sim->counts.misreads += fault.misread != SIM_NO_MISREAD;
    for (size_t i = 0; i < count; i++) {
        if (result == 0 && !within(sim, &ios[i]))
            result = -EIO;
        if (result == 0) {
            copy_out(&sim->disk.cache, ios[i].buffer, ios[i].length, ios[i].offset);
            sim->counts.read_bytes += ios[i].length;
            if (fault.misread)
                misread(sim, &ios[i], fault.misread);
        } else {
            memset(ios[i].buffer, 0xa5, ios[i].length);
        }
    }
    return sim_end(sim, &event, result);
}

static int write_one(struct sim *sim, const struct sb_io *io, enum sim_effect effect)
{
    struct sim_disk *disk = &sim->disk;
    if (!within(sim, io))
        return -ENOSPC;
    for (size_t done = 0; done < io->length; done += BLOCK) {
        uint64_t index = (io->offset + done) / BLOCK;
        const struct block *older = image_get(&disk->cache, index);
        if (!older && disk->cache.blocks >= sim->space / BLOCK)
            return -ENOSPC;
        unsigned mask = ALL_SECTORS;
        if (effect == SIM_PARTLY && random_percent(&sim->random, 50))
            mask = random_remains(&sim->random);
        add_pending(disk, index, mix(older, (const uint8_t *)io->buffer + done, mask));
        sim->counts.written_bytes += BLOCK;
    }
    return 0;
}

static int store_write(struct sb_store *store, const struct sb_io *ios, size_t count)
{
    struct sim *sim = sim_of(store);
    struct sim_event event = {.op = SIM_WRITE, .ios = ios, .count = count};
    struct sim_fault fault = sim_begin(sim, &event);
    int result = 0;
    for (size_t i = 0; i < count && result == 0 && fault.effect != SIM_NOTHING; i++)
        result = write_one(sim, &ios[i], fault.effect);
    return sim_end(sim, &event, fault.code ? fault.code : result);
}

static uint64_t next_sequence(struct sim *sim)
{
    SB_LOCKED(&sim->lock);
    return sim->disk.sequence;
}

static int store_barrier(struct sb_store *store)
{
    struct sim *sim = sim_of(store);
    struct sim_disk *disk = &sim->disk;
    uint64_t began = next_sequence(sim);
    struct sim_event event = {.op = SIM_BARRIER};
    struct sim_fault fault = sim_begin(sim, &event);

    size_t count = 0;
    while (count < disk->pending_count && disk->pending[count].sequence < began)
        count++;
    if (fault.effect == SIM_PARTLY)
        land_some(disk, count, &sim->random);
    for (size_t i = 0; i < count && fault.effect == SIM_WHOLLY; i++)
        land(disk, &disk->pending[i], ALL_SECTORS);
    forget_pending(disk, count);
    if (fault.effect == SIM_WHOLLY)
        disk->durable_size = store->size;
    return sim_end(sim, &event, fault.code);
}

static int store_drop_cache(struct sb_store *store)
{
    struct sim *sim = sim_of(store);
    struct sim_event event = {.op = SIM_DROP_CACHE};
    int result = sim_begin(sim, &event).code;
    if (result == 0)
        refill_cache(&sim->disk);
    return sim_end(sim, &event, result);
}

static int store_discard(struct sb_store *store, const struct sb_io *ranges, size_t count)
{
    struct sim *sim = sim_of(store);
    struct sim_event event = {.op = SIM_DISCARD, .ios = ranges, .count = count};
    int result = sim_begin(sim, &event).code;
    for (const struct sb_io *range = ranges; range < ranges + count && result == 0; range++) {
        assert(range->offset % BLOCK == 0 && range->length % BLOCK == 0);
        uint64_t index = range->offset / BLOCK;
        while ((index = image_next(&sim->disk.cache, index)) <
               (range->offset + range->length) / BLOCK)
            add_pending(&sim->disk, index, NULL);
    }
    return sim_end(sim, &event, result);
}

static int store_extend(struct sb_store *store, uint64_t size, bool preallocate)
{
    struct sim *sim = sim_of(store);
    struct sim_event event = {.op = SIM_EXTEND};
    int result = sim_begin(sim, &event).code;
    if (result == 0 && size > store->size) {
        if (store->extendable && !(preallocate && size > sim->space))
            store->size = size;
        else
            result = -ENOSPC;
    }
    return sim_end(sim, &event, result);
}

static void store_close(struct sb_store *store)
{
    (void)store;
}

static uint64_t store_next_data(struct sb_store *store, uint64_t offset)
{
    return sim_next_block(sim_of(store), offset);
}

const struct sb_store_ops sim_store_ops = {
    .read = store_read,
    .write = store_write,
    .barrier = store_barrier,
    .drop_cache = store_drop_cache,
    .discard = store_discard,
    .extend = store_extend,
    .close = store_close,
    .next_data = store_next_data,
};

void sim_peek(struct sim *sim, void *buffer, size_t length, uint64_t offset)
{
    SB_LOCKED(&sim->lock);
    copy_out(&sim->disk.cache, buffer, length, offset);
}

static void replace_block(struct sim_disk *disk, uint64_t index, struct block *block)
{
    image_set(&disk->cache, index, block);
    image_set(&disk->medium, index, block);
    for (size_t i = 0; i < disk->pending_count; i++) {
        if (disk->pending[i].index == index) {
            block_drop(disk->pending[i].block);
            disk->pending[i].block = block_share(block);
        }
    }
}

void sim_poke(struct sim *sim, const void *buffer, size_t length, uint64_t offset)
{
    SB_LOCKED(&sim->lock);
    for (size_t done = 0, step; done < length; done += step) {
        uint64_t index = (offset + done) / BLOCK;
        size_t skip = (size_t)((offset + done) % BLOCK);
        step = SB_MIN(BLOCK - skip, length - done);
        struct block *block = block_new(block_bytes(image_get(&sim->disk.cache, index)));
        memcpy(block->bytes + skip, (const uint8_t *)buffer + done, step);
        replace_block(&sim->disk, index, block);
        block_drop(block);
    }
}

void sim_flip(struct sim *sim, uint64_t offset)
{
    uint8_t byte;
    sim_peek(sim, &byte, 1, offset);
    byte ^= 1;
    sim_poke(sim, &byte, 1, offset);
}

void sim_restore_store(struct sim *sim, struct sim *from)
{
    struct sim *copy = sim_clone(from);
    sim_cut_dropping(copy, 0, 0);
    SB_LOCKED(&sim->lock);
    sim_disk_free(&sim->disk);
    sim_disk_copy(&sim->disk, &copy->disk);
    sim->store.size = copy->store.size;
    sim_free(copy);
}

uint64_t sim_next_block(struct sim *sim, uint64_t offset)
{
    SB_LOCKED(&sim->lock);
    uint64_t index = image_next(&sim->disk.cache, sb_div_up(offset, BLOCK));
    return index == UINT64_MAX ? index : index * BLOCK;
}

uint64_t sim_find_block(struct sim *sim, const void *block, uint64_t offset)
{
    for (; (offset = sim_next_block(sim, offset)) != UINT64_MAX; offset += BLOCK) {
        uint8_t bytes[BLOCK];
        sim_peek(sim, bytes, BLOCK, offset);
        if (memcmp(bytes, block, BLOCK) == 0)
            break;
    }
    return offset;
}

uint64_t sim_allocated_bytes(struct sim *sim)
{
    SB_LOCKED(&sim->lock);
    return sim->disk.cache.blocks * BLOCK;
}
