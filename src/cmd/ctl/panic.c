#include <stdio.h>

#include "cmd/ctl/verbs.h"
#include "cmd/program.h"

/* The word goes out before the discarding, which may be slow and matters less. */
enum sb_status run_panic(struct target *target, struct sb_error *error)
{
    SB_TRY(target_reach(target, SB_STORE_WRITE, error));
    if (target->daemon.found) {
        SB_TRY(
            link_ask(&target->daemon, &(struct link_request){.kind = CONTROL_PANIC}, NULL, error));
    } else {
        SB_TRY(target_open_volume(target, false, error));
        SB_TRY(sb_volume_panic(target->volume, error));
    }
    say("Destroyed the keys of every mirror of %s but the last.", target->backing);
    fflush(stdout);

    if (target->volume && sb_volume_discard_destroyed(target->volume, error) != SB_OK)
        sb_log(SB_LOG_WARNING, "%s", error->message);
    return target_close_volume(target, error);
}
