/*
 * The oracle. It knows nothing of the volume: only what was asked of it, and when. Every flake is a
 * register with a history of changes, and so is every other fact that an owner can observe.
 * Any thread may make any call.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct model;

/* A register is a flake of a disk, or a fact. All start as 0. */
#define MODEL_FLAKE(disk, flake) ((uint64_t)(disk) << 48 | (flake))
#define MODEL_DISK_OF(key) ((unsigned)((key) >> 48))
#define MODEL_FLAKE_OF(key) ((key) & ((UINT64_C(1) << 48) - 1))
#define MODEL_FACT(fact) MODEL_FLAKE(0xffff, fact)

/* What an observer may see: anything begun before `latest`, and not replaced before `settled`. */
struct window {
    uint64_t settled, latest;
};

struct model *model_new(void);
void model_free(struct model *model);

/* The logical clock. Every call gives a later time. */
uint64_t model_now(struct model *model);

/* Brackets a change of `count` registers. One that fails may take effect, or not. */
size_t model_begin(struct model *model, uint64_t key, size_t count, uint64_t value);
void model_end(struct model *model, size_t change, bool succeeded);

bool model_allows(struct model *model, uint64_t key, uint64_t value, struct window window);

/* Moves `*key` to the next flake that was ever changed, and counts up to `limit` from there. */
size_t model_next_run(struct model *model, uint64_t *key, size_t limit);

void model_print(struct model *model, uint64_t key, struct window window);
