#include "support/image.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum {
    BITS = 5,
    FANOUT = 1 << BITS,
    TOP = 7, /* the root's level: enough for 4 PiB */
};

struct image_node {
    _Atomic unsigned references;
    union {
        struct image_node *nodes[FANOUT];
        struct block *blocks[FANOUT]; /* at level 0 */
    };
};

void *must_resize(void *array, size_t count, size_t size)
{
    array = reallocarray(array, count ? count : 1, size);
    if (!array)
        abort();
    return array;
}

struct block *block_new(const void *bytes)
{
    struct block *block = must_resize(NULL, 1, sizeof(*block));
    block->references = 1;
    memcpy(block->bytes, bytes, sizeof(block->bytes));
    return block;
}

struct block *block_share(struct block *block)
{
    if (block)
        block->references++;
    return block;
}

void block_drop(struct block *block)
{
    if (block && --block->references == 0)
        free(block);
}

const uint8_t *block_bytes(const struct block *block)
{
    static const uint8_t zeros[IMAGE_BLOCK_BYTES];
    return block ? block->bytes : zeros;
}

static unsigned digit(uint64_t index, unsigned level)
{
    return (unsigned)(index >> (level * BITS)) % FANOUT;
}

static void drop_node(struct image_node *node, unsigned level)
{
    if (!node || --node->references > 0)
        return;
    for (unsigned i = 0; i < FANOUT; i++) {
        if (level == 0)
            block_drop(node->blocks[i]);
        else
            drop_node(node->nodes[i], level - 1);
    }
    free(node);
}

/* Trades a reference to `node` for a node of the same content that nobody else holds. */
static struct image_node *own_node(struct image_node *node, unsigned level)
{
    if (node && node->references == 1)
        return node;
    struct image_node *copy = must_resize(NULL, 1, sizeof(*copy));
    *copy = (struct image_node){.references = 1};
    for (unsigned i = 0; node && i < FANOUT; i++) {
        if (level == 0) {
            copy->blocks[i] = block_share(node->blocks[i]);
        } else if (node->nodes[i]) {
            copy->nodes[i] = node->nodes[i];
            copy->nodes[i]->references++;
        }
    }
    drop_node(node, level);
    return copy;
}

struct image image_share(const struct image *image)
{
    if (image->root)
        image->root->references++;
    return *image;
}

void image_drop(struct image *image)
{
    drop_node(image->root, TOP);
    *image = (struct image){0};
}

struct block *image_get(const struct image *image, uint64_t index)
{
    const struct image_node *node = image->root;
    for (unsigned level = TOP; node && level > 0; level--)
        node = node->nodes[digit(index, level)];
    return node ? node->blocks[digit(index, 0)] : NULL;
}

void image_set(struct image *image, uint64_t index, struct block *block)
{
    struct image_node *node = image->root = own_node(image->root, TOP);
    for (unsigned level = TOP; level > 0; level--) {
        struct image_node **child = &node->nodes[digit(index, level)];
        node = *child = own_node(*child, level - 1);
    }
    struct block *old = node->blocks[digit(index, 0)];
    node->blocks[digit(index, 0)] = block_share(block);
    image->blocks += (block != NULL) - (old != NULL);
    block_drop(old);
}

static uint64_t next_below(const struct image_node *node, unsigned level, uint64_t index)
{
    for (unsigned i = digit(index, level); node && i < FANOUT; i++) {
        uint64_t found = UINT64_MAX;
        if (level > 0)
            found = next_below(node->nodes[i], level - 1, index);
        else if (node->blocks[i])
            found = index;
        if (found != UINT64_MAX)
            return found;
        index = ((index >> (level * BITS)) + 1) << (level * BITS);
    }
    return UINT64_MAX;
}

uint64_t image_next(const struct image *image, uint64_t index)
{
    return next_below(image->root, TOP, index);
}
