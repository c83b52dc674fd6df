#include "crash/workload.h"

#include "base/util.h"
#include "support/random.h"

enum {
    SPOT = 6,    /* flakes in each place that is scattered over */
    STREAM = 32, /* flakes in sequence that borrow a spare */
    MAJORITY = 160,
    THREADS = 4,
};

uint64_t work_below(struct trial *trial, uint64_t bound)
{
    return random_below(&trial->random, bound);
}

uint64_t work_disk_flakes(struct trial *trial, unsigned disk)
{
    return sb_volume_size(trial->fixture.volume, disk) / SB_FLAKE_BYTES;
}

void work_scatter(struct trial *trial, uint64_t *random, unsigned steps)
{
    while (steps-- > 0) {
        unsigned disk = (unsigned)random_below(random, sb_volume_disks(trial->fixture.volume));
        uint64_t flakes = work_disk_flakes(trial, disk);
        const uint64_t spots[] = {0, NUGGET / 2 - SPOT / 2, NUGGET - SPOT / 2, flakes - SPOT};
        size_t count = 1 + (size_t)random_below(random, SPOT - 1);
        uint64_t flake = spots[random_below(random, SB_COUNT_OF(spots))];
        flake += random_below(random, SPOT - count + 1);

        uint64_t choice = random_below(random, 20);
        if (choice < 10)
            trial_write(trial, disk, flake, count);
        else if (choice < 12)
            trial_patch(trial, disk, flake);
        else if (choice < 14)
            trial_zero(trial, disk, flake, count);
        else if (choice < 16)
            trial_read(trial, disk, flake, count);
        else
            trial_flush(trial);
    }
}

void work_stall(struct trial *trial, uint64_t nugget)
{
    uint64_t first = nugget * NUGGET;
    trial_write(trial, 0, first + STREAM - 2, 2);
    trial_flush(trial);
    trial_write(trial, 0, first, STREAM);
    trial_zero(trial, 0, first, STREAM - 2); /* only to make the checks cheaper */
}

void work_stream(struct trial *trial, uint64_t nugget)
{
    uint64_t first = nugget * NUGGET;
    trial_write(trial, 0, first, MAJORITY + SPOT);
    trial_flush(trial);
    for (uint64_t done = 0; done < MAJORITY; done += MAJORITY / 2)
        trial_write(trial, 0, first + done, MAJORITY / 2);
}

struct worker {
    pthread_t thread;
    struct trial *trial;
    uint64_t random;
    void (*work)(struct trial *trial, uint64_t *random);
};

static void *run_worker(void *argument)
{
    struct worker *worker = argument;
    worker->work(worker->trial, &worker->random);
    return NULL;
}

void work_together(struct trial *trial, void (*work)(struct trial *trial, uint64_t *random),
                   void (*meanwhile)(struct trial *trial))
{
    struct worker workers[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        workers[i] = (struct worker){.trial = trial, .random = random_next(&trial->random), work};
        if (pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]) != 0)
            trial_fail("cannot start a thread");
    }
    if (meanwhile)
        meanwhile(trial);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(workers[i].thread, NULL);
}
