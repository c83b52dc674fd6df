#include "volume/work.h"

#include <errno.h>

#include "base/clock.h"
#include "volume/state.h"

enum {
    MIN_CLIENT_WORKSPACES = 16, /* enough requests in flight for a remote store */
    MAX_CLIENT_WORKSPACES = 32,
    UNTHREADED_CLIENT_WORKSPACES = 2,
    OWN_WORKSPACES = 2,
};

static bool equip(struct sb_work *work, const struct sb_volume *volume)
{
    size_t flakes = volume->layout.leaf_flakes;
    work->engine = sb_engine_new();
    work->buffer = aligned_alloc(SB_BLOCK_BYTES, (flakes + 1) * SB_FLAKE_BYTES);
    work->spans = malloc(volume->record.regions * sizeof(*work->spans));
    if (!work->engine || !work->buffer || !work->spans)
        return false;
    work->block = work->buffer + flakes * SB_FLAKE_BYTES;
    return true;
}

int sb_workshop_init(struct sb_volume *volume)
{
    struct sb_workshop *workshop = &volume->workshop;
    unsigned clients = 2 * sb_processors();
    clients = SB_MIN(SB_MAX(clients, MIN_CLIENT_WORKSPACES), MAX_CLIENT_WORKSPACES);
    unsigned count = OWN_WORKSPACES + (volume->threads ? clients : UNTHREADED_CLIENT_WORKSPACES);

    workshop->all = calloc(count, sizeof(*workshop->all));
    if (!workshop->all)
        return -ENOMEM;
    workshop->count = count;
    for (unsigned i = 0; i < count; i++)
        if (!equip(&workshop->all[i], volume))
            return -ENOMEM;

    workshop->committer = &workshop->all[0];
    workshop->settler = &workshop->all[1];
    for (unsigned i = OWN_WORKSPACES; i < count; i++)
        sb_work_return(volume, &workshop->all[i]);
    return 0;
}

void sb_workshop_destroy(struct sb_volume *volume)
{
    for (unsigned i = 0; i < volume->workshop.count; i++) {
        struct sb_work *work = &volume->workshop.all[i];
        if (work->engine)
            sb_engine_free(work->engine);
        if (work->block)
            sb_wipe(work->block, SB_BLOCK_BYTES);
        free(work->buffer);
        free(work->spans);
    }
    free(volume->workshop.all);
}

struct sb_work *sb_work_take(struct sb_volume *volume)
{
    struct sb_workshop *workshop = &volume->workshop;
    while (!workshop->idle)
        pthread_cond_wait(&workshop->returned, &volume->lock);
    struct sb_work *work = workshop->idle;
    workshop->idle = work->next;
    return work;
}

void sb_work_rest(struct sb_work *work)
{
    if (work->must_forget)
        sb_engine_forget(work->engine);
    work->must_forget = false;
}

void sb_work_return(struct sb_volume *volume, struct sb_work *work)
{
    sb_work_rest(work);
    work->next = volume->workshop.idle;
    volume->workshop.idle = work;
    pthread_cond_signal(&volume->workshop.returned);
}

void sb_workshop_forget(struct sb_volume *volume)
{
    struct sb_workshop *workshop = &volume->workshop;
    for (unsigned i = 0; i < workshop->count; i++)
        workshop->all[i].must_forget = true;
    for (struct sb_work *work = workshop->idle; work; work = work->next)
        sb_work_rest(work);
    if (!volume->settler.running)
        sb_work_rest(workshop->settler);
}
