#include "volume/core/outage.h"

#include <errno.h>

#include "base/clock.h"
#include "superblocks/tail.h"
#include "volume/core/keys.h"
#include "volume/core/store_io.h"

enum {
    PAUSE_MS = 500,
    MAX_PAUSES = 10,
};

void sb_let_time_pass(const struct sb_volume *volume)
{
    if (volume->threads) /* Without them, nothing that a volume does depends on the time. */
        sb_sleep_ms(PAUSE_MS);
}

static bool store_answers(struct sb_volume *volume)
{
    if (volume->store->ops->drop_cache(volume->store) != 0)
        return false;
    const uint64_t end = volume->layout.end;
    const uint64_t offsets[] = {sb_header_offset(end, 0), sb_header_offset(end, 1),
                                SB_INTERIM_OFFSET};
    for (size_t i = 0; i < SB_COUNT_OF(offsets) - !end; i++) {
        struct sb_header_block block;
        if (sb_load(volume, &(struct sb_io){&block, sizeof(block), offsets[i]}, 1) == 0 &&
            sb_header_holds(&block, volume->secrets->keyring.master))
            return true;
    }
    return false;
}

int sb_await_store(struct sb_volume *volume)
{
    for (unsigned pauses = 0; !store_answers(volume); pauses++) {
        if (pauses == MAX_PAUSES)
            return -EIO;
        sb_let_time_pass(volume);
    }
    return 0;
}
