/* The simulated counters. A bump is atomic, and durable as soon as it takes effect. */
#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "support/sim_private.h"

struct sim_counter {
    struct sb_counter counter;
    struct sim *sim;
    size_t place;
    enum sb_counter_mode mode;
};

static _Thread_local struct sim *in_use;

void sim_use(struct sim *sim)
{
    in_use = sim;
}

static struct sim_counter *counter_of(struct sb_counter *counter)
{
    return SB_CONTAINER_OF(counter, struct sim_counter, counter);
}

static size_t find_place(struct sim *sim, const char *spec)
{
    size_t i = 0;
    while (i < SIM_MAX_COUNTERS && sim->places[i].spec[0] && strcmp(sim->places[i].spec, spec) != 0)
        i++;
    assert(i < SIM_MAX_COUNTERS && strlen(spec) < sizeof(sim->places[i].spec));
    snprintf(sim->places[i].spec, sizeof(sim->places[i].spec), "%s", spec);
    return i;
}

static enum sb_status unreachable(const char *address, struct sb_error *error)
{
    return sb_fail(error, SB_UNREACHABLE, "cannot reach the counter %s", address);
}

static enum sb_status counter_read(struct sb_counter *counter, struct sb_counter_value *value,
                                   struct sb_error *error)
{
    struct sim_counter *self = counter_of(counter);
    struct sim_event event = {.op = SIM_COUNTER_READ};
    *value = (struct sb_counter_value){0};
    if (counter->absent)
        return SB_OK;
    int result = sim_begin(self->sim, &event).code;
    const struct sim_place *place = &self->sim->places[self->place];
    result |= !place->exists;
    if (result == 0)
        *value = place->value;
    return sim_end(self->sim, &event, result) ? unreachable(counter->address, error) : SB_OK;
}

static enum sb_status counter_write(struct sb_counter *counter, const struct sb_counter_value *from,
                                    const struct sb_counter_value *to, struct sb_error *error)
{
    struct sim_counter *self = counter_of(counter);
    struct sim_event event = {.op = SIM_BUMP};
    if (counter->absent)
        return SB_OK;
    assert(self->mode >= SB_COUNTER_WRITE);
    struct sim_fault fault = sim_begin(self->sim, &event);
    struct sim_place *place = &self->sim->places[self->place];
    bool follows = place->exists && (memcmp(&place->value, from, sizeof(*from)) == 0 ||
                                     memcmp(&place->value, to, sizeof(*to)) == 0);
    if (follows && fault.effect == SIM_WHOLLY)
        place->value = *to;
    if (fault.blinding)
        self->sim->faults[SIM_COUNTER_READ] =
            (struct sim_fault){.times = SIM_FOREVER, .code = -EIO};
    int result = sim_end(self->sim, &event, fault.code || !follows);
    return result ? unreachable(counter->address, error) : SB_OK;
}

static enum sb_status counter_release(struct sb_counter *counter, struct sb_error *error)
{
    struct sim_counter *self = counter_of(counter);
    struct sim_event event = {.op = SIM_RELEASE};
    if (counter->absent)
        return SB_OK;
    int result = sim_begin(self->sim, &event).code;
    if (result == 0)
        self->sim->places[self->place].exists = false;
    return sim_end(self->sim, &event, result) ? unreachable(counter->address, error) : SB_OK;
}

static void counter_close(struct sb_counter *counter)
{
    struct sim_counter *self = counter_of(counter);
    if (!counter->absent && self->mode != SB_COUNTER_PEEK) {
        SB_LOCKED(&self->sim->lock);
        self->sim->locked[self->place] = false;
    }
    free(self);
}

static const struct sb_counter_ops ops = {
    .read = counter_read,
    .write = counter_write,
    .release = counter_release,
    .close = counter_close,
};

static bool is_free_for(const struct sb_counter_value *value, const uint8_t *uuid)
{
    return sb_is_zero(value, sizeof(*value)) ||
           (memcmp(value->bytes, SB_COUNTER_MAGIC, SB_COUNTER_MAGIC_BYTES) == 0 &&
            memcmp(value->bytes + SB_COUNTER_MAGIC_BYTES, uuid, SB_UUID_BYTES) == 0);
}

static enum sb_status take_place(struct sim *sim, const char *spec,
                                 const struct sb_counter_request *request, size_t *index,
                                 struct sb_error *error)
{
    SB_LOCKED(&sim->lock);
    *index = find_place(sim, spec);
    struct sim_place *place = &sim->places[*index];
    if (request->mode != SB_COUNTER_PEEK && sim->locked[*index])
        return sb_fail(error, SB_BUSY, "the counter %s is in use", spec);
    if (request->mode == SB_COUNTER_CREATE) {
        if (!place->exists)
            place->value = (struct sb_counter_value){0};
        if (!request->force && !is_free_for(&place->value, request->uuid))
            return sb_fail(error, SB_BUSY, "the counter %s belongs to another volume", spec);
        place->exists = true;
    }
    if (!place->exists)
        return unreachable(spec, error);
    sim->locked[*index] |= request->mode != SB_COUNTER_PEEK;
    return SB_OK;
}

enum sb_status sim_open_counter(struct sb_counter **counter,
                                const struct sb_counter_request *request, struct sb_error *error)
{
    const char *spec = request->spec ? request->spec : SIM_COUNTER;
    bool absent = strcmp(spec, "none") == 0;
    size_t place = 0;
    assert(in_use);
    if (!absent)
        SB_TRY(take_place(in_use, spec, request, &place, error));

    struct sim_counter *self = must_resize(NULL, 1, sizeof(*self));
    *self = (struct sim_counter){
        .counter = {.ops = &ops,
                    .absent = absent,
                    .default_bump = SB_BUMP_FLUSH,
                    .writes_left = -1},
        .sim = in_use,
        .place = place,
        .mode = request->mode,
    };
    snprintf(self->counter.address, sizeof(self->counter.address), "%s", spec);
    *counter = &self->counter;
    return SB_OK;
}

bool sim_get_counter(struct sim *sim, const char *spec, struct sb_counter_value *value)
{
    SB_LOCKED(&sim->lock);
    const struct sim_place *place = &sim->places[find_place(sim, spec)];
    *value = place->value;
    return place->exists;
}

void sim_set_counter(struct sim *sim, const char *spec, const struct sb_counter_value *value)
{
    SB_LOCKED(&sim->lock);
    struct sim_place *place = &sim->places[find_place(sim, spec)];
    place->exists = value != NULL;
    place->value = value ? *value : (struct sb_counter_value){0};
}

void sim_restore_counters(struct sim *sim, struct sim *from)
{
    struct sim *copy = sim_clone(from);
    SB_LOCKED(&sim->lock);
    memcpy(sim->places, copy->places, sizeof(sim->places));
    sim_free(copy);
}
