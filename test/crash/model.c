#include "crash/model.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "support/image.h"

struct change {
    uint64_t value;
    uint64_t began, ended;
    bool succeeded;
};

struct history {
    uint64_t key;
    size_t *changes; /* in the order that they began */
    size_t count;
};

struct model {
    pthread_mutex_t lock;
    _Atomic uint64_t clock;
    struct change *changes;
    size_t change_count;
    struct history *histories; /* sorted by key */
    size_t history_count;
};

/* Makes room for one more element. Arrays double whenever their count is a power of two. */
static void *with_room(void *array, size_t count, size_t size)
{
    return count & (count - 1) ? array : must_resize(array, SB_MAX(2 * count, 1), size);
}

struct model *model_new(void)
{
    struct model *model = must_resize(NULL, 1, sizeof(*model));
    *model = (struct model){.clock = 1};
    pthread_mutex_init(&model->lock, NULL);
    return model;
}

void model_free(struct model *model)
{
    for (size_t i = 0; i < model->history_count; i++)
        free(model->histories[i].changes);
    free(model->histories);
    free(model->changes);
    pthread_mutex_destroy(&model->lock);
    free(model);
}

uint64_t model_now(struct model *model)
{
    return model->clock++;
}

static size_t lower_bound(const struct model *model, uint64_t key)
{
    size_t low = 0;
    for (size_t high = model->history_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (model->histories[middle].key < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct history *find(const struct model *model, uint64_t key)
{
    size_t i = lower_bound(model, key);
    return i < model->history_count && model->histories[i].key == key ? &model->histories[i] : NULL;
}

static struct history *find_or_add(struct model *model, uint64_t key)
{
    struct history *history = find(model, key);
    if (history)
        return history;
    size_t i = lower_bound(model, key);
    model->histories = with_room(model->histories, model->history_count, sizeof(*history));
    history = &model->histories[i];
    memmove(history + 1, history, (model->history_count++ - i) * sizeof(*history));
    *history = (struct history){.key = key};
    return history;
}

size_t model_begin(struct model *model, uint64_t key, size_t count, uint64_t value)
{
    SB_LOCKED(&model->lock);
    size_t change = model->change_count++;
    model->changes = with_room(model->changes, change, sizeof(*model->changes));
    model->changes[change] = (struct change){value, model_now(model), UINT64_MAX, false};
    for (size_t i = 0; i < count; i++) {
        struct history *history = find_or_add(model, key + i);
        history->changes = with_room(history->changes, history->count, sizeof(size_t));
        history->changes[history->count++] = change;
    }
    return change;
}

void model_end(struct model *model, size_t change, bool succeeded)
{
    SB_LOCKED(&model->lock);
    model->changes[change].ended = model_now(model);
    model->changes[change].succeeded = succeeded;
}

bool model_allows(struct model *model, uint64_t key, uint64_t value, struct window window)
{
    SB_LOCKED(&model->lock);
    const struct history *history = find(model, key);
    uint64_t replaced = 0; /* whatever ended before this is gone for good */
    for (size_t i = history ? history->count : 0; i-- > 0;) {
        const struct change *change = &model->changes[history->changes[i]];
        if (change->value == value && change->began < window.latest && change->ended > replaced)
            return true;
        if (change->succeeded && change->ended < window.settled)
            replaced = SB_MAX(replaced, change->began);
    }
    return value == 0 && replaced == 0;
}

size_t model_next_run(struct model *model, uint64_t *key, size_t limit)
{
    SB_LOCKED(&model->lock);
    size_t first = lower_bound(model, *key);
    if (first == model->history_count || model->histories[first].key >= MODEL_FACT(0))
        return 0;
    *key = model->histories[first].key;
    size_t count = 1;
    while (count < limit && first + count < model->history_count &&
           model->histories[first + count].key == *key + count)
        count++;
    return count;
}

void model_print(struct model *model, uint64_t key, struct window window)
{
    SB_LOCKED(&model->lock);
    const struct history *history = find(model, key);
    fprintf(stderr, "seen at time %" PRIu64 ", with all before %" PRIu64 " promised:\n",
            window.latest, window.settled);
    for (size_t i = 0; history && i < history->count; i++) {
        const struct change *change = &model->changes[history->changes[i]];
        if (change->began < window.latest)
            fprintf(stderr, "  set to %" PRIu64 " from time %" PRIu64 " to %" PRIu64 "%s\n",
                    change->value, change->began, change->ended,
                    change->succeeded ? "" : " (failed)");
    }
}
