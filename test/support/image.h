/* A sparse array of blocks that is copied in constant time. The copies share what is unchanged. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    IMAGE_BLOCK_BYTES = 4096
};

/* Never changed once it is shared. NULL stands for a hole, which reads as zeros. */
struct block {
    _Atomic unsigned references;
    uint8_t bytes[IMAGE_BLOCK_BYTES];
};

struct block *block_new(const void *bytes);
struct block *block_share(struct block *block);
void block_drop(struct block *block);
const uint8_t *block_bytes(const struct block *block);

/* All zeros is an empty image. One thread at a time may use each copy. */
struct image {
    struct image_node *root;
    uint64_t blocks; /* that are not holes */
};

struct image image_share(const struct image *image);
void image_drop(struct image *image);

struct block *image_get(const struct image *image, uint64_t index);
/* Takes a reference of its own. */
void image_set(struct image *image, uint64_t index, struct block *block);
/* The first block at or after `index` that is not a hole, or UINT64_MAX. */
uint64_t image_next(const struct image *image, uint64_t index);

/* Resizes an array, or aborts. Tests that make malloc() fail do not reach this. */
void *must_resize(void *array, size_t count, size_t size);
