#include <stdio.h>

#include "admin/admin.h"
#include "cmd/common/key.h"
#include "cmd/common/program.h"
#include "cmd/ctl/verbs.h"

/*
 * An open bumps the counter, so that no copy which still has the keys will open unnoticed. The
 * panic is repeated after it, even if it fails, since it may have waited for a dead daemon's
 * writes.
 */
static enum sb_status follow_up(struct target *target, struct sb_error *error)
{
    const struct sb_open_options options = target_open_options(target, false);
    SB_TRY(sb_volume_open(&target->volume, target->store, target->keyring, &options, error));
    SB_TRY(sb_volume_panic(target->volume, error));
    SB_TRY(sb_volume_discard_destroyed(target->volume, error));
    return target_close_volume(target, error);
}

/* The word goes out before all that may be slow, or fail, and matters less. */
enum sb_status run_panic(struct target *target, struct sb_error *error)
{
    SB_TRY(target_reach(target, SB_STORE_WRITE, error));
    if (target->daemon.found) {
        SB_TRY(
            link_ask(&target->daemon, &(struct link_request){.kind = CONTROL_PANIC}, NULL, error));
    } else {
        SB_TRY(target_unlock(target, key_slot_option(target->arguments), error));
        SB_TRY(sb_volume_panic_closed(target->store, target->keyring, error));
    }
    say("Destroyed the keys of every mirror of %s but the last.", target->backing);
    fflush(stdout);

    if (target->daemon.found || follow_up(target, error) == SB_OK)
        return SB_OK;
    sb_log(SB_LOG_WARNING, "the mirrors' space was not given back: %s", error->message);
    return target->volume ? SB_OK : sb_volume_panic_closed(target->store, target->keyring, error);
}
